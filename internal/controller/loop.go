package controller

import (
	"context"
	"sync"
	"time"

	"github.com/lb-controller/lb-controller/internal/controller/core"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// serve runs one term as leader until ctx ends, and returns once no write is in flight. fence fails once it may no longer write.
func serve(ctx context.Context, options Options, metrics *metrics, fence func() error) error {
	decider, err := core.New(options.Settings)
	if err != nil {
		return err
	}
	var workers sync.WaitGroup
	defer workers.Wait()
	defer options.Watchdog.Rest()
	wake, out := kube.NewWake(), newSender(ctx, options, metrics, fence, &workers)
	workers.Go(func() { out.keepGossipKey(ctx) })
	drain := watch(ctx, options, wake, &workers)
	for ctx.Err() == nil {
		now := time.Now()
		options.Watchdog.Beat(now)
		wanted := decider.Step(now, drain())
		metrics.record(wanted, time.Since(now))
		out.carryOut(ctx, wanted)
		options.Watchdog.Rest()

		var alarm <-chan time.Time
		if !wanted.WakeAt.IsZero() {
			alarm = time.After(time.Until(wanted.WakeAt))
		}
		select {
		case <-ctx.Done():
		case <-wake:
		case <-alarm:
		case outcome := <-out.outcomes:
			outcome(decider)
			for range len(out.outcomes) {
				(<-out.outcomes)(decider)
			}
		}
	}
	return nil
}
