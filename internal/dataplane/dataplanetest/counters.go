package dataplanetest

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// Counted adds up what all nodes have counted for a Service: the rows that are not Steered, the drops, and the passages.
func (r *Rig) Counted(s *Service) (sum dataplane.Counts, drops map[dataplane.DropReason]uint64, passage dataplane.Passage) {
	r.t.Helper()
	drops = map[dataplane.DropReason]uint64{}
	for _, a := range r.Agents {
		counters, err := a.Backend.(dataplane.Counter).Count()
		Must(r.t, err)
		for _, row := range counters.Traffic {
			if row.Service == s.Name() && !row.Steered {
				sum.In.Packets, sum.In.Bytes = sum.In.Packets+row.In.Packets, sum.In.Bytes+row.In.Bytes
				sum.Out.Packets, sum.Out.Bytes = sum.Out.Packets+row.Out.Packets, sum.Out.Bytes+row.Out.Bytes
				sum.Connections, sum.Answers, sum.Refusals = sum.Connections+row.Connections, sum.Answers+row.Answers, sum.Refusals+row.Refusals
				sum.Repeats, sum.FollowUps = sum.Repeats+row.Repeats, sum.FollowUps+row.FollowUps
			}
		}
		for _, drop := range counters.Drops {
			if drop.Service == s.Name() {
				drops[drop.Reason] += drop.Packets
			}
		}
		for _, p := range counters.Passages {
			if p.Service == s.Name() {
				passage.Entered, passage.Left = passage.Entered+p.Entered, passage.Left+p.Left
			}
		}
	}
	return sum, drops, passage
}

func (b behaviour) EachPacketCountsOnceForItsService(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 b1 a2", 53, 54, 55, 20000)
		alone, first, second := NewService("alone", mode, "20000-20099/udp", "a2").At(OtherVIP), NewService("first", mode, "spec:53/udp", "a1"), NewService("second", mode, "spec:54/udp", "a1")
		third := NewService("third", mode, "spec:55/udp", "b1")
		r.Apply(alone, first, second, third)
		const size = 100
		for s, c := range map[*Service]struct {
			to    netip.AddrPort
			flows uint64
		}{alone: {OtherVIP.At(f, 20000), 1}, first: {VIP.At(f, 53), 2}, second: {VIP.At(f, 54), 3}, third: {VIP.At(f, 55), 4}} {
			for range c.flows {
				conn := r.Client(f, 1).Connect(t, "udp", c.to)
				for range 5 {
					_, err := Exchange(conn, size, Patience)
					Must(t, err)
				}
			}
			volume := dataplane.Volume{Packets: 5 * c.flows, Bytes: 5 * c.flows * (size + 8 + [2]uint64{20, 40}[f])}
			got, _, _ := r.Counted(s)
			Equal(t, "the counts of "+s.Name(), got, dataplane.Counts{In: volume, Out: volume, Connections: c.flows, Answers: volume.Packets})
		}
	})
}

func (b behaviour) WhatAPodSendsFirstIsCounted(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Outside.Serve(t, 7)
		s := NewService("rtp", mode, "20000-20099/udp", "a1")
		r.Apply(s)
		for _, port := range []uint16{20000, 20000, 20001, 19999} {
			r.SeenAs(r.Pods["a1"], f, port)
		}
		got, _, _ := r.Counted(s)
		Equal(t, "packets out, packets in and connections", fmt.Sprint(got.Out.Packets, got.In.Packets, got.Connections), "3 3 0")
		_, _ = r.Pods["a1"].From(f, 20002).Try("udp", r.Outside.Addrs.At(f, 9), Silence)
		later, _, _ := r.Counted(s)
		Equal(t, "the answers after a datagram that nobody asked for", later.Answers, got.Answers)
	})
}

func (b behaviour) ARefusalIsNoAnswer(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		s := NewService("deaf", mode, "spec:80/tcp+udp", "a2")
		r.Apply(s)
		r.Client(f, 1).IsRefused(t, "tcp", VIP.At(f, 80))
		r.Client(f, 1).IsRefused(t, "udp", VIP.At(f, 80))
		got, _, _ := r.Counted(s)
		Equal(t, "connections, refusals and answers", fmt.Sprint(got.Connections, got.Refusals, got.Answers), "2 2 0")
	})
}

func (b behaviour) AnAnswerThatIsLostShowsInTheRepeats(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a2", 80, 81, 82)
		heard, sharer := NewService("heard", mode, "spec:80/tcp", "a2"), NewService("sharer", mode, "spec:80/udp", "a2")
		unheard, rejected := NewService("unheard", mode, "spec:81/tcp", "a2").At(OtherVIP), NewService("rejected", mode, "spec:82/tcp", "a2").At(OtherVIP)
		r.Apply(heard, sharer, unheard, rejected)
		r.Router.Run(t, "nft", `add table inet guard { chain through { type filter hook forward priority 0
			tcp sport 81 drop; tcp sport 82 reject with icmpx admin-prohibited; }; }`)
		defer r.Router.Run(t, "nft", "delete table inet guard")
		for _, port := range []uint16{81, 81, 81, 82} {
			r.Outside.SendRaw(t, unix.IPPROTO_TCP, OtherVIP[f], tcpSYN(r.Outside.Addrs.At(f, 4000), OtherVIP.At(f, port)))
		}
		r.Client(f, 1).Ask(t, "tcp", VIP.At(f, 80))
		for s, want := range map[*Service]string{unheard: "1 true false", rejected: "1 true false", heard: "1 false true", sharer: "0 false false"} {
			testenv.Eventually(t, Patience, func() error {
				counts, _, _ := r.Counted(s)
				if got := fmt.Sprint(counts.Connections, counts.Repeats > 0, counts.FollowUps > 0); got != want {
					return fmt.Errorf("the connections of %s, and whether it has repeats and follow-ups: %s, want %s", s.Name(), got, want)
				}
				return nil
			})
		}
	})
}

func (b behaviour) DropsAreCountedByReason(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		closed, empty, far := NewService("closed", mode, "spec:1/udp", "a1"), NewService("empty", mode, "spec:2/udp", "a1?"), NewService("far", mode, "spec:3/udp", "a2")
		closed.SourceRanges, far.ExternalLocal = Prefixes("10.0.0.0/8"), true
		unproxied := NewService("unproxied", proxy, "spec:4/udp", "a1")
		r.Apply(closed, empty, far, unproxied)
		r.Entry.Run(t, "nft", "add table inet proxy { chain strangers { type filter hook prerouting priority -110; udp dport 1 drop; }; }")
		defer r.Entry.Run(t, "nft", "delete table inet proxy")
		for i, s := range []*Service{closed, empty, far, unproxied} {
			_, _ = r.Client(f, 1).Try("udp", VIP.At(f, uint16(i+1)), Silence)
			_, drops, _ := r.Counted(s)
			Equal(t, "the drops of "+s.Name(), fmt.Sprint(drops), []string{"map[source_range:1]", "map[no_endpoint:1]", "map[no_endpoint:1]", "map[not_proxied:1]"}[i])
		}
	})
}

func (b behaviour) AFirewallShowsInThePassages(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1", 20000)
		s := NewService("rtp", mode, "20000-20099/udp", "a1")
		r.Apply(s)
		r.Entry.Run(t, "nft", "add table inet firewall { chain through { type filter hook forward priority 10; udp dport 20001 drop; }; }")
		defer r.Entry.Run(t, "nft", "delete table inet firewall")
		r.Client(f, 1).Ask(t, "udp", VIP.At(f, 20000))
		r.Client(f, 1).IsDropped(t, "udp", VIP.At(f, 20001))
		_, _, passage := r.Counted(s)
		Equal(t, "the passage", passage, dataplane.Passage{Entered: 2, Left: 1})
	})
}

func (b behaviour) TwoServicesOfOnePodHaveTheirOwnPassages(t *testing.T) {
	r := b.driver.NewRig(t)
	r.Serve("a1", 514, 20000)
	served, denied := NewService("served", direct, "spec:514/udp", "a1"), NewService("denied", direct, "20000-20099/udp", "a1").At(OtherVIP)
	r.Apply(served)
	r.Client(0, 1).Ask(t, "udp", VIP.At(0, 514))
	r.Counted(served)
	r.Apply(denied)
	r.Counted(served)
	r.Entry.Run(t, "nft", "add table inet firewall { chain through { type filter hook forward priority 10; udp dport 20000 drop; }; }")
	defer r.Entry.Run(t, "nft", "delete table inet firewall")
	r.Client(0, 1).Ask(t, "udp", VIP.At(0, 514))
	r.Client(0, 1).IsDropped(t, "udp", OtherVIP.At(0, 20000))
	for s, want := range map[*Service]dataplane.Passage{served: {Entered: 2, Left: 2}, denied: {Entered: 1}} {
		_, _, passage := r.Counted(s)
		Equal(t, "the passage of "+s.Name(), passage, want)
	}
}

func (b behaviour) AStrayPacketIsNotTheProxysFault(t *testing.T) {
	r := b.driver.NewRig(t)
	s := NewService("web", proxy, "spec:80/tcp", "a2")
	r.Apply(s)
	r.Entry.Run(t, "nft", "flush chain inet cni through")
	defer r.Entry.Run(t, "nft", "add rule inet cni through ct state invalid drop")
	reset := append(binary.BigEndian.AppendUint32(nil, 4000<<16|80), 0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x04, 0, 0, 0, 0, 0, 0)
	r.Outside.SendRaw(t, unix.IPPROTO_TCP, VIP[0], reset)
	r.Client(0, 1).IsDropped(t, "tcp", VIP.At(0, 80))
	_, drops, _ := r.Counted(s)
	Equal(t, "the drops", fmt.Sprint(drops), "map[not_proxied:1]")
}

func (b behaviour) WhatTheProxyTakesIsCounted(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a2", 53)
		s := NewService("dns", proxy, "spec:53/udp", "a2")
		r.Apply(s)
		family := []string{"ip", "ip6"}[f]
		r.Entry.Run(t, "nft", fmt.Sprintf(`add table %s proxy { chain in { type nat hook prerouting priority -100; %[1]s daddr %s dnat to %s; }
			chain out { type nat hook postrouting priority 100; ct status dnat masquerade; }; }`, family, VIP[f], AddrsOf("a2")[f]))
		defer r.Entry.Run(t, "nft", "delete", "table", family, "proxy")
		r.Client(f, 1).Ask(t, "udp", VIP.At(f, 53))
		r.Outside.Pings(t, VIP[f])
		got, _, _ := r.Counted(s)
		Equal(t, "packets in, connections and answers", fmt.Sprint(got.In.Packets, got.Connections, got.Answers), "1 1 1")
	})
}

func (b behaviour) AProbeLeavesItsClientNoPod(t *testing.T) {
	b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 b1", 20000)
		s := NewService("sip", mode, "20000-20099/tcp+udp", "a1")
		r.Apply(s)
		for n := 1; n <= 20; n++ {
			Client{r.Outside, Outsider(n).At(f, dataplane.ProbePorts.First)}.Reaches(t, "tcp", VIP.At(f, 20000), "a1", 20000)
		}
		s.Pods = "a1- b1"
		r.Apply()
		Equal(t, "clients of the draining pod", count(r.PodsOf(f, 1, 20, 20000), "a1"), 0)
	})
}
