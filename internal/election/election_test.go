package election

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
)

var (
	v4 = balancer.Address{IP: netip.MustParseAddr("192.0.2.10"), Pool: "four"}
	v6 = balancer.Address{IP: netip.MustParseAddr("2001:db8::10"), Pool: "six"}
)

// world is an election's input. Its nodes are named by their place in the hash order of v4.
type world struct {
	services []Service
	owners   Owners
	cfg      config.Config
	nodes    []Node
}

var first, second, third = func() (string, string, string) {
	names := []string{"node-a", "node-b", "node-c"}
	slices.SortFunc(names, func(a, b string) int {
		x, y := sha256.Sum256([]byte(a+"#192.0.2.10")), sha256.Sum256([]byte(b+"#192.0.2.10"))
		return slices.Compare(x[:], y[:])
	})
	return names[0], names[1], names[2]
}()

func newWorld() *world {
	w := &world{
		services: []Service{{
			Stored:    &balancer.Stored{Name: "old", Plan: &balancer.Plan{Service: balancer.Service{Labels: map[string]string{"app": "old"}}}},
			Addresses: []balancer.Address{v4}, Slices: on(third),
		}},
		cfg: config.Config{
			Layer2: []config.Layer2Advertisement{{}}, BGP: []config.BGPAdvertisement{{}},
			Peers: []config.Peer{{Name: "router", IPv4: true}},
		},
	}
	for _, name := range []string{third, first, second} {
		w.nodes = append(w.nodes, Node{Name: name, Live: true, Labels: map[string]string{"name": name}, Interfaces: []cluster.Link{{Name: "eth0"}}})
	}
	return w
}

func (w *world) node(name string) *Node {
	return &w.nodes[slices.IndexFunc(w.nodes, func(n Node) bool { return n.Name == name })]
}

func (w *world) electorate() Electorate { return Electorate{&w.cfg, w.nodes, w.owners} }

// sharer is a newer Service, by default on v4.
type sharer struct {
	Addresses     []balancer.Address
	Local, Ranged bool
	Pin           string
	Endpoints     cluster.Slices
}

func (w *world) share(s sharer) {
	if s.Addresses == nil {
		s.Addresses = []balancer.Address{v4}
	}
	stored := &balancer.Stored{Name: "new", Plan: &balancer.Plan{Service: balancer.Service{Created: time.Unix(1, 0)}, ExternalLocal: s.Local, Ranged: s.Ranged}}
	stored.Status.Node = s.Pin
	w.services = append([]Service{{stored, s.Addresses, s.Endpoints}}, w.services...)
}

func (w *world) ranged(pin string, pods ...string) {
	w.services[0].Ranged, w.services[0].Status.Node, w.services[0].Slices = true, pin, on(pods...)
}

func (w *world) prefer(node string, weight int) {
	w.cfg.Layer2[0].Preferred = append(w.cfg.Layer2[0].Preferred, config.Preference{Weight: weight, Nodes: named(node)[0]})
}

// on has a slice of each family, IPv4 first.
func on(nodes ...string) cluster.Slices {
	all := cluster.Slices{{}, {}}
	for ordinal, node := range nodes {
		for i, ip := range []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
			all[i].Endpoints = append(all[i].Endpoints, cluster.Endpoint{IP: ip, Node: node, Pod: fmt.Sprint("pod-", ordinal), Ready: true})
		}
	}
	return all
}

func drainingOn(node string) *cluster.Slice {
	return &cluster.Slice{Endpoints: []cluster.Endpoint{{IP: netip.IPv4Unspecified(), Node: node, Serving: true, Terminating: true}}}
}

func named(node string) config.Selectors {
	return config.Selectors{labels.SelectorFromSet(labels.Set{"name": node})}
}

func TestElections(t *testing.T) {
	all, onLAN := []string{first, second, third}, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	router := cluster.Gateway{Link: "eth0", IP: netip.MustParseAddr("192.0.2.1")}
	for _, test := range []struct {
		name   string
		bgp    bool
		set    func(*world)
		ranked []string
		out    map[string]Why
		reason Reason
	}{
		{name: "MetalLB's order", set: func(*world) {}, ranked: all},
		{name: "no advertisement", set: func(w *world) { w.cfg.Layer2[0].Pools = []string{"other"} }, reason: NoAdvertisement},
		{name: "no endpoints", set: func(w *world) { w.services[0].Slices = nil }, reason: NoEndpoints},
		{name: "endpoints of the other family only", set: func(w *world) { w.services[0].Slices = on(first)[1:] }, reason: NoEndpoints},
		{name: "every node is out", reason: NoEligibleNode, set: func(w *world) {
			w.node(first).Live = false
			w.node(second).Labels[corev1.LabelNodeExcludeBalancers] = ""
			w.node(third).NetworkUnavailable = true
		}, out: map[string]Why{first: NoSpeaker, second: Excluded, third: NetworkUnavailable}},
		{name: "the exclude label is overridden", ranked: all, set: func(w *world) {
			w.node(first).Labels[corev1.LabelNodeExcludeBalancers], w.node(first).IgnoresExcludeLabel = "", true
		}},
		{name: "advertisements add up", ranked: []string{second, third}, out: map[string]Why{first: NotSelected}, set: func(w *world) {
			w.cfg.Layer2 = []config.Layer2Advertisement{{Scope: config.Scope{Nodes: named(second)}}, {Scope: config.Scope{Nodes: named(third)}}}
		}},
		{name: "Local", set: func(w *world) { w.services[0].ExternalLocal, w.services[0].Slices = true, on(third, second) },
			ranked: []string{second, third}, out: map[string]Why{first: NoLocalEndpoint}},
		{name: "listed interface", ranked: []string{third}, out: map[string]Why{first: NoInterface, second: NoInterface}, set: func(w *world) {
			w.cfg.Layer2[0].Interfaces, w.node(third).Interfaces[0].Name = []string{"eth1"}, "eth1"
		}},
		{name: "weights add up", ranked: []string{third, second, first}, set: func(w *world) { w.prefer(second, 30); w.prefer(third, 20); w.prefer(third, 20) }},
		{name: "subnet before weight", ranked: []string{third, second, first}, set: func(w *world) {
			w.prefer(second, 100)
			w.node(third).Interfaces[0].Subnets = onLAN
		}},
		{name: "a subnet on an unlisted interface does not count", ranked: all, set: func(w *world) {
			w.cfg.Layer2[0].Interfaces = []string{"eth0"}
			w.node(third).Interfaces = append(w.node(third).Interfaces, cluster.Link{Name: "eth1", Subnets: onLAN})
		}},

		{name: "a sharer constrains", set: func(w *world) { w.share(sharer{Local: true, Endpoints: on(second)}) },
			ranked: []string{second}, out: map[string]Why{first: NoLocalEndpoint, third: NoLocalEndpoint}},
		{name: "a sharer with no pod does not", set: func(w *world) { w.share(sharer{Local: true}) }, ranked: all},
		{name: "nor does one with no advertisement", ranked: all, set: func(w *world) {
			w.cfg.Layer2[0].Services = config.Selectors{labels.SelectorFromSet(labels.Set{"app": "old"})}
			w.share(sharer{Endpoints: on(first)})
		}},
		{name: "a sharer with another primary address moves nothing", ranked: all,
			set: func(w *world) { w.share(sharer{Addresses: []balancer.Address{v6, v4}, Endpoints: on(first)}) }},
		{name: "both families need the node", ranked: []string{second}, out: map[string]Why{first: NotSelected, third: NotSelected}, set: func(w *world) {
			w.services[0].Addresses = []balancer.Address{v4, v6}
			w.cfg.Layer2 = []config.Layer2Advertisement{
				{Scope: config.Scope{Pools: []string{"four"}}}, {Scope: config.Scope{Pools: []string{"six"}, Nodes: named(second)}},
			}
		}},

		{name: "only a ranged Service is pinned", set: func(w *world) { w.services[0].Status.Node = third }, ranked: all},
		{name: "ranged goes to its pod", set: func(w *world) { w.ranged("", third); w.prefer(second, 1) }, ranked: []string{third, second, first}},
		{name: "a new pod does not move the pin", set: func(w *world) { w.ranged(third, third, first); w.prefer(first, 1) }, ranked: []string{third, first, second}},
		{name: "the pin stays through a drain", ranked: []string{third, first, second}, set: func(w *world) {
			w.ranged(third, first)
			w.services[0].Slices = append(w.services[0].Slices, drainingOn(third))
		}},
		{name: "a draining pod attracts less", ranked: []string{third, first, second}, set: func(w *world) {
			w.ranged("", third)
			w.services[0].Slices = append(w.services[0].Slices, drainingOn(first))
		}},
		{name: "the pin gives way to the only pod", set: func(w *world) { w.ranged(second, third) }, ranked: []string{third, second, first}},
		{name: "the pin holds when no eligible node has a pod", set: func(w *world) { w.ranged(third, "elsewhere") }, ranked: []string{third, first, second}},
		{name: "a sharer's pods do not move the pin", ranked: []string{third, first, second}, set: func(w *world) {
			w.ranged(third, third, first)
			w.share(sharer{Ranged: true, Endpoints: on(first)})
		}},

		{name: "egress needs no pod", ranked: all, set: func(w *world) {
			w.services[0].Egress, w.services[0].ExternalLocal, w.services[0].Slices = true, true, nil
		}},
		{name: "but Local holds once one serves", set: func(w *world) { w.services[0].Egress, w.services[0].ExternalLocal = true, true },
			ranked: []string{third}, out: map[string]Why{first: NoLocalEndpoint, second: NoLocalEndpoint}},
		{name: "a pod's own address goes to that pod, with no pin", ranked: []string{second, first, third}, set: func(w *world) {
			w.ranged(first, first, second)
			w.services[0].AddressPerPod, w.services[0].Addresses[0].Ordinal = true, 1
		}},
		{name: "and needs that pod", reason: NoEndpoints, set: func(w *world) { w.services[0].AddressPerPod, w.services[0].Addresses[0].Ordinal = true, 1 }},
		{name: "a pool's gateway comes before the pod and the pin", ranked: []string{second, first, third}, set: func(w *world) {
			w.ranged(first, first)
			w.services[0].Addresses[0].Gateway = router.IP
			w.node(first).Interfaces[0].Subnets, w.node(second).Interfaces[0].Subnets = onLAN, onLAN
			w.node(first).LostGateways = []cluster.Gateway{router}
		}},
		{name: "so does that of the subnet's link, in the address's family", ranked: []string{second, third, first}, set: func(w *world) {
			for i := range w.nodes {
				w.nodes[i].Interfaces[0].Subnets = onLAN
			}
			w.node(first).LostGateways = []cluster.Gateway{router}
			w.node(second).LostGateways = []cluster.Gateway{{Link: "eth0", IP: netip.MustParseAddr("fe80::1")}, {Link: "eth1", IP: router.IP}}
		}},

		{name: "a failed node is out", set: func(w *world) { w.node(first).Failed = true }, ranked: []string{second, third}, out: map[string]Why{first: Failed}},
		{name: "failure is blamed only if nothing else keeps the node out", ranked: []string{third}, out: map[string]Why{first: NoLocalEndpoint, second: NoLocalEndpoint},
			set: func(w *world) { w.node(first).Failed, w.services[0].ExternalLocal = true, true }},
		{name: "a node's own address needs no advertisement, and heeds no label", ranked: []string{second}, out: map[string]Why{first: NotOwner, third: NotOwner},
			set: func(w *world) {
				w.owners, w.cfg.Layer2 = Owners{v4.IP: second}, nil
				w.node(second).Labels[corev1.LabelNodeExcludeBalancers] = ""
			}},
		{name: "nobody takes over a node's own address", reason: NoEligibleNode, out: map[string]Why{first: NotOwner, second: NoSpeaker, third: NotOwner},
			set: func(w *world) { w.owners, w.node(second).Live = Owners{v4.IP: second}, false }},
		{name: "only its node routes it", bgp: true, ranked: []string{second}, out: map[string]Why{first: NotOwner, third: NotOwner},
			set: func(w *world) { w.owners = Owners{v4.IP: second} }},
		{name: "and only under an advertisement", bgp: true, reason: NoAdvertisement,
			set: func(w *world) { w.owners, w.cfg.BGP = Owners{v4.IP: second}, nil }},

		{name: "BGP follows the pin", bgp: true, set: func(w *world) { w.ranged(third, third, second) }, ranked: []string{third, second, first}},
		{name: "BGP needs a peer", bgp: true, set: func(w *world) { w.cfg.Peers[0].Nodes = named(second) },
			ranked: []string{second}, out: map[string]Why{first: NoPeer, third: NoPeer}},
		{name: "BGP needs a peer that the advertisement names", bgp: true, set: func(w *world) { w.cfg.BGP[0].Peers = []string{"other"} },
			reason: NoEligibleNode, out: map[string]Why{first: NoPeer, second: NoPeer, third: NoPeer}},
		{name: "a family that no peer carries does not take down the other", bgp: true, ranked: all,
			set: func(w *world) { w.services[0].Addresses = []balancer.Address{v4, v6} }},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWorld()
			test.set(w)
			got := w.electorate().Layer2(w.services...)
			if test.bgp {
				got = w.electorate().BGP(w.services...)
			}
			var out map[string]Why
			for _, exclusion := range got.Out {
				if out == nil {
					out = map[string]Why{}
				}
				out[exclusion.Node] = exclusion.Why
			}
			if got.Reason != test.reason || !slices.Equal(got.Ranked, test.ranked) || !cmp.Equal(out, test.out) {
				t.Errorf("got %q, %v, out %v; want %q, %v, out %v", got.Reason, got.Ranked, out, test.reason, test.ranked, test.out)
			}
		})
	}
}

func TestInterfacesAndPeers(t *testing.T) {
	w := newWorld()
	w.cfg.Layer2 = []config.Layer2Advertisement{
		{Interfaces: []string{"eth1"}}, {Interfaces: []string{"eth0", "eth1"}}, {Scope: config.Scope{Nodes: named(second)}},
	}
	w.cfg.Peers = append(w.cfg.Peers, config.Peer{Name: "six", IPv6: true}, config.Peer{Name: "rack", IPv4: true, Nodes: named(second)})
	for node, want := range map[string][2][]string{first: {{"eth0", "eth1"}, {"router"}}, second: {nil, {"router", "rack"}}} {
		nodeLabels := w.node(node).Labels
		got := [2][]string{w.electorate().Interfaces(w.services, nodeLabels, v4.IP), w.electorate().Peers(w.services, nodeLabels, v4.IP)}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", node, diff)
		}
	}
}

// Nodes see their inputs in any order, and the speaker counts on a loss leaving the rest in theirs.
func TestRankingIgnoresOrderAndSurvivesALoss(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld()
		for i := range rapid.IntRange(0, 6).Draw(t, "more nodes") {
			name := fmt.Sprint("node-", i)
			w.nodes = append(w.nodes, Node{Name: name, Live: true, Labels: map[string]string{"name": name}})
		}
		anyNode := rapid.Map(rapid.SampledFrom(w.nodes), func(n Node) string { return n.Name })
		pods := rapid.SliceOfN(anyNode, 1, 4)
		w.ranged(anyNode.Draw(t, "pin"), pods.Draw(t, "pods")...)
		w.prefer(anyNode.Draw(t, "preferred"), 5)
		w.share(sharer{
			Addresses: []balancer.Address{v6, v4}, Ranged: rapid.Bool().Draw(t, "ranged"), Local: rapid.Bool().Draw(t, "local"),
			Pin: anyNode.Draw(t, "other pin"), Endpoints: on(pods.Draw(t, "other pods")...),
		})
		before := w.electorate().Layer2(w.services...).Ranked

		lost := anyNode.Draw(t, "lost")
		w.node(lost).Live = false
		w.nodes = rapid.Permutation(w.nodes).Draw(t, "nodes")
		after := w.electorate().Layer2(rapid.Permutation(w.services).Draw(t, "services")...).Ranked
		if want := slices.DeleteFunc(before, func(name string) bool { return name == lost }); !slices.Equal(after, want) {
			t.Fatalf("got %v, want %v", after, want)
		}
	})
}

func BenchmarkLayer2(b *testing.B) {
	for _, size := range []int{20, 1000} {
		w := newWorld()
		for i := range size {
			w.nodes = append(w.nodes, Node{Name: fmt.Sprint("node-", i), Live: true})
		}
		b.Run(fmt.Sprint(size, " nodes"), func(b *testing.B) {
			for b.Loop() {
				w.electorate().Layer2(w.services...)
			}
		})
	}
}
