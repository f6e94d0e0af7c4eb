package bgp_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// With BFD the router fails over first, by the standby paths alone, and the election must then agree.
// Without it the election is first, and its winner must beat the path that the dead node left behind.
func TestRouterAndElectionAgreeOnTheActiveNode(t *testing.T) {
	for _, p := range []peering{
		{router: lab.BIRD, bfd: true},
		{router: lab.FRR, internal: true, bfd: true},
		{router: lab.BIRD, internal: true},
		{router: lab.FRR},
	} {
		t.Run(p.String(), func(t *testing.T) {
			var slowGossip []string
			if p.bfd {
				slowGossip = []string{"--failover-time=3s"}
			}
			l := p.start(t, slowGossip...)
			addPodToEachNode(l)
			applyService(l, "sip", ranged, dualStack)
			addresses := l.WaitReady("sip")
			first := waitActive(l, "sip", addresses[0])
			for _, address := range addresses {
				l.Eventually(routedTo(l, host(address), first))
				if answer := l.Outside.WaitAnswer(lab.UDP, address, rtpPort); l.Pod(answer.Pod) == nil {
					t.Fatalf("answered by %+v", answer)
				}
			}

			first.Silence()
			var next *lab.Node
			l.Eventually(func() error {
				hops := l.Router.NextHops(addresses[0])
				if len(hops) > 1 {
					t.Fatalf("the router splits a ranged Service between %v", hops)
				}
				if len(hops) == 0 || hops[0] == first {
					return fmt.Errorf("the router sends it to %v", hops)
				}
				next = hops[0]
				return nil
			})
			l.Eventually(pinnedTo(l, "sip", next))
			l.Eventually(routedTo(l, host(addresses[1]), next))

			// A node that returns takes no call back.
			l.Heal()
			p.waitSessions(l, first)
			if active := waitActive(l, "sip", addresses[0]); active != next {
				t.Fatalf("%s took the address from %s", active, next)
			}
			l.Consistently(time.Second, routedTo(l, host(addresses[0]), next))
		})
	}
}

func TestTheActiveNodeLosesItsSession(t *testing.T) {
	l := peering{router: lab.BIRD}.start(t)
	address, first := startSIP(l)

	// Gossip sees nothing wrong, so the election has to follow the router.
	l.Router.Ask("disable node" + first.Name[len("node-"):])
	waitMoved(l, address, first)
	l.WaitReady("sip")
	l.Outside.WaitAnswer(lab.UDP, address, rtpPort)
}

// Nodes that lose each other but not the router must not have it split a ranged Service between them.
func TestPartition(t *testing.T) {
	// Three ways, two nodes become active in the same instant.
	for name, threeWays := range map[string]bool{"two ways": false, "three ways": true} {
		t.Run(name, func(t *testing.T) {
			l := peering{router: lab.BIRD}.start(t)
			address, first := startSIP(l)
			oneNode := func() error {
				if hops := l.Router.NextHops(address); len(hops) != 1 {
					return fmt.Errorf("the router sends it to %v:\n%s", hops, routerPaths(l, host(address)))
				}
				return nil
			}
			others := l.NodesExcept(first)
			l.Partition([]*lab.Node{first}, others)
			if threeWays {
				l.Partition(others[:1], others[1:])
			}
			l.Consistently(3*time.Second, oneNode)
			l.Heal()
			l.Consistently(2*time.Second, oneNode)
			waitActive(l, "sip", address)
			l.Outside.WaitAnswer(lab.UDP, address, rtpPort)
		})
	}
}

func TestFailoverWithoutTheAPIServer(t *testing.T) {
	l := peering{router: lab.BIRD}.start(t)
	address, first := startSIP(l)

	l.StopAPIServer()
	first.Unplug()
	l.Eventually(func() error {
		if hops := l.Router.NextHops(address); len(hops) != 1 || hops[0] == first {
			return fmt.Errorf("the router sends it to %v", hops)
		}
		return nil
	})
	l.Outside.WaitAnswer(lab.UDP, address, rtpPort)
}
