// Package plugin runs the real cloud-controller-manager plugin against local stand-ins for the clouds.
package plugin

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/fakecloud"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

const command = "lb-cloud-controller-manager"

func TestMain(m *testing.M) { lab.Main(m, command) }

// asPlugin turns a process into the plugin, with a cloud config that has the namespace already.
func asPlugin(l *lab.Lab, p *lab.Process, config string, args ...string) {
	file := l.WriteFile("cloud.yaml", "namespace: "+lab.Namespace+"\n"+config)
	p.Program, p.Env = lab.Command(command), nil
	p.Args = append([]string{"--cloud-provider=lb-controller", "--cloud-config=" + file, "--kubeconfig=" + l.Kubeconfig("plugin")}, args...)
}

// cloudLab is a lab whose nodes are a cloud's machines, and whose controller is the plugin, on our class.
type cloudLab struct {
	*lab.Lab
	t     *testing.T
	cloud *fakecloud.Cloud
	// bare is what the cloud had before the plugin started.
	bare map[string]string
}

func startOnCloud(t *testing.T, kind fakecloud.Kind) *cloudLab {
	l := lab.Start(t, lab.Options{Nodes: 2, Manual: true})
	listener, err := l.Control.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	cloud, err := fakecloud.Start(kind, listener, l.Dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cloud.Close)
	l.Router.IP(t, fmt.Sprintf("address add %s dev lo", prober))
	for _, node := range l.Nodes {
		machine := cloud.AddNode(node.Name, node.V4, node.V6)
		l.Patch("nodes", node.Name, fmt.Sprintf(`{"spec": {"providerID": %q}}`, machine.ProviderID))
		node.Label(corev1.LabelTopologyZone, machine.Zone)
	}
	c := &cloudLab{Lab: l, t: t, cloud: cloud, bare: cloud.Inventory()}
	asPlugin(l, l.Controller, fmt.Sprintf("provider: %[1]s\nclass: lb-controller.dev/lb\n%[1]s: %s\n", kind.Driver(), cloud.Config("lab")))
	l.StartOurs()
	return c
}

// applyService makes a Service of our class, with a pod of the same name behind it.
func (c *cloudLab) applyService(name, annotations, specPorts string) {
	c.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: %[1]s, annotations: {%s}}
spec: {type: LoadBalancer, loadBalancerClass: lb-controller.dev/lb, selector: {app: %[1]s}, ports: [%[3]s]}`, name, annotations, specPorts)
	c.AddPod(name+"-0", c.Nodes[0]).WaitEndpoint(name)
}

// route asks the cloud where the outside client's packet would go.
func (c *cloudLab) route(to string, protocol lab.Protocol, port uint16) (fakecloud.Route, error) {
	protocols := map[lab.Protocol]ports.Protocol{lab.TCP: ports.TCP, lab.UDP: ports.UDP}
	return c.cloud.Route(fakecloud.Packet{From: c.Outside.V4, To: to, Protocol: protocols[protocol], Port: port})
}

// reaches sends a packet through each node as the cloud would deliver it, and checks where it ends up.
func (c *cloudLab) reaches(to string, protocol lab.Protocol, port uint16, pod string, podPort uint16) {
	c.t.Helper()
	route, err := c.route(to, protocol, port)
	if err != nil || len(route.Nodes) != len(c.Nodes) {
		c.t.Fatalf("the cloud sends %s %s:%d to %v: %v", protocol, to, port, route.Nodes, err)
	}
	for _, name := range route.Nodes {
		node := c.Node(name)
		// Here only a passthrough balancer has an IP. It stays in the packet, and the cloud's agent makes it local to nodes.
		destination, err := netip.ParseAddr(to)
		if err == nil {
			c.Router.IP(c.t, fmt.Sprintf("route replace %s via %s", destination, node.V4))
			node.IP(c.t, fmt.Sprintf("route replace local %s dev lo", destination))
		} else {
			destination = node.V4
		}
		// A cloud uses a node only once its health check passes.
		c.Eventually(func() error { return c.checkHealth(destination, route.Probe) })
		if answer := c.Outside.WaitAnswer(protocol, destination, route.Port); answer.Pod != pod || answer.Port != podPort {
			c.t.Errorf("%s %s:%d through %s reached %+v, want %s:%d", protocol, to, port, name, answer, pod, podPort)
		}
	}
}

// prober is the source of the cloud's health checks. It is in a range that GCP uses, and lives on the lab's router.
var prober = netip.MustParseAddr("35.191.0.1")

func (c *cloudLab) checkHealth(address netip.Addr, probe providers.HealthCheck) error {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: prober.AsSlice()}, Timeout: 2 * time.Second}
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, to string) (conn net.Conn, err error) {
			err = c.Router.Do(func() error {
				conn, err = dialer.DialContext(ctx, network, to)
				return err
			})
			return conn, err
		},
	}}
	response, err := client.Get(fmt.Sprintf("http://%s%s", netip.AddrPortFrom(address, probe.Port), probe.Path))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the health check of %s got %s", address, response.Status)
	}
	return nil
}

func (c *cloudLab) closed(to string, protocol lab.Protocol, numbers ...uint16) {
	c.t.Helper()
	for _, port := range numbers {
		if route, err := c.route(to, protocol, port); err == nil {
			c.t.Errorf("%s %s:%d was not asked for, but the cloud sends it to %+v", protocol, to, port, route)
		}
	}
}

// deleteAndCheck deletes Services, and wants the cloud as it was before them.
func (c *cloudLab) deleteAndCheck(names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.Delete("services", name)
	}
	c.waitCleanedUp(names...)
}

func (c *cloudLab) waitCleanedUp(names ...string) {
	c.t.Helper()
	for _, name := range names {
		c.WaitGone("services", name)
		c.WaitGone("loadbalancers", lab.Namespace+"/default."+name)
	}
	if diff := cmp.Diff(c.bare, c.cloud.Inventory()); diff != "" {
		c.t.Errorf("the cloud is not as it was:\n%s", diff)
	}
}
