package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// files reads the README, and the files of docs/ and examples/, that have one of the extensions.
func files(t *testing.T, extensions ...string) map[string]string {
	texts := map[string]string{}
	repository := os.DirFS(root)
	for _, start := range []string{"README.md", "docs", "examples"} {
		err := fs.WalkDir(repository, start, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !slices.Contains(extensions, filepath.Ext(path)) {
				return err
			}
			text, err := fs.ReadFile(repository, path)
			texts[path] = string(text)
			return err
		})
		if err != nil && !os.IsNotExist(err) {
			t.Fatal(err)
		}
	}
	return texts
}

func pages(t *testing.T) map[string]string { return files(t, ".md") }

var reasonHeading = regexp.MustCompile(`(?m)^### (\w+)$`)

func TestEveryReasonHasATroubleshootingEntry(t *testing.T) {
	inCode, err := reasons(root)
	if err != nil {
		t.Fatal(err)
	}
	var entries []string
	for _, match := range reasonHeading.FindAllStringSubmatch(pages(t)["docs/troubleshooting.md"], -1) {
		entries = append(entries, match[1])
	}
	for _, reason := range inCode {
		if !slices.Contains(entries, reason) && !slices.Contains(goodReasons, reason) {
			t.Errorf("docs/troubleshooting.md needs a section \"### %s\"", reason)
		}
	}
	// This also shows that the search of the code finds what it should.
	for _, entry := range entries {
		if !slices.Contains(inCode, entry) {
			t.Errorf("docs/troubleshooting.md has a section on %s, which no code gives as a reason", entry)
		}
	}
}

func TestWithoutSubject(t *testing.T) {
	for comment, want := range map[string]string{
		"Port is the first port.":    "The first port.",
		"Port, when set, opens it.":  "When set, opens it.",
		"Port names the port.":       "Names the port.",
		"Ports are left as they are": "Ports are left as they are",
		"":                           "",
	} {
		if got := withoutSubject(comment, "port"); got != want {
			t.Errorf("%q became %q, want %q", comment, got, want)
		}
	}
}

func TestRowsSurviveMarkdown(t *testing.T) {
	var got strings.Builder
	row(&got, "a|b", "speaker-<node>\n  next")
	if want := "| a\\|b | speaker-&lt;node&gt; next |\n"; got.String() != want {
		t.Errorf("got %q, want %q", &got, want)
	}
}
