// Package controller decides what each Service gets, stores that as a LoadBalancer,
// and reports in conditions what the nodes or the cloud made of it.
//
// This package is only the part that touches the world: the leader's Lease, the loop, the watches
// and the requests. All deciding is in package core, which is made anew for each term as leader.
package controller

import (
	"context"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/healthz"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// Options configure the controller. Client and Metrics are required. Run takes the Namespace and the APIServer from the Client.
type Options struct {
	source.Settings
	Client  *kube.Client
	Metrics prometheus.Registerer
	// Watchdog, if there is one, is told that the loop is at work.
	Watchdog *healthz.Watchdog
}

// NewWatchdog returns a Watchdog for Options, with a limit that no pass of a healthy loop reaches.
func NewWatchdog() *healthz.Watchdog { return &healthz.Watchdog{Limit: 30 * time.Second} }

// Run campaigns for the Lease and serves while it holds it, until ctx ends. After
// losing the Lease it campaigns again, so an absent API server does not end it.
func Run(ctx context.Context, options Options) error {
	options.Namespace, options.APIServer = options.Client.Namespace, options.Client.Server
	metrics, err := newMetrics(options.Metrics)
	if err != nil {
		return err
	}
	host, _ := os.Hostname() // Only a hint for people: the suffix makes the identity unique.
	candidate := &kube.Candidate{Leases: options.Client.Leases(options.Client.Namespace), Identity: host + "_" + rand.String(8), Log: options.Log}
	for ctx.Err() == nil && err == nil {
		options.Log.Info("attempting to acquire the leader's Lease", "identity", candidate.Identity)
		err = candidate.Lead(ctx, func(term context.Context) error {
			options.Log.Info("leading", "identity", candidate.Identity)
			metrics.leader.Set(1)
			defer metrics.reset()
			return serve(term, options, metrics, candidate.Fence)
		})
	}
	return err
}
