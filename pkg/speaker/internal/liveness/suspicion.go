package liveness

import "github.com/lb-controller/lb-controller/internal/speaker/gossip"

// A node is Suspect in about a quarter of the time that it takes to be Down. That is too little to be sure,
// so it only moves what loses nothing by a mistake.

// isPrompt reports whether a peer should answer within one quick probe, as it did the last time.
func (p *peer) isPrompt() bool { return p.state == gossip.Up && p.prompt }

// allowsLateAnswer gives any other a whole beat, so that a long path costs no more probes.
func (d *detector) allowsLateAnswer(p *peer) bool {
	if p.unacked != 1 || p.misses > 0 || p.state != gossip.Up || p.prompt || d.now >= p.asked+d.timers.beat {
		return false
	}
	p.late, p.next = true, p.asked+d.timers.beat
	return true
}

// askWitness pings one more node while a peer's silence is new. An answer shows that this node is not
// the one that is cut off, which its few neighbours in the ring cannot do if they were lost together.
func (d *detector) askWitness(silent *peer) {
	if silent.state == gossip.Down || silent.misses == 0 || silent.misses >= alertMisses {
		return
	}
	for range min(len(d.ring), maxWatched) {
		d.witness = (d.witness + 1) % len(d.ring)
		if p := d.ring[d.witness]; p.state == gossip.Up && p.unacked == 0 && p != silent {
			d.net.send(p.address, d.pingFor(p))
			return
		}
	}
}

// reviewSuspect follows a miss. A node that hears no third one suspects nobody: the fault may well be its own.
func (d *detector) reviewSuspect(p *peer) {
	if !p.isPrompt() {
		return
	}
	if p.misses == warnMisses && p.watched {
		d.tellOf(p, warning)
	}
	if p.misses >= suspectMisses && p.knocks >= suspectKnocks && !p.suspect && (d.lastContact > p.asked || len(d.ring) == 1) {
		p.suspect, d.changed = true, true
	}
}

// clearSuspicion tells the peer, which must announce again what this node may have taken from it.
func (d *detector) clearSuspicion(p *peer) {
	if p.suspect {
		p.suspect, p.suspectedUntil, d.changed = false, d.now+suspicionMemory, true
		d.net.send(p.address, d.pingFor(p))
	}
}
