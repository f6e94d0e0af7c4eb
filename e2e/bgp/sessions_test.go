package bgp_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestPasswordFromASecretThatChanges(t *testing.T) {
	p := peering{router: lab.BIRD}
	l := p.start(t)
	l.AddPod("media-0", l.Nodes[0])
	applyService(l, "dns", "", "")
	address := l.WaitReady("dns")[0]
	setPassword := func(password string) {
		l.Applyf(`{apiVersion: v1, kind: Secret, type: kubernetes.io/basic-auth, metadata: {name: md5, namespace: %s}, stringData: {password: %s}}`, lab.Namespace, password)
	}

	p.password = "second-secret"
	p.configureRouter(l)
	setPassword("first-secret")
	// The router sees localASN in place of myASN.
	l.Patch("bgppeers", "router", `{spec: {passwordSecret: {name: md5}, myASN: 65000, localASN: 64513, peerASN: null, dynamicASN: external}}`)
	waitReported(l, "Connecting", "password")
	l.WaitCondition("dns", "Announced", false, "SessionDown", "router")

	// A session that keeps failing for one reason is no cause to write.
	writes := l.RecordWrites()
	l.Consistently(3*time.Second, routedTo(l, host(address)))
	if extra := writes().By("speaker").To("speakers"); len(extra) > len(l.Nodes) {
		t.Errorf("the speakers wrote %v", extra)
	}

	setPassword("second-secret")
	waitReported(l, v1beta1.SessionEstablished, "")
	l.WaitReady("dns")
	l.Eventually(routedTo(l, host(address), l.Nodes...))
	for _, node := range l.Nodes {
		if log := node.Speaker.Log(); strings.Contains(log, "-secret") {
			t.Errorf("%s logs a password:\n%s", node, log)
		}
	}
}

// The hold time is longer than the lab's patience, so only BFD can pass this.
func TestBFDDropsADeadNodeAndADeadRouter(t *testing.T) {
	for _, kind := range []lab.RouterKind{lab.BIRD, lab.FRR} {
		t.Run(string(kind), func(t *testing.T) {
			p := peering{router: kind, bfd: true}
			l := p.start(t)
			l.AddPod("media-0", l.Nodes[0])
			applyService(l, "dns", "", "")
			address := l.WaitReady("dns")[0]
			l.Eventually(routedTo(l, host(address), l.Nodes...))

			l.Router.Silence()
			waitReported(l, "Connecting", "")
			l.WaitCondition("dns", "Announced", false, "SessionDown")
			l.Heal()
			p.waitSessions(l, l.Nodes...)
			l.WaitReady("dns")
			l.Eventually(routedTo(l, host(address), l.Nodes...))

			l.Nodes[2].Silence()
			l.Eventually(routedTo(l, host(address), l.Nodes[:2]...))
			l.Outside.WaitAnswer(lab.UDP, address, 5060)
		})
	}
}
