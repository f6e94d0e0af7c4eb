package traffic

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane"
)

const (
	// Attempts are suspect once they have failed for suspectAfter, and certain after blameAfter.
	suspectAfter  = 4 * time.Second
	blameAfter    = 8 * time.Second
	leastAttempts = 3
	// forgetAfter is the pause after which attempts no longer "keep arriving".
	forgetAfter = 20 * time.Second
	// udpAnswersFor is how long after its last answer a UDP Service is expected to answer.
	udpAnswersFor = time.Hour
	// refusalCountsFor bridges the pauses in a host's ICMP errors, whose rate is limited.
	refusalCountsFor = 5 * time.Second
	// repeatDue is when a client that has missed its answer has asked again.
	repeatDue = 2 * time.Second
)

// streak is a run of failed attempts, with no success between them.
type streak struct {
	first, last time.Time
	attempts    uint64
}

func (s *streak) extend(now time.Time, attempts uint64) {
	if now.Sub(s.last) > forgetAfter {
		*s = streak{}
	}
	if attempts > 0 {
		s.first, s.last, s.attempts = cmp.Or(s.first, now), now, s.attempts+attempts
	}
}

func (s streak) suspect() bool { return s.last.Sub(s.first) >= suspectAfter }

func (s streak) certain() bool {
	return s.last.Sub(s.first) >= blameAfter && s.attempts >= leastAttempts
}

// judgement is what one node holds for and against one Service.
type judgement struct {
	// unanswered are connections that should get an answer. undelivered are the datagrams of a Service that
	// never answers, which were dropped or refused. steered are connections that went on to other nodes.
	unanswered, undelivered, steered streak
	// missed are other nodes' reports of datagrams that did not get here.
	missed streak
	hearing
	answered, answeredUDP, delivered time.Time
	evidence
	// unopposed is since when this node has suspected the Service, with no other saying that it serves.
	unopposed time.Time
	fault     v1beta1.Fault
}

// hearing is what is known of whether clients get the answers.
type hearing struct {
	unheard streak
	// heard is when one last did. unconfirmed is the first answer since then, unless clients ask again.
	heard, unconfirmed time.Time
	// connected is true if a connection has arrived since then. Without one, Repeats are about a client that has gone.
	connected bool
}

// evidence is what the failed attempts have had in common.
type evidence struct {
	pods                map[netip.Addr]bool
	entered, left       uint64
	refused, notProxied uint64
}

// failing are the streaks that this node knows the most about.
func (j *judgement) failing() []streak {
	return []streak{j.unanswered, j.undelivered, j.missed, j.unheard}
}

func (a *account) weighSteerReports(now time.Time) {
	a.missed.extend(now, a.steerReports.gained.In.Packets)
	for key, r := range a.rows {
		if !key.Steered && r.gained.In.Packets > 0 {
			a.missed = streak{}
		}
	}
	for _, r := range a.drops {
		if r.gained.In.Packets > 0 {
			a.missed = streak{}
		}
	}
}

// weighRepeats takes an answer for heard if it is by UDP, where nothing tells otherwise, or if nobody asks again.
func (a *account) weighRepeats(now time.Time) {
	var repeats uint64
	heard := false
	for key, r := range a.rows {
		if repeats += r.gained.Repeats; r.gained.Answers > 0 && !key.Steered {
			a.unconfirmed, heard = cmp.Or(a.unconfirmed, now), heard || key.UDP
		}
		heard = heard || r.gained.FollowUps > 0
		a.connected = a.connected || r.gained.Connections > 0 && !key.Steered && !key.UDP
	}
	if !a.connected {
		repeats = 0
	}
	if a.unheard.extend(now, repeats); a.unheard.attempts > 0 {
		a.unconfirmed = time.Time{}
	}
	if heard || !a.unconfirmed.IsZero() && now.Sub(a.unconfirmed) >= repeatDue {
		a.hearing = hearing{heard: now}
	}
}

// weigh takes the rest of what the last reading has gained.
func (a *account) weigh(now time.Time, first, onlyProbes bool) {
	var served, steered dataplane.Counts
	var datagrams, udpRefusals uint64
	unrefused := false
	for key, r := range a.rows {
		// The counters tell of answers from before the speaker started, too.
		if key.UDP && !key.Steered && (r.gained.Answers > 0 || first && r.last.Answers > 0) {
			a.answeredUDP = now
		}
		if key.UDP && r.gained.Refusals > 0 {
			r.refused = now
		}
	}
	for key, r := range a.rows {
		g := r.gained
		switch {
		case key.Steered && key.UDP:
		case key.Steered:
			add(&steered, g)
		case key.UDP && now.Sub(a.answeredUDP) > udpAnswersFor:
			datagrams, udpRefusals = datagrams+g.In.Packets, udpRefusals+g.Refusals
			unrefused = unrefused || g.In.Packets > 0 && now.Sub(r.refused) > refusalCountsFor
		default:
			// One flow of UDP can be refused over and over, or dropped.
			if key.UDP {
				g.Connections = max(g.Connections, g.Refusals)
			}
			if passage := a.passage.gained; key.UDP && passage.Out.Packets == 0 {
				g.Connections = max(g.Connections, min(g.In.Packets, passage.In.Packets))
			}
			add(&served, g)
		}
	}
	if served.Answers > 0 {
		was := a.judgement
		if a.judgement = (judgement{answered: now, answeredUDP: was.answeredUDP, hearing: was.hearing}); was.unheard.suspect() {
			a.unopposed, a.fault = was.unopposed, was.fault
		}
		return
	}
	passage, notProxied := a.passage.gained, cmp.Or(a.drops[dataplane.DropNotProxied], &row{}).gained.In.Packets
	if onlyProbes {
		served, steered, passage, datagrams, udpRefusals, notProxied, unrefused = dataplane.Counts{}, dataplane.Counts{}, dataplane.Counts{}, 0, 0, 0, false
	}
	var lost uint64
	// A flow that is under way makes packets but no Passage. The two are not read at one instant, hence the margin.
	if passage.Out.Packets == 0 && 2*passage.In.Packets > datagrams {
		lost = min(passage.In.Packets, datagrams)
	}
	a.unanswered.extend(now, served.Connections+notProxied)
	a.undelivered.extend(now, lost+udpRefusals)
	a.steered.extend(now, steered.Connections)
	if unrefused && lost == 0 {
		a.undelivered, a.delivered = streak{}, now
	}
	if steered.Answers > 0 {
		a.steered = streak{}
	}

	if a.unanswered.attempts+a.undelivered.attempts == 0 {
		a.evidence = evidence{}
		return
	}
	a.entered, a.left = a.entered+passage.In.Packets, a.left+passage.Out.Packets
	a.refused, a.notProxied = a.refused+served.Refusals+udpRefusals, a.notProxied+notProxied
	for key, r := range a.rows {
		if r.gained.In.Packets > 0 && !key.Steered && key.Pod.IsValid() {
			if a.pods == nil {
				a.pods = map[netip.Addr]bool{}
			}
			a.pods[key.Pod] = true
		}
	}
}
