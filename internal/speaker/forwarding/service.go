package forwarding

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Service is what one node needs to know to forward one Service. Nothing that it points to may be changed.
type Service struct {
	Plan   *balancer.Plan
	Slices []*cluster.Slice
	// NodeAddresses are this node's addresses to serve on, when the delivery is NodeAddresses.
	// They are empty on a node that the pool does not select.
	NodeAddresses []netip.Addr
	// Announcing is true while this node is where outside traffic enters, or is about to be: the
	// layer 2 winner, or the BGP node with the best path. It is false on a node that stands by.
	Announcing bool
	// Entries has the addresses whose traffic enters at another node.
	Entries map[netip.Addr]Entry
}

// Entry is another node that announces an address.
type Entry struct {
	Node string
	// OnlyThere is true if this node has neither a link on the address's subnet nor a BGP session that carries it.
	OnlyThere bool
}

func (s *Service) hasEndpoint(matches func(cluster.Endpoint) bool) bool {
	return slices.ContainsFunc(s.Slices, func(slice *cluster.Slice) bool { return slices.ContainsFunc(slice.Endpoints, matches) })
}

// usesAddressOf reports whether the Service is served on one of the node's own addresses.
func (s *Service) usesAddressOf(n *node) bool {
	return len(s.NodeAddresses) > 0 || !s.Plan.Proxied() &&
		(s.Plan.Delivery == v1beta1.DeliveryNodePorts || s.Plan.Announced() && slices.ContainsFunc(s.Plan.IPs(), n.isOwn))
}

// resolved is what this node would do for a Service if there were no other. A change makes a new one.
type resolved struct {
	Service
	name      string
	state     *dataplane.Service
	addresses []*serviceAddress
	// conflicts are the listeners' ports that the host has bound.
	conflicts ports.Set
	// A Service that is too large uses only some of its endpoints.
	usedEndpoints, listedEndpoints int
}

func olderFirst(a, b *resolved) int {
	return cmp.Or(a.Plan.Service.Created.Compare(b.Plan.Service.Created), cmp.Compare(a.name, b.name))
}

// claimed lists the addresses that the Service wants ports of: its own, and those of local pods that may send from them.
func (s *resolved) claimed(n *node) []netip.Addr {
	addrs := slices.Clone(s.state.Addresses)
	for _, set := range s.state.PodSets {
		for _, e := range set.Endpoints {
			if set.Identity && e.Node == n.name {
				addrs = append(addrs, e.IP)
			}
		}
	}
	return addrs
}

type addressKind uint8

const (
	// exclusiveAddress is the Services' alone: from a pool, or passed through by a cloud.
	exclusiveAddress addressKind = iota
	// occupiedAddress is announced too, but a host has it as well, and keeps all other ports.
	occupiedAddress
	nodeAddress
	nodePortAddress
	clusterIP
)

// serviceAddress is one address on which a Service is served.
type serviceAddress struct {
	balancer.Address
	kind   addressKind
	routes []dataplane.Route
	// identity is true if the pods may send from this address.
	identity bool
	// anyServing is true if some pod of the address's family serves.
	anyServing bool
}

func resolveService(name string, service Service, n *node) *resolved {
	key := service.Plan.Service.Key
	s := &resolved{Service: service, name: name, state: &dataplane.Service{Namespace: key.Namespace, Name: key.Name, Announcing: service.Announcing}}
	s.state.FallsBack = s.Plan.ForwardingDefaulted
	s.listAddresses(n)
	for _, ipv6 := range []bool{false, true} {
		addresses := slices.DeleteFunc(slices.Clone(s.addresses), func(a *serviceAddress) bool { return a.IP.Is6() != ipv6 })
		var sets *podSets
		for _, a := range addresses {
			if s.Plan.Proxied() && a.kind == exclusiveAddress {
				s.leaveToProxy(a)
				continue
			}
			first := sets == nil
			if first {
				sets = s.podSetsFor(addresses, n)
			}
			// A pod can send from one address only, and a ClusterIP comes last.
			a.identity = (first || s.Plan.AddressPerPod) && a.kind != clusterIP && s.Plan.GivesIdentity(sets.direct)
			s.route(a, sets, n)
		}
		if sets != nil {
			s.state.PodSets = append(s.state.PodSets, sets.made...)
		}
	}
	return s
}

func (s *resolved) listAddresses(n *node) {
	addPlanned := func(kind addressKind, a balancer.Address) {
		if a.IP = a.IP.Unmap().WithZone(""); a.IP.IsGlobalUnicast() && !slices.Contains(s.state.Addresses, a.IP) {
			s.addresses, s.state.Addresses = append(s.addresses, &serviceAddress{Address: a, kind: kind}), append(s.state.Addresses, a.IP)
		}
	}
	add := func(kind addressKind, ips ...netip.Addr) {
		for _, ip := range ips {
			addPlanned(kind, balancer.Address{IP: ip})
		}
	}
	switch plan := s.Plan; plan.Delivery {
	case v1beta1.DeliveryAnnounced, v1beta1.DeliveryPassthrough:
		for _, address := range plan.Addresses {
			if occupied := plan.Announced() && (address.Occupied || n.isHost(address.IP)); !occupied {
				addPlanned(exclusiveAddress, address)
			} else if !plan.Proxied() {
				addPlanned(occupiedAddress, address)
			}
		}
	case v1beta1.DeliveryNodeAddresses:
		add(nodeAddress, s.NodeAddresses...)
	case v1beta1.DeliveryNodePorts:
		if !plan.Proxied() {
			add(nodePortAddress, n.ownAddresses()...)
		}
	}
	// On node ports the source may be the cloud's balancer, and its firewall has the ranges.
	if len(s.addresses) > 0 && !s.Plan.Proxied() && s.Plan.Delivery != v1beta1.DeliveryNodePorts {
		s.state.Sources = setOf(s.Plan.SourceRanges)
	}
	if s.Plan.Ranged {
		// spec.ports too: a client must meet the same pod there as on the ranges.
		add(clusterIP, s.Plan.ClusterIPs...)
	}
}

// leaveToProxy goes by no endpoints: Cilium's Gateway has none.
func (s *resolved) leaveToProxy(a *serviceAddress) {
	for _, l := range listenersOn(a.kind, s.Plan) {
		if l.Len() == 1 {
			a.routes = append(a.routes, dataplane.Route{Listener: l, Address: a.IP, Service: s.name})
		}
	}
}

func (s *resolved) podSetsFor(addresses []*serviceAddress, n *node) *podSets {
	ipv6, exclusive := addresses[0].IP.Is6(), 0
	for _, a := range addresses {
		if a.kind == exclusiveAddress {
			exclusive++
		}
	}
	all, listed := endpointsOf(s.Slices, ipv6, n)
	all.list = sizeOf(s.Plan, s.state.Addresses, all.named).fit(all.list)
	s.usedEndpoints, s.listedEndpoints = s.usedEndpoints+len(all.list), s.listedEndpoints+listed
	// Direct replies need one address to come from, and a pod on a node that rewrites its source.
	direct := s.Plan.Direct() && addresses[0].kind == exclusiveAddress && (exclusive == 1 || exclusive > 1 && s.Plan.AddressPerPod) && !slices.ContainsFunc(all.list, func(e endpoint) bool { return e.hostNetwork || e.external })
	return newPodSets(s.Plan, all, ipv6, direct, n)
}

func (s *resolved) route(a *serviceAddress, sets *podSets, n *node) {
	a.anyServing = slices.ContainsFunc(sets.all.list, endpoint.Usable)
	local := s.Plan.ExternalLocal
	if a.kind == clusterIP {
		local = s.Plan.InternalLocal
	}
	for _, l := range listenersOn(a.kind, s.Plan) {
		for _, share := range sets.shares(l, a) {
			r := dataplane.Route{
				Listener: share.Listener, Address: a.IP, Service: s.name, Pods: sets.of(share, local),
				Restricted: s.state.Sources != nil && a.kind != clusterIP, Direct: sets.direct && a.kind == exclusiveAddress,
			}
			if r.Pods.Identity = r.Pods.Identity || a.identity; local && (a.kind == exclusiveAddress || a.kind == occupiedAddress) {
				r.Inside = sets.of(share, false)
			}
			if a.kind == nodeAddress || a.kind == nodePortAddress || a.kind == occupiedAddress && n.isOwn(a.IP) {
				a.routes = append(a.routes, s.around(n.boundOn(a.IP, r.Span), r)...)
			} else {
				a.routes = append(a.routes, r)
			}
		}
	}
}

// around cuts out of a route the ports that the host has bound.
func (s *resolved) around(bound []uint16, r dataplane.Route) (parts []dataplane.Route) {
	next := int(r.First)
	keepUpTo := func(last int) {
		if next <= last {
			part := r
			part.Listener = partOf(r.Listener, next, last)
			parts = append(parts, part)
		}
	}
	var conflicts []ports.Span
	_, isEndpoint := r.Pods.Endpoint(r.Address)
	for _, port := range bound {
		keepUpTo(int(port) - 1)
		next = int(port) + 1
		// A hostNetwork pod's own socket is where the port leads anyway.
		if !isEndpoint || r.Pods.Port(r.Listener, r.Address, port) != port {
			conflicts = append(conflicts, ports.Span{Protocol: r.Protocol, Range: ports.Range{First: port, Last: port}})
		}
	}
	if keepUpTo(int(r.Last)); len(conflicts) > 0 {
		s.conflicts = s.conflicts.Union(ports.NewSet(conflicts...))
	}
	return parts
}
