package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
)

// Reader reads a cluster with whatever rights the user has, and notes what it could not see.
type Reader struct {
	// Client's namespace is the controller's. When it is empty, all are searched.
	Client           *kube.Client
	MetalLBNamespace string
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

func (r Reader) get(ctx context.Context, key kube.Key) (*corev1.Service, error) {
	svc, err := r.Client.CoreV1().Services(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, notYet{fmt.Sprintf("There is no Service %s. Name it as NAMESPACE/NAME, or with -n.", key)}
	}
	return svc, err
}

// Env reads one Service, and nothing else, and describes it as the function Env does.
func (r Reader) Env(ctx context.Context, key kube.Key, pod string) (string, error) {
	svc, err := r.get(ctx, key)
	if err != nil {
		return "", err
	}
	return Env(svc, pod)
}

// Service reports on one Service. It needs only the right to get that Service.
func (r Reader) Service(ctx context.Context, key kube.Key) (Service, error) {
	svc, err := r.get(ctx, key)
	if err != nil {
		return Service{}, err
	}
	var notes []string
	var lb *balancer.Stored
	var home string
	if plans, err := r.Client.LoadBalancers.List(ctx, named(balancer.NameOf(key))); err != nil {
		notes = append(notes, unread("The pool and the node are not shown", "LoadBalancers", err))
	} else if len(plans.Items) > 0 {
		lb, home = balancer.Read(&plans.Items[0]), plans.Items[0].Namespace
	}
	s := describe(svc, lb)
	refused := func(kind string) bool { return meta.IsStatusConditionFalse(svc.Status.Conditions, kind) }
	if lb != nil && lb.Narrowed {
		notes = append(notes, "The address and ports shown are those of the last good plan, cut down to what the Service now allows.")
	} else if lb != nil && (refused(v1beta1.ConditionAccepted) || refused(v1beta1.ConditionAllocated)) {
		notes = append(notes, "The address and ports shown are those of the last good plan, which stays in force.")
	}
	selector := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + key.Name}
	if endpoints, err := r.Client.EndpointSlices(key.Namespace).List(ctx, selector); err != nil {
		notes = append(notes, unread("Pods are not shown", "EndpointSlices", err))
	} else if s.Pods = podsOf(svc, endpoints.Items); len(s.Pods) == 0 {
		notes = append(notes, "No pod backs the Service.")
	}
	if _, problem, err := r.controller(ctx); err == nil && problem != "" && (svc.DeletionTimestamp == nil || slices.Contains(svc.Finalizers, service.Finalizer)) {
		notes = append(notes, problem)
	}
	s.Notes, s.home = notes, home
	return s, nil
}

// controller finds the controller's namespace by its Lease, and says so if none runs.
func (r Reader) controller(ctx context.Context) (namespace, problem string, err error) {
	leases, err := r.Client.Leases(r.Client.Namespace).List(ctx, named(kube.LeaderLease))
	if err != nil {
		return r.Client.Namespace, "", err
	}
	namespace = r.Client.Namespace
	for _, lease := range leases.Items {
		if fresh(lease) {
			return lease.Namespace, "", nil
		}
		namespace = cmp.Or(namespace, lease.Namespace)
	}
	return namespace, "No controller is running, so conditions may be out of date. Check the controller's pods and their logs.", nil
}

func fresh(lease coordinationv1.Lease) bool {
	// The allowance is for a workstation whose clock is a little ahead.
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second + 5*time.Second
	return ptr.Deref(lease.Spec.HolderIdentity, "") != "" && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < duration
}

func unread(effect, what string, err error) string {
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Sprintf("%s: you may not list %s.", effect, what)
	case apierrors.IsNotFound(err):
		return fmt.Sprintf("%s: the cluster has no %s. Install lb-controller's CRDs.", effect, what)
	}
	return fmt.Sprintf("%s: %v.", effect, err)
}

// Waiting is the error with which a function given to Wait asks to be called again.
func Waiting(why string) error { return notYet{why} }

// Wait calls try until it succeeds, fails for good or ctx ends, and tells progress what
// it waits for. It polls, so that the right to get one Service is enough.
func Wait(ctx context.Context, progress io.Writer, try func() error) error {
	var last error
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		err := try()
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return fmt.Errorf("gave up waiting: %w", cmp.Or(last, err))
		case !mayPass(err):
			return err
		case last == nil || last.Error() != err.Error():
			fmt.Fprintln(progress, "Waiting:", printable.Line(err.Error()))
		}
		last = err
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", last)
		case <-time.After(delay):
		}
	}
}

func mayPass(err error) bool {
	_, waiting := errors.AsType[notYet](err)
	_, unreachable := errors.AsType[*url.Error](err)
	return waiting || unreachable || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) ||
		apierrors.IsInternalError(err) || apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err)
}
