package speaker

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/layer2"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/liveness"
)

func TestOneRunningNeighbourStandsIn(t *testing.T) {
	peers := map[string]liveness.Peer{
		"held": {State: liveness.Held}, "also-held": {State: liveness.Held}, "dead": {State: liveness.Down},
		"near-1": {State: liveness.Up}, "near-2": {State: liveness.Up}, "far-1": {State: liveness.Up}, "far-2": {State: liveness.Up},
	}
	var standIns []string
	for _, self := range []string{"near-1", "near-2", "far-1", "far-2"} {
		n := newNodes(self)
		n.view.Peers = peers
		for name := range peers {
			subnet := netip.MustParsePrefix("192.0.2.0/24")
			if name[0] == 'f' {
				subnet = netip.MustParsePrefix("198.51.100.0/24")
			}
			n.objects[name] = &cluster.Node{Name: name}
			n.members[name] = &member{links: []layer2.Link{{Name: "eth0", Subnets: []netip.Prefix{subnet}}}}
		}
		if n.buildElectorate(nil); n.standsInFor["held"] {
			standIns = append(standIns, self)
		}
	}
	if len(standIns) != 1 || standIns[0][0] != 'n' {
		t.Errorf("%v stand in; want one node on the held node's subnet", standIns)
	}
}

func TestALossHurriesOnlyWhatThisNodeMayWin(t *testing.T) {
	balancers := map[string]*balancer{
		"next":       {outcome: outcome{layer2Rank: 1, bgpRank: unranked}},
		"third":      {outcome: outcome{layer2Rank: 2, bgpRank: unranked}},
		"standby":    {outcome: outcome{layer2Rank: unranked, bgpRank: 1, oneEntry: true}},
		"ecmp":       {outcome: outcome{layer2Rank: unranked, bgpRank: 1}},
		"stand-in":   {outcome: outcome{layer2Rank: unranked, bgpRank: unranked, standsIn: true}},
		"ineligible": {outcome: noOutcome},
	}
	q := newQueue()
	// The second loss comes before the ranks have been brought up to date.
	for _, want := range [][]string{{"next", "stand-in", "standby"}, {"next", "stand-in", "standby", "third"}} {
		q.lose(balancers, 1)
		q.everything(balancers, 0)
		if got := slices.Sorted(maps.Keys(q.now)); !slices.Equal(got, want) {
			t.Errorf("%v are hurried, want %v", got, want)
		}
	}
}
