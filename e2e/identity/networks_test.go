package identity

import (
	"fmt"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// waitServedBy waits until a client is answered by each of the pods, at every address of a Service.
func waitServedBy(l *lab.Lab, client lab.Client, service string, pods ...*lab.Pod) {
	for _, address := range l.WaitReady(service) {
		answered := map[string]bool{}
		l.Eventually(func() error {
			answer, err := client.Probe(lab.TCP, address, 80)
			if err == nil {
				answered[answer.Pod] = true
			}
			if len(answered) < len(pods) {
				return fmt.Errorf("at %s of %s only %v have answered: %w", address, service, answered, err)
			}
			return nil
		})
	}
}

func routesOf(t *testing.T, node *lab.Node) string {
	return node.Run(t, "ip", "-4", "route") + node.Run(t, "ip", "-6", "route")
}

func TestRepliesLeaveByThePoolsGateway(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	dmz := l.AddSecondNetwork(l.Nodes[:2]...)
	pods := []*lab.Pod{l.AddPod("shop-0", l.Nodes[0]), l.AddPod("shop-1", l.Nodes[1]), l.AddPod("shop-2", l.Nodes[2])}
	routes := routesOf(t, l.Nodes[0])
	applyExamples(l, "two-networks")
	waitServedBy(l, dmz.Far, "shop", pods...)
	if now := routesOf(t, l.Nodes[0]); now != routes {
		t.Errorf("the routes were\n%s\nand are\n%s", routes, now)
	}

	t.Log("Egress takes that way too, from the node with no link there.")
	expose(l, "mail", `~egress: "true", ~pool: dmz`, "ports: [{port: 25}]")
	dmz.Far.AnswerProbes()
	addresses := allocated(l, "mail", 2)
	l.WaitCondition("mail", "Programmed", true, "")
	waitSendsFrom(t, l.AddPod("mail", l.Nodes[2]), dmz.Far, addresses)

	t.Log("Nodes that check source addresses strictly have no route back to the client by eth1.")
	for _, node := range l.Nodes {
		node.Sysctl(t, "net.ipv4.conf.all.rp_filter=1")
	}
	waitServedBy(l, dmz.Far, "shop", pods...)

	t.Log("A node that loses the gateway, and keeps its link, hands the address over.")
	lost := l.Node(l.LoadBalancer("shop").Status.Node)
	dmz.Switch.RunInput(t, fmt.Sprintf(`table bridge faults {
		chain forward { type filter hook forward priority 0; iifname %s oifname port1 drop; iifname port1 oifname %[1]s drop; }
	}`, dmz.Ports[lost]), "nft", "-f", "-")
	l.Eventually(func() error {
		if node := l.LoadBalancer("shop").Status.Node; node == lost.Name || node == "" {
			return fmt.Errorf("%q announces it", node)
		}
		return nil
	})
	waitServedBy(l, dmz.Far, "shop", pods...)
}

func TestPoolWithNoGatewayUsesItsLinksDefaultRoute(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2})
	dmz := l.AddSecondNetwork(l.Nodes...)
	applyExamples(l, "two-networks")
	l.Delete("services", "shop")
	l.Patch("ipaddresspools", "dmz", "{spec: {gateways: null}}")
	modes := []string{"", "nat", "direct"}
	for _, mode := range modes {
		expose(l, "web"+mode, fmt.Sprintf("~pool: dmz, ~forwarding: %q", mode), "ports: [{port: 80}], selector: {app: web}")
	}
	pods := []*lab.Pod{l.AddPod("web-0", l.Nodes[0]), l.AddPod("web-1", l.Nodes[1])}
	for _, mode := range modes {
		l.WaitCondition("web"+mode, "Degraded", true, "NoGateway", "gateways")
	}

	for _, node := range l.Nodes {
		node.IP(t, fmt.Sprintf("route add default via %s metric 2000", dmz.Gateway.V4), fmt.Sprintf("route add ::/0 via %s metric 2000", dmz.Gateway.V6))
	}
	for _, mode := range modes {
		waitServedBy(l, dmz.Far, "web"+mode, pods...)
	}
}
