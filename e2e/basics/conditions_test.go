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

// One Service meets each obstacle in turn, and each cure that its message names moves it on.
func TestEachObstacleHasItsOwnReason(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	blocked := func(service, condition, reason string, phrases ...string) {
		t.Helper()
		t.Logf("%s: %s", reason, l.WaitCondition(service, condition, false, reason, phrases...).Message)
		l.WaitCondition(service, "Ready", false, reason, phrases...)
	}
	const pool = "{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: small}, spec: {addresses: [%s]}}"
	const advertisement = "{apiVersion: lb-controller.dev/v1beta1, kind: %s, metadata: {name: all}, spec: {%s}}"

	l.Apply(sip("first", "", rtp))
	blocked("first", "Allocated", "NoPool", "IPAddressPool")
	l.Applyf(pool, "192.0.2.200/32")
	l.WaitCondition("first", "Allocated", true, "")

	l.Apply(sip("sip", "", rtp))
	pod := l.AddPod("sip-0", l.Nodes[0])
	blocked("sip", "Allocated", "PoolExhausted", "small")
	l.Applyf(pool, "192.0.2.200/31")

	blocked("sip", "Announced", "NoAdvertisement", "small", "L2Advertisement")
	l.Applyf(advertisement, "L2Advertisement", "nodeSelectors: [{matchLabels: {edge: 'true'}}]")

	blocked("sip", "Announced", "NoEligibleNode", "node-1")
	l.Nodes[2].Label("edge", "true")
	address := l.WaitReady("sip")[0]
	wantUnchanged(t, l.LAN, lab.UDP, address, "sip-0", 20000)

	pod.SetReady(false)
	blocked("sip", "Announced", "NoEndpoints", "pod")
	pod.SetReady(true)
	l.WaitReady("sip")
	wantUnchanged(t, l.LAN, lab.UDP, address, "sip-0", 20000)
}

// What a node said before the last pod left must not make the Service Ready when a pod is back.
// Frozen speakers stand for ones that hear the news later than the controller.
func TestReadyAfterAPodReturnsIsTheNodesWord(t *testing.T) {
	const service = `{apiVersion: v1, kind: Service,
  metadata: {name: %s, annotations: {lb-controller.dev/ports: %s, lb-controller.dev/sharing-key: k, lb-controller.dev/addresses: 192.0.2.210}},
  spec: {type: LoadBalancer, selector: {app: %[1]s}, ports: [{port: %[3]d, protocol: UDP}]}}`
	for name, shared := range map[string]bool{"alone": false, "beside a sharer": true} {
		t.Run(name, func(t *testing.T) {
			l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
			l.Apply(lab.Layer2)
			whileFrozen := func(do func()) {
				for _, node := range l.Nodes {
					node.Speaker.Freeze()
					defer node.Speaker.Thaw()
				}
				do()
			}
			pod := l.AddPod("sip-0", l.Nodes[0])
			l.Applyf(service, "sip", rtp, 5060)
			address := l.WaitReady("sip")[0]
			if shared {
				l.AddPod("turn-0", l.Nodes[0])
				l.Applyf(service, "turn", "49152-65535/udp", 3478)
				l.WaitReady("turn")
			}

			whileFrozen(func() {
				pod.SetReady(false)
				l.Consistently(500*time.Millisecond, func() error {
					if conditions := l.Service("sip").Status.Conditions; !meta.IsStatusConditionTrue(conditions, "Ready") {
						return fmt.Errorf("the status is ahead of the nodes:\n%s", lab.FormatConditions(conditions))
					}
					return nil
				})
			})
			l.WaitCondition("sip", "Ready", false, "NoEndpoints")

			whileFrozen(func() {
				pod.SetReady(true)
				l.WaitCondition("sip", "Ready", false, "Pending")
			})
			l.WaitReady("sip")
			wantUnchanged(t, l.LAN, lab.UDP, address, "sip-0", 20000)
		})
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
