package layer2

import (
	"net/netip"
	"slices"
	"time"

	"github.com/mdlayher/packet"

	"github.com/lb-controller/lb-controller/internal/speaker/decide"
)

const (
	maxPacket = 1500
	// defenceGap keeps two claimants from answering each other in a storm.
	defenceGap = time.Second
	// A rival is reported once it has outlasted any hand-over, until it has been quiet for a while.
	rivalGrace, rivalMemory = 3 * time.Second, 15 * time.Second
)

type dispute struct {
	mac                   MAC
	first, last, defended time.Time
}

// serve answers one socket until it is closed.
func (r *Responder) serve(p *port, conn *packet.Conn, protocol string, parse func([]byte, MAC) (heard, bool)) {
	for h, ok := range receive(conn, parse) {
		if !ok {
			r.metrics.dropped.WithLabelValues(protocol, dropMalformed).Inc()
			continue
		}
		r.hearGateway(p, h)
		if r.isDisputed(p, h, time.Now()) {
			r.announce([]netip.Addr{h.claimed}, false)
		}
		if !h.asked.IsValid() {
			continue
		}
		if dropped := r.reply(p, h); dropped != "" {
			r.metrics.dropped.WithLabelValues(protocol, dropped).Inc()
		} else {
			r.metrics.answers.WithLabelValues(protocol).Inc()
		}
	}
}

// reply answers a question, or says why not.
func (r *Responder) reply(p *port, question heard) (dropped string) {
	r.mu.Lock()
	claim, claimed := r.claims[question.asked]
	claimed = claimed && !r.paused && !r.yielded[question.asked]
	ports := r.ports
	r.mu.Unlock()
	if !claimed {
		return dropNotOurs
	}
	mac, ok := claim.macOn(p, question.asked, ports)
	if !ok {
		return dropOtherInterface
	}
	if p.send(question.asked, answer(question, mac)) != nil {
		return dropSendFailed
	}
	return ""
}

// isDisputed notes a rival's claim, and reports whether to contradict it at once.
// The winner must be heard last, so a claim that comes too soon is contradicted later.
func (r *Responder) isDisputed(p *port, h heard, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	claim, claimed := r.claims[h.claimed]
	if !claimed || slices.ContainsFunc(r.ports, func(own *port) bool { return own.MAC == h.mac }) {
		return false
	}
	if r.yielded != nil {
		r.yielded[h.claimed] = true
		r.wake.Signal()
		return false
	}
	if claim.For != nil || r.paused || !slices.Contains(claim.portsFor(h.claimed, r.ports), p) {
		return false
	}
	r.metrics.conflicts.Inc()
	d := r.disputes[h.claimed]
	if d == nil || now.Sub(d.last) > rivalMemory {
		d = &dispute{first: now}
		r.disputes[h.claimed] = d
	}
	if now.Sub(d.first) > rivalGrace && d.last.Sub(d.first) <= rivalGrace {
		r.wake.Signal()
	}
	d.mac, d.last = h.mac, now
	if now.Sub(d.defended) >= defenceGap {
		d.defended = now
		return true
	}
	if _, bursting := r.bursts[h.claimed]; !bursting {
		r.bursts[h.claimed] = burst{next: d.defended.Add(defenceGap), sent: len(burstGaps) - 1}
		r.burstBegan.Signal()
	}
	return false
}

// Rivals lists the hosts that keep claiming this node's addresses, sorted by address.
func (r *Responder) Rivals() []decide.Rival {
	r.mu.Lock()
	defer r.mu.Unlock()
	var rivals []decide.Rival
	for ip, d := range r.disputes {
		if time.Since(d.last) > rivalMemory {
			delete(r.disputes, ip)
		} else if d.last.Sub(d.first) > rivalGrace {
			rivals = append(rivals, decide.Rival{IP: ip, MAC: d.mac})
		}
	}
	slices.SortFunc(rivals, func(a, b decide.Rival) int { return a.IP.Compare(b.IP) })
	return rivals
}
