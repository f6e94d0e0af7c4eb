package bgp

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// home is the tests' own private namespace, in which every node runs.
var home = sync.OnceValues(func() (*testenv.Namespace, error) {
	return &testenv.Namespace{Name: "home"}, exec.Command("ip", "netns", "attach", "home", "1").Run()
})

// link is a cable from the nodes to a router. Its subnets are its own, so tests can run side by side.
type link struct {
	name   string
	number int64
}

var links atomic.Int64

// host4 spreads the number over two octets, since repeated runs make more than 255 links.
func (l link) host4(host int) netip.Addr {
	return addr("10.%d.%d.%d", l.number%256, l.number/256, host)
}

func (l link) host6(host int) netip.Addr { return addr("fd00:%d::%d", l.number, host) }
func (l link) nodeLinkLocal() netip.Addr { return addr("fe80::%d:2", l.number) }

func addr(format string, args ...any) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf(format, args...))
}

func homeOf(t testing.TB) *testenv.Namespace {
	ns, err := home()
	must(t, err)
	return ns
}

// newLink makes a cable on which far is host 1 and near is host 2.
func newLink(t testing.TB, near, far *testenv.Namespace) link {
	l := link{number: links.Add(1)}
	l.name = fmt.Sprint("link", l.number)
	near.IP(t, fmt.Sprintf("link add %s type veth peer name %s netns %s", l.name, l.name, far.Name))
	for host, ns := range map[int]*testenv.Namespace{1: far, 2: near} {
		ns.IP(t, fmt.Sprintf("link set %s addrgenmode none", l.name),
			fmt.Sprintf("addr add %v/24 dev %s", l.host4(host), l.name),
			fmt.Sprintf("addr add %v/64 dev %s nodad", l.host6(host), l.name),
			fmt.Sprintf("addr add fe80::%d:%d/64 dev %s nodad", l.number, host, l.name),
			fmt.Sprintf("link set %s up", l.name))
	}
	return l
}

// pair is both ends' settings for one session.
type pair struct {
	peer   config.Peer
	client client
}

// newPair makes a link, and the settings of a plain eBGP session for IPv4 over it.
func newPair(r *router) *pair {
	l := newLink(r.t, homeOf(r.t), r.Namespace)
	return &pair{
		peer: config.Peer{
			Name: l.name, LocalASN: nodeASN, PeerASN: routerASN, Address: l.host4(1), Port: 179,
			Hold: 90 * time.Second, Keepalive: 30 * time.Second, IPv4: true,
		},
		client: client{link: l, address: l.host4(2), asn: nodeASN, ipv4: true},
	}
}

func (p *pair) internal() { p.peer.LocalASN, p.client.asn = routerASN, routerASN }

func (p *pair) overIPv6() {
	p.peer.Address, p.peer.IPv4, p.peer.IPv6 = p.client.link.host6(1), false, true
	p.client.address, p.client.ipv4, p.client.ipv6 = p.client.link.host6(2), false, true
}

func (p *pair) bothFamilies() {
	p.peer.IPv4, p.peer.IPv6, p.client.ipv4, p.client.ipv6 = true, true, true, true
}

// twoHops puts a plain forwarder between the two ends.
func (p *pair) twoHops(r *router) {
	middle := testenv.NewNamespace(r.t, "middle")
	middle.Sysctl(r.t, "net.ipv4.ip_forward=1")
	near, far := newLink(r.t, homeOf(r.t), middle), newLink(r.t, middle, r.Namespace)
	homeOf(r.t).IP(r.t, fmt.Sprintf("route add %v via %v", far.host4(1), near.host4(1)))
	r.IP(r.t, fmt.Sprintf("route add %v via %v", near.host4(2), far.host4(2)))
	p.peer.Address, p.peer.MultiHop = far.host4(1), true
	p.client.address, p.client.multiHop = near.host4(2), far.host4(1)
}

// route4 and route6 are prefixes that no other session has.
func (p *pair) route4() netip.Prefix {
	number := p.client.link.number
	return netip.PrefixFrom(addr("198.19.%d.%d", number/256, number%256), 32)
}
func (p *pair) route6() netip.Prefix {
	return netip.PrefixFrom(addr("2001:db8::%d", p.client.link.number), 128)
}

// plain is how the router sees a route with no attributes on an eBGP session.
func (p *pair) plain() seen {
	return seen{NextHop: p.client.address.String(), ASPath: fmt.Sprint(p.peer.LocalASN)}
}

// node is a running Speaker.
type node struct {
	*Speaker
	t        testing.TB
	pairs    []*pair
	registry *prometheus.Registry
	stop     func()
}

func newNode(t testing.TB, pairs ...*pair) *node {
	n := &node{t: t, pairs: pairs, registry: prometheus.NewRegistry()}
	log := slog.New(slog.DiscardHandler)
	if _, isTest := t.(*testing.T); isTest {
		log = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	n.Speaker = New(Options{Node: "node", Log: log, Registerer: n.registry, RestartTime: time.Minute, othersRestartTime: othersRestartTime})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(n.stop)
	return n
}

// apply hands over the pairs' present settings, and route changes.
func (n *node) apply(routes map[string]Routes) {
	update := Update{Routes: routes}
	for _, p := range n.pairs {
		update.Peers = append(update.Peers, p.peer)
	}
	n.Apply(update)
}

// startNode starts a node that sends each pair its own IPv4 route.
func startNode(t testing.TB, pairs ...*pair) *node {
	n, routes := newNode(t, pairs...), map[string]Routes{}
	for _, p := range pairs {
		routes[p.peer.Name] = Routes{p.route4(): {}}
	}
	n.apply(routes)
	return n
}

func (n *node) status(p *pair) v1beta1.Session {
	for _, s := range n.Sessions() {
		if s.Peer == p.peer.Name {
			return s
		}
	}
	return v1beta1.Session{}
}

// reports checks a session's state, and a part of its last error.
func (n *node) reports(p *pair, state, lastError string) func() error {
	return func() error {
		if s := n.status(p); s.State != state || !strings.Contains(s.LastError, lastError) {
			return fmt.Errorf("the session is %+v, want %s and an error with %q", s, state, lastError)
		}
		return nil
	}
}

func (n *node) isOut(prefix netip.Prefix, want bool) func() error {
	return func() error {
		if n.Out(prefix) != want {
			return fmt.Errorf("Out(%v) is %t; the sessions are %+v", prefix, !want, n.Sessions())
		}
		return nil
	}
}

// metric returns the series whose only label has the given value.
func (n *node) metric(name, label string) float64 {
	families, err := n.registry.Gather()
	must(n.t, err)
	for _, family := range families {
		for _, m := range family.Metric {
			if family.GetName() == name && m.Label[0].GetValue() == label {
				return m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	n.t.Fatalf("there is no metric %s{%s}", name, label)
	return 0
}

func (n *node) neverDropped(p *pair) {
	n.t.Helper()
	if downs := n.metric("lb_controller_bgp_session_downs_total", p.peer.Name); downs != 0 {
		n.t.Errorf("the session went down %v times: %+v", downs, n.status(p))
	}
}

func await(t testing.TB, checks ...func() error) {
	t.Helper()
	for _, check := range checks {
		testenv.Eventually(t, patience, check)
	}
}
