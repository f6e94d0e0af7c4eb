package direct

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

var release = flag.String("release", "", "the lb-controller `binary` of the last release")

func TestAffinity(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	cases := []struct {
		name, spec  string
		annotations []string
		pods        int
	}{
		{"ingress", "", nil, 3},
		{"ranged", "", []string{rtp}, 1},
		{"sticky", "sessionAffinity: ClientIP", nil, 1},
		{"by-client", "", []string{"affinity: client"}, 1},
		{"by-flow", "", []string{"ports: 40000-40100/udp", "affinity: flow"}, 3},
	}
	for i, c := range cases {
		l.Apply(service(c.name, 1000+i, c.spec, c.annotations...))
	}
	addPods(l, nil, l.Nodes...)
	for i, c := range cases {
		for _, address := range l.WaitReady(c.name) {
			used := map[string]bool{}
			for range 48 {
				used[l.Outside.Answers(lab.TCP, address, uint16(1000+i)).Pod] = true
			}
			if mode := l.LoadBalancer(c.name).Spec.Forwarding; len(used) != c.pods || mode != v1beta1.ForwardingDirect {
				t.Errorf("%s is %s, and one client of %s reached %v; want direct and %d pods", c.name, mode, address, used, c.pods)
			}
		}
	}
}

func TestTwoPortsWithOneTargetPortFromOneClientPort(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: dns, annotations: {lb-controller.dev/forwarding: direct}}, spec: {
		type: LoadBalancer, ipFamilyPolicy: PreferDualStack, selector: {app: app},
		ports: [{name: a, port: 53, protocol: UDP}, {name: b, port: 5353, targetPort: 53, protocol: UDP}]}}`)
	addPods(l, nil, l.Nodes[0])
	addresses := l.WaitReady("dns")
	for _, node := range l.Nodes[:2] {
		onlyFrom(l, node, addresses...)
		for _, address := range addresses {
			// The socket is connected, so it takes an answer only from the port that it asked.
			for _, port := range []uint16{53, 5353, 53, 5353} {
				if a := l.Outside.FromPort(4000).Answers(lab.UDP, address, port); a.Port != 53 || a.Source.Addr() != l.Outside.AddrFor(address) {
					t.Errorf("port %d of %s, through %s: %+v", port, address, node, a)
				}
			}
		}
	}
}

func TestNodesThatCannotLoadTheProgramsStillServe(t *testing.T) {
	l := lab.Start(t, lab.Options{Manual: true, Programs: []string{"setpriv"}})
	for _, node := range l.Nodes[:2] {
		speaker := node.Speaker
		speaker.Program, speaker.Args = "setpriv", slices.Concat([]string{"--bounding-set=-bpf,-sys_admin,-perfmon", speaker.Program}, speaker.Args)
	}
	l.Controller.Start()
	l.Nodes[0].Speaker.Start()
	l.Nodes[1].Speaker.Start()
	l.Apply(lab.Layer2)
	l.Apply(service("sip", 5060, "", rtp))
	l.Apply(service("nat", 53, "", "forwarding: nat"))
	l.Apply(service("proxy", 443, "", "forwarding: proxy"))
	pod := l.AddPod("app-0", l.Nodes[0])
	answers := func(entry *lab.Node) {
		t.Helper()
		for name, port := range map[string]uint16{"sip": 5060, "nat": 53, "proxy": 443} {
			addresses := l.WaitReady(name)
			onlyFrom(l, entry, addresses...)
			for _, address := range addresses {
				l.Outside.WaitAnswer(lab.TCP, address, port)
				if a := l.Outside.Answers(lab.UDP, address, port); a.Pod != pod.Name {
					t.Errorf("%s through %s: %+v", name, entry, a)
				}
			}
		}
	}
	answers(l.Nodes[0])
	answers(l.Nodes[1])

	// One that can load them, in front of a pod's node that cannot.
	l.Nodes[2].Speaker.Start()
	answers(l.Nodes[2])
}

func TestWithNoBPFFSTheSpeakerWorksAndWarns(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy, NoBPFFS: true})
	l.Apply(lab.Layer2)
	l.Apply(service("sip", 5060, "", rtp))
	addPods(l, nil, l.Nodes[0])
	sip := l.WaitReady("sip")
	onlyFrom(l, l.Nodes[1], sip...)
	dial(t, l, sip, 5060, 0, 0)
	if log := l.Nodes[0].Speaker.Log(); !strings.Contains(log, "bpffs") {
		t.Errorf("the speaker does not warn:\n%s", log)
	}
	for _, node := range l.Nodes {
		node.Speaker.Restart()
	}
	l.WaitOurs()
	l.Outside.WaitAnswer(lab.TCP, sip[0], 5060)
	dial(t, l, sip, 5060, 1, 1)
}

func TestUpgradeCutsNoNATOrProxyConnection(t *testing.T) {
	if *release == "" {
		t.Skip("needs the last release's binary: run 'make test-upgrade RELEASE=file'")
	}
	l := lab.Start(t, lab.Options{Manual: true})
	processes := []*lab.Process{l.Controller}
	for _, node := range l.Nodes {
		processes = append(processes, node.Speaker)
	}
	for _, p := range processes {
		p.Program = *release
	}
	l.StartOurs()
	l.Apply(lab.Layer2)
	l.Apply(service("sip", 5060, "", rtp))
	l.Apply(service("proxy", 443, "", "forwarding: proxy"))
	l.Apply(service("direct", 53, "", "forwarding: direct"))
	addPods(l, nil, l.Nodes...)
	var all calls
	for name, port := range map[string]uint16{"sip": 5060, "proxy": 443} {
		for _, address := range l.WaitReady(name) {
			for i := range 8 {
				c := call{client: l.Outside.From(i)}
				c.client.WaitAnswer(lab.TCP, address, port)
				c.Flow = c.client.Dial([]lab.Protocol{lab.TCP, lab.UDP}[i%2], address, port)
				c.first, _ = c.Ask() // The check fails on a zero answer.
				all = append(all, c)
			}
		}
	}
	direct := l.WaitReady("direct")

	for _, p := range processes {
		p.Program = lab.Binary()
		p.Restart()
		l.WaitOurs()
		all.check(t, "the upgrade of "+p.Name)
		for i := range 8 {
			l.Outside.From(i).WaitAnswer(lab.TCP, direct[0], 53)
		}
	}
	dial(t, l, direct, 53, 0, 15)
	l.Annotate("sip", v1beta1.AnnotationPorts, "16384-40000/udp")
	l.Outside.WaitAnswer(lab.UDP, l.Addresses("sip")[0], 40000)
	if mode := l.LoadBalancer("sip").Spec.Forwarding; mode != v1beta1.ForwardingNAT {
		t.Errorf("the Service that had nat by default now has %s", mode)
	}
	all.check(t, "an edit")
}
