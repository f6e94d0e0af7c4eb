package layer2

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Why a packet was dropped.
const (
	dropMalformed      = "malformed"
	dropNotOurs        = "not_ours"
	dropOtherInterface = "other_interface"
	dropSendFailed     = "send_failed"
)

type metrics struct {
	answers, announcements, dropped *prometheus.CounterVec
	conflicts                       prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	m := metrics{
		answers: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "lb_controller_layer2_answers_total",
			Help: "ARP requests and neighbour solicitations answered.",
		}, []string{"protocol"}),
		announcements: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "lb_controller_layer2_announcements_total",
			Help: "Gratuitous announcements sent, repeats included.",
		}, []string{"protocol"}),
		dropped: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "lb_controller_layer2_dropped_packets_total",
			Help: "ARP and NDP packets dropped: malformed, not_ours, other_interface or send_failed.",
		}, []string{"protocol", "reason"}),
		conflicts: factory.NewCounter(prometheus.CounterOpts{
			Name: "lb_controller_layer2_conflicts_total",
			Help: "Packets in which another host claimed an address that this node holds.",
		}),
	}
	for _, protocol := range []string{"arp", "ndp"} {
		m.answers.WithLabelValues(protocol)
		m.announcements.WithLabelValues(protocol)
		for _, why := range []string{dropMalformed, dropNotOurs, dropOtherInterface, dropSendFailed} {
			m.dropped.WithLabelValues(protocol, why)
		}
	}
	return m
}
