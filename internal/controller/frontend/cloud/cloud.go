// Package cloud is the front end that has a cloud make each Service's load balancer.
// The cloud is asked only for plans that are stored, and its answer goes into the next plan.
package cloud

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

const kubeProxyHealthPort = 10256

// Cloud is a frontend.Frontend.
type Cloud struct {
	agenda  *agenda.Agenda
	cluster *source.Cluster
	ledger  *frontend.Ledger
	remotes map[agenda.Key]*remote
	// speakersAnswer is true if, in view, speakers run on the cloud's targets and all answer its health check.
	view           *source.View
	speakersAnswer bool
}

// New returns the front end.
func New(a *agenda.Agenda, cluster *source.Cluster, ledger *frontend.Ledger) *Cloud {
	ledger.Pools.SetPools([]allocator.Pool{{
		Name: frontend.NodePortPool, NodeAddresses: true, AutoPorts: cmp.Or(cluster.CloudNodePorts, ports.Range{First: 11000, Last: 29999}),
	}})
	return &Cloud{agenda: a, cluster: cluster, ledger: ledger, remotes: map[agenda.Key]*remote{}}
}

func (c *Cloud) remote(s *source.Service) *remote {
	if c.remotes[s.Key] == nil {
		c.remotes[s.Key] = &remote{agenda: c.agenda, cluster: c.cluster, service: s}
	}
	return c.remotes[s.Key]
}

// Observe plans again what waited for the speakers to answer health checks.
func (c *Cloud) Observe(source.Changes) {
	nodes := c.cluster.Nodes
	if c.view == nodes.View {
		return
	}
	live := slices.DeleteFunc(slices.Clone(nodes.Targets), func(node providers.Node) bool { return !nodes.Live(node.Name) })
	c.view = nodes.View
	c.speakersAnswer = len(live) > 0 && !slices.ContainsFunc(live, func(node providers.Node) bool { return !nodes.Reports[node.Name].AnswersHealthChecks })
	for key, r := range c.remotes {
		if c.speakersAnswer && r.plan != nil && r.plan.HealthCheckPort != v1beta1.HealthPort {
			c.agenda.Replan(key)
		}
	}
}

// Keep does nothing: a plan names the addresses that it inherits, and the cloud keeps them.
func (*Cloud) Keep(frontend.Order) {}

// Finish does nothing: no Service waits for another.
func (*Cloud) Finish() {}

// Place completes the draft with all that is known so far.
func (c *Cloud) Place(o frontend.Order) (placed frontend.Placement) {
	if o.Last != nil {
		o.Last = new(*o.Last)
	}
	if o.Last.OnCloud() {
		c.remote(o.Service).enterAnswer(o.Last)
	}
	placed.Plan = o.Last
	if o.Draft != nil {
		if err := c.complete(o); err != nil {
			placed.Refusal = frontend.RefusalOf(err)
			c.ledger.Wait(o.Key)
		} else {
			placed.Plan, placed.Granted = o.Draft, true
		}
	}
	if !placed.Plan.OnCloud() {
		return placed
	}
	r := c.remote(o.Service)
	if o.Last.OnCloud() {
		placed.Plan = r.limitExposure(o.Last, placed.Plan, o.Asked)
	}
	if r.next != nil {
		r.next.HealthCheckPort = c.healthCheckPort(o, r.next)
		// The plan that serves keeps its node ports while the next one waits.
		c.ledger.Revert(o.Last)
	}
	placed.Plan.HealthCheckPort = c.healthCheckPort(o, placed.Plan)
	if r.plan == nil && o.Last != nil && o.Stored != nil {
		r.carried = o.Stored.Generation // This term is about to check what an earlier one made.
	}
	r.plan = placed.Plan
	return placed
}

func (c *Cloud) complete(o frontend.Order) error {
	plan := o.Draft
	if plan.Delivery == v1beta1.DeliveryNone {
		return nil
	}
	plan.Parts, plan.SourceRanges = o.Balancer.Plan.Parts, o.Balancer.Request.SourceRanges
	if o.Last.OnCloud() {
		plan.Addresses, plan.HealthCheckSources = o.Last.Addresses, o.Last.HealthCheckSources
		if plan.Internal == o.Last.Internal {
			plan.Inherited = o.Last.Inherited
		}
	} else {
		for _, ingress := range o.Object.Status.LoadBalancer.Ingress {
			ip, _ := netip.ParseAddr(ingress.IP) // A hostname has none.
			plan.Inherited = append(plan.Inherited, balancer.Address{IP: ip, Hostname: ingress.Hostname})
		}
	}
	if plan.Delivery = v1beta1.DeliveryPassthrough; o.Balancer.Plan.Passthrough {
		return nil
	}
	plan.Delivery = v1beta1.DeliveryNodePorts
	nodePorts, usable := kubernetesNodePorts(o.Balancer.Request.Listeners)
	if !usable || !plan.Proxied() {
		result, err := c.ledger.Assign(frontend.NodePortsFor(o.Balancer))
		if err != nil {
			return err
		}
		nodePorts, plan.Forwarding = result.AutoPorts, v1beta1.ForwardingNAT
	}
	for i, listener := range plan.Listeners {
		plan.Listeners[i].NodePort = nodePorts[listener.First]
	}
	return nil
}

// kubernetesNodePorts are usable when each port has one, the same on all its protocols.
func kubernetesNodePorts(listeners []ports.Listener) (nodePorts map[uint16]uint16, usable bool) {
	nodePorts = map[uint16]uint16{}
	for _, listener := range listeners {
		if other, seen := nodePorts[listener.First]; listener.NodePort == 0 || (seen && other != listener.NodePort) {
			return nil, false
		}
		nodePorts[listener.First] = listener.NodePort
	}
	return nodePorts, true
}

// healthCheckPort is the speaker's, unless the cluster's proxy both forwards and has a check for this
// very Service. A balancer that asks the proxy goes on doing so until the speakers can answer.
func (c *Cloud) healthCheckPort(o frontend.Order, plan *balancer.Plan) uint16 {
	asksProxy := o.Last.OnCloud() && o.Last.HealthCheckPort != v1beta1.HealthPort && !c.speakersAnswer
	switch port := o.Object.Spec.HealthCheckNodePort; {
	case port != 0 && plan.ExternalLocal && (asksProxy || plan.Proxied()):
		return uint16(port)
	case asksProxy:
		return kubeProxyHealthPort
	}
	return v1beta1.HealthPort
}

// Ensure has the cloud carry out the Service's stored plan, if it does not yet.
func (c *Cloud) Ensure(s *source.Service) { c.remote(s).ensure() }

// Remove reports whether the cloud has nothing left of a Service, and otherwise sees to it. failure is why it has not worked.
func (c *Cloud) Remove(s *source.Service, plan *balancer.Plan) (gone bool, failure error) {
	if c.remotes[s.Key] == nil && !plan.OnCloud() && !s.HasFinalizer() {
		return true, nil
	}
	return c.remote(s).remove()
}

// Forget drops what was known of a Service that Remove has found gone.
func (c *Cloud) Forget(key agenda.Key) { delete(c.remotes, key) }

// Check says whether the cloud carries a Service's plan, and what else needs attention there.
func (c *Cloud) Check(s *source.Service) (carried service.Check, warning service.Problem) {
	return c.remote(s).check(), c.remote(s).unhealthyTargets()
}
