package decide

import (
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
)

func TestARoleWaitsForTheCheckOfItsOwnPlan(t *testing.T) {
	gate, due, s := newProxyGate(), map[string]bool{}, &service{}
	s.Stored = balancer.Stored{Name: "shop.web", Generation: 1, Plan: &balancer.Plan{Forwarding: v1beta1.ForwardingProxy}}
	s.role = v1beta1.Role{Layer2: []string{"192.0.2.200", "2001:db8::200"}, Idle: []string{"2001:db8::200"}}
	ask := func() *balancer.ProxyCheck {
		t.Helper()
		if !gate.waits(s, true) {
			t.Fatal("the role does not wait")
		}
		return drain(&gate.changed)[s.Name]
	}
	first := ask()
	if len(first.Addresses) != 1 || ask() != nil {
		t.Fatalf("want one check, of the address that has pods; got %v", first.Addresses)
	}
	s.Generation++
	second := ask()
	if gate.take([]*balancer.ProxyCheck{first}, due); len(due) > 0 || ask() != nil {
		t.Error("the check of an older plan counts")
	}
	if gate.take([]*balancer.ProxyCheck{second}, due); !due[s.Name] || gate.waits(s, true) {
		t.Error("the role still waits")
	}
	if gate.waits(s, false) || len(gate.current)+len(gate.passed) > 0 {
		t.Error("a role that the status has is still kept")
	}
}
