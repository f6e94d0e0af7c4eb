package configuration

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
)

const (
	reasonAccepted          = "Accepted"
	reasonInvalid           = "Invalid"
	reasonNotAsWritten      = "NotAsWritten"
	reasonCoversNodeAddress = "CoversNodeAddress"

	// reportDelay turns a burst of allocations into one write of the pool's status.
	reportDelay = 250 * time.Millisecond
	// maxListedSessions is the limit in BGPPeer's schema.
	maxListedSessions = 32
)

// Reporter writes the status of the configuration's objects, one at a time.
type Reporter struct {
	judge   *Judge
	usage   func(pool string) allocator.Usage
	objects map[objectName]*unstructured.Unstructured
	// told names the Events that MetalLB's objects have had in this term.
	told  map[string]bool
	basis basis
	due   agenda.Timer
	queue []*agenda.Write
}

type objectName struct{ kind, name string }

// basis is all that the reports depend on, beside the objects.
type basis struct {
	config, stored      *config.Config
	view                *source.View
	allocations, failed int
}

// objectStatus is the status of any configuration object: a kind sets only its own fields.
type objectStatus struct {
	Conditions    []metav1.Condition `json:"conditions,omitempty"`
	AssignedIPv4  *int64             `json:"assignedIPv4,omitempty"`
	AssignedIPv6  *int64             `json:"assignedIPv6,omitempty"`
	AvailableIPv4 *int64             `json:"availableIPv4,omitempty"`
	AvailableIPv6 *int64             `json:"availableIPv6,omitempty"`
	Nodes         *int               `json:"nodes,omitempty"`
	Established   *int               `json:"established,omitempty"`
	// Sessions is null when there is none, which a merge patch needs in order to remove the last.
	Sessions []v1beta1.NodeSession `json:"sessions"`
}

// NewReporter returns a Reporter of what the Judge finds.
func NewReporter(judge *Judge, usage func(pool string) allocator.Usage) *Reporter {
	return &Reporter{judge: judge, usage: usage, objects: map[objectName]*unstructured.Unstructured{}, told: map[string]bool{}}
}

// Step reports, a moment after anything has changed. allocations is a number that changes with the pools' usage.
func (r *Reporter) Step(changes source.Changes, allocations int) {
	j, a := r.judge, r.judge.agenda
	latest := basis{j.Config, j.stored, j.cluster.Nodes.View, allocations, j.retry.Failures}
	changed := latest != r.basis
	for kind, objects := range changes.ConfigStatus {
		for key, object := range objects {
			if r.objects[objectName{kind, key.Name}], changed = object, true; object == nil {
				delete(r.objects, objectName{kind, key.Name})
			}
		}
	}
	if r.basis = latest; changed {
		a.Set(&r.due, a.Now.Add(reportDelay))
	}
	if len(r.queue) == 0 && a.Fired(&r.due) {
		r.report()
	}
}

func (r *Reporter) report() {
	j, a := r.judge, r.judge.agenda
	a.Pools = map[string]allocator.Usage{}
	for _, pool := range j.Config.Pools {
		a.Pools[pool.Name] = r.usage(pool.Name)
	}
	for _, report := range j.Config.Reports {
		if report.Fault != "" {
			a.InvalidObjects++
		}
		// No object is said to be in use before the speakers can read it.
		if unstored := j.retry.Err; j.stored != j.Config && (unstored == nil || agenda.Raced(unstored)) {
			continue
		} else if unstored != nil && report.Fault == "" && (j.stored == nil || !slices.ContainsFunc(j.stored.Reports, report.SameVersion)) {
			report.Fault = fmt.Sprintf("The speakers do not have it, since the Secret %s cannot be written: %v.", config.StoredSecret, unstored)
		}
		if report.MetalLB {
			r.tell(report, warnings(report, a.Pools[report.Name]))
		} else {
			r.writeStatus(report, a.Pools[report.Name])
		}
	}
	if len(r.queue) > 0 {
		a.Send(r.queue[0])
	}
}

func (r *Reporter) enqueue(report config.Report, w *agenda.Write) {
	a := r.judge.agenda
	w.Done = func(written runtime.Object, err error) {
		if name := (objectName{report.Kind, report.Name}); err == nil && !report.MetalLB && r.objects[name] == w.Object {
			r.objects[name] = written.(*unstructured.Unstructured)
		} else if err != nil && !agenda.Raced(err) {
			r.judge.cluster.Log.Warn("cannot report on the configuration, and will try again", "kind", report.Kind, "name", report.Name, "error", err)
			a.Set(&r.due, a.Now.Add(retryDelay))
		}
		if r.queue = r.queue[1:]; len(r.queue) > 0 {
			a.Send(r.queue[0])
		}
	}
	r.queue = append(r.queue, w)
}

func (r *Reporter) writeStatus(report config.Report, usage allocator.Usage) {
	object := r.objects[objectName{report.Kind, report.Name}]
	if object == nil || object.GetGeneration() != report.Generation {
		return
	}
	var current objectStatus
	fields, _ := object.Object["status"].(map[string]any)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &current) // What cannot be read is written anew.

	status, accepted := objectStatus{Conditions: slices.Clone(current.Conditions)}, service.Pass(reasonAccepted, "The object is in use.")
	if report.Fault != "" {
		accepted = service.Fail(reasonInvalid, report.Fault)
	}
	service.SetCondition(&status.Conditions, v1beta1.ConditionAccepted, accepted, report.Generation)
	service.SetCondition(&status.Conditions, v1beta1.ConditionDegraded, warnings(report, usage), report.Generation)
	switch report.Kind {
	case config.KindPool:
		status.AssignedIPv4, status.AssignedIPv6 = &usage.AssignedIPv4, &usage.AssignedIPv6
		status.AvailableIPv4, status.AvailableIPv6 = &usage.AvailableIPv4, &usage.AvailableIPv6
	case config.KindPeer:
		up, down := sessions(r.judge.cluster.Nodes, report.Name)
		status.Nodes, status.Established = new(len(up)+len(down)), new(len(up))
		status.Sessions = append(down, up...)[:min(*status.Nodes, maxListedSessions)]
	}
	if !equality.Semantic.DeepEqual(status, current) {
		value, _ := json.Marshal(status) // It has no value that JSON cannot hold.
		r.enqueue(report, &agenda.Write{Verb: agenda.PatchStatus, Object: object,
			Patch: fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"status":%s}`, object.GetResourceVersion(), value)})
	}
}

// tell warns about one of MetalLB's objects, which are never written, by an Event.
// The Event is named after its text, so that a restart finds it there.
func (r *Reporter) tell(report config.Report, problem service.Check) {
	if report.Fault != "" {
		problem.Reason = reasonInvalid
	}
	message := cmp.Or(report.Fault, problem.Message)
	name := fmt.Sprintf("lb-controller.%.8x", sha256.Sum256([]byte(report.Kind+"/"+report.Name+"/"+message)))
	if problem.Reason == "" || r.told[name] {
		return
	}
	r.told[name] = true
	namespace, now := r.judge.cluster.MetalLBNamespace, metav1.NewTime(r.judge.agenda.Now)
	r.enqueue(report, &agenda.Write{Verb: agenda.Create, Object: &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: name},
		InvolvedObject: corev1.ObjectReference{APIVersion: "metallb.io/v1beta1", Kind: report.Kind, Namespace: namespace, Name: report.Name},
		Type:           corev1.EventTypeWarning, Reason: problem.Reason, Message: message,
		Source: corev1.EventSource{Component: "lb-controller"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}})
}

func warnings(report config.Report, usage allocator.Usage) service.Check {
	var all []service.Problem
	for _, message := range report.Warnings {
		all = append(all, service.Problem{Reason: reasonNotAsWritten, Message: message})
	}
	if report.Kind == config.KindPool && len(usage.NodeAddresses) > 0 {
		all = append(all, service.Problem{Reason: reasonCoversNodeAddress, Message: fmt.Sprintf(
			"Nodes have %s, which the pool never hands out. Take nodes' addresses out of the pool.", printable.Abridge(printable.Strings(usage.NodeAddresses), 8, ", "))})
	}
	return service.Degraded(all)
}

func sessions(nodes *source.Nodes, peer string) (up, down []v1beta1.NodeSession) {
	for _, node := range nodes.Running {
		for _, session := range nodes.Reports[node].Sessions {
			if session.Peer == peer && session.State == v1beta1.SessionEstablished {
				up = append(up, v1beta1.NodeSession{Node: node, Session: session})
			} else if session.Peer == peer {
				down = append(down, v1beta1.NodeSession{Node: node, Session: session})
			}
		}
	}
	return up, down
}
