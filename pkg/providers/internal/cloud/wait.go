package cloud

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// Tick is the unit of every pause. Tests shorten it.
var Tick = time.Second

// Attempts is how often one call is tried before its error goes to the controller.
const Attempts = 5

// Backoff is the pause after a call has failed so many times: it doubles, with jitter.
func Backoff(failures int) time.Duration {
	pause := Tick << min(failures, 5)
	return pause/2 + rand.N(pause/2+1)
}

// Sleep pauses, unless ctx ends first.
func Sleep(ctx context.Context, pause time.Duration) error {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Poll asks until the answer is yes. what completes "wait for".
func Poll(ctx context.Context, what string, done func() (bool, error)) error {
	for round := 1; ; round++ {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := Sleep(ctx, Tick*time.Duration(min(round, 10))); err != nil {
			return &Error{Action: "wait for " + what, Cause: Busy, Err: err}
		}
	}
}

// Retry repeats do, with back-off, while it fails for one of the causes.
func Retry(ctx context.Context, do func() error, causes ...Cause) error {
	for failures := 1; ; failures++ {
		if err := do(); !Again(ctx, err, failures, causes...) {
			return err
		}
	}
}

// Again reports, after the pause that is due, whether a call that has failed so many times should be repeated.
func Again(ctx context.Context, err error, failures int, causes ...Cause) bool {
	var failure *Error
	return failures < Attempts && errors.As(err, &failure) && Is(err, causes...) &&
		Sleep(ctx, max(Backoff(failures), failure.RetryAfter)) == nil
}
