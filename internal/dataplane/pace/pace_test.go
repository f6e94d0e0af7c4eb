package pace

import (
	"testing"
	"time"
)

func TestRest(t *testing.T) {
	const ms = time.Millisecond
	for _, test := range []struct {
		name          string
		changes       int
		every, cost   time.Duration
		least, atMost int
	}{
		{name: "changes that come together share a repair", changes: 3, every: 5 * ms, cost: 10 * ms, least: 1, atMost: 1},
		{name: "a few changes in a row need no rest", changes: 8, every: 35 * ms, cost: 10 * ms, least: 8, atMost: 8},
		{name: "a steady trickle needs no rest", changes: 100, every: 200 * ms, cost: 10 * ms, least: 100, atMost: 100},
		{name: "a flood gets about a tenth of the time", changes: 10000, every: ms, cost: 10 * ms, least: 90, atMost: 115},
		{name: "slow work rests for half a second at most", changes: 10000, every: ms, cost: 500 * ms, least: 10, atMost: 11},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := Rest{Credit: time.Second, Longest: 500 * ms}
			repairs, repaired, start := 0, 0, time.Unix(0, 0)
			arrived := func(now time.Time) int { return min(int(now.Sub(start)/test.every), test.changes) }
			for now := start; repaired < test.changes; now = now.Add(ms) {
				if arrived(now) > repaired {
					now = now.Add(p.Left(now))
					repairs, repaired, now = repairs+1, arrived(now), now.Add(test.cost)
					p.Worked(now, test.cost)
				}
			}
			if repairs < test.least || repairs > test.atMost {
				t.Errorf("%d changes took %d repairs, want %d to %d", test.changes, repairs, test.least, test.atMost)
			}
		})
	}
}
