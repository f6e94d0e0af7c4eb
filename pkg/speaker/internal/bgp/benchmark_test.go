package bgp

import (
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func onEachRouter(b *testing.B, benchmark func(*testing.B, *router)) {
	for _, brand := range []brand{frr{}, bird{}} {
		b.Run(brand.name(), func(b *testing.B) {
			testenv.Require(b, append(brand.programs(), "nft", "ss")...)
			benchmark(b, newRouter(b, brand))
			b.ReportMetric(0, "ns/op")
		})
	}
}

// until returns, for each check, how long after start it first passed.
func until(b *testing.B, start time.Time, checks ...func() error) []time.Duration {
	times := make([]time.Duration, len(checks))
	for ; slices.Contains(times, 0); time.Sleep(2 * time.Millisecond) {
		for i, check := range checks {
			if times[i] != 0 {
				continue
			}
			if err := check(); err == nil {
				times[i] = time.Since(start)
			} else if time.Since(start) > patience {
				b.Fatal(err)
			}
		}
	}
	return times
}

func reportSpread(b *testing.B, name string, times []time.Duration) {
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, name+"-median-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, name+"-max-ms")
}

// BenchmarkBFDDetection cuts a link that keeps its carrier, at 50 ms x 3. It times the route's going
// from the router's kernel, and the session's going on the node. The time to make the cut is included.
func BenchmarkBFDDetection(b *testing.B) {
	onEachRouter(b, func(b *testing.B, r *router) {
		p := newPair(r)
		p.withBFD(config.BFD{Receive: 50 * time.Millisecond, Transmit: 50 * time.Millisecond, Multiplier: 3})
		r.start(p.client)
		n := startNode(b, p)
		var router, node []time.Duration
		for b.Loop() {
			await(b, n.bfdIs(p, "Up"), r.bfdIs(p, true), n.isOut(p.route4(), true), r.forwards(p.route4(), 1))
			time.Sleep(time.Second) // The fast timers are agreed after the session is up.
			start := time.Now()
			r.cut()
			times := until(b, start, r.forwards(p.route4(), 0), n.isOut(p.route4(), false))
			router, node = append(router, times[0]), append(node, times[1])
			r.mend()
		}
		reportSpread(b, "dead-node", router)
		reportSpread(b, "dead-router", node)
	})
}

// BenchmarkRouterReturns times a route's return to a router that rebooted without a word, with no BFD.
func BenchmarkRouterReturns(b *testing.B) {
	onEachRouter(b, func(b *testing.B, r *router) {
		p := newPair(r)
		p.peer.GracefulRestart = true // The slower case.
		r.start(p.client)
		n := startNode(b, p)
		var times []time.Duration
		for b.Loop() {
			await(b, n.isOut(p.route4(), true), r.forwards(p.route4(), 1))
			r.reboot()
			times = append(times, until(b, time.Now(), r.forwards(p.route4(), 1))...)
		}
		reportSpread(b, "routed", times)
	})
}

// BenchmarkTable loads a table, and then times one more route's way into the router's BGP table.
func BenchmarkTable(b *testing.B) {
	numbered := func(i int) netip.Prefix { return netip.PrefixFrom(addr("198.18.%d.%d", i/256, i%256), 32) }
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	for _, size := range []int{1000, 10000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			testenv.Require(b, "bird")
			r := newRouter(b, bird{})
			p := newPair(r)
			r.start(p.client)
			n := startNode(b, p)
			await(b, n.isOut(p.route4(), true))
			before, start, routes := heap(), time.Now(), Routes{}
			for i := range size {
				routes[numbered(i)] = &Attributes{}
			}
			n.apply(map[string]Routes{p.peer.Name: routes})
			loaded := until(b, start, func() error {
				if out := n.metric("lb_controller_bgp_announced_prefixes", p.peer.Name); int(out) <= size {
					return fmt.Errorf("%v routes are out", out)
				}
				return nil
			})[0]
			memory := heap() - before
			for i := size; b.Loop(); i++ {
				n.apply(map[string]Routes{p.peer.Name: {numbered(i - size): nil, numbered(i): {}}})
				for arrived := r.has(numbered(i), p.plain()); arrived() != nil; {
					if b.Elapsed() > 10*patience {
						b.Fatal(arrived())
					}
				}
			}
			b.ReportMetric(loaded.Seconds()*1000, "load-ms")
			b.ReportMetric(memory, "heap-MB")
		})
	}
}
