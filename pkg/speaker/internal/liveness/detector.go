package liveness

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// network is the detector's only way out.
type network interface {
	send(to netip.AddrPort, m message)
	// knock asks a node's kernel for a sign of life. answered says whether one came
	// since the last forget.
	knock(netip.AddrPort)
	answered(netip.AddrPort) bool
	forget(netip.AddrPort)
}

type peer struct {
	name string
	// address is where it last answered. listed is what its Speaker says, and heard is
	// another source that its pings have come from. See moves.go.
	address, listed, heard netip.AddrPort
	position               uint64
	// stamp is the newest that it echoed, and askedStamp that of the ping sent at asked.
	stamp, askedStamp uint64
	// next is when to probe it. asked is when the first ping still unanswered left.
	next, asked time.Duration
	// heldSince and heldUntil bound its hold.
	heldSince, heldUntil time.Duration
	// suspectedUntil is when it is no longer told of a suspicion.
	suspectedUntil time.Duration
	// unacked counts pings since its last ack, and misses those of them in a row that
	// its kernel ignored too. knocks are those at its kernel since that last answered.
	unacked, misses, knocks uint32
	state                   gossip.State
	watched                 bool
	// alerted is set once everyone has been told of this silence.
	alerted bool
	// restarting is set when it said so itself, and vouched when its Lease says that it runs.
	restarting, vouched bool
	disownsUs, failed   bool
	// gone is set from when its kernel fell silent, until its speaker shows life. A kernel alone may have just booted, with no pods.
	gone bool
	// suspect is set while it is Up, and has been silent for too short a time to be Down.
	suspect bool
	// late is set when a ping is unanswered after one quick probe's time, and prompt if the last was not.
	late, prompt bool
}

// detector is the protocol, with no socket and no clock of its own.
type detector struct {
	name        string
	setting     time.Duration
	restartHold time.Duration
	net         network
	timers      timers

	// ring holds the others, starting after this node.
	ring   []*peer
	byName map[string]*peer

	// now stands still while this process does.
	now, nextBeat, lastContact time.Duration
	stamp                      uint64
	// sweep and witness take turns round the ring.
	sweep, witness int

	phase phase
	// failed is set while this node cannot serve, and moved while it greets from a new address.
	failed, moved bool
	// alone is set when nobody at all answers.
	alone bool
	// greetings is how many more beats tell everyone of a new phase.
	greetings int
	// disowned counts the times that a peer was found to hold this node Down.
	disowned int
	// changed is set when the view has, and urgent when step should run at once.
	changed, urgent bool
}

// newDetector needs a first stamp above any that an earlier process used.
func newDetector(name string, setting, restartHold time.Duration, stamp uint64, net network) *detector {
	return &detector{name: name, setting: setting, restartHold: restartHold, stamp: stamp, net: net, timers: timersFor(setting, 1)}
}

// position spreads neighbours in name, which often share a rack, round the ring.
func position(name string) uint64 {
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint64(sum[:])
}

func (d *detector) setMembers(members map[string]netip.AddrPort) {
	old, own := d.byName, position(d.name)
	d.ring, d.byName = make([]*peer, 0, len(members)), make(map[string]*peer, len(members))
	for name, address := range members {
		if name == d.name {
			continue
		}
		p := old[name]
		if p == nil {
			p = &peer{name: name, address: address, listed: address, position: position(name) - own, stamp: d.stamp}
		}
		if p.listed != address {
			d.relist(p, address)
		}
		d.ring, d.byName[name] = append(d.ring, p), p
	}
	for name, p := range old {
		if d.byName[name] != p {
			d.net.forget(p.address)
		}
	}
	slices.SortFunc(d.ring, func(a, b *peer) int { return cmp.Compare(a.position, b.position) })
	d.timers = timersFor(d.setting, len(d.ring)+1)
	d.changed, d.urgent = true, true
}

// step does what is due, and returns how long until more is.
func (d *detector) step(elapsed time.Duration) time.Duration {
	d.now += min(elapsed, 2*d.timers.beat)
	if elapsed > silenceHold/2 {
		d.rejoin()
	}
	if d.now >= d.nextBeat {
		d.beat()
	}
	next, budget := d.nextBeat, maxProbes
	for i, p := range d.ring {
		if p.next <= d.now && budget > 0 && !d.allowsLateAnswer(p) {
			budget--
			d.review(p)
			d.probe(i)
		}
		if p.next <= d.now {
			next = min(next, d.now+d.timers.quick)
		} else {
			next = min(next, p.next)
		}
	}
	d.urgent = false
	return next - d.now
}

// beat schedules the ring's next few nodes, and one more in turn, which repairs any lost news.
func (d *detector) beat() {
	d.nextBeat = d.now + d.timers.beat
	up, living, dead := 0, 0, 0
	for _, p := range d.ring {
		p.watched = up < watchers && living < maxWatched
		switch {
		case !p.watched:
		case p.state == gossip.Down:
			if dead++; dead <= maxWatched {
				p.next = min(p.next, d.now+4*d.timers.beat)
			}
		default:
			if living++; p.state == gossip.Up {
				up++
			}
			if p.misses == 0 {
				p.next = min(p.next, d.now)
			}
		}
	}
	if len(d.ring) > watchers {
		d.sweep = (d.sweep + 1) % len(d.ring)
		if p := d.ring[d.sweep]; p.next == never {
			p.next = d.now
		}
	}
	if d.greetings > 0 {
		d.greetings--
		d.greet()
	} else {
		d.moved = false
	}
}

// review judges a peer by what became of its last probe.
func (d *detector) review(p *peer) {
	switch {
	case p.unacked == 0:
	case d.net.answered(p.address):
		d.net.forget(p.address)
		p.misses, p.knocks, d.lastContact = 0, 0, d.now
		d.setGone(p, p.gone && !p.vouched)
		d.clearSuspicion(p)
		d.reviewSilent(p)
	case p.state == gossip.Down && !p.gone:
		if p.misses++; p.misses >= deadMisses {
			p.misses = 0
			d.setGone(p, true)
		}
	case p.state != gossip.Down:
		if p.misses == 0 && !p.isPrompt() {
			p.misses = quickPerBeat - 1 // It has had a whole beat.
		}
		p.misses++
		d.reviewMissing(p)
	}
	if p.state == gossip.Held && d.now >= p.heldUntil {
		d.declare(p, gossip.Down)
	}
}

// reviewSilent handles a node whose kernel answers while its speaker does not.
func (d *detector) reviewSilent(p *peer) {
	silence := d.now - p.asked
	switch {
	case p.vouched:
		d.declare(p, gossip.Blocked)
	case p.state == gossip.Blocked:
		d.declare(p, gossip.Down)
	case p.state == gossip.Unknown && silence >= d.timers.failover:
		// It may have said that it restarts before this speaker was there to hear.
		d.hold(p, d.restartHold)
	case p.state == gossip.Up && silence >= silenceGrace:
		d.hold(p, silenceHold-silence)
	case p.state == gossip.Up && silence >= silenceAlert && p.watched && !p.alerted:
		p.alerted = true
		d.tellOf(p, alert)
	}
}

// reviewMissing handles a node from which nothing comes at all.
func (d *detector) reviewMissing(p *peer) {
	if p.misses == alertMisses && d.now-d.lastContact >= d.timers.beat+d.timers.quick && d.announces() {
		d.alone, d.changed, d.phase = true, true, apart
	}
	d.reviewSuspect(p)
	// Twice, since the first may be lost.
	if (p.misses == alertMisses || p.misses == deadMisses) && p.watched && p.state != gossip.Unknown && !d.alone {
		d.tellOf(p, alert)
	}
	if p.misses >= deadMisses {
		d.setGone(p, true)
		d.declare(p, gossip.Down)
	}
}

// probe pings a peer. Once a ping has gone unanswered it also tries through a third
// node, in case only our path is broken, and knocks at the kernel.
func (d *detector) probe(i int) {
	p := d.ring[i]
	m := d.pingFor(p)
	d.net.send(p.address, m)
	if p.unacked == 0 {
		p.asked, p.askedStamp = d.now, m.stamp
	}
	if p.unacked > 0 || p.misses > 0 {
		if p.listed != p.address {
			d.net.send(p.listed, m)
		}
		if relay := d.relayFor(i); relay != nil {
			d.net.send(relay.address, m)
		}
		d.net.knock(p.address)
		p.knocks++
		d.askWitness(p)
	}
	p.unacked++
	switch {
	case p.state == gossip.Down && !p.vouched:
		p.next = never
	case p.state == gossip.Unknown || p.state != gossip.Down && p.misses > 0 || p.unacked == 1 && p.state == gossip.Up:
		p.next = d.now + d.timers.quick
	case p.unacked == 1:
		p.next = d.now + d.timers.beat
	default:
		p.next = d.now + slowProbe
	}
	if p.state == gossip.Held {
		p.next = min(p.next, p.heldUntil)
	}
}

// relayFor takes turns among the Up nodes just before a peer in the ring. They ping
// it all the time, so they need no address resolution that could be lost.
func (d *detector) relayFor(i int) *peer {
	relays := make([]*peer, 0, watchers+1)
	for back := 1; back < len(d.ring) && back <= maxWatched && len(relays) < cap(relays); back++ {
		if p := d.ring[(i-back+len(d.ring))%len(d.ring)]; p.state == gossip.Up && p.misses == 0 {
			relays = append(relays, p)
		}
	}
	if len(relays) == 0 {
		return nil
	}
	return relays[int(d.ring[i].unacked)%len(relays)]
}

func (d *detector) hold(p *peer, duration time.Duration) {
	if duration <= 0 {
		d.declare(p, gossip.Down)
		return
	}
	p.heldSince, p.heldUntil = d.now, d.now+duration
	d.declare(p, gossip.Held)
}

func (d *detector) declare(p *peer, state gossip.State) {
	if p.state == state {
		return
	}
	p.state, p.suspect, d.changed = state, false, true
	if state != gossip.Held {
		p.restarting = false
	}
	if state != gossip.Down {
		return
	}
	p.misses, p.vouched = 0, false
	d.net.forget(p.address)
	living := 1
	for _, other := range d.ring {
		if other.state != gossip.Down {
			living++
		}
	}
	if 2*living <= len(d.ring)+1 && d.announces() {
		d.phase = apart
	}
}

func (d *detector) setGone(p *peer, gone bool) {
	if p.gone != gone {
		p.gone, d.changed = gone, true
	}
}

func (d *detector) announces() bool { return d.phase == ready || d.phase == apart }

// enter takes a new phase, and tells everyone.
func (d *detector) enter(phase phase) {
	d.phase, d.alone, d.changed = phase, false, true
	d.tellAll()
}

func (d *detector) setFailed(failed bool) {
	if d.failed != failed {
		d.failed = failed
		d.tellAll()
	}
}

// rejoin starts over after a time apart, in which the rest may have moved on.
func (d *detector) rejoin() {
	if !d.announces() {
		return
	}
	d.enter(starting)
	d.recheck()
}

// recheck gives every node that is Down another hearing.
func (d *detector) recheck() {
	for _, p := range d.ring {
		if p.state == gossip.Down {
			p.state, p.unacked, p.next = gossip.Unknown, 0, d.now
			d.changed, d.urgent = true, true
		}
	}
}

func (d *detector) vouch(name string, running bool) {
	if p := d.byName[name]; p != nil && p.unacked > 0 && p.vouched != running {
		p.vouched, d.changed = running, true
		p.next = min(p.next, d.now+d.timers.beat)
	}
}
