// Package bgp_test runs the real binaries against FRR and BIRD. What needs no API server, such as
// each kind of session, is tested in pkg/speaker/internal/bgp.
package bgp_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const routerASN = 64512

// peering is how the nodes and the router are set up.
type peering struct {
	router                  lab.RouterKind
	internal, bfd, graceful bool
	password                string
}

func (p peering) String() string {
	name := string(p.router) + map[bool]string{false: " eBGP", true: " iBGP"}[p.internal]
	if p.bfd {
		name += " BFD"
	}
	return name
}

func (p peering) nodeASN() int {
	if p.internal {
		return routerASN
	}
	return routerASN + 1
}

// start builds a lab with a pool, an advertisement and a peer, and waits for every session.
// BFD detects in a second, which a busy machine does not set off.
func (p peering) start(t *testing.T, speakerArgs ...string) *lab.Lab {
	l := lab.Start(t, lab.Options{Router: p.router, RouterOff: true, Proxy: lab.NoProxy, SpeakerArgs: speakerArgs})
	p.configureRouter(l)
	l.Applyf(`
{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: routed}, spec: {addresses: [203.0.113.0/24, "2001:db8:3::/112"], avoidBuggyIPs: true}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BGPAdvertisement, metadata: {name: routed}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BFDProfile, metadata: {name: calm}, spec: {receiveInterval: 100, transmitInterval: 100, detectMultiplier: 10}}
---
apiVersion: lb-controller.dev/v1beta1
kind: BGPPeer
metadata: {name: router}
spec: {peerAddress: 192.0.2.1, peerASN: %d, myASN: %d, dualStackAddressFamily: true, enableGracefulRestart: %t, bfdProfile: %q}
`, routerASN, p.nodeASN(), p.graceful, map[bool]string{true: "calm"}[p.bfd])
	p.waitSessions(l, l.Nodes...)
	return l
}

func (p peering) configureRouter(l *lab.Lab) {
	if p.router == lab.FRR {
		l.Router.Configure(p.frr(l.Nodes))
	} else {
		l.Router.Configure(p.bird(l.Nodes))
	}
}

func (p peering) bird(nodes []*lab.Node) string {
	config := lab.BIRDBase + `protocol bfd { interface "eth0" { interval 100 ms; multiplier 10; }; }` + "\n"
	var options string
	switch {
	case p.bfd && p.graceful:
		options = "bfd graceful;" // With "bfd on", BIRD 2.0 takes AdminDown for a failure.
	case p.bfd:
		options = "bfd on;"
	}
	if p.password != "" {
		options += fmt.Sprintf("password %q;", p.password)
	}
	for i, node := range nodes {
		config += fmt.Sprintf(`protocol bgp node%d { local as %d; neighbor %s as %d; direct; passive; error wait time 1, 1; %s
			ipv4 { import all; export none; }; ipv6 { import all; export none; }; }`+"\n", i+1, routerASN, node.V4, p.nodeASN(), options)
	}
	return config
}

func (p peering) frr(nodes []*lab.Node) string {
	config := fmt.Sprintf(`bfd
 profile calm
  receive-interval 100
  transmit-interval 100
  detect-multiplier 10
 exit
exit
router bgp %d
 bgp router-id 192.0.2.1
 no bgp ebgp-requires-policy
 neighbor nodes peer-group
 neighbor nodes remote-as %d
 neighbor nodes passive
`, routerASN, p.nodeASN())
	if p.bfd {
		config += " neighbor nodes bfd\n neighbor nodes bfd profile calm\n"
	}
	for _, node := range nodes {
		config += fmt.Sprintf(" neighbor %s peer-group nodes\n", node.V4)
	}
	return config + " address-family ipv6 unicast\n  neighbor nodes activate\n"
}

// waitSessions asks the speakers themselves, since a Speaker object may be from before a restart.
func (p peering) waitSessions(l *lab.Lab, nodes ...*lab.Node) {
	for _, node := range nodes {
		waitMetric(l, node, `lb_controller_bgp_session_up{peer="router"} 1`)
		if p.bfd {
			waitMetric(l, node, `lb_controller_bfd_session_up{peer="router"} 1`)
		}
	}
}

func waitMetric(l *lab.Lab, node *lab.Node, line string) {
	l.Eventually(func() error {
		metrics, err := lab.HTTPGet(node.Namespace, 7957, "/metrics")
		if err == nil && !strings.Contains(metrics, line+"\n") {
			err = fmt.Errorf("%s has no %s", node, line)
		}
		return err
	})
}

// applyService makes a Service for the pods of app "media". It mixes protocols, so we forward it.
func applyService(l *lab.Lab, name, metadata, spec string) {
	l.Applyf(`{apiVersion: v1, kind: Service, metadata: {name: %s, %s}, spec: {type: LoadBalancer, selector: {app: media},
  ports: [{name: udp, port: 5060, protocol: UDP}, {name: tcp, port: 5060}], %s}}`, name, metadata, spec)
}

const (
	ranged    = `annotations: {lb-controller.dev/ports: 16384-32767/udp}`
	dualStack = `ipFamilyPolicy: RequireDualStack`
	rtpPort   = 20000
)

func addPodToEachNode(l *lab.Lab) {
	for i, node := range l.Nodes {
		l.AddPod(fmt.Sprint("media-", i), node)
	}
}

func host(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// routedTo checks to which nodes the router's kernel sends a prefix.
func routedTo(l *lab.Lab, prefix netip.Prefix, want ...*lab.Node) func() error {
	return func() error {
		if got := l.Router.Routes()[prefix]; !slices.Equal(got, want) {
			return fmt.Errorf("the router sends %v to %v, want %v", prefix, got, want)
		}
		return nil
	}
}

// routerPaths is the router's BGP table for a prefix, in its own words.
func routerPaths(l *lab.Lab, prefix netip.Prefix) string {
	if l.Router.Kind == lab.FRR {
		return l.Router.Ask(fmt.Sprintf("show bgp ipv4 unicast %v", prefix))
	}
	return l.Router.Ask(fmt.Sprintf("show route where net = %v all", prefix))
}

// waitActive waits until the router has a path from every node, and it and the LoadBalancer name the same one.
func waitActive(l *lab.Lab, service string, address netip.Addr) (active *lab.Node) {
	l.Eventually(func() error {
		paths := routerPaths(l, host(address))
		for _, node := range l.Nodes {
			if !strings.Contains(paths, node.V4.String()) {
				return fmt.Errorf("the router has no path from %s:\n%s", node, paths)
			}
		}
		if active = l.Node(l.LoadBalancer(service).Status.Node); active == nil {
			return fmt.Errorf("%s names no node", service)
		}
		return routedTo(l, host(address), active)()
	})
	return active
}

// startSIP makes a ranged Service with a pod on each node, and returns its address and active node.
func startSIP(l *lab.Lab) (netip.Addr, *lab.Node) {
	addPodToEachNode(l)
	applyService(l, "sip", ranged, "")
	address := l.WaitReady("sip")[0]
	return address, waitActive(l, "sip", address)
}

// waitMoved waits until the router and startSIP's LoadBalancer agree on another node.
func waitMoved(l *lab.Lab, address netip.Addr, from *lab.Node) {
	l.Eventually(func() error {
		hops := l.Router.NextHops(address)
		if len(hops) != 1 || hops[0] == from {
			return fmt.Errorf("the router sends it to %v", hops)
		}
		return pinnedTo(l, "sip", hops[0])()
	})
}

func pinnedTo(l *lab.Lab, service string, node *lab.Node) func() error {
	return func() error {
		if got := l.LoadBalancer(service).Status.Node; got != node.Name {
			return fmt.Errorf("%s names %q, want %s", service, got, node)
		}
		return nil
	}
}

// waitReported waits until the Speakers and the BGPPeer show every session in a state, with a phrase in its last error.
func waitReported(l *lab.Lab, state, phrase string) {
	l.Eventually(func() error {
		peer, err := lab.Get[v1beta1.BGPPeer](l, "bgppeers", "router")
		if err != nil {
			return err
		}
		var sessions []v1beta1.Session
		for _, s := range peer.Status.Sessions {
			sessions = append(sessions, s.Session)
		}
		speakers, err := lab.List[v1beta1.Speaker](l, "speakers")
		for _, speaker := range speakers {
			sessions = append(sessions, speaker.Status.Sessions...)
		}
		established := map[bool]int{true: len(l.Nodes)}[state == v1beta1.SessionEstablished]
		if len(sessions) != 2*len(l.Nodes) || int(peer.Status.Established) != established ||
			slices.ContainsFunc(sessions, func(s v1beta1.Session) bool { return s.State != state || !strings.Contains(s.LastError, phrase) }) {
			return fmt.Errorf("%d are established of %+v; want %s with %q", peer.Status.Established, sessions, state, phrase)
		}
		return err
	})
}
