package decide

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
)

// culprits runs a bisection to its end.
func culprits(changes []string, try func([]string) error, late func() bool) (map[string]error, error) {
	for b := newBisection(changes); ; {
		if err := try(b.trial()); b.over(err, late()) {
			return b.bad, err
		}
	}
}

func TestCulprits(t *testing.T) {
	const all = "abcdefg"
	for _, test := range []struct {
		name string
		// fails judges the nth try.
		fails         func(with string, n int) bool
		late          bool
		bad, inEffect string
		nodeFails     bool
	}{
		{name: "a passing error", fails: func(string, int) bool { return false }, inEffect: all},
		{name: "one plan", fails: func(with string, _ int) bool { return strings.Contains(with, "c") }, bad: "c", inEffect: "abdefg"},
		{name: "two plans", fails: func(with string, _ int) bool { return strings.ContainsAny(with, "ag") }, bad: "ag", inEffect: "bcdef"},
		{name: "two that clash", fails: func(with string, _ int) bool { return strings.Contains(with, "b") && strings.Contains(with, "f") }, bad: "f", inEffect: "abcdeg"},
		{name: "the node", fails: func(string, int) bool { return true }, inEffect: all, nodeFails: true},
		{name: "a node that heals meanwhile", fails: func(_ string, n int) bool { return n < 2 }, inEffect: all},
		{name: "no time to search", fails: func(with string, _ int) bool { return strings.Contains(with, "c") }, late: true, bad: all},
	} {
		inEffect, tries := "", 0
		bad, err := culprits(strings.Split(all, ""), func(with []string) error {
			inEffect, tries = strings.Join(with, ""), tries+1
			if test.fails(inEffect, tries) {
				return errors.New("refused")
			}
			return nil
		}, func() bool { return test.late })
		if got := strings.Join(slices.Sorted(maps.Keys(bad)), ""); got != test.bad || inEffect != test.inEffect || (err != nil) != test.nodeFails {
			t.Errorf("%s: %q are blamed and %q in effect, with the error %v", test.name, got, inEffect, err)
		}
	}
}

func TestOnlyALastingOutageHandsOver(t *testing.T) {
	start, refused := time.Now(), errors.New("refused")
	var o outage
	for _, step := range []struct {
		at    time.Duration
		err   error
		lasts bool
	}{
		{0, refused, false}, {outageGrace / 2, nil, false}, {outageGrace, refused, false},
		{outageGrace * 3 / 2, refused, false}, {outageGrace * 2, refused, true}, {outageGrace * 3, nil, false},
	} {
		if o.note(start.Add(step.at), step.err); o.lasts(&turn{now: start.Add(step.at)}) != step.lasts {
			t.Errorf("at %v it lasts: %t", step.at, !step.lasts)
		}
	}
}

func TestPlansThatWereBlamedTogetherAreRetriedApart(t *testing.T) {
	now, refused := time.Now(), errors.New("refused")
	// Each search has no time for more than its first try.
	blamed := []string{"a", "b", "bad", "c", "d", "e", "f", "g"}
	for range 3 {
		bad := map[string]error{}
		for _, name := range blamed {
			bad[name] = refused
		}
		next := scheduleRetries(bad, now, true)
		blamed = slices.DeleteFunc(blamed, func(name string) bool { return !next[name].retryAt.Equal(next["bad"].retryAt) })
	}
	if !slices.Equal(blamed, []string{"bad"}) {
		t.Errorf("%v still fail together", blamed)
	}
}
