package routes

import "time"

const (
	// medTick is shorter than a failover, so a successor beats its predecessor.
	medTick = 200 * time.Millisecond
	// medNodes is how many nodes can become active within one tick and still differ.
	medNodes = 256
	// medCycle keeps ticks times medNodes below medFirstStandby. At its end active nodes send their routes again.
	medCycle = 28 * 24 * time.Hour

	// medEqualPaths leaves room to improve on, which a route without a MED does not.
	medEqualPaths = 1000

	// The first standby's values tell seconds apart for 24 days. Each further rank has one value for each node.
	medFirstStandby   = 1<<32 - 1<<29
	medStandbySeconds = 1<<29/medNodes - worstRank
)

// rankTaken is when a node took its rank, and its place then among all the Nodes, by name.
type rankTaken struct {
	since time.Time
	index int
}

// rankMED settles which of two nodes wins while they claim the same rank; the lower value does.
//
// Of two active nodes the newer wins, since the older has died and its route has yet to time out.
// In a partition both may be as new, and a router would split the traffic: there the index decides.
// Of two first standbys the older wins, since it has yet to learn that everyone moved up.
func rankMED(rank int, t rankTaken) uint32 {
	index := uint32(t.index % medNodes)
	switch rank {
	case 0:
		ticks := t.since.Sub(t.since.Truncate(medCycle)) / medTick
		return medFirstStandby - 1 - uint32(ticks)*medNodes - index
	case 1:
		return medFirstStandby + uint32(t.since.Unix()%medStandbySeconds)*medNodes + index
	}
	return medFirstStandby + uint32(medStandbySeconds+rank-2)*medNodes + index
}

// renewActive starts the active claims afresh in a new cycle. With its old MED, a node that
// died later would beat its successor.
func (t *Table) renewActive() {
	cycle := t.now().Truncate(medCycle)
	if cycle.Equal(t.cycle) {
		return
	}
	t.cycle = cycle
	for address, c := range t.claims {
		if c.Single && c.Rank == 0 && !c.since.Truncate(medCycle).Equal(cycle) {
			c.rankTaken, t.dirty[hostPrefix(address)] = rankTaken{cycle, t.NodeIndex}, struct{}{}
		}
	}
}

// Outbid makes the active claims as new as can be, so that they beat those of a node that has been cut off.
func (t *Table) Outbid() {
	for address, c := range t.claims {
		if c.Single && c.Rank == 0 {
			c.rankTaken, t.dirty[hostPrefix(address)] = rankTaken{t.now(), t.NodeIndex}, struct{}{}
		}
	}
}

// NextFlush is when Flush must be called, even if nothing else has happened.
func (t *Table) NextFlush() time.Time { return t.cycle.Add(medCycle) }

func equalPathMED(deaths int) uint32 { return uint32(max(1, medEqualPaths-deaths)) }

// SetDeaths grows as nodes die whose routes a router may still have. Stateless equal paths improve
// by that much, on all living nodes alike, and so leave those routes behind.
func (t *Table) SetDeaths(deaths int) {
	if deaths == t.deaths {
		return
	}
	t.deaths = deaths
	for address, c := range t.claims {
		if c.Stateless && !c.Single {
			t.dirty[hostPrefix(address)] = struct{}{}
		}
	}
}
