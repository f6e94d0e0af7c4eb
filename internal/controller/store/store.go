// Package store brings the API server up to what was decided, one write at a time for each Service.
// The order of the writes makes every crash safe: a status never shows what no LoadBalancer
// records, and an address is free only once none records it.
package store

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/frontend/cloud"
	"github.com/lb-controller/lb-controller/internal/controller/health"
	"github.com/lb-controller/lb-controller/internal/controller/planner"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
)

const (
	reasonStoreFailed     = "StoreFailed"
	reasonStatusContested = "StatusContested"

	maxWrites = 16
	// quietStart is how long a new Service's first status waits to be its final one.
	quietStart = 250 * time.Millisecond
	// overwritesTolerated is how often someone may change our status before we say so, and contestMemory how long that counts.
	overwritesTolerated = 2
	contestMemory       = 10 * time.Minute
)

var errOverwritten = errors.New("another writer changed the status")

// Store owns the writes of Services and LoadBalancers.
type Store struct {
	writer
	ledger  *frontend.Ledger
	cloud   *cloud.Cloud
	planner *planner.Planner
	health  *health.Health
	records map[agenda.Key]*record
	queues  [ranks][]*record
}

// New returns a Store. onCloud is nil on bare metal.
func New(a *agenda.Agenda, cluster *source.Cluster, ledger *frontend.Ledger, onCloud *cloud.Cloud, p *planner.Planner, h *health.Health) *Store {
	return &Store{writer: writer{agenda: a, cluster: cluster}, ledger: ledger, cloud: onCloud, planner: p, health: h, records: map[agenda.Key]*record{}}
}

// Next reviews one Service, and starts the write that it needs, if any. It returns false when it can do no more for now.
func (s *Store) Next() bool {
	for _, key := range s.agenda.TakeReviews() {
		s.enqueue(key)
	}
	rank := slices.IndexFunc(s.queues[:], func(queue []*record) bool { return len(queue) > 0 })
	if rank < 0 || s.inFlight == maxWrites {
		return false
	}
	r := s.queues[rank][0]
	s.queues[rank][0], s.queues[rank], r.queued[rank] = nil, s.queues[rank][1:], false
	if !r.writing && s.records[r.Key] == r {
		s.start(r, s.nextWrite(r))
	}
	return true
}

func (s *Store) enqueue(key agenda.Key) {
	e := s.planner.Entry(key)
	if e == nil {
		return
	}
	if s.records[key] == nil {
		s.records[key] = &record{Entry: e}
	}
	r, rank := s.records[key], statusOnly
	if e.Retiring || e.Plan != nil && (!e.IsStored() || e.Plan.Proxied() && e.Plan.Announced() && e.Object != nil && len(e.Object.Status.LoadBalancer.Ingress) == 0) {
		rank = packetsWait
	} else if reported := len(s.cluster.Nodes.Progress[key]) > 0; reported && r.mayReportFirst() {
		rank = usersWait
	} else if reported {
		rank = speakersWait
	}
	if !r.queued[rank] {
		r.queued[rank], s.queues[rank] = true, append(s.queues[rank], r)
	}
}

// nextWrite finds the first thing in which the API server lags behind.
func (s *Store) nextWrite(r *record) *write {
	switch {
	case r.OtherProvider != nil:
		return s.leaveToOtherProvider(r)
	case r.Retiring:
		return s.retire(r)
	case r.Object == nil, r.Undecided:
		return nil
	case r.Plan == nil && r.Stored != nil:
		return s.deleteLoadBalancer(r)
	case r.Plan == nil:
		return s.report(r)
	case r.Plan.OnCloud() && !r.HasFinalizer():
		return s.setFinalizers(r, append(slices.Clone(r.Object.Finalizers), service.Finalizer))
	case !r.IsStored() && r.planRetry.Failures >= quietAttempts && s.agenda.Before(r.Key, r.planRetry.NotBefore):
		return s.report(r)
	case !r.IsStored():
		return s.storePlan(r)
	}
	r.planRetry = agenda.Retry{}
	if s.ledger.Settle(r.Key); r.Plan.OnCloud() {
		s.cloud.Ensure(r.Service)
	}
	switch status := s.health.Confirm(r.Service); {
	case s.startsQuietly(r, status):
		return nil
	case equality.Semantic.DeepEqual(status, r.Stored.Status):
		return s.report(r)
	case len(s.queues[usersWait])+len(s.queues[speakersWait]) >= maxWrites && r.mayReportFirst() && !s.health.AwaitsNodes(r.Service, status):
		// In a backlog the Services become Ready first, and their LoadBalancers' status follows.
		return cmp.Or(s.report(r), s.storeStatus(r, status))
	default:
		return s.storeStatus(r, status)
	}
}

// mayReportFirst is true of a new Service whose connections do not depend on its LoadBalancer's status. That holds
// the pin, and keeps an address on a node whose speaker restarts.
func (r *record) mayReportFirst() bool {
	return r.Object != nil && r.Stored != nil && r.Stored.Status.ProgrammedGeneration == 0 &&
		r.Stored.Direct() && !r.Stored.Ranged && !r.Stored.AddressPerPod && !r.Condition(v1beta1.ConditionReady).OK
}

// startsQuietly gives the nodes a moment to report on a new Service, so that each of its two statuses is written once.
// The cluster's proxy cannot begin before the status has the address, and a cloud takes far longer.
func (s *Store) startsQuietly(r *record, status v1beta1.LoadBalancerStatus) bool {
	if r.Plan.Proxied() || r.Plan.OnCloud() || r.Condition(v1beta1.ConditionAccepted).Reason != "" || !s.health.AwaitsNodes(r.Service, status) {
		return false
	}
	if r.quietUntil.IsZero() {
		r.quietUntil = s.agenda.Now.Add(quietStart)
	}
	return s.agenda.Before(r.Key, r.quietUntil)
}

// report brings a Service up to date.
func (s *Store) report(r *record) *write {
	if w := s.annotate(r, wantedAnnotations(r.Service, s.health.PodAddresses(r.Service))); w != nil {
		return w
	}
	checks := s.health.Check(r.Entry)
	if r.Plan != nil && !r.IsStored() && r.Allocated.Reason == "" {
		checks.Allocated = service.Fail(reasonStoreFailed, fmt.Sprintf("The API server does not take its LoadBalancer: %v.", r.planRetry.Err))
	}
	if s.contested(r) {
		checks.Warnings = append(checks.Warnings, service.Problem{Reason: reasonStatusContested, Message: "Another controller keeps " +
			"changing this Service's status, so it is corrected ever more rarely. Stop the other load balancer controller, or give each its own loadBalancerClass."})
	}
	status, before := s.health.Status(r.Entry, checks), r.Object.Status
	if s.agenda.Before(r.Key, r.contest.NotBefore) {
		return nil
	}
	return s.setStatus(r, status, func(written *corev1.Service) {
		s.tell(written, before)
		if r.written = new(written.Status); len(r.Unusable) > 0 {
			s.agenda.Replan(r.Key)
		}
	})
}

// contested notices when our part of the status is no longer as we left it, and reports whether that keeps happening.
func (s *Store) contested(r *record) bool {
	if !s.agenda.Before(r.Key, r.contest.NotBefore.Add(contestMemory)) {
		r.contest = agenda.Retry{}
	}
	if r.written != nil && (!equality.Semantic.DeepEqual(r.written.LoadBalancer, r.Object.Status.LoadBalancer) ||
		slices.ContainsFunc(service.ConditionTypes, func(kind string) bool { return service.Current(r.written.Conditions, kind) != r.Condition(kind) })) {
		r.written = nil
		r.contest.Fail(s.agenda.Now, errOverwritten, 250*time.Millisecond, 5*time.Minute)
	}
	return r.contest.Failures > overwritesTolerated
}

// tell records what is new in a Service's status: an allocation, a refusal or a warning. It follows the writes, so a restart repeats nothing.
func (s *Store) tell(written *corev1.Service, before corev1.ServiceStatus) {
	news := func(kind, eventType string, worthIt func(service.Check) bool) {
		if now := service.Current(written.Status.Conditions, kind); now != service.Current(before.Conditions, kind) && worthIt(now) {
			s.agenda.Events = append(s.agenda.Events, agenda.Event{Service: written, Type: eventType, Reason: now.Reason, Message: now.Message})
		}
	}
	// A new Service that simply works is no news.
	ready := service.Current(written.Status.Conditions, v1beta1.ConditionReady)
	routine := service.Current(before.Conditions, v1beta1.ConditionAllocated).Reason == "" && (ready.OK || ready.Reason == service.ReasonPending)
	news(v1beta1.ConditionAllocated, corev1.EventTypeNormal, func(c service.Check) bool { return c.Reason == v1beta1.ConditionAllocated && !routine })
	news(v1beta1.ConditionReady, corev1.EventTypeWarning, func(c service.Check) bool { return !c.OK && c.Reason != service.ReasonPending })
	news(v1beta1.ConditionDegraded, corev1.EventTypeWarning, func(c service.Check) bool { return c.OK })
}

// leaveToOtherProvider writes nothing but the conditions, until somebody deletes the LoadBalancer.
func (s *Store) leaveToOtherProvider(r *record) *write {
	switch {
	case r.Stored == nil && r.Object != nil && len(r.Object.Status.LoadBalancer.Ingress) > 0:
		// The address stays behind with its provider, so it must not be adopted from the status.
		return s.setStatus(r, corev1.ServiceStatus{Conditions: r.Object.Status.Conditions}, nil)
	case r.Stored == nil, r.Retiring && !r.Plan.OnCloud():
		return s.retire(r)
	case r.Object == nil:
		return nil
	}
	before := r.Object.Status
	return s.setStatus(r, s.health.OtherProviderStatus(r.Entry), func(written *corev1.Service) { s.tell(written, before) })
}

// retire gives up what a name holds, in the reverse order of getting it.
func (s *Store) retire(r *record) *write {
	// A write that was under way may have put an unprobed address back. Once no LoadBalancer calls it that, it would be adopted as one in use.
	if slices.ContainsFunc(r.Plan.Unprobed(), func(ip netip.Addr) bool { return slices.Contains(r.Shown(), ip) }) {
		return s.setStatus(r, corev1.ServiceStatus{Conditions: r.Object.Status.Conditions}, nil)
	}
	if s.cloud != nil {
		if gone, failure := s.cloud.Remove(r.Service, r.Plan); !gone {
			return s.reportRemoval(r, failure)
		}
	}
	if r.Stored != nil || r.mayExist {
		return s.deleteLoadBalancer(r)
	}
	s.planner.Release(r.Entry)
	s.health.Forget(r.Key)
	r.written, r.contest, r.quietUntil = nil, agenda.Retry{}, time.Time{}
	// The entry of one that is left to the cloud stays, as a sign that there is such a controller.
	if w := s.unmark(r); w != nil || r.Retiring && r.LeftToCloud {
		return w
	}
	if s.cloud != nil {
		s.cloud.Forget(r.Key)
	}
	if r.Retiring {
		s.planner.Forget(r.Key)
		s.cluster.Forget(r.Key)
		delete(s.records, r.Key)
	}
	return nil
}

// reportRemoval tells a Service that its finalizer holds why the cloud will not let go.
func (s *Store) reportRemoval(r *record, err error) *write {
	if r.Object == nil || err == nil {
		return nil
	}
	status, failure := *r.Object.Status.DeepCopy(), service.Fail(service.ReasonProviderError, "Deleting the cloud's load balancer failed: "+err.Error())
	service.SetCondition(&status.Conditions, v1beta1.ConditionProgrammed, failure, r.Object.Generation)
	service.SetCondition(&status.Conditions, v1beta1.ConditionReady, failure, r.Object.Generation)
	return s.setStatus(r, status, nil)
}

// unmark takes our traces off a Service that is no longer ours. Of one that is left to the cloud it takes only the conditions.
func (s *Store) unmark(r *record) *write {
	if r.Object == nil || !r.Retiring || r.LeftToCloud && r.Condition(v1beta1.ConditionAnnounced).Reason == "" {
		return nil
	}
	status := corev1.ServiceStatus{Conditions: service.WithoutOurs(r.Object.Status.Conditions)}
	if r.LeftToCloud {
		status.LoadBalancer = r.Object.Status.LoadBalancer
	} else if w := s.annotate(r, map[string]string{v1beta1.AnnotationAssignedPorts: "", v1beta1.AnnotationPodAddresses: ""}); w != nil {
		return w
	}
	if w := s.setStatus(r, status, nil); w != nil || !r.HasFinalizer() {
		return w
	}
	return s.setFinalizers(r, slices.DeleteFunc(slices.Clone(r.Object.Finalizers), func(name string) bool { return name == service.Finalizer }))
}
