package speaker

import (
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/internal/config"
)

func TestNodesOfOneRankDiffer(t *testing.T) {
	const quickestFailover = DefaultFailoverTime * 2 / 3
	era := routeTestTime.Truncate(medEra)
	moment := rapid.Int64Range(0, int64(medEra-quickestFailover)-1)
	rapid.Check(t, func(t *rapid.T) {
		since := era.Add(time.Duration(moment.Draw(t, "since")))
		seats := rapid.SliceOfNDistinct(rapid.IntRange(0, medSeats-1), 2, 2, rapid.ID).Draw(t, "seats")
		first := tenure{since, seats[0]}
		if rankMED(0, first) == rankMED(0, tenure{since, seats[1]}) {
			t.Error("two nodes that became active at once tie")
		}
		if rankMED(0, tenure{since.Add(quickestFailover), seats[1]}) >= rankMED(0, first) {
			t.Error("the route of a node that died at once is as good as its successor's")
		}
		later := era.Add(time.Duration(rapid.Int64Range(int64(since.Sub(era)+quickestFailover), int64(medEra)-1).Draw(t, "later")))
		if rankMED(0, tenure{later, seats[1]}) >= rankMED(0, first) {
			t.Error("a dead node's route is as good as its successor's")
		}
		if rankMED(1, first) >= rankMED(1, tenure{since.Add(time.Second), seats[1]}) {
			t.Error("the second standby, on moving up, beats the first")
		}
	})
}

func TestASuccessorWinsInTheNextEra(t *testing.T) {
	now := routeTestTime
	activeNode := func() *routeView {
		v := newRouteView(advertisementWith(func(*config.BGPAdvertisement) {}))
		v.now = func() time.Time { return now }
		v.set(netip.MustParseAddr("192.0.2.9"), rankedClaim(0))
		return v
	}
	med := func(v *routeView) uint32 { return v.routes()["one 192.0.2.9/32"].MED }

	first := activeNode()
	before := med(first)
	if now = first.nextEra().Add(-time.Nanosecond); med(first) != before {
		t.Error("the route changed within its era")
	}
	now = first.nextEra()
	leftBehind := med(first)
	now = now.Add(DefaultFailoverTime)
	if successor := med(activeNode()); successor >= leftBehind {
		t.Errorf("the successor's MED is %d, and the dead node's %d", successor, leftBehind)
	}
}
