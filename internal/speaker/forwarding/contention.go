package forwarding

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// enrol adds a Service to a list that has the oldest first, and withdraw takes it out.
func enrol(list []*resolved, s *resolved) []*resolved {
	if i, found := slices.BinarySearchFunc(list, s, olderFirst); !found {
		return slices.Insert(list, i, s)
	}
	return list
}

func withdraw(list []*resolved, s *resolved) []*resolved {
	if i, found := slices.BinarySearchFunc(list, s, olderFirst); found {
		return slices.Delete(list, i, i+1)
	}
	return list
}

// resolveAddress gives each port of an address to the oldest Service that wants it. It is nil if none is served there.
func resolveAddress(ip netip.Addr, claimants []*resolved, n *node) *dataplane.Address {
	var served, occupied bool
	var address dataplane.Address
	var table routeTable
	for _, s := range claimants {
		i := slices.Index(s.state.Addresses, ip)
		if i < 0 {
			continue
		}
		a, plan := s.addresses[i], s.Plan
		served, occupied = true, occupied || a.kind == occupiedAddress
		address.Exclusive = address.Exclusive || a.kind == exclusiveAddress
		address.Virtual = address.Virtual || plan.Announced() && !n.onLinks[ip]
		if a.kind == exclusiveAddress && len(plan.HealthCheckSources) > 0 && address.HealthChecks[plan.HealthCheckPort] == nil {
			if address.HealthChecks == nil {
				address.HealthChecks = map[uint16]*netipx.IPSet{}
			}
			address.HealthChecks[plan.HealthCheckPort] = setOf(plan.HealthCheckSources)
		}
		if a.kind == exclusiveAddress {
			s.describeWayOut(&address, a.Address)
		}
		for _, r := range a.routes {
			table.claim(r, true)
		}
	}
	if !served {
		return nil
	}
	address.Exclusive = address.Exclusive && !occupied
	address.Virtual, address.Routes = address.Virtual && address.Exclusive, table.inUse()
	return &address
}

// describeWayOut adds how packets from one of the Service's addresses leave.
func (s *resolved) describeWayOut(address *dataplane.Address, planned balancer.Address) {
	entry := s.Entries[planned.IP]
	address.Announcer, address.Gateway = cmp.Or(address.Announcer, entry.Node), cmp.Or(address.Gateway, planned.Gateway)
	address.Guarded = address.Guarded || planned.ReplyViaAnnouncer
	address.ReplyViaAnnouncer = address.ReplyViaAnnouncer || entry.Node != "" && (entry.OnlyThere || planned.ReplyViaAnnouncer)
	for _, own := range s.Plan.EgressPorts {
		address.Egress = append(address.Egress, dataplane.EgressPorts{Service: s.name, Node: own.Node, Range: own.Range})
	}
}

// resolvePod gives each port of a pod the address of the oldest Service that leads to it. It is nil for an
// address that is no local pod's.
func resolvePod(ip netip.Addr, claimants []*resolved, withEgress map[string][]*resolved, n *node) *dataplane.Pod {
	local := n.podAt(ip)
	if local == nil {
		return nil
	}
	pod := &dataplane.Pod{Egress: egressOf(ip, withEgress, n)}
	var table routeTable
	for s, a := range identityAddresses(claimants, ip.Is6()) {
		if pod.Egress != nil && pod.Egress.Service != s.name && pod.Egress.Address != a.IP {
			continue // All that the pod sends first must leave from the one address.
		}
		for _, r := range a.routes {
			e, ok := r.Pods.Endpoint(ip)
			// Whoever may write an EndpointSlice can name any address in it, so only a real Pod counts.
			if !ok || e.Node != n.name || local.Namespace != s.state.Namespace {
				continue
			}
			r.Listener = ports.Listener{Span: balancer.Moved(r.Span, r.Pods.Port(r.Listener, ip, r.First)), Target: r.First}
			if a.kind == exclusiveAddress && r.Pods.Slice && r.Protocol == ports.UDP && r.Target == r.First {
				pod.Slices = append(pod.Slices, r)
			}
			// Answers come back to the pod only through the node that announces.
			answered, early := a.kind == nodeAddress || s.Announcing && (!s.Plan.AddressPerPod || s.Entries[a.IP].Node == ""), !a.anyServing
			if r.Pods.Direct {
				answered, early = e.Serving || s.Plan.Egress, true
			}
			table.claimIdentity(r, answered, early)
		}
	}
	pod.Identities = table.inUse()
	return pod
}

func identityAddresses(services []*resolved, ipv6 bool) iter.Seq2[*resolved, *serviceAddress] {
	return func(yield func(*resolved, *serviceAddress) bool) {
		for _, s := range services {
			for _, a := range s.addresses {
				if a.identity && a.IP.Is6() == ipv6 && !yield(s, a) {
					return
				}
			}
		}
	}
}

// routeTable settles who has which ports of one address, even while two plans contradict each other.
type routeTable struct {
	dataplane.Routes
	granted int
	// reserved routes keep younger Services away, and are not in use.
	reserved map[*dataplane.Route]bool
}

// claimIdentity lets a pod that cannot be answered yet send media from the Service's address all the same,
// if it is early. A TCP connection could not even open that way, and the pod may need one to become ready.
func (t *routeTable) claimIdentity(r dataplane.Route, answered, early bool) {
	if !answered && early && r.Protocol == ports.All {
		for _, protocol := range []ports.Protocol{ports.UDP, ports.SCTP} {
			part := r
			part.Protocol = protocol
			t.claim(part, true)
		}
	}
	t.claim(r, answered || early && r.Protocol != ports.TCP && r.Protocol != ports.All)
}

// claim grants a route the ports that earlier ones have left.
func (t *routeTable) claim(r dataplane.Route, use bool) {
	grant := func(first, last int) *dataplane.Route {
		part := r
		part.Listener, part.Rank = partOf(r.Listener, first, last), t.granted
		if t.granted++; !use {
			if t.reserved == nil {
				t.reserved = map[*dataplane.Route]bool{}
			}
			t.reserved[&part] = true
		}
		return &part
	}
	switch next := int(r.First); {
	case t.All != nil && (t.All.Service != r.Service || r.Protocol == ports.All):
	case r.Protocol == ports.All:
		t.All = grant(next, int(r.Last))
	case r.Len() == 1:
		// It may lie inside a range of its own Service.
		i, taken := dataplane.Search(t.Ports, r.Protocol, r.First)
		if owner := t.Find(r.Protocol, r.First); !taken && (owner == nil || owner.Service == r.Service) {
			t.Ports = slices.Insert(t.Ports, i, grant(next, next))
		}
	default:
		for next <= int(r.Last) {
			i, taken := dataplane.Search(t.Ranges, r.Protocol, uint16(next))
			if last := r.Last; !taken {
				if i < len(t.Ranges) && t.Ranges[i].Protocol == r.Protocol {
					last = min(last, t.Ranges[i].First-1)
				}
				t.Ranges = slices.Insert(t.Ranges, i, grant(next, int(last)))
			}
			next = int(t.Ranges[i].Last) + 1
		}
	}
}

func (t *routeTable) inUse() dataplane.Routes {
	isReserved := func(r *dataplane.Route) bool { return t.reserved[r] }
	if isReserved(t.All) {
		t.All = nil
	}
	return dataplane.Routes{Ports: slices.DeleteFunc(t.Ports, isReserved), Ranges: slices.DeleteFunc(t.Ranges, isReserved), All: t.All}
}
