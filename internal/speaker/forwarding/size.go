package forwarding

import (
	"cmp"
	"net/netip"
	"slices"
	"sort"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// size estimates, from above, the entries that a Service takes in a node's rules in one family. The controller
// bounds what its own fields take, but cannot refuse a pod. So a Service uses only the pods that fit in
// cluster.MaxEntries. This goes by nothing that is particular to one node, because all must use the same pods.
type size struct {
	limit int
	// fixed does not depend on the pods.
	fixed int
	// identity is what a pod takes that sends from the Service's address.
	identity int
	// slices is what each ordinal's slices of the ranges take, and is nil without ports-per-pod.
	slices []sliceSize
	// podSets counts the sets of pods that may differ by listener, and copies is 2 if each has a local one too.
	podSets, copies int
	// podPorts counts the ports whose number differs by pod.
	podPorts int
	hashed   bool
}

// sliceSize is what slices take on every node, and what on a node that gives their pod an identity.
type sliceSize struct{ everywhere, identity int }

func sizeOf(plan *balancer.Plan, ips []netip.Addr, named map[string]namedPort) size {
	s := size{limit: cluster.MaxEntries, podSets: 1, copies: 1, hashed: plan.ByClient()}
	if plan.ExternalLocal || plan.InternalLocal {
		s.copies = 2
	}
	ipv4 := len(slices.DeleteFunc(slices.Clone(ips), netip.Addr.Is6))
	addresses := max(ipv4, len(ips)-ipv4)
	if addresses < len(ips) {
		s.limit /= 2
	}
	// What an address and a pod take for themselves, and what a protocol's first range does.
	const perAddress, perPod, firstRange = 16, 4, 3
	ranged := map[ports.Protocol]bool{}
	listeners, single, shifted := 0, 0, 0
	for _, l := range listenersOn(exclusiveAddress, plan) {
		if l.Len() == 1 {
			single++
		} else if l.Target != l.First || l.SameTarget || plan.Delivery == v1beta1.DeliveryNodePorts {
			shifted += l.Len()
		}
		switch port := named[l.Name]; {
		case l.InSpec:
			if listeners++; port.slices > 0 && !port.inAll {
				s.podSets++
			}
			if port.varies {
				s.podPorts++
			}
		case l.PerPod > 0:
			s.addSlices(l, addresses)
		case l.Len() > 1 && !ranged[l.Protocol]:
			listeners, ranged[l.Protocol] = listeners+firstRange, true
		default:
			listeners += cluster.CountBlocks(l.Range)
		}
	}
	s.fixed = addresses*(perAddress+listeners) + s.copies*(single+shifted) + shifted
	for range plan.Ordinals() { // Each has a set of its own.
		s.slices = append(s.slices, sliceSize{everywhere: s.podSets * (s.copies*(single+shifted) + shifted)})
	}
	if plan.Direct() || plan.Ranged || plan.AddressPerPod {
		s.identity = perPod + listeners + single
	}
	return s
}

func (s *size) addSlices(l ports.Listener, addresses int) {
	for ordinal := range min(l.Slices(), MaxEndpoints) {
		if ordinal == len(s.slices) {
			s.slices = append(s.slices, sliceSize{})
		}
		slice, _ := l.Slice(ordinal)
		s.slices[ordinal].everywhere += addresses * cluster.CountBlocks(slice.Range)
		s.slices[ordinal].identity += 2 * cluster.CountBlocks(balancer.Moved(slice.Span, slice.Target).Range)
	}
}

// with is the size with these endpoints.
func (s size) with(all []endpoint) int {
	type load struct{ pods, identities int }
	var owners, slicesSize int
	var busiest load
	byNode := map[string]load{}
	for _, e := range all {
		identity := s.identity
		if ordinal, ok := e.Ordinal(); ok && ordinal < len(s.slices) {
			owners, slicesSize, identity = owners+1, slicesSize+s.slices[ordinal].everywhere, identity+s.slices[ordinal].identity
		}
		if e.Node != "" {
			node := load{byNode[e.Node].pods + 1, byNode[e.Node].identities + identity}
			byNode[e.Node], busiest = node, load{max(busiest.pods, node.pods), max(busiest.identities, node.identities)}
		}
	}
	pods, onOneNode := len(all), busiest.pods
	podSet := func(pods int) int {
		switch {
		case pods <= 1:
			return 6 + onOneNode
		case s.hashed:
			return pods + onOneNode + dataplane.HashBuckets + 6
		}
		return pods + onOneNode + dataplane.RandomBuckets(pods) + 6
	}
	total := s.fixed + s.podSets*(podSet(pods)+(s.copies-1)*podSet(onOneNode)) + s.podPorts*s.copies*pods
	total += slicesSize + owners*s.copies*(7+onOneNode)
	return total + busiest.identities
}

// fit gives as many of the endpoints as the limit allows, and at least one. Those that serve go
// first, and the nodes take turns.
func (s size) fit(all []endpoint) []endpoint {
	if len(all) <= 1 {
		return all
	}
	// Pods get some room even where the ports fill the limit, or pass it in a plan stored before there was one.
	limit := max(s.limit, s.with(all[:1])+s.limit/8)
	if s.with(all) <= limit {
		return all
	}
	ranks, turns := make(map[netip.Addr]int, len(all)), map[string]int{}
	for _, e := range all {
		switch {
		case s.slices != nil:
			ranks[e.IP], _ = e.Ordinal()
		case e.Usable():
			turns[e.Node]++
			ranks[e.IP] = turns[e.Node]
		default:
			ranks[e.IP] = len(all)
		}
	}
	slices.SortFunc(all, func(a, b endpoint) int { return cmp.Or(cmp.Compare(ranks[a.IP], ranks[b.IP]), byAddress(a, b)) })
	fitting := all[:max(1, sort.Search(len(all), func(i int) bool { return s.with(all[:i+1]) > limit }))]
	slices.SortFunc(fitting, byAddress)
	return fitting
}
