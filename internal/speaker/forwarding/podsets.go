package forwarding

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// defaultAffinity is for a Service that keeps each client to one pod, and gives no timeout.
const defaultAffinity = 30 * time.Minute

// podSets makes the PodSets of one Service in one family.
type podSets struct {
	plan   *balancer.Plan
	node   *node
	all    endpoints
	direct bool
	// owners has the pod of each StatefulSet ordinal, and ordinals their order.
	owners   map[int]endpoint
	ordinals []int
	// common is what all the sets have alike.
	common dataplane.PodSet

	made   []*dataplane.PodSet
	byName map[string]*dataplane.PodSet
	listed map[setListener]bool
}

type setListener struct {
	set  *dataplane.PodSet
	span ports.Span
}

func newPodSets(plan *balancer.Plan, all endpoints, ipv6, direct bool, n *node) *podSets {
	p := &podSets{
		plan: plan, node: n, all: all, direct: direct, owners: map[int]endpoint{},
		common: dataplane.PodSet{IPv6: ipv6, Direct: direct, Ranged: plan.Ranged},
		byName: map[string]*dataplane.PodSet{}, listed: map[setListener]bool{},
	}
	if plan.ByClient() {
		p.common.Affinity = cmp.Or(time.Duration(plan.AffinitySeconds)*time.Second, defaultAffinity)
	}
	byOrdinal := plan.AddressPerPod || slices.ContainsFunc(plan.Listeners, func(l ports.Listener) bool { return l.PerPod > 0 })
	for _, e := range all.list {
		if e.Node == n.name && !e.hostNetwork && !e.external {
			p.common.LocalPods = append(p.common.LocalPods, e.IP)
		}
		if ordinal, ok := e.Ordinal(); ok && byOrdinal && !p.owners[ordinal].Ready {
			p.owners[ordinal] = e
		}
	}
	p.ordinals = slices.Sorted(maps.Keys(p.owners))
	for _, l := range plan.Listeners {
		if !l.InSpec || !all.named[l.Name].varies {
			continue
		}
		if p.common.PodPorts == nil {
			p.common.PodPorts = map[string]map[netip.Addr]uint16{}
		}
		p.common.PodPorts[l.Name] = map[netip.Addr]uint16{}
		for _, e := range all.list {
			p.common.PodPorts[l.Name][e.IP] = e.port(l.Name)
		}
	}
	return p
}

// share is a listener, or one pod's slice of it, with the endpoints that can serve it.
type share struct {
	ports.Listener
	// name tells these endpoints from the Service's other sets of them. It is empty for all of them.
	name      string
	isSlice   bool
	endpoints []endpoint
}

func (p *podSets) shares(l ports.Listener, a *serviceAddress) (out []share) {
	s := share{Listener: l, endpoints: p.all.list}
	narrow := func(name string, fits func(endpoint) bool) {
		if fitting := only(p.all.list, fits); len(fitting) < len(p.all.list) {
			s.name, s.endpoints = name, fitting
		}
	}
	// A hostNetwork pod behind every port would open all of its node's.
	everyPort := l.Len() == math.MaxUint16
	if port := p.all.named[l.Name]; everyPort {
		narrow("pods", func(e endpoint) bool { return !e.hostNetwork })
	} else if l.InSpec {
		if s.Target = cmp.Or(port.number, l.Target); !port.inAll {
			narrow("port "+l.Name, func(e endpoint) bool { return port.slices > 0 && e.port(l.Name) != 0 })
		}
	}
	suffix := ""
	if a.kind == nodePortAddress {
		suffix = " node ports"
	}
	if p.plan.AddressPerPod && a.kind != clusterIP {
		owner, known := p.owners[a.Ordinal]
		_, fits := slices.BinarySearchFunc(s.endpoints, owner, byAddress)
		if s.name, s.endpoints = s.name+" pod "+strconv.Itoa(a.Ordinal), nil; known && fits {
			s.endpoints = []endpoint{owner}
		}
		return []share{s}
	}
	if l.PerPod == 0 {
		s.name += suffix
		return []share{s}
	}
	for _, ordinal := range p.ordinals {
		slice, ok := l.Slice(ordinal)
		if !ok {
			break
		}
		if owner := p.owners[ordinal]; !owner.hostNetwork || !everyPort {
			out = append(out, share{slice, s.name + " slice " + strconv.Itoa(ordinal) + suffix, true, []endpoint{owner}})
		}
	}
	return out
}

// of finds or makes the set for a share. A ClusterIP uses the outside address's, so that a client has the
// same pod on both.
func (p *podSets) of(s share, localOnly bool) *dataplane.PodSet {
	if localOnly {
		s.name += " local"
	}
	set := p.byName[s.name]
	if set == nil {
		set = new(p.common)
		if set.Name, set.Slice = s.name, s.isSlice; s.isSlice {
			set.Ranged, set.Affinity = false, 0
		}
		p.choose(set, s.endpoints, localOnly)
		p.byName[s.name], p.made = set, append(p.made, set)
	}
	if key := (setListener{set, s.Span}); !p.listed[key] {
		p.listed[key], set.Listeners = true, append(set.Listeners, s.Listener)
	}
	return set
}

// choose fills in a set's endpoints, and says who gets new clients: the ready pods, or else those that are draining.
func (p *podSets) choose(set *dataplane.PodSet, candidates []endpoint, localOnly bool) {
	if localOnly {
		candidates = only(candidates, func(e endpoint) bool { return e.Node == p.node.name })
	}
	// If all that serve seem dead, it may be this node that is cut off, and only from their speakers.
	anyAlive := slices.ContainsFunc(candidates, func(e endpoint) bool { return e.Usable() && !p.node.lost[e.Node] })
	isLost := func(e endpoint) bool { return anyAlive && p.node.lost[e.Node] }
	chosen := only(candidates, func(e endpoint) bool { return e.Ready && !e.Terminating && !isLost(e) })
	if len(chosen) == 0 {
		chosen = only(candidates, func(e endpoint) bool { return e.Usable() && !isLost(e) })
	} else if !localOnly && !p.plan.ECMP { // With ecmp a client's flows enter at several nodes, which must all pick the same pod.
		chosen, set.Hinted = preferred(chosen, p.node)
	}
	set.Endpoints = make([]dataplane.Endpoint, len(candidates))
	for i, e := range candidates {
		_, isChosen := slices.BinarySearchFunc(chosen, e, byAddress)
		set.Endpoints[i] = dataplane.Endpoint{
			IP: e.IP, Node: e.Node, Serving: e.Usable() && !isLost(e), Chosen: isChosen,
			Lost: isLost(e), Displaced: isLost(e) && e.Ready && !e.Terminating, Usable: e.Usable(),
		}
	}
}
