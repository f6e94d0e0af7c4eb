package ebpf

import (
	"fmt"
	"testing"

	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
)

func TestEgressLastsThroughFailoverScalingAndARollout(t *testing.T) {
	for _, way := range []string{"neighbours", "through the announcer"} {
		t.Run(way, func(t *testing.T) {
			r := newRig(t)
			r.Outside.Serve(t, 7)
			r.Serve("a1 a2", 25, 41000, 42000)
			s := direct("spec:25/tcp", "a1 b1? a2 b2-").WithEgress()
			s.SourceRanges = dataplanetest.Prefixes("198.51.100.128/25", "2001:db8:c::100/120")
			if way != "neighbours" {
				r.routeApart()
				s.Addresses[0].ReplyViaAnnouncer, s.Addresses[1].ReplyViaAnnouncer = true, true
			}
			r.Apply(s)
			c := calls{}
			for _, pod := range []string{"a1", "b1", "a2", "b2"} {
				for f := range family(2) {
					for _, protocol := range []string{"tcp", "udp"} {
						conn := r.Pods[pod].From(f, 5555).Connect(t, protocol, r.Outside.Addrs.At(f, 7))
						c[conn] = dataplanetest.AskOn(t, conn)
						equal(t, "the source of "+pod, c[conn].Source.Addr(), vip[f])
					}
					r.Pods[pod].Pings(t, r.Outside.Addrs[f])
					equal(t, "its source in the cluster", r.Pods[pod].From(f, 0).Ask(t, "tcp", r.Pods["a2"].Addrs.At(f, 25)).Source.Addr(), r.Pods[pod].Addrs[f])
				}
			}
			for f := range family(2) {
				equal(t, "another pod's source", r.SeenAs(r.Pods["a3"], f, 0).Addr(), r.Nodes[2].Addrs[f])
				r.Client(f, 200).IsRefused(t, "tcp", vip.At(f, 41000))
				r.Client(f, 200).IsRefused(t, "tcp", vip.At(f, 42000))
			}
			for i, pods := range []string{"a1 b1 a2 b2 a3", "a1- b1? a2- b2? a3 b3", "a1? b1? a2? b2?"} {
				s.Pods = pods
				r.Apply()
				r.EnterAt((i + 1) % 3)
				r.Restart(i)
				r.Apply()
				c.last(t, pods)
			}
		})
	}
}

func TestRunningOutOfEgressPortsIsReported(t *testing.T) {
	r := newRig(t)
	r.Outside.Serve(t, 7)
	s := direct("", "a2").WithEgress()
	s.EgressPorts[1].Last = s.EgressPorts[1].First + 3
	r.Apply(s)
	pod, server := r.Pods["a2"].From(0, 0), r.Outside.Addrs.At(0, 7)
	for range 4 {
		dataplanetest.AskOn(t, pod.Connect(t, "tcp", server))
	}
	equal(t, "the faults", r.Agents[1].FaultList(), "")
	r.eventually(func() error {
		if pod.IsDropped(t, "tcp", server); r.Agents[1].FaultList() != "EgressPortsExhausted app.s" {
			return fmt.Errorf("the faults are %v", r.Agents[1].Faults())
		}
		return nil
	})
	counters, err := r.backend(1).Count()
	must(t, err)
	if len(counters.Drops) != 1 || counters.Drops[0].Reason != "egress_ports_exhausted" || counters.Drops[0].Service != "app.s" {
		t.Errorf("the drops are %v", counters.Drops)
	}
}

func TestEgressIsNoAnswerToClients(t *testing.T) {
	r := newRig(t)
	r.Outside.Serve(t, 7)
	s := direct("spec:25/tcp", "a2").WithEgress()
	r.Apply(s)
	r.Pods["a2"].From(0, 0).Ask(t, "udp", r.Outside.Addrs.At(0, 7))
	got, _, _ := r.Counted(s)
	equal(t, "packets out, and answers", fmt.Sprint(got.Out.Packets, got.Answers), "1 0")
}

func TestEgressThatCannotWorkIsReported(t *testing.T) {
	t.Run("no programs", func(t *testing.T) {
		r := newRig(t)
		r.Agents[1].Stop()
		rival, err := r.Nodes[1].ListenPacket("udp", fmt.Sprint(":", Port))
		must(t, err)
		defer rival.Close()
		r.Restart(1)
		r.Apply(direct("", "a2").WithEgress())
		r.awaitFaults(1, "DirectUnavailable app.s")
	})
	t.Run("Nodes that list one family", func(t *testing.T) {
		r := newRig(t)
		for _, host := range r.Nodes {
			node := dataplanetest.NodeOf(host.Name)
			node.Internal = node.Internal[:1]
			for _, a := range r.Agents {
				a.SetNode(host.Name, node)
			}
		}
		r.Apply(direct("spec:25/tcp", "a2").WithEgress())
		r.awaitFaults(0, "DirectUnavailable app.s")
		r.awaitFaults(1, "DirectUnavailable app.s")
	})
	t.Run("a tunnel", func(t *testing.T) {
		r := newRig(t)
		node := r.Nodes[1]
		node.IP(t, "tuntap add tun0 mode tun", "link set tun0 up", "route prepend default dev tun0")
		t.Cleanup(func() { node.IP(t, "link del tun0") })
		r.Apply(direct("", "a2").WithEgress())
		r.awaitFaults(1, "NoGateway app.s")
		r.nft(node, "ip seen", `chain out { type filter hook postrouting priority 200; oifname "tun0" ip saddr %s counter; }`, r.Pods["a2"].Addrs[0])
		r.Pods["a2"].From(0, 0).IsDropped(t, "udp", r.Outside.Addrs.At(0, 7))
		packets, _ := r.counted(node, "ip seen")
		equal(t, "the packets that left from the pod's own address", packets, 0)
	})
}

func TestAPodWithNoEgressPortsSendsNothing(t *testing.T) {
	r := newRig(t)
	r.Outside.Serve(t, 7)
	s := direct("spec:25/tcp", "a2 a3").WithEgress()
	s.Addresses, s.EgressPorts = s.Addresses[:1], s.EgressPorts[:2]
	r.Apply(s)
	r.nft(r.Outside, "inet seen", "chain in { type filter hook input priority 0; th dport 7 counter; }")
	// a2 has no address in IPv6, and a3 no ports. nftables would stop them too.
	for f, pod := range []string{"a3", "a2"} {
		r.skipNetfilter(pod)
		r.Pods[pod].From(family(f), 0).IsDropped(t, "udp", r.Outside.Addrs.At(family(f), 7))
	}
	packets, _ := r.counted(r.Outside, "inet seen")
	equal(t, "the packets that left", packets, 0)
}
