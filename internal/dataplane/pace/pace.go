// Package pace spaces out background work that costs the same for one change as for a thousand.
package pace

import "time"

const (
	// restFactor is how many times as long as the work took it then rests.
	restFactor = 10
	// gather is the shortest wait. It lets changes that come together share one round.
	gather = 20 * time.Millisecond
)

// Rest is the rest that some work owes.
type Rest struct {
	// Credit is the rest that may be skipped, so that a few changes never wait. Longest bounds one rest.
	Credit, Longest time.Duration

	until time.Time
}

// Worked notes a round that has just ended.
func (r *Rest) Worked(now time.Time, took time.Duration) {
	r.until = now.Add(min(max(r.until.Sub(now), -r.Credit)+restFactor*took, r.Longest))
}

// Left is how long a round that is wanted now must wait.
func (r *Rest) Left(now time.Time) time.Duration { return max(gather, r.until.Sub(now)) }
