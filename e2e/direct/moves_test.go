package direct

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// waitAnswers waits until each stream has had some more.
func waitAnswers(l *lab.Lab, streams []*lab.Stream) {
	for _, stream := range streams {
		before := stream.Report().Answered
		l.Eventually(func() error {
			if report := stream.Report(); report.Answered < before+20 {
				return fmt.Errorf("a stream stands still: %+v", report)
			}
			return nil
		})
	}
}

func TestPlannedMovesLoseNoPacket(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 4, Proxy: lab.NoProxy})
	l.Router.Sysctl(t, "net.ipv4.fib_multipath_hash_policy=1", "net.ipv6.fib_multipath_hash_policy=1")
	excluded, shutDown, last, withPod := l.Nodes[0], l.Nodes[1], l.Nodes[2], l.Nodes[3]
	l.Apply(lab.Layer2)
	l.Apply(lab.BGP)
	l.Patch("l2advertisements", "lan", fmt.Sprintf(`{spec: {preferredNodeSelectors: [
		{weight: 3, preference: {matchLabels: {kubernetes.io/hostname: %s}}}, {weight: 2, preference: {matchLabels: {kubernetes.io/hostname: %s}}},
		{weight: 1, preference: {matchLabels: {kubernetes.io/hostname: %s}}}]}}`, excluded, shutDown, last))
	l.Apply(service("lan", 5060, "", "pool: lan"))
	l.Apply(service("routed", 5060, "", "pool: routed"))
	addPods(l, nil, withPod)
	lan, routed := l.WaitReady("lan"), l.WaitReady("routed")
	enterAt := func(layer2 *lab.Node, paths int) {
		for i := range lan {
			l.WaitAnswerer(lan[i], l.NodesExcept(layer2)...)
			l.Router.WaitNextHops(routed[i], paths)
		}
	}
	enterAt(excluded, 4)
	var streams []*lab.Stream
	for _, address := range slices.Concat(lan, routed, routed, routed) {
		l.Outside.WaitAnswer(lab.UDP, address, 5060)
		streams = append(streams, l.Outside.Stream(lab.UDP, address, 5060, 100))
	}
	waitAnswers(l, streams)

	excluded.Label(corev1.LabelNodeExcludeBalancers, "")
	enterAt(shutDown, 3)
	shutDown.SetShuttingDown(true)
	enterAt(last, 2)
	shutDown.Speaker.Stop()
	for _, address := range lan {
		l.Eventually(func() error {
			if entry := l.Router.Run(t, "ip", "neigh", "show", address.String()); !strings.Contains(entry, last.MAC.String()) {
				return fmt.Errorf("the router has %s", entry)
			}
			return nil
		})
	}
	shutDown.Unplug()
	waitAnswers(l, streams)
	for _, stream := range streams {
		if report := stream.Stop(); report.Lost() > 0 {
			t.Errorf("a stream lost %d of %d packets", report.Lost(), report.Sent)
		}
	}
}

// The long failover time leaves room to look between the suspicion and the verdict.
func TestOnlyDirectAddressesMoveOnSuspicion(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy, SpeakerArgs: []string{"--failover-time=10s"}})
	first, second := l.Nodes[0], l.Nodes[1]
	l.Apply(lab.Layer2)
	entryNodes(l, first, second)
	l.Apply(service("steered", 5060, ""))
	l.Apply(service("stateful", 5060, "", "forwarding: nat"))
	addPods(l, nil, l.Nodes[2])
	steered, stateful := l.WaitReady("steered"), l.WaitReady("stateful")[0]
	for _, address := range append([]netip.Addr{stateful}, steered...) {
		l.WaitAnswerer(address, second)
	}
	calls, natCall := dial(t, l, steered, 5060, 0, 1), l.Outside.Dial(lab.TCP, stateful, 5060)
	// Only a node that answered its last probe at once is suspected, and these come every two seconds.
	l.Consistently(4*time.Second, func() error {
		_, err := natCall.Ask()
		return err
	})

	first.Silence()
	l.WaitAnswerer(steered[0], first)
	if nodes := l.Answerers(stateful); len(nodes) > 0 {
		t.Errorf("%v answer for the nat address", nodes)
	}
	calls.check(t, "a suspicion")

	l.Heal()
	l.WaitAnswerer(steered[0], second)
	calls.check(t, "the end of a suspicion")
	if _, err := natCall.Ask(); err != nil {
		t.Errorf("the nat connection: %v", err)
	}
}
