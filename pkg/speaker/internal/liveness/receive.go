package liveness

import (
	"net/netip"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

func (d *detector) receive(source netip.AddrPort, m message) {
	if m.to != d.name {
		if p := d.byName[m.to]; p != nil && !m.relayed {
			m.relayed = true
			d.net.send(p.address, m)
		}
		return
	}
	d.lastContact = d.now
	p := d.byName[m.from]
	switch m.kind {
	case ping:
		// A newcomer is answered before its Speaker object gets here.
		reply := d.messageTo(m.from, ack)
		reply.stamp = m.stamp
		d.net.send(source, reply)
		if p != nil && (p.noteSource(source, m) || d.isNews(p, m)) {
			d.net.send(source, d.pingFor(p))
		}
	case ack:
		if p != nil && m.stamp > p.stamp && m.stamp <= d.stamp {
			d.follow(p, source, m)
			d.acked(p, m)
		}
	case alert:
		d.lookAt(d.byName[m.about], alertMisses)
	case warning:
		if about := d.byName[m.about]; about != nil && about.isPrompt() {
			d.lookAt(about, warnMisses)
		}
	}
}

// lookAt probes a peer at once, as if it had missed so many probes.
func (d *detector) lookAt(p *peer, misses uint32) {
	if p == nil || p.state == gossip.Down || p.misses >= misses {
		return
	}
	p.misses, p.next, d.urgent = misses, d.now, true
	if p.unacked > 0 {
		// An old answer from its kernel says nothing of now.
		d.net.forget(p.address)
		p.knocks = 0
	}
}

// isNews reports whether a ping, were it fresh, would change anything.
func (d *detector) isNews(p *peer, m message) bool {
	if d.phase == apart && (d.alone || m.disowned) && m.phase != starting || p.failedBy(m) != p.failed || m.disowned != p.disownsUs && p.state == gossip.Up {
		return true
	}
	switch m.phase {
	case ready:
		return p.state != gossip.Up
	case apart:
		return p.state != gossip.Up && (p.state != gossip.Down || d.phase == apart)
	}
	return p.state != gossip.Down && !p.restarting
}

func (d *detector) acked(p *peer, m message) {
	if p.unacked > 0 {
		p.prompt = p.unacked == 1 && !p.late && m.stamp >= p.askedStamp
	}
	p.late, p.knocks = false, 0
	d.net.forget(p.address)
	d.setGone(p, false)
	d.clearSuspicion(p)
	p.stamp, p.unacked, p.misses, p.alerted, p.vouched, p.next = m.stamp, 0, 0, false, false, never
	announces := m.phase == ready || m.phase == apart
	if d.phase == apart && (d.alone || announces && (m.disowned || p.state == gossip.Down)) {
		d.rejoin()
	}
	if m.disowned && !p.disownsUs && d.announces() {
		d.disowned, d.changed = d.disowned+1, true
	}
	p.disownsUs = m.disowned
	if p.failedBy(m) != p.failed {
		p.failed, d.changed = m.failed, true
	}

	switch {
	case m.phase == ready, m.phase == apart && p.state != gossip.Down:
		d.declare(p, gossip.Up)
	case p.state == gossip.Down:
	case p.state != gossip.Held:
		d.hold(p, m.hold)
	case !p.restarting:
		// Counted from the start of the hold, so that a crash loop cannot go on extending it.
		p.heldUntil = p.heldSince + m.hold
	}
	if p.state == gossip.Held {
		d.changed = d.changed || !p.restarting
		p.restarting, p.next = true, min(d.now+slowProbe, p.heldUntil)
	}
}

// failedBy is whether a message leaves the peer failed. One that restarts is so until it is ready.
func (p *peer) failedBy(m message) bool {
	return m.failed || p.failed && m.phase != ready && m.phase != apart
}

func (d *detector) messageTo(name string, kind kind) message {
	p := d.byName[name]
	return message{
		kind: kind, phase: d.phase, disowned: p != nil && (p.state == gossip.Down || d.now < p.suspectedUntil), failed: d.failed, moved: d.moved,
		hold: d.restartHold, from: d.name, to: name,
	}
}

func (d *detector) pingFor(p *peer) message {
	m := d.messageTo(p.name, ping)
	d.stamp++
	m.stamp = d.stamp
	return m
}

// tellAll greets everyone now, and at the next beats in case that is lost.
func (d *detector) tellAll() {
	d.greetings = 2
	d.greet()
}

func (d *detector) greet() {
	for _, p := range d.ring {
		d.net.send(p.address, d.pingFor(p))
	}
}

// tellOf sends all others an alert or a warning.
func (d *detector) tellOf(silent *peer, kind kind) {
	for _, p := range d.ring {
		if p != silent && p.state != gossip.Down {
			m := d.messageTo(p.name, kind)
			m.about = silent.name
			d.net.send(p.address, m)
		}
	}
}
