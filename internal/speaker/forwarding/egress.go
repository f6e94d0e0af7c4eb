package forwarding

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
)

// selects goes by the Pod alone, which a node knows before its containers start. An EndpointSlice lists it only afterwards.
func (s *resolved) selects(pod *Pod) bool {
	for key, want := range s.Plan.Service.Selector {
		if value, ok := pod.Labels[key]; !ok || value != want {
			return false
		}
	}
	return len(s.Plan.Service.Selector) > 0
}

// egressOf gives a local pod the address of the oldest Service with egress that has it.
func egressOf(ip netip.Addr, byNamespace map[string][]*resolved, n *node) *dataplane.Egress {
	pod := n.podAt(ip)
	for _, s := range byNamespace[pod.Namespace] {
		if !s.selects(pod) && !s.hasEndpoint(func(e cluster.Endpoint) bool { return e.IP == ip && e.Node == n.name }) {
			continue
		}
		egress := &dataplane.Egress{Service: s.name}
		ordinal, hasOrdinal := cluster.Endpoint{Pod: pod.Name}.Ordinal()
		if i := slices.IndexFunc(s.addresses, func(a *serviceAddress) bool {
			return a.kind == exclusiveAddress && a.IP.Is6() == ip.Is6() && (!s.Plan.AddressPerPod || hasOrdinal && a.Ordinal == ordinal)
		}); i >= 0 {
			egress.Address = s.addresses[i].IP
			egress.Ports, _ = s.Plan.EgressPortsOf(n.name)
		}
		return egress
	}
	return nil
}

// awaitsEgressPod reports whether a pod that is to have egress may be sending from an address that nobody knows yet.
func awaitsEgressPod(byNamespace map[string][]*resolved, n *node) bool {
	for _, pod := range n.pods {
		if (len(pod.IPs) == 0 || pod.AwaitsSandbox) && !pod.HostNetwork && slices.ContainsFunc(byNamespace[pod.Namespace], func(s *resolved) bool { return s.selects(pod) }) {
			return true
		}
	}
	return false
}
