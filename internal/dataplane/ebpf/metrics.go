package ebpf

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

type metrics struct {
	loaded, flows, notices prometheus.Gauge
	restored               prometheus.Counter
}

func (b *Backend) newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "lb_controller_direct_map_bytes",
		Help: "Kernel memory of the eBPF maps. Before Linux 6.4 the kernel gives their upper bound.",
	}, b.memory)
	for _, reason := range programs.DropsOfNoService {
		factory.NewCounterFunc(prometheus.CounterOpts{
			Name:        "lb_controller_direct_dropped_packets_total",
			Help:        "Packets that the eBPF programs dropped and that are no one Service's.",
			ConstLabels: prometheus.Labels{"reason": programs.DropReasons[reason]},
		}, func() float64 { return b.droppedOfNoService(reason) })
	}
	return metrics{
		loaded: factory.NewGauge(prometheus.GaugeOpts{
			Name: "lb_controller_direct_programs_loaded",
			Help: "1 while the eBPF programs are loaded, which they are only if a Service needs them.",
		}),
		flows: factory.NewGauge(prometheus.GaugeOpts{
			Name: "lb_controller_direct_flows",
			Help: "Established flows of this node's pods in direct mode. Beyond 131,072, further ones can be evicted.",
		}),
		notices: factory.NewGauge(prometheus.GaugeOpts{
			Name: "lb_controller_direct_notices",
			Help: "Flows and clients that other nodes have claimed, because the hash no longer finds their pod.",
		}),
		restored: factory.NewCounter(prometheus.CounterOpts{
			Name: "lb_controller_direct_hooks_restored_total",
			Help: "Times that an eBPF hook was put back, after another program had removed or overtaken it.",
		}),
	}
}

func (b *Backend) droppedOfNoService(reason programs.DropReason) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	var packets uint64
	if b.loader.kernel != nil {
		_ = b.loader.kernel.maps["drops"].Lookup(&programs.DropKey{Reason: reason}, &packets) // With no row it is 0.
	}
	return float64(packets)
}

func (b *Backend) memory() (total float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.loader.kernel == nil {
		return 0
	}
	for _, m := range b.loader.kernel.maps {
		if info, err := m.Info(); err == nil {
			size, _ := info.Memlock()
			total += float64(size)
		}
	}
	return total
}
