package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

const communityForms = "a:b with numbers up to 65535, or large:a:b:c"

type community struct {
	isLarge  bool
	standard uint32
	large    [3]uint32
	// object names the Community object that gives it a name, if one does.
	object string
}

// aliases are communities by name.
type aliases map[string]community

func parseCommunity(text string) (community, bool) {
	text, isLarge := strings.CutPrefix(strings.TrimSpace(text), "large:")
	count, bits := 2, 16
	if isLarge {
		count, bits = 3, 32
	}
	fields := strings.Split(text, ":")
	if len(fields) != count {
		return community{}, false
	}
	var numbers [3]uint32
	for i, field := range fields {
		n, err := strconv.ParseUint(field, 10, bits)
		if err != nil {
			return community{}, false
		}
		numbers[i] = uint32(n)
	}
	if isLarge {
		return community{isLarge: true, large: numbers}, true
	}
	return community{standard: numbers[0]<<16 | numbers[1]}, true
}

func readCommunity(o *object) aliases {
	names := aliases{}
	for _, alias := range decode[v1beta1.CommunitySpec](o).Communities {
		c, ok := parseCommunity(alias.Value)
		if !ok {
			o.fail("communities: the value %q of %q is not a community. Write %s.", alias.Value, alias.Name, communityForms)
		}
		if _, twice := names[alias.Name]; twice {
			o.fail("communities: %q is listed twice. Keep one of them.", alias.Name)
		}
		c.object = o.Name
		names[alias.Name] = c
	}
	return names
}

func aliasesClash(names, older aliases) string {
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if theirs, taken := older[name]; taken {
			return fmt.Sprintf("communities: Community %s already defines %q. Rename one of the two.", theirs.object, name)
		}
	}
	return ""
}
