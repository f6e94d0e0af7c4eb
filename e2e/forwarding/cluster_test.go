package forwarding

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestOldNodeGivesUpTheSourceAfterALabelEdit(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	pods := map[*lab.Node]*lab.Pod{l.Nodes[0]: l.AddPod("sip-0", l.Nodes[0]), l.Nodes[1]: l.AddPod("sip-1", l.Nodes[1])}
	l.Apply(balancer("sip", "ports=16384-32767/udp", "forwarding=nat"))
	vip := l.WaitReady("sip")[0]
	old, captured, port := l.WaitAnswerer(vip), l.Outside.CaptureUDP(), uint16(20000)
	sendsFrom := func(want netip.Addr) {
		l.Eventually(func() error {
			port++
			_, _ = pods[old].FromPort(port).Probe(lab.UDP, l.Outside.V4, port) // Nobody answers.
			if !slices.ContainsFunc(captured(), func(d lab.Datagram) bool { return d.To.Port() == port && d.From.Addr() == want }) {
				return fmt.Errorf("the pod on %s does not send from %s", old, want)
			}
			return nil
		})
	}
	sendsFrom(vip)

	l.Patch("services", "sip", "{metadata: {labels: {edited: once}}}")
	l.Eventually(func() error {
		if lb := l.LoadBalancer("sip"); lb.Spec.Service.Labels["edited"] == "" || lb.Status.ProgrammedGeneration != lb.Generation {
			return fmt.Errorf("%s has not seen the edit", old)
		}
		return nil
	})
	old.Label(corev1.LabelNodeExcludeBalancers, "true")
	l.WaitAnswerer(vip, old)
	sendsFrom(old.V4)
}

func TestTrafficDistribution(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	for i, node := range l.Nodes {
		node.Label(corev1.LabelTopologyZone, fmt.Sprint("zone-", i))
		l.AddPod(fmt.Sprint("dns-", i), node)
	}
	l.Apply(balancer("dns") + "  trafficDistribution: PreferClose\n")
	for _, vip := range l.WaitReady("dns") {
		entry := l.WaitAnswerer(vip)
		entry.WaitPods(l.Pod("dns-0"), l.Pod("dns-1"))
		l.Eventually(func() error {
			for i := range 20 {
				if pod := l.Pod(l.Outside.From(i).Answers(lab.UDP, vip, 5060).Pod); pod.Node != entry {
					return fmt.Errorf("%s sent a flow to %s, in another zone", entry, pod.Name)
				}
			}
			return nil
		})
	}
}

func TestKubeRouterIsKeptFromNodeAddresses(t *testing.T) {
	const skip = "kube-router.io/service.skiplbips"
	l := lab.Start(t, lab.Options{Nodes: 1, Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	l.Apply("{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: edge}, spec: {nodeAddresses: {type: InternalIP}}}")
	l.AddPod("web", l.Nodes[0])
	versions, err := l.Kube.CoreV1().Services("default").Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=web", ResourceVersion: "0"})
	must(t, err)
	defer versions.Stop()
	// follow checks every version of the Service, up to the one that is wanted.
	follow := func(wantOnNode bool) {
		for deadline := time.After(lab.Patience); ; {
			select {
			case <-deadline:
				t.Fatalf("the Service is %+v", l.Service("web"))
			case event := <-versions.ResultChan():
				s, ok := event.Object.(*corev1.Service)
				if !ok {
					t.Fatalf("the watch gave %+v", event)
				}
				_, skipped := s.Annotations[skip]
				onNode := slices.ContainsFunc(s.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) bool { return i.IP == l.Nodes[0].V4.String() })
				if onNode && !skipped {
					t.Fatal("the status has a node's address, and kube-router is not told to skip it")
				}
				if onNode == wantOnNode && skipped == wantOnNode {
					return
				}
			}
		}
	}
	l.Apply(balancer("web", "pool=edge"))
	follow(true)
	l.Apply(balancer("web", "pool=lan"))
	follow(false)
}
