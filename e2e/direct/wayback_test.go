package direct

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// forbidSending has the switch drop what a node sends from the addresses, as strict uRPF would.
func forbidSending(l *lab.Lab, node *lab.Node, addresses []netip.Addr) {
	for _, address := range addresses {
		family := "ip"
		if address.Is6() {
			family = "ip6"
		}
		l.Drop(fmt.Sprintf("iifname %s %s saddr %s", node.Port, family, address))
	}
}

func TestRepliesLeaveFromThePodsNode(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	l.Apply(service("web", 443, ""))
	addPods(l, nil, l.Nodes[0])
	web := l.WaitReady("web")
	onlyFrom(l, l.Nodes[1], web...)
	for _, address := range web {
		l.Outside.WaitAnswer(lab.UDP, address, 443) // The router now has the address's MAC.
	}
	l.Drop(fmt.Sprintf("iifname %s th sport 443", l.Nodes[1].Port))
	dial(t, l, web, 443, 0, 3)
}

func TestPoolForcesRepliesThroughTheAnnouncer(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	first, second, podNode := l.Nodes[0], l.Nodes[1], l.Nodes[2]
	l.Apply(lab.Layer2)
	l.Patch("ipaddresspools", "lan", "{spec: {replyViaAnnouncer: true}}")
	entryNodes(l, first, second)
	l.Apply(service("web", 443, ""))
	addPods(l, nil, podNode)
	web := l.WaitReady("web")
	forbidSending(l, podNode, web)
	all := dial(t, l, web, 443, 0, 7)
	for _, address := range web {
		// Neither fits in one frame, and its first fragment fits in no wrapped one.
		l.Outside.Padded(3000).WaitAnswer(lab.UDP, address, 443)
		l.Outside.Padded(100_000).Answers(lab.TCP, address, 443)
	}
	l.WaitAnswerer(web[0]).Unplug()
	all.check(t, "the announcer's failover")
}

func TestRepliesOfANodeWithNoSessionReturnThroughOneThatHas(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	podNode := l.Nodes[2]
	l.Apply(lab.BGP)
	l.Patch("bgppeers", "router", fmt.Sprintf(
		"{spec: {nodeSelectors: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [%s]}]}]}}", podNode))
	l.Apply(service("web", 443, ""))
	addPods(l, nil, podNode)
	web := l.WaitReady("web")
	for _, address := range web {
		l.Router.WaitNextHops(address, 2)
	}
	forbidSending(l, podNode, web)
	all := dial(t, l, web, 443, 0, 7)
	for _, node := range l.Nodes[:2] {
		node.Label("node.kubernetes.io/exclude-from-external-load-balancers", "")
		l.Router.WaitNextHops(web[0], 1)
		forbidSending(l, node, web)
		all.check(t, "the drain of "+node.Name)

		l.Heal()
		forbidSending(l, podNode, web)
		node.Unlabel("node.kubernetes.io/exclude-from-external-load-balancers")
		l.Router.WaitNextHops(web[0], 2)
	}
}
