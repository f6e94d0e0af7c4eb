package nftables

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
)

func TestPace(t *testing.T) {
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
			var p pace
			repairs, repaired, start := 0, 0, time.Unix(0, 0)
			arrived := func(now time.Time) int { return min(int(now.Sub(start)/test.every), test.changes) }
			for now := start; repaired < test.changes; now = now.Add(ms) {
				if arrived(now) > repaired {
					now = now.Add(p.wait(now))
					repairs, repaired, now = repairs+1, arrived(now), now.Add(test.cost)
					p.worked(now, test.cost)
				}
			}
			if repairs < test.least || repairs > test.atMost {
				t.Errorf("%d changes took %d repairs, want %d to %d", test.changes, repairs, test.least, test.atMost)
			}
		})
	}
}

func TestAFailedSweepIsDoneAgain(t *testing.T) {
	r := newRepair(nil)
	r.add(vip[:1], nil)
	r.once(func(suspects) (bool, error) { return true, unix.ENOBUFS })
	equal(t, "the status after a failure", fmt.Sprint(r.status()), fmt.Sprint(false, unix.ENOBUFS))
	r.once(func(s suspects) (bool, error) {
		equal(t, "the suspects", fmt.Sprint(slices.Collect(maps.Keys(s))), fmt.Sprint(vip[:1]))
		return true, nil
	})
	equal(t, "the status", fmt.Sprint(r.status()), "true <nil>")
}

func TestAServiceWaitsOnlyForItsOwnFlows(t *testing.T) {
	b, r := &Backend{repair: newRepair(nil), tables: newTables()}, dataplanetest.NewResolver("node1")
	r.SetService(newService("calm", nat, "10-19/udp", "a1").On("node1", "node1"))
	r.SetService(newService("busy", nat, "10-19/udp", "b1").At(otherVIP).On("node1", "node1"))
	b.tables.take(r.Resolve())
	repairing := func() string { return fmt.Sprint(b.Repairing("app.calm"), b.Repairing("app.busy"), b.Settled()) }
	b.repair.add(vip[:], nil)
	b.repair.once(func(suspects) (bool, error) {
		equal(t, "during the sweep", repairing(), "true false false")
		b.repair.add(otherVIP[:], nil)
		return true, nil
	})
	equal(t, "after it", repairing(), "false true false")
}
