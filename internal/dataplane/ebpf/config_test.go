package ebpf

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// nothing is an inner back end, for tests of the maps alone.
type nothing struct{}

func (nothing) Apply(dataplane.Change) error { return nil }
func (nothing) Retry(dataplane.Change) error { return nil }
func (nothing) Repairing(string) bool        { return false }
func (nothing) Settled() bool                { return true }
func (nothing) Faults() []v1beta1.Fault      { return nil }
func (nothing) Run(context.Context) error    { return nil }
func (nothing) Close()                       {}
func (nothing) Unavailable() string          { return "" }

// recorder notes what it is told of the cluster.
type recorder struct {
	nothing
	told []string
}

func (r *recorder) Retry(change dataplane.Change) error { return r.Apply(change) }

func (r *recorder) Apply(change dataplane.Change) error {
	if c := change.Cluster; c != nil {
		r.told = append(r.told, fmt.Sprintf("programs %v, holding %v", c.Programs, c.AwaitsEgressPod))
	}
	return nil
}

func TestNewPodsAreHeldBackFromBeforeTheLoadUntilTheNextTurn(t *testing.T) {
	b, resolver, inner := lone(t), dataplanetest.NewResolver("node1"), &recorder{}
	must(t, b.Apply(resolver.Resolve()))
	b.inner = inner
	resolver.SetService(direct("", "").WithEgress().On("node1", "node1"))
	for range 3 {
		must(t, b.Apply(resolver.Resolve()))
	}
	equal(t, "what nftables is told", strings.Join(inner.told, "; "), "programs false, holding true; programs true, holding true; programs true, holding false")
}

// lone is node1 with no network.
func lone(t testing.TB) *Backend {
	testenv.Require(t)
	ns := testenv.NewNamespace(t, "lone")
	ns.IP(t, "link add eth0 up type veth peer name other", "addr add 192.0.2.11/24 dev eth0", "addr add 2001:db8::11/64 dev eth0 nodad")
	var b *Backend
	must(t, ns.Do(func() error {
		b = New(Options{Wake: func() {}, Log: slog.New(slog.DiscardHandler), hooks: &hooks.Options{}}, nothing{})
		return b.loader.unfit
	}))
	t.Cleanup(b.Close)
	return b
}

// contents reads the configuration back from the kernel.
func contents(t rapid.TB, c *config) map[string]string {
	all := map[string]string{}
	for _, s := range c.stages {
		var key, value []byte
		entries := c.maps[s.key].Iterate()
		for entries.Next(&key, &value) {
			all[fmt.Sprintf("%s %x", s.key, key)] = fmt.Sprintf("%x", value)
		}
		if err := entries.Err(); err != nil {
			t.Fatal(err)
		}
	}
	return all
}

// TestAnyHistoryEndsAsAFreshStartWould has a restart write the whole State over what the changes left.
func TestAnyHistoryEndsAsAFreshStartWould(t *testing.T) {
	b, resolver := lone(t), dataplanetest.NewResolver("node1")
	resolver.SetService(numbered(0, 1)) // It keeps the programs loaded.
	rapid.Check(t, func(t *rapid.T) {
		for range rapid.IntRange(1, 6).Draw(t, "changes") {
			_, change := dataplanetest.DrawChange(t)
			change(resolver)
			if err := b.Apply(resolver.Resolve()); err != nil {
				t.Fatal(err)
			}
		}
		b.stale = true // The retired tables go.
		if err := b.Apply(dataplane.Change{}); err != nil {
			t.Fatal(err)
		}
		before := contents(t, b.loader.kernel.config)
		fresh, err := openConfig(b.loader.kernel.maps)
		if err != nil {
			t.Fatal(err)
		}
		restarted := &Backend{state: b.state, around: b.around, loader: loader{kernel: &kernel{config: fresh}}}
		restarted.write(dataplane.Change(b.state), b.state.Addresses, true)
		generation := fresh.settings.Generation
		if err := fresh.flush(); err != nil {
			t.Fatal(err)
		}
		if after := contents(t, fresh); !maps.Equal(before, after) || fresh.settings.Generation != generation {
			t.Fatalf("the changes left\n%v\nand a restart wrote\n%v", before, after)
		}
	})
}

// numbered is a dual-stack Service with an address and pods of its own, twenty to a node from node2 on.
func numbered(n, pods int) forwarding.Service {
	s := dataplanetest.NewService(fmt.Sprint("s", n), v1beta1.ForwardingDirect, "spec:80/tcp", "")
	high, low := byte(n>>8), byte(n)
	out := s.At(dataplanetest.Dual{netip.AddrFrom4([4]byte{100, 70, high, low}), netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 0x70, 14: high, 15: low})}).On("node1", "node1")
	slice := &cluster.Slice{Ports: s.SortedPorts()}
	for i := range pods {
		for _, ip := range []netip.Addr{
			netip.AddrFrom4([4]byte{10 + byte(i>>8), byte(i), high, low}), netip.AddrFrom16([16]byte{0xfd, 12: byte(i >> 8), 13: byte(i), 14: high, 15: low}),
		} {
			slice.Endpoints = append(slice.Endpoints, cluster.Endpoint{IP: ip, Node: fmt.Sprint("node", 2+i/20), Pod: "p", Ready: true, Serving: true})
		}
	}
	out.Slices = []*cluster.Slice{slice}
	return out
}

func TestAThousandPodsEachGetTheirShare(t *testing.T) {
	b, resolver := lone(t), dataplanetest.NewResolver("node1")
	resolver.SetService(numbered(0, 1000))
	must(t, b.Apply(resolver.Resolve()))
	chunks := map[programs.ChunkKey]programs.Chunk{}
	must(t, readAll(b.loader.kernel.maps["chunks"], func(key *programs.ChunkKey, chunk *programs.Chunk) { chunks[*key] = *chunk }))
	sets := 0
	must(t, readAll(b.loader.kernel.maps["pod_sets"], func(_ *uint64, set *programs.PodSet) {
		const each = 10000
		counts, bySlot := map[[16]byte]int{}, make([]int, set.Outside.Slots)
		for i := range 1000 * each {
			// An ingress in front has few addresses and many ports.
			key := programs.FlowKey{Remote: [16]byte{15: byte(i >> 16)}, RemotePort: uint16(i), LocalPort: 80, Protocol: 6}
			bySlot[programs.FlowHash(key)%set.Outside.Slots]++
		}
		for slot, flows := range bySlot {
			counts[chunks[programs.ChunkKey{Table: set.Outside.Id, Index: uint64(slot / programs.ChunkSlots)}].Pods[slot%programs.ChunkSlots]] += flows
		}
		equal(t, "the pods that get flows", len(counts), 1000)
		for pod, count := range counts {
			if count < each*9/10 || count > each*11/10 {
				t.Errorf("%v gets %d flows, and its share is %d", programs.Addr(pod), count, each)
			}
		}
		sets++
	}))
	equal(t, "the sets", sets, 2)
}

func TestAFullMapHarmsOnlyTheNewcomer(t *testing.T) {
	b, resolver := lone(t), dataplanetest.NewResolver("node1")
	resolver.SetService(numbered(0, 2))
	must(t, b.Apply(resolver.Resolve()))
	sets := b.loader.kernel.maps["pod_sets"]
	filler := make([]uint64, sets.MaxEntries()-2)
	for i := range filler {
		filler[i] = uint64(i + 1)
	}
	_, err := sets.BatchUpdate(filler, make([]programs.PodSet, len(filler)), nil)
	must(t, err)
	faults := func() (list []string) {
		must(t, b.Apply(resolver.Resolve()))
		for _, fault := range b.Faults() {
			list = append(list, fault.Reason+" "+fault.LoadBalancer)
		}
		return list
	}
	resolver.SetService(numbered(1, 2))
	resolver.SetService(numbered(0, 3))
	equal(t, "the faults", fmt.Sprint(faults()), "[DirectMapFull app.s1]")
	resolver.DeleteService("app.s0")
	equal(t, "the faults once there is room", fmt.Sprint(faults()), "[]")
}

func BenchmarkOneChange(b *testing.B) {
	for _, services := range []int{1000, 10000} {
		backend, resolver := lone(b), dataplanetest.NewResolver("node1")
		for n := range services {
			resolver.SetService(numbered(n, 2))
		}
		all := resolver.Resolve()
		start := programs.Now()
		must(b, backend.Apply(all))
		first := programs.Now() - start
		equal(b, "the faults", fmt.Sprint(backend.Faults()), "[]")
		b.Run(fmt.Sprint(services, " Services"), func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				resolver.SetService(numbered(0, 2+i%2))
				must(b, backend.Apply(resolver.Resolve()))
			}
			b.ReportMetric(float64(first)/1e6, "ms/start")
			b.ReportMetric(backend.memory()/1e6, "MB")
		})
	}
}
