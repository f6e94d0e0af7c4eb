package health

import (
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
)

func TestConfirm(t *testing.T) {
	answers := v1beta1.Role{Layer2: []string{"192.0.2.10"}}
	says := func(generation int64, role v1beta1.Role, unreachable ...string) *v1beta1.SpeakerStatus {
		return &v1beta1.SpeakerStatus{
			Unreachable: unreachable,
			Progress:    []v1beta1.Progress{{LoadBalancer: "voip.sip", UID: "uid", Generation: generation, Role: role}},
		}
	}
	silent := &v1beta1.SpeakerStatus{}
	// In each case the status has b answering at generation 1, and the plan is at generation 2.
	for _, c := range []struct {
		name       string
		a, b       *v1beta1.SpeakerStatus
		pin, roles string
		programmed int64
	}{
		{"nobody has news", silent, silent, "b", "b", 1},
		{"the announcer confirms", silent, says(2, answers), "b", "b", 2},
		{"a bystander's word is not enough", says(2, v1beta1.Role{}), silent, "b", "b", 1},
		{"a hand-over", says(2, answers), says(2, v1beta1.Role{}), "a", "a", 2},
		{"a death with the Lease still fresh", says(2, answers, "b"), silent, "a", "a b", 2},
		{"a partition keeps the pin", says(2, answers, "b"), says(2, answers, "a"), "b", "a b", 2},
		{"an expired Lease ends the role, but not the pin", silent, nil, "b", "", 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			changes := source.Changes{
				Nodes: map[agenda.Key]*cluster.Node{{Name: "a"}: {}, {Name: "b"}: {}}, Speakers: map[agenda.Key]*v1beta1.Speaker{}, Leases: map[agenda.Key]*coordinationv1.Lease{},
			}
			for node, report := range map[string]*v1beta1.SpeakerStatus{"a": c.a, "b": c.b} {
				if report != nil {
					changes.Speakers[agenda.Key{Name: node}], changes.Leases[agenda.Key{Name: "speaker-" + node}] = &v1beta1.Speaker{Status: *report}, &coordinationv1.Lease{}
				}
			}
			seen := source.New(source.Settings{}, agenda.New())
			seen.Apply(changes)
			lb := &v1beta1.LoadBalancer{
				Spec:   v1beta1.LoadBalancerSpec{Ranged: true, Delivery: v1beta1.DeliveryAnnounced, Forwarding: v1beta1.ForwardingNAT},
				Status: v1beta1.LoadBalancerStatus{Node: "b", ProgrammedGeneration: 1, Nodes: []v1beta1.NodeRole{{Node: "b", Role: answers}}},
			}
			lb.UID, lb.Generation = "uid", 2

			status := subject{Stored: balancer.Read(lb), service: &source.Service{Key: balancer.ServiceOf("voip.sip")}, cluster: seen, nodes: seen.Nodes}.confirm()
			var roles []string
			for _, role := range status.Nodes {
				roles = append(roles, role.Node)
			}
			if status.Node != c.pin || strings.Join(roles, " ") != c.roles || status.ProgrammedGeneration != c.programmed {
				t.Errorf("got %+v", status)
			}
		})
	}
}
