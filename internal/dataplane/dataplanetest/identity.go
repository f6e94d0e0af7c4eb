package dataplanetest

import (
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// SeenAs is the source that the outside sees when a host sends from a port.
func (r *Rig) SeenAs(from *Host, f Family, port uint16) netip.AddrPort {
	r.t.Helper()
	return from.From(f, port).Ask(r.t, "udp", r.Outside.Addrs.At(f, 7)).Source
}

func (b behaviour) PodSpeaksFirst(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		pod := r.Pods["a1"]
		r.Outside.Serve(t, 7)
		r.Apply(NewService("sip", mode, "spec:5060->5080/tcp+udp 16384-32767/udp 100-109->200-209/udp", "a1"))
		for podPort, port := range map[uint16]uint16{20000: 20000, 5080: 5060, 205: 105} {
			Equal(t, "the source", r.SeenAs(pod, f, podPort), VIP.At(f, port))
		}
		Equal(t, "the source over TCP", pod.From(f, 5080).Ask(t, "tcp", r.Outside.Addrs.At(f, 7)).Source, VIP.At(f, 5060))
	})
}

func (b behaviour) PodSpeaksBeforeItIsReady(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		pod, peer := r.Pods["a2"], r.Outside.ListenRaw(t, f, 17)
		r.Outside.Serve(t, 7)
		r.Apply(NewService("vm", mode, "all", "a2?"))
		_, err := pod.From(f, 20000).Connect(t, "udp", r.Outside.Addrs.At(f, 7)).Write([]byte("x"))
		Must(t, err)
		datagram, from := receive(t, peer, nil)
		Equal(t, "the source", netip.AddrPortFrom(from, uint16(datagram[0])<<8|uint16(datagram[1])), VIP.At(f, 20000))
		// It can still fetch what it needs to become ready.
		pod.From(f, 0).Ask(t, "tcp", r.Outside.Addrs.At(f, 7))
	})
}

func (b behaviour) BothSpeakAtOnce(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Apply(NewService("rtp", mode, "16384-32767/udp", "a1"))
		for port := uint16(20000); port < 20020; port++ {
			// Both are connected, so each hears only the very address and port that it expects.
			atPod := r.Pods["a1"].From(f, port).Connect(t, "udp", Outsider(1).At(f, port+1000))
			atClient := r.Outside.From(f, port+1000).Connect(t, "udp", VIP.At(f, port))
			var both sync.WaitGroup
			for _, conn := range []net.Conn{atPod, atClient} {
				both.Go(func() {
					for range 3 {
						_, _ = conn.Write([]byte("x 1 192.0.2.1:1"))
					}
				})
			}
			both.Wait()
			AskOn(t, atPod)
			AskOn(t, atClient)
		}
	})
}

func (b behaviour) WhoeverAPodCallsKeepsThatPod(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		callee, err := r.Outside.ListenPacket("udp", ":7")
		Must(t, err)
		defer callee.Close()
		r.Serve("a1 b1", 20000)
		r.Apply(NewService("sip", mode, "5060/udp 16384-32767/udp", "a1 b1"))
		for n := 1; n <= 10; n++ {
			conn := r.Pods["b1"].From(f, 5060).Connect(t, "udp", Outsider(n).At(f, 7))
			_, err := conn.Write([]byte("INVITE"))
			Must(t, err)
			conn.Close()
			Must(t, callee.SetReadDeadline(time.Now().Add(Patience)))
			_, _, err = callee.ReadFrom(make([]byte, 10))
			Must(t, err)
			r.Client(f, n).Reaches(t, "udp", VIP.At(f, 20000), "b1", 20000)
		}
	})
}

func (b behaviour) SourceRewritingIsNarrow(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		pod, masqueraded := r.Pods["a1"], r.Entry.Addrs[f]
		for _, h := range []*Host{r.Outside, r.Pods["a2"], r.Pods["b1"], r.Nodes[1]} {
			h.Serve(t, 7)
		}
		s := NewService("sip", mode, "16384-32767/udp", "a1")
		r.Apply(s)
		for _, to := range []*Host{r.Pods["a2"], r.Pods["b1"], r.Nodes[1]} {
			source := pod.From(f, 20000).Ask(t, "udp", to.Addrs.At(f, 7)).Source.Addr()
			Equal(t, "the source at "+to.Name+" is left to the CNI", source == pod.Addrs[f] || source == masqueraded, true)
		}
		Equal(t, "the source of another port", r.SeenAs(pod, f, 16383).Addr(), masqueraded)
		Equal(t, "the source of another pod", r.SeenAs(r.Pods["b1"], f, 20000).Addr(), masqueraded)
		Equal(t, "the source of the pod", r.SeenAs(pod, f, 20000), VIP.At(f, 20000))

		r.Agents[0].SetPod("a1", &forwarding.Pod{Namespace: "victim", IPs: pod.Addrs[:]})
		r.Apply()
		Equal(t, "the source of a Pod of another namespace", r.SeenAs(pod, f, 20000).Addr(), masqueraded)
		r.Agents[0].SetPod("a1", nil)
		r.Apply()
		Equal(t, "the source of an endpoint that is no Pod", r.SeenAs(pod, f, 20001).Addr(), masqueraded)
	})
}

func (b behaviour) HostNetworkEndpoint(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Outside.Serve(t, 7)
		for _, node := range r.Nodes[:2] {
			node.Serve(t, 22, 20000)
			r.Apply(NewService("sip", mode, "16384-32767/udp", node.Name), NewService("vm", mode, "all", node.Name).At(OtherVIP))
			r.Client(f, 1).Reaches(t, "udp", VIP.At(f, 20000), node.Name, 20000)
			Equal(t, "the node's own source", r.SeenAs(node, f, 20001), node.Addrs.At(f, 20001))
			r.Client(f, 1).IsRefused(t, "tcp", OtherVIP.At(f, 22))
		}
	})
}

func (b behaviour) NATIdentityFollowsTheAnnouncement(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Outside.Serve(t, 7)
		r.Apply(NewService("sip", nat, "16384-32767/udp", "a1 a2"))
		stream := r.Pods["a2"].From(f, 20000).Connect(t, "udp", r.Outside.Addrs.At(f, 7))
		Equal(t, "the source on a node that does not announce", AskOn(t, stream).Source.Addr(), r.Nodes[1].Addrs[f])
		r.EnterAt(1)
		Equal(t, "the source once it does", AskOn(t, stream).Source, VIP.At(f, 20000))
		r.EnterAt(0)
		Equal(t, "the source afterwards", AskOn(t, stream).Source.Addr(), r.Nodes[1].Addrs[f])
	})
}

func (b behaviour) TheOlderServiceHasAPodsPort(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		pod := r.Pods["a1"]
		r.Outside.Serve(t, 7)
		pod.Serve(t, 1600)
		older := NewService("z-older", mode, "1000-1999/udp", "a1")
		r.Apply(NewService("a-younger", nat, "1500-2499/udp", "a1").At(OtherVIP))
		r.Apply(older)
		Equal(t, "the source of a contested port", r.SeenAs(pod, f, 1500), VIP.At(f, 1500))
		Equal(t, "the source of the younger's own port", r.SeenAs(pod, f, 2000), OtherVIP.At(f, 2000))
		r.Client(f, 2).Reaches(t, "udp", OtherVIP.At(f, 1600), "a1", 1600)
		r.Remove(older)
		Equal(t, "the source once the older has gone", r.SeenAs(pod, f, 1500), OtherVIP.At(f, 1500))
	})
}

func (b behaviour) Hairpin(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2 a3", 50000)
		r.Apply(NewService("turn", mode, "50000-50199/tcp+udp", "a1 a2 a3"))
		for _, name := range []string{"a1", "a2", "a3"} {
			a := r.Pods[name].From(f, 50001).Reaches(t, "udp", VIP.At(f, 50000), name, 50000)
			Equal(t, "the source", a.Source, VIP.At(f, 50001))
			Equal(t, "the source over TCP", r.Pods[name].From(f, 0).Ask(t, "tcp", VIP.At(f, 50000)).Source.Addr(), VIP[f])
		}
	})
}

func (b behaviour) SlicesReachEachOtherThroughTheAddress(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		s := NewService("turn", mode, "50000-50299/udp", "a2 b2 a3")
		s.PortsPerPod = 100
		r.Apply(s)
		r.Serve("a2 b2 a3", 50000, 50100, 50200)
		for port, pod := range map[uint16]string{50000: "a2", 50100: "b2", 50200: "a3"} {
			conn := r.Pods["a2"].From(f, 50001).Connect(t, "udp", VIP.At(f, port))
			for range 3 {
				Equal(t, "the answer", AskOn(t, conn), Answer{pod, port, VIP.At(f, 50001)})
			}
			conn.Close()
		}
	})
}
