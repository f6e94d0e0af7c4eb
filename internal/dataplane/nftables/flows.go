package nftables

import (
	"iter"
	"maps"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/conntrack"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// suspects are the addresses whose conntrack entries may be wrong. An entry keeps the translation that
// its first packet got, and a UDP stream keeps its entry alive for good.
type suspects struct {
	addresses map[netip.Addr]removal
}

// removal is what has left the rules of an address. It tells which translations were ours.
type removal struct {
	wasExclusive          bool
	listeners, identities ports.Set
}

func suspectsOf(addresses map[netip.Addr]bool, removed []ruleset.Element) suspects {
	s, listeners, identities := suspects{addresses: map[netip.Addr]removal{}}, map[netip.Addr][]ports.Span{}, map[netip.Addr][]ports.Span{}
	wasExclusive := map[netip.Addr]bool{}
	for _, e := range removed {
		if addr, span, ok := e.AsListener(); ok {
			listeners[addr] = append(listeners[addr], span)
		} else if addr, span, ok := e.AsIdentity(); ok {
			identities[addr] = append(identities[addr], span)
		} else if addr, ok := e.AsPoolAddress(); ok {
			wasExclusive[addr] = true
		}
	}
	for _, some := range []iter.Seq[netip.Addr]{maps.Keys(addresses), maps.Keys(listeners), maps.Keys(identities), maps.Keys(wasExclusive)} {
		for addr := range some {
			s.addresses[addr] = removal{wasExclusive[addr], ports.NewSet(listeners[addr]...), ports.NewSet(identities[addr]...)}
		}
	}
	return s
}

func (s suspects) cover(flow conntrack.Flow) bool {
	_, inbound := s.addresses[flow.Destination.Addr()]
	_, outbound := s.addresses[flow.Source.Addr()]
	return inbound || outbound
}

func (s suspects) isWrong(flow conntrack.Flow, state *dataplane.State) bool {
	if gone, ok := s.addresses[flow.Destination.Addr()]; ok && wrongInbound(flow, state, gone) {
		return true
	}
	gone, ok := s.addresses[flow.Source.Addr()]
	return ok && wrongOutbound(flow, state, gone)
}

// isWrongAtAnyTime may be asked again and again. Most verdicts that go by a removal may not,
// since they would also condemn the entry that replaces the flow's.
func (s suspects) isWrongAtAnyTime(flow conntrack.Flow, state *dataplane.State) bool {
	if _, ok := s.addresses[flow.Destination.Addr()]; ok && wrongInbound(flow, state, removal{}) {
		return true
	}
	gone, ok := s.addresses[flow.Source.Addr()]
	if identity := state.Addresses[flow.NewSource.Addr()]; identity == nil || !identity.Exclusive {
		gone = removal{}
	}
	return ok && wrongOutbound(flow, state, gone)
}

// established flows are left to finish where possible: they cannot move, and they end by themselves.
func established(flow conntrack.Flow) bool { return flow.Protocol == unix.IPPROTO_TCP && flow.Answered }

func wrongInbound(flow conntrack.Flow, state *dataplane.State, gone removal) bool {
	protocol, client, port := dataplane.ProtocolOf(flow.Protocol), flow.Source.Addr(), flow.Destination.Port()
	translated, address := flow.NewDestination != flow.Destination, state.Addresses[flow.Destination.Addr()]
	exclusive := address != nil && address.Exclusive
	verdict, route, pods := state.Lookup(protocol, client, flow.Destination)
	switch {
	case verdict == dataplane.HealthCheck, verdict == dataplane.Proxied && translated:
		return false
	case address == nil && !translated:
		// If a program gave it to this pod, nothing rewrites its answers any more.
		return !established(flow) && gone.identities.Contains(protocol, port) && !state.IsInside(client) && identityOf(flow.Destination, protocol, state) == nil
	case pods == nil && !translated:
		return exclusive && !flow.Answered
	case pods == nil:
		// Elsewhere than on an exclusive address, kube-proxy may have taken the port over.
		return gone.listeners.Contains(protocol, port) && (exclusive || gone.wasExclusive || !established(flow))
	case verdict == dataplane.Denied:
		return true
	case route.Direct && state.Cluster.Programs && gone.listeners.Contains(protocol, port) && !state.IsInside(client) && state.Pods[flow.NewDestination.Addr()] != nil:
		return true // It was nat's. Its packets now come translated, and the entry would take their answers.
	case established(flow):
		return false
	case !translated && verdict != dataplane.Forwarded:
		return exclusive
	}
	pod, _ := pods.Endpoint(flow.NewDestination.Addr())
	if pod.Lost && flow.Protocol == unix.IPPROTO_SCTP && flow.Answered {
		return false // Its node may live after all.
	}
	return !pod.Serving || port != 0 && pods.Port(route.Listener, pod.IP, port) != flow.NewDestination.Port()
}

func wrongOutbound(flow conntrack.Flow, state *dataplane.State, gone removal) bool {
	if flow.NewDestination != flow.Destination || established(flow) || state.IsInside(flow.Destination.Addr()) {
		return false
	}
	protocol := dataplane.ProtocolOf(flow.Protocol)
	if pod := state.Pods[flow.Source.Addr()]; pod != nil && pod.Egress != nil {
		return flow.NewSource != flow.Source || !state.Cluster.Programs
	}
	r := identityOf(flow.Source, protocol, state)
	switch port := flow.Source.Port(); {
	case r == nil:
		return gone.identities.Contains(protocol, port)
	case r.Direct && state.Cluster.Programs:
		return flow.NewSource != flow.Source
	default:
		return flow.NewSource != netip.AddrPortFrom(r.Address, r.Target+(port-r.First))
	}
}

func identityOf(pod netip.AddrPort, protocol ports.Protocol, state *dataplane.State) *dataplane.Route {
	if local := state.Pods[pod.Addr()]; local != nil {
		if r := local.Identities.Find(protocol, pod.Port()); r != nil && isAnswered(r, state) {
			return r
		}
	}
	return nil
}
