package liveness

import (
	"slices"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

func (s *simulation) allSuspect(subject *node) bool {
	return !slices.ContainsFunc(s.nodes, func(n *node) bool { return n != subject && !n.suspects[subject.name] })
}

func TestAllSuspectADeadNodeWithinTwoBeats(t *testing.T) {
	for _, size := range []int{2, 3, 4, 20} {
		for seed := range uint64(20) {
			s := simulate(t, size, seed)
			s.run(time.Duration(seed) * 7 * time.Millisecond)
			victim := s.nodes[s.random.IntN(size)]
			victim.die()
			// And the time that the warning and the probes travel.
			if s.run(2*timersFor(DefaultFailoverTime, size).beat + 2*time.Millisecond); !s.allSuspect(victim) {
				t.Errorf("%d nodes, seed %d: not all suspect it", size, seed)
			}
		}
	}
}

func TestANodeThatLosesItsNeighboursDoesNotBlameItself(t *testing.T) {
	const size, lost = 20, 7
	for seed := range uint64(40) {
		s := simulate(t, size, seed)
		s.run(time.Duration(seed) * 61 * time.Millisecond)
		s.cut = func(from, to *node) bool { return (from.index < lost) != (to.index < lost) }
		s.run(time.Second)
		for _, n := range s.nodes[lost:] {
			if n.rejoins > 0 || n.detector.phase != ready {
				t.Errorf("seed %d: %s is on the larger side, and took itself to be cut off", seed, n.name)
			}
		}
	}
}

func TestANodeThatWasWronglySuspectedIsTold(t *testing.T) {
	s := simulate(t, 20, 1)
	victim := s.nodes[0]
	s.cut = func(from, to *node) bool { return from == victim || to == victim }
	for !s.allSuspect(victim) && s.now < 2*time.Second {
		s.run(time.Millisecond)
	}
	if slices.ContainsFunc(victim.detector.ring, func(p *peer) bool { return p.suspect }) {
		t.Error("the node that hears nobody suspects others")
	}
	s.cut = nil
	s.run(100 * time.Millisecond)
	if s.suspicions != 19 || s.deaths > 0 || victim.detector.disowned+victim.rejoins == 0 {
		t.Errorf("%d suspicions and %d deaths, and it does not know that it must announce again", s.suspicions, s.deaths)
	}
	for _, n := range s.nodes {
		if n.suspects[victim.name] {
			t.Errorf("%s still suspects it", n.name)
		}
	}
}

func TestALongPathCostsNoConstantAlarms(t *testing.T) {
	for _, roundTrip := range []time.Duration{30 * time.Millisecond, 55 * time.Millisecond} {
		s := simulate(t, 20, 1)
		s.latency = roundTrip / 2
		s.run(5 * time.Second)
		s.nodes[0].packets, s.suspicions = 0, 0
		const seconds = 20
		s.run(seconds * time.Second)
		if sent := s.nodes[0].packets / seconds; sent > 120 || s.suspicions+s.deaths > 0 {
			t.Errorf("with a round trip of %v: %d packets a second, %d suspicions and %d deaths", roundTrip, sent, s.suspicions, s.deaths)
		}
		s.nodes[0].die()
		s.until(s.nodes[0], gossip.Down, 400*time.Millisecond)
	}
}
