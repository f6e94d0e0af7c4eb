package controller

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

type metrics struct {
	leader                 prometheus.Gauge
	services, degraded     *prometheus.GaugeVec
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
		degraded: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "lb_controller_service_degraded", Help: "1 while a Service is Degraded, with the condition's reason. Absent otherwise.",
		}, []string{"namespace", "service", "reason"}),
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
		m.leader, m.services, m.degraded, m.poolAssigned, m.poolFree, m.configFaults, m.syncSeconds, m.writes, m.errors,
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
	m.degraded.Reset()
	m.poolAssigned.Reset()
	m.poolFree.Reset()
}

// record takes what one step has to say.
func (m *metrics) record(out agenda.Output, took time.Duration) {
	m.syncSeconds.Observe(took.Seconds())
	for _, kind := range out.Failed {
		m.errors.WithLabelValues(kind).Inc()
	}
	for tally, change := range out.Recount {
		m.services.WithLabelValues(tally.Verdict, tally.Reason).Add(float64(change))
	}
	for d, holds := range out.Degraded {
		if holds {
			m.degraded.WithLabelValues(d.Service.Namespace, d.Service.Name, d.Reason).Set(1)
		} else {
			m.degraded.DeleteLabelValues(d.Service.Namespace, d.Service.Name, d.Reason)
		}
	}
	if out.Pools == nil {
		return
	}
	m.configFaults.Set(float64(out.InvalidObjects))
	m.poolAssigned.Reset()
	m.poolFree.Reset()
	for pool, u := range out.Pools {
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
