package matrix

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/capabilities.md")

func TestTheDocsAreCurrent(t *testing.T) {
	const (
		page   = "../../docs/capabilities.md"
		marker = "<!-- The rest is generated from pkg/capabilities/profiles: go test ./internal/matrix -update -->\n\n"
	)
	current, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	head, _, found := strings.Cut(string(current), marker)
	if !found {
		t.Fatalf("%s lacks the line %s", page, marker)
	}
	var want strings.Builder
	want.WriteString(head + marker)
	if err := WriteMarkdown(&want, capabilities.Builtin().Profiles()); err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile(page, []byte(want.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want.String(), string(current)); diff != "" {
		t.Errorf("%s is out of date. Run go test ./internal/matrix -update\n%s", page, diff)
	}
}
