package planner

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/configuration"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/metal"
)

// drafter turns a Service into an order for the front end. It keeps no state.
type drafter struct {
	cluster *source.Cluster
	judge   *configuration.Judge
	// profiles holds the provider's public profile at false, and its internal one at true.
	profiles map[bool]capabilities.Profile
}

func newDrafter(c *source.Cluster, judge *configuration.Judge) (d drafter, err error) {
	var provider providers.Provider = new(metal.Provider)
	if c.Provider != nil {
		provider = c.Provider
	}
	d = drafter{c, judge, map[bool]capabilities.Profile{}}
	if d.profiles[false], err = c.Matrix.Profile(provider.Profile(false)); err == nil {
		d.profiles[true], err = c.Matrix.Profile(provider.Profile(true))
	}
	return d, err
}

// read gives an order with all that could be read, and no draft yet. holds says that the pools have something in its name.
func (d drafter) read(s *source.Service, last *balancer.Plan, holds bool) (frontend.Order, *service.Problem) {
	asked, problem := service.Read(s.Object, service.Options{
		DefaultForwarding: d.cluster.DefaultForwarding, Profile: d.profiles[false], Stale: d.staleRequests(s, last, holds), Previous: last,
		IsNodePool: func(name string) bool {
			if pool, exists := d.judge.Config.Pool(name); exists {
				return pool.Nodes != nil && d.cluster.Provider == nil
			}
			return last != nil && last.NodePool != nil && last.RequestedPool == name
		},
	})
	if asked.Request.AddressPerPod {
		service.CountPods(&asked.Request, d.ordinalsSeen(s, last))
	}
	return frontend.Order{Service: s, Asked: asked, Last: last, Balancer: asked.Balancer(s.Object, capabilities.Plan{}, d.cluster.Namespaces[s.Key.Namespace].Labels)}, problem
}

// ordinalsSeen counts up to the highest ordinal that has a pod, or has had an address.
func (d drafter) ordinalsSeen(s *source.Service, last *balancer.Plan) int {
	count, shown := last.Ordinals(), map[bool]int{}
	for _, pod := range d.cluster.Pods(s.Key, func(cluster.Endpoint) bool { return true }) {
		if ordinal, numbered := pod.Ordinal(); numbered && ordinal < balancer.MaxOrdinals {
			count = max(count, ordinal+1)
		}
	}
	for _, ip := range s.Shown() {
		if shown[ip.Is4()]++; last == nil {
			count = max(count, shown[ip.Is4()])
		}
	}
	return count
}

// staleRequests are the requests for an address that must not move the Service.
func (d drafter) staleRequests(s *source.Service, last *balancer.Plan, holds bool) map[string]string {
	switch {
	case last.OnCloud() && !last.CloudAnnotationsRead && len(last.Addresses) > 0:
		// The release that stored it ignored the cloud's annotations, so following them now would move its address.
		return service.UnfollowedRequests(s.Object, d.profiles[false])
	case last != nil:
		return last.StaleRequests
	case s.Stored != nil:
		return s.Stored.StaleRequests
	case holds || d.cluster.Provider != nil:
		return service.StaleRequests(s.Object)
	}
	return nil
}

// decide gives the Accepted condition, and the order its draft if that is true.
func (d drafter) decide(o *frontend.Order, problem *service.Problem) service.Check {
	if problem != nil {
		return service.Check{Problem: *problem}
	}
	o.Balancer.Plan = d.verdict(o)
	accepted := service.Verdict(o.Balancer.Plan)
	if accepted.OK {
		o.Draft = draft(o, d.profiles[o.Asked.Request.Internal].Name())
	}
	return accepted
}

// verdict adds what only the endpoints can tell.
func (d drafter) verdict(o *frontend.Order) capabilities.Plan {
	request, profile := o.Asked.Request, d.profiles[o.Asked.Request.Internal]
	if o.Last.OnCloud() {
		request.Previous = frontend.BalancerOf(o.Last).Plan.Parts
	}
	if onHost := d.cluster.Pods(o.Key, func(e cluster.Endpoint) bool { return d.cluster.Nodes.Owners[e.IP] != "" }); len(onHost) > 0 {
		request.HostNetwork = source.NameOf(onHost[0])
	}
	return capabilities.Decide(request, profile)
}

// draft writes an accepted request as a plan. How traffic reaches it is left to the front end.
func draft(o *frontend.Order, profile string) *balancer.Plan {
	request, spec := o.Asked.Request, &o.Object.Spec
	plan := &balancer.Plan{
		Service: balancer.Service{Key: o.Key}, Provider: profile, Verdict: o.Balancer.Plan.Verdict, Families: o.Balancer.Plan.Families,
		Forwarding: v1beta1.Forwarding(request.Forwarding), Ranged: request.Ranged, PortsPerPod: request.PortsPerPod, ECMP: request.ECMP,
		ExternalLocal: request.Local, InternalLocal: ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal,
		ForwardingDefaulted: request.ForwardingDefaulted, Affinity: v1beta1.Affinity(request.AffinityMode), Egress: request.Egress, AddressPerPod: request.AddressPerPod,
		Internal: request.Internal, CloudOptions: request.Options,
		SharingKey: o.Asked.SharingKey, RequestedPool: o.Asked.Pool, RequestedAddresses: request.Addresses,
	}
	if request.ClusterIPOnly {
		plan.Delivery = v1beta1.DeliveryNone
	}
	if request.Affinity {
		plan.AffinitySeconds = corev1.DefaultClientIPServiceAffinitySeconds
		if affinity := spec.SessionAffinityConfig; affinity != nil && affinity.ClientIP != nil {
			plan.AffinitySeconds = ptr.Deref(affinity.ClientIP.TimeoutSeconds, plan.AffinitySeconds)
		}
	}
	if o.Asked.ForwardingChosen {
		plan.RequestedForwarding = plan.Forwarding
	}
	if request.Local || request.Egress {
		plan.Service.Selector = spec.Selector
	}
	for _, l := range request.Listeners {
		if l.Auto, l.NodePort, l.TargetName = false, 0, ""; l.InSpec {
			l.Target = 0
		}
		plan.Listeners = append(plan.Listeners, l)
	}
	return plan
}
