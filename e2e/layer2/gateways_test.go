package layer2

import (
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// cutFromRouter keeps the node's link up, and its way to the other nodes.
func cutFromRouter(l *lab.Lab, node *lab.Node, protocol string) {
	l.Drop("iifname " + l.Router.Port + " oifname " + node.Port + " ether type " + protocol)
}

func TestANodeThatLosesItsGatewayHandsOver(t *testing.T) {
	l := start(t)
	applyService(l, "sip", 5060, "", dual)
	l.AddPod("sip-0", l.Nodes[0])
	vips := l.WaitReady("sip")
	owner := l.WaitAnswerer(vips[0])

	t.Log("the gateway of a default route counts, in either family")
	cutFromRouter(l, owner, "ip6")
	heir := l.WaitAnswerer(vips[1], owner)
	l.Outside.WaitAnswer(lab.UDP, vips[1], 5060)
	l.Heal()
	l.Eventually(answeredBy(l, vips[0], owner))

	t.Log("so does the pool's, also for a speaker that starts without it")
	l.Patch("ipaddresspools", "lan", "{spec: {gateways: ["+l.Router.V4.String()+"]}}")
	cutFromRouter(l, owner, "arp")
	l.Eventually(answeredBy(l, vips[0], heir))
	l.Outside.WaitAnswer(lab.UDP, vips[0], 5060)
	owner.Speaker.Restart()
	l.Consistently(3*time.Second, keptBy(l, vips[0], heir))
	l.Heal()
	l.Eventually(answeredBy(l, vips[0], owner))

	t.Log("when all lose it nothing moves, and the Service says so")
	l.Router.Silence()
	l.Consistently(5*time.Second, keptBy(l, vips[0], owner))
	l.WaitCondition("sip", "Degraded", true, "GatewayLost", owner.Name, l.Router.V4.String())
	l.Heal()
	l.Consistently(4*time.Second, keptBy(l, vips[0], owner))
	l.Eventually(hasFault(l, owner, "GatewayLost", "", false))
}
