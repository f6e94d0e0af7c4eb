// Package health says what the nodes and the cloud have made of each stored plan: in the
// LoadBalancer's status, and in the Service's conditions and addresses.
package health

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/configuration"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/frontend/cloud"
	"github.com/lb-controller/lb-controller/internal/controller/planner"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// A Service that is Ready stays so this long while nodes catch up with an edit, or hand over or give up its address.
const editGrace, handOverGrace = time.Second, 10 * time.Second

// Health owns what must be remembered in order to judge a Service.
type Health struct {
	agenda     *agenda.Agenda
	cluster    *source.Cluster
	judge      *configuration.Judge
	ledger     *frontend.Ledger
	cloud      *cloud.Cloud
	planner    *planner.Planner
	identities identities
	// pendingSince is when each Service that is Ready began to wait for its nodes.
	pendingSince map[agenda.Key]time.Time
	counted      map[agenda.Key]counted
}

// counted is how a Service shows in the metrics.
type counted struct {
	tally    agenda.Tally
	degraded agenda.Degraded
}

// New returns a Health. onCloud is nil on bare metal.
func New(a *agenda.Agenda, cluster *source.Cluster, judge *configuration.Judge, ledger *frontend.Ledger, onCloud *cloud.Cloud, p *planner.Planner) *Health {
	return &Health{a, cluster, judge, ledger, onCloud, p, newIdentities(a), map[agenda.Key]time.Time{}, map[agenda.Key]counted{}}
}

func (h *Health) subject(s *source.Service) subject {
	return subject{s.Stored, s, h.cluster, h.cluster.Nodes, h.judge.Config, h.cluster.Endpoints.Of(s.Key)}
}

// reported is the subject as the nodes' reports leave it. The first status of its LoadBalancer may be yet to be written.
func (h *Health) reported(of *source.Service) subject {
	s := h.subject(of)
	if s.Status.ProgrammedGeneration == 0 {
		stored := *s.Stored
		stored.Status = s.confirm()
		s.Stored = &stored
	}
	return s
}

// Confirm folds the nodes' reports into the status of a LoadBalancer that exists.
func (h *Health) Confirm(s *source.Service) v1beta1.LoadBalancerStatus { return h.subject(s).confirm() }

// AwaitsNodes reports whether nodes are yet to add to a status that Confirm gave.
func (h *Health) AwaitsNodes(s *source.Service, status v1beta1.LoadBalancerStatus) bool {
	return len(h.cluster.Nodes.Running) > 0 && !h.subject(s).isComplete(status)
}

// Check works out a Service's conditions. From Allocated on they describe the stored
// plan, which is the last good one while an edit is refused.
func (h *Health) Check(e *planner.Entry) service.Checks {
	checks := service.Checks{Accepted: e.Accepted, Allocated: e.Allocated, Warnings: slices.Clone(e.Warnings)}
	if e.Stored == nil {
		return checks
	}
	s, allocated, carried, targets := h.reported(e.Service), holding(e.Stored.Plan), programmed, service.Problem{}
	if s.OnCloud() {
		if carried, targets = h.cloud.Check(e.Service); carried.OK {
			carried = programmed
		}
		if len(s.Addresses) == 0 {
			allocated = carried
		}
	}
	if checks.Programmed = carried; carried.OK && (!s.OnCloud() || !s.Proxied()) {
		checks.Programmed = s.checkProgrammed()
	}
	checks.Allocated, checks.Announced = cmp.Or(e.Allocated, allocated), s.checkAddresses(h.agenda, h.ledger.Holders)
	checks.Warnings = slices.DeleteFunc(append(checks.Warnings,
		s.failedCandidates(), s.podsWithoutSlice(), h.identities.taken(s), targets, s.gossipBlocked(), s.otherFaults(),
	), func(warning service.Problem) bool { return warning.Message == "" })
	if outage := s.outage(); outage.Reason != "" {
		checks.Warnings = slices.Insert(checks.Warnings, 0, outage) // The first gives Degraded its reason.
	}
	checks.Programmed, checks.Announced = s.explain(checks.Programmed), s.explain(checks.Announced)
	return checks
}

// holding describes the Allocated condition of a plan that is stored.
func holding(plan *balancer.Plan) service.Check {
	switch {
	case plan.Delivery == v1beta1.DeliveryNone:
		return service.Pass(service.ReasonNotApplicable, "Only the ClusterIP is served.")
	case plan.NodePool != nil:
		return service.Pass(v1beta1.ConditionAllocated, "Holds its ports on the nodes of pool "+plan.NodePool.Name+".")
	}
	addresses := printable.Strings(plan.Addresses)
	for i, address := range plan.Addresses {
		if address.Pool != "" {
			addresses[i] += " from pool " + address.Pool
		}
	}
	return service.Pass(v1beta1.ConditionAllocated, "Holds "+printable.Abridge(addresses, 8, " and ")+".")
}

// Status is the status that the checks make. It is the Service's present one while a short wait is kept out of that.
func (h *Health) Status(e *planner.Entry, checks service.Checks) corev1.ServiceStatus {
	current := e.Object.Status
	status := corev1.ServiceStatus{LoadBalancer: current.LoadBalancer, Conditions: checks.Conditions(current.Conditions, e.Object.Generation)}
	switch {
	case e.Stored == nil && e.Object.Spec.Type == corev1.ServiceTypeLoadBalancer && (h.ledger.Holds(e.Key) || h.cloud != nil):
		// Another controller's address is not ours to take away.
	case e.Stored == nil:
		status.LoadBalancer.Ingress = nil
	case len(e.Stored.Addresses) > 0 || len(e.Stored.Inherited) == 0:
		// Otherwise the other controller's balancer serves until the cloud has made ours.
		status.LoadBalancer.Ingress = h.reported(e.Service).ingress(e, h.planner.HasRanged, checks.Ready().Reason)
	}
	if h.withinGrace(e, checks, status) {
		return current
	}
	h.count(e.Key, checks)
	return status
}

func (h *Health) withinGrace(e *planner.Entry, checks service.Checks, status corev1.ServiceStatus) bool {
	reason := checks.Ready().Reason
	if !e.Condition(v1beta1.ConditionReady).OK || reason != service.ReasonPending && (e.Stored == nil || !h.subject(e.Service).awaitsWithdrawal(reason)) ||
		!equality.Semantic.DeepEqual(status.LoadBalancer, e.Object.Status.LoadBalancer) {
		delete(h.pendingSince, e.Key)
		return false
	}
	if h.pendingSince[e.Key].IsZero() {
		h.pendingSince[e.Key] = h.agenda.Now
	}
	if checks.Programmed.OK {
		return h.agenda.Before(e.Key, h.pendingSince[e.Key].Add(handOverGrace))
	}
	return h.agenda.Before(e.Key, h.pendingSince[e.Key].Add(editGrace))
}

// OtherProviderStatus is the status of a Service whose plan is another provider's. Its ports are as open as they were.
func (h *Health) OtherProviderStatus(e *planner.Entry) corev1.ServiceStatus {
	left := service.Check{Problem: *e.OtherProvider}
	checks := service.Checks{Accepted: left, Allocated: holding(e.Plan), Programmed: left, Announced: left}
	status := corev1.ServiceStatus{LoadBalancer: e.Object.Status.LoadBalancer, Conditions: checks.Conditions(e.Object.Status.Conditions, e.Object.Generation)}
	service.SetCondition(&status.Conditions, corev1.LoadBalancerPortsError, service.Check{}, 0)
	h.count(e.Key, checks)
	return status
}

func (h *Health) count(key agenda.Key, checks service.Checks) {
	tally := agenda.Tally{Verdict: string(capabilities.Reject), Reason: checks.Ready().Reason}
	if checks.Accepted.OK {
		tally.Verdict = checks.Accepted.Reason
	}
	h.uncount(key)
	c := counted{tally, agenda.Degraded{Service: key, Reason: service.Degraded(checks.Warnings).Reason}}
	h.counted[key] = c
	if h.agenda.Recount[tally]++; c.degraded.Reason != "" {
		h.agenda.Degraded[c.degraded] = true
	}
}

func (h *Health) uncount(key agenda.Key) {
	c, known := h.counted[key]
	if delete(h.counted, key); known {
		h.agenda.Recount[c.tally]--
	}
	if c.degraded.Reason != "" {
		h.agenda.Degraded[c.degraded] = false
	}
}

// Forget drops all that is known of a Service whose plan is gone.
func (h *Health) Forget(key agenda.Key) {
	h.uncount(key)
	h.identities.claim(key, nil)
	delete(h.pendingSince, key)
}
