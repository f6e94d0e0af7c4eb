package ebpf

import (
	"fmt"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

var (
	gateway   = dataplanetest.Pair("203.0.113.1", "2001:db8:f::1")
	beyond    = dataplanetest.Pair("100.65.0.1", "2001:db8:65::1")
	neighbour = dataplanetest.Pair("203.0.113.2", "2001:db8:f::2")
)

// secondNetwork gives the first two nodes a link on the Service's subnet, whose gateway is not their
// default route's. It returns a host that is that gateway, a neighbour and a client beyond it.
func (r rig) secondNetwork(bridged bool) *host {
	lan := testenv.NewBridge(r.t, "lan2")
	h := &host{Namespace: testenv.NewNamespace(r.t, "gateway"), Name: "gateway", Addrs: beyond}
	lan.Plug(r.t, h.Namespace, "eth0", gateway[0].String()+"/24", gateway[1].String()+"/64", neighbour[0].String()+"/24", neighbour[1].String()+"/64")
	h.Sysctl(r.t, "net.ipv4.conf.all.arp_announce=2")
	h.IP(r.t, fmt.Sprintf("addr add %s dev lo", beyond[0]), fmt.Sprintf("addr add %s dev lo", beyond[1]))
	for i, node := range r.Nodes[:2] {
		link, own := "eth1", dataplanetest.Pair("203.0.113.10%d", "2001:db8:f::10%d", i+1)
		lan.Plug(r.t, node.Namespace, "eth1")
		r.t.Cleanup(func() { node.IP(r.t, "link del eth1") })
		if bridged {
			link = "br1"
			node.IP(r.t, fmt.Sprintf("link add br1 up address 02:00:00:00:01:0%d type bridge mcast_snooping 0", i), "link set eth1 master br1")
			r.t.Cleanup(func() { node.IP(r.t, "link del br1") })
		}
		node.IP(r.t, fmt.Sprintf("addr add %s/24 dev %s", own[0], link), fmt.Sprintf("addr add %s/64 dev %s", own[1], link))
		if i == 0 {
			h.IP(r.t, fmt.Sprint("route add ", vip[0], " via ", own[0], " src ", beyond[0]), fmt.Sprint("route add ", vip[1], " via ", own[1], " src ", beyond[1]))
		}
		// The first neighbour solicitations can be lost while links settle.
		testenv.Eventually(r.t, dataplanetest.Patience, func() error {
			if _, err := node.From(1, 0).Try("tcp", gateway.At(1, 9), dataplanetest.Silence); err == nil {
				return fmt.Errorf("%s has a server", gateway[1])
			}
			return r.sees(i, link)
		})
	}
	return h
}

// sees fails until a node's back end has taken up a link with both its addresses.
func (r rig) sees(i int, link string) error {
	must(r.t, r.Agents[i].ApplyRules())
	b := r.backend(i)
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, u := range b.around.network.uplinks {
		if u.Name == link && len(u.Addresses) == 2 {
			return nil
		}
	}
	return fmt.Errorf("node%d has the uplinks %v", i+1, b.around.network.uplinks)
}

func withGateway(s *dataplanetest.Service) *dataplanetest.Service {
	s.Addresses[0].Gateway, s.Addresses[1].Gateway = gateway[0], gateway[1]
	return s
}

func TestRepliesLeaveByThePoolsGateway(t *testing.T) {
	for _, uplink := range []string{"a plain link", "a bridge"} {
		t.Run(uplink, func(t *testing.T) {
			r := newRig(t)
			r.Serve("a1 a2 a3", 1000)
			r.Outside.Serve(t, 7)
			s := withGateway(direct("1000-1999/tcp+udp", "a1"))
			r.Apply(s)
			r.awaitFaults(0, "NoGateway app.s")
			h := r.secondNetwork(uplink == "a bridge")
			h.Serve(t, 7)
			r.awaitFaults(0, "")
			for i, pod := range []string{"a1", "a2", "a3"} { // node3 has no link to that network.
				s.Pods = pod
				r.Apply()
				for f := range family(2) {
					for _, from := range []dataplanetest.Dual{beyond, neighbour} {
						client := dataplanetest.Client{Host: h, Source: from.At(f, 0)}
						equal(t, "the client", client.Reaches(t, "tcp", vip.At(f, 1000), pod, 1000).Source.Addr(), from[f])
						client.Reaches(t, "udp", vip.At(f, 1000), pod, 1000)
					}
					port := 1500 + uint16(i)
					equal(t, "the source of a pod that speaks first", r.Pods[pod].From(f, port).Ask(t, "udp", beyond.At(f, 7)).Source, vip.At(f, port))
					equal(t, "the source of its other traffic", r.SeenAs(r.Pods[pod], f, 3000).Addr(), r.Pods[pod].Node.Addrs[f])
				}
			}
		})
	}
}

func TestAGatewayNeedsSomeDefaultRoute(t *testing.T) {
	r := newRig(t)
	r.Apply(withGateway(direct("1000-1999/udp", "a1")))
	r.secondNetwork(false)
	r.awaitFaults(0, "")
	r.Entry.IP(t, "route del default via 2001:db8::1")
	t.Cleanup(func() { r.Entry.IP(t, "route add default via 2001:db8::1") })
	r.awaitFaults(0, "NoGateway app.s")
}

func TestNATFollowsTheGatewayOrTheLinksDefaultRoute(t *testing.T) {
	r := newRig(t)
	r.Serve("a2", 80)
	s := dataplanetest.NewService("s", v1beta1.ForwardingNAT, "spec:80/tcp", "a2")
	r.Apply(s)
	h := r.secondNetwork(false)
	r.Entry.Sysctl(t, "net.ipv4.conf.eth1.rp_filter=2")
	reaches := func() {
		t.Helper()
		r.awaitFaults(0, "")
		for f := range family(2) {
			h.From(f, 0).Reaches(t, "tcp", vip.At(f, 80), "a2", 80)
		}
	}
	r.awaitFaults(0, "NoGateway app.s")
	equal(t, "the faults of a node that sends nothing", r.Agents[1].FaultList(), "")
	r.Apply(withGateway(s))
	reaches()
	r.Apply(s.At(vip))
	r.Entry.IP(t, fmt.Sprintf("route add default via %s metric 5000", gateway[0]), fmt.Sprintf("route add default via %s table 7", gateway[1]))
	reaches()
}
