// Package speaker is the node agent. It forwards the Services that the controller has
// accepted, announces the addresses that this node wins, and reports what it has done.
//
// What to do is decided in internal/speaker/decide, from what internal/speaker/source reads of the cluster.
// loop.go carries it out, and health.go hands the node over when it cannot serve.
package speaker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/internal/speaker/host"
	"github.com/lb-controller/lb-controller/internal/speaker/meter"
	"github.com/lb-controller/lb-controller/internal/speaker/probe"
	"github.com/lb-controller/lb-controller/internal/speaker/proxycheck"
	"github.com/lb-controller/lb-controller/internal/speaker/source"
	"github.com/lb-controller/lb-controller/internal/speaker/tracer"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/bgp"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/healthcheck"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/layer2"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/liveness"
)

// The defaults of Options.
const (
	DefaultFailoverTime = liveness.DefaultFailoverTime
	DefaultRestartHold  = liveness.DefaultRestartHold
)

// Options configure a speaker. Config, Namespace and Node are required.
type Options struct {
	// Config reaches the API server.
	Config *rest.Config
	// Namespace is the controller's.
	Namespace string
	// Node is this node's name.
	Node string
	// ClusterCIDRs are pod and Service ranges that the cluster's objects do not show.
	ClusterCIDRs []netip.Prefix
	// IgnoreExcludeLabel announces despite the exclude-from-external-load-balancers label.
	IgnoreExcludeLabel bool
	// FailoverTime is about how long a dead node goes unnoticed. It grows beyond 32 nodes.
	FailoverTime time.Duration
	// RestartHold is how long this node keeps its addresses while its speaker restarts.
	// When negative, it hands them over.
	RestartHold time.Duration
	Log         *slog.Logger
	Registerer  prometheus.Registerer
	// OnReady is called once, when the rules are in place and the node can be elected.
	OnReady func()
	// Health, if set, is kept current for the caller's probes.
	Health *Health
}

// Run serves until ctx ends. It leaves the node's rules in place, so that traffic
// flows on through a restart; Cleanup removes them.
func Run(ctx context.Context, options Options) error {
	if options.Config == nil || options.Namespace == "" || options.Node == "" {
		return errors.New("a speaker needs an API server, a namespace and its node's name")
	}
	client, err := kube.NewClient(options.Config, "speaker", options.Namespace)
	if err != nil {
		return err
	}
	options.FailoverTime = cmp.Or(options.FailoverTime, DefaultFailoverTime)
	options.RestartHold = max(0, cmp.Or(options.RestartHold, DefaultRestartHold))
	options.Log = cmp.Or(options.Log, slog.Default())
	options.Health = cmp.Or(options.Health, new(Health))
	if options.Registerer == nil {
		options.Registerer = prometheus.NewRegistry()
	}

	l := &loop{options: options, client: client, wake: kube.NewWake(), metrics: newMetrics(options.Registerer)}
	if l.host, err = host.Open(l.wake.Signal, options.Log); err != nil {
		return err
	}
	defer l.host.Close()
	rules, err := nftables.New(nftables.Options{Wake: l.wake.Signal, Log: options.Log, Registerer: options.Registerer})
	if err != nil {
		return err
	}
	var gossipKey []byte // Only the loop touches it.
	var probeGuard probe.Guard
	l.dataplane = ebpf.New(ebpf.Options{
		Key: func() []byte { return gossipKey }, Wake: l.wake.Signal, Log: options.Log, Registerer: options.Registerer, MayPrecede: probeGuard.IsProgram,
	}, rules)
	defer l.dataplane.Close()
	if l.monitor, err = liveness.Listen(liveness.Options{
		Node: options.Node, Port: gossip.Port, FailoverTime: options.FailoverTime, RestartHold: options.RestartHold, Wake: l.wake, Registerer: options.Registerer,
	}); err != nil {
		return fmt.Errorf("%w; is another speaker running on this node?", err)
	}
	l.responder = layer2.New(layer2.Options{Log: options.Log, Registerer: options.Registerer, Wake: l.wake})
	// After gossip has ended, so that ARP is answered until a stand-in has heard of the restart.
	defer l.responder.Close()
	l.responder.Pause(true)
	l.routers = bgp.New(bgp.Options{Node: options.Node, Log: options.Log, Registerer: options.Registerer, RestartTime: options.RestartHold})
	l.checks = healthcheck.New(options.Health.Live)
	defer l.checks.Close()
	l.writer, l.lease, l.probe = newWriter(client, options, l.metrics, l.wake), newLease(client, options, l.metrics), newAddressProbe(client, options)
	l.guard = newGuard(options, l.wake, l.writer.rewrite, l.setFailed)
	setKey := func(key []byte) (err error) {
		if err = l.monitor.SetKey(key); err == nil {
			gossipKey = key
		}
		return err
	}
	l.source = source.New(client, source.Options{Node: options.Node, ClusterCIDRs: options.ClusterCIDRs, SetKey: setKey, Wake: l.wake, Log: options.Log})
	l.meter, l.answers, l.proxy = meter.New(l.dataplane, l.wake.Signal, options.Log), answerReports{}, proxycheck.New(client, l.wake.Signal, options.Log)
	options.Registerer.MustRegister(l.meter)
	traces := &tracer.Tracer{Client: client, Node: options.Node, Traffic: l.meter.Traffic, Probing: l.meter.ExpectProbe, Guard: &probeGuard, Log: options.Log}
	l.core = decide.New(decide.Options{
		Node: options.Node, IgnoreExcludeLabel: options.IgnoreExcludeLabel, RestartHold: options.RestartHold, ChecksProxy: true, Log: options.Log, Progress: l.guard.beat,
	})

	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return l.dataplane.Run(ctx) })
	running.Go(func() error { return l.host.Run(ctx) })
	for _, run := range []func(context.Context){
		l.source.Run, l.monitor.Run, l.responder.Run, l.routers.Run, l.writer.run, l.lease.run, l.probe.run, l.guard.run, l.run,
		l.meter.Run, l.proxy.Run, traces.Run,
		func(ctx context.Context) { l.gateways.Run(ctx, l.wake, options.Log) },
		func(ctx context.Context) { watchLeases(ctx, client, l.monitor) },
	} {
		running.Go(func() error { run(ctx); return nil })
	}
	if err := running.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
