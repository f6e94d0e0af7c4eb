package forwarding

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestSettingsThatCannotWorkChangeNothing(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	pod := l.AddPod("sip-0", l.Nodes[0])
	const good = "ports=20000-20099/udp"
	l.Apply(balancer("sip", good))
	vip := l.WaitReady("sip")[0]
	listeners := func() string { return pod.Node.Rules("set spans") }
	before := listeners()
	if !strings.Contains(before, "20000-20099") {
		t.Fatalf("the ranges in the kernel are %q", before)
	}

	for _, c := range []struct{ manifest, reason, phrase string }{
		{balancer("sip", "ports=20000-20199/udp", "ecmp=true", "forwarding=nat"), "InvalidAnnotation", "direct"},
		{balancer("sip", "ports=20000-20199/udp", "ports-per-pod=500"), "InvalidAnnotation", "ports-per-pod"},
		{balancer("sip", "ports=20000-20199/udp", "egress=true", "forwarding=nat"), "InvalidAnnotation", "egress"},
	} {
		l.Apply(c.manifest)
		l.WaitCondition("sip", "Accepted", false, c.reason, c.phrase)
		l.Eventually(func() error {
			if now := listeners(); now != before {
				return fmt.Errorf("the rules went from %s to %s for\n%s", before, now, c.manifest)
			}
			return nil
		})
		l.LAN.Answers(lab.UDP, vip, 20099)
		l.Apply(balancer("sip", good))
		l.WaitCondition("sip", "Accepted", true, "")
	}
}

func TestAllNeverReachesAHostNetworkPod(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	l.StartPod(lab.PodSpec{Name: "vm", HostNetwork: true, Ports: []corev1.ContainerPort{{ContainerPort: 22}, {ContainerPort: 20000}}})
	l.Apply(balancer("vm", "ports=20000-20099/tcp"))
	vip := l.WaitReady("vm")[0]
	l.Apply(balancer("vm", "ports=all"))
	l.WaitCondition("vm", "Accepted", false, "", "hostNetwork")
	l.LAN.Answers(lab.TCP, vip, 20000)
	l.LAN.NoAnswer(lab.TCP, vip, 22)
}

func TestPodBeyondTheLastSliceIsReported(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	for i, node := range l.Nodes {
		l.AddPod(fmt.Sprint("turn-", i), node)
	}
	l.Apply(balancer("turn", "ports=50000-50199/udp", "ports-per-pod=100", "forwarding=direct"))
	vip := l.WaitReady("turn")[0]
	l.WaitCondition("turn", "Degraded", true, "PodBeyondLastSlice", "turn-2")
	for port, pod := range map[uint16]string{50099: "turn-0", 50100: "turn-1"} {
		if a := l.Outside.WaitAnswer(lab.UDP, vip, port); a.Pod != pod {
			t.Errorf("port %d reached %s, want %s", port, a.Pod, pod)
		}
	}
}

func TestSourceRangesFollowTheServiceWhileAnEditIsRejected(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	l.AddPod("sip-0", l.Nodes[0])
	l.Apply(balancer("sip", "ports=16384-32767/udp"))
	vips := l.WaitReady("sip")
	l.Annotate("sip", "lb-controller.dev/ports", "16384:32767")
	l.WaitCondition("sip", "Accepted", false, "InvalidAnnotation")
	l.Patch("services", "sip", fmt.Sprintf(`{spec: {loadBalancerSourceRanges: [%q, %q]}}`, lab.LANNet.V4, lab.LANNet.V6))
	for _, vip := range vips {
		l.Outside.WaitNoAnswer(lab.UDP, vip, 5060, 20000)
		l.LAN.Answers(lab.UDP, vip, 20000)
	}
}
