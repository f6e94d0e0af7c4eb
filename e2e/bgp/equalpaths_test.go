package bgp_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// BIRD takes a failure of BFD for a restart, and the restart time is far beyond what the lab waits for.
func TestEqualPathsLeaveADeadNodeWithGracefulBFD(t *testing.T) {
	l := peering{router: lab.BIRD, bfd: true, graceful: true}.start(t, "--restart-hold=5m")
	prefix := startDNS(l, "direct")

	l.Nodes[2].Silence()
	l.Eventually(routedTo(l, prefix, l.Nodes[:2]...))
}

// startDNS gives the prefix of a Service that has equal paths to every node.
func startDNS(l *lab.Lab, forwarding string) netip.Prefix {
	l.AddPod("media-0", l.Nodes[0])
	applyService(l, "dns", "annotations: {lb-controller.dev/forwarding: "+forwarding+"}", "")
	prefix := host(l.WaitReady("dns")[0])
	l.Eventually(routedTo(l, prefix, l.Nodes...))
	return prefix
}

// The hold time is 90 s, far beyond what the lab waits for.
func TestEqualPathsLeaveADeadNodeWithoutBFD(t *testing.T) {
	for _, p := range []peering{{router: lab.BIRD}, {router: lab.FRR, internal: true}} {
		t.Run(p.String(), func(t *testing.T) {
			l := p.start(t)
			prefix := startDNS(l, "direct")

			start := time.Now()
			l.Nodes[2].Silence()
			l.Eventually(routedTo(l, prefix, l.Nodes[:2]...))
			t.Logf("the router left the dead node after %v", time.Since(start))
			// Both sides must have counted the event, or their next MEDs differ.
			l.Eventually(func() error {
				if down := l.Nodes[2].SpeakerMetric(`lb_controller_gossip_peers{state="Down"}`); down != 2 {
					return fmt.Errorf("%s misses %v nodes", l.Nodes[2], down)
				}
				return nil
			})
			l.Heal()
			l.Eventually(routedTo(l, prefix, l.Nodes...))

			if p.internal {
				return
			}
			t.Log("a frozen speaker is left too, and then a second node")
			l.Nodes[1].Speaker.Freeze()
			defer l.Nodes[1].Speaker.Thaw()
			l.Eventually(routedTo(l, prefix, l.Nodes[0], l.Nodes[2]))
			// A second later each of the others lowers its MED again, and one of them is first.
			l.Consistently(2*time.Second, func() error {
				if got := l.Router.Routes()[prefix]; len(got) == 0 || slices.Contains(got, l.Nodes[1]) {
					return fmt.Errorf("the router sends %v to %v", prefix, got)
				}
				return nil
			})
			l.Eventually(routedTo(l, prefix, l.Nodes[0], l.Nodes[2]))
			l.Consistently(time.Second, routedTo(l, prefix, l.Nodes[0], l.Nodes[2]))
			l.Nodes[2].Silence()
			l.Eventually(routedTo(l, prefix, l.Nodes[0]))
		})
	}
}
