package speaker

import (
	"fmt"
	"maps"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

func TestWhichProgressCausesAWrite(t *testing.T) {
	type entries = map[string]v1beta1.Progress
	holder := v1beta1.Role{Layer2: []string{"192.0.2.10"}}
	first := entries{"a": {LoadBalancer: "a", Generation: 1, Role: holder}}
	for _, test := range []struct {
		name          string
		written, owed entries
		// role is nil when the LoadBalancer has gone.
		role    *v1beta1.Role
		joining bool
		want    bool
	}{
		{name: "a new entry", owed: first, role: &holder, want: true},
		{name: "one that the controller has yet to copy", written: first, owed: first, role: &holder},
		{name: "one that it has copied", written: first, role: &holder},
		{name: "one whose LoadBalancer has gone", written: first},
		{name: "a role lost before it was copied", written: first, role: &v1beta1.Role{}, want: true},
		{name: "a new generation", written: first, owed: entries{"a": {LoadBalancer: "a", Generation: 2, Role: holder}}, role: &holder, want: true},
		{name: "a new object of that name", written: first, owed: entries{"a": {LoadBalancer: "a", UID: "new", Generation: 1, Role: holder}}, role: &holder, want: true},
		{name: "a claim made while cut off", written: first, role: &holder, joining: true, want: true},
	} {
		a := &agent{report: report{progress: test.written}, balancers: map[string]*balancer{}, join: join{joining: test.joining}}
		if test.role != nil {
			a.balancers["a"] = &balancer{duty: duty{role: *test.role}}
		}
		if got := a.progressIsDue(test.owed); got != test.want {
			t.Errorf("%s: a write is due: %t, want %t", test.name, got, test.want)
		}
	}
}

func TestABacklogDrainsInFewWrites(t *testing.T) {
	const backlog, neverCopied = 10000, 100
	owed := map[string]v1beta1.Progress{}
	for i := range backlog {
		owed[fmt.Sprint(i)] = v1beta1.Progress{Generation: int64(i)}
	}
	a, writes := &agent{}, 0
	for copied := true; copied; {
		if a.progressIsDue(owed) {
			if a.report.progress, writes = nextProgress(a.report.progress, owed), writes+1; len(a.report.progress) > maxProgress {
				t.Fatalf("a report has %d entries", len(a.report.progress))
			}
		}
		// The controller copies a few at a time.
		before, budget := len(owed), 10
		for name, entry := range maps.All(a.report.progress) {
			if _, isOwed := owed[name]; isOwed && entry.Generation >= neverCopied && budget > 0 {
				delete(owed, name)
				budget--
			}
		}
		copied = len(owed) < before
	}
	if len(owed) != neverCopied || writes > 2*backlog/maxProgress+1 {
		t.Errorf("%d entries are left after %d writes", len(owed), writes)
	}
}
