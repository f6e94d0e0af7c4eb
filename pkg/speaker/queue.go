package speaker

import "time"

// queue holds the LoadBalancers whose elections are due, by name.
type queue struct {
	// now is emptied in every turn.
	now map[string]bool
	// later is worked off in slices from notBefore on, so that a change to every
	// election does not hold up a failover.
	later     map[string]bool
	notBefore time.Time
	// losses counts the nodes that dropped out since later was last empty.
	losses int
}

func newQueue() queue { return queue{now: map[string]bool{}, later: map[string]bool{}} }

func (q *queue) everything(balancers map[string]*balancer, delay time.Duration) {
	if when := time.Now().Add(delay); len(q.later) == 0 || when.Before(q.notBefore) {
		q.notBefore = when
	}
	for name := range balancers {
		q.later[name] = true
	}
}

// lose hurries the elections that this node may win now that others have dropped out.
// A loss leaves the order of the rest as it was, so those are the ones where it ranked next.
func (q *queue) lose(balancers map[string]*balancer, nodes int) {
	if nodes == 0 {
		return
	}
	if len(q.later) == 0 {
		q.losses = 0
	}
	q.losses += nodes
	near := func(rank int) bool { return rank != unranked && rank <= q.losses }
	for name, b := range balancers {
		if near(b.layer2Rank) || b.oneEntry && near(b.bgpRank) || b.standsIn {
			q.now[name] = true
		}
	}
}

func (q *queue) done(name string) {
	delete(q.now, name)
	delete(q.later, name)
}
