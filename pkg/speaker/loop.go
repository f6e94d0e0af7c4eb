package speaker

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
	"github.com/lb-controller/lb-controller/internal/speaker/host"
	"github.com/lb-controller/lb-controller/internal/speaker/meter"
	"github.com/lb-controller/lb-controller/internal/speaker/proxycheck"
	"github.com/lb-controller/lb-controller/internal/speaker/source"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/bgp"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/gateways"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/healthcheck"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/layer2"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/liveness"
)

// Once promptTurns have come in quick succession, the next wait for more to gather.
const promptTurns, floodTurnsPerSecond = 50, 40

// loop joins the core to the cluster and the node. One goroutine runs it.
type loop struct {
	options Options
	client  *kube.Client
	metrics metrics
	wake    kube.Wake
	guard   *guard

	source   *source.Source
	monitor  *liveness.Monitor
	host     *host.Watcher
	gateways gateways.Watcher
	watched  decide.GatewayWatch

	meter   *meter.Meter
	answers answerReports
	proxy   *proxycheck.Checker

	core *decide.Core

	dataplane dataplane.CountingBackend
	responder *layer2.Responder
	routers   *bgp.Speaker
	checks    *healthcheck.Server
	probe     *addressProbe
	writer    *writer
	lease     *lease
}

func (l *loop) run(ctx context.Context) {
	var due <-chan time.Time
	// In a flood of changes a turn costs much the same for one as for ten.
	flood := rate.NewLimiter(floodTurnsPerSecond, promptTurns)
	for {
		select {
		case <-l.wake:
			_ = flood.Wait(ctx) // It fails only when ctx ends.
		case <-l.routers.Wake():
			_ = flood.Wait(ctx)
		case <-due:
		case <-ctx.Done():
		}
		if due = nil; ctx.Err() != nil {
			return
		}
		l.guard.watch(func() {
			if next := l.turn(ctx); !next.IsZero() {
				due = time.After(time.Until(next))
			}
		})
	}
}

// turn reads, elects, forwards, announces and reports. It returns when the next is due, or zero.
func (l *loop) turn(ctx context.Context) time.Time {
	start := time.Now()
	if l.gateways.Routes() == nil || !l.responder.Scanned() {
		return time.Time{}
	}
	events, whole := l.source.Drain()
	if !whole {
		return time.Time{}
	}
	l.probe.note(events.LoadBalancers)
	l.meter.Hear(events.Slices, l.answers.update(events.Speakers, l.monitor.View()))
	l.setUp(l.core.Read(events))
	elected := l.core.Elect(start, l.observe())
	l.withdraw(ctx, elected)
	l.forward()
	l.announce(l.core.Announce())
	if elected.Elections > 0 {
		l.metrics.syncSeconds.Observe(time.Since(start).Seconds())
	}
	report := l.core.Report(time.Now(), l.outcome())
	l.proxy.Ask(report.ProxyChecks)
	l.monitor.SendReceipts(report.Receipts)
	l.metrics.layer2Addresses.Set(float64(report.Layer2Addresses))
	if l.lease.set(report.Node, report.Speakers); report.Status != nil {
		l.writer.write(report.Node, *report.Status)
	}
	return report.Next
}

func (l *loop) setUp(setup *decide.Setup) {
	if setup == nil {
		return
	}
	l.watched = setup.Gateways
	l.responder.Include(setup.Interfaces, setup.Addresses)
	if l.monitor.SetMembers(setup.Gossip); setup.Recheck {
		l.monitor.Recheck()
	}
}

// observe also keeps the node in touch when its links or addresses change.
func (l *loop) observe() (local decide.Local) {
	links, addresses := l.responder.Links(), l.responder.Addresses()
	l.responder.Refresh()
	local.Links, local.Addresses = l.responder.Links(), l.responder.Addresses()
	if !slices.Equal(addresses, local.Addresses) {
		l.monitor.Moved()
	}
	// A connection from a lost address would take 45 s to time out, and the Lease with it.
	// A link that only lost its carrier gives the same addresses back.
	if len(local.Links) > 0 && slices.ContainsFunc(addresses, func(ip netip.Addr) bool { return !slices.Contains(local.Addresses, ip) }) {
		l.client.Reconnect()
	}
	if len(local.Links) > len(links) {
		// Before anything is announced there: what this node won while cut off, it has not won.
		l.monitor.Reconnected()
	}
	routes := l.gateways.Routes()
	local.Gateways = routes.Hops
	local.LostGateways, local.ProbingGateways = l.responder.Gateways(l.watched, routes.Defaults)
	local.View, local.Writing, local.WriteFailed = l.monitor.View(), l.writer.busy.Load(), l.writer.failed.Load()
	l.metrics.countPeers(local.View)
	return local
}

func (l *loop) withdraw(ctx context.Context, elected decide.Elected) {
	if elected.Rejoin {
		l.responder.Pause(true)
		// The old connection may be deep in back-off, and may still carry a report from the time apart.
		l.client.Reconnect()
		l.source.AskPins(ctx, elected.Pinned)
	}
	for _, ip := range elected.Withdrawn {
		l.responder.Remove(ip)
	}
	l.metrics.failovers.Add(float64(elected.Failovers))
}

func (l *loop) forward() {
	var err error
	l.host.Inform(l.core.Forwarding)
	for attempt := l.core.Forward(); attempt != nil; attempt = l.core.Applied(time.Now(), err) {
		if attempt.Retry {
			err = l.dataplane.Retry(attempt.Change)
		} else {
			err = l.dataplane.Apply(attempt.Change)
		}
		l.meter.Note(attempt.Change)
	}
	if err != nil {
		l.metrics.syncErrors.Inc()
	}
}

func (l *loop) announce(a decide.Announcements) {
	if a.Joined {
		l.monitor.Ready()
		l.responder.Pause(false)
	}
	for ip, claim := range a.Layer2 {
		l.responder.Set(ip, layer2.Claim(claim))
	}
	if a.Repeat {
		l.responder.AnnounceAll()
	}
	l.guard.report(a.Started, a.Failure)
	l.responder.Flush()
	if a.BGP != nil {
		l.routers.Apply(*a.BGP)
	}
	l.checks.Set(a.HealthChecks)
}

// setFailed hands the node over, or takes it back. The first must work while the loop is stuck, so it
// needs no election: the others leave the node out, and it gives way wherever one of them steps in.
func (l *loop) setFailed(failed bool) {
	if failed {
		// Before the others hear of it, so that no successor is contradicted.
		l.responder.Yield()
	}
	l.routers.Demote(failed)
	if l.monitor.SetFailed(failed); !failed {
		l.responder.Resume()
	}
}

func (l *loop) outcome() decide.Outcome {
	var faults []v1beta1.Fault
	if err := l.checks.Sync(); err != nil {
		faults = append(faults, v1beta1.Fault{Reason: reasonHealthCheckFailed, Message: err.Error()})
	}
	for _, err := range l.responder.Failures() {
		faults = append(faults, v1beta1.Fault{Reason: reasonInterfaceFailed, Message: err.Error()})
	}
	counted := l.meter.Verdict()
	return decide.Outcome{
		AnswerReport: counted.Answers, Proxied: l.proxy.Passed(), Receipts: l.monitor.Receipts(), DirectUnavailable: l.dataplane.Unavailable(),
		Repairing: l.dataplane.Repairing, Answers: l.responder.Answers, Rivals: l.responder.Rivals(), Faults: slices.Concat(faults, l.dataplane.Faults(), counted.Faults, l.proxy.Faults()),
		Sent: l.routers.Out, SentChanged: l.routers.Changed(), Sessions: l.routers.Sessions(), SessionsStarting: l.routers.Starting(),
	}
}

const (
	reasonHealthCheckFailed = "HealthCheckFailed"
	reasonInterfaceFailed   = "InterfaceFailed"
)
