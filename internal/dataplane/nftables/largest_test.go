package nftables

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// shape is the sizes of a dual-stack Service.
type shape struct {
	name string
	mode v1beta1.Forwarding
	// ranges are of width ports each, and shifted ones lead to other numbers.
	sources, specPorts, ranges, width int
	shifted, local                    bool
	pods, portsPerPod                 int
	// podsPerNode is 10 by default.
	podsPerNode int
}

// build makes the Service. Versions 0 and 1 have nothing in common but their name and addresses.
func (sh shape) build(version int) (forwarding.Service, map[string]*forwarding.Pod) {
	s := newService("large", sh.mode, "", "").At(otherVIP)
	s.ClusterIPs = clusterIP[:]
	s.Ranged, s.ExternalLocal, s.PortsPerPod = true, sh.local, sh.portsPerPod
	for i := range sh.sources {
		// An odd length takes the most blocks, and IPv6 the longest keys.
		s.SourceRanges = append(s.SourceRanges, prefixes(fmt.Sprintf("2001:db8:%x:%x::/65", 0x100+version, i))...)
	}
	next := uint16(1 + version)
	listen := func(protocol ports.Protocol, width int) ports.Listener {
		l := ports.Listener{Span: ports.Span{Protocol: protocol, Range: ports.Range{First: next, Last: next + uint16(width) - 1}}, Target: next}
		next += uint16(width) + 1
		return l
	}
	for i := range sh.specPorts {
		l := listen(ports.TCP, 1)
		l.InSpec, l.Name, l.Target = true, fmt.Sprint("p", i), 0
		s.Listeners, s.NamedPorts = append(s.Listeners, l), append(s.NamedPorts, cluster.Port{Name: l.Name, Number: l.First + 100})
	}
	for range sh.ranges {
		l := listen(ports.UDP, sh.width)
		if sh.shifted {
			l.Target += uint16(7 + version)
		}
		s.Listeners = append(s.Listeners, l)
	}
	out, local, named := s.On("node1", "node1"), map[string]*forwarding.Pod{}, s.SortedPorts()
	out.Announcing = true
	for i := range sh.pods {
		name, node := fmt.Sprint("large-", i), fmt.Sprint("node", 1+i/cmp.Or(sh.podsPerNode, 10))
		addrs := []netip.Addr{
			netip.AddrFrom4([4]byte{10, byte(100 + version), byte(i >> 8), byte(i)}),
			netip.MustParseAddr(fmt.Sprintf("fd00:%d::%x", 100+version, i)),
		}
		if i%100 == 0 {
			out.Slices = append(out.Slices, &cluster.Slice{Ports: named})
		}
		for _, ip := range addrs {
			slice := out.Slices[len(out.Slices)-1]
			slice.Endpoints = append(slice.Endpoints, cluster.Endpoint{IP: ip, Node: node, Pod: name, Ready: true, Serving: true})
		}
		if node == "node1" {
			local[fmt.Sprint(name, "-", version)] = &forwarding.Pod{Namespace: "app", IPs: addrs}
		}
	}
	return out, local
}

// largest takes each size to its limit, and then as many at once as the limits allow.
var largest = []shape{
	{name: "source-ranges", mode: nat, sources: cluster.MaxSourceRanges, ranges: 1, width: 100, pods: 1},
	{name: "spec-ports", mode: nat, specPorts: cluster.MaxEntries / 12, pods: 1, local: true},
	{name: "ranges", mode: nat, ranges: cluster.MaxEntries / 48, width: 50, pods: 1, local: true},
	{name: "shifted-ports", mode: nat, ranges: 1, width: cluster.MaxEntries / 6, shifted: true, pods: 1, local: true},
	{name: "pods", mode: nat, ranges: 1, width: 16384, pods: forwarding.MaxEndpoints, podsPerNode: 110, local: true},
	{name: "pods-direct", mode: direct, specPorts: 2, ranges: 1, width: 16384, pods: forwarding.MaxEndpoints},
	{name: "ports-per-pod", mode: nat, ranges: 1, width: 60000, portsPerPod: 50, pods: 1200},
	{name: "ports-per-pod-direct", mode: direct, ranges: 1, width: 60000, portsPerPod: 50, pods: 1200},
	{name: "all", mode: direct, sources: cluster.MaxSourceRanges, ranges: 1, width: cluster.MaxEntries / 6, shifted: true, pods: forwarding.MaxEndpoints, local: true},
}

// BenchmarkLargestChange creates a Service, replaces all of it, and deletes it, beside 1,000 others.
// It reports the longest that one of those steps takes, for which every other Service would wait.
func BenchmarkLargestChange(b *testing.B) {
	for _, sh := range largest {
		b.Run(sh.name, func(b *testing.B) {
			r := driver.NewRig(b)
			// A real node has one speaker. The kernel builds events for a listener in any namespace.
			for _, other := range r.Agents[1:] {
				other.Stop()
			}
			load(b, r, 1000, 1)
			a := r.Agents[0]
			var versions [2]forwarding.Service
			for version := range versions {
				var pods map[string]*forwarding.Pod
				versions[version], pods = sh.build(version)
				for name, pod := range pods {
					a.SetPod(name, pod)
				}
			}
			must(b, a.Apply())
			var longest time.Duration
			step := func(change func()) {
				start := time.Now()
				change()
				must(b, a.ApplyRules())
				longest = max(longest, time.Since(start))
				must(b, a.Apply())
			}
			elements, pods := 0, 0
			measure(b, func() {
				step(func() { a.SetService(versions[0]) })
				elements, pods = countElements(&backendOf(a).tables), len(endpointsOf(&a.State))
				step(func() { a.SetService(versions[1]) })
				step(func() { a.DeleteService("app.large") })
				elements -= countElements(&backendOf(a).tables)
			})
			b.ReportMetric(float64(longest.Milliseconds()), "longest-ms")
			b.ReportMetric(float64(pods), "endpoints")
			b.ReportMetric(float64(elements), "elements")
		})
	}
}

func countElements(t *tables) (count int) {
	for range t.all {
		count++
	}
	return count
}

// endpointsOf lists the endpoints that the large Service uses.
func endpointsOf(state *dataplane.State) (addrs []netip.Addr) {
	for _, set := range state.Services["app.large"].PodSets {
		for _, e := range set.Endpoints {
			addrs = append(addrs, e.IP)
		}
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// planned is a node's State with one Service, and the number of elements that it brought.
func planned(node string, sh shape) (*dataplane.State, int) {
	r, t := forwarding.New(node), newTables()
	service, pods := sh.build(0)
	for name, pod := range pods {
		r.SetPod(name, pod)
	}
	t.take(r.Resolve())
	before := countElements(&t)
	r.SetService(service)
	t.take(r.Resolve())
	return &t.State, countElements(&t) - before
}

func TestNoServiceOutgrowsItsShare(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sh := shape{
			mode:      rapid.SampledFrom([]v1beta1.Forwarding{nat, direct}).Draw(t, "mode"),
			specPorts: rapid.SampledFrom([]int{0, 2, 100}).Draw(t, "specPorts"), ranges: rapid.SampledFrom([]int{1, 5}).Draw(t, "ranges"),
			width: rapid.SampledFrom([]int{2, 63, 500}).Draw(t, "width"), shifted: rapid.Bool().Draw(t, "shifted"), local: rapid.Bool().Draw(t, "local"),
			pods: rapid.SampledFrom([]int{1, 3, 300}).Draw(t, "pods"), portsPerPod: rapid.SampledFrom([]int{0, 1, 30}).Draw(t, "portsPerPod"),
			podsPerNode: rapid.SampledFrom([]int{1, 110}).Draw(t, "podsPerNode"),
		}
		if _, elements := planned("node1", sh); elements > cluster.MaxEntries*9/8 {
			t.Fatalf("%+v takes %d elements", sh, elements)
		}
	})
}

func TestEveryNodeLeavesOutTheSamePods(t *testing.T) {
	used := func(node string) []netip.Addr {
		state, _ := planned(node, shape{mode: direct, specPorts: 100, pods: 300, podsPerNode: 110})
		return endpointsOf(state)
	}
	here, there := used("node1"), used("node3")
	if len(here) < 20 || len(here) == 600 || !slices.Equal(here, there) {
		t.Errorf("one node uses %d pods, and another %d, or others", len(here), len(there))
	}
}

func TestAStoredPlanBeyondTheLimitKeepsItsPods(t *testing.T) {
	m, _ := planned("node1", shape{mode: direct, ranges: 1, width: 7000, shifted: true, pods: 20})
	equal(t, "the endpoints in use", len(endpointsOf(m)), 40)
}

func TestPodsThatAreLeftOutAreReported(t *testing.T) {
	r := driver.NewRig(t)
	service, _ := shape{mode: direct, specPorts: 100, pods: 300, podsPerNode: 110}.build(0)
	a := r.Agents[0]
	a.SetService(service)
	r.Apply()
	if faults := a.Faults(); len(faults) != 1 || faults[0].Reason != "TooManyEndpoints" || !strings.Contains(faults[0].Message, " of 600 endpoints") {
		t.Errorf("the faults are %+v", faults)
	}
	a.DeleteService("app.large")
	r.Apply()
	equal(t, "the faults afterwards", a.FaultList(), "")
}

func TestAThousandPodsOfADirectServiceAllFit(t *testing.T) {
	state, _ := planned("node1", shape{mode: direct, specPorts: 4, ranges: 1, width: 16384, pods: 1000, podsPerNode: 110, local: true})
	equal(t, "the endpoints in use", len(endpointsOf(state)), 2000)
}
