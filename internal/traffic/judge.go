package traffic

import (
	"cmp"
	"fmt"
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
	// A node tells the others what it suspects, and blames the Service once that is certain, unless another
	// node has said within hearOthersFor that it has answered in the last answerCountsFor.
	hearOthersFor   = 3 * time.Second
	answerCountsFor = 7 * time.Second
	// These are the bounds in the schema of a Speaker, with room left for other faults.
	maxFaults, maxListed = 96, 1024
)

// Others is what the other speakers say: the lists of a v1beta1.AnswerReport.
type Others struct{ Unanswered, HandedOn, Answered map[string]bool }

// Join joins the other live speakers' reports.
func Join(reports ...v1beta1.AnswerReport) Others {
	others := Others{map[string]bool{}, map[string]bool{}, map[string]bool{}}
	enter := func(set map[string]bool, names []string) {
		for _, name := range names {
			set[name] = true
		}
	}
	for _, report := range reports {
		enter(others.Unanswered, report.Unanswered)
		enter(others.HandedOn, report.HandedOn)
		enter(others.Answered, report.Answered)
	}
	return others
}

// Judge says, as of the last reading, what to tell the other speakers and which Services to blame.
// A fault's text stays as it is while the fault lasts, so that it is written once.
func (l *Ledger) Judge(others Others) (report v1beta1.AnswerReport, faults []v1beta1.Fault) {
	now := l.latest
	for name, a := range l.accounts {
		if a.serves(now) && (others.Unanswered[name] || others.HandedOn[name]) {
			report.Answered = append(report.Answered, name)
		}
		if slices.ContainsFunc(a.failing(), streak.suspect) {
			report.Unanswered = append(report.Unanswered, name)
		} else if a.steered.suspect() && !others.Unanswered[name] { // If the pods' nodes get the connections, they know more.
			report.HandedOn = append(report.HandedOn, name)
		}
	}
	for _, list := range []*[]string{&report.Unanswered, &report.HandedOn, &report.Answered} {
		slices.Sort(*list)
		*list = (*list)[:min(len(*list), maxListed)]
	}
	for name, a := range l.accounts {
		// Nobody can oppose a suspicion that the report has no room for.
		_, here := slices.BinarySearch(report.Unanswered, name)
		_, handedOn := slices.BinarySearch(report.HandedOn, name)
		if !here && !handedOn || others.Answered[name] {
			a.unopposed, a.fault = time.Time{}, v1beta1.Fault{}
			continue
		}
		a.unopposed = cmp.Or(a.unopposed, now)
		certain := slices.ContainsFunc(a.failing(), streak.certain) || handedOn && a.steered.certain()
		if a.fault.Reason == "" && certain && now.Sub(a.unopposed) >= hearOthersFor {
			a.fault = a.blame(name, l.known[name], l.endpointsOf(l.known[name]), here)
		}
		if a.fault.Reason != "" {
			faults = append(faults, a.fault)
		}
	}
	slices.SortFunc(faults, func(a, b v1beta1.Fault) int { return cmp.Compare(a.LoadBalancer, b.LoadBalancer) })
	return report, faults[:min(len(faults), maxFaults)]
}

func (j *judgement) serves(now time.Time) bool {
	lately := func(t time.Time) bool { return now.Sub(t) <= answerCountsFor }
	return lately(j.answered) && lately(j.heard) || lately(j.delivered) && j.unanswered.attempts == 0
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
