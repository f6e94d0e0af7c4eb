package layer2

import (
	"net/netip"
	"slices"
	"time"
)

const (
	// A new address is asked for probeCount times, and is vacant one gap after the last.
	probeCount = 3
	probeGap   = 60 * time.Millisecond
	// probeBurst bounds the first questions of one step, so that no queue overflows.
	probeBurst = 512

	// Each recheckGap asks again for the first few vacant addresses, and as many others in turn. Hosts
	// are asked by unicast, so more of them are. One is gone after so many questions with no answer.
	recheckGap   = time.Second
	vacantChecks = 2
	hostChecks   = 16
	missesToGo   = 4

	// ownEcho is how long our own nodes may go on answering for an address that a Service has left.
	ownEcho = 1500 * time.Millisecond
	// ownLead is how far another node's announcement may be ahead of our knowing of its Service.
	ownLead = 500 * time.Millisecond
)

// question is one packet to send. A first one is a probe for duplicates. A later one is an
// ordinary request, since a probe would fail the detection of a host that is just taking the address.
type question struct {
	ip    netip.Addr
	first bool
	// to is the host to ask, or zero for all.
	to MAC
	// from, if set, is the address to ask from.
	from netip.Addr
}

// finding is what is known of one address.
type finding struct {
	// unanswered counts the questions since the last answer, and asked is when the last was sent.
	unanswered int
	asked      time.Time
	settled    bool
	// host is zero while nobody is known to have the address.
	host MAC
	// believedAt is when the host counts.
	believedAt time.Time
}

// probeLedger decides what to ask, and what the answers mean. It has no socket and no clock.
type probeLedger struct {
	addresses []netip.Addr
	findings  map[netip.Addr]*finding
	// served counts the Services on each address, and left is when the last of them went.
	served map[netip.Addr]int
	left   map[netip.Addr]time.Time

	recheckAt time.Time
	turn      int
}

func newProbeLedger() *probeLedger {
	return &probeLedger{served: map[netip.Addr]int{}, left: map[netip.Addr]time.Time{}}
}

// watch replaces the addresses, and keeps what is known of those that stay.
func (l *probeLedger) watch(addresses []netip.Addr) {
	findings := make(map[netip.Addr]*finding, len(addresses))
	for _, ip := range addresses {
		if findings[ip] = l.findings[ip]; findings[ip] == nil {
			findings[ip] = &finding{}
		}
	}
	l.addresses, l.findings = addresses, findings
}

// serve counts a Service on to an address, or with -1 off it.
func (l *probeLedger) serve(ip netip.Addr, step int, now time.Time) {
	if l.served[ip] += step; l.served[ip] == 0 {
		delete(l.served, ip)
		l.left[ip] = now
	}
	if f := l.findings[ip]; f != nil {
		f.host = MAC{}
	}
}

func (l *probeLedger) ours(ip netip.Addr, now time.Time) bool {
	return l.served[ip] > 0 || now.Sub(l.left[ip]) < ownEcho
}

// hear takes a host's claim to an address, and reports whether it is news.
func (l *probeLedger) hear(ip netip.Addr, host MAC, now time.Time) bool {
	f := l.findings[ip]
	if f == nil || l.ours(ip, now) {
		return false
	}
	// Of several that answer, the first stays, so that the report does not flap.
	news := f.host == MAC{} || f.host != host && f.unanswered > 1
	if f.settled && f.host == (MAC{}) {
		f.believedAt = now.Add(ownLead)
	}
	if news || f.host == host {
		f.host, f.unanswered, f.settled = host, 0, true
	}
	return news
}

// step returns the questions that are due, and whether every address has been settled.
func (l *probeLedger) step(now time.Time) (questions []question, settled bool) {
	settled = true
	for _, ip := range l.addresses {
		f := l.findings[ip]
		switch {
		case f.settled, l.served[ip] > 0:
			continue
		case l.ours(ip, now), now.Sub(f.asked) < probeGap:
		case f.unanswered == probeCount:
			f.settled = true
			continue
		case len(questions) < probeBurst:
			f.unanswered, f.asked = f.unanswered+1, now
			questions = append(questions, question{ip: ip, first: true})
		}
		settled = false
	}
	if !now.Before(l.recheckAt) {
		l.recheckAt = now.Add(recheckGap)
		questions = append(questions, l.recheck(now)...)
	}
	return questions, settled
}

func (l *probeLedger) recheck(now time.Time) (questions []question) {
	for ip, when := range l.left {
		if now.Sub(when) >= ownEcho {
			delete(l.left, ip)
		}
	}
	var vacant, taken, missed []netip.Addr
	for _, ip := range l.addresses {
		switch f := l.findings[ip]; {
		case !f.settled || l.ours(ip, now):
		case f.host == MAC{}:
			vacant = append(vacant, ip)
		case f.unanswered >= missesToGo:
			f.host = MAC{}
		case f.unanswered > 0:
			missed = append(missed, ip)
		default:
			taken = append(taken, ip)
		}
	}
	l.turn++
	for _, ip := range slices.Concat(someOf(vacant, vacantChecks, l.turn), someOf(taken, hostChecks, l.turn), missed) {
		f, q := l.findings[ip], question{ip: ip}
		if f.unanswered++; f.unanswered == 1 {
			q.to = f.host
		}
		questions = append(questions, q)
	}
	return questions
}

// someOf picks the first addresses, and as many of the others in turn.
func someOf(list []netip.Addr, count, turn int) []netip.Addr {
	if len(list) <= 2*count {
		return list
	}
	picked, rest := list[:count:count], list[count:]
	for i := range count {
		picked = append(picked, rest[(turn*count+i)%len(rest)])
	}
	return picked
}

// hosts gives the addresses that hosts have.
func (l *probeLedger) hosts(now time.Time) map[netip.Addr]MAC {
	hosts := map[netip.Addr]MAC{}
	for ip, f := range l.findings {
		if f.host != (MAC{}) && !now.Before(f.believedAt) {
			hosts[ip] = f.host
		}
	}
	return hosts
}
