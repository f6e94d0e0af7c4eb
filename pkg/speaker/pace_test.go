package speaker

import (
	"testing"
	"time"
)

func TestPace(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		name          string
		changes       int
		every, cost   time.Duration
		least, atMost int
	}{
		{name: "a few changes in a row never wait", changes: 8, every: 12 * ms, cost: 10 * ms, least: 8, atMost: 8},
		{name: "a steady trickle never waits", changes: 100, every: 200 * ms, cost: 10 * ms, least: 100, atMost: 100},
		{name: "a flood gets about a tenth of the time", changes: 10000, every: ms, cost: 10 * ms, least: 90, atMost: 115},
		{name: "slow work rests for half a second at most", changes: 10000, every: ms, cost: 500 * ms, least: 10, atMost: 11},
	} {
		t.Run(test.name, func(t *testing.T) {
			var p pace
			batches, now, busyUntil := 0, time.Unix(0, 0), time.Time{}
			for range test.changes {
				if now = now.Add(test.every); !now.Before(busyUntil) && !p.resting(now) {
					batches, busyUntil = batches+1, now.Add(test.cost)
					p.worked(busyUntil, test.cost)
				}
			}
			if batches < test.least || batches > test.atMost {
				t.Errorf("%d changes took %d batches, want %d to %d", test.changes, batches, test.least, test.atMost)
			}
		})
	}
}
