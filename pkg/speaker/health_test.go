package speaker

import (
	"log/slog"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/kube"
)

func testGuard(failed *bool) *guard {
	return newGuard(Options{Health: new(Health), Log: slog.New(slog.DiscardHandler)}, kube.NewWake(), kube.NewWake(), func(now bool) { *failed = now })
}

func TestOnlyATurnThatGetsNowhereIsStuck(t *testing.T) {
	start, failed := time.Now(), false
	g := testGuard(&failed)
	g.watchdog.Beat(start)
	for _, step := range []struct {
		at            time.Duration
		getsOn, stuck bool
	}{
		{at: longestTurn},
		{at: 2 * longestTurn, getsOn: true},
		{at: 3 * longestTurn, getsOn: true},
		{at: 4 * longestTurn},
		{at: 4*longestTurn + time.Second, stuck: true},
	} {
		if step.getsOn {
			g.watchdog.Beat(start.Add(step.at))
		}
		if g.check(start.Add(step.at)); failed != step.stuck || (g.Health.Live() != nil) != step.stuck {
			t.Errorf("after %v it is stuck: %t", step.at, failed)
		}
	}
}

func TestProgressAloneEndsNoStall(t *testing.T) {
	failed := false
	g := testGuard(&failed)
	g.watch(func() {
		g.check(time.Now().Add(2 * longestTurn))
		g.beat()
	})
	if !failed {
		t.Error("the turn that was stuck counts as on time, though it has not seen what changed meanwhile")
	}
	if g.watch(func() {}); failed || g.Health.Live() != nil {
		t.Error("the next turn does not end the stall")
	}
}
