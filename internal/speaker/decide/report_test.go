package decide

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

func rolesOf(all *services) *roles { return newRoles(&turn{}, all, nil, nil, nil) }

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
		{name: "a late receipt", written: first, owed: entries{"a": {LoadBalancer: "a", Generation: 1, Role: holder, Forwarders: []string{"b"}}}, role: &holder, want: true},
		{name: "a claim made while cut off", written: first, role: &holder, joining: true, want: true},
	} {
		r, all := &reporter{progress: test.written}, newServices()
		if test.role != nil {
			all.byName["a"] = &service{role: *test.role}
		}
		if got := r.progressIsDue(test.owed, rolesOf(all), !test.joining, false); got != test.want {
			t.Errorf("%s: a write is due: %t, want %t", test.name, got, test.want)
		}
	}
}

func TestTheCountOfAddressesWaitsForTheirRoles(t *testing.T) {
	r, waiting := &reporter{written: true}, rolesOf(newServices())
	waiting.due["a"] = true
	status := v1beta1.SpeakerStatus{Layer2Addresses: 1}
	if written := r.write(status, waiting, true); written != nil {
		t.Errorf("%+v is written ahead of the role", written)
	}
	if clear(waiting.due); r.write(status, waiting, true) == nil {
		t.Error("the count is never written")
	}
}

func TestABacklogDrainsInFewWrites(t *testing.T) {
	const backlog, neverCopied = 10000, 100
	owed := map[string]v1beta1.Progress{}
	for i := range backlog {
		owed[fmt.Sprint(i)] = v1beta1.Progress{Generation: int64(i)}
	}
	r, writes := &reporter{}, 0
	for copied := true; copied; {
		if r.progressIsDue(owed, rolesOf(newServices()), true, false) {
			if r.progress, writes = nextProgress(r.progress, owed), writes+1; len(r.progress) > MaxProgress {
				t.Fatalf("a report has %d entries", len(r.progress))
			}
		}
		// The controller copies a few at a time.
		before, budget := len(owed), 10
		for name, entry := range maps.All(r.progress) {
			if _, isOwed := owed[name]; isOwed && entry.Generation >= neverCopied && budget > 0 {
				delete(owed, name)
				budget--
			}
		}
		copied = len(owed) < before
	}
	if len(owed) != neverCopied || writes > 2*backlog/MaxProgress+1 {
		t.Errorf("%d entries are left after %d writes", len(owed), writes)
	}
}

func TestEntriesThatAreNeverCopiedOnlyDelayOthers(t *testing.T) {
	r, all := &reporter{}, rolesOf(newServices())
	for i := range MaxProgress - 1 {
		all.owed[fmt.Sprint(i)] = v1beta1.Progress{}
	}
	r.write(v1beta1.SpeakerStatus{}, all, true)
	all.owed["new"], all.now = v1beta1.Progress{}, all.now.Add(time.Second)
	if r.write(v1beta1.SpeakerStatus{}, all, true) != nil {
		t.Error("a long report is written again for one entry")
	}
	if all.now = all.next; r.write(v1beta1.SpeakerStatus{}, all, true) == nil {
		t.Errorf("the entry is not written at the turn that was asked for, %v", all.next)
	}
}
