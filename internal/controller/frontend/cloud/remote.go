package cloud

import (
	"context"
	"fmt"
	"hash/crc32"
	"reflect"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

const (
	reasonNoHealthyTargets = "NoHealthyTargets"
	reasonTargetsUnhealthy = "TargetsUnhealthy"

	driftInterval = 5 * time.Minute
	// While the cloud's view of the nodes is not what it should be, it is asked ever more rarely.
	firstTargetRecheck, lastTargetRecheck = time.Second, time.Minute
)

// remote is how far the cloud has got with one Service.
type remote struct {
	agenda  *agenda.Agenda
	cluster *source.Cluster
	service *source.Service
	plan    *balancer.Plan
	exposure

	// call is under way, and is overtaken once it has been cancelled.
	call      *agenda.Call
	overtaken bool
	retry     agenda.Retry
	// tried is what the last Ensure asked for, and ensured is true if it succeeded.
	tried            *providers.Balancer
	ensured, deleted bool
	// answer is what the cloud gave, until it is in the plan.
	answer *providers.Result
	// carried is the last generation of the plan that the cloud is known to have carried.
	carried   int64
	recheckAt time.Time

	// targets are the nodes as the cloud's health check finds them, and expected those that should pass it, sorted.
	targets  []providers.Target
	expected []string
	// targetDelay is the time between the last two rechecks, or 0 before the first.
	targetDelay time.Duration
}

// request is made from a plan and not from the Service, so the cloud follows the nodes while an edit is rejected.
func (r *remote) request(plan *balancer.Plan) *providers.Balancer {
	b := frontend.BalancerOf(balancer.FromSpec(new(plan.Spec()))) // In its stored form, one plan is always one request.
	b.Nodes, b.HealthCheck = r.cluster.Nodes.Targets, providers.HealthCheck{Port: plan.HealthCheckPort, Path: "/healthz"}
	if plan.HealthCheckPort == v1beta1.HealthPort {
		b.HealthCheck.Path = "/" + balancer.NameOf(r.service.Key)
	}
	return &b
}

// triedPlan reports whether the last Ensure asked for the plan, whatever the nodes were.
func (r *remote) triedPlan() bool {
	if r.tried == nil {
		return false
	}
	b := r.request(r.plan)
	b.Nodes, b.Inherited = r.tried.Nodes, r.tried.Inherited
	return reflect.DeepEqual(b, r.tried)
}

func (r *remote) ensure() {
	r.followTargets()
	edited, narrowing := !r.triedPlan(), r.plan.Narrowed && !r.narrowed
	unchanged := !edited && reflect.DeepEqual(r.cluster.Nodes.Targets, r.tried.Nodes)
	if r.call != nil {
		if narrowing && edited && !r.overtaken {
			r.overtaken, r.agenda.Cancel = true, append(r.agenda.Cancel, r.call)
		}
		return
	}
	if unchanged && (!narrowing || r.retry.Err != nil) && r.agenda.Before(r.service.Key, r.recheckAt) {
		return
	}
	routine := !narrowing && (!edited || r.tried == nil && len(r.plan.Addresses) > 0)
	if r.tried = r.request(r.plan); !unchanged {
		r.ensured, r.targetDelay = false, 0
	}
	wanted := []providers.Balancer{*r.tried}
	if narrowing && r.next != nil {
		// The edit may be the very cure for what keeps the old plan from working.
		wanted = append(wanted, *r.request(r.next))
	}
	var result providers.Result
	var skippedAhead bool
	r.start(routine, func(ctx context.Context, provider providers.Provider) (err error) {
		if result, err = provider.Ensure(ctx, wanted[0]); err != nil && len(wanted) > 1 && ctx.Err() == nil {
			if cured, again := provider.Ensure(ctx, wanted[1]); again == nil {
				result, err, skippedAhead = cured, nil, true
			}
		}
		return err
	}, func() {
		r.ensured, r.answer, r.targets = true, &result, result.Targets
		r.narrowed = r.narrowed || r.plan.Narrowed && r.triedPlan()
		if r.recheckAt = r.nextRecheck(); skippedAhead {
			r.recheckAt = time.Time{}
		}
	})
}

func (r *remote) remove() (gone bool, failure error) {
	if !r.deleted && r.call == nil && (r.tried != nil || !r.agenda.Before(r.service.Key, r.retry.NotBefore)) {
		name, nodes := providers.ServiceName(r.service.Key), r.cluster.Nodes.Targets
		r.tried, r.retry.Err = nil, nil
		r.start(false, func(ctx context.Context, provider providers.Provider) error {
			if deleter, ok := provider.(providers.NodeDeleter); ok {
				return deleter.DeleteWithNodes(ctx, name, nodes)
			}
			return provider.Delete(ctx, name)
		}, func() { r.deleted = true })
	}
	if r.tried != nil {
		return false, nil
	}
	return r.deleted, r.retry.Err
}

// start asks for a call of run. Then it calls succeeded, or arranges another attempt.
func (r *remote) start(routine bool, run func(context.Context, providers.Provider) error, succeeded func()) {
	key := r.service.Key
	r.overtaken, r.call = false, &agenda.Call{Service: key, Routine: routine, Run: run, Done: func(err error) {
		switch r.call = nil; {
		case err == nil:
			r.retry = agenda.Retry{}
			succeeded()
		case r.overtaken:
			r.recheckAt = time.Time{}
		default:
			r.agenda.Failed = append(r.agenda.Failed, "Provider")
			r.cluster.Log.Warn("the cloud refused, and will be asked again", "service", key.String(), "error", err)
			r.retry.Fail(r.agenda.Now, err, time.Second, driftInterval)
			r.recheckAt = r.retry.NotBefore
		}
		r.agenda.Replan(key)
	}}
	r.agenda.Calls = append(r.agenda.Calls, r.call)
}

func (r *remote) enterAnswer(plan *balancer.Plan) {
	if r.answer == nil {
		return
	}
	plan.Addresses, plan.HealthCheckSources, r.answer = frontend.AddressesOf(*r.answer), r.answer.HealthCheckSources, nil
	// An address that could not be kept is forgotten, or the Service would move when it comes free.
	plan.Inherited = slices.DeleteFunc(slices.Clone(plan.Inherited), func(old balancer.Address) bool {
		return !slices.ContainsFunc(plan.Addresses, func(a balancer.Address) bool { return a.IP == old.IP && a.Hostname == old.Hostname })
	})
}

// followTargets has the cloud asked again soon when a speaker or a Local Service's pod has come or gone.
func (r *remote) followTargets() {
	var expected []string
	hasPod := map[string]bool{}
	for _, pod := range r.cluster.Pods(r.service.Key, cluster.Endpoint.Usable) {
		hasPod[pod.Node] = true
	}
	for _, node := range r.cluster.Nodes.Targets {
		if r.cluster.Nodes.Live(node.Name) && (hasPod[node.Name] || !r.plan.ExternalLocal) {
			expected = append(expected, node.Name)
		}
	}
	if !slices.Equal(expected, r.expected) {
		r.expected, r.targetDelay = expected, 0
		if soon := r.agenda.Now.Add(firstTargetRecheck); r.ensured && soon.Before(r.recheckAt) {
			r.recheckAt = soon
		}
	}
}

// nextRecheck is until when the cloud's last answer is good. Services differ by up to a fifth, so that their calls spread out.
func (r *remote) nextRecheck() time.Time {
	settled := !r.allDown() && !slices.ContainsFunc(r.targets, func(t providers.Target) bool { return t.Healthy != r.expects(t.Node) })
	// A node that the cloud has not judged is missing from its answer. It may also never be, as one beyond a quota.
	awaited := len(r.targets) < len(r.expected) && r.targetDelay < lastTargetRecheck
	delay := driftInterval
	if !r.plan.Closed && (!settled || awaited) {
		r.targetDelay = min(max(2*r.targetDelay, firstTargetRecheck), lastTargetRecheck)
		delay = r.targetDelay
	}
	return r.agenda.Now.Add(delay + delay/5000*time.Duration(crc32.ChecksumIEEE([]byte(r.service.Key.String()))%1000))
}

func (r *remote) expects(node string) bool {
	_, found := slices.BinarySearch(r.expected, node)
	return found
}

func (r *remote) allDown() bool {
	return len(r.targets) > 0 && !slices.ContainsFunc(r.targets, func(t providers.Target) bool { return t.Healthy })
}

func (r *remote) check() service.Check {
	generation := r.service.Stored.Generation
	switch current := r.service.Condition(v1beta1.ConditionProgrammed); {
	case r.retry.Err != nil:
		return service.Fail(service.ReasonProviderError, r.riskNote(r.plan)+r.retry.Err.Error())
	case r.plan.Closed:
		return r.closedCheck()
	case r.plan.Narrowed && (!r.narrowed || r.next != nil):
	case r.ensured && r.triedPlan() && r.allDown():
		return service.Fail(reasonNoHealthyTargets, "The cloud's health check fails on every node: "+r.describe(r.targets))
	// In the second case only the nodes have changed, or the leader.
	case r.ensured && r.triedPlan(), current.OK && generation == r.carried:
		r.carried = generation
		return service.Check{OK: true}
	case current.Reason == reasonNoHealthyTargets:
		return current
	}
	return service.Fail(service.ReasonPending, "Waiting for the cloud.")
}

// unhealthyTargets describes the nodes that the cloud has taken out, while others serve.
func (r *remote) unhealthyTargets() service.Problem {
	// With Local, a node without a pod is meant to fail.
	down := slices.DeleteFunc(slices.Clone(r.targets), func(t providers.Target) bool { return t.Healthy || r.plan.ExternalLocal && !r.expects(t.Node) })
	if len(down) == 0 || r.plan.Closed || r.allDown() {
		return service.Problem{}
	}
	return service.Problem{Reason: reasonTargetsUnhealthy, Message: fmt.Sprintf("The cloud's health check fails on %d of %d nodes: %s", len(down), len(r.targets), r.describe(down))}
}

func (r *remote) describe(targets []providers.Target) string {
	names := make([]string, len(targets))
	for i, target := range targets {
		if names[i] = target.Node; target.Detail != "" {
			names[i] += " (" + target.Detail + ")"
		}
	}
	slices.Sort(names)
	cure := "See that their speakers run"
	if r.plan.ExternalLocal {
		cure = "See that a pod is ready and its node's speaker runs"
	}
	return fmt.Sprintf("%s. %s, and that no firewall keeps the cloud from their node ports or from TCP port %d.", printable.Abridge(names, 8, ", "), cure, r.plan.HealthCheckPort)
}
