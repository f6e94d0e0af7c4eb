package storm_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// plantedFaults has, for each invariant, something that is done behind the storm's back to a Service
// which has egress and one pod. Each returns its cure.
var plantedFaults = map[string]func(s *storm, w *workload) (cure func()){
	"ports have one owner": func(s *storm, w *workload) func() {
		return s.storeAddress(w, s.services["steady-lan"].addresses[0])
	},
	"nothing moves": func(s *storm, w *workload) func() { return s.storeAddress(w, "192.0.2.204") },
	"status is true": func(s *storm, w *workload) func() {
		return s.withoutController(func() {
			s.Patch("services", w.name, "{status: {loadBalancer: {ingress: [{ip: 192.0.2.204}]}}}", "status")
		})
	},
	"routes are right": func(s *storm, _ *workload) func() {
		s.Delete("bgpadvertisements", "routed")
		return func() { s.Apply(pools) }
	},
	"packets pass": func(s *storm, w *workload) func() { return s.filter(w.pods[0], "tcp flags syn drop") },
	"egress has its address": func(s *storm, w *workload) func() {
		s.Annotate(w.name, v1beta1.AnnotationEgress, "")
		return func() { s.apply(w) }
	},
	"one node answers": func(s *storm, _ *workload) func() {
		s.Nodes[2].IP(s.t, "addr add 192.0.2.220/32 dev lo")
		return func() { s.Nodes[2].IP(s.t, "addr del 192.0.2.220/32 dev lo") }
	},
	"no rule outlives its plan": func(s *storm, _ *workload) func() {
		gone := &workload{name: "gone", pool: "lan", port: 8000, forwarding: "nat", dual: true}
		s.apply(gone)
		s.addPod(gone, s.Nodes[2])
		s.Nodes[2].WaitPods(gone.pods...)
		s.Nodes[2].Speaker.Freeze()
		s.remove(gone)
		return s.Nodes[2].Speaker.Thaw
	},
	"streams recover": func(s *storm, _ *workload) func() {
		cure := s.filter(s.services["steady-lan"].pods[0], "meta l4proto udp drop")
		s.countAnswers()
		// The other stream shows that there has been time enough.
		s.Eventually(func() error {
			for stream, before := range s.streams {
				if stream.Report().Answered >= before+20 {
					return nil
				}
			}
			return errors.New("no stream is answered")
		})
		return cure
	},
	"usage is level": func(s *storm, _ *workload) func() {
		// Each idle connection to the metrics keeps a goroutine.
		var flows []*lab.Flow
		for range 60 {
			flows = append(flows, s.Nodes[0].Dial(lab.TCP, s.Nodes[0].V4, 7957))
		}
		return func() {
			for _, flow := range flows {
				flow.Close()
			}
		}
	},
	"direct connections last": func(s *storm, w *workload) func() {
		unfilter := s.filter(w.pods[0], fmt.Sprintf("tcp sport %d reject with tcp reset", w.calls[0].first.Source.Port()))
		return func() {
			unfilter()
			w.hangUp(nil)
		}
	},
}

// withoutController makes a change that no controller can undo until the cure.
func (s *storm) withoutController(change func()) (cure func()) {
	leader := s.leader(nil)
	leader.Freeze()
	change()
	return leader.Thaw
}

func (s *storm) storeAddress(w *workload, ip string) (cure func()) {
	return s.withoutController(func() { s.Patch("loadbalancers", "default."+w.name, "{spec: {addresses: [{ip: "+ip+"}]}}") })
}

func (s *storm) filter(pod *lab.Pod, rule string) (cure func()) {
	pod.RunInput(s.t, "table inet planted {\nchain in {\ntype filter hook prerouting priority raw\n"+rule+"\n}\n}\n", "nft", "-f", "-")
	return func() { pod.Run(s.t, "nft", "delete table inet planted") }
}

// An invariant that nothing can break checks nothing.
func TestEachInvariantCatchesItsFault(t *testing.T) {
	s := start(t, false, "")
	victim := &workload{name: "victim", pool: "lan", port: 8000, forwarding: "direct", dual: true, egress: true}
	s.apply(victim)
	s.addPod(victim, s.Nodes[0])
	s.check()
	for _, i := range invariants {
		look := func() (violation, err error) {
			now, err := s.snapshot()
			if err != nil {
				return nil, err
			}
			return i.check(s, now), nil
		}
		if plantedFaults[i.name] == nil {
			t.Fatalf("no fault is planted for %q", i.name)
		}
		cure := plantedFaults[i.name](s, victim)
		s.Eventually(func() error {
			violation, err := look()
			if violation == nil {
				return errors.Join(err, fmt.Errorf("%q holds in spite of its fault", i.name))
			}
			s.logf("%s: %v", i.name, violation)
			return nil
		})
		cure()
		s.Eventually(func() error { return errors.Join(look()) })
	}
	s.check()
}
