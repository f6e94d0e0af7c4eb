package matrix

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// WriteMarkdown prints the generated part of docs/capabilities.md.
func WriteMarkdown(w io.Writer, profiles []capabilities.Profile) error {
	var out strings.Builder
	out.WriteString("## The matrix\n\n")
	for table := range overview {
		rows := overviewRows(profiles, table)
		for _, row := range rows[1:] {
			row[0] = fmt.Sprintf("[%[1]s](#%[1]s)", row[0])
		}
		writeTable(&out, rows)
	}
	out.WriteString(legend + "\n\n## What the facts mean\n\n")

	meanings := [][]string{{"Fact", "Meaning"}}
	for _, profile := range profiles {
		for _, fact := range profile.Facts() {
			if row := []string{"`" + fact.Key + "`", fact.Meaning}; !slices.ContainsFunc(meanings, func(r []string) bool { return r[0] == row[0] }) {
				meanings = append(meanings, row)
			}
		}
	}
	writeTable(&out, meanings)

	out.WriteString("## Profiles\n\n")
	for _, profile := range profiles {
		fmt.Fprintf(&out, "### %s\n\n%s\n\n", profile.Name(), summary(profile))
		writeFacts(&out, profile.Facts())
	}
	_, err := io.WriteString(w, strings.TrimSuffix(out.String(), "\n"))
	return err
}

// writeFacts numbers the sources, since most serve several facts.
func writeFacts(out *strings.Builder, facts []capabilities.Fact) {
	var sources []string
	rows := [][]string{{"Fact", "Value", "Source", "Remarks"}}
	for _, fact := range facts {
		number := "-"
		if fact.Source != "" {
			if !slices.Contains(sources, fact.Source) {
				sources = append(sources, fact.Source)
			}
			number = fmt.Sprint(slices.Index(sources, fact.Source) + 1)
		}
		rows = append(rows, []string{"`" + fact.Key + "`", marked(fact), number, remarks(fact)})
	}
	writeTable(out, rows)
	for i, source := range sources {
		if page, ours := strings.CutPrefix(source, "docs/"); ours {
			source = fmt.Sprintf("[%[1]s](%[1]s)", page)
		} else if strings.HasPrefix(source, "https://") {
			source = "<" + source + ">"
		}
		fmt.Fprintf(out, "%d. %s\n", i+1, source)
	}
	out.WriteString("\n")
}

func writeTable(out *strings.Builder, rows [][]string) {
	for i, row := range rows {
		fmt.Fprintf(out, "| %s |\n", strings.Join(row, " | "))
		if i == 0 {
			fmt.Fprintf(out, "|%s\n", strings.Repeat("---|", len(row)))
		}
	}
	out.WriteString("\n")
}
