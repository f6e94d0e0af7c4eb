package forward

import (
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// seenAs is the source that the outside sees when a host sends from a port.
func (r *rig) seenAs(from *host, f family, port uint16) netip.AddrPort {
	r.t.Helper()
	return from.from(f, port).ask(r.t, "udp", r.outside.addrs.at(f, 7)).source
}

func TestPodSpeaksFirst(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		pod := r.pods["a1"]
		r.outside.serve(t, 7)
		r.apply(newService("sip", mode, "spec:5060->5080/tcp+udp 16384-32767/udp 100-109->200-209/udp", "a1"))
		for podPort, port := range map[uint16]uint16{20000: 20000, 5080: 5060, 205: 105} {
			equal(t, "the source", r.seenAs(pod, f, podPort), vip.at(f, port))
		}
		equal(t, "the source over TCP", pod.from(f, 5080).ask(t, "tcp", r.outside.addrs.at(f, 7)).source, vip.at(f, 5060))
	})
}

func TestPodSpeaksBeforeItIsReady(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		pod, peer := r.pods["a2"], r.outside.listenRaw(t, f, 17)
		r.outside.serve(t, 7)
		r.apply(newService("vm", mode, "all", "a2?"))
		_, err := pod.from(f, 20000).connect(t, "udp", r.outside.addrs.at(f, 7)).Write([]byte("x"))
		must(t, err)
		datagram, from := receive(t, peer, nil)
		equal(t, "the source", netip.AddrPortFrom(from, uint16(datagram[0])<<8|uint16(datagram[1])), vip.at(f, 20000))
		// It can still fetch what it needs to become ready.
		pod.from(f, 0).ask(t, "tcp", r.outside.addrs.at(f, 7))
	})
}

func TestBothSpeakAtOnce(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.apply(newService("rtp", mode, "16384-32767/udp", "a1"))
		for port := uint16(20000); port < 20020; port++ {
			// Both are connected, so each hears only the very address and port that it expects.
			atPod := r.pods["a1"].from(f, port).connect(t, "udp", outsider(1).at(f, port+1000))
			atClient := r.outside.from(f, port+1000).connect(t, "udp", vip.at(f, port))
			var both sync.WaitGroup
			for _, conn := range []net.Conn{atPod, atClient} {
				both.Go(func() {
					for range 3 {
						_, _ = conn.Write([]byte("x 1 192.0.2.1:1"))
					}
				})
			}
			both.Wait()
			askOn(t, atPod)
			askOn(t, atClient)
		}
	})
}

func TestWhoeverAPodCallsKeepsThatPod(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		callee, err := r.outside.ListenPacket("udp", ":7")
		must(t, err)
		defer callee.Close()
		r.serve("a1 b1", 20000)
		r.apply(newService("sip", mode, "5060/udp 16384-32767/udp", "a1 b1"))
		for n := 1; n <= 10; n++ {
			conn := r.pods["b1"].from(f, 5060).connect(t, "udp", outsider(n).at(f, 7))
			_, err := conn.Write([]byte("INVITE"))
			must(t, err)
			conn.Close()
			must(t, callee.SetReadDeadline(time.Now().Add(patience)))
			_, _, err = callee.ReadFrom(make([]byte, 10))
			must(t, err)
			r.client(f, n).reaches(t, "udp", vip.at(f, 20000), "b1", 20000)
		}
	})
}

func TestSourceRewritingIsNarrow(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		pod, masqueraded := r.pods["a1"], r.entry.addrs[f]
		for _, h := range []*host{r.outside, r.pods["a2"], r.pods["b1"], r.nodes[1]} {
			h.serve(t, 7)
		}
		s := newService("sip", mode, "16384-32767/udp", "a1")
		r.apply(s)
		for _, to := range []*host{r.pods["a2"], r.pods["b1"], r.nodes[1]} {
			source := pod.from(f, 20000).ask(t, "udp", to.addrs.at(f, 7)).source.Addr()
			equal(t, "the source at "+to.name+" is left to the CNI", source == pod.addrs[f] || source == masqueraded, true)
		}
		equal(t, "the source of another port", r.seenAs(pod, f, 16383).Addr(), masqueraded)
		equal(t, "the source of another pod", r.seenAs(r.pods["b1"], f, 20000).Addr(), masqueraded)
		equal(t, "the source of the pod", r.seenAs(pod, f, 20000), vip.at(f, 20000))

		r.agents[0].SetPod("a1", &Pod{Namespace: "victim", IPs: pod.addrs[:]})
		r.apply()
		equal(t, "the source of a Pod of another namespace", r.seenAs(pod, f, 20000).Addr(), masqueraded)
		r.agents[0].SetPod("a1", nil)
		r.apply()
		equal(t, "the source of an endpoint that is no Pod", r.seenAs(pod, f, 20001).Addr(), masqueraded)
	})
}

func TestHostNetworkEndpoint(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.outside.serve(t, 7)
		for _, node := range r.nodes[:2] {
			node.serve(t, 22, 20000)
			r.apply(newService("sip", mode, "16384-32767/udp", node.name), newService("vm", mode, "all", node.name).at(otherVIP))
			r.client(f, 1).reaches(t, "udp", vip.at(f, 20000), node.name, 20000)
			equal(t, "the node's own source", r.seenAs(node, f, 20001), node.addrs.at(f, 20001))
			r.client(f, 1).isRefused(t, "tcp", otherVIP.at(f, 22))
		}
	})
}

func TestNATIdentityFollowsTheAnnouncement(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.outside.serve(t, 7)
		r.apply(newService("sip", nat, "16384-32767/udp", "a1 a2"))
		stream := r.pods["a2"].from(f, 20000).connect(t, "udp", r.outside.addrs.at(f, 7))
		equal(t, "the source on a node that does not announce", askOn(t, stream).source.Addr(), r.nodes[1].addrs[f])
		r.enterAt(1)
		equal(t, "the source once it does", askOn(t, stream).source, vip.at(f, 20000))
		r.enterAt(0)
		equal(t, "the source afterwards", askOn(t, stream).source.Addr(), r.nodes[1].addrs[f])
	})
}

func TestTheOlderServiceHasAPodsPort(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		pod := r.pods["a1"]
		r.outside.serve(t, 7)
		pod.serve(t, 1600)
		older := newService("z-older", mode, "1000-1999/udp", "a1")
		r.apply(newService("a-younger", nat, "1500-2499/udp", "a1").at(otherVIP))
		r.apply(older)
		equal(t, "the source of a contested port", r.seenAs(pod, f, 1500), vip.at(f, 1500))
		equal(t, "the source of the younger's own port", r.seenAs(pod, f, 2000), otherVIP.at(f, 2000))
		r.client(f, 2).reaches(t, "udp", otherVIP.at(f, 1600), "a1", 1600)
		r.remove(older)
		equal(t, "the source once the older has gone", r.seenAs(pod, f, 1500), otherVIP.at(f, 1500))
	})
}

func TestHairpin(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2 a3", 50000)
		r.apply(newService("turn", mode, "50000-50199/tcp+udp", "a1 a2 a3"))
		for _, name := range []string{"a1", "a2", "a3"} {
			a := r.pods[name].from(f, 50001).reaches(t, "udp", vip.at(f, 50000), name, 50000)
			equal(t, "the source", a.source, vip.at(f, 50001))
			equal(t, "the source over TCP", r.pods[name].from(f, 0).ask(t, "tcp", vip.at(f, 50000)).source.Addr(), vip[f])
		}
	})
}

func TestSlicesReachEachOtherThroughTheAddress(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		s := newService("turn", mode, "50000-50299/udp", "a2 b2 a3")
		s.PortsPerPod = 100
		r.apply(s)
		r.serve("a2 b2 a3", 50000, 50100, 50200)
		for port, pod := range map[uint16]string{50000: "a2", 50100: "b2", 50200: "a3"} {
			conn := r.pods["a2"].from(f, 50001).connect(t, "udp", vip.at(f, port))
			for range 3 {
				equal(t, "the answer", askOn(t, conn), answer{pod, port, vip.at(f, 50001)})
			}
			conn.Close()
		}
	})
}
