package speaker

import "time"

const (
	// gatherTime lets a LoadBalancer and its EndpointSlices, which come apart, share one repair.
	gatherTime = 20 * time.Millisecond
	// restFactor is how many times as long as a repair took the next one waits.
	restFactor = 10
	// restCredit is the rest that may be skipped, so that a few changes never wait.
	restCredit  = time.Second
	longestRest = 500 * time.Millisecond
)

// pace spaces out the repairs of conntrack. Each reads all of it, which costs the same for one
// Service as for a thousand.
type pace struct{ restUntil, next time.Time }

// due is when the repair that is wanted now may start.
func (p *pace) due(now time.Time) time.Time {
	if p.next.IsZero() {
		p.next = now.Add(max(gatherTime, p.restUntil.Sub(now)))
	}
	return p.next
}

// worked notes a repair that has just ended.
func (p *pace) worked(now time.Time, took time.Duration) {
	rest := max(p.restUntil.Sub(now), -restCredit) + restFactor*took
	p.restUntil, p.next = now.Add(min(rest, longestRest)), time.Time{}
}
