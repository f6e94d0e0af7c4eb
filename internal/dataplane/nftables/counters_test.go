package nftables

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
)

func TestCountersThatStandStillLeaveTheKernelAndLoseNothing(t *testing.T) {
	r := driver.NewRig(t)
	r.Serve("a1", 53)
	s, b := newService("dns", nat, "spec:53/udp", "a1"), backendOf(r.Agents[0])
	r.Apply(s)
	hasCounters := func() bool {
		return strings.Contains(r.Entry.Run(t, "nft", "list", "set", "ip", ruleset.TableName, "count-inbound"), "packets")
	}
	for round := range uint64(2) {
		r.Client(0, 1).Ask(t, "udp", vip.At(0, 53))
		got, _, _ := r.Counted(s)
		equal(t, "the packets", got.In.Packets, round+1)
		equal(t, "the kernel has counters", hasCounters(), true)
		_, err := b.countAt(time.Now().Add(2 * idleCounter))
		must(t, err)
		equal(t, "the kernel has counters later", hasCounters(), false)
	}
	equal(t, "that was taken for tampering", b.tampered.Load(), false)
}

func TestAnActiveCounterTakesOverAndLosesNothing(t *testing.T) {
	driver.EachFamily(t, func(t *testing.T, r *rig, f family) {
		r.Serve("a1", 53)
		s := newService("dns", nat, "spec:53/udp", "a1")
		r.Apply(s)
		conn := r.Client(f, 1).Connect(t, "udp", vip.At(f, 53))
		for round := range uint64(3) {
			askOn(t, conn)
			askOn(t, conn)
			got, _, _ := r.Counted(s)
			equal(t, "the packets in and out", fmt.Sprint(got.In.Packets, got.Out.Packets), fmt.Sprint(2*round+2, 2*round+2))
		}
		active := r.Entry.Run(t, "nft", "list", "set", []string{"ip", "ip6"}[f], ruleset.TableName, "count-inbound-active")
		equal(t, "the active counters that have the last two rounds", strings.Count(active, "packets 4 "), 2)
	})
}

func TestCountersFollowAnAddressThatComesToBeShared(t *testing.T) {
	r := driver.NewRig(t)
	r.Serve("a1", 53, 54)
	first, second := newService("first", nat, "spec:53/udp", "a1"), newService("second", nat, "spec:54/udp", "a1")
	r.Apply(first)
	r.Client(0, 1).Ask(t, "udp", vip.At(0, 53))
	r.Client(0, 1).Ask(t, "udp", vip.At(0, 53))
	r.Counted(first)
	r.Apply(second)
	r.Counted(first)
	r.Client(0, 1).Ask(t, "udp", vip.At(0, 54))
	for s, want := range map[*service]uint64{first: 2, second: 1} {
		got, _, _ := r.Counted(s)
		equal(t, "the packets of "+s.Name(), got.In.Packets, want)
	}
}

// BenchmarkCount reads the counters of Services that have all had traffic.
func BenchmarkCount(b *testing.B) {
	for _, services := range []int{1000, 10000} {
		b.Run(fmt.Sprint(services), func(b *testing.B) {
			r := driver.NewRig(b)
			r.Serve("a1", 5060)
			r.Router.IP(b, "route add 198.18.0.0/16 via "+r.Entry.Addrs[0].String())
			defer r.Router.IP(b, "route del 198.18.0.0/16")
			address := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)}) }
			for n := range services {
				s := newService(fmt.Sprint("s", n), nat, "spec:5060/udp", "a1")
				s.Addresses = []balancer.Address{{IP: address(n)}}
				r.Agents[0].SetService(s.On("node1", "node1"))
			}
			must(b, r.Agents[0].Apply())
			for n := range services {
				r.Client(0, 1).Ask(b, "udp", netip.AddrPortFrom(address(n), 5060))
			}
			measure(b, func() {
				counters, err := backendOf(r.Agents[0]).Count()
				must(b, err)
				equal(b, "the rows", len(counters.Traffic), services)
			})
		})
	}
}
