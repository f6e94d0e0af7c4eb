package cluster

import (
	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// SpanOf reads a plan's stored ports.
func SpanOf(r v1beta1.PortRange) ports.Span {
	return ports.Span{Protocol: ports.Protocol(r.Protocol), Range: ports.Range{First: r.Port, Last: r.EndPort}}
}

// GivesIdentity reports whether a plan's pods send from its outside address. stateless says
// whether it is served without conntrack, which a node may decline even for a direct plan.
func GivesIdentity(spec *v1beta1.LoadBalancerSpec, stateless bool) bool {
	switch spec.Delivery {
	case v1beta1.DeliveryAnnounced:
		return stateless || spec.Ranged
	case v1beta1.DeliveryPassthrough:
		return stateless
	case v1beta1.DeliveryNodeAddresses:
		return spec.Ranged
	default:
		return false
	}
}
