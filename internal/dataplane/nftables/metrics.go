package nftables

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	applySeconds, repairSeconds prometheus.Histogram
	resyncs                     *prometheus.CounterVec
	flowsDeleted                prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	m := metrics{
		applySeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "lb_controller_forward_apply_seconds",
			Help:    "Time taken to bring nftables in line with a batch of changes.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
		repairSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "lb_controller_forward_repair_seconds",
			Help:    "Time taken to read conntrack and delete the wrong entries.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
		resyncs: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "lb_controller_forward_resyncs_total",
			Help: "Times that the nftables tables were read back and mended, because another program changed them (tampered) or a change failed (failed).",
		}, []string{"cause"}),
		flowsDeleted: factory.NewCounter(prometheus.CounterOpts{
			Name: "lb_controller_forward_flows_deleted_total",
			Help: "Conntrack entries deleted because they no longer led to the right place.",
		}),
	}
	m.resyncs.WithLabelValues("tampered")
	m.resyncs.WithLabelValues("failed")
	return m
}
