package healthz

import (
	"fmt"
	"sync/atomic"
	"time"
)

// Watchdog tells whether a loop is stuck. It is safe for concurrent use, and a nil one watches nothing.
type Watchdog struct {
	// Limit is how long the loop may go without a Beat.
	Limit time.Duration
	last  atomic.Pointer[time.Time]
}

// Beat says that the loop is at work, and will call Beat or Rest again within the limit.
func (w *Watchdog) Beat(now time.Time) {
	if w != nil {
		w.last.Store(&now)
	}
}

// Rest says that the loop waits for work, which may take any time.
func (w *Watchdog) Rest() {
	if w != nil {
		w.last.Store(nil)
	}
}

// Check returns an error while the loop is stuck. Its text stays the same.
func (w *Watchdog) Check(now time.Time) error {
	if w == nil {
		return nil
	}
	if last := w.last.Load(); last != nil && now.Sub(*last) > w.Limit {
		return fmt.Errorf("the main loop has been stuck for more than %v", w.Limit)
	}
	return nil
}

// Live is Check at this moment, for Checks.
func (w *Watchdog) Live() error { return w.Check(time.Now()) }
