package speaker

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

type metrics struct {
	syncSeconds           prometheus.Histogram
	syncErrors, failovers prometheus.Counter
	layer2Addresses       prometheus.Gauge
	peers                 *prometheus.GaugeVec
	writeErrors           *prometheus.CounterVec
	// counted is the view that peers shows.
	counted *gossip.View
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	m := metrics{
		syncSeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "lb_controller_speaker_sync_duration_seconds",
			Help:    "Time from taking up a batch of changes to having forwarded and announced it.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
		syncErrors: factory.NewCounter(prometheus.CounterOpts{
			Name: "lb_controller_speaker_sync_errors_total",
			Help: "Syncs after which the rules were not in place.",
		}),
		failovers: factory.NewCounter(prometheus.CounterOpts{
			Name: "lb_controller_layer2_failovers_total",
			Help: "Addresses that this node took over from one that had died or gone.",
		}),
		layer2Addresses: factory.NewGauge(prometheus.GaugeOpts{
			Name: "lb_controller_layer2_addresses",
			Help: "Addresses that this node has won, and answers ARP or NDP for.",
		}),
		peers: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "lb_controller_gossip_peers",
			Help: "Other nodes, by what gossip makes of them: Up, Held, Blocked or Down.",
		}, []string{"state"}),
		writeErrors: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "lb_controller_speaker_write_errors_total",
			Help: "Failed writes of this node's speaker or lease object.",
		}, []string{"object"}),
	}
	// A series that first appears with its first error hides that error from rate().
	m.writeErrors.WithLabelValues("speaker")
	m.writeErrors.WithLabelValues("lease")
	return m
}

func (m *metrics) countPeers(view *gossip.View) {
	if view == m.counted {
		return
	}
	m.counted = view
	var counts [gossip.Down + 1]float64
	for _, peer := range view.Peers {
		counts[peer.State]++
	}
	for state := gossip.Up; state <= gossip.Down; state++ {
		m.peers.WithLabelValues(state.String()).Set(counts[state])
	}
}
