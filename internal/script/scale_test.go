package script

import (
	"flag"
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	clusterview "github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

var (
	scaleNodes    = flag.Int("nodes", 1000, "how many nodes BenchmarkLargeCluster has")
	scaleServices = flag.Int("services", 50000, "how many Services BenchmarkLargeCluster has")
)

var wideLAN = netip.MustParsePrefix("198.18.0.0/15")

// largeCluster has the real controller core, and one real speaker core that only looks on: every node does the
// same work. The nodes' reports are made up, by a hash in place of the election.
type largeCluster struct {
	*script
	names []string
	dead  string
	// owed has each node's progress that the status lacks, and unsent the nodes that are about to report.
	owed   map[string]map[string]v1beta1.Progress
	unsent map[string]bool

	onlooker *speaker
	view     *gossip.View
	costs    [2]cost
	written  int
}

// cost is one core's work.
type cost struct{ total, longest, began time.Duration }

// cpuTime is this thread's, so that neither other programs nor the collector's own threads count.
func cpuTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // It fails only for a clock that does not exist.
	return time.Duration(now.Nano())
}

func (c *cost) begin() { c.began = cpuTime() }

func (c *cost) end() {
	spent := cpuTime() - c.began
	c.total, c.longest = c.total+spent, max(c.longest, spent)
}

// BenchmarkLargeCluster prints what each event costs the cores. Every Service is in layer 2, with two pods, and one in ten is ranged.
func BenchmarkLargeCluster(b *testing.B) {
	runtime.LockOSThread()
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	l := newLargeCluster()
	// A row can take minutes, so each is printed as it comes.
	const row = "%-28s %12v %12v %12v %12v %8v\n"
	fmt.Printf(row, fmt.Sprintf("%d nodes, %d Services", *scaleNodes, *scaleServices), "controller", "longest step", "speaker", "longest turn", "writes")
	measure := func(what string, do func()) {
		l.costs, l.written, l.writes, l.events = [2]cost{}, 0, nil, nil
		if do(); l.settle() != nil {
			b.Fatal(l.failure)
		}
		for _, service := range l.api.objects["Service"] {
			if conditions := conditionsOf(service); !meta.IsStatusConditionTrue(conditions, v1beta1.ConditionReady) {
				b.Fatalf("after %q %s has:%s", what, service.GetName(), formatConditions(conditions))
			}
		}
		round := func(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
		fmt.Printf(row, what, round(l.costs[0].total), round(l.costs[0].longest), round(l.costs[1].total), round(l.costs[1].longest), l.written)
	}

	measure("the first controller starts", l.replicas[0].start)
	before := heapMB()
	measure("a speaker starts", l.startOnlooker)
	b.ReportMetric(heapMB()-before, "speaker-MB")
	measure("a Service is made", func() { l.addService(*scaleServices) })
	measure("a pod moves", func() { l.putSlice(1, 7) })
	measure("a node gets a label", func() { l.must(l.label([]string{"Node", l.names[1], "team=a"})) })
	measure("a node dies", func() { l.setDead(l.names[2]) })
	measure("it returns", func() { l.setDead("") })
	l.replicas[0].stop()
	l.api.observers, l.clock.events, l.onlooker = map[string][]func(before, after object){}, nil, nil
	before = heapMB()
	measure("the controller restarts", l.replicas[0].start)
	b.ReportMetric(heapMB()-before, "controller-MB")
	runtime.KeepAlive(l)
}

func heapMB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}

func newLargeCluster() *largeCluster {
	c := &cluster{clock: &clock{}, quiet: true, settings: source.Settings{Namespace: ourNamespace, Matrix: capabilities.Builtin()}}
	c.api, c.replicas = newAPIServer(c.clock), []*replica{{c: c, name: "controller"}}
	l := &largeCluster{script: &script{cluster: c}, owed: map[string]map[string]v1beta1.Progress{}, unsent: map[string]bool{}}
	c.tamper.onChanges = func(*source.Changes) { l.costs[0].begin() }
	c.tamper.onOutput = func(out *agenda.Output) {
		if l.costs[0].end(); len(out.Writes) > 0 {
			l.written, c.wroteAt = l.written+len(out.Writes), c.clock.elapsed
		}
	}
	c.must(l.apply([]string{"IPAddressPool", "wide", "addresses: [198.19.0.0/16]", "probe: false"}))
	c.must(l.apply([]string{"L2Advertisement", "all"}))
	for i := range *scaleNodes {
		name := fmt.Sprintf("node-%04d", i)
		l.names, l.owed[name] = append(l.names, name), map[string]v1beta1.Progress{}
		l.store(&corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nth(wideLAN, 10+i).String()}}},
		})
		l.store(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "speaker-" + name}, Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: new(int32(1e6))}})
		l.report(name)
	}
	for i := range *scaleServices {
		l.addService(i)
	}
	c.api.observe("LoadBalancer", func(_, after object) { l.follow(after.(*v1beta1.LoadBalancer)) })
	return l
}

func (l *largeCluster) store(o object) {
	_, err := l.api.put(o)
	l.must(err)
}

func (l *largeCluster) addService(i int) {
	ports := ""
	if i%10 == 0 {
		ports = "16384-32767/udp"
	}
	l.must(l.service([]string{fmt.Sprint("s", i), "forwarding=nat", "ports=" + ports}))
	l.putSlice(i, 1)
}

// putSlice gives a Service two pods, so many nodes apart.
func (l *largeCluster) putSlice(i, apart int) {
	name := fmt.Sprint("s", i)
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new("80-tcp"), Port: new(int32(80))}},
	}
	for j, offset := range []int{0, apart} {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{nth(netip.MustParsePrefix("10.128.0.0/9"), 8*i+offset).String()}, NodeName: &l.names[(i+offset)%len(l.names)],
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: fmt.Sprint(name, "-", j)},
		})
	}
	l.store(slice)
}

// follow has the node that should announce a LoadBalancer say so, until its status does.
func (l *largeCluster) follow(lb *v1beta1.LoadBalancer) {
	i := int(crc32.ChecksumIEEE([]byte(lb.Name))) % len(l.names)
	home, heir := l.names[i], l.names[(i+1+int(crc32.ChecksumIEEE([]byte(lb.UID)))%(len(l.names)-1))%len(l.names)]
	winner := home
	if home == l.dead {
		winner = heir
	}
	for _, name := range []string{home, heir} {
		progress := v1beta1.Progress{LoadBalancer: lb.Name, UID: lb.UID, Generation: lb.Generation}
		if name == winner {
			progress.Layer2 = []string{lb.Spec.Addresses[0].IP}
		}
		recorded := slices.ContainsFunc(lb.Status.Nodes, func(role v1beta1.NodeRole) bool { return role.Node == name })
		if delete(l.owed[name], lb.Name); recorded == (name == winner) || name == l.dead {
			continue
		}
		if l.owed[name][lb.Name] = progress; !l.unsent[name] {
			l.unsent[name] = true
			l.clock.after(20*time.Millisecond, func() { l.report(name) })
		}
	}
}

func (l *largeCluster) link(name string) (netip.Addr, clusterview.Link) {
	i, _ := slices.BinarySearch(l.names, name)
	return nth(wideLAN, 10+i), clusterview.Link{Name: "eth0", MAC: clusterview.MAC{2, 0, 0, 0, byte(i >> 8), byte(i)}, Subnets: []netip.Prefix{wideLAN}}
}

func (l *largeCluster) report(name string) {
	ip, link := l.link(name)
	status := (&clusterview.Speaker{Gossip: netip.AddrPortFrom(ip, gossip.Port), Links: []clusterview.Link{link}}).Status()
	status.Progress = slices.SortedFunc(maps.Values(l.owed[name]), func(a, b v1beta1.Progress) int { return strings.Compare(a.LoadBalancer, b.LoadBalancer) })
	if l.dead != "" {
		status.Unreachable = []string{l.dead}
	}
	l.unsent[name] = false
	l.written++
	l.store(&v1beta1.Speaker{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: status})
}

func (l *largeCluster) setDead(name string) {
	l.dead, l.view = name, &gossip.View{Peers: maps.Clone(l.view.Peers)}
	for peer := range l.view.Peers {
		if l.view.Peers[peer] = (gossip.Peer{State: gossip.Up}); peer == name {
			l.view.Peers[peer] = gossip.Peer{State: gossip.Down}
		}
	}
	l.onlooker.wake()
	for _, lb := range list[*v1beta1.LoadBalancer](l.api) {
		l.follow(lb)
	}
	for _, speaker := range list[*v1beta1.Speaker](l.api) {
		if name == "" && len(speaker.Status.Unreachable) > 0 && !l.unsent[speaker.Name] {
			l.report(speaker.Name)
		}
	}
}

func (l *largeCluster) startOnlooker() {
	s := &speaker{process: &process{cluster: l.cluster, name: l.names[0], online: func() bool { return true }}}
	l.onlooker, l.view = s, &gossip.View{Joining: true, Peers: map[string]gossip.Peer{}}
	for _, name := range l.names[1:] {
		l.view.Peers[name] = gossip.Peer{State: gossip.Up}
	}
	core, events := decide.New(decide.Options{Node: s.name}), s.watchCluster()
	ip, link := l.link(s.name)
	s.turn = func() {
		l.costs[1].begin()
		defer l.costs[1].end()
		now := l.clock.now()
		core.Read(events())
		core.Elect(now, decide.Local{View: l.view, Links: []clusterview.Link{link}, Addresses: []netip.Addr{ip}})
		for attempt := core.Forward(); attempt != nil; {
			attempt = core.Applied(now, nil)
		}
		if core.Announce().Joined {
			l.view = &gossip.View{Peers: l.view.Peers}
		}
		report := core.Report(now, decide.Outcome{
			Repairing: func(string) bool { return false }, Answers: func(netip.Addr) bool { return false }, Sent: func(netip.Prefix) bool { return false },
		})
		if report.Status != nil {
			s.wake()
		}
		// Elections that are worked off a few at a time take thousands of turns, and so must see time pass.
		if s.alarm = (time.Time{}); !report.Next.IsZero() {
			s.wakeAt(slices.MaxFunc([]time.Time{report.Next, now.Add(time.Millisecond)}, time.Time.Compare))
		}
	}
	s.wake()
}
