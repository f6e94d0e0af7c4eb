package decide

import (
	"math/bits"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/printable"
)

// patienceStep is how long a node waits for each doubling of the nodes ranked before it
// to report in its place. It keeps the writes for a Service the same in any cluster.
const patienceStep = 2 * time.Second

func patience(rank int) time.Duration { return patienceStep * time.Duration(bits.Len(uint(rank))) }

// searchInterval is how late a wait may end.
const searchInterval = 50 * time.Millisecond

// roles finds where this node knows more than the LoadBalancers' status says.
type roles struct {
	*turn
	services  *services
	members   *membership
	announcer *announcer
	rules     *rules
	outcome   Outcome
	proxy     proxyGate
	receipts  receipts

	// due has the LoadBalancers to look at again. waiting has those to look at later, and is searched at nextSearch.
	due        map[string]bool
	waiting    map[string]time.Time
	nextSearch time.Time
	// owed has the entries that the controller has yet to copy.
	owed map[string]v1beta1.Progress
	// pressing is true while one may be unwritten that is not for a new plan. A pin or a Ready condition may wait for it.
	pressing bool
}

func newRoles(t *turn, services *services, members *membership, announcer *announcer, rules *rules) *roles {
	return &roles{
		turn: t, services: services, members: members, announcer: announcer, rules: rules, proxy: newProxyGate(), receipts: newReceipts(),
		due: map[string]bool{}, waiting: map[string]time.Time{}, owed: map[string]v1beta1.Progress{},
	}
}

func (r *roles) observe(outcome Outcome) {
	for _, prefix := range outcome.SentChanged {
		for ip := range r.announcer.routes.Within(prefix) {
			for _, s := range r.services.on[ip] {
				r.due[s.Name] = true
			}
		}
	}
	if outcome.SessionsStarting != r.outcome.SessionsStarting {
		for name := range r.services.byName {
			r.due[name] = true
		}
	}
	r.proxy.take(outcome.Proxied, r.due)
	r.hear(outcome.Receipts)
	r.outcome = outcome
}

// review works out the roles that are due, and adds to the elections where traffic now enters or leaves.
func (r *roles) review(elections map[string]bool) {
	if !r.now.Before(r.nextSearch) {
		r.nextSearch = r.now.Add(searchInterval)
		for name, when := range r.waiting {
			if !r.now.Before(when) {
				r.due[name] = true
			}
		}
	}
	for name := range drain(&r.due) {
		s := r.services.byName[name]
		if r.Progress(); s != nil && r.outcome.Repairing(name) {
			r.due[name] = true
			continue
		}
		delete(r.waiting, name)
		delete(r.receipts.awaited, name)
		if delete(r.owed, name); s == nil {
			r.proxy.forget(name)
			continue
		}
		r.reviewOne(s, elections)
	}
	if len(r.waiting) > 0 {
		r.wakeAt(r.nextSearch)
	}
}

func (r *roles) reviewOne(s *service, elections map[string]bool) {
	s.role = v1beta1.Role{Forwards: len(s.wanted.NodeAddresses) > 0 ||
		s.NeedsPodNodes() && s.slices.Serving(func(e cluster.Endpoint) bool { return e.Node == r.Node })}
	if len(s.wanted.NodeAddresses) > 0 && !s.slices.Serving(nil) {
		s.role.Idle = printable.Strings(s.wanted.NodeAddresses)
	}
	// A Service with no pods keeps its role on a shared address, so that its pin follows the address.
	if s.Status.Node != "" || s.Egress || s.slices.Serving(nil) {
		for i := range s.sets {
			covering := s.sets[i].covering
			if r.addAnnounced(s, &s.sets[i]); s.sets[i].covering != covering {
				elections[s.Name] = true
			}
		}
	}
	generation, recorded, confirmed := s.Generation, s.recorded(r.Node), s.confirmed()
	if confirmed {
		s.unconfirmedSince = time.Time{}
	}
	if r.rules.refused[s.Name].err != nil || r.rules.outage.err != nil {
		// Nothing new is in the kernel, but what has been given up must still be said.
		generation, s.role, confirmed = s.Status.ProgrammedGeneration, commonRole(s.role, recorded), true
	}
	if r.ChecksProxy && r.proxy.waits(s, !confirmed || !sameRole(s.role, recorded)) {
		generation, s.role, confirmed = s.Status.ProgrammedGeneration, commonRole(recorded, s.role), true
	}
	if !sameRole(s.role, recorded) || !confirmed && (!sameRole(s.role, v1beta1.Role{}) || r.isWitness(s)) {
		entry := v1beta1.Progress{LoadBalancer: s.Name, UID: s.UID, Generation: generation, Role: s.role}
		if confirmed || !r.exchangeReceipts(s, &entry) {
			r.owed[s.Name], r.pressing = entry, r.pressing || s.Status.ProgrammedGeneration > 0
		}
	}
}

// backlog is how much longer the status of a new plan may take while the controller has many others to write.
// Were every node to tire of waiting then, their reports would only slow it further.
func (r *roles) backlog(s *service) time.Duration {
	const perPlan, longest = 15 * time.Millisecond, time.Minute
	if s.Status.ProgrammedGeneration > 0 {
		return 0
	}
	return min(time.Duration(len(r.owed)+len(r.waiting))*perPlan, longest)
}

// addAnnounced lists the addresses that this node answers for, the routes that it is the one to
// report, and which of those have none of the Service's own pods behind them.
func (r *roles) addAnnounced(s *service, set *addressSet) {
	var role v1beta1.Role
	candidate := election.Service{Stored: &s.Stored, Slices: s.slices}
	for _, address := range set.addresses {
		ip, text := address.IP, address.IP.String()
		if r.outcome.Answers(ip) && !set.provisional || r.members.Owners[ip] != "" && r.announcer.won[ip] {
			role.Layer2 = append(role.Layer2, text)
		}
		if set.bgpRank != unranked && (slices.ContainsFunc(r.announcer.routes.PrefixesOf(ip), r.outcome.Sent) ||
			r.outcome.SessionsStarting && slices.Contains(s.recorded(r.Node).BGP, text)) {
			role.BGP = append(role.BGP, text)
		}
		if !candidate.Serving(address, nil) {
			role.Idle = append(role.Idle, text)
		}
	}
	switch sends := len(role.BGP) > 0; {
	case sends && (set.oneEntry && set.bgpRank == 0 || set.bgpReporter == r.Node && (!set.oneEntry || set.covering)):
		set.vacantSince = time.Time{}
	case !sends || set.bgpReporter != "":
		set.vacantSince, set.covering, role.BGP = time.Time{}, false, nil
	case set.oneEntry && r.waited(s.Name, &set.vacantSince, patience(set.bgpRank)):
		set.covering = true
	case !set.oneEntry && (set.bgpRank == 0 || r.waited(s.Name, &set.vacantSince, patience(set.bgpRank)+r.backlog(s))):
		set.covering = false
	default:
		role.BGP = nil
	}
	s.role.Layer2, s.role.BGP = append(s.role.Layer2, role.Layer2...), append(s.role.BGP, role.BGP...)
	s.role.Idle = append(s.role.Idle, within(role.Idle, slices.Concat(role.Layer2, role.BGP))...)
}

// isWitness reports whether this node, having no role, should confirm a generation
// because no other node has one either.
func (r *roles) isWitness(s *service) bool {
	// A new Service's first EndpointSlice, and with it a role, is likely to come in a moment.
	if len(s.slices) == 0 && s.Status.ProgrammedGeneration == 0 && !r.waited(s.Name, &s.unconfirmedSince, patienceStep/8) {
		return false
	}
	set := &s.sets[max(0, slices.IndexFunc(s.sets, func(set addressSet) bool { return set.layer2Winner != "" || set.routed() }))]
	if set.layer2Winner != "" {
		return set.layer2Rank == 0
	}
	if slices.ContainsFunc(s.Status.Nodes, func(entry v1beta1.NodeRole) bool { return r.members.live(entry.Node) }) ||
		s.NeedsPodNodes() && s.slices.Serving(func(e cluster.Endpoint) bool { return r.members.live(e.Node) }) {
		return false
	}
	rank := set.bgpRank
	if !set.routed() {
		rank = slices.Index(election.Witnesses(s.Name, r.members.Nodes), r.Node)
	}
	wait := patience(rank)
	if set.routed() || s.Delivery == v1beta1.DeliveryNodeAddresses {
		// A role is likely to come, and to confirm the generation in the same write.
		wait += patienceStep / 2
	}
	return rank != unranked && r.waited(s.Name, &s.unconfirmedSince, wait)
}

// waited reports whether wait has passed since *since, which it starts if need be.
func (r *roles) waited(name string, since *time.Time, wait time.Duration) bool {
	if since.IsZero() {
		*since = r.now
	}
	when := since.Add(wait)
	if earlier, ok := r.waiting[name]; when.After(r.now) && (!ok || when.Before(earlier)) {
		r.waiting[name] = when
	}
	return !when.After(r.now)
}

func sameRole(a, b v1beta1.Role) bool {
	return a.Forwards == b.Forwards && slices.Equal(a.Layer2, b.Layer2) && slices.Equal(a.BGP, b.BGP) && slices.Equal(a.Idle, b.Idle)
}

// commonRole is what both roles do.
func commonRole(a, b v1beta1.Role) v1beta1.Role {
	role := v1beta1.Role{Forwards: a.Forwards && b.Forwards, Layer2: within(a.Layer2, b.Layer2), BGP: within(a.BGP, b.BGP)}
	role.Idle = within(a.Idle, slices.Concat(role.Layer2, role.BGP))
	return role
}

// within lists those of some that are among all.
func within(some, all []string) []string {
	return slices.DeleteFunc(slices.Clone(some), func(item string) bool { return !slices.Contains(all, item) })
}
