package storm_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// This file has the invariants that are seen on the network.

func within(subnets lab.Subnets, address netip.Addr) bool {
	return subnets.V4.Contains(address) || subnets.V6.Contains(address)
}

// clientOf gives a host outside the cluster that has a way to an address.
func (s *storm) clientOf(address netip.Addr) lab.Client {
	switch {
	case within(lab.LANNet, address):
		return s.LAN
	case within(lab.SecondNet, address):
		return s.dmz.Far
	}
	return s.Outside
}

func (w *workload) hasPodOn(n *lab.Node) bool {
	return slices.ContainsFunc(w.pods, func(pod *lab.Pod) bool { return pod.Node == n })
}

func (s *storm) routesAreRight(now snapshot) error {
	routes := s.Router.Routes()
	for address, names := range s.announced(now) {
		if within(lab.LANNet, address) || within(lab.SecondNet, address) {
			continue
		}
		prefix, eligible := netip.PrefixFrom(address, address.BitLen()), s.Nodes
		w, plan := s.services[names[0]], now.plans[names[0]]
		if plan.ExternalLocal && len(w.pods) > 0 {
			eligible = slices.DeleteFunc(slices.Clone(eligible), func(n *lab.Node) bool { return !w.hasPodOn(n) })
		}
		hops, want := routes[prefix], len(eligible)
		// A ranged Service has its sharers enter at one node too. It may do so on their other addresses, and while it has no pod.
		for name, other := range now.plans {
			if other.Ranged && (slices.Contains(names, name) || len(hops) == 1 && other.SharingKey != "" && other.SharingKey == plan.SharingKey) {
				want = 1
			}
		}
		if len(hops) != want || slices.ContainsFunc(hops, func(n *lab.Node) bool { return !slices.Contains(eligible, n) }) {
			return fmt.Errorf("the router sends %s of %v to %v; want %d of %v", address, names, hops, want, eligible)
		}
		delete(routes, prefix)
	}
	if len(routes) > 0 {
		return fmt.Errorf("the router has routes that nothing serves: %v", routes)
	}
	return nil
}

func together[T any](items []T, check func(T) error) error {
	faults := make([]error, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { faults[i] = check(item) })
	}
	group.Wait()
	return errors.Join(faults...)
}

// eachService checks, all at once, each address of the Services that have a plan and a ready pod.
func (s *storm) eachService(now snapshot, check func(*workload, v1beta1.LoadBalancerSpec, netip.Addr) error) error {
	return together(slices.Collect(maps.Keys(now.plans)), func(name string) error {
		w, plan := s.services[name], now.plans[name]
		if len(w.pods) == 0 {
			return nil
		}
		if len(now.shown(name)) == 0 {
			return fmt.Errorf("%s has a plan and a pod, and shows no address", name)
		}
		return together(now.shown(name), func(text string) error {
			address := netip.MustParseAddr(text)
			// With the policy Local, a node's own address serves only while the node has a pod.
			if plan.ExternalLocal && slices.ContainsFunc(s.Nodes, func(n *lab.Node) bool { return n.AddrFor(address) == address && !w.hasPodOn(n) }) {
				return nil
			}
			if err := check(w, plan, address); err != nil {
				return fmt.Errorf("%s, in mode %s: %w", name, plan.Forwarding, err)
			}
			return nil
		})
	})
}

// packetsPass holds a Ready Service to what it asks for, and any other with a plan and a pod to its last good plan.
func (s *storm) packetsPass(now snapshot) error {
	return s.eachService(now, func(w *workload, plan v1beta1.LoadBalancerSpec, address netip.Addr) error {
		targets := map[lab.Protocol]uint16{lab.TCP: w.port}
		if plan.Ranged {
			targets[lab.UDP] = plan.Listeners[len(plan.Listeners)-1].Port
		}
		if w.ports.first != 0 && now.is(w.name, v1beta1.ConditionReady) {
			targets[lab.UDP] = w.ports.first
		}
		client := s.clientOf(address)
		for protocol, port := range targets {
			switch answer, err := client.Probe(protocol, address, port); {
			case err != nil:
				return err
			case !slices.ContainsFunc(w.pods, func(pod *lab.Pod) bool { return pod.Name == answer.Pod }):
				return fmt.Errorf("%s %d is answered by %s", protocol, port, answer.Pod)
			case plan.Forwarding == v1beta1.ForwardingDirect && answer.Source.Addr() != client.AddrFor(address):
				return fmt.Errorf("%s sees the client as %s", answer.Pod, answer.Source)
			}
		}
		return nil
	})
}

func (s *storm) egressHasItsAddress(now snapshot) error {
	return s.eachService(now, func(w *workload, _ v1beta1.LoadBalancerSpec, address netip.Addr) error {
		if !w.egress || !now.is(w.name, v1beta1.ConditionReady) {
			return nil
		}
		partner := s.Outside
		if within(lab.SecondNet, address) {
			partner = s.dmz.Far
		}
		return together(slices.Concat(w.pods, w.unready), func(pod *lab.Pod) error {
			answer, err := pod.Probe(lab.TCP, partner.AddrFor(address), 25)
			if err == nil && answer.Source.Addr() != address {
				return fmt.Errorf("%s sends from %s, not %s", pod.Name, answer.Source, address)
			}
			return err
		})
	})
}

func (s *storm) oneNodeAnswers(now snapshot) error {
	var addresses []netip.Addr
	for first, count := range map[string]int{"192.0.2.200": 31, "2001:db8:1::200": 4, "2001:db8:1::210": 4} {
		for address := netip.MustParseAddr(first); count > 0; address, count = address.Next(), count-1 {
			addresses = append(addresses, address)
		}
	}
	announced := s.announced(now)
	return together(addresses, func(address netip.Addr) error {
		if nodes, want := s.Answerers(address), min(1, len(announced[address])); len(nodes) != want {
			return fmt.Errorf("%v answer for %s of %v; want %d", nodes, address, announced[address], want)
		}
		return nil
	})
}

var poolAddress = regexp.MustCompile(`\b((192\.0\.2|172\.20\.0)\.2[0-4]\d|203\.0\.113\.\d+|2001:db8:[14]::2\d\d|2001:db8:3::\d+)\b`)

// counterRow only counts. The speaker removes it once it has been idle for a while.
var counterRow = regexp.MustCompile(`\S+( \. \S+)+ counter packets \d+`)

func (s *storm) noRuleOutlives(now snapshot) error {
	var stored []string
	for name := range now.plans {
		stored = append(stored, now.stored(name)...)
	}
	for _, node := range s.Nodes {
		for _, address := range poolAddress.FindAllString(counterRow.ReplaceAllString(node.Ruleset(), ""), -1) {
			if !slices.Contains(stored, address) {
				return fmt.Errorf("%s still has rules for %s", node, address)
			}
		}
	}
	return nil
}

// countAnswers sets the mark that streamsRecover wants to see passed.
func (s *storm) countAnswers() {
	for stream := range s.streams {
		s.streams[stream] = stream.Report().Answered
	}
}

func (s *storm) streamsRecover(snapshot) error {
	for stream, before := range s.streams {
		if report := stream.Report(); report.Answered < before+10 {
			return fmt.Errorf("a stream has not recovered: %+v", report)
		}
	}
	return nil
}

// call is a TCP connection in direct mode, and what its pod first said of it.
type call struct {
	*lab.Flow
	first lab.Answer
}

// placeCalls opens a connection to each address of a direct Service, up to a few in all.
func (s *storm) placeCalls(w *workload, now snapshot) {
	const most = 8
	if now.plans[w.name].Forwarding != v1beta1.ForwardingDirect || len(w.pods) == 0 || len(w.calls) >= most || s.released {
		return
	}
	for _, text := range w.addresses {
		address := netip.MustParseAddr(text)
		flow := s.clientOf(address).From(1+len(w.calls)).Dial(lab.TCP, address, w.port)
		first, err := flow.Ask()
		if err != nil {
			s.t.Fatalf("%s: %v", w.name, err)
		}
		w.calls = append(w.calls, call{flow, first})
	}
}

// hangUp ends the calls to a pod, or all for nil.
func (w *workload) hangUp(pod *lab.Pod) {
	w.calls = slices.DeleteFunc(w.calls, func(c call) bool {
		ends := pod == nil || c.first.Pod == pod.Name
		if ends {
			c.Close()
		}
		return ends
	})
}

// directConnectionsLast cannot ask those of a Service with no ready pod, whose address is not announced. They wait for one.
func (s *storm) directConnectionsLast(snapshot) error {
	return together(slices.Collect(maps.Values(s.services)), func(w *workload) error {
		if len(w.pods) == 0 {
			return nil
		}
		return together(w.calls, func(c call) error {
			if answer, err := c.AskUntil(time.Now().Add(lab.Patience)); err != nil || answer != c.first {
				return fmt.Errorf("%s to %s of %s had %+v, and now %+v, %w", c.LocalAddr(), c.RemoteAddr(), w.name, c.first, answer, err)
			}
			return nil
		})
	})
}
