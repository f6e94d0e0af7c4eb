package identity

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// envOf gives a variable of `status -o env`, as the pod's init container would get it.
func envOf(t *testing.T, l *lab.Lab, service, pod, variable string) string {
	t.Helper()
	out, err := l.CLI("status", "default/"+service, "-o", "env", "--wait", "--timeout=30s", "--pod", pod)
	_, rest, found := strings.Cut("\n"+out, "\n"+variable+"=")
	if err != nil || !found {
		t.Fatalf("%s of %s: %v\n%s", variable, pod, err, out)
	}
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

func TestMediaServersHaveTheirOwnPorts(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	applyExamples(l, "layer2", "livekit", "jitsi")
	var bridges []*lab.Pod
	for ordinal, node := range l.Nodes {
		l.AddPod(fmt.Sprint("livekit-", ordinal), node)
		bridges = append(bridges, l.AddPod(fmt.Sprint("jitsi-", ordinal), node))
	}
	allocated(l, "livekit", 2)
	allocated(l, "jitsi", 2)
	partner := l.LAN
	partner.AnswerProbes()
	for _, mode := range []string{"direct", "nat"} {
		for _, service := range []string{"livekit", "jitsi"} {
			l.Eventually(func() error {
				if lb := l.LoadBalancer(service); string(lb.Spec.Forwarding) != mode || lb.Status.ProgrammedGeneration != lb.Generation {
					return fmt.Errorf("%s is not served in %s yet", service, mode)
				}
				return nil
			})
		}
		liveKit, jitsi := l.WaitReady("livekit"), l.WaitReady("jitsi")
		for family := range 2 {
			for ordinal := range uint16(3) {
				reaches := func(protocol lab.Protocol, address netip.Addr, port uint16, service string, podPort uint16) {
					t.Helper()
					got := l.Outside.WaitAnswer(protocol, address, port)
					if got.Pod != fmt.Sprint(service, "-", ordinal) || got.Port != podPort {
						t.Errorf("in %s, %s %s reached %+v", mode, protocol, netip.AddrPortFrom(address, port), got)
					}
				}
				reaches(lab.TCP, liveKit[family], 7881+ordinal, "livekit", 7881+ordinal)
				reaches(lab.UDP, liveKit[family], 50000+1000*ordinal, "livekit", 50000+1000*ordinal)
				reaches(lab.UDP, liveKit[family], 50999+1000*ordinal, "livekit", 50999+1000*ordinal)
				reaches(lab.UDP, jitsi[family], 10000+ordinal, "jitsi", 10000)
				if mode != "direct" {
					continue
				}
				want := netip.AddrPortFrom(jitsi[family], 10000+ordinal)
				if got := bridges[ordinal].FromPort(10000).Answers(lab.UDP, partner.AddrFor(want.Addr()), 7000).Source; got != want {
					t.Errorf("what jitsi-%d sent first came from %s; want %s", ordinal, got, want)
				}
			}
			l.Outside.WaitAnswer(lab.TCP, liveKit[family], 7880)
			l.Outside.NoAnswer(lab.UDP, jitsi[family], 10003, 10010)
		}
		l.Annotate("livekit", "lb-controller.dev/forwarding", "nat")
		l.Annotate("jitsi", "lb-controller.dev/forwarding", "nat")
	}
	if got := envOf(t, l, "jitsi", "jitsi-2", "LB_PORT_10000_UDP"); got != "10002" {
		t.Errorf("jitsi-2 is told of port %s", got)
	}
}

func TestAddressStaysWithItsOrdinal(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	l.Apply(lab.BGP)
	partner := l.Outside
	partner.AnswerProbes()
	expose(l, "game", `~address-per-pod: "true", ~pool: lan`, "ports: [{port: 7777, protocol: UDP}]")
	expose(l, "relay", `~address-per-pod: "2", ~pool: routed, ~egress: "true"`, "ports: [{port: 25}]")
	relay := allocated(l, "relay", 4)
	l.WaitCondition("relay", "Programmed", true, "")
	for ordinal, node := range l.Nodes {
		l.AddPod(fmt.Sprint("game-", ordinal), node)
	}
	for ordinal := range 2 {
		pod, own := l.AddPod(fmt.Sprint("relay-", ordinal), l.Nodes[2]), relay[2*ordinal:][:2]
		waitSendsFrom(t, pod, partner, own)
		waitReaches(t, partner, lab.TCP, own[0], 25, pod.Name, 25)
		waitReaches(t, partner, lab.TCP, own[1], 25, pod.Name, 25)
	}

	game := allocated(l, "game", 6)
	inside := l.AddPod("inside", l.Nodes[0])
	check := func() {
		t.Helper()
		if got := l.WaitReady("game"); !slices.Equal(got, game) {
			t.Fatalf("the addresses were %v, and are %v", game, got)
		}
		for i, address := range game {
			pod := fmt.Sprint("game-", i/2)
			waitReaches(t, l.LAN, lab.UDP, address, 7777, pod, 7777)
			if got := inside.WaitAnswer(lab.UDP, address, 7777).Pod; got != pod {
				t.Errorf("from inside, %s reached %s", address, got)
			}
		}
	}
	check()
	if got, want := envOf(t, l, "game", "game-1", "LB_ADDRESSES"), fmt.Sprint(game[2], ",", game[3]); got != want {
		t.Errorf("game-1 is told of %s; want %s", got, want)
	}

	t.Log("The pods scale down, the controller restarts, another Service comes, and the pods return on other nodes.")
	l.Pod("game-1").Remove()
	l.Pod("game-2").Remove()
	l.LAN.WaitNoAnswer(lab.UDP, game[4], 7777)
	l.Controller.Restart()
	expose(l, "other", "~pool: lan", "ports: [{port: 80}]")
	if got := allocated(l, "other", 2); slices.Contains(game, got[0]) || slices.Contains(game, got[1]) {
		t.Errorf("another Service got %v", got)
	}
	l.WaitReady("game")
	l.AddPod("game-2", l.Nodes[0])
	l.AddPod("game-1", l.Nodes[2])
	check()
}

func TestPodOnNodeAddressesIsToldItsOwnNodes(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(`{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: nodes}, spec: {nodeAddresses: {}}}`)
	expose(l, "rtp", "~pool: nodes, ~ports: 10000-10099/udp", "externalTrafficPolicy: Local, ports: [{port: 5060}]")
	for ordinal, node := range l.Nodes[1:] {
		pod := l.StartPod(lab.PodSpec{Name: fmt.Sprint("rtp-", ordinal), Node: node, NotReady: true})
		told := []string{envOf(t, l, "rtp", pod.Name, "LB_ADDRESS"), envOf(t, l, "rtp", pod.Name, "LB_ADDRESS_IPV6")}
		pod.SetReady(true)
		for _, address := range told {
			waitReaches(t, l.LAN, lab.UDP, netip.MustParseAddr(address), 10000, pod.Name, 10000)
		}
	}
}
