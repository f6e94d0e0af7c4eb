package decide

import (
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

const unranked = -1

// service is one LoadBalancer with its endpoints, and what this node has made of it.
type service struct {
	balancer.Stored
	announced []balancer.Address
	slices    cluster.Slices

	// sets has one entry, but for a Service with an address for each pod.
	sets []addressSet

	// Set in rules.go: what the kernel should have, and what it last took. Either may be nil.
	wanted, applied *forwarding.Service

	// Set in roles.go. The time is when this node began to wait for another to confirm the generation.
	role             v1beta1.Role
	unconfirmedSince time.Time
}

// addressSet is the addresses of a Service that have one winner: both families', or one pod's.
type addressSet struct {
	addresses []balancer.Address

	// Set in elections.go. bgpReporter is the best-ranked node to which the status gives a BGP role.
	// via is another node at which the traffic enters, where this one may have to reply through it.
	result
	bgpReporter, via string

	// Set in roles.go. covering is true on a BGP standby that gets the traffic, since the active node sends no route.
	// The time is when this node began to wait for another to report a BGP role.
	covering    bool
	vacantSince time.Time
}

// result is what this node keeps of a Service's elections.
type result struct {
	// layer2Winner is empty when nobody answers. standsIn is true when this node answers on its behalf.
	layer2Winner        string
	standsIn            bool
	layer2Rank, bgpRank int
	// bgpFirst is the best-ranked of the nodes that are eligible for BGP, if there is one.
	bgpFirst string
	// oneEntry is true when only that one is to get traffic.
	oneEntry bool
	// provisional is true while the layer 2 winner only replaces a suspect. That is not reported, so a false alarm writes nothing.
	provisional bool
}

func (r result) routed() bool { return r.bgpFirst != "" }

// isEntry reports whether outside traffic enters at this node.
func (s *addressSet) isEntry() bool {
	return s.layer2Rank == 0 || s.bgpRank == 0 || s.bgpRank > 0 && (!s.oneEntry || s.covering)
}

// among reports whether a role's list has one of the addresses.
func (s *addressSet) among(list []string) bool {
	return len(list) > 0 && slices.ContainsFunc(s.addresses, func(a balancer.Address) bool { return slices.Contains(list, a.IP.String()) })
}

// divide sorts the addresses into sets, and keeps what is known of those that there were.
func (s *service) divide() {
	count := max(1, s.Ordinals())
	for s.sets = s.sets[:min(count, len(s.sets))]; len(s.sets) < count; {
		s.sets = append(s.sets, addressSet{result: result{layer2Rank: unranked, bgpRank: unranked}})
	}
	s.sets[0].addresses = s.announced
	for i := range s.Ordinals() {
		s.sets[i].addresses = slices.DeleteFunc(slices.Clone(s.announced), func(a balancer.Address) bool { return a.Ordinal != i })
	}
}

// recorded is the role that the status gives a node.
func (s *service) recorded(node string) v1beta1.Role {
	for _, entry := range s.Status.Nodes {
		if entry.Node == node {
			return entry.Role
		}
	}
	return v1beta1.Role{}
}

func (s *service) confirmed() bool { return s.Status.ProgrammedGeneration >= s.Generation }

// services has every LoadBalancer, by name and by announced address.
type services struct {
	byName    map[string]*service
	on        map[netip.Addr][]*service
	endpoints cluster.Endpoints
	// gateways counts the addresses for which pools name each gateway.
	gateways map[netip.Addr]int
	// touched names those whose health check or role may have changed.
	touched map[string]bool
}

func newServices() *services {
	return &services{byName: map[string]*service{}, on: map[netip.Addr][]*service{}, gateways: map[netip.Addr]int{}, touched: map[string]bool{}}
}

// set takes a LoadBalancer, or nil. If the plan has changed, it returns the addresses of the old one.
func (all *services) set(name string, stored *balancer.Stored) (before []balancer.Address) {
	s := all.byName[name]
	switch {
	case s == nil:
		s = &service{slices: all.endpoints.Of(balancer.ServiceOf(name))}
	case stored != nil && stored.UID == s.UID && stored.Generation == s.Generation:
		s.Status = stored.Status
		return nil
	}
	before, all.touched[name] = s.announced, true
	for _, address := range before {
		all.countGateway(address, -1)
		if all.on[address.IP] = slices.DeleteFunc(all.on[address.IP], func(other *service) bool { return other == s }); len(all.on[address.IP]) == 0 {
			delete(all.on, address.IP)
		}
	}
	if delete(all.byName, name); stored != nil {
		all.byName[name], s.Stored, s.announced = s, *stored, election.ServiceOf(stored, nil).Addresses
		s.divide()
		for _, address := range s.announced {
			all.countGateway(address, +1)
			all.on[address.IP] = append(all.on[address.IP], s)
		}
	}
	return before
}

func (all *services) countGateway(address balancer.Address, step int) {
	if all.gateways[address.Gateway] += step; all.gateways[address.Gateway] == 0 || !address.Gateway.IsValid() {
		delete(all.gateways, address.Gateway)
	}
}

// setSlice takes an EndpointSlice, or nil, and adds the LoadBalancers that it concerns to changed.
func (all *services) setSlice(key types.NamespacedName, slice *cluster.Slice, changed map[string]bool) {
	all.endpoints.Set(key, slice, func(service types.NamespacedName) {
		if s := all.byName[balancer.NameOf(service)]; s != nil {
			s.slices, changed[s.Name] = all.endpoints.Of(service), true
		}
	})
}

// sharers lists the Services that have one winner with this one, itself included: those on its addresses
// and, through a Service's two families, on the addresses tied to them.
func (all *services) sharers(name string) (found []*service) {
	if s := all.byName[name]; s != nil {
		found = append(found, s)
	}
	var seen []netip.Addr
	for i := 0; i < len(found); i++ {
		for _, address := range found[i].announced {
			if slices.Contains(seen, address.IP) {
				continue
			}
			seen = append(seen, address.IP)
			for _, other := range all.on[address.IP] {
				if !slices.Contains(found, other) {
					found = append(found, other)
				}
			}
		}
	}
	return found
}

// pinnedTo names the ranged LoadBalancers whose address stays at a node.
func (all *services) pinnedTo(node string) (names []string) {
	for name, s := range all.byName {
		if s.Ranged && !s.AddressPerPod && s.Status.Node == node {
			names = append(names, name)
		}
	}
	return names
}

// unpin moves a node's pins to where the API server says that they are.
func (all *services) unpin(node string, pins map[string]string) {
	for name, pin := range pins {
		if s := all.byName[name]; s != nil && s.Status.Node == node {
			s.Status.Node = pin
		}
	}
}

func (all *services) touchAll() {
	for name := range all.byName {
		all.touched[name] = true
	}
}
