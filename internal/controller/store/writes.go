package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/planner"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	// quietAttempts is how often a plan fails to be stored before its Service is told, or a race is lost before the log is.
	quietAttempts = 4

	// Before v2.10 kube-router ignores ipMode, and puts each address of a Service's status on every
	// node. With a node's own address that cuts the node off. This annotation stops every version,
	// whatever its value. The value tells ours from a user's.
	kubeRouterSkip, kubeRouterValue = "kube-router.io/service.skiplbips", v1beta1.LoadBalancerClass
)

var errOldCRDs = errors.New("the API server dropped fields of the LoadBalancer; apply this release's CRDs")

// The ranks of the Services that may need a write, the most pressing first.
const (
	// Packets wait for a plan, and for the address from which the cluster's proxy makes its rules.
	packetsWait = iota
	// A new Service that nodes have reported on is likely to be one write from Ready.
	usersWait
	// A speaker has room for only so many reports until they are copied.
	speakersWait
	statusOnly
	ranks
)

// record is how the writing of one Service's objects stands.
type record struct {
	*planner.Entry
	queued  [ranks]bool
	writing bool
	// quietUntil is how long a new Service's first status waits for the nodes.
	quietUntil time.Time
	// mayExist is true from an attempt to create the LoadBalancer until it is deleted: a request that failed may still have taken effect.
	mayExist bool
	// A plan that cannot be stored must not hold up the status that says so.
	planRetry, reportRetry agenda.Retry
	// written is the status as we last left it, until someone else changes it. contest counts such changes.
	written *corev1.ServiceStatus
	contest agenda.Retry
}

// write is a request that is yet to be sent. apply takes its outcome, and says whether that is a failure.
type write struct {
	agenda.Write
	kind  string
	retry *agenda.Retry
	apply func(written runtime.Object, err error) error
}

// writer makes the requests, and sends them.
type writer struct {
	agenda   *agenda.Agenda
	cluster  *source.Cluster
	inFlight int
}

func (s *writer) start(r *record, w *write) {
	if w == nil || s.agenda.Before(r.Key, w.retry.NotBefore) {
		return
	}
	r.writing, s.inFlight = true, s.inFlight+1
	w.Done = func(written runtime.Object, err error) {
		r.writing, s.inFlight = false, s.inFlight-1
		s.agenda.Review(r.Key)
		if err = w.apply(written, err); err == nil {
			*w.retry = agenda.Retry{}
			return
		}
		if w.retry.Fail(s.agenda.Now, err, 20*time.Millisecond, 30*time.Second); !agenda.Raced(err) || w.retry.Failures > quietAttempts {
			s.agenda.Failed = append(s.agenda.Failed, w.kind)
			s.cluster.Log.Warn("a write failed, and will be tried again", "service", r.Key.String(), "kind", w.kind, "error", err, "delay", w.retry.NotBefore.Sub(s.agenda.Now).String())
		}
	}
	s.agenda.Send(&w.Write)
}

func (s *writer) storePlan(r *record) *write {
	verb, lb := agenda.Create, &v1beta1.LoadBalancer{ObjectMeta: metav1.ObjectMeta{Name: balancer.NameOf(r.Key)}, Spec: r.Plan.Spec()}
	if r.mayExist = true; r.Stored != nil {
		verb, lb.ObjectMeta = agenda.Update, r.StoredMeta
	}
	return s.writeLoadBalancer(r, &r.planRetry, verb, lb)
}

func (s *writer) storeStatus(r *record, status v1beta1.LoadBalancerStatus) *write {
	return s.writeLoadBalancer(r, &r.reportRetry, agenda.UpdateStatus, &v1beta1.LoadBalancer{ObjectMeta: r.StoredMeta, Spec: r.Stored.Spec(), Status: status})
}

func (s *writer) writeLoadBalancer(r *record, retry *agenda.Retry, verb agenda.Verb, lb *v1beta1.LoadBalancer) *write {
	return &write{agenda.Write{Verb: verb, Object: lb}, "LoadBalancer", retry, func(object runtime.Object, err error) error {
		if apierrors.IsNotFound(err) {
			s.cluster.LostLoadBalancer(r.Service, lb.UID, false)
		}
		if err != nil {
			return err
		}
		written := object.(*v1beta1.LoadBalancer)
		// The server drops what its schema does not know, and writing again would not help.
		if s.cluster.WroteLoadBalancer(r.Service, written); verb != agenda.UpdateStatus && !equality.Semantic.DeepEqual(written.Spec, lb.Spec) {
			return errOldCRDs
		}
		return nil
	}}
}

func (s *writer) deleteLoadBalancer(r *record) *write {
	lb := &v1beta1.LoadBalancer{ObjectMeta: metav1.ObjectMeta{Name: balancer.NameOf(r.Key)}}
	return &write{agenda.Write{Verb: agenda.Delete, Object: lb}, "LoadBalancer", &r.planRetry, func(_ runtime.Object, err error) error {
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		r.mayExist = false
		s.cluster.LostLoadBalancer(r.Service, r.StoredMeta.UID, err == nil)
		return nil
	}}
}

// fields are a part of a JSON merge patch, in which nil removes a field.
type fields map[string]any

// patchService sends a patch that applies only to the version it was made from. done, which may be nil, gets the Service as written.
func (s *writer) patchService(r *record, metadata, status fields, done func(*corev1.Service)) *write {
	verb, patch := agenda.Patch, fields{"metadata": metadata}
	if metadata["resourceVersion"] = r.Object.ResourceVersion; status != nil {
		verb, patch["status"] = agenda.PatchStatus, status
	}
	body, _ := json.Marshal(patch) // It has no value that JSON cannot hold.
	return &write{agenda.Write{Verb: verb, Object: r.Object, Patch: body}, "Service", &r.reportRetry, func(object runtime.Object, err error) error {
		if written, _ := object.(*corev1.Service); err == nil && s.cluster.WroteService(r.Service, written) && done != nil {
			done(written)
		}
		return err
	}}
}

func (s *writer) setFinalizers(r *record, finalizers []string) *write {
	return s.patchService(r, fields{"finalizers": finalizers}, nil, nil)
}

// setStatus returns nil if the Service has that status.
func (s *writer) setStatus(r *record, status corev1.ServiceStatus, done func(*corev1.Service)) *write {
	if slices.Equal(status.Conditions, r.Object.Status.Conditions) && equality.Semantic.DeepEqual(status.LoadBalancer, r.Object.Status.LoadBalancer) {
		return nil
	}
	return s.patchService(r, fields{}, fields{"conditions": status.Conditions, "loadBalancer": fields{"ingress": status.LoadBalancer.Ingress}}, done)
}

// annotate sets annotations, and removes those that are to be empty. It returns nil if the Service has them so.
func (s *writer) annotate(r *record, wanted map[string]string) *write {
	changes := fields{}
	for key, value := range wanted {
		if has := r.Object.Annotations[key]; has != value && value == "" {
			changes[key] = nil
		} else if has != value {
			changes[key] = value
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return s.patchService(r, fields{"annotations": changes}, nil, nil)
}

func wantedAnnotations(s *source.Service, podAddresses string) map[string]string {
	wanted := map[string]string{v1beta1.AnnotationAssignedPorts: assignedPorts(s.Stored), v1beta1.AnnotationPodAddresses: podAddresses}
	// kube-router's is set before the status has a node's address, and removed only after the status has none.
	listed := slices.ContainsFunc(s.Object.Status.LoadBalancer.Ingress, func(ingress corev1.LoadBalancerIngress) bool {
		return ingress.IPMode != nil && *ingress.IPMode == corev1.LoadBalancerIPModeProxy
	})
	value, annotated := s.Object.Annotations[kubeRouterSkip]
	if onNodes := s.Stored != nil && s.Stored.NodePool != nil; onNodes && !annotated {
		wanted[kubeRouterSkip] = kubeRouterValue
	} else if !onNodes && !listed && value == kubeRouterValue {
		wanted[kubeRouterSkip] = ""
	}
	return wanted
}

// assignedPorts says what each "auto" entry became, in the annotation's own grammar.
func assignedPorts(lb *balancer.Stored) string {
	if lb == nil {
		return ""
	}
	var entries []string
	for _, l := range lb.Listeners {
		inBlock := func(block ports.Listener) bool {
			return !block.InSpec && block.Protocol == l.Protocol && block.Contains(l.First)
		}
		if written := lb.AutoFor[l.Span]; written != 0 && (!l.InSpec || !slices.ContainsFunc(lb.Listeners, inBlock)) {
			entries = append(entries, fmt.Sprintf("%s->%s", l.Range, balancer.Moved(l.Span, written)))
		}
	}
	return strings.Join(entries, ",")
}
