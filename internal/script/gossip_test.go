package script

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// The speaker's defaults, and the times of its failure detector.
const (
	gossipBeat   = 100 * time.Millisecond
	failoverTime = 300 * time.Millisecond
	restartHold  = 30 * time.Second
	// A speaker that is silent while its kernel answers is Held after silenceGrace, and Down after silenceHold.
	silenceGrace, silenceHold = 2 * time.Second, 10 * time.Second
)

// phase is what a speaker tells the others of itself.
type phase int

const (
	starting phase = iota
	ready
	// apart is ready, but out of touch with half of the nodes or more.
	apart
	leaving
)

// detector comes to the verdicts of pkg/speaker/internal/liveness, without its packets.
// That package has a simulation of its own, for the protocol.
type detector struct {
	node          *node
	phase         phase
	failed, alone bool
	disowned      int
	peers         []*peer
	beatAt        time.Duration
	view          *gossip.View
}

type peer struct {
	gossip.Peer
	node *node
	// heard is when its speaker last answered, and knocked when that or its kernel did.
	heard, knocked       time.Duration
	heldSince, heldUntil time.Duration
	suspectedUntil       time.Duration
	disownsUs            bool
}

func (p *peer) clearSuspicion(now time.Duration) {
	if p.Suspect {
		p.Suspect, p.suspectedUntil = false, now+time.Second
	}
}

func (d *detector) announces() bool { return d.phase == ready || d.phase == apart }

func (d *detector) peer(n *node) *peer {
	if i := slices.IndexFunc(d.peers, func(p *peer) bool { return p.node == n }); i >= 0 {
		return d.peers[i]
	}
	return nil
}

func (d *detector) setMembers(members map[string]netip.AddrPort) {
	var peers []*peer
	for _, n := range d.node.c.nodes {
		if _, listed := members[n.name]; !listed || n == d.node {
			continue
		}
		p := d.peer(n)
		if p == nil {
			p = &peer{node: n, heard: n.c.clock.elapsed, knocked: n.c.clock.elapsed}
		}
		peers = append(peers, p)
	}
	d.peers = peers
}

// beat probes every peer, and reports whether the view has changed.
func (d *detector) beat() bool {
	now := d.node.c.clock.elapsed
	// Time in which this process stood still is not held against the others.
	if stalled := now - d.beatAt - gossipBeat; stalled > 0 {
		for _, p := range d.peers {
			p.heard, p.knocked, p.heldUntil = p.heard+stalled, p.knocked+stalled, p.heldUntil+stalled
		}
		if stalled > silenceHold/2 {
			d.rejoin()
		}
	}
	d.beatAt = now
	for _, p := range d.peers {
		if other := p.node.speaker; d.hears(p.node) {
			d.answered(p, &other.gossip)
		} else {
			d.unanswered(p)
		}
		if p.State == gossip.Held && now >= p.heldUntil {
			d.declare(p, gossip.Down)
		}
	}
	if len(d.peers) > 0 && d.announces() && !slices.ContainsFunc(d.peers, func(p *peer) bool { return now-p.knocked < 2*gossipBeat }) {
		d.phase, d.alone = apart, true
	}
	return d.publish()
}

func (d *detector) hears(n *node) bool {
	return d.node.reaches(n) && !d.node.gossipBlocked && !n.gossipBlocked && n.running().runs() && n.speaker.core != nil
}

func (d *detector) answered(p *peer, other *detector) {
	now := d.node.c.clock.elapsed
	p.heard, p.knocked, p.Renewing, p.Gone = now, now, false, false
	p.clearSuspicion(now)
	ours := other.peer(d.node)
	disowned := ours != nil && (ours.State == gossip.Down || now < ours.suspectedUntil)
	if d.phase == apart && (d.alone || other.announces() && (disowned || p.State == gossip.Down)) {
		d.rejoin()
	}
	if disowned && !p.disownsUs && d.announces() {
		d.disowned++
	}
	p.disownsUs, p.Failed = disowned, other.failed || p.Failed && !other.announces()
	switch {
	case other.phase == ready, other.phase == apart && p.State != gossip.Down:
		d.declare(p, gossip.Up)
	case p.State == gossip.Down:
	case p.State != gossip.Held:
		d.hold(p, restartHold)
	case !p.Restarting:
		p.heldUntil = p.heldSince + restartHold
	}
	p.Restarting = p.State == gossip.Held
}

func (d *detector) unanswered(p *peer) {
	now := d.node.c.clock.elapsed
	silence := now - p.heard
	// It takes two readings of a Lease to see that it is renewed.
	if !d.node.c.api.down && !d.node.unplugged {
		p.Renewing = !p.Restarting && p.node.renewed > p.heard+silenceGrace+time.Second && now-p.node.renewed < speakerLease
	}
	if !d.node.reaches(p.node) {
		p.Suspect = p.State == gossip.Up && (len(d.peers) == 1 || slices.ContainsFunc(d.peers, func(third *peer) bool { return d.hears(third.node) }))
		if now-p.knocked >= failoverTime-gossipBeat {
			p.Gone = true
			d.declare(p, gossip.Down)
		}
		return
	}
	p.clearSuspicion(now)
	switch p.knocked, p.Gone = now, p.Gone && !p.Renewing; {
	case p.Renewing:
		d.declare(p, gossip.Blocked)
	case p.State == gossip.Blocked:
		d.declare(p, gossip.Down)
	case p.State == gossip.Unknown && silence >= failoverTime:
		d.hold(p, restartHold)
	case p.State == gossip.Up && silence >= silenceGrace:
		d.hold(p, silenceHold-silence)
	}
}

func (d *detector) hold(p *peer, duration time.Duration) {
	p.heldSince = d.node.c.clock.elapsed
	p.heldUntil = p.heldSince + duration
	d.declare(p, gossip.Held)
}

func (d *detector) declare(p *peer, state gossip.State) {
	if p.State == state {
		return
	}
	p.State, p.Restarting, p.Suspect = state, false, false
	living := 1
	for _, other := range d.peers {
		if other.State != gossip.Down {
			living++
		}
	}
	if state == gossip.Down && 2*living <= len(d.peers)+1 && d.announces() {
		d.phase = apart
	}
}

func (d *detector) rejoin() {
	if d.announces() {
		d.enter(starting)
		d.recheck()
	}
}

func (d *detector) recheck() {
	for _, p := range d.peers {
		if p.State == gossip.Down {
			p.State, p.heard, p.knocked = gossip.Unknown, d.node.c.clock.elapsed, d.node.c.clock.elapsed
		}
	}
}

// enter takes a new phase, and tells the others at once.
func (d *detector) enter(phase phase) {
	d.phase, d.alone = phase, false
	for _, n := range d.node.c.nodes {
		if s := n.speaker; s != nil && n != d.node && s.core != nil {
			s.after(time.Millisecond, s.probe)
		}
	}
}

// publish makes a new view if anything in it has changed, and reports whether it did.
func (d *detector) publish() bool {
	v := d.view
	if v != nil && v.Joining == (d.phase == starting) && v.Apart == (d.phase == apart) && v.Disowned == d.disowned && len(v.Peers) == len(d.peers) &&
		!slices.ContainsFunc(d.peers, func(p *peer) bool { was, known := v.Peers[p.node.name]; return !known || was != p.Peer }) {
		return false
	}
	d.view = &gossip.View{Joining: d.phase == starting, Apart: d.phase == apart, Disowned: d.disowned, Peers: map[string]gossip.Peer{}}
	for _, p := range d.peers {
		d.view.Peers[p.node.name] = p.Peer
	}
	return true
}

func sortedAddrs[V any](m map[netip.Addr]V) []netip.Addr {
	return slices.SortedFunc(maps.Keys(m), netip.Addr.Compare)
}
