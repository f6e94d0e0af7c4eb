package nftables

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// numbered is the nth of many SIP Services, each with addresses and pods of its own.
func numbered(n int, pods int) forwarding.Service {
	s := newService(fmt.Sprint("s", n), nat, "spec:5060/tcp+udp 16384-32767/udp", "")
	addr := func(a, b byte) netip.Addr { return netip.AddrFrom4([4]byte{a, b, byte(n >> 8), byte(n)}) }
	s.Addresses, s.ClusterIPs = []balancer.Address{{IP: addr(198, 18)}}, []netip.Addr{addr(10, 96)}
	out, slice := s.On("node1", "node1"), &cluster.Slice{Ports: s.SortedPorts()}
	for i := range byte(pods) {
		slice.Endpoints = append(slice.Endpoints, cluster.Endpoint{IP: addr(10, 100+i), Node: "far", Pod: "far", Ready: true, Serving: true})
	}
	out.Slices = []*cluster.Slice{slice}
	return out
}

func load(t testing.TB, r *rig, services int, pods int) {
	for n := range services {
		r.Agents[0].SetService(numbered(n, pods))
	}
	must(t, r.Agents[0].Apply())
}

// measure runs the benchmark's loop and reports this thread's CPU time too, which counts the
// kernel's work and suffers less from a busy machine.
func measure(b *testing.B, step func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	now := func() time.Duration {
		var t unix.Timespec
		must(b, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t))
		return time.Duration(t.Nano())
	}
	start := now()
	for b.Loop() {
		step()
	}
	b.ReportMetric(float64(now()-start)/float64(b.N), "cpu-ns/op")
}

func eachSize(b *testing.B, run func(b *testing.B, r *rig, services int)) {
	for _, services := range []int{1, 1000, 10000} {
		b.Run(fmt.Sprint(services), func(b *testing.B) { run(b, driver.NewRig(b), services) })
	}
}

func BenchmarkReplaceOneService(b *testing.B) {
	eachSize(b, func(b *testing.B, r *rig, services int) {
		load(b, r, services, 1)
		a, n := r.Agents[0], 0
		measure(b, func() {
			a.DeleteService(fmt.Sprint("app.s", n))
			a.SetService(numbered(services+n, 1))
			must(b, a.ApplyRules())
			n++
		})
	})
}

func BenchmarkFullLoad(b *testing.B) {
	for _, pods := range []int{1, 2} {
		b.Run(fmt.Sprint(pods, "-pods"), func(b *testing.B) {
			eachSize(b, func(b *testing.B, r *rig, services int) {
				measure(b, func() {
					b.StopTimer()
					r.Restart(0)
					must(b, r.Entry.Do(Cleanup))
					b.StartTimer()
					load(b, r, services, pods)
				})
				var memory runtime.MemStats
				runtime.GC()
				runtime.ReadMemStats(&memory)
				b.ReportMetric(float64(memory.HeapAlloc)/1e6, "heap-MB")
			})
		})
	}
}

func BenchmarkDeleteAll(b *testing.B) {
	eachSize(b, func(b *testing.B, r *rig, services int) {
		for b.Loop() {
			b.StopTimer()
			load(b, r, services, 1)
			b.StartTimer()
			for n := range services {
				r.Agents[0].DeleteService(fmt.Sprint("app.s", n))
			}
			must(b, r.Agents[0].Apply())
		}
	})
}

func BenchmarkRestart(b *testing.B) {
	eachSize(b, func(b *testing.B, r *rig, services int) {
		load(b, r, services, 1)
		measure(b, func() {
			r.Restart(0)
			load(b, r, services, 1)
		})
	})
}

// roundTripper sends a datagram to a pod and one back, from one thread. The kernel carries each the whole
// way before the call returns. The sockets block, so that the Go runtime is not woken for each.
func roundTripper(b *testing.B, r *rig, address dual, pod string) func() {
	descriptor := func(conn net.Conn) int {
		file, err := conn.(*net.UDPConn).File()
		must(b, err)
		defer file.Close()
		fd, err := unix.Dup(int(file.Fd()))
		must(b, errors.Join(err, conn.Close()))
		b.Cleanup(func() { unix.Close(fd) })
		return fd
	}
	clientPort := 4000 + uint16(pod[1]-'0')
	atClient := descriptor(r.Outside.From(0, clientPort).Connect(b, "udp", address.At(0, 20000)))
	atPod := descriptor(r.Pods[pod].From(0, 20000).Connect(b, "udp", r.Outside.Addrs.At(0, clientPort)))
	buffer := make([]byte, 172)
	return func() {
		_, _ = unix.Write(atClient, buffer)
		_, _ = unix.Read(atPod, buffer)
		_, _ = unix.Write(atPod, buffer)
		_, _ = unix.Read(atClient, buffer)
	}
}

// BenchmarkRoundTrip has the pod on the entry node.
func BenchmarkRoundTrip(b *testing.B) {
	b.Run("bare-dnat", func(b *testing.B) {
		r := driver.NewRig(b)
		r.Entry.Run(b, "nft", "add table ip bare { chain in { type nat hook prerouting priority -100; ip daddr 203.0.113.10 dnat to 10.244.1.2; }; }")
		defer r.Entry.Run(b, "nft", "delete table ip bare")
		measure(b, roundTripper(b, r, vip, "a1"))
	})
	eachSize(b, func(b *testing.B, r *rig, services int) {
		load(b, r, services-1, 1)
		r.Apply(newService("sip", nat, "spec:5060/tcp+udp 16384-32767/udp", "a1"))
		measure(b, roundTripper(b, r, vip, "a1"))
	})
}

// BenchmarkCountingCost compares a node that counts with one whose counting rules are taken out. The two
// take turns every few packets, and their difference from before is allowed for, since the effect is small.
func BenchmarkCountingCost(b *testing.B) {
	for _, name := range []string{"own-address", "shared-pod", "shared-pod-and-protocol"} {
		b.Run(name, func(b *testing.B) {
			r := driver.NewRig(b)
			r.Router.IP(b, fmt.Sprint("route add ", otherVIP[0], " via ", r.Nodes[1].Addrs[0]))
			defer r.Router.IP(b, fmt.Sprint("route del ", otherVIP[0]))
			r.Apply(newService("one", nat, "16384-32767/udp", "a1"), newService("two", nat, "16384-32767/udp", "a2").At(otherVIP))
			if port := map[string]string{"shared-pod": "spec:53/tcp", "shared-pod-and-protocol": "spec:53/udp"}[name]; port != "" {
				r.Apply(newService("sharer", nat, port, "a1"), newService("other-sharer", nat, port, "a2").At(otherVIP))
			}
			counting, other := roundTripper(b, r, vip, "a1"), roundTripper(b, r, otherVIP, "a2")
			timed := func(trip func()) float64 {
				start := time.Now()
				for range 5 {
					trip()
				}
				return float64(time.Since(start))
			}
			median := func(more func() bool) float64 {
				var ratios []float64
				for more() {
					ratios = append(ratios, timed(counting)/timed(other))
				}
				slices.Sort(ratios)
				return ratios[len(ratios)/2]
			}
			for _, a := range r.Agents[:2] { // As a speaker does each second.
				timed(counting)
				timed(other)
				_, err := backendOf(a).Count()
				must(b, err)
			}
			deadline := time.Now().Add(3 * time.Second)
			before := median(func() bool { return time.Now().Before(deadline) })
			r.Nodes[1].Run(b, "nft", `flush chain ip lb-controller filter-prerouting
				add rule ip lb-controller filter-prerouting ct status dnat meta l4proto udp numgen random mod 8 != 0 accept
				add rule ip lb-controller filter-prerouting ct status dnat ct original ip daddr @addresses goto refresh-inbound`)
			b.ReportMetric(100*(1-before/median(b.Loop)), "percent-of-rate")
		})
	}
}
