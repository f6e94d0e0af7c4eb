package bgp_test

import (
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestRollingRestartLosesNoPacket(t *testing.T) {
	for _, p := range []peering{
		{router: lab.BIRD, graceful: true},
		{router: lab.BIRD, graceful: true, bfd: true, internal: true},
		{router: lab.FRR, graceful: true, internal: true},
		{router: lab.FRR, graceful: true, bfd: true},
	} {
		t.Run(p.String(), func(t *testing.T) {
			l := p.start(t)
			addPodToEachNode(l)
			applyService(l, "sip", ranged, dualStack)
			applyService(l, "dns", "", "")
			sip, dns := l.WaitReady("sip"), l.WaitReady("dns")[0]
			active := waitActive(l, "sip", sip[0])
			l.Eventually(routedTo(l, host(sip[1]), active))
			l.Eventually(routedTo(l, host(dns), l.Nodes...))
			l.Outside.WaitAnswer(lab.UDP, sip[1], rtpPort)
			streams := map[string]*lab.Stream{
				"ranged":      l.Outside.Stream(lab.UDP, sip[0], rtpPort, 200),
				"ranged IPv6": l.Outside.Stream(lab.UDP, sip[1], rtpPort, 200),
				"ECMP":        l.Outside.Stream(lab.UDP, dns, 5060, 200),
			}
			call := l.Outside.Dial(lab.TCP, sip[0], 5060)
			undisturbed := func() {
				t.Helper()
				for _, check := range []func() error{routedTo(l, host(sip[0]), active), routedTo(l, host(dns), l.Nodes...), pinnedTo(l, "sip", active)} {
					if err := check(); err != nil {
						t.Fatal(err)
					}
				}
			}

			for _, node := range l.Nodes {
				node.Speaker.Stop()
				undisturbed()
				node.Speaker.Start()
				waitMetric(l, node, `lb_controller_bgp_announced_prefixes{peer="router"} 3`)
				p.waitSessions(l, node)
				undisturbed()
			}
			l.Controller.Restart()
			l.WaitOurs()
			undisturbed()

			for name, stream := range streams {
				if report := stream.Stop(); report.Lost() != 0 || len(report.Pods) != 1 {
					t.Errorf("the %s stream: %+v", name, report)
				}
			}
			if _, err := call.Ask(); err != nil {
				t.Errorf("the TCP connection broke: %v", err)
			}
		})
	}
}

// The router keeps a restarting node's path for the whole restart time, which here outlasts the test's patience.
func TestANodeDiesWhileItRestarts(t *testing.T) {
	l := peering{router: lab.FRR, graceful: true, bfd: true}.start(t, "--restart-hold=5m")
	address, first := startSIP(l)

	first.Speaker.Stop()
	first.Unplug()
	waitMoved(l, address, first)
}

// Equal paths of nat have no MED, so only the restart time takes one away.
func TestWithNoRestartHoldTheRouterKeepsNoRoute(t *testing.T) {
	l := peering{router: lab.BIRD, graceful: true}.start(t, "--restart-hold=0")
	prefix := startDNS(l, "nat")

	l.Nodes[2].Speaker.Stop()
	l.Eventually(routedTo(l, prefix, l.Nodes[:2]...))
}

func TestKilledSpeakerLosesNoPacket(t *testing.T) {
	p := peering{router: lab.BIRD, graceful: true}
	l := p.start(t)
	address, active := startSIP(l)
	l.Outside.WaitAnswer(lab.UDP, address, rtpPort)
	stream := l.Outside.Stream(lab.UDP, address, rtpPort, 200)

	active.Speaker.Kill()
	active.Speaker.Start()
	p.waitSessions(l, active)
	if now := waitActive(l, "sip", address); now != active {
		t.Errorf("the address moved from %s to %s", active, now)
	}
	if report := stream.Stop(); report.Lost() != 0 || len(report.Pods) != 1 {
		t.Errorf("the stream: %+v", report)
	}
}
