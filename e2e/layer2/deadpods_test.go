package layer2

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

const clients = 16

// podsOf asks from each client on a new flow, and gives the pod that answered.
func podsOf(l *lab.Lab, vip netip.Addr, port uint16) (pods [clients]string, err error) {
	for i := range pods {
		answer, err := l.LAN.From(i).Probe(lab.UDP, vip, port)
		if err != nil {
			return pods, fmt.Errorf("client %d: %w", i, err)
		}
		pods[i] = answer.Pod
	}
	return pods, nil
}

// The lab has no node controller, so the EndpointSlices keep a dead node's pods for good.
func TestADeadNodesPodsGetNoClients(t *testing.T) {
	for _, mode := range []string{"nat", "direct"} {
		t.Run(mode, func(t *testing.T) {
			l := start(t, "--restart-hold=1s")
			advertise(l, "nodeSelectors: [{matchLabels: {kubernetes.io/hostname: node-1}}]")
			applyService(l, "sip", 5060, ranged+", lb-controller.dev/forwarding: "+mode)
			entry, victim := l.Nodes[0], l.Nodes[2]
			pods := []*lab.Pod{l.AddPod("sip-1", l.Nodes[1]), l.AddPod("sip-2", victim)}
			vip := l.WaitReady("sip")[0]
			// A client that comes before the second pod is known keeps the first.
			l.Eventually(func() error {
				if members := entry.Members("members"); members[pods[0].V4] == 0 || members[pods[1].V4] == 0 {
					return fmt.Errorf("%s has the pods %v", entry, members)
				}
				return answeredBy(l, vip, entry)()
			})
			var before [clients]string
			client := -1
			l.Eventually(func() (err error) { before, err = podsOf(l, vip, rtpPort); return err })
			for i, pod := range before {
				if pod == "sip-2" {
					client = i
				}
			}
			if client < 0 {
				t.Fatalf("no client has sip-2: %v", before)
			}
			call := l.LAN.From(client).Dial(lab.TCP, vip, 5060)
			mustAsk(t, call, "sip-2")

			t.Log("a node that only lacks its speaker keeps its clients")
			victim.Speaker.Stop()
			l.Eventually(peersAre("Down", 1, entry))
			if now, err := podsOf(l, vip, rtpPort); err != nil || now != before {
				t.Errorf("the clients had %v, and now have %v, %v", before, now, err)
			}
			victim.Speaker.Start()
			l.Eventually(peersAre("Up", 2, l.Nodes...))

			t.Log("a dead one loses them, with no API server")
			l.Controller.MayExit = true // It has lost its Lease.
			l.StopAPIServer()
			stream := l.LAN.From(client).Stream(lab.UDP, vip, rtpPort, 200)
			answeredByPod := func(pod string) func() error {
				return func() error {
					if last := stream.Report().Last; last.Pod != pod {
						return fmt.Errorf("the stream's last answer is %+v, want %s", last, pod)
					}
					return nil
				}
			}
			l.Eventually(answeredByPod("sip-2"))
			victim.Silence()
			l.Eventually(answeredByPod("sip-1"))
			t.Logf("the stream was silent for %v", stream.Stop().LongestGap)
			if _, err := podsOf(l, vip, rtpPort); err != nil {
				t.Error(err)
			}

			t.Log("one that was wrongly taken for dead has lost no connection")
			l.Heal()
			l.Eventually(peersAre("Up", 2, l.Nodes...))
			mustAsk(t, call, "sip-2")

			t.Log("and a node that hears no other still tries all pods")
			for _, match := range []string{"meta l4proto { udp, tcp } th dport 7956", "meta l4proto icmp"} {
				l.Drop(match)
			}
			l.Eventually(peersAre("Down", 2, entry))
			if _, err := podsOf(l, vip, rtpPort); err != nil {
				t.Error(err)
			}
			mustAsk(t, call, "sip-2")
		})
	}
}
