// Package nftables is the back end that every node has. It keeps the tables named lb-controller, and
// conntrack, in line with a dataplane.State.
//
// The rules, in package ruleset, are the same for all Services. services.go and addresses.go turn the State into elements of
// their sets and maps, and flows.go tells the conntrack entries that a change has made wrong.
// repair.go looks for those in the whole table, and streams.go, ahead of it, among the flows that have packets.
package nftables

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/conntrack"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
)

const (
	// A failed Apply is tried again after a pause that doubles between these.
	shortestPause = 100 * time.Millisecond
	longestPause  = 5 * time.Second
	// restoreInterval keeps a fight with another program over the tables from taking a whole core.
	restoreInterval = 100 * time.Millisecond
	healthInterval  = 2 * time.Second
)

// Options configures a Backend.
type Options struct {
	// Wake is called, from other goroutines, when Apply has work. It must not block.
	Wake       func()
	Log        *slog.Logger
	Registerer prometheus.Registerer
}

// Backend is a dataplane.Backend and a dataplane.Counter.
type Backend struct {
	wake    func()
	log     *slog.Logger
	metrics metrics
	rules   *ruleset.Kernel
	// commit is rules.Apply. Tests put failures in between.
	commit   func(ruleset.Change) error
	health   *health
	repair   *repair
	counters counters
	// streams is conntrack as repairStreams asks it, from largeTable entries on. Tests lower that.
	streams    *conntrack.Table
	largeTable uint32

	// mu keeps the repair from judging flows by a State that the kernel does not have.
	mu     sync.Mutex
	tables tables
	// synced is false while the kernel may hold anything.
	synced bool

	failure error
	pause   time.Duration
	retry   *time.Timer
	// Run's goroutines leave these for Apply.
	tampered, firewalled, checkDue, retryDue atomic.Bool
}

// New opens netlink sockets in the calling thread's network namespace. It touches no rule.
func New(options Options) (*Backend, error) {
	rules, rulesErr := ruleset.Open()
	flows, flowsErr := conntrack.Open()
	streams, streamsErr := conntrack.Open()
	health, healthErr := openHealth(rules)
	b := &Backend{
		wake: options.Wake, log: cmp.Or(options.Log, slog.Default()), metrics: newMetrics(options.Registerer),
		rules: rules, commit: rules.Apply, health: health, repair: newRepair(flows), tables: newTables(), streams: streams, largeTable: largeTable,
		counters: counters{last: map[ruleset.Element]*reading{}, rows: map[dataplane.TrafficKey]*row{}},
	}
	b.firewalled.Store(true)
	if err := cmp.Or(rulesErr, flowsErr, streamsErr, healthErr); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Close releases the sockets and leaves the rules in place.
func (b *Backend) Close() {
	if b.retry != nil {
		b.retry.Stop()
	}
	b.rules.Close()
	b.repair.flows.Close()
	b.streams.Close()
	b.health.close()
}

// Apply implements dataplane.Backend.
func (b *Backend) Apply(change dataplane.Change) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure != nil && !b.retryDue.Swap(false) {
		b.tables.take(change)
		return b.failure
	}
	if b.failure = b.applyRules(change); b.failure != nil {
		b.pause = min(max(2*b.pause, shortestPause), longestPause)
		b.retry = time.AfterFunc(b.pause, func() { b.raise(&b.retryDue) })
		return b.failure
	}
	if err := b.health.check(&b.tables.State, b.firewalled.Swap(false), b.checkDue.Swap(false)); err != nil {
		b.log.Warn("cannot tell whether packets get through", "error", err)
	}
	b.pause = 0
	_, err := b.repair.status()
	return err
}

// Retry implements dataplane.Backend. It does not lengthen the pause.
func (b *Backend) Retry(change dataplane.Change) error {
	if b.retry != nil {
		b.retry.Stop()
	}
	b.pause /= 2
	b.retryDue.Store(true)
	defer b.retryDue.Store(false)
	return b.Apply(change)
}

// Unavailable implements dataplane.Backend. That is for the back end in front of this one to say.
func (*Backend) Unavailable() string { return "" }

// Settled implements dataplane.Backend.
func (b *Backend) Settled() bool {
	settled, _ := b.repair.status()
	return settled
}

// Repairing implements dataplane.Backend.
func (b *Backend) Repairing(service string) bool {
	s := b.tables.Services[service]
	return s != nil && b.failure == nil && (slices.ContainsFunc(s.Addresses, b.repair.awaits) ||
		slices.ContainsFunc(s.PodSets, func(set *dataplane.PodSet) bool { return slices.ContainsFunc(set.LocalPods, b.repair.awaits) }))
}

func (b *Backend) applyRules(change dataplane.Change) error {
	if b.tampered.Swap(false) && b.synced {
		b.log.Warn("another program may have changed the nftables tables; restoring them", "table", ruleset.TableName)
		b.metrics.resyncs.WithLabelValues("tampered").Inc()
		b.synced = false
	}
	if b.synced && change.Cluster != nil && change.Cluster.Programs != b.tables.Cluster.Programs {
		b.synced = false // It bears on every Service.
	}
	if b.synced && change.Empty() {
		return nil
	}
	defer prometheus.NewTimer(b.metrics.applySeconds).ObserveDuration()
	if !b.synced {
		b.tables.take(change)
	} else {
		difference, affected := b.tables.diff(change)
		b.commitOrResync(difference)
		b.repair.add(affected, difference.Remove)
	}
	if !b.synced {
		removed, err := b.rules.Sync(b.tables.all, b.tables.Cluster.Inside)
		if b.repair.add(b.tables.served(), removed); err != nil {
			return err
		}
		b.synced = true
		b.checkUnheard()
	}
	return nil
}

// commitOrResync leaves the tables to be read back if the transaction fails, since it may have gone through all the same.
func (b *Backend) commitOrResync(change ruleset.Change) {
	if err := b.commit(change); err != nil {
		b.log.Warn("a change of the nftables tables failed; reading them back", "error", err)
		b.metrics.resyncs.WithLabelValues("failed").Inc()
		b.synced = false
	}
	b.checkUnheard()
}

func (b *Backend) checkUnheard() {
	if b.rules.Unheard() {
		b.raise(&b.tampered)
	}
}

// Run watches the ruleset and repairs conntrack until ctx ends.
func (b *Backend) Run(ctx context.Context) error {
	running, ctx := errgroup.WithContext(ctx)
	tampered := make(chan struct{}, 1)
	running.Go(func() error {
		return b.rules.Watch(ctx, func() { signal(tampered) }, func() { b.raise(&b.firewalled) })
	})
	running.Go(func() error {
		b.repair.run(ctx, b.sweep, b.wake)
		return nil
	})
	running.Go(func() error {
		b.repairStreams(ctx)
		return nil
	})
	for ticks := time.Tick(healthInterval); ; {
		select {
		case <-ctx.Done():
			return running.Wait()
		case <-ticks:
			b.raise(&b.checkDue)
		case <-tampered:
			b.raise(&b.tampered)
			time.Sleep(restoreInterval)
		}
	}
}

func (b *Backend) raise(flag *atomic.Bool) {
	flag.Store(true)
	b.wake()
}

// sweep deletes the wrong flows, and reports whether it could judge them all.
func (b *Backend) sweep(s suspects) (judged bool, err error) {
	defer prometheus.NewTimer(b.metrics.repairSeconds).ObserveDuration()
	judged = true
	deleted, err := b.repair.flows.Sweep(func(flow conntrack.Flow) bool {
		if !s.cover(flow) {
			return false
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		judged = judged && b.synced
		return b.synced && s.isWrong(flow, &b.tables.State)
	})
	b.metrics.flowsDeleted.Add(float64(deleted))
	return judged, err
}

// Cleanup removes the tables from the calling thread's network namespace, and the flows that they translated.
func Cleanup() error {
	b, err := New(Options{})
	if err != nil {
		return err
	}
	defer b.Close()
	removed, err := b.rules.Remove()
	b.synced = true // With the empty State.
	_, sweepErr := b.sweep(suspectsOf(nil, removed))
	return errors.Join(err, sweepErr)
}
