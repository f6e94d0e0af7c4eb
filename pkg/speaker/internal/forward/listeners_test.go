package forward

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

const (
	nat    = v1beta1.ForwardingNAT
	direct = v1beta1.ForwardingDirect
	proxy  = v1beta1.ForwardingProxy
)

func TestRangesAndMixedProtocols(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2", 5060, 16383, 16384, 20000, 32767, 32768)
		s := newService("sip", mode, "spec:5060/tcp+udp 16384-32767/udp", "")
		for i, pod := range []string{"a1", "a2"} {
			s.pods = pod
			r.apply(s)
			c := r.client(f, i+1)
			c.reaches(t, "tcp", vip.at(f, 5060), pod, 5060)
			for _, port := range []uint16{5060, 16384, 20000, 32767} {
				a := c.reaches(t, "udp", vip.at(f, port), pod, port)
				equal(t, pod+" sees the client", a.source.Addr() == c.source.Addr(), mode == direct || pod == "a1")
			}
			c.isRefused(t, "udp", vip.at(f, 16383))
			c.isRefused(t, "udp", vip.at(f, 32768))
			c.isRefused(t, "tcp", vip.at(f, 20000))
		}
	})
}

func TestRulesetIsListable(t *testing.T) {
	r := newRig(t)
	s := newService("sip", direct, "spec:5060->5080/tcp+udp 16384-32767/udp 100-101->200-201/tcp", "a1 a2")
	s.SourceRanges, s.ExternalLocal = []string{"198.51.100.0/24", "2001:db8:c::/64"}, true
	r.apply(s)
	r.serve("a1", 20000)
	r.client(0, 1).ask(t, "udp", vip.at(0, 20000))
	listing := r.entry.Run(t, "nft", "list", "ruleset")
	if !strings.Contains(listing, " . 16384-32767") || strings.Contains(listing, "Error") {
		t.Errorf("nft list ruleset gave:\n%s", listing)
	}
	r.entry.Run(t, "nft", "--json", "list", "ruleset")
}

func TestRangeEdges(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 b1", 1, 9, 10, 64999, 65000, 65099, 65100, 65535)
		r.apply(newService("low", mode, "1-9/udp 65000-65099/udp", "a1"), newService("high", mode, "65100-65535/udp", "b1"))
		c := r.client(f, 1)
		for port, pod := range map[uint16]string{1: "a1", 9: "a1", 65000: "a1", 65099: "a1", 65100: "b1", 65535: "b1"} {
			c.reaches(t, "udp", vip.at(f, port), pod, port)
		}
		c.isRefused(t, "udp", vip.at(f, 10))
		c.isRefused(t, "udp", vip.at(f, 64999))
	})
}

func TestWidthCostsNothing(t *testing.T) {
	r := newRig(t)
	size := func(listeners string) int {
		r.apply(newService("s", nat, listeners, "a1 a2"))
		listing := r.entry.Run(t, "nft", "list", "table", "ip", "lb-controller")
		return strings.Count(listing, "\n") + strings.Count(listing, ",")
	}
	equal(t, "the ruleset's size for 50,000 ports", size("10000-59999/udp"), size("10000-10009/udp"))
}

func TestShiftedRangeWithAPortOfItsOwnInside(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a2", 5000, 5999, 8080, 1001, 5001)
		r.apply(newService("s", mode, "1000-1999->5000-5999/tcp+udp spec:1500->8080/tcp+udp spec:1001/tcp+udp", "a2"))
		for _, protocol := range []string{"tcp", "udp"} {
			for port, podPort := range map[uint16]uint16{1000: 5000, 1999: 5999, 1500: 8080, 1001: 1001} {
				r.client(f, 1).reaches(t, protocol, vip.at(f, port), "a2", podPort)
			}
		}
	})
}

func TestTwoPortsWithOneTarget(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a1", 8080)
		r.apply(newService("web", nat, "spec:80->8080/udp spec:81->8080/udp 100-110/udp", "a1"))
		c := client{r.outside, outsider(1).at(f, 4000)}
		c.reaches(t, "udp", vip.at(f, 80), "a1", 8080)
		c.reaches(t, "udp", vip.at(f, 81), "a1", 8080)
	})
}

func TestNamedPortDiffersByPod(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2 a3", 80, 8080, 9090)
		s := newService("web", mode, "spec:80->8080/tcp 100-110/udp", "a1 a2 a3")
		s.podPorts = map[string]uint16{"a2": 9090, "a3": 0}
		r.apply(s)
		seen := map[string]uint16{}
		for n := 1; n <= 30; n++ {
			a := r.client(f, n).ask(t, "tcp", vip.at(f, 80))
			seen[a.pod] = a.port
		}
		equal(t, "the ports reached", fmt.Sprint(seen), "map[a1:8080 a2:9090]")
	})
}

func TestPortsPerPod(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2 a3", 3478, 50000, 50099, 50100, 50199, 50200)
		s := newService("turn", mode, "spec:3478/udp 50000-50249/udp", "a1 a2 a3")
		s.PortsPerPod = 100
		r.apply(s)
		balanced := map[string]bool{}
		for n := 1; n <= 30; n++ {
			balanced[r.client(f, n).ask(t, "udp", vip.at(f, 3478)).pod] = true
		}
		equal(t, "pods behind spec.ports", len(balanced), 3)
		for port, pod := range map[uint16]string{50000: "a1", 50099: "a1", 50100: "a2", 50199: "a2"} {
			r.client(f, 1).reaches(t, "udp", vip.at(f, port), pod, port)
		}
		r.client(f, 1).isRefused(t, "udp", vip.at(f, 50200))

		s.pods = "a1 a2? a3"
		r.apply()
		r.client(f, 1).isRefused(t, "udp", vip.at(f, 50100))
	})
}

func TestClusterIP(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a2", 21, 30000)
		s := newService("ftp", nat, "spec:21/tcp 30000-30999/tcp", "a2")
		s.Delivery, s.Addresses, s.ClusterIPs = v1beta1.DeliveryNone, nil, []string{clusterIP[0].String(), clusterIP[1].String()}
		r.apply(s)
		for _, from := range []*host{r.pods["a1"], r.pods["b2"], r.nodes[0], r.nodes[1]} {
			from.from(f, 0).reaches(t, "tcp", clusterIP.at(f, 21), "a2", 21)
			a := from.from(f, 0).reaches(t, "tcp", clusterIP.at(f, 30000), "a2", 30000)
			equal(t, "the source from "+from.name, a.source.Addr(), from.addrs[f])
		}

		s.InternalLocal, s.pods = true, "a2 a1"
		r.serve("a1", 30000)
		r.apply()
		r.pods["b1"].from(f, 0).reaches(t, "tcp", clusterIP.at(f, 30000), "a1", 30000)
		r.pods["b2"].from(f, 0).reaches(t, "tcp", clusterIP.at(f, 30000), "a2", 30000)
	})
}

func TestClientsInsideTheCluster(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a2", 5060)
		s := newService("sip", mode, "5000-5999/tcp+udp", "a2")
		for _, s.ExternalLocal = range []bool{false, true} {
			r.apply(s)
			for _, from := range append([]*host{r.pods["a1"], r.pods["b2"], r.pods["a3"]}, r.nodes...) {
				from.from(f, 0).reaches(t, "tcp", vip.at(f, 5060), "a2", 5060)
				from.from(f, 0).reaches(t, "udp", vip.at(f, 5060), "a2", 5060)
				from.from(f, 0).reaches(t, "udp", r.pods["a2"].addrs.at(f, 5060), "a2", 5060)
			}
		}
	})
}

func TestLocalPolicy(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2", 53)
		s := newService("dns", mode, "spec:53/tcp+udp", "a1 a2")
		s.ExternalLocal = true
		r.apply(s)
		for n := 1; n <= 10; n++ {
			a := r.client(f, n).reaches(t, "udp", vip.at(f, 53), "a1", 53)
			equal(t, "the source", a.source.Addr(), outsider(n)[f])
		}
		r.enterAt(2)
		r.client(f, 1).isDropped(t, "tcp", vip.at(f, 53))
		s.pods = ""
		r.apply()
		r.client(f, 1).isRefused(t, "tcp", vip.at(f, 53))
	})
}

func TestSourceRanges(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 b1", 5060, 20000, 53)
		s := newService("sip", mode, "spec:5060/tcp 16384-32767/udp", "a1")
		r.apply(s, newService("sharer", mode, "spec:53/udp", "b1"))
		stream := r.client(f, 99).connect(t, "udp", vip.at(f, 20000))
		askOn(t, stream)

		s.SourceRanges = []string{"198.51.100.0/29", "198.51.100.4/30", "2001:db8:c::/125", "nonsense"}
		r.apply()
		r.client(f, 7).reaches(t, "tcp", vip.at(f, 5060), "a1", 5060)
		r.client(f, 7).reaches(t, "udp", vip.at(f, 20000), "a1", 20000)
		r.client(f, 8).isDropped(t, "tcp", vip.at(f, 5060))
		r.client(f, 8).isDropped(t, "udp", vip.at(f, 20000))
		r.client(f, 8).reaches(t, "udp", vip.at(f, 53), "b1", 53)
		if _, err := exchange(stream, 1, silence); err == nil {
			t.Error("a stream from a source that is no longer allowed goes on")
		}

		s.SourceRanges = []string{[]string{"::/0", "0.0.0.0/0"}[f]}
		r.apply()
		r.client(f, 7).isDropped(t, "udp", vip.at(f, 20000))
	})
}

func TestTheRestOfAnAddress(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.router.RunInput(t, `table inet loops { chain c { type filter hook prerouting priority 0
			iifname eth0 ip daddr 203.0.113.0/24 counter
			iifname eth0 ip6 daddr 2001:db8:f::/64 counter; }; }`, "nft", "-f", "-")
		defer r.router.Run(t, "nft", "delete", "table", "inet", "loops")
		r.entry.serve(t, 22)
		for _, mode := range []v1beta1.Forwarding{nat, direct, proxy} {
			r.apply(newService("s", mode, "spec:80/tcp", "a1"))
			for _, c := range []client{r.client(f, 1), r.pods["a2"].from(f, 0), r.entry.from(f, 0)} {
				c.pings(t, vip[f])
			}
			r.client(f, 1).isRefused(t, "tcp", vip.at(f, 22))
			r.client(f, 1).isRefused(t, "udp", vip.at(f, 80))
			r.pods["a2"].from(f, 0).isRefused(t, "tcp", vip.at(f, 22))
			strayReset := []byte{0, 9, 0, 9, 12: 5 << 4, 13: 0x04, 19: 0}
			r.client(f, 1).sendRaw(t, unix.IPPROTO_TCP, vip[f], strayReset)
			r.client(f, 1).sendRaw(t, experimentalProtocol, vip[f], []byte("anyone?"))
		}
		r.client(f, 1).isDropped(t, "tcp", vip.at(f, 80)) // It waits for kube-proxy.
		if counters := r.router.Run(t, "nft", "list", "table", "inet", "loops"); strings.Count(counters, "packets 0 ") != 2 {
			t.Errorf("packets came back to the router:\n%s", counters)
		}
	})
}

func TestWholeAddress(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		pod := r.pods["a2"]
		pod.serve(t, 1, 65535, 8080)
		r.apply(newService("vm", mode, "all spec:80->8080/tcp", "a2"))
		c := r.client(f, 1)
		c.reaches(t, "tcp", vip.at(f, 1), "a2", 1)
		c.reaches(t, "udp", vip.at(f, 65535), "a2", 65535)
		c.reaches(t, "tcp", vip.at(f, 80), "a2", 8080)

		icmp := pod.listenRaw(t, f, icmpOf(f))
		c.pings(t, vip[f])
		receive(t, icmp, func(message []byte) bool { return message[0] == echoRequest[f] })

		atPod, atClient := pod.listenRaw(t, f, experimentalProtocol), c.listenRaw(t, f, experimentalProtocol)
		c.sendRaw(t, experimentalProtocol, vip[f], []byte("x"))
		_, from := receive(t, atPod, nil)
		pod.from(f, 0).sendRaw(t, experimentalProtocol, from, []byte("y"))
		_, from = receive(t, atClient, nil)
		equal(t, "the answer's source", from, vip[f])
	})
}

func TestSCTP(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.apply(newService("amf", mode, "38412/sctp 100-109->200-209/sctp", "a2"))
		atPod := r.pods["a2"].listenRaw(t, f, unix.IPPROTO_SCTP)
		for port, podPort := range map[uint16]uint16{38412: 38412, 105: 205} {
			r.client(f, 1).sendRaw(t, unix.IPPROTO_SCTP, vip[f], sctpInit(4000, port))
			got, _ := receive(t, atPod, nil)
			if want := sctpInit(binary.BigEndian.Uint16(got), podPort); !bytes.Equal(got, want) {
				t.Errorf("the pod got %x, want %x", got, want)
			}
		}
	})
}

func TestOverlappingPlansLeaveTheOlderServing(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a1 b1", 1000, 1500, 1700, 2500)
		older := newService("older", nat, "1000-1999/udp", "a1")
		r.apply(newService("younger", nat, "1500-2999/udp spec:1000/udp", "b1"), older)
		for port, pod := range map[uint16]string{1000: "a1", 1500: "a1", 2500: "b1"} {
			r.client(f, 1).reaches(t, "udp", vip.at(f, port), pod, port)
		}
		r.remove(older)
		r.client(f, 1).reaches(t, "udp", vip.at(f, 1700), "b1", 1700)
	})
}
