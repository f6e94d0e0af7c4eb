package forward

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func onNodes(s *service) *service {
	s.Delivery, s.Addresses = v1beta1.DeliveryNodeAddresses, nil
	return s
}

func (a *agent) faultList() string {
	var list []string
	for _, fault := range a.Faults() {
		list = append(list, strings.TrimSpace(fmt.Sprint(fault.Reason, " ", fault.LoadBalancer, " ", fault.Ports)))
	}
	return strings.Join(list, "; ")
}

// checkNow does what the Forwarder does every few seconds, and gives the faults.
func (a *agent) checkNow(t *testing.T) string {
	a.checkDue.Store(true)
	must(t, a.Apply())
	return a.faultList()
}

func TestNodeAddresses(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a2", 8080, 7005)
		r.outside.serve(t, 7)
		s := onNodes(newService("web", nat, "spec:80->8080/tcp 7000-7009/udp", "a2"))
		r.apply(s)
		for _, node := range r.nodes {
			node.serve(t, 22)
			for _, c := range []client{r.client(f, 1), r.pods["a3"].from(f, 0), r.nodes[0].from(f, 0)} {
				c.reaches(t, "tcp", node.addrs.at(f, 80), "a2", 8080)
				c.reaches(t, "udp", node.addrs.at(f, 7005), "a2", 7005)
				c.reaches(t, "tcp", node.addrs.at(f, 22), node.name, 22)
			}
		}
		equal(t, "the pod's source", r.seenAs(r.pods["a2"], f, 7001), r.nodes[1].addrs.at(f, 7001))

		s.ExternalLocal = true
		r.apply()
		equal(t, "the source", r.client(f, 1).ask(t, "tcp", r.nodes[1].addrs.at(f, 80)).source.Addr(), outsider(1)[f])
		r.client(f, 1).isRefused(t, "tcp", r.nodes[0].addrs.at(f, 80))
	})
}

func TestHostKeepsItsPorts(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		node, a, c := r.entry, r.agents[0], r.client(f, 1)
		r.serve("a2", 8080, 7004, 7005, 7006)
		stop := node.serve(t, 80)
		loopback, err := node.ListenPacket("udp", "127.0.0.1:7004")
		must(t, err)
		defer loopback.Close()
		r.apply(onNodes(newService("web", nat, "spec:80->8080/tcp 7000-7009/udp", "a2")))
		c.reaches(t, "tcp", node.addrs.at(f, 80), node.name, 80)
		c.reaches(t, "tcp", r.nodes[1].addrs.at(f, 80), "a2", 8080)
		equal(t, "the faults", a.faultList(), "PortConflict app.web 80/tcp")

		stream := c.connect(t, "udp", node.addrs.at(f, 7005))
		equal(t, "the stream's pod", askOn(t, stream).pod, "a2")
		stop()
		node.serve(t, 7005)
		r.await(0, "the host's new socket", func() bool { return a.faultList() == "PortConflict app.web 7005/udp" })
		equal(t, "the stream's pod", askOn(t, stream).pod, node.name)
		c.reaches(t, "tcp", node.addrs.at(f, 80), "a2", 8080)
		c.reaches(t, "udp", node.addrs.at(f, 7004), "a2", 7004)
		c.reaches(t, "udp", node.addrs.at(f, 7006), "a2", 7006)

		a.SetPod("b1", &Pod{Namespace: "app", HostPorts: []HostPort{{Protocol: ports.UDP, Port: 7006}}})
		must(t, a.Apply())
		equal(t, "the faults", a.faultList(), "PortConflict app.web 7005-7006/udp")
		c.isRefused(t, "udp", node.addrs.at(f, 7006))
	})
}

func TestHostNetworkPodIsNoConflictWithItself(t *testing.T) {
	r := newRig(t)
	r.entry.serve(t, 80)
	r.apply(onNodes(newService("web", nat, "spec:80/tcp", "node1")))
	r.client(0, 1).reaches(t, "tcp", r.entry.addrs.at(0, 80), "node1", 80)
	equal(t, "the faults", r.agents[0].faultList(), "")
}

func TestClouds(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a2", 5060, 16384, 16393)
		s := newService("sip", nat, "spec:5060/tcp 16384-16393/udp", "a2")
		s.Delivery = v1beta1.DeliveryPassthrough
		r.apply(s)
		c, node := r.client(f, 1), r.nodes[2].addrs
		c.reaches(t, "udp", vip.at(f, 16393), "a2", 16393)

		s.Delivery, s.Listeners[0].NodePort, s.Listeners[1].NodePort = v1beta1.DeliveryNodePorts, 31000, 40000
		r.apply()
		c.reaches(t, "tcp", node.at(f, 31000), "a2", 5060)
		c.reaches(t, "udp", node.at(f, 40000), "a2", 16384)
		c.reaches(t, "udp", node.at(f, 40009), "a2", 16393)
		c.isRefused(t, "udp", node.at(f, 40010))

		s.Forwarding, s.Ranged = proxy, false
		r.apply()
		c.isRefused(t, "tcp", node.at(f, 31000))
	})
}

func TestHealthChecksOfAPassthroughCloudReachTheNode(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a2", 10256)
		r.entry.serve(t, 10256, 22)
		s := newService("vm", mode, "all", "a2")
		s.Delivery, s.SourceRanges = v1beta1.DeliveryPassthrough, []string{"198.51.100.1/32", "2001:db8:c::1/128"}
		s.HealthCheckPort, s.HealthCheckSources = 10256, []string{"198.51.100.9/32", "2001:db8:c::9/128"}
		r.apply(s)
		r.client(f, 9).reaches(t, "tcp", vip.at(f, 10256), "node1", 10256)
		r.client(f, 9).isDropped(t, "tcp", vip.at(f, 22))
		r.client(f, 1).reaches(t, "tcp", vip.at(f, 10256), "a2", 10256)
	})
}

func TestAnotherTableThatDropsIsReported(t *testing.T) {
	for name, c := range map[string]struct {
		chain      string
		mode       v1beta1.Forwarding
		needsProof bool
	}{
		"by policy":         {"policy drop; ct state established,related accept;", nat, false},
		"by a rule, nat":    {"udp dport 20000 drop;", nat, true},
		"by a rule, direct": {"udp dport 20000 drop;", direct, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.agents[0]
			check := func(traffic func()) string {
				traffic()
				return a.checkNow(t)
			}
			served := func() { r.client(0, 1).ask(t, "udp", vip.at(0, 20000)) }
			r.serve("a2", 20000)
			r.apply(newService("rtp", c.mode, "16384-32767/udp", "a2"))
			equal(t, "the faults before", check(served), "")

			r.entry.Run(t, "nft", "add table inet firewall { chain through { type filter hook forward priority 10; "+c.chain+" }; }")
			if c.needsProof {
				check(func() {
					for n := range lostBeforeBlocked {
						_, _ = r.client(0, n+2).try("udp", vip.at(0, 20000), silence/10)
					}
				})
			}
			r.await(0, "the fault", func() bool { return a.faultList() == reasonForwardingBlocked })
			equal(t, "the chain is named", strings.Contains(a.Faults()[0].Message, "inet firewall through"), !c.needsProof)

			r.entry.Run(t, "nft", "delete table inet firewall")
			equal(t, "the faults after", check(served), "")
		})
	}
}
