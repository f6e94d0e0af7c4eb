package lab

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// These tests run none of our daemons: they show that the lab's own instruments tell the truth.

func TestMain(m *testing.M) { Main(m) }

const nodePortService = `
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  ipFamilyPolicy: RequireDualStack
  selector: {app: web}
  ports:
  - {name: tcp, port: 80, targetPort: http, nodePort: 30080}
  - {name: udp, port: 80, targetPort: 8053, nodePort: 30080, protocol: UDP}
`

func TestClusterCarriesPackets(t *testing.T) {
	for proxy, router := range map[ProxyMode]RouterKind{NFTables: BIRD, IPTables: FRR} {
		t.Run(string(proxy), func(t *testing.T) {
			l := Start(t, Options{Manual: true, Proxy: proxy, Router: router})
			l.Apply(nodePortService)
			pod := l.StartPod(PodSpec{Name: "web-0", Node: l.Nodes[1], Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: 8080}}})
			pod.WaitEndpoint("web")
			entry := l.Nodes[0]
			for _, address := range []netip.Addr{entry.V4, entry.V6} {
				for protocol, port := range map[Protocol]uint16{TCP: 8080, UDP: 8053} {
					answer := l.Outside.From(7).Padded(3000).WaitAnswer(protocol, address, 30080)
					if answer.Pod != "web-0" || answer.Port != port || answer.Source.Addr() != entry.AddrFor(address) {
						t.Errorf("%s to %s: %+v", protocol, address, answer)
					}
					if _, err := l.LAN.Probe(protocol, address, 30081); !Refused(err) {
						t.Errorf("a closed port: %v", err)
					}
				}
			}
			pod.Remove()
			l.LAN.WaitNoAnswer(UDP, entry.V4, 30080)
			if routes := l.Router.Routes(); len(routes) != 0 {
				t.Errorf("routes with no speaker: %v", routes)
			}
		})
	}
}

func TestFaults(t *testing.T) {
	l := Start(t, Options{Manual: true, Proxy: NoProxy})
	a, b := l.Nodes[0], l.Nodes[1]
	pod := l.AddPod("web", b)
	l.StartPod(PodSpec{Name: "host", Node: a, HostNetwork: true, Ports: []corev1.ContainerPort{{ContainerPort: 53, Protocol: "UDP"}}})
	for _, address := range []netip.Addr{a.V4, a.V6} {
		if got := l.WaitAnswerer(address); got != a {
			t.Errorf("%s answers for %s", got, address)
		}
		if got := pod.FromPort(4000).Answers(UDP, address, 53).Source; got.Addr() != b.AddrFor(address) {
			t.Errorf("the pod's packet left from %s; want it masqueraded", got)
		}
	}

	stream := a.Stream(UDP, pod.V4, 9, 200)
	waitAnswers := func() {
		before := stream.Report().Answered
		l.Eventually(func() error {
			if report := stream.Report(); report.Answered < before+5 {
				return fmt.Errorf("the stream stalls: %+v", report)
			}
			return nil
		})
	}
	waitAnswers()
	l.Partition([]*Node{a}, []*Node{b})
	a.NoAnswer(TCP, pod.V6, 9)
	l.Nodes[2].Answers(TCP, pod.V6, 9)
	l.Heal()
	waitAnswers()
	if report := stream.Stop(); report.Lost() == 0 || report.LongestGap < probeTimeout {
		t.Errorf("the stream missed the partition: %+v", report)
	}

	a.Unplug()
	if nodes := l.Answerers(a.V4); len(nodes) != 0 {
		t.Errorf("%v answer with the cable out", nodes)
	}
	a.Plug()
	l.LAN.WaitAnswer(UDP, a.V6, 53)
}

func TestWritesAreCountedByComponent(t *testing.T) {
	l := Start(t, Options{Manual: true, Proxy: NoProxy, Nodes: 1})
	l.StopAPIServer()
	l.StartAPIServer()
	writes := l.RecordWrites()
	l.Kubectl("label", "node", "node-1", "by=admin")
	l.Kubectl("label", "node", "node-1", "also=other", "--kubeconfig", l.Kubeconfig("other"))
	l.Eventually(func() error {
		if got := writes(); len(got) != 1 || len(got.By("other").To("nodes")) != 1 || len(got.Except("nodes")) != 0 {
			return fmt.Errorf("writes: %v", got)
		}
		return nil
	})
}
