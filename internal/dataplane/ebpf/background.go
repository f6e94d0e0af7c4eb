package ebpf

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/owners"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/uplinks"
	"github.com/lb-controller/lb-controller/internal/dataplane/pace"
)

const (
	// checkInterval is how often the hooks are looked at, since tcx sends no events.
	checkInterval = 250 * time.Millisecond
	// Sweeps are frequent while flows need claims, and otherwise only expire them.
	busySweepInterval = 500 * time.Millisecond
	idleSweepInterval = 10 * time.Second
	surveyInterval    = 10 * time.Second
	// maxNotices bounds the peers' claims, as the two maps for them do.
	maxNotices = 131072 + 65536
)

// Run implements dataplane.Backend, and runs the inner one.
func (b *Backend) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return b.inner.Run(ctx) })
	group.Go(func() error {
		(&background{Backend: b, warned: map[string]time.Time{}}).run(ctx)
		return nil
	})
	return group.Wait()
}

// background is the state of Run.
type background struct {
	*Backend
	peers peers
	// k is the programs that the ledger belongs to.
	k      *kernel
	ledger *owners.Ledger
	// unable is true while other nodes must not steer to this one.
	unable bool
	// changed are the notices that the maps lack.
	changed map[owners.Key]bool
	strays  chan programs.Stray
	news    uplinks.News
	crowded bool
	// strayClaims counts those since the last sweep.
	strayClaims int
	warned      map[string]time.Time

	// resweeps follow a change of the pods. They skip the pause between sweeps, since flows have no notices until one has run.
	surveys, sweeps, resweeps, checks, rows chore
}

// chore is work that recurs.
type chore struct {
	due, rested time.Time
	rest        pace.Rest
}

func (c *chore) next() time.Time {
	if c.due.After(c.rested) {
		return c.due
	}
	return c.rested
}

func (c *chore) hurry() { c.due = time.Time{} }

// do does the work if it is due. The work gives the time until it is due again.
func (c *chore) do(work func() time.Duration) {
	if start := time.Now(); !start.Before(c.next()) {
		c.due = start.Add(work())
		now := time.Now()
		c.rest.Credit, c.rest.Longest = 5*time.Second, 2*time.Second
		c.rest.Worked(now, now.Sub(start))
		c.rested = now.Add(c.rest.Left(now))
	}
}

func (g *background) run(ctx context.Context) {
	datagrams := make(chan []byte, 64)
	if g.socket != nil {
		go receive(g.socket, datagrams, ctx.Done())
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		case <-g.poke:
		case datagram := <-datagrams:
			g.hear(datagram)
			for range len(datagrams) {
				g.hear(<-datagrams)
			}
		case stray := <-g.strays:
			g.claimStray(stray)
		}
		timer.Reset(time.Until(g.turn()))
	}
}

// turn does what is due, and says when to call it again.
func (g *background) turn() time.Time {
	if !g.follow() {
		return time.Now().Add(time.Hour)
	}
	g.surveys.do(g.survey)
	g.checks.do(g.check)
	next := []time.Time{g.surveys.next(), g.checks.next()}
	if g.k != nil {
		g.resweeps.do(func() time.Duration {
			g.sweeps.due = time.Now().Add(g.sweep())
			return time.Hour
		})
		g.sweeps.do(g.sweep)
		g.rows.do(func() time.Duration {
			g.warn("cannot delete old counters", g.dropOldRows(g.k))
			return idleSweepInterval
		})
		g.tellSteerReports()
		next = append(next, g.sweeps.next(), g.resweeps.next())
		g.warn("cannot note other nodes' flows, so a failover may break them", g.with(g.k, g.writeNotices))
		g.warn("cannot let unknown connections be reset", g.with(g.k, g.writeInformed))
	}
	if g.unable {
		g.peers.greet(nil, time.Now())
	} else if g.k != nil {
		g.peers.greet(g.ledger, time.Now())
	}
	return slices.MinFunc(next, time.Time.Compare)
}

// warn gives each message once a minute at most.
func (g *background) warn(message string, err error) {
	if err != nil && !errors.Is(err, errUnloaded) && time.Since(g.warned[message]) > time.Minute {
		g.warned[message] = time.Now()
		g.log.Warn(message, "error", err)
	}
}

// askForApply needs the lock.
func (g *background) askForApply() {
	g.stale = true
	g.options.Wake()
}

// follow takes over what Apply has changed. It is false until there is a State.
func (g *background) follow() bool {
	g.mu.Lock()
	k, cluster, key, closed := g.loader.kernel, g.state.Cluster, g.key, g.closed
	g.unable = g.loader.err != nil || k != nil && !g.loader.running(g.around.network)
	if k != nil && k.sweepDue {
		k.sweepDue = false
		g.resweeps.hurry()
	}
	g.mu.Unlock()
	if cluster == nil || closed || g.around.finder == nil || g.around.watcher == nil {
		return false
	}
	if k != g.k || g.peers.byName == nil {
		g.adopt(k)
	}
	if g.socket == nil {
		key = nil
	}
	for _, name := range g.peers.follow(cluster, key) {
		g.ledger.Forget(name)
	}
	news := g.around.watcher.Take()
	if g.news |= news; news&^uplinks.Filters != 0 {
		g.surveys.hurry()
	}
	if news&uplinks.Filters != 0 {
		g.checks.hurry()
	}
	return true
}

// survey reads the network without the lock, and leaves a change for Apply.
func (g *background) survey() time.Duration {
	g.mu.Lock()
	cluster, old, withPaths := g.state.Cluster, cmp.Or(g.around.surveyed, g.around.network), len(g.direct) > 0
	g.mu.Unlock()
	if g.news&(uplinks.Links|uplinks.DefaultRoutes) == 0 && !withPaths && old != nil {
		return surveyInterval
	}
	n, err := survey(g.around.finder, cluster, old, g.news, withPaths)
	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil || cluster != g.state.Cluster || old != cmp.Or(g.around.surveyed, g.around.network) {
		return checkInterval
	}
	if g.news = 0; !reflect.DeepEqual(n, old) {
		g.around.surveyed = n
		g.askForApply()
	}
	if n.lacksMAC() {
		return helloInterval
	}
	return surveyInterval
}

// check mends the hooks, and asks for an Apply if anything has changed that it must act on or report.
func (g *background) check() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	due := g.failure != nil || g.loader.retryDue(now)
	k := g.loader.kernel
	if k != nil && k == g.k && k.attached {
		due = g.loader.attach(g.around.network) || due
		g.absentChanged = g.peers.judge(g.absent, k.previousPeers, now) || g.absentChanged
		due = k.checkEgressPorts(now) || due || g.absentChanged || len(k.retired) > 0 || k.relays.lapsed()
	}
	if due {
		g.askForApply()
	}
	if k == nil && g.failure == nil {
		return helloInterval
	}
	return checkInterval
}
