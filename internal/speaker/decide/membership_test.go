package decide

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

func TestNoRouteIsStatelessWhileANodeLacksThePrograms(t *testing.T) {
	ip, m := netip.MustParseAddr("203.0.113.10"), newMembership(&turn{})
	a := newAnnouncer(m.turn, newServices(), m)
	for _, lacks := range []bool{true, false} {
		m.read(Events{Config: &config.Config{}, Speakers: map[types.NamespacedName]*cluster.Speaker{{Name: "other"}: {NoPrograms: lacks}}})
		if a.route(&elections{bgp: election.Result{Addresses: []netip.Addr{ip}}}, balancer.Address{IP: ip}); a.waitingRoutes[ip].Stateless == lacks {
			t.Errorf("a node lacks them: %t, and the claim is %+v", lacks, a.waitingRoutes[ip])
		}
	}
}

func TestNoAddressLeavesEarlyWhileANodeLacksThePrograms(t *testing.T) {
	all, m := newServices(), newMembership(&turn{})
	all.set("web", &balancer.Stored{Name: "web", Plan: &newScene().plan})
	all.byName["web"].slices = cluster.Slices{{Endpoints: []cluster.Endpoint{newScene().pod}}}
	m.Config, m.shuttingDown = &newScene().config, []string{"first"}
	for _, name := range []string{"first", "second"} {
		m.Nodes = append(m.Nodes, election.Node{Name: name, Live: true, Labels: map[string]string{"name": name}})
	}
	for want, lacking := range map[string]map[string]bool{"second": nil, "first": {"second": true}} {
		m.noPrograms = lacking
		if got := holdElections(m, all.sharers("web"), 0, nil).layer2Winner; got != want {
			t.Errorf("with no programs on %v, %q wins; want %q", lacking, got, want)
		}
	}
}

func TestOneRunningNeighbourStandsIn(t *testing.T) {
	peers := map[string]gossip.Peer{
		"held": {State: gossip.Held}, "also-held": {State: gossip.Held}, "dead": {State: gossip.Down},
		"near-1": {State: gossip.Up}, "near-2": {State: gossip.Up}, "far-1": {State: gossip.Up}, "far-2": {State: gossip.Up},
	}
	var standIns []string
	for _, self := range []string{"near-1", "near-2", "far-1", "far-2"} {
		n := newMembership(&turn{Options: Options{Node: self}})
		n.peers, n.Config, n.stale = peers, &config.Config{}, true
		for name := range peers {
			subnet := netip.MustParsePrefix("192.0.2.0/24")
			if name[0] == 'f' {
				subnet = netip.MustParsePrefix("198.51.100.0/24")
			}
			n.nodes[name] = &cluster.Node{Name: name}
			n.speakers[name] = &cluster.Speaker{Links: []cluster.Link{{Name: "eth0", Subnets: []netip.Prefix{subnet}}}}
		}
		if n.recount(); n.standsInFor["held"] {
			standIns = append(standIns, self)
		}
	}
	if len(standIns) != 1 || standIns[0][0] != 'n' {
		t.Errorf("%v stand in; want one node on the held node's subnet", standIns)
	}
}

func TestALossHurriesOnlyWhatThisNodeMayWin(t *testing.T) {
	balancers := &services{byName: map[string]*service{
		"next":       {sets: []addressSet{{result: result{layer2Rank: 1, bgpRank: unranked}}}},
		"third":      {sets: []addressSet{{result: result{layer2Rank: 2, bgpRank: unranked}}}},
		"standby":    {sets: []addressSet{{result: result{layer2Rank: unranked, bgpRank: 1, oneEntry: true}}}},
		"ecmp":       {sets: []addressSet{{result: result{layer2Rank: unranked, bgpRank: 1}}}},
		"stand-in":   {sets: []addressSet{{result: result{layer2Rank: unranked, bgpRank: unranked, standsIn: true}}}},
		"relayed":    {sets: []addressSet{{result: result{layer2Rank: unranked, bgpRank: unranked}, via: "lost"}}},
		"ineligible": {sets: []addressSet{{result: result{layer2Rank: unranked, bgpRank: unranked}}}},
	}}
	q := newQueue()
	// The second loss comes before the ranks have been brought up to date.
	for _, want := range [][]string{{"next", "relayed", "stand-in", "standby"}, {"next", "relayed", "stand-in", "standby", "third"}} {
		q.lose(balancers, []string{"lost"})
		q.everything(balancers, time.Time{})
		if got := slices.Sorted(maps.Keys(q.urgent)); !slices.Equal(got, want) {
			t.Errorf("%v are hurried, want %v", got, want)
		}
	}
}

func TestAddressesAreTiedThroughAServicesFamilies(t *testing.T) {
	v4, v6 := balancer.Address{IP: netip.MustParseAddr("192.0.2.10")}, balancer.Address{IP: netip.MustParseAddr("2001:db8::10")}
	all := newServices()
	for name, addresses := range map[string][]balancer.Address{"four": {v4}, "six": {v6}, "dual": {v4, v6}} {
		all.set(name, &balancer.Stored{Name: name, Plan: &balancer.Plan{Delivery: v1beta1.DeliveryAnnounced, Addresses: addresses}})
	}
	names := func(some []*service) (names []string) {
		for _, s := range some {
			names = append(names, s.Name)
		}
		return names
	}
	if got, want := names(all.sharers("four")), []string{"four", "dual", "six"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	all.set("dual", nil)
	if got := names(all.sharers("four")); !slices.Equal(got, []string{"four"}) || !slices.Equal(names(all.on[v6.IP]), []string{"six"}) {
		t.Errorf("without the tie, got %v and %v", got, names(all.on[v6.IP]))
	}
}
