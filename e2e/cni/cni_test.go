// Package cni runs one set of scenarios on real CNIs, with our default settings. What each gives,
// failures too, is a table in testdata. docs/cnis.md explains the tables.
package cni

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"text/tabwriter"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestFlannel(t *testing.T) {
	c := start(t, lab.Options{CNI: &flannel{t: t}, Proxy: lab.IPTables})
	// flannel enforces no policy, so even the strictest must change nothing.
	c.run("flannel.txt", []policy{noPolicy, {name: otherClients.name, spec: otherClients.spec}})
}

func TestCalicoIPTables(t *testing.T) {
	c := start(t, lab.Options{CNI: &calico{t: t}, Proxy: lab.IPTables, Programs: []string{"ipset", "unshare"}})
	c.run("calico-iptables.txt", policies)
}

func TestCalicoEBPF(t *testing.T) {
	c := start(t, lab.Options{CNI: &calico{t: t, eBPF: true}, Proxy: lab.NoProxy, Programs: []string{"ipset", "unshare", "iptables", "bpftool"}})
	c.run("calico-ebpf.txt", policies)

	// The cure that docs/cnis.md gives for large answers: Calico sends all of a shaped pod's packets through netfilter.
	near := c.backends[0]
	c.Delete("networkpolicies.networking.k8s.io", policyName)
	c.Patch("pods", near.pod.Name, "{metadata: {annotations: {qos.projectcalico.org/egressBandwidth: 10G}}}")
	c.Eventually(func() error {
		if result := c.largeDatagrams(near); result != works {
			return fmt.Errorf("large datagrams of a pod with an egress bandwidth are %s", result)
		}
		return nil
	})
}

// backend is a Service and its one pod.
type backend struct {
	mode, place        string
	pod                *lab.Pod
	address, clusterIP netip.Addr
}

// cluster has a Service of each mode whose pod is on the entry node, and another whose pod is not.
type cluster struct {
	*lab.Lab
	t        *testing.T
	podCIDR  netip.Prefix
	backends []*backend
	// neighbor is a pod of no Service, on a third node.
	neighbor  *lab.Pod
	portsUsed atomic.Uint32
}

const layer2FromNode1 = `
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata: {name: lan}
spec: {addresses: [192.0.2.200-192.0.2.249]}
---
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata: {name: lan}
spec: {nodeSelectors: [{matchLabels: {kubernetes.io/hostname: node-1}}]}
`

const service = `
apiVersion: v1
kind: Service
metadata: {name: %s, annotations: {%s}}
spec:
  type: LoadBalancer
  selector: {app: %[1]s}
  ports: [{name: sip-udp, port: 5060, protocol: UDP}, {name: sip-tcp, port: 5060, protocol: TCP}]
`

var modes = []struct{ name, annotations string }{
	{"nat", "lb-controller.dev/ports: 16384-32767/udp, lb-controller.dev/forwarding: nat"},
	{"direct", "lb-controller.dev/ports: 16384-32767/udp"}, // The README's Service.
	{"proxy", "lb-controller.dev/forwarding: proxy"},
}

func start(t *testing.T, options lab.Options) *cluster {
	if *folder == "" {
		t.Skip("needs the CNIs' programs: run 'make test-cni CNI=folder'")
	}
	l := lab.Start(t, options)
	c := &cluster{Lab: l, t: t, podCIDR: options.CNI.PodCIDR(), neighbor: l.AddPod("neighbor", l.Nodes[2])}
	l.Apply(layer2FromNode1)
	for _, mode := range modes {
		for i, place := range []string{"near", "far"} {
			pod := l.StartPod(lab.PodSpec{Name: mode.name + "-" + place, Node: l.Nodes[i], Labels: map[string]string{"role": "backend"}})
			l.Applyf(service, pod.Name, mode.annotations)
			c.backends = append(c.backends, &backend{mode: mode.name, place: place, pod: pod})
		}
	}
	for _, b := range c.backends {
		b.address = l.WaitReady(b.pod.Name)[0]
		b.clusterIP = netip.MustParseAddr(l.Service(b.pod.Name).Spec.ClusterIP)
		c.neighbor.WaitAnswer(lab.TCP, b.pod.V4, firstMarkerPort)
		if b.mode == "proxy" {
			l.Outside.WaitAnswer(lab.TCP, b.address, sipPort)
			continue
		}
		for _, node := range l.Nodes {
			node.WaitPods(b.pod)
		}
	}
	return c
}

// run measures every backend under each policy, and compares that with the known results.
func (c *cluster) run(file string, policies []policy) {
	heading := []string{"policy", "mode", "pod"}
	for _, check := range checks {
		heading = append(heading, check.name)
	}
	table := [][]string{heading}
	for i, p := range policies {
		c.enforce(p, firstMarkerPort+uint16(i))
		for j, results := range c.measure() {
			table = append(table, append([]string{p.name, c.backends[j].mode, c.backends[j].place}, results...))
		}
	}
	c.t.Logf("measured:\n%s", format(table))
	if err := compare(table, filepath.Join("testdata", file)); err != nil {
		c.t.Error(err)
	}
}

func compare(table [][]string, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	lines := slices.Collect(strings.Lines(string(text)))
	if len(lines) != len(table) {
		return fmt.Errorf("%s has %d lines, and %d were measured", path, len(lines), len(table))
	}
	var differences []error
	for i, line := range lines {
		if known := strings.Fields(line); !slices.Equal(known, table[i]) {
			differences = append(differences, fmt.Errorf("%s:%d, then what was measured:\n%s", path, i+1, format([][]string{table[0], known, table[i]})))
		}
	}
	return errors.Join(differences...)
}

func format(table [][]string) string {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range table {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	_ = columns.Flush() // A Builder takes all.
	return text.String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
