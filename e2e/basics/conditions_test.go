package basics

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestKubectlWaitReturnsOnlyOncePacketsPass(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	l.AddPod("sip-0", l.Nodes[1])
	for _, node := range l.Nodes {
		node.Speaker.Freeze()
	}
	l.Apply(sip("sip", "lan", rtp))
	l.WaitCondition("sip", "Allocated", true, "")
	if out, err := l.TryKubectl("wait", "--for=condition=Ready", "--timeout=1s", "service/sip"); err == nil {
		t.Fatalf("Ready while no node can have its rules: %s", out)
	}
	for _, node := range l.Nodes {
		node.Speaker.Thaw()
	}
	l.Kubectl("wait", "--for=condition=Ready", "--timeout=45s", "service/sip")
	for _, address := range l.Addresses("sip") {
		wantUnchanged(t, l.LAN, lab.UDP, address, "sip-0", 32767)
	}
}

// The probe leaves as the watch event arrives, with no retry, so Ready cannot be early unseen.
func TestFirstPacketAfterReadyIsAnswered(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	for i := range 10 {
		name := fmt.Sprint("sip", i)
		l.AddPod(name, l.Nodes[i%len(l.Nodes)])
		ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
		defer cancel()
		events, err := l.Kube.CoreV1().Services("default").Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"})
		if err != nil {
			t.Fatal(err)
		}
		l.Apply(sip(name, "lan", rtp))
		for {
			service, ok := (<-events.ResultChan()).Object.(*corev1.Service)
			if !ok {
				t.Fatalf("%s did not become Ready", name)
			}
			if meta.IsStatusConditionTrue(service.Status.Conditions, "Ready") {
				wantUnchanged(t, l.LAN, lab.UDP, netip.MustParseAddr(service.Status.LoadBalancer.Ingress[i%2].IP), name, 20000)
				break
			}
		}
	}
}

func TestDeadSessionIsReported(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.BGP)
	l.AddPod("sip-0", l.Nodes[0])
	l.Apply(sip("sip", "routed", rtp))
	address := l.WaitReady("sip")[0]

	l.Router.Kill()
	t.Log(l.WaitCondition("sip", "Announced", false, "SessionDown", "router").Message)
	l.WaitCondition("sip", "Ready", false, "SessionDown")

	l.Router.Start()
	l.WaitReady("sip")
	l.Outside.WaitAnswer(lab.UDP, address, 20000)
}

func TestTooManyEntriesAreRefused(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	l.AddPod("most-0", l.Nodes[0])
	entries := make([]string, 1025)
	for i := range entries {
		entries[i] = fmt.Sprintf("%d/udp", 10000+2*i)
	}

	l.Apply(sip("over", "lan", strings.Join(entries, ",")))
	message := l.WaitCondition("over", "Accepted", false, "InvalidAnnotation").Message
	if !strings.Contains(strings.ReplaceAll(message, ",", ""), "1024") {
		t.Errorf("the refusal does not name the limit: %s", message)
	}
	l.Consistently(300*time.Millisecond, func() error {
		if addresses := l.Addresses("over"); len(addresses) > 0 {
			return fmt.Errorf("the refused Service holds %v", addresses)
		}
		return nil
	})

	l.Apply(sip("most", "lan", strings.Join(entries[:1024], ",")))
	for _, address := range waitDualStack(t, l, "most") {
		wantUnchanged(t, l.LAN, lab.UDP, address, "most-0", 10000, 11000, 12046)
		l.LAN.NoAnswer(lab.UDP, address, 10001, 12048)
	}
}
