package cloud

import (
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/source"
)

func TestHealthCheckMovesToTheSpeakersOnceAllAnswer(t *testing.T) {
	for name, test := range map[string]struct {
		local         bool
		stored, until uint16
	}{
		"Cluster":       {false, 10256, 10256},
		"Local":         {true, 31000, 31000},
		"moved already": {false, v1beta1.HealthPort, v1beta1.HealthPort},
	} {
		t.Run(name, func(t *testing.T) {
			a := agenda.New()
			seen := source.New(source.Settings{}, a)
			c := New(a, seen, frontend.NewLedger(a, seen))
			order := frontend.Order{
				Service: &source.Service{Object: &corev1.Service{Spec: corev1.ServiceSpec{HealthCheckNodePort: 31000}}},
				Last:    &balancer.Plan{Delivery: v1beta1.DeliveryPassthrough, Forwarding: v1beta1.ForwardingNAT, ExternalLocal: test.local, HealthCheckPort: test.stored},
			}
			c.Place(order)
			for _, step := range []struct {
				node    string
				answers bool
				want    uint16
			}{{"a", false, test.until}, {"b", false, test.until}, {"b", true, test.until}, {"a", true, v1beta1.HealthPort}} {
				changes := source.Changes{
					Nodes:    map[agenda.Key]*cluster.Node{{Name: step.node}: {Name: step.node}},
					Leases:   map[agenda.Key]*coordinationv1.Lease{{Name: "speaker-" + step.node}: {}},
					Speakers: map[agenda.Key]*v1beta1.Speaker{{Name: step.node}: {Status: v1beta1.SpeakerStatus{AnswersHealthChecks: step.answers}}},
				}
				seen.Apply(changes)
				c.Observe(changes)
				if due := len(a.TakeReplans()) > 0; due != (step.want != test.stored) {
					t.Errorf("after %+v, planned again: %v", step, due)
				}
				if got := c.Place(order).Plan.HealthCheckPort; got != step.want {
					t.Errorf("after %+v the port is %d", step, got)
				}
			}
		})
	}
}
