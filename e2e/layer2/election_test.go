package layer2

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestSharedAddressKeepsOneAnswererThroughChurn(t *testing.T) {
	l := start(t)
	const shared = "lb-controller.dev/sharing-key: k, lb-controller.dev/addresses: 192.0.2.210"
	applyService(l, "first", 5060, shared)
	applyService(l, "second", 53, shared)
	first, second := l.AddPod("first-0", l.Nodes[0]), l.AddPod("second-0", l.Nodes[1])
	vip := l.WaitReady("first")[0]
	l.WaitReady("second")
	unmoved := keptBy(l, vip, l.WaitAnswerer(vip))

	for _, step := range []func(){
		first.Remove, // One Service has no pod at all.
		func() { l.AddPod("first-1", l.Nodes[2]).WaitEndpoint("first") },
		func() { l.AddPod("second-1", l.Nodes[0]).WaitEndpoint("second"); second.Remove() },
		func() { l.Delete("services", "first") },
	} {
		step()
		l.Consistently(600*time.Millisecond, unmoved)
	}
	l.LAN.WaitAnswer(lab.TCP, vip, 53)
	l.Delete("services", "second")
	l.Eventually(answeredBy(l, vip))
}

func TestBothFamiliesFollowALocalPod(t *testing.T) {
	l := start(t)
	applyService(l, "sip", 5060, "", dual, "externalTrafficPolicy: Local")
	for i, node := range l.Nodes {
		pod := l.AddPod(fmt.Sprintf("sip-%d", i), node)
		vips := l.WaitReady("sip")
		for _, vip := range vips {
			l.Eventually(answeredBy(l, vip, node))
			// The client's cache points at the last node, so only an announcement can make this work.
			l.LAN.WaitAnswer(lab.UDP, vip, 5060)
		}
		l.Eventually(recordedOn(l, "sip", node))
		pod.Remove()
		l.WaitCondition("sip", "Announced", false, "NoEndpoints")
		l.Eventually(answeredBy(l, vips[0]))
	}
}

func TestSelectorsAndPreferences(t *testing.T) {
	l := start(t)
	applyService(l, "sip", 5060, "")
	l.AddPod("sip-0", l.Nodes[0])
	vip := l.WaitReady("sip")[0]
	others := l.NodesExcept(l.WaitAnswerer(vip))
	others[0].Label("edge", "yes")
	others[1].Label("fast", "yes")

	advertise(l, "nodeSelectors: [{matchLabels: {edge: 'yes'}}]")
	l.Eventually(answeredBy(l, vip, others[0]))

	advertise(l, "preferredNodeSelectors: [{weight: 10, preference: {matchLabels: {edge: 'yes'}}}, {weight: 20, preference: {matchLabels: {fast: 'yes'}}}]")
	l.Eventually(answeredBy(l, vip, others[1]))
	others[1].Unlabel("fast")
	l.Eventually(answeredBy(l, vip, others[0]))

	advertise(l, "serviceSelectors: [{matchLabels: {app: other}}]")
	l.Eventually(answeredBy(l, vip))
	l.WaitCondition("sip", "Announced", false, "NoAdvertisement")
	advertise(l, "serviceSelectors: [{matchLabels: {app: sip}}]")
	l.WaitReady("sip")
	l.LAN.WaitAnswer(lab.UDP, vip, 5060)
}

func TestOnlyANodeThatCanAnswerWins(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy, Manual: true})
	bare := l.Nodes[2]
	l.Controller.Start()
	l.Nodes[0].Speaker.Start()
	l.Nodes[1].Speaker.Start()
	l.WaitOurs()
	l.Applyf(`{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: wide}, spec: {addresses: [198.18.0.10/32]}}`)
	advertise(l, "preferredNodeSelectors: [{weight: 100, preference: {matchLabels: {best: 'yes'}}}]")
	bare.Label("best", "yes")
	applyService(l, "sip", 5060, "")
	l.AddPod("sip-0", l.Nodes[0])
	vip := l.WaitReady("sip")[0]
	first := l.WaitAnswerer(vip, bare)
	second := l.NodesExcept(first, bare)[0]

	t.Log("the one node on the address's subnet wins")
	second.IP(t, "addr add 198.18.0.2/24 dev eth0")
	l.Eventually(answeredBy(l, vip, second))
	second.IP(t, "addr del 198.18.0.2/24 dev eth0")
	l.Eventually(answeredBy(l, vip, first))

	t.Log("a listed interface comes and goes")
	advertise(l, "interfaces: [eth1]")
	l.Eventually(answeredBy(l, vip))
	l.WaitCondition("sip", "Announced", false, "NoEligibleNode", "interfaces", "no running speaker")
	port := l.Switch.Plug(t, second.Namespace, "eth1")
	l.WaitReady("sip")
	l.Eventually(recordedOn(l, "sip", second))
	l.LAN.Run(t, "arping", "-c", "1", "-w", "10", "-I", "eth0", vip.String())
	l.Eventually(answeredBy(l, vip)) // Not on any node's eth0.
	l.Switch.IP(t, "link del "+port)
	l.WaitCondition("sip", "Announced", false, "NoEligibleNode")
}

func TestExcludedAndDeletedNodesHandOver(t *testing.T) {
	// With gossip this slow, only the Node objects can explain a hand-over.
	l := start(t, "--failover-time=10s")
	vip, owner := serveFromOnePod(l)

	l.Patch("nodes", owner.Name, "{spec: {unschedulable: true}}")
	l.Consistently(600*time.Millisecond, keptBy(l, vip, owner))

	owner.Label(corev1.LabelNodeExcludeBalancers, "")
	next := l.WaitAnswerer(vip, owner)
	l.Delete("nodes", next.Name)
	last := l.WaitAnswerer(vip, owner, next)
	l.Eventually(recordedOn(l, "sip", last))

	next.Register()
	l.Eventually(answeredBy(l, vip, next))
	l.Eventually(recordedOn(l, "sip", next))

	next.Label(corev1.LabelNodeExcludeBalancers, "")
	last.Label(corev1.LabelNodeExcludeBalancers, "")
	l.WaitCondition("sip", "Announced", false, "NoEligibleNode", corev1.LabelNodeExcludeBalancers, "--ignore-exclude-lb")
	l.Eventually(answeredBy(l, vip))
	last.Speaker.Args = append(last.Speaker.Args, "--ignore-exclude-lb")
	last.Speaker.Restart()
	l.WaitReady("sip")
	l.Eventually(answeredBy(l, vip, last))
}

func TestRangedAddressKeepsItsNodeUntilItsLastPodGoes(t *testing.T) {
	l := start(t)
	applyService(l, "sip", 5060, ranged)
	home := l.Nodes[0]
	advertise(l, "preferredNodeSelectors: [{weight: 100, preference: {matchLabels: {best: 'yes'}}}]")
	l.Nodes[1].Label("best", "yes")
	old := l.AddPod("sip-0", home)
	vip := l.WaitReady("sip")[0]
	l.Eventually(answeredBy(l, vip, home))
	call := l.LAN.Dial(lab.TCP, vip, 5060)
	mustAsk(t, call, "sip-0")

	l.AddPod("sip-1", l.Nodes[1]).WaitEndpoint("sip")
	old.Terminate()
	l.Consistently(time.Second, keptBy(l, vip, home))
	mustAsk(t, call, "sip-0")

	old.Remove()
	l.Eventually(answeredBy(l, vip, l.Nodes[1]))
	l.Eventually(recordedOn(l, "sip", l.Nodes[1]))
}

func TestUnicastSolicitationIsAnswered(t *testing.T) {
	l := start(t)
	applyService(l, "sip", 5060, "lb-controller.dev/ports: all", dual)
	l.AddPod("sip-0", l.Nodes[1])
	// With no multicast allowed, the client's kernel can confirm a neighbour only by unicast.
	l.LAN.Sysctl(t, "net.ipv4.neigh.eth0.mcast_solicit=0", "net.ipv6.neigh.eth0.mcast_solicit=0")
	for _, vip := range l.WaitReady("sip") {
		l.LAN.IP(t, fmt.Sprintf("neigh replace %s lladdr %s dev eth0 nud probe", vip, l.WaitAnswerer(vip).MAC))
		l.Eventually(isReachable(t, l, vip))
	}
}

func isReachable(t *testing.T, l *lab.Lab, address netip.Addr) func() error {
	return func() error {
		if l.LAN.Run(t, "ip", "neigh", "show", "to", address.String(), "nud", "reachable") == "" {
			return fmt.Errorf("the client has %q", l.LAN.Run(t, "ip", "neigh", "show", "to", address.String()))
		}
		return nil
	}
}
