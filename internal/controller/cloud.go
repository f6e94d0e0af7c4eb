package controller

import (
	"context"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

const (
	// finalizer keeps a Service visible until what it costs at the cloud is gone.
	finalizer = "lb-controller.dev/cleanup"
	// cloudNodePortPool is the pool that a remapping cloud's node ports come from.
	cloudNodePortPool = "cloud-node-ports"

	maxCloudCalls = 4
	cloudTimeout  = 20 * time.Minute
	driftInterval = 5 * time.Minute
	// kubeProxyHealthPort tells whether a node can forward at all.
	kubeProxyHealthPort = 10256
)

// cloudState is how far the cloud has got with one entry.
type cloudState struct {
	calling bool
	// tried is what the last Ensure asked for, and ensured is true if it succeeded.
	tried   *providers.Balancer
	ensured bool
	deleted bool
	// recheckAt is when to look for drift.
	recheckAt time.Time
	retry     retry
}

func needsCloud(plan *v1beta1.LoadBalancerSpec) bool {
	return plan != nil && (plan.Delivery == v1beta1.DeliveryPassthrough || plan.Delivery == v1beta1.DeliveryNodePorts)
}

// planCloud completes a plan with all that can be known before the cloud is asked.
func (c *controller) planCloud(e *entry, plan *v1beta1.LoadBalancerSpec, balancer providers.Balancer) error {
	plan.Parts = storeParts(balancer.Plan.Parts)
	if needsCloud(e.plan) {
		plan.Addresses, plan.HealthCheckSources = e.plan.Addresses, e.plan.HealthCheckSources
	}
	plan.Delivery = v1beta1.DeliveryNodePorts
	if balancer.Plan.Passthrough {
		plan.Delivery = v1beta1.DeliveryPassthrough
		return nil
	}

	nodePorts, usable := kubernetesNodePorts(balancer)
	if !usable || plan.Forwarding != v1beta1.ForwardingProxy {
		result, err := c.metal.Ensure(c.ctx, nodePortRequest(balancer))
		if err != nil {
			return err
		}
		e.holds, nodePorts, plan.Forwarding = true, result.AutoPorts, v1beta1.ForwardingNAT
	}
	for i, listener := range plan.Listeners {
		plan.Listeners[i].NodePort = nodePorts[listener.Port]
	}
	return nil
}

// kubernetesNodePorts are usable when each port has one, the same on all its protocols.
func kubernetesNodePorts(balancer providers.Balancer) (nodePorts map[uint16]uint16, usable bool) {
	nodePorts = map[uint16]uint16{}
	for _, listener := range balancer.Request.Listeners {
		if other, seen := nodePorts[listener.First]; listener.NodePort == 0 || (seen && other != listener.NodePort) {
			return nil, false
		}
		nodePorts[listener.First] = listener.NodePort
	}
	return nodePorts, true
}

// nodePortRequest asks for a block of node ports for every listener, since a range has no NodePorts.
func nodePortRequest(balancer providers.Balancer) providers.Balancer {
	balancer.Placement = providers.Placement{Pool: cloudNodePortPool}
	balancer.Request.Addresses = nil
	balancer.Request.Listeners = slices.Clone(balancer.Request.Listeners)
	for i := range balancer.Request.Listeners {
		balancer.Request.Listeners[i].Auto = true
	}
	return balancer
}

// cloudBalancer comes from the stored plan, so the cloud follows nodes while an edit is rejected.
func (c *controller) cloudBalancer(e *entry) *providers.Balancer {
	balancer := balancerOf(e.plan)
	balancer.Placement = providers.Placement{}
	balancer.Nodes = c.nodeView().targets
	balancer.HealthCheck = providers.HealthCheck{Port: e.plan.HealthCheckPort, Path: "/healthz"}
	return &balancer
}

func healthCheckPort(s *corev1.Service, plan *v1beta1.LoadBalancerSpec) uint16 {
	if port := s.Spec.HealthCheckNodePort; port != 0 && plan.ExternalLocal {
		return uint16(port)
	}
	return kubeProxyHealthPort
}

func (c *controller) ensureCloud(e *entry) {
	if e.cloud == nil {
		e.cloud = &cloudState{}
	}
	state, balancer := e.cloud, c.cloudBalancer(e)
	unchanged := reflect.DeepEqual(balancer, state.tried)
	if state.calling || (unchanged && time.Now().Before(state.recheckAt)) {
		return
	}
	state.tried, state.ensured = balancer, state.ensured && unchanged
	var result providers.Result
	c.callCloud(e, func(ctx context.Context) (err error) {
		result, err = c.Provider.Ensure(ctx, *balancer)
		return err
	}, func() {
		state.ensured = true
		c.recheckCloud(e, wait.Jitter(driftInterval, 0.2))
		if needsCloud(e.plan) {
			plan := *e.plan
			plan.Addresses, plan.HealthCheckSources = addressesOf(result), texts(result.HealthCheckSources)
			plan.Summary = summarize(&plan)
			c.setPlan(e, &plan)
		}
	})
}

// deleteCloud reports whether the cloud has nothing left of the entry, and otherwise sees to it.
func (c *controller) deleteCloud(e *entry) bool {
	if e.cloud == nil {
		if !needsCloud(e.plan) && (e.service == nil || !slices.Contains(e.service.Finalizers, finalizer)) {
			return true
		}
		e.cloud = &cloudState{}
	}
	state := e.cloud
	if !state.deleted && !state.calling && (state.tried != nil || state.retry.due()) {
		state.tried, state.retry.err = nil, nil
		c.callCloud(e, func(ctx context.Context) error { return c.Provider.Delete(ctx, e.name()) }, func() { state.deleted = true })
	}
	return state.deleted
}

// callCloud runs call outside the loop, and then succeeded in it, or arranges another attempt.
func (c *controller) callCloud(e *entry, call func(context.Context) error, succeeded func()) {
	state := e.cloud
	state.calling = true
	c.workers.Go(func() {
		select {
		case c.cloudSlots <- struct{}{}:
			defer func() { <-c.cloudSlots }()
		case <-c.ctx.Done():
			return
		}
		ctx, cancel := context.WithTimeout(c.ctx, cloudTimeout)
		defer cancel()
		err := c.fence()
		if err == nil {
			err = call(ctx)
		}
		c.post(func() {
			state.calling = false
			if err == nil {
				state.retry = retry{}
				succeeded()
			} else {
				c.metrics.errors.WithLabelValues("Provider").Inc()
				c.Log.Warn("the cloud refused, and will be asked again", "service", e.key.String(), "error", err)
				c.recheckCloud(e, state.retry.failed(err, time.Second, driftInterval))
			}
			c.touch(e)
		})
	})
}

func (c *controller) recheckCloud(e *entry, delay time.Duration) {
	e.cloud.recheckAt = time.Now().Add(delay)
	c.after(delay, func() { c.touch(e) })
}

// cloudCheck says whether the cloud carries the stored plan.
func (c *controller) cloudCheck(e *entry) service.Check {
	state := e.cloud
	switch current := service.Current(e.service.Status.Conditions, v1beta1.ConditionProgrammed); {
	case state == nil:
	case state.retry.err != nil:
		return service.Fail(service.ReasonProviderError, state.retry.err.Error())
	case state.ensured && slices.Equal(state.tried.Request.Listeners, balancerOf(e.plan).Request.Listeners):
		return programmed
	case current.OK && !e.mayExist, current.OK && e.stored.Generation == e.reportedGeneration:
		// Only the nodes changed, or this term is checking what an earlier one made.
		return programmed
	}
	return service.Fail(service.ReasonPending, "Waiting for the cloud.")
}

// reportDeletion tells a Service that its finalizer holds why the cloud will not let go.
func (c *controller) reportDeletion(e *entry) *write {
	if e.service == nil || e.cloud.tried != nil || e.cloud.retry.err == nil {
		return nil
	}
	status := *e.service.Status.DeepCopy()
	failure := service.Fail(service.ReasonProviderError, "Deleting the cloud's load balancer failed: "+e.cloud.retry.err.Error())
	service.SetCondition(&status.Conditions, v1beta1.ConditionProgrammed, failure, e.service.Generation)
	service.SetCondition(&status.Conditions, v1beta1.ConditionReady, failure, e.service.Generation)
	if sameStatus(status, e.service.Status) {
		return nil
	}
	return c.patchStatus(e, status, nil)
}
