// Package controller decides what each Service gets, stores that as a LoadBalancer,
// and reports in conditions what the nodes or the cloud made of it.
//
// This package is only the part that touches the world: the leader's Lease, the loop, the watches
// and the requests. All deciding is in package core, which is made anew for each term as leader.
package controller

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/probes"
)

// Options configure the controller. Client and Metrics are required. Run takes the Namespace and the APIServer from the Client.
type Options struct {
	source.Settings
	Client  *kube.Client
	Metrics prometheus.Registerer
	// Watchdog, if there is one, is told that the loop is at work.
	Watchdog *probes.Watchdog
}

const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// NewWatchdog returns a Watchdog for Options, with a limit that no pass of a healthy loop reaches.
func NewWatchdog() *probes.Watchdog { return &probes.Watchdog{Limit: 30 * time.Second} }

// Run campaigns for the Lease and serves while it holds it, until ctx ends. After
// losing the Lease it campaigns again, so an absent API server does not end it.
func Run(ctx context.Context, options Options) error {
	options.Namespace, options.APIServer = options.Client.Namespace, options.Client.Server
	metrics, err := newMetrics(options.Metrics)
	if err != nil {
		return err
	}
	host, _ := os.Hostname() // Only a hint for people: the suffix makes the identity unique.
	lock := &fencedLock{Interface: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: options.Client.Namespace, Name: kube.LeaderLease},
		Client:     options.Client.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.String(8)},
	}}
	for ctx.Err() == nil {
		err := campaign(ctx, lock, func(term context.Context) error {
			options.Log.Info("leading", "identity", lock.Identity())
			metrics.leader.Set(1)
			defer metrics.reset()
			return serve(term, options, metrics, lock.check)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// campaign runs at most one term. The Lease is given up only after lead has returned.
func campaign(ctx context.Context, lock resourcelock.Interface, lead func(context.Context) error) error {
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	over := make(chan struct{})
	go func() {
		defer close(over)
		elector.Run(election)
	}()
	defer func() {
		resign()
		<-over
	}()

	select {
	case <-ctx.Done():
		return nil
	case term := <-elected:
		term, end := context.WithCancel(term)
		defer end()
		defer context.AfterFunc(ctx, end)()
		return lead(term)
	}
}

var errNotLeader = errors.New("the leader's Lease was not renewed in time")

// fencedLock remembers the last renewal. A process that was frozen past its Lease
// wakes up believing that it leads; this stops its writes before the elector notices.
type fencedLock struct {
	resourcelock.Interface
	renewed atomic.Pointer[time.Time]
}

func (l *fencedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.note(time.Now(), record, l.Interface.Create(ctx, record))
}

func (l *fencedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.note(time.Now(), record, l.Interface.Update(ctx, record))
}

func (l *fencedLock) note(sent time.Time, record resourcelock.LeaderElectionRecord, err error) error {
	if err == nil && record.HolderIdentity == l.Identity() {
		l.renewed.Store(&sent)
	}
	return err
}

func (l *fencedLock) check() error {
	if renewed := l.renewed.Load(); renewed == nil || time.Since(*renewed) > renewDeadline {
		return errNotLeader
	}
	return nil
}
