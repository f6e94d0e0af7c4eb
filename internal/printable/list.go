package printable

import (
	"fmt"
	"strings"
)

// Strings gives each value's text.
func Strings[T fmt.Stringer](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, value.String())
	}
	return texts
}

// Abridge joins the first few items, and counts the rest.
func Abridge(items []string, most int, separator string) string {
	if len(items) > most {
		items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, separator)
}
