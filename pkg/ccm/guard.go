package ccm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// Guard wraps a plugin's load balancer, for use under the stock service controller.
// A Service that the profile rejects never reaches the plugin, so no port is dropped
// in silence. Every Service gets lb-controller's conditions, for which services needs
// to get Services and update their status.
//
// The plugin still builds one front end from spec.ports. So Guard also rejects a
// Service with the ports annotation, and one that would take several addresses.
func Guard(plugin cloudprovider.LoadBalancer, profile capabilities.Profile, services corev1client.ServicesGetter) cloudprovider.LoadBalancer {
	return &guard{LoadBalancer: plugin, profile: profile, services: services, accepted: map[types.NamespacedName]*corev1.Service{}}
}

type guard struct {
	cloudprovider.LoadBalancer
	profile  capabilities.Profile
	services corev1client.ServicesGetter

	mu sync.Mutex
	// accepted holds the last version of each Service that the plugin was given.
	accepted map[types.NamespacedName]*corev1.Service
}

func nameOf(s *corev1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Name}
}

// judge gives the Accepted condition and the warnings.
func (g *guard) judge(s *corev1.Service) service.Checks {
	spec, refusal := service.Read(s, service.Options{DefaultForwarding: capabilities.Proxy})
	checks := service.Checks{Warnings: spec.Warnings}
	if refusal != nil {
		checks.Accepted = service.Check{Problem: *refusal}
		return checks
	}
	// The plugin honours its own annotations, TLS included.
	spec.Request.Annotations = nil
	plan := capabilities.Decide(spec.Request, g.profile)
	checks.Accepted = service.Verdict(plan)
	if what, cure := g.beyondThePlugin(s, spec.Request); checks.Accepted.OK && what != "" {
		checks.Accepted = service.Fail(capabilities.ReasonFeatureNotSupported,
			fmt.Sprintf("%s could carry this Service, but this cluster's cloud plugin %s. %s.", g.profile.Name(), what, cure))
	}
	return checks
}

// beyondThePlugin finds what only lb-controller's own controller and speakers would honour.
func (g *guard) beyondThePlugin(s *corev1.Service, request capabilities.Request) (what, cure string) {
	request.AllowSplit = false
	switch {
	case request.Ranged:
		return "knows only spec.ports", "List the ports of " + v1beta1.AnnotationPorts + " there"
	case request.Forwarding != capabilities.Proxy && request.AffinityMode != "":
		return "does not read " + v1beta1.AnnotationAffinity, "Use sessionAffinity in its place"
	case request.Forwarding != capabilities.Proxy:
		return "leaves forwarding to the cluster's proxy", "Drop " + v1beta1.AnnotationForwarding
	case request.Internal:
		return "does not read " + v1beta1.AnnotationInternal + ", so the Service could be public", "Use the cloud's own annotation in its place"
	case s.Annotations[v1beta1.AnnotationAddresses] != "":
		return "does not read " + v1beta1.AnnotationAddresses, "Use spec.loadBalancerIP, or the cloud's own annotation, in its place"
	case capabilities.Decide(request, g.profile).Verdict == capabilities.Reject:
		return "makes only one load balancer for a Service", "Divide the ports among several Services"
	}
	return "", ""
}

func (g *guard) EnsureLoadBalancer(ctx context.Context, cluster string, s *corev1.Service, nodes []*corev1.Node) (*corev1.LoadBalancerStatus, error) {
	checks := g.judge(s)
	if !checks.Accepted.OK {
		rejection := fmt.Errorf("%s: %s", checks.Accepted.Reason, checks.Accepted.Message)
		return nil, errors.Join(rejection, g.writeStatus(ctx, s, func(status *corev1.ServiceStatus) {
			// What the plugin made earlier is untouched, and so is what was said of it.
			checks.Allocated = service.Current(status.Conditions, v1beta1.ConditionAllocated)
			checks.Programmed = service.Current(status.Conditions, v1beta1.ConditionProgrammed)
			checks.Announced = notAnnounced
			status.Conditions = checks.Conditions(status.Conditions, s.Generation)
			markClosedPorts(status.LoadBalancer.Ingress, s, g.lastAccepted(s), checks.Accepted.Reason)
		}))
	}

	g.mu.Lock()
	g.accepted[nameOf(s)] = s
	g.mu.Unlock()
	made, err := g.LoadBalancer.EnsureLoadBalancer(ctx, cluster, s, nodes)
	if errors.Is(err, cloudprovider.ImplementedElsewhere) {
		return made, err
	}
	writeErr := g.writeStatus(ctx, s, func(status *corev1.ServiceStatus) {
		// The service controller writes the same just after. Ready must not come before the address.
		if err == nil && made != nil {
			status.LoadBalancer = *made.DeepCopy()
		}
		checks.Allocated, checks.Programmed = outcome(status.LoadBalancer, err)
		checks.Announced = notAnnounced
		status.Conditions = checks.Conditions(status.Conditions, s.Generation)
	})
	if writeErr != nil {
		return nil, errors.Join(err, writeErr)
	}
	return made, err
}

var notAnnounced = service.Pass(service.ReasonNotApplicable, "The cloud brings traffic to the nodes.")

func outcome(status corev1.LoadBalancerStatus, err error) (allocated, programmed service.Check) {
	programmed = service.Pass(v1beta1.ConditionProgrammed, "The cloud carries the listeners.")
	if _, waiting := errors.AsType[*api.RetryError](err); waiting {
		programmed = service.Fail(service.ReasonPending, err.Error())
	} else if err != nil {
		programmed = service.Fail(service.ReasonProviderError, err.Error())
	}
	switch {
	case len(status.Ingress) > 0:
		return service.Pass(v1beta1.ConditionAllocated, "The cloud has given it an address."), programmed
	case err != nil:
		return programmed, programmed
	}
	return service.Fail(service.ReasonPending, "The cloud has given it no address yet."), programmed
}

// markClosedPorts lists every port of a rejected Service, with an error on those that
// the rejected edit added. It cannot tell which those are without the version before.
func markClosedPorts(ingress []corev1.LoadBalancerIngress, s, before *corev1.Service, reason string) {
	if before == nil {
		return
	}
	var statuses []corev1.PortStatus
	for _, port := range s.Spec.Ports {
		status := corev1.PortStatus{Port: port.Port, Protocol: port.Protocol}
		if !slices.ContainsFunc(before.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port.Port && p.Protocol == port.Protocol }) {
			status.Error = new(v1beta1.GroupVersion.Group + "/" + reason)
		}
		statuses = append(statuses, status)
	}
	for i := range ingress {
		ingress[i].Ports = statuses
	}
}

func (g *guard) lastAccepted(s *corev1.Service) *corev1.Service {
	g.mu.Lock()
	defer g.mu.Unlock()
	if before := g.accepted[nameOf(s)]; before != nil && before.UID == s.UID {
		return before
	}
	return nil
}

// UpdateLoadBalancer is also called for a Service that was rejected. Its front end
// then follows the nodes as the last version that was accepted.
func (g *guard) UpdateLoadBalancer(ctx context.Context, cluster string, s *corev1.Service, nodes []*corev1.Node) error {
	if !g.judge(s).Accepted.OK {
		if s = g.lastAccepted(s); s == nil {
			return nil
		}
	}
	return g.LoadBalancer.UpdateLoadBalancer(ctx, cluster, s, nodes)
}

// GetLoadBalancer counts what Guard has to clean up as existing, because the service
// controller calls EnsureLoadBalancerDeleted only then.
func (g *guard) GetLoadBalancer(ctx context.Context, cluster string, s *corev1.Service) (*corev1.LoadBalancerStatus, bool, error) {
	status, exists, err := g.LoadBalancer.GetLoadBalancer(ctx, cluster, s)
	leaving := s.DeletionTimestamp != nil || s.Spec.Type != corev1.ServiceTypeLoadBalancer
	if err == nil && !exists && leaving {
		return &corev1.LoadBalancerStatus{}, true, nil
	}
	return status, exists, err
}

func (g *guard) EnsureLoadBalancerDeleted(ctx context.Context, cluster string, s *corev1.Service) error {
	_, exists, err := g.LoadBalancer.GetLoadBalancer(ctx, cluster, s)
	if err == nil && exists {
		err = g.LoadBalancer.EnsureLoadBalancerDeleted(ctx, cluster, s)
	}
	if err != nil {
		return err
	}
	g.mu.Lock()
	delete(g.accepted, nameOf(s))
	g.mu.Unlock()
	if s.DeletionTimestamp != nil {
		return nil
	}
	return g.writeStatus(ctx, s, func(status *corev1.ServiceStatus) { status.Conditions = service.WithoutOurs(status.Conditions) })
}

// writeStatus edits the stored status, since the controller's copy may be behind. It writes only a change.
func (g *guard) writeStatus(ctx context.Context, s *corev1.Service, edit func(*corev1.ServiceStatus)) error {
	client := g.services.Services(s.Namespace)
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		stored, err := client.Get(ctx, s.Name, metav1.GetOptions{})
		if err != nil || stored.UID != s.UID {
			return err
		}
		before := stored.Status.DeepCopy()
		edit(&stored.Status)
		if stored.Spec.Type != corev1.ServiceTypeLoadBalancer {
			stored.Status.LoadBalancer = before.LoadBalancer
		}
		if !equality.Semantic.DeepEqual(withDefaults(*before), withDefaults(stored.Status)) {
			_, err = client.UpdateStatus(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("writing the Service's conditions: %w", err)
	}
	return nil
}

// withDefaults sets ipMode as the API server does.
func withDefaults(status corev1.ServiceStatus) corev1.ServiceStatus {
	status = *status.DeepCopy()
	for i, ingress := range status.LoadBalancer.Ingress {
		if ingress.IP != "" && ingress.IPMode == nil {
			status.LoadBalancer.Ingress[i].IPMode = new(corev1.LoadBalancerIPModeVIP)
		}
	}
	return status
}
