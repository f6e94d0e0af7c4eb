package service

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// ParseForwarding reads a forwarding mode, which may be empty.
func ParseForwarding(text string) (capabilities.Forwarding, error) {
	switch mode := capabilities.Forwarding(strings.ToLower(strings.TrimSpace(text))); mode {
	case "", capabilities.NAT, capabilities.Direct, capabilities.Proxy:
		return mode, nil
	}
	return "", fmt.Errorf("%q is not a forwarding mode; write nat, direct or proxy", text)
}

// readForwarding gives the request the mode that the Service names, or else the default for all else that it asks.
func (s *Spec) readForwarding(service *corev1.Service, options Options) error {
	r := &s.Request
	named, err := ParseForwarding(service.Annotations[v1beta1.AnnotationForwarding])
	preferred := options.DefaultForwarding
	needsSpeakers := r.Ranged || r.AddressPerPod || r.AffinityMode == capabilities.ByClient && !r.Affinity || r.AffinityMode == capabilities.ByFlow && r.Affinity
	switch s.ForwardingChosen = named != ""; {
	case s.ForwardingChosen:
		r.Forwarding = named
	case r.NodeAddresses || r.ClusterIPOnly:
		r.Forwarding = capabilities.NAT
	case r.Egress || r.ECMP && r.Ranged:
		r.Forwarding = capabilities.Direct
	case preferred == capabilities.NAT:
		r.Forwarding = capabilities.NAT
	case preferred != capabilities.Direct && !needsSpeakers && (preferred == capabilities.Proxy || !mixesProtocols(r.Listeners)):
		r.Forwarding = capabilities.Proxy
	case preferred != capabilities.Direct && keepsNAT(service, options.Previous):
		r.Forwarding = capabilities.NAT
	default:
		r.Forwarding, r.ForwardingDefaulted = capabilities.Direct, true
	}
	if err != nil {
		return fmt.Errorf("%s: %w", v1beta1.AnnotationForwarding, err)
	}
	return nil
}

func mixesProtocols(listeners []capabilities.Listener) bool {
	return slices.ContainsFunc(listeners, func(listener capabilities.Listener) bool {
		return listener.Protocol != listeners[0].Protocol || listener.Protocol == ports.All
	})
}

// keepsNAT reports whether direct would cut connections of a Service whose owner asked for no change. They are in
// conntrack if it has nat by default, and also if another controller gave it its address and left it to the cluster's proxy.
func keepsNAT(service *corev1.Service, previous *balancer.Plan) bool {
	if previous == nil {
		return len(service.Status.LoadBalancer.Ingress) > 0
	}
	return previous.Forwarding == v1beta1.ForwardingNAT && previous.RequestedForwarding == "" && (previous.Announced() || previous.OnCloud())
}

// FitForwarding changes a plan's mode where its addresses need that: they have a gateway, or
// a ranged Service shares one. options.Previous is the Service's last plan, and may be nil.
func FitForwarding(plan *balancer.Plan, service *corev1.Service, options Options, besideRanged bool) {
	previous, named := options.Previous, plan.RequestedForwarding != ""
	direct := func() { plan.Forwarding, plan.ForwardingDefaulted = v1beta1.ForwardingDirect, true }
	// Going back to the proxy when the ranged sharer leaves would open a gap until the proxy catches up.
	stays := !named && plan.SharingKey != "" && previous != nil
	switch {
	case !plan.Announced() || plan.Direct():
	case !named && plan.HasGateway():
		direct()
	case !plan.Proxied():
	case stays && previous.ForwardingDefaulted:
		direct()
	case besideRanged && !named && previous == nil && !keepsNAT(service, nil) && options.DefaultForwarding != capabilities.NAT:
		direct()
	case besideRanged, stays && previous.Forwarding == v1beta1.ForwardingNAT:
		plan.Forwarding = v1beta1.ForwardingNAT
	}
}
