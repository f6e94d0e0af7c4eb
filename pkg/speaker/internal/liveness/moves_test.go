package liveness

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

func TestARenumberedNodeStaysUp(t *testing.T) {
	next := netip.MustParseAddrPort("10.9.9.9:7956")
	renumber := func(n *node) {
		// The old address leads nowhere.
		n.byIP[n.address] = &node{simulation: n.simulation, dead: true}
		n.address, n.byIP[next] = next, n
		n.do((*detector).move)
	}
	relist := func(n *node) {
		n.members[n.name] = next
		for _, other := range n.nodes {
			other.do(func(d *detector) { d.setMembers(n.members) })
		}
	}
	for name, steps := range map[string][]func(*node){"interface first": {renumber, relist}, "Speaker first": {relist, renumber}, "no API server": {renumber}} {
		for _, size := range []int{2, 3, 20} {
			for seed := range uint64(5) {
				s := simulate(t, size, seed)
				s.loss = 0.02
				s.byIP[next] = &node{simulation: s, dead: true}
				subject := s.nodes[s.random.IntN(size)]
				for _, step := range steps {
					step(subject)
					for range 300 {
						if s.run(10 * time.Millisecond); s.dissenter(subject, gossip.Up) != nil {
							t.Fatalf("%s, %d nodes, seed %d: it is not Up for %s", name, size, seed, s.dissenter(subject, gossip.Up).name)
						}
					}
				}
				subject.die()
				s.until(subject, gossip.Down, 2*time.Second)
			}
		}
	}
}

func TestAFailureIsKnownToAllUntilTheNodeIsReadyAgain(t *testing.T) {
	s := simulate(t, 20, 1)
	subject := s.nodes[0]
	for _, step := range []struct {
		name   string
		do     func()
		failed bool
	}{
		{"it fails", func() { subject.do(func(d *detector) { d.setFailed(true) }) }, true},
		{"it recovers", func() { subject.do(func(d *detector) { d.setFailed(false) }) }, false},
		{"it fails again", func() { subject.do(func(d *detector) { d.setFailed(true) }) }, true},
		{"it restarts", func() { subject.neverReady = true; subject.start() }, true},
		{"it is ready", func() { subject.do(func(d *detector) { d.enter(ready) }) }, false},
	} {
		step.do()
		s.run(200 * time.Millisecond)
		for _, n := range s.nodes[1:] {
			if got := n.detector.byName[subject.name].failed; got != step.failed {
				t.Fatalf("%s: %s takes it for failed: %t", step.name, n.name, got)
			}
		}
	}
}
