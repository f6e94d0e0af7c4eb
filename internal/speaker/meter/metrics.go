package meter

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/internal/traffic"
)

var (
	packets = prometheus.NewDesc("lb_controller_service_packets_total",
		"Packets from a Service's clients (in) and to them (out). Summed over the nodes, a packet counts once.",
		[]string{"namespace", "service", "direction"}, nil)
	bytes = prometheus.NewDesc("lb_controller_service_bytes_total",
		"Bytes of those packets, from the IP header on.",
		[]string{"namespace", "service", "direction"}, nil)
	connections = prometheus.NewDesc("lb_controller_service_connections_total",
		"Connections and UDP flows that a Service's clients began.",
		[]string{"namespace", "service"}, nil)
	dropped = prometheus.NewDesc("lb_controller_service_dropped_packets_total",
		"Packets for a Service that the speaker's own rules and programs dropped or refused, by reason.",
		[]string{"namespace", "service", "reason"}, nil)
	unanswered = prometheus.NewDesc("lb_controller_service_unanswered",
		"1 while a Service's connections keep arriving at this node, and no node answers one. Absent otherwise.",
		[]string{"namespace", "service"}, nil)
)

// Describe is part of prometheus.Collector.
func (m *Meter) Describe(descriptions chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{packets, bytes, connections, dropped, unanswered} {
		descriptions <- d
	}
}

// Collect is part of prometheus.Collector. A Service has series on a node from its first packet there.
func (m *Meter) Collect(metrics chan<- prometheus.Metric) {
	var all []traffic.Summary
	_ = m.withReading(func() { all = m.ledger.Summaries() }) // After an error the totals stand still.
	for _, s := range all {
		count := func(d *prometheus.Desc, value uint64, more ...string) {
			metrics <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(value), append([]string{s.Namespace, s.Name}, more...)...)
		}
		count(packets, s.In.Packets, "in")
		count(packets, s.Out.Packets, "out")
		count(bytes, s.In.Bytes, "in")
		count(bytes, s.Out.Bytes, "out")
		count(connections, s.Connections)
		for reason, packets := range s.Dropped {
			count(dropped, packets, string(reason))
		}
		if s.Unanswered {
			metrics <- prometheus.MustNewConstMetric(unanswered, prometheus.GaugeValue, 1, s.Namespace, s.Name)
		}
	}
}
