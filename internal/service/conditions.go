package service

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// Reasons that reading and reporting give. Deciding and allocating have their own.
const (
	ReasonInvalidAnnotation = capabilities.ReasonInvalidAnnotation
	reasonUnknownAnnotation = "UnknownAnnotation"
	// ReasonPending is for a step that waits for an earlier one, or for a node to confirm.
	ReasonPending = "Pending"
	// ReasonNotApplicable is for a step that this Service does not need.
	ReasonNotApplicable = "NotApplicable"
	ReasonProviderError = "ProviderError"
)

// maxMessage is well inside the API's limit, and still far more than anyone reads.
const maxMessage = 4096

// ConditionTypes are those that we write on a Service.
var ConditionTypes = []string{
	v1beta1.ConditionAccepted, v1beta1.ConditionAllocated, v1beta1.ConditionProgrammed, v1beta1.ConditionAnnounced,
	v1beta1.ConditionReady, v1beta1.ConditionDegraded, corev1.LoadBalancerPortsError,
}

// Check is the outcome of one step. The zero value means that the step has not been reached.
type Check struct {
	OK bool
	Problem
}

// Pass is a step that succeeded.
func Pass(reason, message string) Check { return Check{true, Problem{reason, message}} }

// Fail is a step that did not.
func Fail(reason, message string) Check { return Check{false, Problem{reason, message}} }

// Verdict is the Accepted step of a plan.
func Verdict(plan capabilities.Plan) Check {
	return Check{plan.Verdict != capabilities.Reject, Problem{plan.Reason, plan.Message}}
}

// Checks are the steps from a request to an answer.
type Checks struct {
	Accepted, Allocated, Programmed, Announced Check
	Warnings                                   []Problem
}

// Ready is the first step that failed, or a pass.
func (c Checks) Ready() Check {
	for _, step := range []Check{c.Accepted, c.Allocated, c.Programmed, c.Announced} {
		if !step.OK {
			return step.orPending()
		}
	}
	return Pass(v1beta1.ConditionReady, "The nodes are set up to serve it.")
}

func (c Check) orPending() Check {
	if c.Reason == "" {
		return Fail(ReasonPending, "Waiting for the conditions before this one.")
	}
	return c
}

// Conditions returns existing with ours brought up to date. Other writers' conditions,
// and the times of those that did not change, stay as they are.
func (c Checks) Conditions(existing []metav1.Condition, generation int64) []metav1.Condition {
	conditions := slices.Clone(existing)
	set := func(kind string, check Check) { SetCondition(&conditions, kind, check, generation) }
	set(v1beta1.ConditionAccepted, c.Accepted.orPending())
	set(v1beta1.ConditionAllocated, c.Allocated.orPending())
	set(v1beta1.ConditionProgrammed, c.Programmed.orPending())
	set(v1beta1.ConditionAnnounced, c.Announced.orPending())
	set(v1beta1.ConditionReady, c.Ready())
	set(v1beta1.ConditionDegraded, Degraded(c.Warnings))
	set(corev1.LoadBalancerPortsError, c.portsError())
	return conditions
}

// Degraded joins warnings under the first one's reason. With none it is the zero Check.
func Degraded(warnings []Problem) Check {
	if len(warnings) == 0 {
		return Check{}
	}
	messages := make([]string, len(warnings))
	for i, warning := range warnings {
		messages[i] = warning.Message
	}
	return Pass(warnings[0].Reason, strings.Join(messages, " "))
}

// portsError is upstream's condition, which is true when ports that were asked for are not open.
func (c Checks) portsError() Check {
	switch {
	case c.Accepted.Reason == capabilities.ReasonMixedProtocolNotSupported:
		return Pass(corev1.LoadBalancerPortsErrorReason, c.Accepted.Message)
	case !c.Accepted.OK && c.Accepted.Reason != "":
		return Check{true, c.Accepted.Problem}
	case c.Allocated.Reason == string(allocator.PortConflict) || c.Allocated.Reason == string(allocator.PortReserved):
		return Check{true, c.Allocated.Problem}
	}
	return Check{}
}

// SetCondition sets one condition, or removes it for the zero Check.
func SetCondition(conditions *[]metav1.Condition, kind string, check Check, generation int64) {
	if check.Reason == "" {
		meta.RemoveStatusCondition(conditions, kind)
		return
	}
	status := metav1.ConditionFalse
	if check.OK {
		status = metav1.ConditionTrue
	}
	message := check.Message
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: check.Reason, Message: message, ObservedGeneration: generation,
	})
}

// Current is the Check that a stored condition stands for.
func Current(conditions []metav1.Condition, kind string) Check {
	condition := meta.FindStatusCondition(conditions, kind)
	if condition == nil {
		return Check{}
	}
	return Check{condition.Status == metav1.ConditionTrue, Problem{condition.Reason, condition.Message}}
}

// WithoutOurs returns the conditions that others wrote.
func WithoutOurs(conditions []metav1.Condition) []metav1.Condition {
	return slices.DeleteFunc(slices.Clone(conditions), func(condition metav1.Condition) bool {
		return slices.Contains(ConditionTypes, condition.Type)
	})
}
