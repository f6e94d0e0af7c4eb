package service

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

func TestReadyIsTheFirstFalseCondition(t *testing.T) {
	ok := Pass("Fine", "fine")
	checks := Checks{Accepted: ok, Allocated: Fail("NoPool", "add one"), Announced: Fail("NoEndpoints", "add some")}
	if got := Current(checks.Conditions(nil, 0), v1beta1.ConditionReady); got != checks.Allocated {
		t.Errorf("Ready is %v", got)
	}
	if got := (Checks{Accepted: ok, Allocated: ok, Programmed: ok, Announced: ok}).Ready(); !got.OK {
		t.Errorf("Ready is %v", got)
	}
}

func TestConditionsChangeOnlyWhatChanged(t *testing.T) {
	foreign := metav1.Condition{Type: "example.com/Other", Status: metav1.ConditionTrue}
	rejected := Checks{Accepted: Fail("MixedProtocolNotSupported", "split it"), Warnings: []Problem{{"Odd", "odd"}}}
	stored := rejected.Conditions([]metav1.Condition{foreign}, 0)
	if got := Current(stored, corev1.LoadBalancerPortsError); !got.OK || got.Reason != corev1.LoadBalancerPortsErrorReason {
		t.Errorf("upstream's condition is %v", got)
	}
	for i := range stored {
		stored[i].LastTransitionTime = metav1.NewTime(time.Unix(1, 0))
	}
	if again := rejected.Conditions(stored, 0); !slices.Equal(again, stored) {
		t.Errorf("the same checks gave %v", again)
	}

	mended := Checks{Accepted: Pass("Accept", "80/tcp")}.Conditions(stored, 0)
	for _, kind := range []string{corev1.LoadBalancerPortsError, v1beta1.ConditionDegraded} {
		if got := Current(mended, kind); got != (Check{}) {
			t.Errorf("%s stays: %v", kind, got)
		}
	}
	if others := WithoutOurs(mended); len(others) != 1 || others[0].Type != foreign.Type {
		t.Errorf("others' conditions are %v", others)
	}
}
