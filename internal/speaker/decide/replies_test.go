package decide

import (
	"net/netip"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

var (
	vip     = netip.MustParseAddr("192.0.2.200")
	lan     = cluster.Link{Name: "eth0", Subnets: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}
	farLink = cluster.Link{Name: "eth0", Subnets: []netip.Prefix{netip.MustParsePrefix("198.51.100.0/24")}}
	router  = cluster.Gateway{Link: "eth0", IP: netip.MustParseAddr("192.0.2.1")}
)

// scene is what the node "self" knows. It has the only pod of a direct Service, which "first" and then "second" announce.
type scene struct {
	config  config.Config
	plan    balancer.Plan
	pod     cluster.Endpoint
	link    cluster.Link
	lost    []cluster.Gateway
	session string
	peers   map[string]gossip.Peer
}

func named(node string) labels.Selector { return labels.SelectorFromSet(labels.Set{"name": node}) }

func newScene() *scene {
	return &scene{
		config: config.Config{Layer2: []config.Layer2Advertisement{{Preferred: []config.Preference{{Weight: 2, Nodes: named("first")}, {Weight: 1, Nodes: named("second")}}}}},
		plan: balancer.Plan{
			Service:  balancer.Service{Key: types.NamespacedName{Namespace: "app", Name: "web"}},
			Delivery: v1beta1.DeliveryAnnounced, Forwarding: v1beta1.ForwardingDirect, Addresses: []balancer.Address{{IP: vip}},
		},
		pod:  cluster.Endpoint{IP: netip.MustParseAddr("10.244.0.2"), Node: "self", Ready: true},
		link: lan, peers: map[string]gossip.Peer{"first": {State: gossip.Up}, "second": {State: gossip.Up}},
	}
}

// useBGP has "self" and "first" send the route.
func (s *scene) useBGP(session string) {
	s.link, s.session = farLink, session
	s.config = config.Config{BGP: []config.BGPAdvertisement{{LengthIPv4: 32}}, Peers: []config.Peer{{Name: "router", IPv4: true, Nodes: config.Selectors{named("self"), named("first")}}}}
}

// show takes turns, with no time passing, until the Core has nothing left to do now.
func (s *scene) show(c *Core) {
	now := time.Unix(1e9, 0)
	events := Events{
		Config: &s.config, Nodes: map[types.NamespacedName]*cluster.Node{}, Speakers: map[types.NamespacedName]*cluster.Speaker{},
		Slices: map[types.NamespacedName]*cluster.Slice{{Namespace: "app"}: {Service: "web", Endpoints: []cluster.Endpoint{s.pod}}},
	}
	if c.services.byName["app.web"] == nil {
		events.LoadBalancers = map[types.NamespacedName]*balancer.Stored{{Name: "app.web"}: {Name: "app.web", Plan: &s.plan}}
		for name, link := range map[string]cluster.Link{"self": s.link, "first": lan, "second": lan} {
			events.Nodes[types.NamespacedName{Name: name}] = &cluster.Node{Name: name, Labels: map[string]string{"name": name}}
			events.Speakers[types.NamespacedName{Name: name}] = &cluster.Speaker{Links: []cluster.Link{link}}
		}
		events.Speakers[types.NamespacedName{Name: "self"}].LostGateways = s.lost
	} else if old := c.services.byName["app.web"].slices[0]; old.Endpoints[0] == s.pod {
		events.Slices = nil
	}
	local := Local{View: &gossip.View{Peers: s.peers}, Links: []cluster.Link{s.link}, LostGateways: s.lost}
	outcome := Outcome{Repairing: func(string) bool { return false }, Answers: func(netip.Addr) bool { return false }, Sent: func(netip.Prefix) bool { return false }}
	if s.session != "" {
		outcome.Sessions = []v1beta1.Session{{Peer: "router", State: s.session}}
	}
	for range 4 {
		c.Read(events)
		c.Elect(now, local)
		for attempt := c.Forward(); attempt != nil; {
			attempt = c.Applied(now, nil)
		}
		c.Announce()
		c.Report(now, outcome)
		events = Events{Config: &s.config}
	}
}

func TestTheWayBack(t *testing.T) {
	type entry = forwarding.Entry
	for _, test := range []struct {
		name      string
		set, then func(*scene)
		want      entry
	}{
		{name: "on the subnet, it may reply by itself", set: func(*scene) {}, want: entry{Node: "first"}},
		{name: "off it, only through the announcer", set: func(s *scene) { s.link = farLink }, want: entry{Node: "first", OnlyThere: true}},
		{name: "it follows a failover at once", set: func(s *scene) { s.link = farLink }, want: entry{Node: "second", OnlyThere: true},
			then: func(s *scene) {
				s.peers = map[string]gossip.Peer{"first": {State: gossip.Down}, "second": {State: gossip.Up}}
			}},
		{name: "a pod that is no longer ready keeps its way", set: func(s *scene) { s.link = farLink }, then: func(s *scene) { s.pod.Ready = false },
			want: entry{Node: "first", OnlyThere: true}},
		{name: "without the gateway, only through the announcer", set: func(s *scene) { s.lost = []cluster.Gateway{router} }, want: entry{Node: "first", OnlyThere: true}},
		{name: "the announcer needs no other", set: func(s *scene) { s.config.Layer2[0].Nodes = config.Selectors{named("self")} }},
		{name: "nor does nat", set: func(s *scene) { s.link, s.plan.Forwarding = farLink, v1beta1.ForwardingNAT }},
		{name: "nor a node with no pod", set: func(s *scene) { s.link, s.pod.Node = farLink, "second" }},
		{name: "unless a pod with egress may come", set: func(s *scene) { s.link, s.pod.Node, s.plan.Egress = farLink, "second", true }, want: entry{Node: "first", OnlyThere: true}},
		{name: "a session that carries the address will do", set: func(s *scene) { s.useBGP(v1beta1.SessionEstablished) }},
		{name: "one that has gone down will not", set: func(s *scene) { s.useBGP(v1beta1.SessionEstablished) }, then: func(s *scene) { s.session = "Connecting" },
			want: entry{Node: "first", OnlyThere: true}},
	} {
		s, c := newScene(), New(Options{Node: "self"})
		test.set(s)
		if s.show(c); !c.join.joined {
			t.Fatalf("%s: the node has not joined", test.name)
		}
		if test.then != nil {
			test.then(s)
			s.show(c)
		}
		if got := c.services.byName["app.web"].applied.Entries[vip]; got != test.want {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
}
