package cli

import "testing"

func TestGarbageWaitsOnlyDuringABurst(t *testing.T) {
	const mb = 1 << 20
	var tuner gcTuner
	var allocated uint64
	for _, phase := range []struct {
		name                     string
		intervals                int
		each, live               uint64
		wantPercent, wantEndings int
	}{
		{"the start", 1, 0, 0, 400, 0},
		{"a burst", 20, 10 * mb, 8 * mb, 200, 0},
		{"a pause in it", calmIntervals - 1, 0, 8 * mb, 200, 0},
		{"rest", 100, mb / 10, 16 * mb, restingGCPercent, 1},
		{"a burst with a large heap", 1, 10 * mb, 500 * mb, restingGCPercent, 0},
	} {
		percent, endings := 0, 0
		for range phase.intervals {
			var ended bool
			allocated += phase.each
			if percent, ended = tuner.observe(allocated, phase.live); ended {
				endings++
			}
		}
		if percent != phase.wantPercent || endings != phase.wantEndings {
			t.Errorf("%s: %d%%, and %d bursts ended; want %d%% and %d", phase.name, percent, endings, phase.wantPercent, phase.wantEndings)
		}
	}
}
