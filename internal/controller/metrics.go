package controller

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

type metrics struct {
	leader                 prometheus.Gauge
	services               *prometheus.GaugeVec
	poolAssigned, poolFree *prometheus.GaugeVec
	configFaults           prometheus.Gauge
	syncSeconds            prometheus.Histogram
	writes, errors         *prometheus.CounterVec
}

func newMetrics(registry prometheus.Registerer) (*metrics, error) {
	m := &metrics{
		leader: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "lb_controller_leader", Help: "1 on the controller that holds the Lease. Only that one reports pools and Services.",
		}),
		services: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "lb_controller_services", Help: "Services, by verdict and by the reason of their Ready condition.",
		}, []string{"verdict", "reason"}),
		poolAssigned: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "lb_controller_pool_addresses_assigned", Help: "Addresses of a pool that Services hold.",
		}, []string{"pool", "family"}),
		poolFree: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "lb_controller_pool_addresses_available", Help: "Addresses of a pool that are free.",
		}, []string{"pool", "family"}),
		configFaults: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "lb_controller_config_invalid_objects", Help: "Pools, advertisements, peers and other objects that are not accepted.",
		}),
		syncSeconds: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "lb_controller_controller_sync_duration_seconds", Help: "Time that the controller takes over one batch of changes.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
		}),
		writes: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "lb_controller_controller_writes_total", Help: "Writes of Services and LoadBalancers, by kind.",
		}, []string{"kind"}),
		errors: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "lb_controller_controller_sync_errors_total", Help: "Failed writes and cloud calls, by kind: Service, LoadBalancer or Provider.",
		}, []string{"kind"}),
	}
	for _, kind := range []string{"Service", "LoadBalancer"} {
		m.writes.WithLabelValues(kind)
		m.errors.WithLabelValues(kind)
	}
	var err error
	for _, collector := range []prometheus.Collector{
		m.leader, m.services, m.poolAssigned, m.poolFree, m.configFaults, m.syncSeconds, m.writes, m.errors,
	} {
		err = errors.Join(err, registry.Register(collector))
	}
	return m, err
}

// reset forgets what only a leader knows.
func (m *metrics) reset() {
	m.leader.Set(0)
	m.configFaults.Set(0)
	m.services.Reset()
	m.poolAssigned.Reset()
	m.poolFree.Reset()
}

// tally is the labels under which a Service is counted. The zero value is not counted.
type tally struct{ verdict, reason string }

func tallyOf(checks service.Checks) tally {
	verdict := string(capabilities.Reject)
	if checks.Accepted.OK {
		verdict = checks.Accepted.Reason
	}
	return tally{verdict, checks.Ready().Reason}
}

func (m *metrics) count(counted *tally, now tally) {
	if *counted == now {
		return
	}
	if *counted != (tally{}) {
		m.services.WithLabelValues(counted.verdict, counted.reason).Dec()
	}
	if *counted = now; now != (tally{}) {
		m.services.WithLabelValues(now.verdict, now.reason).Inc()
	}
}

func (m *metrics) setPools(usage map[string]allocator.Usage) {
	m.poolAssigned.Reset()
	m.poolFree.Reset()
	for pool, u := range usage {
		set := func(family capabilities.Family, assigned, available int64) {
			if assigned > 0 || available > 0 {
				m.poolAssigned.WithLabelValues(pool, string(family)).Set(float64(assigned))
				m.poolFree.WithLabelValues(pool, string(family)).Set(float64(available))
			}
		}
		set(capabilities.IPv4, u.AssignedIPv4, u.AvailableIPv4)
		set(capabilities.IPv6, u.AssignedIPv6, u.AvailableIPv6)
	}
}
