package allocator_test

import (
	"fmt"
	"testing"

	"github.com/lb-controller/lb-controller/pkg/allocator"
)

// BenchmarkAssign gives one more Service an address, and takes it back. Neither the
// pool's size nor how full it is should show.
func BenchmarkAssign(b *testing.B) {
	for _, bench := range []struct {
		name, pool, ports string
		held              int
		options           []option
	}{
		{name: "empty-28", pool: "10.0.0.0/28", ports: "80/tcp"},
		{name: "empty-16", pool: "10.0.0.0/16", ports: "80/tcp"},
		{name: "nearly-full-16", pool: "10.0.0.0/16", ports: "80/tcp", held: 65000},
		{name: "ipv6-32", pool: "2001:db8::/32", ports: "80/tcp", options: []option{ipv6}},
		{name: "wide-range", pool: "10.0.0.0/28", ports: "1-50000/udp"},
		{name: "auto-beside-50", pool: "10.0.0.1", ports: "auto->80/tcp", held: 50, options: []option{key("k")}},
	} {
		b.Run(bench.name, func(b *testing.B) {
			p := pool("p", bench.pool)
			p.AvoidBuggyIPs = true
			a := allocator.New()
			a.SetPools([]allocator.Pool{p})
			for i := range bench.held {
				if _, err := a.Assign(claim(fmt.Sprint("n/", i), bench.ports, bench.options...)); err != nil {
					b.Fatal(err)
				}
			}
			c := claim("n/next", bench.ports, bench.options...)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := a.Assign(c); err != nil {
					b.Fatal(err)
				}
				a.Release(c.Owner)
			}
		})
	}
}
