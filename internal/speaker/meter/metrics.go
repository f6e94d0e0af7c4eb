package meter

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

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
	// The registry sorts each metric's series, which is quick if they come in order.
	slices.SortFunc(all, func(a, b traffic.Summary) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	in, out := label("direction", "in"), label("direction", "out")
	outbound := make([]series, 0, 2*len(all))
	for _, s := range all {
		namespace, service := label("namespace", s.Namespace), label("service", s.Name)
		labels := []*dto.LabelPair{in, namespace, service, out, namespace, service}
		metrics <- series{packets, labels[:3], s.In.Packets}
		metrics <- series{bytes, labels[:3], s.In.Bytes}
		metrics <- series{connections, labels[1:3], s.Connections}
		outbound = append(outbound, series{packets, labels[3:], s.Out.Packets}, series{bytes, labels[3:], s.Out.Bytes})
		for reason, packets := range s.Dropped {
			metrics <- series{dropped, []*dto.LabelPair{namespace, label("reason", string(reason)), service}, packets}
		}
		if s.Unanswered {
			metrics <- prometheus.MustNewConstMetric(unanswered, prometheus.GaugeValue, 1, s.Namespace, s.Name)
		}
	}
	for _, s := range outbound {
		metrics <- s
	}
}

func label(name, value string) *dto.LabelPair { return &dto.LabelPair{Name: &name, Value: &value} }

// series is a counter that shares its labels with others, for the sake of a large scrape. They are sorted by name.
type series struct {
	desc   *prometheus.Desc
	labels []*dto.LabelPair
	value  uint64
}

func (s series) Desc() *prometheus.Desc { return s.desc }

func (s series) Write(metric *dto.Metric) error {
	metric.Label, metric.Counter = s.labels, &dto.Counter{Value: new(float64(s.value))}
	return nil
}
