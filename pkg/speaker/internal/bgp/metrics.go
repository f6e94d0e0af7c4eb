package bgp

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/bfd"
)

var (
	sessionUp    = perPeer("lb_controller_bgp_session_up", "1 while the BGP session is established.")
	sessionDowns = perPeer("lb_controller_bgp_session_downs_total", "Times that the established BGP session ended.")
	prefixesOut  = perPeer("lb_controller_bgp_announced_prefixes", "Prefixes that the router has acknowledged.")
	bfdUp        = perPeer("lb_controller_bfd_session_up", "1 while the BFD session is up.")
	bfdFailures  = perPeer("lb_controller_bfd_session_failures_total", "Times that BFD found the path to the router broken.")
	bfdSent      = perPeer("lb_controller_bfd_packets_sent_total", "BFD packets sent.")
	bfdReceived  = perPeer("lb_controller_bfd_packets_received_total", "BFD packets accepted.")
)

func perPeer(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"peer"}, nil)
}

// collector reads the sessions when it is scraped, so that a peer's series go with the peer.
type collector struct{ speaker *Speaker }

func (collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{sessionUp, sessionDowns, prefixesOut, bfdUp, bfdFailures, bfdSent, bfdReceived} {
		descriptions <- d
	}
}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	for _, m := range c.snapshot() {
		metrics <- m
	}
}

func (c collector) snapshot() (metrics []prometheus.Metric) {
	c.speaker.mu.Lock()
	defer c.speaker.mu.Unlock()
	for name, s := range c.speaker.sessions {
		add := func(d *prometheus.Desc, kind prometheus.ValueType, value uint64) {
			metrics = append(metrics, prometheus.MustNewConstMetric(d, kind, float64(value), name))
		}
		add(sessionUp, prometheus.GaugeValue, oneIf(s.status.State == v1beta1.SessionEstablished))
		add(sessionDowns, prometheus.CounterValue, s.downs)
		add(prefixesOut, prometheus.GaugeValue, uint64(len(s.out)))
		if s.status.BFD == "" {
			continue
		}
		var status bfd.Status
		if s.bfd != nil {
			status = s.bfd.Status()
		}
		add(bfdUp, prometheus.GaugeValue, oneIf(status.State == bfd.Up))
		add(bfdFailures, prometheus.CounterValue, status.Failures)
		add(bfdSent, prometheus.CounterValue, status.Sent)
		add(bfdReceived, prometheus.CounterValue, status.Received)
	}
	return metrics
}

func oneIf(condition bool) uint64 {
	if condition {
		return 1
	}
	return 0
}
