package pools_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

const hostGreeting = "the host"

// hostProcess listens on a node as sshd would, until it is closed.
func hostProcess(t *testing.T, node *lab.Node, port uint16) io.Closer {
	t.Helper()
	listener, err := node.Listen("tcp", fmt.Sprint(":", port))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			fmt.Fprint(conn, hostGreeting)
			conn.Close()
		}
	}()
	return listener
}

func reachesHost(l *lab.Lab, node *lab.Node, port uint16) func() error {
	return func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		conn, err := l.LAN.DialContext(ctx, "tcp", net.JoinHostPort(node.V4.String(), fmt.Sprint(port)))
		if err != nil {
			return err
		}
		defer conn.Close()
		context.AfterFunc(ctx, func() { conn.Close() })
		if greeting, _ := io.ReadAll(conn); string(greeting) != hostGreeting {
			return fmt.Errorf("port %d of %s does not reach the host", port, node)
		}
		return nil
	}
}

func TestLowPortsOnNodeAddresses(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2})
	applyPool(l, "nodes", "nodeAddresses: {}, reservedPorts: [25/tcp]")
	for _, node := range l.Nodes {
		hostProcess(t, node, 22)
		hostProcess(t, node, 9100)
	}
	service{key: "web", pool: "nodes", ports: "443/tcp, 5000-5999/udp", spec: "ipFamilyPolicy: RequireDualStack"}.serve(l)
	l.WaitCondition("web", "Announced", true, "NotApplicable")

	for ports, why := range map[string]string{"20-23/tcp": "ssh", "25/tcp": "pool nodes", "30080/tcp": "NodePorts"} {
		service{key: "greedy", port: 8080, pool: "nodes", ports: ports}.apply(l)
		l.WaitCondition("greedy", "Allocated", false, "PortReserved", ports, why)
	}
	if _, err := lab.Get[v1beta1.LoadBalancer](l, "loadbalancers", "default.greedy"); err == nil || len(l.Addresses("greedy")) > 0 {
		t.Error("a Service that asks for a reserved port has a plan or an address")
	}
	applyPool(l, "other", "nodeAddresses: {}")
	service{key: "second", pool: "other"}.apply(l)
	l.WaitCondition("second", "Allocated", false, "PortConflict", "80/tcp", "default/web")

	for _, node := range l.Nodes {
		for _, address := range []netip.Addr{node.V4, node.V6} {
			reaches(t, l, lab.TCP, address, 80, "web")
			reaches(t, l, lab.TCP, address, 443, "web")
			reaches(t, l, lab.UDP, address, 5999, "web")
		}
		l.LAN.NoAnswer(lab.TCP, node.V4, 81, 8080)
		l.Consistently(100*time.Millisecond, reachesHost(l, node, 22))
		l.Consistently(100*time.Millisecond, reachesHost(l, node, 9100))
	}
}

func TestNodesThatComeAndGoAreFollowed(t *testing.T) {
	l := lab.Start(t, small)
	first, second := l.Nodes[0], l.Nodes[1]
	first.Label("edge", "yes")
	applyPool(l, "edge", `nodeAddresses: {nodeSelectors: [{matchLabels: {edge: "yes"}}]}`)
	service{key: "web", pool: "edge"}.serve(l)
	l.Eventually(has(l, "web", first.V4))
	l.LAN.NoAnswer(lab.TCP, second.V4, 80)

	third := l.AddNode()
	third.Label("edge", "yes")
	l.Eventually(has(l, "web", first.V4, third.V4))
	comesToReach(l, lab.TCP, third.V4, 80, "web")

	first.Unlabel("edge")
	l.Eventually(has(l, "web", third.V4))
	l.LAN.WaitNoAnswer(lab.TCP, first.V4, 80)

	second.Label("edge", "yes")
	l.Delete("nodes", third.Name)
	l.Eventually(has(l, "web", second.V4))
	l.WaitReady("web")
	comesToReach(l, lab.TCP, second.V4, 80, "web")
}

func TestHostKeepsItsPorts(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	early, late, untouched := l.Nodes[0], l.Nodes[1], l.Nodes[2]
	applyPool(l, "nodes", "nodeAddresses: {}")
	first := hostProcess(t, early, 80)
	service{key: "web", pool: "nodes", ports: "443/tcp"}.apply(l)
	l.AddPod("web", untouched)
	l.WaitCondition("web", "Programmed", false, "PortConflict", early.Name, "80/tcp")
	l.Consistently(100*time.Millisecond, reachesHost(l, early, 80))
	comesToReach(l, lab.TCP, early.V4, 443, "web")
	comesToReach(l, lab.TCP, late.V4, 80, "web")

	second := hostProcess(t, late, 80)
	l.Eventually(reachesHost(l, late, 80))
	l.WaitCondition("web", "Programmed", false, "PortConflict", early.Name, late.Name, "80/tcp")
	reaches(t, l, lab.TCP, untouched.V4, 80, "web")

	first.Close()
	second.Close()
	l.WaitReady("web")
	reaches(t, l, lab.TCP, early.V4, 80, "web")
	reaches(t, l, lab.TCP, late.V4, 80, "web")

	// A hostPort has no socket: the CNI translates it.
	ingress := l.StartPod(lab.PodSpec{Name: "ingress", Node: late, Ports: []corev1.ContainerPort{{ContainerPort: 8443, HostPort: 443}}})
	l.WaitCondition("web", "Programmed", false, "PortConflict", late.Name, "443/tcp")
	if answer, _ := l.LAN.Probe(lab.TCP, late.V4, 443); answer.Pod == "web" {
		t.Error("the Service took a hostPort")
	}
	ingress.Remove()
	l.WaitReady("web")
	reaches(t, l, lab.TCP, late.V4, 443, "web")
}
