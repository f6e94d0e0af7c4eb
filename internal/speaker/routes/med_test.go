package routes

import (
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/internal/config"
)

const usualFailover = 300 * time.Millisecond

func TestNodesOfOneRankDiffer(t *testing.T) {
	const quickestFailover = usualFailover * 2 / 3
	cycle := routeTestTime.Truncate(medCycle)
	moment := rapid.Int64Range(0, int64(medCycle-quickestFailover)-1)
	rapid.Check(t, func(t *rapid.T) {
		since := cycle.Add(time.Duration(moment.Draw(t, "since")))
		indexes := rapid.SliceOfNDistinct(rapid.IntRange(0, medNodes-1), 2, 2, rapid.ID).Draw(t, "indexes")
		first := rankTaken{since, indexes[0]}
		for rank := range worstRank + 1 {
			if rankMED(rank, first) == rankMED(rank, rankTaken{since, indexes[1]}) {
				t.Errorf("two nodes that took rank %d at once tie", rank)
			}
		}
		if rankMED(0, rankTaken{since.Add(quickestFailover), indexes[1]}) >= rankMED(0, first) {
			t.Error("the route of a node that died at once is as good as its successor's")
		}
		later := cycle.Add(time.Duration(rapid.Int64Range(int64(since.Sub(cycle)+quickestFailover), int64(medCycle)-1).Draw(t, "later")))
		if rankMED(0, rankTaken{later, indexes[1]}) >= rankMED(0, first) {
			t.Error("a dead node's route is as good as its successor's")
		}
		if rankMED(1, first) >= rankMED(1, rankTaken{since.Add(time.Second), indexes[1]}) {
			t.Error("the second standby, on moving up, beats the first")
		}
	})
}

func TestASuccessorWinsInTheNextCycle(t *testing.T) {
	now := routeTestTime
	activeNode := func() *routeView {
		v := newRouteView(advertisementWith(func(*config.BGPAdvertisement) {}))
		v.now = func() time.Time { return now }
		v.Set(netip.MustParseAddr("192.0.2.9"), rankedClaim(0))
		return v
	}
	med := func(v *routeView) uint32 { return v.routes()["one 192.0.2.9/32"].MED }

	first := activeNode()
	before := med(first)
	if now = first.NextFlush().Add(-time.Nanosecond); med(first) != before {
		t.Error("the route changed within its cycle")
	}
	now = first.NextFlush()
	leftBehind := med(first)
	now = now.Add(usualFailover)
	if successor := med(activeNode()); successor >= leftBehind {
		t.Errorf("the successor's MED is %d, and the dead node's %d", successor, leftBehind)
	}
}

func TestStatelessEqualPathsImproveOnADeath(t *testing.T) {
	v := newRouteView(advertisementWith(func(*config.BGPAdvertisement) {}))
	stateless := webClaim()
	stateless.Stateless = true
	v.Set(netip.MustParseAddr("192.0.2.9"), stateless)
	v.Set(netip.MustParseAddr("192.0.2.10"), webClaim())
	leftBehind := v.routes()["one 192.0.2.9/32"].MED
	v.SetDeaths(1)
	// A router takes no MED for the best.
	if got := v.routes()["one 192.0.2.9/32"].MED; got == 0 || got >= leftBehind {
		t.Errorf("the living send the MED %d, and the dead node sent %d", got, leftBehind)
	}
	if got := v.routes()["one 192.0.2.10/32"].MED; got != 0 {
		t.Errorf("an address whose connections a rehash would break has the MED %d", got)
	}
}
