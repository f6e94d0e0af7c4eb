package health

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/planner"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// maxListedBlock is the widest picked block that the status spells out. Of a wider one it gives the ends.
const maxListedBlock = 32

// ingress is the Service's status.loadBalancer.ingress. reason is why a port may not be open.
func (s subject) ingress(e *planner.Entry, hasRanged func(netip.Addr) bool, reason string) (list []corev1.LoadBalancerIngress) {
	for _, address := range s.servedAddresses() {
		if slices.Contains(e.Unusable, address.IP) {
			continue
		}
		ingress := corev1.LoadBalancerIngress{Hostname: address.Hostname, Ports: s.portStatuses(address, reason)}
		if address.IP.IsValid() {
			ingress.IP, ingress.IPMode = address.IP.String(), new(corev1.LoadBalancerIPModeVIP)
			// The cluster's proxy must keep off an address that a host may have, and off pods that expect the PROXY protocol.
			// It must not open a closed Service's ports either, nor send one pod's address to all.
			// A sharer's ports stay with it until the sharer's own plan has taken them over.
			if s.NodePool != nil || s.Ranged || s.AddressPerPod || len(s.Listeners) == 0 || slices.Contains(e.Plan.Unprobed(), address.IP) || s.CloudOptions.ProxyProtocol != 0 || hasRanged(address.IP) && !s.Proxied() {
				ingress.IPMode = new(corev1.LoadBalancerIPModeProxy)
			}
		}
		list = append(list, ingress)
	}
	return list
}

func (s subject) servedAddresses() []balancer.Address {
	if s.NodePool == nil {
		return s.Addresses
	}
	var well, all []balancer.Address
	for _, node := range s.selectedNodes() {
		for _, ip := range s.addressesOn(node) {
			if all = append(all, balancer.Address{IP: ip}); s.nodes.Live(node) && !s.nodes.Failed(node) {
				well = append(well, balancer.Address{IP: ip})
			}
		}
	}
	// With no speaker left their rules may well still serve, and an empty list would take the name out of DNS.
	if len(well) == 0 {
		return all
	}
	return well
}

// portStatuses lists every Service port, as KEP-1435 asks, with an error on those
// that are not open at this address; then the ports that were picked.
func (s subject) portStatuses(address balancer.Address, reason string) (list []corev1.PortStatus) {
	if s.Egress && len(s.Listeners) == 0 {
		return nil
	}
	add := func(status corev1.PortStatus) {
		if !slices.ContainsFunc(list, func(other corev1.PortStatus) bool {
			return other.Port == status.Port && other.Protocol == status.Protocol
		}) {
			list = append(list, status)
		}
	}
	for _, port := range s.service.Object.Spec.Ports {
		status := corev1.PortStatus{Port: port.Port, Protocol: port.Protocol}
		covers := func(span ports.Span) bool {
			return (span.Protocol == ports.All || span.Protocol == ports.Protocol(port.Protocol)) && span.Contains(uint16(port.Port))
		}
		// The plan may be older than the entry.
		picked := slices.IndexFunc(s.Listeners, func(l ports.Listener) bool {
			return l.InSpec && l.Protocol == ports.Protocol(port.Protocol) && s.AutoFor[l.Span] == uint16(port.Port)
		})
		switch {
		case picked >= 0:
			status.Port = int32(s.Listeners[picked].First)
		case !slices.ContainsFunc(s.Listeners, func(l ports.Listener) bool { return s.AutoFor[l.Span] == 0 && covers(l.Span) }):
			status.Error = new("lb-controller.dev/" + reason)
		case len(address.Parts) > 0 && !slices.ContainsFunc(s.Parts, func(part capabilities.Part) bool {
			return slices.Contains(address.Parts, part.Index) && slices.ContainsFunc(part.Listeners, covers)
		}):
			status.Error = new("lb-controller.dev/OnAnotherAddress")
		}
		add(status)
	}
	for _, listener := range s.Listeners {
		first, last, step := int32(listener.First), int32(listener.Last), int32(1)
		if last-first >= maxListedBlock {
			step = last - first
		}
		for port := first; port <= last && s.AutoFor[listener.Span] != 0; port += step {
			add(corev1.PortStatus{Port: port, Protocol: corev1.Protocol(listener.Protocol)})
		}
	}
	return list
}
