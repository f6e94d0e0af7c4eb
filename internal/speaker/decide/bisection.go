package decide

import "slices"

// bisection finds, by halving, the changes that make an attempt fail. Its last trial has all but
// those. If an attempt fails with no change at all, none is to blame and the last trial has them all.
type bisection struct {
	suspects, good []string
	bad            map[string]error
	// untried has the runs of suspects that are still to be tried on top of the good ones, the next first.
	untried [][]string
}

func newBisection(suspects []string) *bisection {
	return &bisection{suspects: suspects, bad: map[string]error{}, untried: [][]string{suspects}}
}

// trial lists the changes to attempt, in the suspects' order.
func (b *bisection) trial() []string {
	if len(b.untried) == 0 {
		return b.good
	}
	return slices.Concat(b.good, b.untried[0])
}

// over takes a trial's outcome, and reports whether that was the last. When late, nothing more is halved.
func (b *bisection) over(err error, late bool) bool {
	if len(b.untried) == 0 {
		return true
	}
	run := b.untried[0]
	switch b.untried = b.untried[1:]; {
	case err == nil:
		b.good = append(b.good, run...)
		return len(b.untried) == 0
	case len(run) == 0:
		b.good, b.bad, b.untried = b.suspects, nil, nil
	case len(run) == 1 || late:
		for _, name := range run {
			b.bad[name] = err
		}
	default:
		b.untried = slices.Insert(b.untried, 0, run[:(len(run)+1)/2], run[(len(run)+1)/2:])
	}
	if len(run) == len(b.suspects) {
		b.untried = slices.Insert(b.untried, 0, nil)
	}
	return false
}
