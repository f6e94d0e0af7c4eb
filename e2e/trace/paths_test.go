package trace

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestOtherPaths(t *testing.T) {
	c := start(t, lab.Options{Proxy: lab.NoProxy})
	c.forbidLeaks()
	far := c.Nodes[1]
	c.Apply(strings.Replace(lab.BGP, "spec: {addresses:", "spec: {autoAssign: false, addresses:", 1))
	c.Apply(`{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: nodes}, spec: {autoAssign: false, nodeAddresses: {type: InternalIP}}}`)
	c.Patch("l2advertisements", "lan", "{spec: {ipAddressPools: [lan]}}")
	for _, name := range []string{"direct-routed", "nat-nodes", "nat-far", "direct-far", "proxy-unseen"} {
		c.serve(name, lab.PodSpec{Node: far})
	}
	// An eBPF proxy leaves no sign in netfilter, and nor does a cluster with none. Ready cannot wait for either.
	for name := range c.pods {
		c.WaitReady(name)
	}
	expect := func(service, step, phrase string, more ...string) {
		t.Helper()
		if r, last := c.trace(service, c.Outside.V4, lab.TCP, more...); last.Name != step || r.GotThrough != (step == "answer") || !strings.Contains(r.String(), phrase) {
			t.Errorf("want %q, and to end at %q; got\n%s", phrase, step, r)
		}
	}
	expect("proxy-unseen", "entry node", "kube-proxy")
	expect("nat-nodes", "answer", "entered at node-1, and reached nat-nodes on node-2", "--node", "node-1")
	expect("direct-routed", "answer", "by BGP", "--node", "node-1")

	// Only now, since it takes the port that nat-nodes has on this node.
	c.serve("nat-host", lab.PodSpec{HostNetwork: true, Ports: []corev1.ContainerPort{{ContainerPort: port}}})
	c.WaitReady("nat-host")
	expect("nat-host", "answer", "reached nat-host on node-1")

	c.Drop("iifname " + c.Nodes[0].Port + " tcp dport 5060")
	expect("nat-far", "steering", "did not arrive on node-2")
	expect("direct-far", "steering", "none received it")
	c.Heal()

	far.Speaker.Freeze()
	expect("direct-far", "entry node", "node-2 has a pod of the Service, but no speaker there answers")
	expect("nat-far", "answer", "No speaker could watch there")
	far.Speaker.Thaw()
}
