package nftables

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// serviceElements is what all of a Service's addresses share: its pods, their ports, and its sources.
func (t *tables) serviceElements(name string, s *dataplane.Service) (out []ruleset.Element) {
	for _, set := range s.PodSets {
		if id := t.numberOf(name, set); len(set.Endpoints) > 0 {
			out = appendSourcePorts(appendTargets(appendPods(out, id, set), id, set), id, set)
		}
	}
	if s.Sources == nil {
		return out
	}
	for _, prefix := range s.Sources.Prefixes() {
		if slices.ContainsFunc(s.Addresses, func(addr netip.Addr) bool { return addr.Is6() == prefix.Addr().Is6() }) {
			out = append(out, ruleset.Sources(ruleset.SourceList(t.numbers.service(name)), prefix)...)
		}
	}
	return out
}

func appendPods(out []ruleset.Element, id ruleset.PodSet, set *dataplane.PodSet) []ruleset.Element {
	var chosen []netip.Addr
	for _, e := range set.Endpoints {
		if e.Serving {
			out = append(out, ruleset.Member(id, e.IP))
		}
		if e.Chosen {
			chosen = append(chosen, e.IP)
		}
	}
	for _, pod := range set.LocalPods {
		out = append(out, ruleset.Near(id, pod))
	}
	first, owners := 0, []int{0}
	switch {
	case len(chosen) == 0:
		return out
	case len(chosen) == 1:
	case set.Affinity > 0:
		owners = rendezvous(chosen)
	default:
		out, owners = append(out, ruleset.Spread(id, chosen[0])), make([]int, dataplane.RandomBuckets(len(chosen)))
		first = ruleset.FirstRandomBucket(len(owners))
		for i := range owners {
			owners[i] = i % len(chosen)
		}
	}
	// The pod with the most buckets is the default, and needs none listed.
	counts := make([]int, len(chosen))
	for _, owner := range owners {
		counts[owner]++
	}
	biggest := slices.Index(counts, slices.Max(counts))
	for bucket, owner := range owners {
		if owner != biggest {
			out = append(out, ruleset.Bucket(id, first+bucket, chosen[owner]))
		}
	}
	return append(out, ruleset.Serving(id, chosen[0]), ruleset.Default(id, chosen[biggest]))
}

// rendezvous gives each bucket to the pod that scores highest for it. The result depends on the
// pods alone, so it is the same on every node, and a pod that comes or goes moves only its own buckets.
func rendezvous(pods []netip.Addr) []int {
	owners, best := make([]int, dataplane.HashBuckets), make([]uint64, dataplane.HashBuckets)
	for i, pod := range pods {
		seed := hash(string(pod.AsSlice()))
		for bucket := range owners {
			if score := mix(seed + uint64(bucket)*0x9e3779b97f4a7c15); score >= best[bucket] {
				owners[bucket], best[bucket] = i, score
			}
		}
	}
	return owners
}

func isShiftedRange(l ports.Listener) bool { return l.Len() > 1 && l.Target != l.First }

type protocolPort struct {
	protocol ports.Protocol
	port     uint16
}

// appendTargets lists the ports whose number changes.
func appendTargets(out []ruleset.Element, id ruleset.PodSet, set *dataplane.PodSet) []ruleset.Element {
	anyPod := set.Endpoints[0].IP
	seen, shifting := map[protocolPort]bool{}, map[ports.Protocol]bool{}
	for _, l := range set.Listeners {
		varies := l.InSpec && set.PodPorts[l.Name] != nil
		for offset := 0; offset < l.Len() && (l.Len() == 1 || isShiftedRange(l)); offset++ {
			port := l.First + uint16(offset)
			overlapped, podPort := seen[protocolPort{l.Protocol, port}], set.Port(l, anyPod, port)
			if seen[protocolPort{l.Protocol, port}] = true; overlapped || podPort == port && !varies {
				continue
			}
			if out = append(out, ruleset.Target(anyPod, id, l.Protocol, port, podPort)); !shifting[l.Protocol] {
				out, shifting[l.Protocol] = append(out, ruleset.Shifting(anyPod, id, l.Protocol)), true
			}
			for i := 0; varies && i < len(set.Endpoints); i++ {
				pod := set.Endpoints[i].IP
				out = append(out, ruleset.PodTarget(id, pod, l.Protocol, port, set.Port(l, pod, port)))
			}
		}
	}
	return out
}

// appendSourcePorts lists the way back for the shifted ranges. Where two lead to one port the first counts.
func appendSourcePorts(out []ruleset.Element, id ruleset.PodSet, set *dataplane.PodSet) []ruleset.Element {
	if !set.Identity || id&ruleset.Direct != 0 || !slices.ContainsFunc(set.Listeners, isShiftedRange) {
		return out
	}
	var taken ports.Set
	for _, l := range set.Listeners {
		if l.Len() == 1 || l.Protocol == ports.All {
			continue
		}
		onPod := ports.NewSet(balancer.Moved(l.Span, l.Target))
		for _, free := range onPod.Subtract(taken).Spans() {
			for podPort := int(free.First); podPort <= int(free.Last) && isShiftedRange(l); podPort++ {
				out = append(out, ruleset.RangeSourcePort(set.Endpoints[0].IP, id, l.Protocol, uint16(podPort), l.First+(uint16(podPort)-l.Target)))
			}
		}
		taken = taken.Union(onPod)
	}
	return out
}
