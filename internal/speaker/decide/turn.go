package decide

import (
	"time"
)

// turn is what all parts of a Core share: the options, the time, and when the next turn is due.
type turn struct {
	Options
	now, next time.Time
}

// wakeAt asks for a turn. It must be asked anew in every turn until then.
func (t *turn) wakeAt(when time.Time) {
	if t.next.IsZero() || when.Before(t.next) {
		t.next = when
	}
}

// reached reports whether a moment has come, and asks for a turn at it if not.
func (t *turn) reached(when time.Time) bool {
	if t.now.Before(when) {
		t.wakeAt(when)
		return false
	}
	return true
}

// take returns a value and leaves its zero.
func take[T any](from *T) (value T) {
	value, *from = *from, value
	return value
}

// drain returns a map and leaves an empty one. That is a new one, since a map that was once large stays slow to walk.
func drain[K comparable, V any](from *map[K]V) (all map[K]V) {
	if len(*from) > 0 {
		all, *from = *from, map[K]V{}
	}
	return all
}
