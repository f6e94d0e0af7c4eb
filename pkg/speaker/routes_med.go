package speaker

import "time"

const (
	// medTick is shorter than a failover, so a successor beats its predecessor.
	medTick = 200 * time.Millisecond
	// medSeats is how many nodes can become active within one tick and still differ.
	medSeats = 256
	// medEra keeps ticks times seats below medFirstStandby. At its end active nodes send their routes again.
	medEra = 28 * 24 * time.Hour

	medRankStep     = 1 << 26
	medFirstStandby = 1<<32 - worstRank*medRankStep
)

// tenure is when a node took its rank, and its place then among all the Nodes, by name.
type tenure struct {
	since time.Time
	seat  int
}

// rankMED settles which of two nodes wins while they claim the same rank; the lower value does.
//
// Of two active nodes the newer wins, since the older has died and its route has yet to time out.
// In a partition both may be as new, and a router would split the traffic: there the seat decides.
// Of two standbys the older wins, since it has yet to learn that everyone moved up.
func rankMED(rank int, t tenure) uint32 {
	if rank == 0 {
		ticks := t.since.Sub(t.since.Truncate(medEra)) / medTick
		return medFirstStandby - 1 - uint32(ticks)*medSeats - uint32(t.seat%medSeats)
	}
	return medFirstStandby + uint32(rank-1)*medRankStep + uint32(t.since.Unix()%medRankStep)
}

// renewTenures starts the active claims afresh in a new era. With its old MED, a node that
// died later would beat its successor.
func (t *routeTable) renewTenures() {
	era := t.now().Truncate(medEra)
	if era.Equal(t.era) {
		return
	}
	t.era = era
	for address, c := range t.claims {
		if c.Single && c.Rank == 0 && !c.since.Truncate(medEra).Equal(era) {
			c.tenure, t.dirty[hostPrefix(address)] = tenure{era, t.seat}, struct{}{}
		}
	}
}

// nextEra is when changes must be called, even if nothing else has happened.
func (t *routeTable) nextEra() time.Time { return t.era.Add(medEra) }
