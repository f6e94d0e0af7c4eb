package layer2

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestRollingRestartLosesNothing(t *testing.T) {
	l := start(t)
	applyService(l, "sip", 5060, ranged, dual)
	applyService(l, "dns", 5060, "")
	l.AddPod("sip-0", l.Nodes[1])
	l.AddPod("dns-0", l.Nodes[2])
	pods := map[netip.Addr]string{l.WaitReady("dns")[0]: "dns-0"}
	for _, vip := range l.WaitReady("sip") {
		pods[vip] = "sip-0"
	}
	owners, streams, calls := map[netip.Addr]*lab.Node{}, map[netip.Addr]*lab.Stream{}, map[netip.Addr]*lab.Flow{}
	for vip := range pods {
		owners[vip] = l.WaitAnswerer(vip)
		l.LAN.WaitAnswer(lab.UDP, vip, 5060)
		streams[vip], calls[vip] = l.LAN.Stream(lab.UDP, vip, 5060, 200), l.LAN.Dial(lab.TCP, vip, 5060)
	}
	writes := l.RecordWrites()

	for _, end := range []func(*lab.Process){(*lab.Process).Stop, (*lab.Process).Kill} {
		for _, node := range l.Nodes {
			end(node.Speaker)
			node.Speaker.Start()
			l.WaitOurs()
			l.Eventually(peersAre("Up", 2, l.Nodes...))
		}
	}
	l.Controller.Restart()
	l.WaitOurs()

	for vip, pod := range pods {
		l.Eventually(answeredBy(l, vip, owners[vip]))
		mustAsk(t, calls[vip], pod)
		if report := streams[vip].Stop(); report.Lost() > 0 || report.Sent == 0 {
			t.Errorf("the stream to %s lost %d of %d packets", vip, report.Lost(), report.Sent)
		}
	}
	if moved := writes().Except("leases").Except("speakers").By("controller"); len(moved) > 0 {
		t.Errorf("the restarts made the controller write %v", moved)
	}
}

func TestRestartHold(t *testing.T) {
	l := start(t, "--restart-hold=10m")
	applyService(l, "sip", 5060, "", dual, "externalTrafficPolicy: Local")
	first := l.AddPod("sip-0", l.Nodes[0])
	vips, owner := l.WaitReady("sip"), first.Node
	advertise(l, "preferredNodeSelectors: [{weight: 100, preference: {matchLabels: {best: 'yes'}}}]")
	owner.Label("best", "yes")

	t.Log("a new client finds the node while its speaker is away, though no other node is eligible")
	owner.Speaker.Stop()
	for _, vip := range vips {
		l.Eventually(resolvesTo(t, l, vip, owner))
	}

	t.Log("a new Service does not wait for the node that would have won it")
	applyService(l, "dns", 5060, "")
	l.AddPod("dns-0", l.Nodes[1])
	l.LAN.WaitAnswer(lab.UDP, l.WaitReady("dns")[0], 5060)

	t.Log("the hold ends when the node dies")
	l.AddPod("sip-1", l.Nodes[1]).WaitEndpoint("sip")
	l.Consistently(time.Second, resolvesTo(t, l, vips[0], owner))
	owner.Unplug()
	for _, vip := range vips {
		l.Eventually(cachedAs(t, l, vip, l.Nodes[1]))
		l.LAN.WaitAnswer(lab.UDP, vip, 5060)
	}
}

func TestHoldIsBounded(t *testing.T) {
	l := start(t, "--restart-hold=1s")
	vip, owner := serveFromOnePod(l)
	l.LAN.WaitAnswer(lab.UDP, vip, 5060)

	t.Log("a stalled speaker is not a dead node")
	owner.Speaker.Freeze()
	l.Consistently(3*time.Second, cachedAs(t, l, vip, owner))
	owner.Speaker.Thaw()
	l.Eventually(peersAre("Up", 2, l.Nodes...))

	t.Log("one that does not come back is replaced")
	owner.Speaker.Stop()
	l.Eventually(peersAre("Down", 1, l.NodesExcept(owner)...))
	l.Eventually(cachedAs(t, l, vip, l.WaitAnswerer(vip, owner)))
}

func TestKillDuringStartAndChurnConverges(t *testing.T) {
	l := start(t)
	l.AddPod("kept-0", l.Nodes[0])
	l.AddPod("gone-0", l.Nodes[0])
	applyService(l, "kept", 5060, ranged)
	applyService(l, "gone", 5060, ranged)
	kept, gone := l.WaitReady("kept")[0], l.WaitReady("gone")[0]
	node := l.Nodes[0]

	node.Speaker.Kill()
	l.Delete("services", "gone")
	for i, life := range []time.Duration{30, 80, 150, 250} {
		node.Speaker.Start()
		l.Annotate("kept", "lb-controller.dev/ports", fmt.Sprintf("%d-%d/udp", rtpPort+100*(i+1), rtpPort+100*(i+1)+99))
		time.Sleep(life * time.Millisecond) // Any moment will do.
		node.Speaker.Kill()
	}
	node.Speaker.Start()
	l.WaitOurs()

	l.LAN.WaitAnswer(lab.UDP, kept, rtpPort+400)
	l.LAN.WaitNoAnswer(lab.UDP, kept, rtpPort, rtpPort+300)
	l.Eventually(answeredBy(l, kept, node))
	l.Eventually(answeredBy(l, gone))
	l.WaitReady("kept")
}
