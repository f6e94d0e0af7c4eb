package speaker

import "time"

const (
	// restFactor is how many times as long as it worked the loop rests from Services.
	restFactor = 10
	// restCredit is the rest that may be skipped, so that a few changes never wait.
	restCredit  = time.Second
	longestRest = 500 * time.Millisecond
)

// pace gathers a flood of changes into batches. Each batch reads all of conntrack,
// which costs the same for one Service as for a thousand.
type pace struct{ restUntil time.Time }

// worked notes work that has just ended.
func (p *pace) worked(now time.Time, took time.Duration) {
	rest := max(p.restUntil.Sub(now), -restCredit) + restFactor*took
	p.restUntil = now.Add(min(rest, longestRest))
}

func (p *pace) resting(now time.Time) bool { return now.Before(p.restUntil) }
