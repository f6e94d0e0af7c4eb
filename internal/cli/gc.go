package cli

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// restingGCPercent is low, since the heap is mostly long-lived and the default would leave half of it idle.
	restingGCPercent = 33
	// burstHeadroom is what a burst may allocate between two collections. A small heap would else be collected all the time.
	burstHeadroom = 16 << 20
	// A burst is burstBytes in one gcInterval. It ends after calmIntervals without.
	gcInterval    = 250 * time.Millisecond
	burstBytes    = 2 << 20
	calmIntervals = 8
)

// gcTuner spends memory during a burst of work, and time at rest. It begins in a burst, as a start is one.
type gcTuner struct {
	allocated uint64
	calm      int
}

// observe takes all bytes allocated so far, and the live ones.
func (g *gcTuner) observe(allocated, live uint64) (percent int, burstEnded bool) {
	if g.calm++; allocated-g.allocated >= burstBytes {
		g.calm = 0
	}
	if g.allocated = allocated; g.calm >= calmIntervals {
		return restingGCPercent, g.calm == calmIntervals
	}
	const smallestHeap = 4 << 20 // The runtime reckons with no less.
	return max(restingGCPercent, int(100*burstHeadroom/max(live, smallestHeap))), false
}

func tuneGC(ctx context.Context) {
	var tuner gcTuner
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	for current, ticks := 0, time.Tick(gcInterval); ; {
		metrics.Read(samples)
		percent, burstEnded := tuner.observe(samples[0].Value.Uint64(), samples[1].Value.Uint64())
		if percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
		if burstEnded {
			debug.FreeOSMemory()
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}
