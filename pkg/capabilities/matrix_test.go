package capabilities

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestBuiltinProfilesStateEveryFactWithASource(t *testing.T) {
	required := []string{
		"protocols", "mixedProtocols", "samePort", "ranges", "allPorts", "wholeAddress", "maxListeners", "maxParts", "sharedAddress",
		"passthrough", "duplicateTargetPorts", "reservedPorts", "families", "sourceRanges", "affinity", "staticAddress", "internal",
	}
	var names []string
	for _, profile := range Builtin().Profiles() {
		names = append(names, profile.Name())
		missing := slices.Clone(required)
		for _, fact := range profile.Facts() {
			missing = slices.DeleteFunc(missing, func(key string) bool { return key == fact.Key })
			if !fact.Unverified && !strings.HasPrefix(fact.Source, "https://") && !strings.HasPrefix(fact.Source, "docs/") {
				t.Errorf("%s: %s has the source %q, and is not marked unverified", profile.Name(), fact.Key, fact.Source)
			}
		}
		if len(missing) > 0 {
			t.Errorf("%s does not state %v", profile.Name(), missing)
		}
	}
	want := "metal aws-nlb azure-internal azure-public gcp-external gcp-internal openstack-amphora openstack-ovn " +
		"alibaba-clb alibaba-nlb aws-classic digitalocean hetzner huawei-elb ibm-nlb oci-lb oci-nlb"
	if got := strings.Join(names, " "); got != want {
		t.Errorf("got the profiles %s", got)
	}
}

func TestDecideNamesNoProvider(t *testing.T) {
	files, _ := filepath.Glob("*.go")
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(source)) {
			code, _, _ := strings.Cut(line, "//")
			for _, profile := range Builtin().Profiles() {
				if !strings.HasSuffix(file, "_test.go") && strings.Contains(code, `"`+profile.Name()+`"`) {
					t.Errorf("%s names %s: %s", file, profile.Name(), line)
				}
			}
		}
	}
}

func TestLoadOverridesAndAdds(t *testing.T) {
	m, err := Builtin().Load([]byte(`
---
hetzner:
  maxListeners: 15
---
in-house:
  duplicateTargetPorts: false
  maxListeners: {value: 2, source: the manual}
  basedOn: aws-nlb
tiny: {protocols: [SCTP]}
`))
	if err != nil {
		t.Fatal(err)
	}
	ten := ask("1000-1009/tcp", "")
	if plan := Decide(ten, profileNamed(t, m, "hetzner")); plan.Verdict != Accept || strings.Contains(plan.Message, "unverified") {
		t.Errorf("with the quota raised: %+v", plan)
	}
	if plan := Decide(ten, profileNamed(t, Builtin(), "hetzner")); plan.Verdict != Reject {
		t.Errorf("Load changed the built-in matrix: %+v", plan)
	}
	inHouse := profileNamed(t, m, "in-house")
	if plan := Decide(ask("1-3/udp", "", allowSplit), inHouse); show(plan) != "0: 1-2/udp | 1: 3/udp" || inHouse.Driver() != "" {
		t.Errorf("the added profile gave %+v", plan)
	}
	if plan := Decide(ask("80->8080/tcp, 81->8080/tcp", ""), inHouse); plan.Reason != ReasonDuplicateTargetPort {
		t.Errorf("duplicate targets gave %+v", plan)
	}
	if plan := Decide(ask("9/sctp", ""), inHouse); !strings.Contains(plan.Message, "tiny") {
		t.Errorf("an added profile is no alternative: %s", plan.Message)
	}
}

func TestLoadRefusesWithTheLine(t *testing.T) {
	for file, want := range map[string]string{
		"aws-nlb:\n  maxPart: 3":                        "line 2: aws-nlb.maxPart: unknown fact. A profile has basedOn",
		"aws-nlb:\n  maxParts: many":                    "line 2: aws-nlb.maxParts: expected a whole number",
		"aws-nlb:\n  maxParts: 1.5":                     "line 2: aws-nlb.maxParts: expected a whole number",
		"aws-nlb:\n  maxParts: -1":                      "-1 is negative",
		"aws-nlb:\n  maxParts:":                         "it has no value",
		"aws-nlb:\n  maxParts: {source: x}":             "the fact has no value",
		"aws-nlb:\n  maxParts:\n    valu: 3":            "line 3: aws-nlb.maxParts.valu: unknown field",
		"aws-nlb:\n  maxParts: 1\n  maxParts: 2":        "line 3: aws-nlb.maxParts: it is given twice",
		"aws-nlb:\n  protocols: [tcp]":                  `"tcp" is not one of TCP, UDP, SCTP`,
		"aws-nlb:\n  protocols: TCP":                    "expected a list",
		"aws-nlb:\n  ranges: true":                      "not one of portByPort",
		"aws-nlb:\n  reservedPorts: [\"25\"]":           "names no protocol",
		"aws-nlb:\n  reservedPorts: [\"auto->25/tcp\"]": "is a mapping",
		"aws-nlb:\n  basedOn: metal":                    "exists already",
		"aws-nbl:\n  maxParts: 3":                       "line 1: aws-nbl: the profile lists no protocols",
		"mine:\n  basedOn: aws":                         `there is no profile "aws". Choose one of metal, aws-nlb`,
		"all: {protocols: [TCP]}":                       `is not "all"`,
		"- aws-nlb":                                     "expected names with their facts",
		"aws-nlb: {":                                    "line 1",
	} {
		if _, err := Builtin().Load([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", file, err, want)
		}
	}
}
