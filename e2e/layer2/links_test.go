package layer2

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestANodeChangesItsAddress(t *testing.T) {
	// Only its speaker can tell of the new address, so a stall of that must not look like a death.
	l := start(t, "--failover-time=1500ms")
	vip, owner := serveFromEveryNode(l)
	l.Eventually(peersAre("Up", 2, l.Nodes...))
	steady := func() error {
		for _, node := range l.Nodes {
			if strings.Contains(node.Speaker.Log(), `"to":"Down"`) {
				return fmt.Errorf("%s took a node for dead", node)
			}
		}
		return keptBy(l, vip, owner)()
	}

	t.Log("the interface changes first, and the Node later")
	owner.Sysctl(t, "net.ipv4.conf.eth0.promote_secondaries=1")
	owner.IP(t, "addr add 192.0.2.99/24 dev eth0", "addr del "+owner.V4.String()+"/24 dev eth0")
	l.Consistently(2*time.Second, steady)
	list := func(address string) {
		l.Patch("nodes", owner.Name, fmt.Sprintf("{status: {addresses: [{type: InternalIP, address: %s}]}}", address), "status")
		l.Eventually(reports(l, owner, func(s v1beta1.SpeakerStatus) bool { return s.GossipAddress == address+":7956" }))
	}
	list("192.0.2.99")
	l.Consistently(2*time.Second, steady)

	t.Log("and the other way round")
	list("192.0.2.98")
	l.Consistently(2*time.Second, steady)
	owner.IP(t, "addr add 192.0.2.98/24 dev eth0", "addr del 192.0.2.99/24 dev eth0")
	l.Consistently(2*time.Second, steady)
	l.LAN.WaitAnswer(lab.UDP, vip, 5060)

	owner.Unplug()
	l.WaitAnswerer(vip, owner)
}

func reports(l *lab.Lab, node *lab.Node, wanted func(v1beta1.SpeakerStatus) bool) func() error {
	return func() error {
		speaker, err := lab.Get[v1beta1.Speaker](l, "speakers", node.Name)
		if err == nil && !wanted(speaker.Status) {
			err = fmt.Errorf("%s reports %+v", node, speaker.Status)
		}
		return err
	}
}

func TestTwoInterfacesOnOneSegment(t *testing.T) {
	for name, address := range map[string]string{"one has the subnet": "172.31.0.%d/24", "both have it": "192.0.2.%d/24"} {
		t.Run(name, func(t *testing.T) {
			l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
			l.Apply(lab.Layer2)
			for i, node := range l.Nodes {
				// Its name comes first, but the kernel's route is by eth0, and the strict filter drops what else arrives.
				node.Sysctl(t, "net.ipv4.conf.all.rp_filter=1", "net.ipv4.conf.all.arp_filter=1")
				l.Switch.Plug(t, node.Namespace, "eno1", fmt.Sprintf(address, 90+i))
				l.Eventually(reports(l, node, func(s v1beta1.SpeakerStatus) bool {
					return len(s.Interfaces) == 2 && len(s.Interfaces[0].Subnets) > 0 && len(s.Interfaces[1].Subnets) > 0
				}))
			}
			vip, owner := serveFromEveryNode(l)
			l.Eventually(recordedOn(l, "sip", owner))
			l.Consistently(time.Second, answeredOnceWith(t, l, vip, owner.MAC))
			for i := range 20 {
				l.LAN.IP(t, "neigh flush all")
				l.LAN.From(i).Answers(lab.UDP, vip, 5060)
			}

			t.Log("a stand-in does the same")
			owner.Speaker.Stop()
			l.Eventually(answeredOnceWith(t, l, vip, owner.MAC))
			l.Consistently(time.Second, answeredOnceWith(t, l, vip, owner.MAC))
		})
	}
}

func answeredOnceWith(t *testing.T, l *lab.Lab, address netip.Addr, mac net.HardwareAddr) func() error {
	return func() error {
		if got := arpReplies(t, l, address); !slices.Equal(got, []string{mac.String()}) {
			return fmt.Errorf("the replies for %s give %v, want only %s", address, got, mac)
		}
		return nil
	}
}

func TestGatewaysAreReported(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
	node := l.Nodes[0]
	has := func(want bool, gateways ...string) func() error {
		return reports(l, node, func(s v1beta1.SpeakerStatus) bool {
			return !slices.ContainsFunc(gateways, func(ip string) bool { return slices.Contains(s.Gateways, ip) != want })
		})
	}
	// The lab routes to 100 nodes' pods, which is more than a report holds.
	l.Eventually(has(true, "192.0.2.1", "2001:db8:1::1"))
	l.Eventually(has(false, l.Nodes[1].V4.String()))
	node.IP(t, "route add default via 192.0.2.201 table 1000", "route add 2001:db8:9::/48 via 2001:db8:1::201 table 7",
		"route add 172.20.0.0/16 nexthop via 192.0.2.202 nexthop via inet6 2001:db8:1::202 dev eth0")
	l.Eventually(has(true, "192.0.2.201", "2001:db8:1::201", "192.0.2.202"))
	l.Eventually(has(true, "2001:db8:1::202"))
	node.IP(t, "route del default table 1000")
	l.Eventually(has(false, "192.0.2.201"))
}

func TestASharerNamesTheServiceThatLacksAPod(t *testing.T) {
	l := start(t)
	advertise(l, "nodeSelectors: [{matchLabels: {kubernetes.io/hostname: node-1}}]")
	// They select the same pods, as they must, but only one counts a pod that is not ready.
	for name, spec := range map[string]string{"web": "ports: [{port: 80}], publishNotReadyAddresses: true", "sip": "ports: [{port: 5060}]"} {
		l.Applyf(`{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {lb-controller.dev/sharing-key: one, lb-controller.dev/forwarding: nat}},
spec: {type: LoadBalancer, selector: {app: sip}, externalTrafficPolicy: Local, %s}}`, name, spec)
	}
	pod := l.AddPod("sip-0", l.Nodes[0])
	l.AddPod("sip-1", l.Nodes[1])
	vip := l.WaitReady("web")[0]
	l.WaitReady("sip")
	pod.SetReady(false)
	l.WaitCondition("web", "Announced", false, "NoEligibleNode", "node-1: has no serving pod of default/sip")
	pod.SetReady(true)
	l.WaitReady("web")
	l.LAN.WaitAnswer(lab.TCP, vip, 80)
}
