package decide

import (
	"slices"
	"time"
)

// queue has the LoadBalancers whose elections are due, by name.
type queue struct {
	// urgent is emptied in every turn. later is worked off a little at a time from notBefore on,
	// so that a change to every election does not delay a failover.
	urgent, later map[string]bool
	notBefore     time.Time
	// losses counts the nodes that dropped out since later was last empty.
	losses int
}

func newQueue() queue { return queue{urgent: map[string]bool{}, later: map[string]bool{}} }

func (q *queue) everything(all *services, when time.Time) {
	if len(q.later) == 0 || when.Before(q.notBefore) {
		q.notBefore = when
	}
	for name := range all.byName {
		q.later[name] = true
	}
}

// lose hurries the elections that this node may win now that others have dropped out.
// A loss leaves the order of the rest as it was, so those are the ones where it ranked next.
// It hurries those too whose replies went through one of them.
func (q *queue) lose(all *services, nodes []string) {
	if len(nodes) == 0 {
		return
	}
	if len(q.later) == 0 {
		q.losses = 0
	}
	q.losses += len(nodes)
	near := func(rank int) bool { return rank != unranked && rank <= q.losses }
	for name, s := range all.byName {
		for i := range s.sets {
			if set := &s.sets[i]; near(set.layer2Rank) || set.oneEntry && near(set.bgpRank) || set.standsIn || slices.Contains(nodes, set.via) {
				q.urgent[name] = true
			}
		}
	}
}

// suspect hurries the elections that a change of the suspects may turn.
func (q *queue) suspect(all *services, suspects []string) {
	for name, s := range all.byName {
		for i := range s.sets {
			set := &s.sets[i]
			if set.provisional || s.Direct() && slices.Contains(suspects, set.layer2Winner) && (set.layer2Rank <= len(suspects) || set.via != "") {
				q.urgent[name] = true
			}
		}
	}
}

func (q *queue) done(name string) {
	delete(q.urgent, name)
	delete(q.later, name)
}

// schedule asks for the turn that the remaining elections need.
func (q *queue) schedule(t *turn) {
	if len(q.urgent) > 0 {
		t.wakeAt(t.now)
	} else if len(q.later) > 0 {
		t.wakeAt(q.notBefore)
	}
}
