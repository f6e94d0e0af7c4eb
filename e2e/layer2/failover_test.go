package layer2

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestDeadNodeIsReplacedAndItsReturnDisturbsNoCall(t *testing.T) {
	for name, cut := range map[string]func(*lab.Lab, *lab.Node) (mend func()){
		"cable pulled": func(_ *lab.Lab, n *lab.Node) func() { n.Unplug(); return n.Plug },
		"carrier kept": func(l *lab.Lab, n *lab.Node) func() { n.Silence(); return l.Heal },
	} {
		t.Run(name, func(t *testing.T) {
			l := start(t)
			pods := map[*lab.Node]string{}
			for i, node := range l.Nodes {
				pods[node] = l.AddPod(fmt.Sprintf("sip-%d", i), node).Name
			}
			applyService(l, "sip", 5060, ranged, dual, "externalTrafficPolicy: Local")
			for _, node := range l.Nodes {
				node.WaitPods(l.Pod(pods[node]))
			}
			vips := l.WaitReady("sip")
			owner := l.WaitAnswerer(vips[0])
			l.Eventually(recordedOn(l, "sip", owner))
			// While cut off, the owner will think that it has won this one too.
			applyService(l, "other", 5060, ranged)
			bystander := l.AddPod("other-0", l.NodesExcept(owner)[0]).Node
			other := l.WaitReady("other")[0]
			l.AddPod("other-1", owner).WaitEndpoint("other")
			stream := l.LAN.Stream(lab.UDP, vips[0], rtpPort, 200)
			l.LAN.WaitAnswer(lab.UDP, vips[1], rtpPort)
			writes := l.RecordWrites()

			mend := cut(l, owner)
			heir := l.WaitAnswerer(vips[0], owner)
			for _, vip := range vips {
				l.Eventually(cachedAs(t, l, vip, heir))
				l.LAN.WaitAnswer(lab.UDP, vip, rtpPort)
			}
			l.Eventually(recordedOn(l, "sip", heir))
			t.Logf("the stream was silent for %v", stream.Stop().LongestGap)
			if got := heir.SpeakerMetric("lb_controller_layer2_failovers_total"); got != 2 {
				t.Errorf("%s counts %v failovers, want one for each family", heir, got)
			}

			call := l.LAN.Dial(lab.TCP, vips[0], 5060)
			mustAsk(t, call, pods[heir])
			// Long enough for the owner's connection to the API server to be deep in back-off.
			l.Consistently(7*time.Second, keptBy(l, other, bystander))
			mend()
			l.Eventually(peersAre("Up", 2, l.Nodes...))
			l.Eventually(answeredBy(l, vips[0], heir))
			l.Consistently(time.Second, keptBy(l, vips[0], heir))
			l.Eventually(cachedAs(t, l, vips[0], heir))
			l.Eventually(answeredBy(l, other, bystander))
			l.Eventually(recordedOn(l, "other", bystander))
			mustAsk(t, call, pods[heir])
			if rewritten := writes().To("services"); len(rewritten) > 0 {
				t.Errorf("the failover rewrote Services: %v", rewritten)
			}
		})
	}
}

func TestWithoutTheAPIServer(t *testing.T) {
	l := start(t)
	vip, owner := serveFromEveryNode(l)
	heard := watchAnnouncements(t, l, vip)
	l.Controller.MayExit = true // It has lost its Lease.
	l.StopAPIServer()

	t.Log("nothing changes for longer than any Lease lasts, and the idle address is announced again")
	stream := l.LAN.Stream(lab.UDP, vip, 5060, 200)
	l.Consistently(6*time.Second, keptBy(l, vip, owner))
	repeated := heard.more(owner)
	l.Consistently(21*time.Second, keptBy(l, vip, owner))
	l.Eventually(repeated)
	if report := stream.Stop(); report.Lost() > 0 {
		t.Errorf("the stream lost %d of %d packets", report.Lost(), report.Sent)
	}

	t.Log("failover works down to the last node, and back")
	owner.Unplug()
	second := l.WaitAnswerer(vip, owner)
	l.LAN.WaitAnswer(lab.UDP, vip, 5060)
	second.Unplug()
	l.WaitAnswerer(vip, owner, second)
	l.LAN.WaitAnswer(lab.UDP, vip, 5060)
	owner.Plug()
	l.Eventually(answeredBy(l, vip, owner))
	l.Eventually(cachedAs(t, l, vip, owner))
}

func TestWinnerHasTheLastWord(t *testing.T) {
	l := start(t)
	vip, owner := serveFromOnePod(l)
	l.LAN.WaitAnswer(lab.UDP, vip, 5060)
	heard := watchAnnouncements(t, l, vip)

	t.Log("each side of a partition has a winner, and the true one announces again when it heals")
	l.Partition([]*lab.Node{owner}, l.NodesExcept(owner))
	l.Eventually(func() error {
		if nodes := l.Answerers(vip); len(nodes) != 2 {
			return fmt.Errorf("%v answer, want one on each side", nodes)
		}
		return nil
	})
	l.Eventually(heard.quiet(owner))
	again := heard.more(owner)
	l.Heal()
	l.Eventually(again)
	l.Eventually(answeredBy(l, vip, owner))
	l.Eventually(cachedAs(t, l, vip, owner))

	t.Log("a host that claims the address is contradicted, and named")
	l.Router.IP(t, "addr add "+vip.String()+"/32 dev eth0")
	l.Router.Run(t, "arping", "-U", "-c", "5", "-I", "eth0", vip.String())
	l.Eventually(cachedAs(t, l, vip, owner))
	l.Eventually(hasFault(l, owner, "AddressConflict", l.Router.MAC.String(), true))
	l.WaitCondition("sip", "Degraded", true, "AddressConflict")
}

func TestBlockedGossipIsReportedAndSplitsNothing(t *testing.T) {
	l := start(t)
	vip, owner := serveFromEveryNode(l)
	l.Eventually(recordedOn(l, "sip", owner))

	l.Drop("th dport 7956")
	// Past the time for which a silent speaker is held on its kernel's word alone.
	l.Consistently(12*time.Second, resolvesTo(t, l, vip, owner))
	l.Eventually(answeredBy(l, vip, owner))
	for _, node := range l.Nodes {
		l.Eventually(hasFault(l, node, "GossipBlocked", "7956", true))
	}
	l.WaitCondition("sip", "Degraded", true, "GossipBlocked", "7956")

	owner.Unplug()
	heir := l.WaitAnswerer(vip, owner)
	l.Heal()
	l.Eventually(hasFault(l, heir, "GossipBlocked", "", false))
}

// serveFromEveryNode makes a Service that any node can serve alone.
func serveFromEveryNode(l *lab.Lab) (vip netip.Addr, owner *lab.Node) {
	applyService(l, "sip", 5060, "", dual, "externalTrafficPolicy: Local")
	var pods []*lab.Pod
	for i, node := range l.Nodes {
		pods = append(pods, l.AddPod(fmt.Sprintf("sip-%d", i), node))
	}
	// Until every speaker knows every pod, the winner may still change.
	for _, node := range l.Nodes {
		node.WaitPods(pods...)
	}
	vip = l.WaitReady("sip")[0]
	return vip, l.WaitAnswerer(vip)
}
