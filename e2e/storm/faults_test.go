package storm_test

import (
	"fmt"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

type fault struct {
	name string
	// kills is true for a fault that ends one of our processes, and alone for one that combines with no other.
	kills, alone bool
	inflict      func(*storm) (cure func())
}

var faults = []fault{
	{name: "kill the leader", kills: true, alone: true, inflict: func(s *storm) func() { return s.kill(s.leader(nil)) }},
	{name: "kill the leader between its two writes", kills: true, alone: true, inflict: (*storm).killBetweenWrites},
	{name: "freeze the leader past its Lease", alone: true, inflict: func(s *storm) func() {
		frozen := s.leader(nil)
		frozen.Freeze()
		return func() {
			s.leader(frozen)
			s.changeSome(3)
			frozen.Thaw()
		}
	}},
	{name: "kill a speaker", kills: true, inflict: func(s *storm) func() {
		speaker := pick(s, s.Nodes).Speaker
		speaker.Kill()
		return speaker.Start
	}},
	{name: "restart a speaker", kills: true, inflict: func(s *storm) func() {
		speaker := pick(s, s.Nodes).Speaker
		speaker.Stop()
		return speaker.Start
	}},
	{name: "kill a node", kills: true, inflict: func(s *storm) func() {
		node := pick(s, s.Nodes)
		node.Unplug()
		node.Speaker.Kill()
		node.KubeProxy.Kill()
		node.FlushRuleset()
		return func() {
			node.Plug()
			node.KubeProxy.Start()
			node.Speaker.Start()
		}
	}},
	{name: "pull a node's cable", inflict: func(s *storm) func() {
		node := pick(s, s.Nodes)
		node.Unplug()
		return node.Plug
	}},
	{name: "partition the nodes", inflict: func(s *storm) func() {
		node := pick(s, s.Nodes)
		s.Partition([]*lab.Node{node}, s.NodesExcept(node))
		return s.Heal
	}},
	{name: "kill the router", inflict: func(s *storm) func() {
		s.Router.Kill()
		return s.Router.Start
	}},
	{name: "kill the API server", inflict: func(s *storm) func() {
		s.StopAPIServer()
		return func() {
			s.StartAPIServer()
			// kube-proxy's watches back off for a minute and more.
			restartProxies(s.Nodes...)
		}
	}},
	{name: "flush a ruleset", inflict: func(s *storm) func() {
		node := pick(s, s.Nodes)
		node.FlushRuleset()
		// kube-proxy restores its own rules only at its next full sync.
		return func() { restartProxies(node) }
	}},
}

// restartProxies hastens the recovery of kube-proxy, which is not under test.
func restartProxies(nodes ...*lab.Node) {
	for _, node := range nodes {
		if node.KubeProxy.Running() {
			node.KubeProxy.Kill()
			node.KubeProxy.Start()
		}
	}
}

// leader waits for a controller, other than except, to lead.
func (s *storm) leader(except *lab.Process) (leader *lab.Process) {
	s.Eventually(func() error {
		var leaders []*lab.Process
		for process, port := range s.controllers {
			if process != except && process.Running() && s.metric(s.Control, port, "lb_controller_leader") == 1 {
				leaders = append(leaders, process)
			}
		}
		if len(leaders) != 1 {
			return fmt.Errorf("%d controllers lead", len(leaders))
		}
		leader = leaders[0]
		return nil
	})
	return leader
}

// kill ends the leader. Its cure removes the dead one's Lease, which saves each such round 15 s.
func (s *storm) kill(leader *lab.Process) (cure func()) {
	leader.Kill()
	return func() {
		s.Delete("leases", lab.Namespace+"/lb-controller")
		leader.Start()
	}
}

// statusFence makes the API server refuse the status of a Service labelled "fenced".
const statusFence = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: between}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [services/status]}]
  validations: [{expression: "!has(object.metadata.labels) || !('fenced' in object.metadata.labels) || object.metadata.labels.fenced != 'true'"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: between}
spec: {policyName: between, validationActions: [Deny]}`

// killBetweenWrites kills the leader after it has stored a LoadBalancer, and before the Service's status.
func (s *storm) killBetweenWrites() (cure func()) {
	if old := s.services["between"]; old != nil {
		s.remove(old)
		s.WaitGone("loadbalancers", "default.between")
	}
	w, leader := &workload{name: "between", pool: "between", port: 8000, fenced: true}, s.leader(nil)
	s.apply(w)
	s.Eventually(func() error {
		lb, err := lab.Get[v1beta1.LoadBalancer](s.Lab, "loadbalancers", "default.between")
		if err == nil {
			w.addresses = []string{lb.Spec.Addresses[0].IP}
		}
		return err
	})
	cure = s.kill(leader)
	if addresses := s.Addresses(w.name); len(addresses) > 0 {
		s.t.Fatalf("the status was written after all: %v", addresses)
	}
	s.Patch("services", w.name, "{metadata: {labels: {fenced: null}}}")
	return cure
}
