package liveness

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// simulation runs real detectors on a made-up network and clock.
type simulation struct {
	t       *testing.T
	random  *rand.Rand
	now     time.Duration
	events  events
	nodes   []*node
	byIP    map[netip.AddrPort]*node
	members map[string]netip.AddrPort

	latency time.Duration
	loss    float64
	// cut drops all packets from one node to another. gossipBlocked drops only gossip.
	cut           func(from, to *node) bool
	gossipBlocked bool
	// deaths and suspicions count the times that a node was found Down, or Suspect, while it was not dead.
	deaths, suspicions int
}

type node struct {
	*simulation
	name    string
	index   int
	address netip.AddrPort
	// detector is nil while no speaker runs.
	detector *detector
	dead     bool
	// stalledUntil keeps the speaker, but not the kernel, from running.
	stalledUntil     time.Duration
	lastStep, wakeAt time.Duration
	answers          map[netip.AddrPort]time.Duration
	down, suspects   map[string]bool
	packets, rejoins int
	// joined is whether the speaker has been ready.
	joined, neverReady bool
}

type event struct {
	at  time.Duration
	run func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// simulate starts a cluster, and runs it until all are Up.
func simulate(t *testing.T, size int, seed uint64) *simulation {
	s := &simulation{t: t, latency: 250 * time.Microsecond, random: rand.New(rand.NewPCG(seed, 0)), byIP: map[netip.AddrPort]*node{}, members: map[string]netip.AddrPort{}}
	for i := range size {
		n := &node{simulation: s, name: fmt.Sprintf("node-%d", i), index: i}
		n.address = netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), 7956)
		s.nodes, s.byIP[n.address], s.members[n.name] = append(s.nodes, n), n, n.address
	}
	for _, n := range s.nodes {
		n.start()
		// Most scenarios begin in a cluster that has long been running.
		for _, p := range n.detector.ring {
			p.state, p.prompt, p.next = gossip.Up, true, never
		}
		n.detector.phase, n.joined = ready, true
	}
	s.run(time.Second)
	return s
}

func (s *simulation) at(when time.Duration, run func()) { heap.Push(&s.events, event{when, run}) }

func (s *simulation) run(duration time.Duration) {
	end := s.now + duration
	for len(s.events) > 0 && s.events[0].at <= end {
		next := heap.Pop(&s.events).(event)
		s.now = next.at
		next.run()
	}
	s.now = end
}

// until runs until every other running speaker holds a node to be in a state, and says how long that took.
func (s *simulation) until(subject *node, state gossip.State, limit time.Duration) time.Duration {
	s.t.Helper()
	start := s.now
	for s.dissenter(subject, state) != nil {
		if s.now-start > limit {
			n := s.dissenter(subject, state)
			s.t.Fatalf("after %v %s holds %s to be %v, want %v", limit, n.name, subject.name, n.thinks(subject), state)
		}
		s.run(5 * time.Millisecond)
	}
	return s.now - start
}

func (s *simulation) dissenter(subject *node, state gossip.State) *node {
	for _, n := range s.nodes {
		if n != subject && n.detector != nil && n.thinks(subject) != state {
			return n
		}
	}
	return nil
}

func (n *node) thinks(other *node) gossip.State { return n.detector.byName[other.name].state }

func (n *node) start() {
	n.detector = newDetector(n.name, DefaultFailoverTime, DefaultRestartHold, uint64(n.now), n)
	n.detector.setMembers(n.members)
	n.dead, n.joined, n.lastStep, n.answers, n.down = false, false, n.now, map[netip.AddrPort]time.Duration{}, map[string]bool{}
	n.suspects = map[string]bool{}
	n.wake(time.Duration(n.random.Int64N(int64(n.detector.timers.beat))))
}

func (n *node) stop() {
	n.do(func(d *detector) { d.enter(leaving) })
	n.at(n.now+3*n.detector.timers.beat, n.crash)
}

func (n *node) crash() { n.detector = nil }
func (n *node) die()   { n.detector, n.dead = nil, true }

func (n *node) wake(after time.Duration) {
	due := n.now + after
	n.wakeAt = due
	n.at(due, func() {
		n.do(func(d *detector) {
			if n.wakeAt == due {
				n.wake(d.step(n.now - n.lastStep))
				n.lastStep = n.now
			}
		})
	})
}

// do stands for Monitor.do, and for an agent that is ready as soon as it knows who is alive.
func (n *node) do(f func(*detector)) {
	d := n.detector
	if d == nil {
		return
	}
	if n.now < n.stalledUntil {
		// In no set order, so a step may well come before the acks that wait.
		n.at(n.stalledUntil+time.Duration(n.random.IntN(1000)), func() { n.do(f) })
		return
	}
	if f(d); d.urgent && n.wakeAt > n.now {
		n.wake(0)
	}
	if !d.changed {
		return
	}
	d.changed = false
	settled := true
	for _, p := range d.ring {
		settled = settled && p.state != gossip.Unknown
		if isDown := p.state == gossip.Down; isDown != n.down[p.name] {
			if n.down[p.name] = isDown; isDown && !n.byIP[p.address].dead {
				n.deaths++
			}
		}
		if p.suspect && !n.suspects[p.name] && !n.byIP[p.address].dead {
			n.suspicions++
		}
		n.suspects[p.name] = p.suspect
	}
	if d.phase == starting && settled && !n.neverReady {
		if n.joined {
			n.rejoins++
		}
		n.joined = true
		d.enter(ready)
	}
}

func (s *simulation) passes(from, to *node) bool {
	return !to.dead && (s.cut == nil || !s.cut(from, to)) && (s.loss == 0 || s.random.Float64() >= s.loss)
}

func (n *node) send(to netip.AddrPort, m message) {
	n.packets++
	if other := n.byIP[to]; !n.gossipBlocked && n.passes(n, other) {
		n.at(n.now+n.latency, func() { other.do(func(d *detector) { d.receive(n.address, m) }) })
	}
}

// knock has one chance, as on a network that passes only one of ICMP and TCP.
func (n *node) knock(to netip.AddrPort) {
	n.packets += 2
	if other := n.byIP[to]; n.answers[to] == 0 && n.passes(n, other) && n.passes(other, n) {
		n.answers[to] = n.now + 2*n.latency
	}
}

func (n *node) answered(to netip.AddrPort) bool { return n.answers[to] != 0 && n.answers[to] <= n.now }
func (n *node) forget(to netip.AddrPort)        { delete(n.answers, to) }
