package forwarding

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestFlushedRulesetIsRestored(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	pod := l.AddPod("sip-0", l.Nodes[0])
	l.Apply(balancer("sip", "ports=16384-32767/udp", "forwarding=nat"))
	vip := l.WaitReady("sip")[0]

	// Frozen, the speaker leaves a gap in which a flow can begin.
	pod.Node.Speaker.Freeze()
	pod.Node.FlushRuleset()
	early := l.LAN.FromPort(4000)
	early.NoAnswer(lab.UDP, vip, 20000)
	pod.Node.Speaker.Thaw()
	l.Eventually(func() error {
		if pod.Node.SpeakerMetric("lb_controller_forward_resyncs_total") == 0 {
			return fmt.Errorf("%s has not noticed", pod.Node.Name)
		}
		return nil
	})
	pod.Node.WaitPods(pod)
	early.WaitAnswer(lab.UDP, vip, 20000)
}

func TestFirewallThatDropsForwardedPacketsIsReported(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	pod := l.AddPod("sip-0", l.Nodes[0])
	l.Apply(balancer("sip", "ports=16384-32767/udp", "forwarding=nat"))
	l.WaitReady("sip")
	pod.Node.Run(t, "nft", "add table inet firewall { chain through { type filter hook forward priority 0; policy drop; }; }")
	l.WaitCondition("sip", "Degraded", true, "ForwardingBlocked", "inet firewall through", pod.Node.Name)
}

func TestCleanup(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 1})
	l.Apply(lab.Layer2)
	node := l.Nodes[0]
	l.AddPod("sip-0", node)
	l.Apply(balancer("sip", "ports=16384-32767/udp", "forwarding=nat"))
	vip := l.WaitReady("sip")[0]
	flow := l.LAN.Dial(lab.UDP, vip, 20000)
	ask(t, flow)

	node.Speaker.Stop()
	ask(t, flow)
	for range 2 {
		node.Run(t, lab.Binary(), "cleanup")
	}
	if tables := node.Run(t, "nft", "list", "tables"); strings.Contains(tables, "lb-controller") || !strings.Contains(tables, "kube-proxy") {
		t.Errorf("the tables left are:\n%s", tables)
	}
	if flows := node.Run(t, "conntrack", "-L"); strings.Contains(flows, vip.String()) {
		t.Errorf("flows are left:\n%s", flows)
	}
}
