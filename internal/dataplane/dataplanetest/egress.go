package dataplanetest

import (
	"errors"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// NothingLeaksBeforeAPodsAddressIsKnown has the pod send while its Pod has no address, then while no
// EndpointSlice lists it, and then once one does.
func (b behaviour) NothingLeaksBeforeAPodsAddressIsKnown(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		pod, a := r.Pods["a1"], r.Agents[0]
		r.Outside.Serve(t, 7)
		r.Serve("a2", 7)
		s := NewService("mail", direct, "spec:25/tcp", "").WithEgress()
		s.Service.Selector = map[string]string{"pod": "a1"}
		a.SetPod("a1", &forwarding.Pod{Namespace: "app", Labels: s.Service.Selector})
		r.Apply(s)
		stream := pod.From(f, 0).Connect(t, "udp", r.Outside.Addrs.At(f, 7))
		if got, err := Exchange(stream, 1, Silence); !os.IsTimeout(err) {
			t.Errorf("a pod with no known address got %v, %v", got, err)
		}
		pod.From(f, 0).IsDropped(t, "tcp", r.Outside.Addrs.At(f, 7))
		pod.From(f, 0).Reaches(t, "udp", r.Pods["a2"].Addrs.At(f, 7), "a2", 7)
		for _, other := range []*Host{r.Pods["b1"], r.Entry} {
			Equal(t, "the source of "+other.Name, r.SeenAs(other, f, 0).Addr(), r.Entry.Addrs[f])
		}

		a.SetPod("a1", &forwarding.Pod{Namespace: "app", Labels: s.Service.Selector, IPs: pod.Addrs[:]})
		for _, s.Pods = range []string{"", "a1?"} {
			if r.Apply(); b.driver.Programs {
				Equal(t, "the source", AskOn(t, stream).Source.Addr(), VIP[f])
			} else {
				pod.From(f, 0).IsRefused(t, "tcp", r.Outside.Addrs.At(f, 7))
				pod.From(f, 0).IsRefused(t, "udp", r.Outside.Addrs.At(f, 7))
			}
		}
	})
}

func (b behaviour) AStreamFollowsEgress(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Outside.Serve(t, 7)
		r.Apply()
		stream := r.Pods["a2"].From(f, 0).Connect(t, "udp", r.Outside.Addrs.At(f, 7))
		Equal(t, "the source before", AskOn(t, stream).Source.Addr(), r.Nodes[1].Addrs[f])
		s := NewService("mail", direct, "", "a2").WithEgress()
		r.Apply(s)
		if got, err := Exchange(stream, 1, Patience); b.driver.Programs && got.Source.Addr() != VIP[f] || !b.driver.Programs && !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("with egress the stream got %v, %v", got, err)
		}
		r.Remove(s)
		Equal(t, "the source afterwards", AskOn(t, stream).Source.Addr(), r.Nodes[1].Addrs[f])
	})
}

func (b behaviour) EgressClosesAFamilyThatTheServiceLacks(t *testing.T) {
	r := b.driver.NewRig(t)
	r.Outside.Serve(t, 7)
	s := NewService("mail", direct, "spec:25/tcp", "a1").WithEgress()
	s.Addresses = s.Addresses[:1]
	r.Apply(s)
	r.Pods["a1"].From(1, 0).IsRefused(t, "tcp", r.Outside.Addrs.At(1, 7))
}

func (b behaviour) EgressOfManyPodsOutlivesAFailover(t *testing.T) {
	if !b.driver.Programs {
		return // NothingLeaksBeforeAPodsAddressIsKnown shows that it is refused.
	}
	b.threeNodes().EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Outside.Serve(t, 7)
		r.Serve("a1 b3", 7, 41000)
		s := NewService("mail", direct, "spec:25/tcp", "a1 a2? b2- a3").WithEgress()
		s.SourceRanges = Prefixes("10.0.0.0/8")
		r.Apply(s)
		conns := map[net.Conn]Answer{}
		for _, name := range []string{"a1", "a2", "b2", "a3"} {
			pod := r.Pods[name]
			for _, protocol := range []string{"tcp", "udp"} {
				conn := pod.From(f, 5000).Connect(t, protocol, r.Outside.Addrs.At(f, 7))
				conns[conn] = AskOn(t, conn)
				Equal(t, "the source of "+name, conns[conn].Source.Addr(), VIP[f])
			}
			pod.Pings(t, r.Outside.Addrs[f])
			Equal(t, "the source inside the cluster", pod.From(f, 0).Ask(t, "udp", r.Pods["b3"].Addrs.At(f, 7)).Source.Addr(), pod.Addrs[f])
		}
		if got, err := r.Client(f, 2).Try("tcp", VIP.At(f, 41000), Silence); err == nil {
			t.Errorf("an egress port leads to %v", got)
		}
		r.EnterAt(2)
		for conn, first := range conns {
			Equal(t, "the answer after a failover", AskOn(t, conn), first)
		}
	})
}
