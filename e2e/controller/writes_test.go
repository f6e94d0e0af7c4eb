package controller_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestPlanThatCannotBeStoredIsReportedAndShowsNoAddress(t *testing.T) {
	l := start(t)
	l.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none, namespace: lb-system}, spec: {hard: {count/loadbalancers.lb-controller.dev: 0}}}`)
	l.Patch("resourcequotas", "lb-system/none", `{status: {hard: {count/loadbalancers.lb-controller.dev: 0}, used: {count/loadbalancers.lb-controller.dev: 0}}}`, "status")
	l.Apply(service("a", ""))
	l.WaitCondition("a", "Allocated", false, "StoreFailed", "quota")
	if addresses := l.Addresses("a"); len(addresses) > 0 {
		t.Errorf("the status shows %v, which nothing records", addresses)
	}
	l.Delete("resourcequotas", "lb-system/none")
	l.WaitCondition("a", "Allocated", true, "")
}

func TestEventsAndWarnings(t *testing.T) {
	l := start(t)
	allocate(l, "a", "lb-controller.dev/port: 1-9/tcp")
	l.WaitCondition("a", "Degraded", true, "UnknownAnnotation", "lb-controller.dev/ports?")
	l.WaitCondition("a", "Ready", false, "NoEligibleNode", "speaker")
	l.Annotate("a", v1beta1.AnnotationPorts, "1-9")
	l.WaitCondition("a", corev1.LoadBalancerPortsError, true, "InvalidAnnotation", `"1-9"`)

	l.Eventually(func() error {
		events, err := lab.List[corev1.Event](l, "events")
		for _, reason := range []string{"Allocated", "UnknownAnnotation", "InvalidAnnotation"} {
			if !slices.ContainsFunc(events, func(e corev1.Event) bool { return e.Reason == reason && e.InvolvedObject.UID == l.Service("a").UID }) {
				return errors.Join(err, fmt.Errorf("no event %s among %d", reason, len(events)))
			}
		}
		return nil
	})
}

func TestPortThatARefusedEditAddsCarriesAnError(t *testing.T) {
	l := start(t)
	allocate(l, "a", "")
	l.Patch("services", "a", `{metadata: {annotations: {lb-controller.dev/forwarding: dsr}},
  spec: {ports: [{name: a, port: 8000}, {name: b, port: 8001}]}}`)
	l.WaitCondition("a", "Accepted", false, "InvalidAnnotation")
	ports := l.Service("a").Status.LoadBalancer.Ingress[0].Ports
	if len(ports) != 2 || ports[0].Error != nil || ports[1].Error == nil || *ports[1].Error != "lb-controller.dev/InvalidAnnotation" {
		t.Errorf("the status lists %v", ports)
	}
}
