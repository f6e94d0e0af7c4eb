package traffic

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
)

const web, other = "shop.web", "shop.other"

var (
	start = time.Unix(1e9, 0)
	pod   = netip.MustParseAddr("10.244.2.2")
)

// node is a ledger and the kernel's counters that it reads.
type node struct {
	Ledger
	rows          map[dataplane.TrafficKey]dataplane.Counts
	entered, left uint64
	steerReports  uint64
	drops         map[dataplane.DropReason]uint64
	report        v1beta1.AnswerReport
	faults        []v1beta1.Fault
}

func newNode() *node {
	n := &node{rows: map[dataplane.TrafficKey]dataplane.Counts{}, drops: map[dataplane.DropReason]uint64{}}
	n.Apply(map[string]*dataplane.Service{web: {Namespace: "shop", Name: "web"}, other: {Namespace: "shop", Name: "other"}}, map[types.NamespacedName]*cluster.Slice{
		{Namespace: "shop", Name: "web-1"}: {Service: "web", Endpoints: []cluster.Endpoint{{IP: pod, Node: "node-2", Ready: true}}},
		{Namespace: "bank", Name: "web-1"}: {Service: "web", Endpoints: []cluster.Endpoint{{IP: pod, Node: "node-9", Ready: true}}},
	})
	return n
}

func (n *node) read(second int) {
	counters := dataplane.Counters{Passages: []dataplane.Passage{{Service: web, Entered: n.entered, Left: n.left}}}
	counters.SteerReports = []dataplane.SteerReport{{Service: web, From: "node-1", Count: n.steerReports}}
	for key, counts := range n.rows {
		counters.Traffic = append(counters.Traffic, dataplane.Traffic{TrafficKey: key, Counts: counts})
	}
	for reason, packets := range n.drops {
		counters.Drops = append(counters.Drops, dataplane.Drop{Service: web, Reason: reason, Packets: packets})
	}
	n.Observe(start.Add(time.Duration(second)*time.Second), counters)
}

func (n *node) count(key dataplane.TrafficKey, more dataplane.Counts) {
	counts := n.rows[key]
	add(&counts, more)
	n.rows[key] = counts
}

type fate int

const (
	answered fate = iota
	ignored       // by the pod, or lost beyond this node
	refused
	dropped // on this node
	unheard // answered, but the client asks again
)

var (
	tcp     = dataplane.TrafficKey{Service: web, Pod: pod}
	udp     = dataplane.TrafficKey{Service: web, Pod: pod, UDP: true}
	steered = dataplane.TrafficKey{Service: web, Pod: pod, Steered: true}
)

func (n *node) connect(key dataplane.TrafficKey, outcome fate) {
	c := dataplane.Counts{In: dataplane.Volume{Packets: 1, Bytes: 60}, Connections: 1}
	switch outcome {
	case answered:
		if c.Answers, c.Out.Packets = 1, 1; !key.UDP && !key.Steered {
			c.FollowUps = 1
		}
	case unheard:
		c.Answers, c.Out.Packets, c.Repeats = 2, 2, 1
	case refused:
		c.Refusals, c.Out.Packets = 1, 1
	}
	if n.count(key, c); key.Service == web && !key.Steered {
		if n.entered++; outcome != dropped {
			n.left++
		}
	}
}

func TestWhoIsBlamed(t *testing.T) {
	// breaks has one connection a second, which is answered up to second 10.
	breaks := func(key dataplane.TrafficKey, outcome fate) func(int, *node, *node) {
		return func(second int, a, _ *node) {
			if second <= 10 {
				a.connect(key, answered)
			} else {
				a.connect(key, outcome)
			}
		}
	}
	from10 := func(act func(a, b *node)) func(int, *node, *node) {
		return func(second int, a, b *node) {
			if second > 10 {
				act(a, b)
			}
		}
	}
	for name, test := range map[string]struct {
		everySecond func(second int, a, b *node)
		// want is in the message of the one fault, which must come within 13 s of second 10.
		want string
	}{
		"all is well":             {breaks(tcp, answered), ""},
		"a firewall on this node": {breaks(tcp, dropped), "dropped on this node, on their way to 10.244.2.2 on node-2"},
		"a firewall on the pod's": {breaks(tcp, ignored), "go to 10.244.2.2 on node-2, and nothing comes back"},
		"nothing listens":         {breaks(tcp, refused), "refused by 10.244.2.2 on node-2"},
		"UDP that used to answer": {breaks(udp, ignored), "nothing comes back"},
		"a peer that keeps its port, behind a firewall": {func(second int, a, _ *node) {
			if second <= 10 {
				a.connect(udp, answered)
			} else {
				a.count(udp, dataplane.Counts{In: dataplane.Volume{Packets: 1}})
				a.entered++
			}
		}, "dropped on this node"},
		"steering is broken":                            {breaks(steered, ignored), "handed on to the pods on node-2, and"},
		"the answers are lost":                          {breaks(tcp, unheard), "replyViaAnnouncer"},
		"the answers of a pod on another node are lost": {from10(func(a, b *node) { a.connect(steered, ignored); b.connect(tcp, unheard) }), "replyViaAnnouncer"},
		"the answers are lost while somebody traces": {func(second int, a, _ *node) {
			if second > 10 {
				a.ExpectProbe(start.Add(time.Duration(second)*time.Second), web)
				a.connect(tcp, answered)
				a.connect(tcp, unheard)
				a.connect(tcp, unheard)
			}
		}, "replyViaAnnouncer"},
		"the answers are lost, and the other node has few clients": {func(second int, a, b *node) {
			if second > 10 {
				a.connect(tcp, unheard)
			}
			switch second % 25 {
			case 12:
				b.count(tcp, dataplane.Counts{In: dataplane.Volume{Packets: 1}, Connections: 1, Answers: 1})
			case 13:
				b.count(tcp, dataplane.Counts{In: dataplane.Volume{Packets: 1}, Repeats: 1, Answers: 1})
			}
		}, "replyViaAnnouncer"},
		"a firewall lets only the traces through": {from10(func(a, _ *node) {
			a.ExpectProbe(a.latest, web)
			a.connect(tcp, answered)
			a.connect(tcp, dropped)
			a.connect(tcp, dropped)
		}), "none is answered"},
		"a scanner that never follows up, at another node": {from10(func(a, b *node) {
			a.connect(steered, ignored)
			b.count(tcp, dataplane.Counts{In: dataplane.Volume{Packets: 1}, Connections: 1, Answers: 1})
		}), ""},
		"ICMP errors about a client that has vanished": {func(second int, a, _ *node) {
			if second <= 10 {
				a.connect(tcp, answered)
			} else {
				a.count(tcp, dataplane.Counts{In: dataplane.Volume{Packets: 1}, Repeats: 1, Answers: 1})
			}
		}, ""},
		"a scanner that never follows up": {from10(func(a, _ *node) {
			a.count(tcp, dataplane.Counts{In: dataplane.Volume{Packets: 1}, Connections: 1, Answers: 3})
		}), ""},
		"a deaf client beside served ones": {func(second int, a, _ *node) {
			if a.connect(tcp, unheard); second%5 == 0 {
				a.connect(tcp, answered)
			}
		}, ""},
		"a deaf client beside ones served by UDP":          {from10(func(a, _ *node) { a.connect(tcp, unheard); a.connect(udp, answered) }), ""},
		"a deaf client beside ones served by another node": {from10(func(a, b *node) { a.connect(tcp, unheard); b.connect(tcp, answered) }), ""},
		"steered datagrams are lost":                       {from10(func(_, b *node) { b.steerReports++ }), "node-1 hands them on to this node"},
		"steered datagrams arrive before the report of them": {func(second int, _, b *node) {
			switch second % 10 {
			case 0:
				b.connect(udp, ignored)
			case 2:
				b.steerReports++
			}
		}, ""},
		"steered datagrams are dropped on purpose": {from10(func(_, b *node) { b.steerReports++; b.drops[dataplane.DropSourceRange]++ }), ""},
		"steering works":             {breaks(steered, answered), ""},
		"syslog":                     {from10(func(a, _ *node) { a.connect(udp, ignored) }), ""},
		"syslog behind a firewall":   {from10(func(a, _ *node) { a.connect(udp, dropped) }), "dropped on this node"},
		"syslog that doesn't listen": {from10(func(a, _ *node) { a.connect(udp, refused); a.connect(udp, ignored) }), "refused by"},
		"syslog with a denied client beside a long flow": {from10(func(a, _ *node) {
			a.connect(udp, dropped)
			a.count(udp, dataplane.Counts{In: dataplane.Volume{Packets: 5}})
		}), ""},
		"a denied client beside served ones": {func(second int, a, _ *node) {
			if a.connect(tcp, dropped); second%5 == 0 {
				a.connect(tcp, answered)
			}
		}, ""},
		"a denied client beside a long connection": {from10(func(a, _ *node) { a.connect(tcp, dropped); a.count(tcp, dataplane.Counts{Answers: 1}) }), ""},
		"a denied client beside ones served by another node": {func(second int, a, b *node) {
			if a.connect(tcp, dropped); second%5 == 0 {
				b.connect(tcp, answered)
			}
		}, ""},
		"the other node breaks too": {func(second int, a, b *node) {
			if a.connect(tcp, dropped); second <= 10 {
				b.connect(tcp, answered)
			}
		}, "dropped on this node"},
		"the pod's node knows more than the entry node": {from10(func(a, b *node) { a.connect(steered, ignored); b.connect(tcp, refused) }), "refused by"},
		"another Service is served meanwhile": {from10(func(a, _ *node) {
			a.connect(tcp, refused)
			a.connect(dataplane.TrafficKey{Service: other, Pod: pod}, answered)
		}), "refused by"},
		"ten denied packets": {func(second int, a, _ *node) {
			if second > 10 && second <= 15 {
				a.connect(tcp, dropped)
				a.connect(tcp, dropped)
			}
		}, ""},
		"clients outside the source ranges": {from10(func(a, _ *node) { a.drops[dataplane.DropSourceRange]++ }), ""},
		"the proxy has no rule":             {from10(func(a, _ *node) { a.drops[dataplane.DropNotProxied]++ }), "kube-proxy"},
		"somebody keeps tracing": {func(second int, a, _ *node) {
			a.ExpectProbe(start.Add(time.Duration(second)*time.Second), web)
			a.connect(tcp, dropped)
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := [2]*node{newNode(), newNode()}
			var first []v1beta1.Fault
			for second := range 60 {
				if second > 0 {
					test.everySecond(second, nodes[0], nodes[1])
				}
				faults := exchange(second, nodes)
				switch {
				case test.want == "" || second <= 10:
					if len(faults) > 0 {
						t.Fatalf("at second %d: %v", second, faults)
					}
				case second == 23:
					if first = faults; len(faults) != 1 || faults[0].LoadBalancer != web || !strings.Contains(faults[0].Message, test.want) {
						t.Fatalf("got %v, want %q", faults, test.want)
					}
				case second > 23 && !reflect.DeepEqual(faults, first):
					t.Fatalf("at second %d the report changes to %v", second, faults)
				}
			}
		})
	}
}

// exchange has each node read, and judge by what the other said a second ago.
func exchange(second int, nodes [2]*node) (faults []v1beta1.Fault) {
	said := [2]v1beta1.AnswerReport{nodes[1].report, nodes[0].report}
	for i, n := range nodes {
		n.read(second)
		n.report, n.faults = n.Judge(Join(said[i]))
		faults = append(faults, n.faults...)
	}
	return faults
}

func TestAFaultEndsWithAnAnswerOrWithTheAttempts(t *testing.T) {
	for _, answer := range []bool{true, false} {
		nodes := [2]*node{newNode(), newNode()}
		for second := range 15 {
			nodes[0].connect(tcp, refused)
			exchange(second, nodes)
		}
		if len(nodes[0].faults) != 1 {
			t.Fatalf("got %v", nodes[0].faults)
		}
		next := 36
		if answer {
			nodes[0].connect(tcp, answered)
			next = 15
		}
		if faults := exchange(next, nodes); len(faults)+len(nodes[0].report.Unanswered) > 0 {
			t.Errorf("with answer %v: %v, %v", answer, faults, nodes[0].report)
		}
	}
}

func TestTwoEntryNodesDoNotLeaveTheBlameToEachOther(t *testing.T) {
	nodes := [2]*node{newNode(), newNode()}
	for second := range 30 {
		nodes[0].connect(steered, ignored)
		nodes[1].connect(steered, ignored)
		if faults := exchange(second, nodes); second > 13 && len(faults) != 2 {
			t.Fatalf("at second %d: %v", second, faults)
		}
	}
}

func TestOneDeniedClientHarmsNoneOfManyServices(t *testing.T) {
	nodes, services := [2]*node{newNode(), newNode()}, map[string]*dataplane.Service{}
	for i := range maxListed + 10 {
		services[fmt.Sprint("shop.s", i)] = &dataplane.Service{}
	}
	for second := range 20 {
		for i, outcome := range []fate{dropped, answered} {
			nodes[i].Apply(services, nil)
			for name := range services {
				nodes[i].connect(dataplane.TrafficKey{Service: name, Pod: pod}, outcome)
			}
		}
		if faults := exchange(second, nodes); len(faults) > 0 {
			t.Fatalf("at second %d: %v", second, faults[0])
		}
	}
}

func TestAPodCountsAsRefusingOnlyWhileItRefusesDatagrams(t *testing.T) {
	for key, want := range map[dataplane.TrafficKey][]netip.Addr{tcp: nil, udp: {pod}} {
		nodes := [2]*node{newNode(), newNode()}
		for second := range 15 {
			nodes[0].connect(key, refused)
			exchange(second, nodes)
		}
		if got := nodes[0].Refusing(web); !slices.Equal(got, want) {
			t.Errorf("with UDP %t, %v refuse", key.UDP, got)
		}
		if faults := exchange(18, nodes); len(faults) != 1 || nodes[0].Refusing(web) != nil {
			t.Errorf("later, %v refuse, with the faults %v", nodes[0].Refusing(web), faults)
		}
	}
}

// Rows go and start again, and a reading may miss one. Every packet after the first reading must count once.
func TestTotalsCountEachPacketOnce(t *testing.T) {
	for seed := range uint64(200) {
		random, n := rand.New(rand.NewPCG(seed, 0)), newNode()
		n.connect(tcp, answered)
		n.read(0)
		var want uint64
		for second := 1; second < 100; second++ {
			key := []dataplane.TrafficKey{tcp, udp, steered}[random.IntN(3)]
			switch row := n.rows[key]; random.IntN(6) {
			case 0:
				delete(n.rows, key)
				n.read(second)
				n.rows[key] = row
			case 1:
				delete(n.rows, key)
				n.read(second)
			default:
				if n.connect(key, answered); !key.Steered {
					want++
				}
			}
			n.read(second)
		}
		if got := n.Summaries()[0]; got.In.Packets != want || got.In.Bytes != 60*want || got.Out.Packets != want || got.Connections != want {
			t.Fatalf("seed %d: got %+v, want %d", seed, got, want)
		}
	}
}

func TestRecent(t *testing.T) {
	n := newNode()
	n.connect(tcp, answered)
	n.read(0)
	n.ExpectProbe(start, web)
	n.connect(tcp, answered)
	if n.read(1); n.Recent(web).IdleMilliseconds != nil {
		t.Error("an earlier speaker's packet, or a probe, counts as an arrival")
	}
	for second := 2; second < 20; second++ {
		for range 5 {
			n.connect(tcp, answered)
		}
		n.connect(steered, answered)
		n.drops[dataplane.DropSourceRange] += 2
		n.read(second)
		r := n.Recent(web)
		if seconds := r.Milliseconds / 1000; second > 6 && (seconds < 2 || r.Served.Connections != 5*seconds || r.Pods[pod.String()] != r.Served ||
			r.Steered.PacketsIn != seconds || r.Dropped["source_range"] != 2*seconds || *r.IdleMilliseconds != 0) {
			t.Fatalf("at second %d: %+v", second, r)
		}
	}
	for second := 20; second < 30; second++ {
		n.read(second)
	}
	if r := n.Recent(web); r.Served.PacketsIn != 0 || *r.IdleMilliseconds != 10000 {
		t.Errorf("at rest: %+v", r)
	}
	if n.Apply(map[string]*dataplane.Service{web: nil}, nil); len(n.Summaries()) > 0 {
		t.Error("a Service that has gone keeps its series")
	}
}
