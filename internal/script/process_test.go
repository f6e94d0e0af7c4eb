package script

import (
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// process is one run of a program. It hears nothing while it is frozen, and nothing more once it is dead.
type process struct {
	*cluster
	name string
	// online reports whether its machine is on the network.
	online       func() bool
	frozen, dead bool
	backlog      []func()

	// turn is one pass of its loop, or nil while it starts.
	turn    func()
	turnDue bool
	alarm   time.Time
	// turns counts those at the instant turnedAt, to catch a loop that spins.
	turns    int
	turnedAt time.Duration
}

func (p *process) runs() bool { return p != nil && !p.dead && !p.frozen }

func (p *process) reachesAPI() bool { return !p.api.down && p.online() }

func (p *process) after(delay time.Duration, run func()) {
	p.clock.after(delay, func() {
		switch {
		case p.dead:
		case p.frozen:
			p.backlog = append(p.backlog, run)
		default:
			run()
		}
	})
}

// every calls run now, and again at each interval.
func (p *process) every(interval time.Duration, run func()) {
	run()
	p.after(interval, func() { p.every(interval, run) })
}

// thaw has the process see what it missed in no set order, as its goroutines would.
func (p *process) thaw() {
	p.frozen = false
	for _, run := range p.backlog {
		p.after(p.latency(), run)
	}
	p.backlog = nil
}

func (p *process) wake() {
	if p.turnDue {
		return
	}
	p.turnDue = true
	p.after(0, func() {
		if p.turnDue = false; p.turnedAt != p.clock.elapsed {
			p.turns, p.turnedAt = 0, p.clock.elapsed
		}
		if p.turns++; p.turns > 1000 {
			p.must(violation{"comes to rest", p.name + " turns for ever, with no time passing"})
		} else if p.turn != nil {
			p.turn()
		}
	})
}

// wakeAt replaces the alarm. The zero time sets none.
func (p *process) wakeAt(when time.Time) {
	if when.Equal(p.alarm) {
		return
	}
	if p.alarm = when; !when.IsZero() {
		p.after(when.Sub(p.clock.now()), func() {
			if when.Equal(p.alarm) {
				p.alarm = time.Time{}
				p.wake()
			}
		})
	}
}

// request sends a request to the API server. One that is on its way takes effect even if the process dies.
func (p *process) request(serve func() (object, error), done func(object, error)) {
	fail := func(delay time.Duration) { p.after(delay, func() { done(nil, errUnreachable) }) }
	p.clock.after(p.latency(), func() {
		switch {
		case !p.online():
			fail(requestTimeout)
		case p.api.down, p.flaky && p.random.IntN(5) == 0:
			fail(10 * time.Millisecond)
		default:
			version := p.api.version
			p.client = p.name
			result, err := serve()
			if p.client = ""; err != nil {
				p.writes = append(p.writes, []string{p.name, "fail", "", ""})
			} else if p.api.version == version {
				p.writes, p.wroteAt = append(p.writes, []string{p.name, "change nothing", "", ""}), p.clock.elapsed
			}
			if p.flaky && p.random.IntN(5) == 0 {
				result, err = nil, apierrors.NewTimeoutError("the answer was lost", 0)
			}
			if result != nil {
				result = clone(result)
			}
			p.after(p.latency(), func() { done(result, err) })
		}
	})
}

// feed is one watch. Changes to an object coalesce until they are drained, and the zero V is a deletion.
type feed[V any] struct {
	changes map[key]V
	known   map[key]bool
}

func (f *feed[V]) drain() map[key]V {
	changes := f.changes
	f.changes = nil
	return changes
}

// watch lists a kind at once, and then follows it. Each watch is in order, and lags in its own way.
// As in a kube.Feed, slim owns the object, and one for which it returns false counts as absent.
func watch[T object, V any](p *process, kind string, slim func(T) (V, bool)) *feed[V] {
	f := &feed[V]{known: map[key]bool{}}
	record := func(k key, o object) {
		var value, absent V
		present := false
		if o != nil {
			value, present = slim(clone(o).(T))
		}
		if !present && !f.known[k] {
			return
		}
		if f.changes == nil {
			f.changes = map[key]V{}
		}
		if f.known[k], f.changes[k] = present, value; !present {
			f.changes[k] = absent
		}
		p.wake()
	}
	for k, o := range p.api.objects[kind] {
		record(k, o)
	}

	var underWay map[key]object
	var deliver func()
	deliver = func() {
		if !p.reachesAPI() {
			p.after(time.Second+p.latency(), deliver)
			return
		}
		for k, o := range underWay {
			record(k, o)
		}
		underWay = nil
	}
	p.api.observe(kind, func(before, after object) {
		if p.dead {
			return
		}
		if underWay == nil {
			underWay = map[key]object{}
			p.after(p.latency()+p.lag[p.name+" "+kind], deliver)
		}
		underWay[keyOf(either(after, before))] = after
	})
	return f
}

func whole[T object](o T) (T, bool) { return o, true }

func named[T object](name string) func(T) (T, bool) {
	return func(o T) (T, bool) { return o, o.GetName() == name }
}

func either(a, b object) object {
	if a != nil {
		return a
	}
	return b
}

// logger writes to the cluster's log, by the fake clock.
func (p *process) logger() *slog.Logger {
	if p.quiet {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(&p.log, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.String(a.Key, fmt.Sprint(p.clock.elapsed.Round(time.Millisecond)))
		}
		return a
	}})).With("process", p.name)
}
