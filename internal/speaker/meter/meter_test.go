package meter

import (
	"fmt"
	"log/slog"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lb-controller/lb-controller/internal/dataplane"
)

// kernel has so many Services, each of which has had the same connections.
type kernel struct {
	services    int
	connections atomic.Uint64
}

func (k *kernel) Count() (counters dataplane.Counters, _ error) {
	n := k.connections.Load()
	for i := range k.services {
		key := dataplane.TrafficKey{Service: fmt.Sprint("shop.web-", i), Pod: netip.MustParseAddr("10.244.1.2")}
		counts := dataplane.Counts{In: dataplane.Volume{Packets: 3 * n, Bytes: 200 * n}, Out: dataplane.Volume{Packets: 2 * n, Bytes: 900 * n}, Connections: n, Answers: 2 * n}
		counters.Traffic = append(counters.Traffic, dataplane.Traffic{TrafficKey: key, Counts: counts})
		key.Steered = true
		counters.Traffic = append(counters.Traffic, dataplane.Traffic{TrafficKey: key, Counts: counts})
		counters.Drops = append(counters.Drops, dataplane.Drop{Service: key.Service, Reason: dataplane.DropSourceRange, Packets: n})
	}
	return counters, nil
}

func scraper(k *kernel, registry *prometheus.Registry) func() string {
	m := New(k, func() {}, slog.Default())
	change := dataplane.Change{Services: map[string]*dataplane.Service{}}
	for i := range k.services {
		change.Services[fmt.Sprint("shop.web-", i)] = &dataplane.Service{Namespace: "shop", Name: fmt.Sprint("web-", i)}
	}
	m.Note(change)
	registry.MustRegister(m)
	return func() string {
		page := httptest.NewRecorder()
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest("GET", "/metrics", nil))
		return page.Body.String()
	}
}

func TestAScrapeIsCurrent(t *testing.T) {
	k := &kernel{services: 1}
	scrape := scraper(k, prometheus.NewPedanticRegistry())
	scrape()
	k.connections.Add(300)
	page := scrape()
	for _, line := range []string{
		`lb_controller_service_packets_total{direction="in",namespace="shop",service="web-0"} 900`,
		`lb_controller_service_packets_total{direction="out",namespace="shop",service="web-0"} 600`,
		`lb_controller_service_bytes_total{direction="in",namespace="shop",service="web-0"} 60000`,
		`lb_controller_service_bytes_total{direction="out",namespace="shop",service="web-0"} 270000`,
		`lb_controller_service_connections_total{namespace="shop",service="web-0"} 300`,
		`lb_controller_service_dropped_packets_total{namespace="shop",reason="source_range",service="web-0"} 300`,
	} {
		if !strings.Contains(page, line+"\n") {
			t.Errorf("no %s in\n%s", line, page)
		}
	}
}

func BenchmarkScrapeOf10000Services(b *testing.B) {
	k := &kernel{services: 10000}
	for scrape := scraper(k, prometheus.NewRegistry()); b.Loop(); {
		k.connections.Add(1)
		scrape()
	}
}
