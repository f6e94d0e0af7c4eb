package direct

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// onlyFrom has one node announce the pool, whichever has the pods.
func onlyFrom(l *lab.Lab, node *lab.Node, addresses ...netip.Addr) {
	l.Patch("l2advertisements", "lan", fmt.Sprintf("{spec: {nodeSelectors: [{matchLabels: {kubernetes.io/hostname: %s}}]}}", node))
	for _, address := range addresses {
		l.WaitAnswerer(address, l.NodesExcept(node)...)
	}
}

// entryNodes has the pool announced by two nodes that will have no pod.
func entryNodes(l *lab.Lab, a, b *lab.Node) {
	l.Patch("l2advertisements", "lan", fmt.Sprintf(`{spec: {
		nodeSelectors: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s, %s]}]}],
		preferredNodeSelectors: [{weight: 100, preference: {matchLabels: {kubernetes.io/hostname: %[1]s}}}]}}`, a, b))
}

func TestConnectionsLastAsLongAsTheirPods(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 4, Proxy: lab.NoProxy})
	first, second, left, right := l.Nodes[0], l.Nodes[1], l.Nodes[2], l.Nodes[3]
	l.Apply(lab.Layer2)
	entryNodes(l, first, second)
	l.Apply(service("sip", 5060, "", rtp))
	l.Apply(service("web", 443, ""))
	pods := addPods(l, nil, left)
	sip, web := l.WaitReady("sip"), l.WaitReady("web")
	addresses := slices.Concat(sip, web)

	var ranged, all calls
	more := func(first, last int) {
		some := dial(t, l, sip, 5060, first, last)
		ranged, all = append(ranged, some...), slices.Concat(all, some, dial(t, l, web, 443, first, last))
	}
	mediaPort := uint16(20000)
	check := func(after string) {
		t.Helper()
		all.check(t, after)
		mediaPort++
		ranged.checkMedia(t, mediaPort, after)
	}
	more(0, 7)
	pods = addPods(l, pods, right)
	more(8, 15)
	pods = addPods(l, pods, left, right, right)
	more(16, 23)
	if used := all.pods(); len(used) < 4 {
		t.Fatalf("the calls have only the pods %v", used)
	}
	check("two scale-ups")

	first.Unplug()
	for _, address := range addresses {
		l.WaitAnswerer(address, first)
	}
	check("a failover")

	pods[0].SetReady(false)
	pods[1].Terminate()
	waitAvoided(l, web, 443, pods[0], pods[1])
	for _, node := range l.NodesExcept(first) {
		l.Eventually(func() error {
			if node.Members("members")[pods[0].V4] > 0 {
				return fmt.Errorf("%s still takes %s for serving", node, pods[0].Name)
			}
			return nil
		})
	}
	// A pod that fails its probe keeps its connections, but gets no new ones. One that terminates still serves its clients.
	ranged = slices.DeleteFunc(ranged, func(c call) bool { return c.first.Pod == pods[0].Name })
	if a := l.Outside.Answers(lab.UDP, sip[0], 30000); a.Pod == pods[0].Name || ranged.pods()[pods[1].Name] == 0 {
		t.Errorf("a new flow of the unready pod's client gave %+v, and the other calls have %v", a, ranged.pods())
	}
	check("one pod's failed probe and another's termination")

	first.Plug()
	l.WaitAnswerer(web[0], second)
	onlyFrom(l, first, addresses...)
	check("a failback to a node that missed all that")

	pods[0].SetReady(true)
	for _, node := range l.Nodes {
		node.Speaker.Stop()
		if node != first {
			all.check(t, "the end of the speaker of "+node.Name)
		}
		node.Speaker.Start()
		l.WaitOurs()
	}
	check("every speaker's restart")

	onlyFrom(l, right, addresses...)
	check("a move to a node with pods")

	// A pod goes without a word. After all that, the nodes must still agree that nobody has its connections.
	pods[0].IP(t, "link set eth0 down")
	pods[0].Remove()
	orphan := all[slices.IndexFunc(all, func(c call) bool { return c.first.Pod == pods[0].Name && c.LocalAddr().Network() == "tcp" })]
	l.Eventually(func() error {
		if answer, err := orphan.Ask(); !errors.Is(err, syscall.ECONNRESET) {
			return fmt.Errorf("%s, whose pod has gone, gave %+v, %w; want a reset", orphan, answer, err)
		}
		return nil
	})
}

// waitAvoided waits until so many new flows in a row have missed the pods that it cannot be luck.
func waitAvoided(l *lab.Lab, addresses []netip.Addr, port uint16, pods ...*lab.Pod) {
	l.Eventually(func() error {
		for i := range 64 {
			answer, err := l.LAN.Probe(lab.TCP, addresses[i%len(addresses)], port)
			if err != nil || slices.ContainsFunc(pods, func(p *lab.Pod) bool { return p.Name == answer.Pod }) {
				return fmt.Errorf("a new connection gave %+v, %w", answer, err)
			}
		}
		return nil
	})
}

func TestConnectionsSurviveARehash(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 4, Proxy: lab.NoProxy})
	l.Router.Sysctl(t, "net.ipv4.fib_multipath_hash_policy=1", "net.ipv6.fib_multipath_hash_policy=1")
	l.Apply(lab.BGP)
	l.Apply(service("sip", 5060, "", rtp, `ecmp: "true"`, "forwarding: direct"))
	l.Apply(service("web", 443, ""))
	l.Apply(service("local", 53, "externalTrafficPolicy: Local"))
	pods := addPods(l, nil, l.Nodes[0], l.Nodes[1])
	sip, web, local := l.WaitReady("sip"), l.WaitReady("web"), l.WaitReady("local")
	waitRouted := func(everywhere, withPods int) {
		for _, address := range slices.Concat(sip, web) {
			l.Router.WaitNextHops(address, everywhere)
		}
		for _, address := range local {
			l.Router.WaitNextHops(address, withPods)
		}
	}
	waitRouted(4, 2)
	ranged := dial(t, l, sip, 5060, 0, 15)
	all := slices.Concat(ranged, dial(t, l, web, 443, 0, 15), dial(t, l, local, 53, 0, 15))

	// Each of the two nodes with pods hears only of the other's flows.
	heard := func() (counts [2]float64) {
		for i := range counts {
			counts[i] = l.Nodes[i].SpeakerMetric("lb_controller_direct_notices")
		}
		return counts
	}
	var before [2]float64
	l.Eventually(func() error {
		if before = heard(); int(before[0]+before[1]) < len(ranged) {
			return fmt.Errorf("the Local Service's flows have only %v notices", before)
		}
		return nil
	})

	addPods(l, pods, l.Nodes[2])
	waitRouted(4, 3)
	// The first packets meet the new paths as the speakers learn of them.
	all.check(t, "a scale-up that gave the Local Service another path")

	l.Eventually(func() error {
		if now := heard(); now[0] <= before[0] || now[1] <= before[1] {
			return fmt.Errorf("the scale-up has not added to both nodes' notices: %v, then %v", before, now)
		}
		return nil
	})
	l.Nodes[3].Label(corev1.LabelNodeExcludeBalancers, "")
	l.Nodes[0].Label(corev1.LabelNodeExcludeBalancers, "")
	waitRouted(2, 2)
	all.check(t, "a drain of two nodes")
	ranged.checkMedia(t, 20000, "a drain of two nodes")
}

func TestNewConnectionsAvoidAPodThatHasClosedItsListener(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	l.Apply(service("web", 443, ""))
	pods := addPods(l, nil, l.Nodes[0], l.Nodes[1])
	web := l.WaitReady("web")
	if used := dial(t, l, web, 443, 0, 15).pods(); len(used) != 2 {
		t.Fatalf("the pods in use are %v", used)
	}
	pods[0].Terminate()
	waitAvoided(l, web, 443, pods[0])
	pods[0].Crash()
	if used := dial(t, l, web, 443, 0, 15).pods(); used[pods[0].Name] > 0 {
		t.Errorf("the same clients now have %v", used)
	}
}
