package decide

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

const (
	// refusalRetry spaces out the searches for a plan that the kernel refuses, and the retries of one.
	refusalRetry = 10 * time.Second
	// searchLimit bounds one search. Plans that it did not get to wait for the retry.
	searchLimit     = 2 * time.Second
	maxRefusalsTold = 32
)

// rules follows what the kernel has taken. A plan that it refuses fails alone, and stays as it last was.
type rules struct {
	*turn
	services *services
	resolver *forwarding.Resolver

	// unapplied has the Services whose last change has yet to reach the kernel.
	unapplied map[string]*service
	refused   map[string]refusal
	outage    outage
	// attempted and worked are set for good by the first attempt, and the first that succeeds.
	attempted, worked bool

	// search is under way since searchedAt, unless nil. nodeFault is the error for which the last found no plan to blame.
	search     *bisection
	searchedAt time.Time
	nodeFault  string
}

func newRules(t *turn, services *services, resolver *forwarding.Resolver) *rules {
	return &rules{turn: t, services: services, resolver: resolver, unapplied: map[string]*service{}, refused: map[string]refusal{}}
}

// want passes a Service on to be forwarded, if anything in it has changed.
func (r *rules) want(s *service, next forwarding.Service) {
	if old := s.wanted; old == nil || old.Plan != next.Plan {
		delete(r.refused, s.Name)
	} else if old.Announcing == next.Announcing && slices.Equal(old.Slices, next.Slices) && slices.Equal(old.NodeAddresses, next.NodeAddresses) &&
		maps.Equal(old.Entries, next.Entries) {
		return
	}
	if s.wanted = &next; r.refused[s.Name].err == nil {
		r.unapplied[s.Name] = s
		r.resolver.SetService(next)
	}
}

func (r *rules) forget(name string) {
	delete(r.refused, name)
	delete(r.unapplied, name)
	r.resolver.DeleteService(name)
}

// retryRefused adds the plans whose time has come to the elections.
func (r *rules) retryRefused(elections map[string]bool) {
	for name, refusal := range r.refused {
		if r.reached(refusal.retryAt) {
			r.services.byName[name].wanted, elections[name] = nil, true
		}
	}
}

// declareOutage reports whether the node has now been failing for so long that others must take over.
func (r *rules) declareOutage() bool {
	if r.outage.declared || !r.outage.lasts(r.turn) {
		return false
	}
	r.Log.Error("handing this node's addresses over", "error", r.outage.err)
	r.outage.declared = true
	return true
}

// applied takes the outcome of an attempt, and reports whether it has set up another.
func (r *rules) applied(err error) (again bool) {
	late := r.now.Sub(r.searchedAt) > searchLimit
	if r.search == nil && err != nil {
		r.startSearch(err)
	} else if r.search != nil && r.search.over(err, late) {
		r.refuse(scheduleRetries(take(&r.search).bad, r.now, late))
		r.nodeFault, r.searchedAt = fmt.Sprint(err), r.now
	}
	if r.search != nil {
		r.try(r.search.trial())
		return true
	}
	if err == nil {
		r.worked, r.nodeFault = true, ""
		for _, s := range drain(&r.unapplied) {
			s.applied = s.wanted
		}
	}
	if err != nil && r.outage.err == nil {
		r.Log.Error("cannot put the rules in place, so nothing new is announced", "error", err)
		r.wakeAt(r.now.Add(outageGrace))
	} else if err == nil && r.outage.err != nil {
		r.Log.Info("the rules are in place again")
		r.services.touchAll()
	}
	r.attempted = true
	r.outage.note(r.now, err)
	return false
}

// startSearch seldom repeats a search for the same error: each takes back changes that may be serving.
func (r *rules) startSearch(err error) {
	if since := r.now.Sub(r.searchedAt); r.nodeFault != "" && since < refusalRetry || r.nodeFault == err.Error() && since < 30*refusalRetry {
		return
	}
	// What the nodes have confirmed is no suspect at the start: to take it out would cut its traffic.
	suspects := slices.DeleteFunc(slices.Sorted(maps.Keys(r.unapplied)), func(name string) bool { return !r.worked && r.unapplied[name].confirmed() })
	if len(suspects) > 0 {
		r.search, r.searchedAt = newBisection(suspects), r.now
	}
}

// try takes back the changes of all suspects but these, which are sorted.
func (r *rules) try(with []string) {
	for _, name := range r.search.suspects {
		s := r.unapplied[name]
		if _, wanted := slices.BinarySearch(with, name); wanted {
			r.resolver.SetService(*s.wanted)
		} else if s.applied != nil {
			r.resolver.SetService(*s.applied)
		} else {
			r.resolver.DeleteService(name)
		}
	}
}

func (r *rules) refuse(plans map[string]refusal) {
	for name, refusal := range plans {
		r.Log.Error("the kernel refuses one plan, which stays as it was", "loadBalancer", name, "error", refusal.err)
		r.refused[name], r.services.touched[name] = refusal, true
		delete(r.unapplied, name)
		r.wakeAt(refusal.retryAt)
	}
}

func (r *rules) faults() (faults []v1beta1.Fault) {
	if err := r.outage.failure(); err != nil {
		faults = append(faults, v1beta1.Fault{Reason: cluster.ReasonNodeFailed, Message: err.Error()})
	}
	names := slices.Sorted(maps.Keys(r.refused))
	for _, name := range names[:min(len(names), maxRefusalsTold)] {
		faults = append(faults, v1beta1.Fault{
			Reason: cluster.ReasonNodeFailed, LoadBalancer: name,
			Message: fmt.Sprintf("The kernel refuses this Service's rules, though it takes the others': %v. Undo the last change to the Service or its endpoints.", r.refused[name].err),
		})
	}
	return faults
}

// outageGrace lets a few retries pass before the node hands over, which breaks connections.
const outageGrace = time.Second

// outage follows whether the whole node's rules are in place.
type outage struct {
	// err is why they are not, or nil.
	err   error
	since time.Time
	// declared is true from when the others are told, until they are told otherwise.
	declared bool
}

func (o *outage) note(now time.Time, err error) {
	if o.err == nil {
		o.since = now
	}
	o.err = err
}

func (o *outage) lasts(t *turn) bool { return o.err != nil && t.reached(o.since.Add(outageGrace)) }

// failure is what the others are told, or nil.
func (o *outage) failure() error {
	if !o.declared {
		return nil
	}
	return o.err
}

type refusal struct {
	err     error
	retryAt time.Time
}

// scheduleRetries goes on halving where a search was cut short. Otherwise the plans that it did not
// get to would fail with the culprit at every retry.
func scheduleRetries(bad map[string]error, now time.Time, cutShort bool) map[string]refusal {
	plans := make(map[string]refusal, len(bad))
	for i, name := range slices.Sorted(maps.Keys(bad)) {
		wait := refusalRetry
		if cutShort && 2*i >= len(bad) {
			wait += refusalRetry / 2
		}
		plans[name] = refusal{bad[name], now.Add(wait)}
	}
	return plans
}
