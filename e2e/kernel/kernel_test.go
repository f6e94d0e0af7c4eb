// Package kernel boots Debian 12's kernel, Linux 6.1, under qemu as one of the lab's nodes. It is
// older than most machines', and has IPVS, bonds, VLANs and SCTP, which some lack.
package kernel

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) {
	if os.Getenv(agentVar) != "" {
		fmt.Println("the agent has ended:", runAgent())
		return
	}
	lab.Main(m)
}

// cluster is the guest, which announces everything, and one ordinary node.
type cluster struct {
	*lab.Lab
	t     *testing.T
	guest *guest
	other *lab.Node
}

const excluded = "node.kubernetes.io/exclude-from-external-load-balancers"

// TestDebian12 is one scenario of several steps, because a guest takes long to boot.
func TestDebian12(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest is x86-64, and runs this machine's programs")
	}
	if _, err := os.Stat(filepath.Join(kernelDir(), "vmlinuz")); err != nil {
		testenv.Unavailable(t, fmt.Errorf("%w: run hack/setup.sh kernel", err))
	}
	l := lab.Start(t, lab.Options{
		Nodes: 2, Proxy: lab.NoProxy, Manual: true, SpeakerArgs: []string{"--failover-time=5s"},
		Programs: []string{"qemu-system-x86_64", "cpio", "modprobe", "kube-proxy", "iptables", "ipset"},
	})
	c := &cluster{Lab: l, t: t, other: l.Nodes[1]}
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"boot", c.boot},
		{"the README's Service", c.readmeService},
		{"nat", c.nat},
		{"shifted ranges, slices and source ranges", c.settings},
		{"SCTP", c.sctp},
		{"a saved ruleset", c.savedRuleset},
		{"a VLAN", c.vlan},
		{"a bridge, and the way back", c.bridge},
		{"clsact, through a restart", c.clsact},
		{"a bond's failover", c.bondFailover},
		{"proxy, by IPVS", c.ipvs},
		{"trace, and Ready beside IPVS", c.traces},
		{"one node answers beside IPVS", c.oneAnswerer},
		{"BGP in a VRF", c.vrf},
	} {
		start := time.Now()
		step.run()
		t.Logf("%s: %v", step.name, time.Since(start).Round(100*time.Millisecond))
	}
}

func (c *cluster) boot() {
	c.other.Label(excluded, "true")
	c.Apply(lab.Layer2)
	c.Controller.Start()
	c.other.Speaker.Start()
	c.guest = boot(c.t, c.Lab)
	if release := c.guest.shell("uname -r"); !strings.HasPrefix(release, "6.1.") {
		c.t.Fatalf("the guest runs Linux %s", release)
	}
	c.guest.startSpeaker()
	c.guest.waitHTTP("http://127.0.0.1:7957/readyz")
}

// service applies a dual-stack Service and waits until it is Ready. Annotations are without our prefix.
func (c *cluster) service(name, ports string, annotations ...string) []netip.Addr {
	c.t.Helper()
	for i, annotation := range annotations {
		key, value, _ := strings.Cut(annotation, "=")
		annotations[i] = fmt.Sprintf("lb-controller.dev/%s: %q", key, value)
	}
	c.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: %s, annotations: {%s}}
spec: {type: LoadBalancer, ipFamilyPolicy: RequireDualStack, selector: {app: %[1]s}, ports: [%[3]s]}
`, name, strings.Join(annotations, ", "), ports)
	addresses := c.WaitReady(name)
	if len(addresses) != 2 {
		c.t.Fatalf("%s has the addresses %v", name, addresses)
	}
	return addresses
}

// reaches waits until a probe arrives at a pod's port.
func (c *cluster) reaches(from lab.Client, protocol lab.Protocol, to netip.Addr, port uint16, pod *lab.Pod, podPort uint16) (answer lab.Answer) {
	c.t.Helper()
	c.Eventually(func() (err error) {
		if answer, err = from.Probe(protocol, to, port); err == nil && (answer.Pod != pod.Name || answer.Port != podPort) {
			err = fmt.Errorf("%s port %d of %s reached %+v, want port %d of %s", protocol, port, to, answer, podPort, pod.Name)
		}
		return err
	})
	return answer
}

func (c *cluster) refuses(protocol lab.Protocol, to netip.Addr, port uint16) {
	c.t.Helper()
	c.Eventually(func() error {
		if answer, err := c.Outside.Probe(protocol, to, port); !lab.Refused(err) {
			return fmt.Errorf("%s port %d of %s gave %+v and no refusal: %w", protocol, port, to, answer, err)
		}
		return nil
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
