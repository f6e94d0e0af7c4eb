package controller_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestLoadBalancerIsPutBack(t *testing.T) {
	l := start(t)
	allocate(l, "gap", "")
	address := allocate(l, "a", "")
	l.Delete("services", "gap")
	restored := func(differs func(*v1beta1.LoadBalancer) bool) {
		l.Eventually(func() error {
			lb, err := lab.Get[v1beta1.LoadBalancer](l, "loadbalancers", "default.a")
			if err == nil && (lb.Spec.Addresses[0].IP != address.String() || !differs(lb)) {
				err = fmt.Errorf("the LoadBalancer is %+v", lb)
			}
			return err
		})
	}

	uid := l.LoadBalancer("a").UID
	l.Delete("loadbalancers", "default.a")
	restored(func(lb *v1beta1.LoadBalancer) bool { return lb.UID != uid })
	l.Patch("loadbalancers", "default.a", `{spec: {addresses: [{ip: 192.0.2.222}]}}`)
	restored(func(lb *v1beta1.LoadBalancer) bool { return lb.Generation > 2 })
}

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

func TestOnlyAServiceThatLosesAnIdentityIsTold(t *testing.T) {
	l := start(t)
	l.AddPod("sip-0", l.Nodes[0])
	// Of two that are made in the same second, the first by name is the older.
	for _, s := range []struct{ name, annotations string }{
		{"a-plain", "lb-controller.dev/forwarding: nat"}, {"b-ranged", "lb-controller.dev/ports: 1000-1999/udp"}, {"c-late", "lb-controller.dev/ports: 1500/udp"},
	} {
		l.Apply(strings.Replace(service(s.name, s.annotations), "app: "+s.name, "app: sip", 1))
	}
	l.WaitCondition("c-late", "Degraded", true, "IdentityTaken", "default/b-ranged", "1500/udp")
	for _, name := range []string{"a-plain", "b-ranged"} {
		if conditions := l.Service(name).Status.Conditions; meta.IsStatusConditionTrue(conditions, v1beta1.ConditionDegraded) {
			t.Errorf("%s has\n%s", name, lab.FormatConditions(conditions))
		}
	}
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

func TestOtherClassesAreLeftAlone(t *testing.T) {
	l := start(t)
	l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: theirs}, spec: {type: LoadBalancer, loadBalancerClass: example.com/lb, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: ours}, spec: {type: LoadBalancer, loadBalancerClass: lb-controller.dev/lb, ports: [{port: 80}]}}`)
	l.WaitCondition("ours", "Allocated", true, "")
	if status := l.Service("theirs").Status; len(status.Conditions)+len(status.LoadBalancer.Ingress) > 0 {
		t.Errorf("another class's Service has %v", status)
	}
}
