package dataplanetest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

func (b behaviour) RangesAndMixedProtocols(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2", 5060, 16383, 16384, 20000, 32767, 32768)
		s := NewService("sip", mode, "spec:5060/tcp+udp 16384-32767/udp", "")
		for i, pod := range []string{"a1", "a2"} {
			s.Pods = pod
			r.Apply(s)
			c := r.Client(f, i+1)
			c.Reaches(t, "tcp", VIP.At(f, 5060), pod, 5060)
			for _, port := range []uint16{5060, 16384, 20000, 32767} {
				a := c.Reaches(t, "udp", VIP.At(f, port), pod, port)
				Equal(t, pod+" sees the client", a.Source.Addr() == c.Source.Addr(), b.driver.Programs || pod == "a1")
			}
			c.IsRefused(t, "udp", VIP.At(f, 16383))
			c.IsRefused(t, "udp", VIP.At(f, 32768))
			c.IsRefused(t, "tcp", VIP.At(f, 20000))
		}
	})
}

func (b behaviour) RangeEdges(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 b1", 1, 9, 10, 64999, 65000, 65099, 65100, 65535)
		r.Apply(NewService("low", mode, "1-9/udp 65000-65099/udp", "a1"), NewService("high", mode, "65100-65535/udp", "b1"))
		c := r.Client(f, 1)
		for port, pod := range map[uint16]string{1: "a1", 9: "a1", 65000: "a1", 65099: "a1", 65100: "b1", 65535: "b1"} {
			c.Reaches(t, "udp", VIP.At(f, port), pod, port)
		}
		c.IsRefused(t, "udp", VIP.At(f, 10))
		c.IsRefused(t, "udp", VIP.At(f, 64999))
	})
}

func (b behaviour) ShiftedRangeWithAPortOfItsOwnInside(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a2", 5000, 5999, 8080, 1001, 5001)
		r.Apply(NewService("s", mode, "1000-1999->5000-5999/tcp+udp spec:1500->8080/tcp+udp spec:1001/tcp+udp", "a2"))
		for _, protocol := range []string{"tcp", "udp"} {
			for port, podPort := range map[uint16]uint16{1000: 5000, 1999: 5999, 1500: 8080, 1001: 1001} {
				r.Client(f, 1).Reaches(t, protocol, VIP.At(f, port), "a2", podPort)
			}
		}
	})
}

func (b behaviour) TwoPortsWithOneTarget(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1", 8080)
		r.Apply(NewService("web", mode, "spec:80->8080/udp spec:81->8080/udp 100-110/udp", "a1"))
		c := Client{r.Outside, Outsider(1).At(f, 4000)}
		c.Reaches(t, "udp", VIP.At(f, 80), "a1", 8080)
		c.Reaches(t, "udp", VIP.At(f, 81), "a1", 8080)
	})
}

func (b behaviour) NamedPortDiffersByPod(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2 a3", 80, 8080, 9090)
		s := NewService("web", mode, "spec:80->8080/tcp 100-110/udp", "a1 a2 a3")
		s.PodPorts = map[string]uint16{"a2": 9090, "a3": 0}
		r.Apply(s)
		seen := map[string]uint16{}
		for n := 1; n <= 30; n++ {
			a := r.Client(f, n).Ask(t, "tcp", VIP.At(f, 80))
			seen[a.Pod] = a.Port
		}
		Equal(t, "the ports reached", fmt.Sprint(seen), "map[a1:8080 a2:9090]")
	})
}

func (b behaviour) PortsPerPod(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2 a3", 3478, 50000, 50099, 50100, 50199, 50200)
		s := NewService("turn", mode, "spec:3478/udp 50000-50249/udp", "a1 a2 a3")
		s.PortsPerPod = 100
		r.Apply(s)
		balanced := map[string]bool{}
		for n := 1; n <= 30; n++ {
			balanced[r.Client(f, n).Ask(t, "udp", VIP.At(f, 3478)).Pod] = true
		}
		Equal(t, "pods behind spec.ports", len(balanced), 3)
		for port, pod := range map[uint16]string{50000: "a1", 50099: "a1", 50100: "a2", 50199: "a2"} {
			r.Client(f, 1).Reaches(t, "udp", VIP.At(f, port), pod, port)
		}
		r.Client(f, 1).IsRefused(t, "udp", VIP.At(f, 50200))

		s.Pods = "a1 a2? a3"
		r.Apply()
		r.Client(f, 1).IsRefused(t, "udp", VIP.At(f, 50100))
	})
}

func (b behaviour) ClusterIP(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a2", 21, 30000)
		s := NewService("ftp", nat, "spec:21/tcp 30000-30999/tcp", "a2")
		s.Delivery, s.Addresses, s.ClusterIPs = v1beta1.DeliveryNone, nil, ClusterIP[:]
		r.Apply(s)
		for _, from := range []*Host{r.Pods["a1"], r.Pods["b2"], r.Nodes[0], r.Nodes[1]} {
			from.From(f, 0).Reaches(t, "tcp", ClusterIP.At(f, 21), "a2", 21)
			a := from.From(f, 0).Reaches(t, "tcp", ClusterIP.At(f, 30000), "a2", 30000)
			Equal(t, "the source from "+from.Name, a.Source.Addr(), from.Addrs[f])
		}

		s.InternalLocal, s.Pods = true, "a2 a1"
		r.Serve("a1", 30000)
		r.Apply()
		r.Pods["b1"].From(f, 0).Reaches(t, "tcp", ClusterIP.At(f, 30000), "a1", 30000)
		r.Pods["b2"].From(f, 0).Reaches(t, "tcp", ClusterIP.At(f, 30000), "a2", 30000)
	})
}

func (b behaviour) ClientsInsideTheCluster(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a2", 5060)
		s := NewService("sip", mode, "5000-5999/tcp+udp", "a2")
		for _, s.ExternalLocal = range []bool{false, true} {
			r.Apply(s)
			for _, from := range append([]*Host{r.Pods["a1"], r.Pods["b2"], r.Pods["a3"]}, r.Nodes...) {
				from.From(f, 0).Reaches(t, "tcp", VIP.At(f, 5060), "a2", 5060)
				from.From(f, 0).Reaches(t, "udp", VIP.At(f, 5060), "a2", 5060)
				from.From(f, 0).Reaches(t, "udp", r.Pods["a2"].Addrs.At(f, 5060), "a2", 5060)
			}
		}
	})
}

func (b behaviour) LocalPolicy(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2", 53)
		s := NewService("dns", mode, "spec:53/tcp+udp", "a1 a2")
		s.ExternalLocal = true
		r.Apply(s)
		for n := 1; n <= 10; n++ {
			a := r.Client(f, n).Reaches(t, "udp", VIP.At(f, 53), "a1", 53)
			Equal(t, "the source", a.Source.Addr(), Outsider(n)[f])
		}
		r.EnterAt(2)
		r.Client(f, 1).IsDropped(t, "tcp", VIP.At(f, 53))
		s.Pods = ""
		r.Apply()
		r.Client(f, 1).IsRefused(t, "tcp", VIP.At(f, 53))
	})
}

func (b behaviour) SourceRanges(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 b1", 5060, 20000, 53)
		s := NewService("sip", mode, "spec:5060/tcp 16384-32767/udp", "a1")
		r.Apply(s, NewService("sharer", mode, "spec:53/udp", "b1"))
		stream := r.Client(f, 99).Connect(t, "udp", VIP.At(f, 20000))
		AskOn(t, stream)

		s.SourceRanges = Prefixes("198.51.100.0/29", "198.51.100.4/30", "2001:db8:c::/125", "nonsense")
		r.Apply()
		r.Client(f, 7).Reaches(t, "tcp", VIP.At(f, 5060), "a1", 5060)
		r.Client(f, 7).Reaches(t, "udp", VIP.At(f, 20000), "a1", 20000)
		r.Client(f, 8).IsDropped(t, "tcp", VIP.At(f, 5060))
		r.Client(f, 8).IsDropped(t, "udp", VIP.At(f, 20000))
		r.Client(f, 8).Reaches(t, "udp", VIP.At(f, 53), "b1", 53)
		if _, err := Exchange(stream, 1, Silence); err == nil {
			t.Error("a stream from a source that is no longer allowed goes on")
		}

		s.SourceRanges = Prefixes([]string{"::/0", "0.0.0.0/0"}[f])
		r.Apply()
		r.Client(f, 7).IsDropped(t, "udp", VIP.At(f, 20000))
	})
}

func (b behaviour) TheRestOfAnAddress(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Router.RunInput(t, `table inet loops { chain c { type filter hook prerouting priority 0
			iifname eth0 ip daddr 203.0.113.0/24 counter
			iifname eth0 ip6 daddr 2001:db8:f::/64 counter; }; }`, "nft", "-f", "-")
		defer r.Router.Run(t, "nft", "delete", "table", "inet", "loops")
		r.Entry.Serve(t, 22)
		for _, mode := range []v1beta1.Forwarding{nat, direct, proxy} {
			r.Apply(NewService("s", mode, "spec:80/tcp", "a1"))
			for _, c := range []Client{r.Client(f, 1), r.Pods["a2"].From(f, 0), r.Entry.From(f, 0)} {
				c.Pings(t, VIP[f])
			}
			r.Client(f, 1).IsRefused(t, "tcp", VIP.At(f, 22))
			r.Client(f, 1).IsRefused(t, "udp", VIP.At(f, 80))
			r.Pods["a2"].From(f, 0).IsRefused(t, "tcp", VIP.At(f, 22))
			strayReset := []byte{0, 9, 0, 9, 12: 5 << 4, 13: 0x04, 19: 0}
			r.Client(f, 1).SendRaw(t, unix.IPPROTO_TCP, VIP[f], strayReset)
			r.Client(f, 1).SendRaw(t, experimentalProtocol, VIP[f], []byte("anyone?"))
		}
		r.Client(f, 1).IsDropped(t, "tcp", VIP.At(f, 80)) // It waits for kube-proxy.
		if counters := r.Router.Run(t, "nft", "list", "table", "inet", "loops"); strings.Count(counters, "packets 0 ") != 2 {
			t.Errorf("packets came back to the router:\n%s", counters)
		}
	})
}

func (b behaviour) WholeAddress(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		pod := r.Pods["a2"]
		pod.Serve(t, 1, 65535, 8080)
		r.Apply(NewService("vm", mode, "all spec:80->8080/tcp", "a2"))
		c := r.Client(f, 1)
		c.Reaches(t, "tcp", VIP.At(f, 1), "a2", 1)
		c.Reaches(t, "udp", VIP.At(f, 65535), "a2", 65535)
		c.Reaches(t, "tcp", VIP.At(f, 80), "a2", 8080)

		icmp := pod.ListenRaw(t, f, icmpOf(f))
		c.Pings(t, VIP[f])
		receive(t, icmp, func(message []byte) bool { return message[0] == echoRequest[f] })

		atPod, atClient := pod.ListenRaw(t, f, experimentalProtocol), c.ListenRaw(t, f, experimentalProtocol)
		c.SendRaw(t, experimentalProtocol, VIP[f], []byte("x"))
		_, from := receive(t, atPod, nil)
		pod.From(f, 0).SendRaw(t, experimentalProtocol, from, []byte("y"))
		_, from = receive(t, atClient, nil)
		Equal(t, "the answer's source", from, VIP[f])
	})
}

func (b behaviour) SCTP(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Apply(NewService("amf", mode, "38412/sctp 100-109->200-209/sctp", "a2"))
		atPod := r.Pods["a2"].ListenRaw(t, f, unix.IPPROTO_SCTP)
		for port, podPort := range map[uint16]uint16{38412: 38412, 105: 205} {
			r.Client(f, 1).SendRaw(t, unix.IPPROTO_SCTP, VIP[f], sctpInit(4000, port))
			got, _ := receive(t, atPod, nil)
			if want := sctpInit(binary.BigEndian.Uint16(got), podPort); !bytes.Equal(got, want) {
				t.Errorf("the pod got %x, want %x", got, want)
			}
		}
	})
}

func (b behaviour) OverlappingPlansLeaveTheOlderServing(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a1 b1", 1000, 1500, 1700, 2500)
		older := NewService("older", nat, "1000-1999/udp", "a1")
		r.Apply(NewService("younger", nat, "1500-2999/udp spec:1000/udp", "b1"), older)
		for port, pod := range map[uint16]string{1000: "a1", 1500: "a1", 2500: "b1"} {
			r.Client(f, 1).Reaches(t, "udp", VIP.At(f, port), pod, port)
		}
		r.Remove(older)
		r.Client(f, 1).Reaches(t, "udp", VIP.At(f, 1700), "b1", 1700)
	})
}

func (b behaviour) ManySourceRanges(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1", 20000)
		s := NewService("sip", mode, "16384-32767/udp", "a1")
		for i := range 1000 {
			s.SourceRanges = append(s.SourceRanges, Prefixes(fmt.Sprintf("100.%d.%d.0/25", i>>8, i&255), fmt.Sprintf("2001:db8:ff:%x::/65", i))...)
		}
		s.SourceRanges = append(s.SourceRanges, Prefixes("198.51.100.2/31", "198.51.100.5/32", "2001:db8:c::2/127", "2001:db8:c::5/128")...)
		r.Apply(s)
		for n := 1; n <= 6; n++ {
			if n == 2 || n == 3 || n == 5 {
				r.Client(f, n).Reaches(t, "udp", VIP.At(f, 20000), "a1", 20000)
			} else {
				r.Client(f, n).IsDropped(t, "udp", VIP.At(f, 20000))
			}
		}
	})
}

func (b behaviour) EachPodHasAnOutsidePortForTheSameTarget(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Outside.Serve(t, 7)
		s := NewService("jitsi", mode, "10000-10009/udp", "a2 a1 a3")
		s.Listeners[0].PerPod, s.Listeners[0].SameTarget = 1, true
		r.Apply(s)
		Equal(t, "the second pod's source", r.SeenAs(r.Pods["a1"], f, 10000), VIP.At(f, 10001))
		r.Serve("a1 a2 a3", 10000)
		for i, pod := range []string{"a2", "a1", "a3"} {
			r.Client(f, 2).Reaches(t, "udp", VIP.At(f, uint16(10000+i)), pod, 10000)
		}
		r.Client(f, 2).IsRefused(t, "udp", VIP.At(f, 10003))
	})
}

func (b behaviour) EachPodHasAnAddress(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Outside.Serve(t, 7)
		r.Serve("a1 b1", 8080)
		r.Apply(NewService("game", mode, "spec:80->8080/tcp 7000-7009/udp", "b1 a1").PerPod())
		for pod, address := range map[string]Dual{"b1": VIP, "a1": OtherVIP} {
			r.Client(f, 1).Reaches(t, "tcp", address.At(f, 80), pod, 8080)
			Equal(t, "the source of "+pod, r.SeenAs(r.Pods[pod], f, 7001), address.At(f, 7001))
		}
	})
}
