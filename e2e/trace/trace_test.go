package trace

import (
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestAWorkingService(t *testing.T) {
	c := start(t, lab.Options{})
	c.forbidLeaks()
	var names []string
	for _, mode := range modes {
		for i, place := range []string{"near", "far"} {
			names = append(names, mode+"-"+place)
			c.serve(mode+"-"+place, lab.PodSpec{Node: c.Nodes[i]})
			c.echoProbes(c.pods[mode+"-"+place])
		}
		c.serve(mode+"-syslog", lab.PodSpec{Node: c.Nodes[1]}, "loadBalancerSourceRanges: [198.51.100.120/32]")
	}
	for name := range c.pods {
		c.WaitReady(name)
	}
	// No command deletes this one, as if its own had been killed. It also asks for what no command would.
	c.Apply(`
apiVersion: lb-controller.dev/v1beta1
kind: Trace
metadata: {name: by-hand, namespace: lb-system, labels: {lb-controller.dev/node: node-1}}
spec:
  node: node-1
  loadBalancer: default.nat-near
  send: true
  probe: {protocol: TCP, client: 198.51.100.120, clientPort: 300, address: 192.0.2.11, port: 5060, token: 1}`)
	c.Eventually(func() error {
		object, err := lab.Get[v1beta1.Trace](c.Lab, "traces", "by-hand")
		if err == nil && !strings.Contains(object.Status.Message, "not an address of the Service") {
			err = fmt.Errorf("a probe for the node itself: %+v", object.Status)
		}
		return err
	})

	c.traceAll(names)
	for _, node := range c.Nodes {
		if restored := node.SpeakerMetric("lb_controller_direct_hooks_restored_total"); restored != 0 {
			t.Errorf("%s has taken its own guard for another program, %v times", node, restored)
		}
	}
	c.traceRefusals()
	c.countAll(names)
	c.traceWithFewRights()
	c.WaitGone("traces", "by-hand")
	if left, err := lab.List[v1beta1.Trace](c.Lab, "traces"); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
	c.traceTooOften()
}

func (c cluster) traceAll(names []string) {
	for i, name := range names {
		// One client is on the LAN, and the other behind the router. Between them they cover each family and protocol in each mode.
		client, protocols := c.Outside, []lab.Protocol{lab.TCP, lab.UDP}
		if i%2 == 0 {
			client, protocols = c.LAN, []lab.Protocol{lab.UDP, lab.TCP}
		}
		for j, address := range c.Addresses(name) {
			flow := client.Dial(protocols[j], address, port)
			before, err := flow.Ask()
			c.must(err)
			r, last := c.trace(name, client.AddrFor(address), protocols[j])
			if !r.GotThrough || r.EntryNode != "node-1" || r.Pod != name || r.PodNode != c.pods[name].Node.Name || len(r.Steps) != 8 || !strings.Contains(last.Message, "came back") {
				c.Errorf("got\n%s", r)
			}
			if after, err := flow.Ask(); err != nil || after != before {
				c.Errorf("%s: the client's own flow was %+v, and is %+v, %v", name, before, after, err)
			}
			flow.Close() // Its keep-alives would be counted later.
		}
	}
	for _, mode := range modes {
		if r, _ := c.trace(mode+"-syslog", c.Outside.V4, lab.UDP); !r.GotThrough || r.PodNode != "node-2" {
			c.Errorf("a datagram that gets no answer:\n%s", r)
		}
	}
	out, err := c.CLI("trace", "direct-far", "--from", c.Outside.V4.String())
	if c.Log("\n" + out); err != nil || !strings.Contains(out, "it entered at node-1, and reached direct-far on node-2") {
		c.Errorf("got %v", err)
	}
}

func (c cluster) traceRefusals() {
	for want, from := range map[string]netip.Addr{"outside the Service's source ranges": c.LAN.V4, "inside the cluster": c.Nodes[1].V4} {
		if r, last := c.trace("nat-syslog", from, lab.TCP); r.GotThrough || last.Name != "source ranges" || !strings.Contains(last.Message, want) {
			c.Errorf("want %q, got\n%s", want, r)
		}
	}
	for want, args := range map[string]string{
		"no TCP or UDP listener on 22/tcp": "nat-near --from 198.51.100.7 --port 22/tcp",
		"no such address":                  "nat-near --from 198.51.100.7 --to 192.0.2.11",
		"No speaker runs on node-9":        "nat-near --from 198.51.100.7 --node node-9",
		"there is no Service":              "nobody --from 198.51.100.7",
		"not the address of one host":      "nat-near --from 198.51.100.0/24",
		"not one port of TCP or UDP":       "nat-near --from 198.51.100.7 --port 5060/sctp",
	} {
		if out, err := c.CLI(append([]string{"trace"}, strings.Fields(args)...)...); err == nil || !strings.Contains(out, want) {
			c.Errorf("trace %s: want %q, got %v\n%s", args, want, err, out)
		}
	}
}

// traceWithFewRights shows that the roles in docs/troubleshooting.md are enough, and that it takes the last of them.
func (c cluster) traceWithFewRights() {
	admin, err := os.ReadFile(c.Kubeconfig("admin"))
	c.must(err)
	kubeconfig := c.WriteFile("on-call.kubeconfig", strings.Replace(string(admin), "token:", "as: on-call, token:", 1))
	const grant = `
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: %[1]s, namespace: %[2]s}
rules: [%[3]s]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: %[1]s, namespace: %[2]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %[1]s}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: on-call}]`
	c.Applyf(grant, "view", "default", `{apiGroups: ["", discovery.k8s.io], resources: [services, endpointslices], verbs: [get, list]}`)
	c.Applyf(grant, "read", lab.Namespace, `{apiGroups: [lb-controller.dev, coordination.k8s.io], resources: [loadbalancers, leases], verbs: [list]}`)
	expect := func(phrase string) {
		c.Eventually(func() error {
			out, _ := c.CLI("trace", "default/nat-far", "--from", "198.51.100.7", "--kubeconfig", kubeconfig, "--controller-namespace", lab.Namespace)
			if !strings.Contains(out, phrase) {
				return fmt.Errorf("want %q, got %s", phrase, out)
			}
			return nil
		})
	}
	expect(`cannot create resource "traces"`)
	c.Applyf(grant, "trace", lab.Namespace, `{apiGroups: [lb-controller.dev], resources: [traces], verbs: [create, list, delete]}`)
	expect("The probe got through")
}

func (c cluster) traceTooOften() {
	const asked = 25
	began, before := time.Now(), strings.Count(c.Nodes[0].Speaker.Log(), "sending a probe")
	var asking sync.WaitGroup
	for i := range asked {
		asking.Go(func() { _, _ = c.CLI("trace", "nat-near", "--from", c.Outside.From(i).V4.String()) })
	}
	asking.Wait()
	sent, allowed := strings.Count(c.Nodes[0].Speaker.Log(), "sending a probe")-before, 5+int(2*time.Since(began).Seconds())
	if c.Logf("%d of %d probes were sent, and the limit allows %d", sent, asked, allowed); sent == 0 || sent > allowed {
		c.Fail()
	}
}
