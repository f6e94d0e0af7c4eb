package dataplane

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Route joins some ports of a Service's address to its pods.
type Route struct {
	// Listener's Target is resolved, but for the pods in PodSet.PodPorts.
	ports.Listener
	Address netip.Addr
	// Service is the key in State.Services.
	Service string
	// Pods is nil for a listener that the cluster's own proxy serves.
	Pods *PodSet
	// Inside is set when the traffic policy is Local. It has the pods of all nodes, for clients inside the cluster.
	Inside *PodSet
	// Restricted routes drop the clients that are not among the Service's Sources.
	Restricted bool
	// Direct is true if clients outside the cluster are served in direct mode.
	Direct bool
	// Rank is the order in which the routes of a table got their ports. An older Service's come first.
	Rank int
}

// Routes is a table of ports. A packet meets a single port before a range, and a range before All.
type Routes struct {
	// Ports and Ranges are each sorted by protocol and port, and free of overlaps.
	Ports, Ranges []*Route
	// All takes the whole address: every port, and every protocol.
	All *Route
}

// Search finds, in Ports or Ranges, the first route that does not end below a port, and reports whether it has that port.
func Search(sorted []*Route, protocol ports.Protocol, port uint16) (int, bool) {
	i, _ := slices.BinarySearchFunc(sorted, port, func(r *Route, port uint16) int {
		return cmp.Or(cmp.Compare(r.Protocol, protocol), cmp.Compare(r.Last, port))
	})
	return i, i < len(sorted) && sorted[i].Protocol == protocol && sorted[i].Contains(port)
}

// Find gives the route that a packet for a port meets, or nil.
func (t Routes) Find(protocol ports.Protocol, port uint16) *Route {
	for _, sorted := range [][]*Route{t.Ports, t.Ranges} {
		if i, ok := Search(sorted, protocol, port); ok {
			return sorted[i]
		}
	}
	return t.All
}

// Empty reports whether there is no route.
func (t Routes) Empty() bool { return len(t.Ports)+len(t.Ranges) == 0 && t.All == nil }

// Each yields the routes, in the order in which a packet meets them.
func (t Routes) Each(yield func(*Route) bool) {
	for _, list := range [][]*Route{t.Ports, t.Ranges, {t.All}} {
		for _, r := range list {
			if r != nil && !yield(r) {
				return
			}
		}
	}
}

// Verdict is what a node does with the first packet of a flow.
type Verdict string

// The verdicts.
const (
	Ignored     Verdict = "ignored"      // It is no Service's, and goes on as it would without us.
	HealthCheck Verdict = "health check" // The node itself answers.
	Proxied     Verdict = "proxied"      // It is left to the cluster's own proxy.
	Denied      Verdict = "denied"       // It is dropped, because of its source.
	NoLocalPod  Verdict = "no local pod" // It is dropped, so that the client tries again through another node.
	Refused     Verdict = "refused"      // No route has the port, or no pod serves.
	Forwarded   Verdict = "forwarded"    // It goes to one of the Chosen endpoints, or to the Serving one that its client has.
)

// Lookup is the contract of every back end: where the first packet of a flow ends up. The route is nil
// if none has the port, and the pods are those that serve this client.
func (s *State) Lookup(protocol ports.Protocol, client netip.Addr, to netip.AddrPort) (Verdict, *Route, *PodSet) {
	address := s.Addresses[to.Addr()]
	if address == nil {
		return Ignored, nil, nil
	}
	if probers := address.HealthChecks[to.Port()]; protocol == ports.TCP && probers != nil && probers.Contains(client) {
		return HealthCheck, nil, nil
	}
	unserved := Ignored
	if address.Exclusive {
		unserved = Refused
	}
	route := address.Routes.Find(protocol, to.Port())
	if route == nil {
		return unserved, nil, nil
	}
	pods := route.Pods
	if route.Inside != nil && s.IsInside(client) {
		pods = route.Inside
	}
	switch {
	case pods == nil:
		return Proxied, route, nil
	case route.Restricted && !s.Services[route.Service].Sources.Contains(client):
		return Denied, route, pods
	case pods.Serves():
		return Forwarded, route, pods
	case route.Inside != nil && route.Inside.Serves():
		return NoLocalPod, route, pods
	}
	return unserved, route, pods
}

// IsInside reports whether an address is a pod's, a node's or a Service's.
func (s *State) IsInside(ip netip.Addr) bool {
	return s.Pods[ip] != nil || s.Addresses[ip] != nil || s.Cluster != nil && s.Cluster.Inside.Contains(ip)
}

// Identity gives the source with which a packet that a local pod sends first leaves the cluster, if that is a Service's.
func (s *State) Identity(protocol ports.Protocol, from netip.AddrPort, to netip.Addr) (netip.AddrPort, bool) {
	if pod := s.Pods[from.Addr()]; pod != nil && !s.IsInside(to) {
		if r := pod.Identities.Find(protocol, from.Port()); r != nil {
			return netip.AddrPortFrom(r.Address, r.Target+(from.Port()-r.First)), true
		}
	}
	return netip.AddrPort{}, false
}
