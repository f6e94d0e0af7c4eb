package liveness

import (
	"fmt"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// These times are simulated, so they are the same on any machine.

// sizes leaves out the largest under the race detector, which is slow, and has
// nothing to find in a simulation on one goroutine.
func sizes(all ...int) []int {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return all[:len(all)-1]
	}
	return all
}

func TestDeathIsSeenByAllWithinTheFailoverTime(t *testing.T) {
	for _, size := range []int{2, 3, 4, 20} {
		for seed := range uint64(20) {
			s := simulate(t, size, seed)
			victim := s.nodes[s.random.IntN(size)]
			victim.die()
			if took := s.until(victim, gossip.Down, 330*time.Millisecond); took < 200*time.Millisecond {
				t.Errorf("%d nodes, seed %d: Down after only %v", size, seed, took)
			}
			victim.start()
			s.until(victim, gossip.Up, 100*time.Millisecond)
			if s.deaths > 0 {
				t.Errorf("%d nodes, seed %d: %d false deaths", size, seed, s.deaths)
			}
		}
	}
}

func TestManyDieAtOnce(t *testing.T) {
	s := simulate(t, 20, 1)
	for _, n := range s.nodes[:12] {
		n.die()
	}
	s.run(1500 * time.Millisecond)
	for _, n := range s.nodes[:12] {
		s.until(n, gossip.Down, 0)
	}
	if s.deaths > 0 {
		t.Errorf("%d false deaths", s.deaths)
	}
}

func TestNoFalseDeathInTenMinutesOfLossAndStalls(t *testing.T) {
	for _, size := range sizes(2, 4, 20) {
		s := simulate(t, size, uint64(size))
		s.loss = 0.02
		for range 600 {
			n := s.nodes[s.random.IntN(size)]
			n.stalledUntil = max(n.stalledUntil, s.now+time.Duration(s.random.Int64N(int64(1500*time.Millisecond))))
			s.run(time.Second)
		}
		if s.deaths > 0 {
			t.Errorf("%d nodes: %d false deaths", size, s.deaths)
		}
		t.Logf("%d nodes: %d false suspicions", size, s.suspicions)
		s.nodes[0].die()
		s.until(s.nodes[0], gossip.Down, 2*time.Second)
	}
}

func TestABrokenPathBetweenTwoNodesKillsNeither(t *testing.T) {
	s := simulate(t, 4, 1)
	s.cut = func(from, to *node) bool { return from.index+to.index == 1 }
	s.run(time.Minute)
	if s.deaths > 0 {
		t.Errorf("%d false deaths", s.deaths)
	}
}

func TestHolds(t *testing.T) {
	stall := func(n *node) { n.stalledUntil = n.now + time.Hour }
	for _, test := range []struct {
		name       string
		begin      func(*node)
		heldWithin time.Duration
		hold       time.Duration
	}{
		{"restart", (*node).stop, 10 * time.Millisecond, DefaultRestartHold},
		{"crash", (*node).crash, silenceGrace + 2*slowProbe, silenceHold},
		{"stall", stall, silenceGrace + 2*slowProbe, silenceHold},
	} {
		begin := func(t *testing.T) (*simulation, *node, time.Duration) {
			s := simulate(t, 20, 1)
			test.begin(s.nodes[0])
			return s, s.nodes[0], s.until(s.nodes[0], gossip.Held, test.heldWithin)
		}
		t.Run(test.name+" is bounded", func(t *testing.T) {
			s, n, took := begin(t)
			s.run(test.hold - took - 100*time.Millisecond)
			s.until(n, gossip.Held, 0)
			s.until(n, gossip.Down, time.Second)
		})
		t.Run(test.name+" ends in death", func(t *testing.T) {
			s, n, _ := begin(t)
			s.run(time.Second)
			n.die()
			s.until(n, gossip.Down, 330*time.Millisecond)
		})
		t.Run(test.name+" ends well", func(t *testing.T) {
			s, n, _ := begin(t)
			s.run(time.Second)
			n.stalledUntil = 0
			n.start()
			s.until(n, gossip.Up, 100*time.Millisecond)
			if s.deaths > 0 {
				t.Errorf("%d false deaths", s.deaths)
			}
		})
	}
}

func TestANewSpeakerHoldsANodeThatIsRestarting(t *testing.T) {
	s := simulate(t, 4, 1)
	s.nodes[0].stop()
	s.nodes[1].stop()
	s.run(time.Second)
	s.nodes[1].start()
	s.until(s.nodes[0], gossip.Held, time.Second)
	s.until(s.nodes[1], gossip.Up, time.Second)
	if s.deaths > 0 {
		t.Errorf("%d false deaths", s.deaths)
	}
}

func TestACrashLoopCannotExtendAHold(t *testing.T) {
	s := simulate(t, 4, 1)
	n := s.nodes[0]
	n.neverReady = true
	for s.now < DefaultRestartHold+3*time.Second {
		n.crash()
		s.run(time.Second)
		n.start()
		s.run(200 * time.Millisecond)
	}
	s.until(n, gossip.Down, 0)
}

func TestZeroHoldHandsOverAtOnce(t *testing.T) {
	s := simulate(t, 4, 1)
	s.nodes[0].detector.restartHold = 0
	s.nodes[0].stop()
	s.until(s.nodes[0], gossip.Down, 10*time.Millisecond)
}

func TestTheSmallerSideOfAPartitionJoinsAnew(t *testing.T) {
	for _, test := range []struct{ size, small int }{{2, 1}, {3, 1}, {4, 2}, {20, 1}, {20, 7}} {
		for _, lasting := range []time.Duration{400 * time.Millisecond, 10 * time.Second} {
			if test.small > 1 && lasting < time.Second {
				continue // Not all are known to be lost by then.
			}
			t.Run(fmt.Sprintf("%d of %d for %v", test.small, test.size, lasting), func(t *testing.T) {
				s := simulate(t, test.size, 1)
				s.cut = func(from, to *node) bool { return (from.index < test.small) != (to.index < test.small) }
				s.run(lasting)
				s.cut = nil
				s.run(time.Second)
				for _, n := range s.nodes {
					s.until(n, gossip.Up, 0)
					if want := n.index < test.small || 2*test.small == test.size; (n.rejoins > 0) != want {
						t.Errorf("%s joined anew %d times, want any: %t", n.name, n.rejoins, want)
					}
				}
			})
		}
	}
}

func TestALongStallMakesASpeakerJoinAnew(t *testing.T) {
	s := simulate(t, 4, 1)
	n := s.nodes[0]
	n.stalledUntil = s.now + 2*silenceHold
	s.until(n, gossip.Down, 2*silenceHold)
	s.until(n, gossip.Up, 2*silenceHold)
	if n.rejoins != 1 || slices.ContainsFunc(n.detector.ring, func(p *peer) bool { return p.state != gossip.Up }) {
		t.Errorf("it joined anew %d times, and must do so once and blame nobody", n.rejoins)
	}
}

func TestAVouchedNodeLivesAsLongAsItsKernel(t *testing.T) {
	s := simulate(t, 4, 1)
	s.gossipBlocked = true
	s.run(silenceHold / 2)
	for _, n := range s.nodes {
		for name := range s.members {
			n.do(func(d *detector) { d.vouch(name, true) })
		}
	}
	s.run(time.Minute)
	for _, n := range s.nodes {
		s.until(n, gossip.Blocked, 0)
	}
	s.nodes[0].die()
	s.until(s.nodes[0], gossip.Down, 330*time.Millisecond)
	if s.deaths > 0 {
		t.Errorf("%d false deaths", s.deaths)
	}
	s.gossipBlocked = false
	s.until(s.nodes[1], gossip.Up, time.Second)
}

func TestReplayedAcksKeepNoNodeAlive(t *testing.T) {
	s := simulate(t, 2, 1)
	watcher, victim := s.nodes[0], s.nodes[1]
	recorded := message{kind: ack, phase: ready, from: victim.name, to: watcher.name, stamp: watcher.detector.byName[victim.name].stamp}
	victim.die()
	for range 100 {
		watcher.do(func(d *detector) { d.receive(victim.address, recorded) })
		s.run(5 * time.Millisecond)
	}
	s.until(victim, gossip.Down, 0)
}

// TestCost prints, with -v, the figures that the documentation gives.
func TestCost(t *testing.T) {
	for _, size := range sizes(4, 20, 100, 1000) {
		s := simulate(t, size, 1)
		sent := func() (mean float64, most int) {
			for _, n := range s.nodes {
				mean, most, n.packets = mean+float64(n.packets)/float64(size), max(most, n.packets), 0
			}
			return mean, most
		}
		sent()
		s.run(time.Second)
		rest, _ := sent()
		if rest > 110 {
			t.Errorf("%d nodes: each sends %.0f packets a second at rest; that must not grow with the cluster", size, rest)
		}

		s.loss = 0.02
		s.run(2 * time.Second)
		s.loss = 0
		s.run(time.Second)
		sent()
		victim := s.nodes[0]
		victim.die()
		took := s.until(victim, gossip.Down, timersFor(DefaultFailoverTime, size).failover*11/10)
		mean, most := sent()
		victim.start()
		joined := s.until(victim, gossip.Up, 2*time.Second)
		if s.deaths > 0 {
			t.Errorf("%d nodes: %d false deaths", size, s.deaths)
		}
		t.Logf("%4d nodes: %3.0f packets/s from each at rest; all see a death in %v, sending %.0f packets each meanwhile (most: %d); a join takes %v",
			size, rest, took, mean, most, joined)
	}
}

func TestANodeIsGoneFromItsKernelsSilenceUntilItsSpeakerIsBack(t *testing.T) {
	s := simulate(t, 6, 1)
	victim, others := s.nodes[0], s.nodes[1:]
	allFind := func(gone bool, when string) {
		t.Helper()
		for _, n := range others {
			if p := n.detector.byName[victim.name]; p.gone != gone || p.state != gossip.Down {
				t.Errorf("%s, %s finds it %v and gone: %t", when, n.name, p.state, p.gone)
			}
		}
	}
	victim.crash()
	s.run(2 * silenceHold)
	allFind(false, "with no speaker")
	victim.start()
	s.until(victim, gossip.Up, time.Second)
	victim.die()
	s.run(330 * time.Millisecond)
	allFind(true, "when dead")
	victim.dead = false
	s.run(2 * time.Second)
	allFind(true, "after booting with no speaker")
	victim.start()
	s.until(victim, gossip.Up, 2*time.Second)
	victim.crash()
	s.run(2 * silenceHold)
	allFind(false, "with no speaker again")
	victim.die()
	s.run(10 * time.Second)
	allFind(true, "when it has died with no speaker")
}
