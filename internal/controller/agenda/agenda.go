// Package agenda is how the controller's stages get by without a clock, a client or a goroutine.
// It tells them the time, and collects what they want: another turn, a write, a call to the cloud.
package agenda

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Key is an object's namespace and name.
type Key = types.NamespacedName

// Agenda is the work that is due, now and later.
type Agenda struct {
	Now time.Time
	// Starting is true during the first step of a term, which sees objects that may be of any age.
	Starting bool
	Output

	replans, reviews map[Key]bool
	// alarms are sorted, the earliest first.
	alarms []alarm
}

type alarm struct {
	at      time.Time
	service Key
}

// New returns the agenda of a term that is about to start.
func New() *Agenda {
	return &Agenda{Starting: true, Output: newOutput(), replans: map[Key]bool{}, reviews: map[Key]bool{}}
}

// Advance sets the time, and makes due what has waited for it.
func (a *Agenda) Advance(now time.Time) {
	for a.Now = now; len(a.alarms) > 0 && !a.alarms[0].at.After(now); a.alarms = a.alarms[1:] {
		a.Replan(a.alarms[0].service)
	}
}

// Replan has Services planned again, and then reviewed.
func (a *Agenda) Replan(services ...Key) {
	for _, service := range services {
		a.replans[service] = true
	}
}

// Review has a Service's objects compared with what they should be.
func (a *Agenda) Review(service Key) { a.reviews[service] = true }

// TakeReplans returns what Replan was given since the last call.
func (a *Agenda) TakeReplans() []Key { return take(&a.replans) }

// TakeReviews returns what Review was given since the last call.
func (a *Agenda) TakeReviews() []Key { return take(&a.reviews) }

func take(set *map[Key]bool) (keys []Key) {
	if len(*set) > 0 {
		keys, *set = Sorted(*set), map[Key]bool{}
	}
	return keys
}

// Sorted lists a map's keys, so that the same events always have the same outcome.
func Sorted[V any](m map[Key]V) []Key { return slices.SortedFunc(maps.Keys(m), CompareKeys) }

// CompareKeys orders by namespace, then by name.
func CompareKeys(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// Before reports whether t is yet to come. If it is, the Service is planned again then,
// so no code can wait for a time and forget to wake up. The zero Key asks only for a step.
func (a *Agenda) Before(service Key, t time.Time) bool {
	if !a.Now.Before(t) {
		return false
	}
	if i, set := slices.BinarySearchFunc(a.alarms, alarm{t, service}, func(x, y alarm) int {
		return cmp.Or(x.at.Compare(y.at), CompareKeys(x.service, y.service))
	}); !set {
		a.alarms = slices.Insert(a.alarms, i, alarm{t, service})
	}
	return true
}

// Timer is for work that is no single Service's. The zero value is not set.
type Timer struct{ at time.Time }

// Set has the timer fire at t, unless it is set to fire sooner.
func (a *Agenda) Set(timer *Timer, t time.Time) {
	if timer.at.IsZero() || t.Before(timer.at) {
		timer.at = t
		a.Before(Key{}, t)
	}
}

// Fired is true once for each time that the timer was set.
func (a *Agenda) Fired(timer *Timer) bool {
	if timer.at.IsZero() || a.Now.Before(timer.at) {
		return false
	}
	*timer = Timer{}
	return true
}

// Flush ends a step, and returns what it wants.
func (a *Agenda) Flush() Output {
	out := a.Output
	if len(a.alarms) > 0 {
		out.WakeAt = a.alarms[0].at
	}
	a.Output, a.Starting = newOutput(), false
	return out
}

// Retry spaces out the attempts at something that fails. The zero value has not failed.
type Retry struct {
	Failures  int
	Err       error
	NotBefore time.Time
}

// Fail puts the next attempt off, by a delay that doubles from first to most.
func (r *Retry) Fail(now time.Time, err error, first, most time.Duration) {
	*r = Retry{r.Failures + 1, err, now.Add(min(first<<min(r.Failures, 16), most))}
}
