package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/service"
)

// events tells a Service's story. It follows status writes, so a restart repeats nothing.
type events struct{ recorder record.EventRecorder }

func startEvents(ctx context.Context, client *kube.Client) *events {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
	return &events{broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: fieldManager})}
}

// changed records what is new in a Service's status: an allocation, a refusal or a warning.
func (v *events) changed(s *corev1.Service, before corev1.ServiceStatus) {
	news := func(kind string) (service.Check, bool) {
		now := service.Current(s.Status.Conditions, kind)
		return now, now != service.Current(before.Conditions, kind)
	}
	if allocated, isNew := news(v1beta1.ConditionAllocated); isNew && allocated.Reason == reasonAllocated {
		v.recorder.Event(s, corev1.EventTypeNormal, allocated.Reason, allocated.Message)
	}
	if ready, isNew := news(v1beta1.ConditionReady); isNew && !ready.OK && ready.Reason != service.ReasonPending {
		v.recorder.Event(s, corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
	if degraded, isNew := news(v1beta1.ConditionDegraded); isNew && degraded.OK {
		v.recorder.Event(s, corev1.EventTypeWarning, degraded.Reason, degraded.Message)
	}
}
