package traffic

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/printable"
)

// The reasons of the faults.
const (
	ReasonUnanswered         = "Unanswered"
	ReasonProxyNotForwarding = "ProxyNotForwarding"
)

const (
	// A node tells the others once attempts have failed for suspectAfter, and blames the Service after blameAfter,
	// unless another node has said within hearOthersFor that it has answered in the last answerCountsFor.
	suspectAfter    = 4 * time.Second
	blameAfter      = 8 * time.Second
	hearOthersFor   = 3 * time.Second
	answerCountsFor = 7 * time.Second
	leastAttempts   = 3
	// forgetAfter is the pause after which attempts no longer "keep arriving".
	forgetAfter = 20 * time.Second
	// udpAnswersFor is how long after its last answer a UDP Service is expected to answer.
	udpAnswersFor = time.Hour
	// refusalCountsFor bridges the pauses in a host's ICMP errors, whose rate is limited.
	refusalCountsFor = 5 * time.Second

	// These are the bounds in the schema of a Speaker, with room left for other faults.
	maxUnanswered, maxAnswered = 96, 1024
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
	// missed are other nodes' reports of datagrams that did not get here. unheard are answers that clients did not get.
	missed, unheard                  streak
	answered, answeredUDP, delivered time.Time
	evidence
	// unopposed is since when this node has suspected the Service, with no other saying that it serves.
	unopposed time.Time
	fault     v1beta1.Fault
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

func (a *account) weighHandovers(now time.Time) {
	a.missed.extend(now, a.handovers.gained.In.Packets)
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

// weighRepeats takes an answer by UDP for heard, since nothing tells otherwise. Each probe is followed by a reset.
func (a *account) weighRepeats(now time.Time, probes uint64) {
	var sum dataplane.Counts
	answeredUDP := false
	for key, r := range a.rows {
		add(&sum, r.gained)
		answeredUDP = answeredUDP || key.UDP && r.gained.Answers > 0
	}
	if a.unheard.extend(now, sum.Repeats); answeredUDP || sum.FollowUps > probes {
		a.unheard = streak{}
	}
}

// weigh takes the rest of what the last reading has gained.
func (a *account) weigh(now time.Time, onlyProbes bool) {
	var served, steered dataplane.Counts
	var datagrams, udpRefusals uint64
	unrefused := false
	for key, r := range a.rows {
		// The counters tell of answers from before the speaker started, too.
		if key.UDP && !key.Steered && (r.gained.Answers > 0 || r.last.Answers > 0 && a.answeredUDP.IsZero()) {
			a.answeredUDP = now
		}
	}
	for key, r := range a.rows {
		g := r.gained
		switch {
		case key.Steered && key.UDP:
		case key.Steered:
			add(&steered, g)
		case key.UDP && now.Sub(a.answeredUDP) > udpAnswersFor:
			if g.Refusals > 0 {
				r.refused = now
			}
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
		if a.judgement = (judgement{answered: now, answeredUDP: was.answeredUDP, unheard: was.unheard}); was.unheard.suspect() {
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

// Others is what the other speakers say.
type Others struct{ Unanswered, Answered map[string]bool }

// Join joins the other live speakers' reports.
func Join(reports ...v1beta1.AnswerReport) Others {
	others := Others{map[string]bool{}, map[string]bool{}}
	for _, report := range reports {
		for _, name := range report.Unanswered {
			others.Unanswered[name] = true
		}
		for _, name := range report.Answered {
			others.Answered[name] = true
		}
	}
	return others
}

// Judge says, as of the last reading, what to tell the other speakers and which Services to blame.
// A fault's text stays as it is while the fault lasts, so that it is written once.
func (l *Ledger) Judge(others Others) (report v1beta1.AnswerReport, faults []v1beta1.Fault) {
	now := l.latest
	for name, a := range l.accounts {
		serves := now.Sub(a.answered) <= answerCountsFor || now.Sub(a.delivered) <= answerCountsFor && a.unanswered.attempts == 0
		if serves && !a.unheard.suspect() && others.Unanswered[name] {
			report.Answered = append(report.Answered, name)
		}
		here := slices.ContainsFunc(a.failing(), streak.suspect)
		// If the pods' nodes get the connections, they know more.
		suspect := here || a.steered.suspect() && !others.Unanswered[name]
		if suspect {
			report.Unanswered = append(report.Unanswered, name)
		}
		if !suspect || others.Answered[name] {
			a.unopposed, a.fault = time.Time{}, v1beta1.Fault{}
			continue
		}
		a.unopposed = cmp.Or(a.unopposed, now)
		if a.fault.Reason == "" && now.Sub(a.unopposed) >= hearOthersFor && (slices.ContainsFunc(a.failing(), streak.certain) || !here && a.steered.certain()) {
			a.fault = a.blame(name, l.known[name], l.endpointsOf(l.known[name]), here)
		}
		if a.fault.Reason != "" {
			faults = append(faults, a.fault)
		}
	}
	slices.Sort(report.Unanswered)
	slices.Sort(report.Answered)
	slices.SortFunc(faults, func(a, b v1beta1.Fault) int { return cmp.Compare(a.LoadBalancer, b.LoadBalancer) })
	report.Unanswered, report.Answered = report.Unanswered[:min(len(report.Unanswered), maxUnanswered)], report.Answered[:min(len(report.Answered), maxAnswered)]
	return report, faults[:min(len(faults), maxUnanswered)]
}

func (a *account) blame(name string, service *dataplane.Service, endpoints []cluster.Endpoint, here bool) v1beta1.Fault {
	var tried, nodes []string
	for _, e := range endpoints {
		if text := cmp.Or(e.Pod, e.IP.String()); a.pods[e.IP] && e.Node != "" {
			tried = append(tried, text+" on "+e.Node)
		} else if a.pods[e.IP] {
			tried = append(tried, text)
		}
		if e.Usable() && e.Node != "" {
			nodes = append(nodes, e.Node)
		}
	}
	pods := cmp.Or(abridge(tried), "the pods on "+cmp.Or(abridge(nodes), "no node"))
	fault := v1beta1.Fault{Reason: ReasonUnanswered, LoadBalancer: name}
	cause := "They go to " + pods + ", and nothing comes back. Look for a firewall or a NetworkPolicy there."
	symptom := "none is answered"
	switch {
	case a.unheard.suspect():
		symptom = "no client gets its answer"
		cause = "They are answered by " + pods + ", and the clients ask again. Check this node's firewall and its route to them. " +
			"If the network lets only the announcing node send from the address, set replyViaAnnouncer on the pool."
	case a.missed.suspect():
		cause = a.handedBy + " hands them on to this node, and they do not get here. Check the network between the two, and its anti-spoofing."
	case !here:
		cause = "They are handed on to " + pods + ", and do not get there. Check the network between the nodes."
	case a.notProxied > 0 && len(tried) == 0:
		fault.Reason, cause = ReasonProxyNotForwarding, "The cluster's proxy gives them no pod. Check kube-proxy on this node."
	case a.refused > 0:
		cause = "They are refused by " + pods + ". Check that the program listens on the targetPort."
	case a.entered > 0 && a.left == 0:
		cause = "They are dropped on this node, on their way to " + pods + ". Check its firewall, NetworkPolicies and IP forwarding."
	}
	fault.Message = fmt.Sprintf("Connections keep arriving, and %s. %s `lb-controller trace %s/%s --from CLIENT` follows one.", symptom, cause, service.Namespace, service.Name)
	return fault
}

func abridge(names []string) string {
	slices.Sort(names)
	return printable.Abridge(slices.Compact(names), 4, ", ")
}

// endpointsOf searches every slice, which is done once for each fault.
func (l *Ledger) endpointsOf(service *dataplane.Service) (all []cluster.Endpoint) {
	for key, slice := range l.slices {
		if slice.Service == service.Name && key.Namespace == service.Namespace {
			all = append(all, slice.Endpoints...)
		}
	}
	return all
}
