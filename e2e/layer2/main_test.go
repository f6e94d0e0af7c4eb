// Package layer2 shows ARP and NDP announcements, failover and restarts in the lab.
package layer2

import (
	"bytes"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) {
	if while := os.Getenv(stallVar); while != "" {
		log.Fatal(runStallingSpeaker(while, os.Args[1]))
	}
	lab.Main(m)
}

const (
	// ranged makes a Service keep to its node, and to one with a pod.
	ranged  = "lb-controller.dev/ports: 20000-20099/udp"
	rtpPort = 20000
	dual    = "ipFamilyPolicy: RequireDualStack"
)

// start builds a lab with no kube-proxy: every Service here mixes protocols, so the speakers forward it.
func start(t *testing.T, speakerArgs ...string) *lab.Lab {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy, SpeakerArgs: speakerArgs})
	l.Apply(lab.Layer2)
	return l
}

// applyService makes a Service with one port on TCP and UDP, for the pods of its own name.
func applyService(l *lab.Lab, name string, port int, annotations string, spec ...string) {
	l.Applyf(`{apiVersion: v1, kind: Service, metadata: {name: %[1]s, labels: {app: %[1]s}, annotations: {%[3]s}},
spec: {type: LoadBalancer, selector: {app: %[1]s}, ports: [{name: tcp, port: %[2]d}, {name: udp, port: %[2]d, protocol: UDP}], %[4]s}}`,
		name, port, annotations, strings.Join(spec, ", "))
}

// serveFromOnePod makes a Service that any node may announce.
func serveFromOnePod(l *lab.Lab) (vip netip.Addr, owner *lab.Node) {
	applyService(l, "sip", 5060, "")
	l.AddPod("sip-0", l.Nodes[0])
	vip = l.WaitReady("sip")[0]
	return vip, l.WaitAnswerer(vip)
}

// advertise replaces the lab's advertisement with one that has the given spec.
func advertise(l *lab.Lab, spec string) {
	l.Applyf(`{apiVersion: lb-controller.dev/v1beta1, kind: L2Advertisement, metadata: {name: lan}, spec: {%s}}`, spec)
}

func answeredBy(l *lab.Lab, address netip.Addr, want ...*lab.Node) func() error {
	return func() error {
		if got := l.Answerers(address); !slices.Equal(got, want) {
			return fmt.Errorf("%v answer for %s, want %v", got, address, want)
		}
		return nil
	}
}

// keptBy is answeredBy for Consistently: the one request must be answered, but a busy machine may make the reply late.
func keptBy(l *lab.Lab, address netip.Addr, node *lab.Node) func() error {
	return func() error {
		if got := l.Answerers(address, node); !slices.Equal(got, []*lab.Node{node}) {
			return fmt.Errorf("%v answer for %s, want %s", got, address, node)
		}
		return nil
	}
}

func recordedOn(l *lab.Lab, service string, node *lab.Node) func() error {
	return func() error {
		if status := l.LoadBalancer(service).Status; status.Node != node.Name {
			return fmt.Errorf("the LoadBalancer's status is %+v, want node %s", status, node)
		}
		return nil
	}
}

// peersAre checks how many others each node holds to be in a state.
func peersAre(state string, count int, nodes ...*lab.Node) func() error {
	return func() error {
		for _, node := range nodes {
			if got := node.SpeakerMetric(`lb_controller_gossip_peers{state="` + state + `"}`); got != float64(count) {
				return fmt.Errorf("%s has %v peers %s, want %d", node, got, state, count)
			}
		}
		return nil
	}
}

func hasFault(l *lab.Lab, node *lab.Node, reason, phrase string, want bool) func() error {
	return func() error {
		speaker, err := lab.Get[v1beta1.Speaker](l, "speakers", node.Name)
		if err != nil {
			return err
		}
		got := slices.ContainsFunc(speaker.Status.Faults, func(f v1beta1.Fault) bool { return f.Reason == reason && strings.Contains(f.Message, phrase) })
		if got != want {
			return fmt.Errorf("%s has the faults %+v; want %s about %q: %t", node, speaker.Status.Faults, reason, phrase, want)
		}
		return nil
	}
}

// resolvesTo empties the LAN client's neighbour cache, and checks what its kernel then learns.
func resolvesTo(t *testing.T, l *lab.Lab, address netip.Addr, node *lab.Node) func() error {
	return func() error {
		l.LAN.IP(t, "neigh flush to "+address.String())
		if _, err := l.LAN.Probe(lab.UDP, address, 5060); err != nil {
			return err
		}
		return cachedAs(t, l, address, node)()
	}
}

func cachedAs(t *testing.T, l *lab.Lab, address netip.Addr, node *lab.Node) func() error {
	return func() error {
		if entry := l.LAN.Run(t, "ip", "neigh", "show", "to", address.String()); !strings.Contains(entry, node.MAC.String()) {
			return fmt.Errorf("the client has %q, want %s at %s", entry, node, node.MAC)
		}
		return nil
	}
}

// announcements counts the gratuitous ARPs for an address that reach the LAN client, by node.
type announcements map[*lab.Node]*atomic.Int64

func listenARP(t *testing.T, l *lab.Lab) *packet.Conn {
	var conn *packet.Conn
	err := l.LAN.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err == nil {
			conn, err = packet.Listen(eth0, packet.Datagram, unix.ETH_P_ARP, nil)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return conn
}

// arpReplies asks for an address once, and lists the MAC that each reply gives.
func arpReplies(t *testing.T, l *lab.Lab, address netip.Addr) (macs []string) {
	conn := listenARP(t, l)
	defer conn.Close()
	l.Answerers(address)
	_ = conn.SetReadDeadline(time.Now().Add(time.Second))
	for buffer := make([]byte, 1500); ; {
		n, _, err := conn.ReadFrom(buffer)
		if err != nil {
			return macs
		}
		if n >= 28 && buffer[7] == 2 && bytes.Equal(buffer[14:18], address.AsSlice()) && bytes.Equal(buffer[24:28], l.LAN.V4.AsSlice()) {
			macs = append(macs, net.HardwareAddr(buffer[8:14]).String())
			_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
		}
	}
}

func watchAnnouncements(t *testing.T, l *lab.Lab, address netip.Addr) announcements {
	conn := listenARP(t, l)
	t.Cleanup(func() { _ = conn.Close() })
	counts := announcements{}
	for _, node := range l.Nodes {
		counts[node] = new(atomic.Int64)
	}
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			mac, sender, target := buffer[8:14], buffer[14:18], buffer[24:28]
			for node, count := range counts {
				if n >= 28 && bytes.Equal(mac, node.MAC) && bytes.Equal(sender, address.AsSlice()) && bytes.Equal(sender, target) {
					count.Add(1)
				}
			}
		}
	}()
	return counts
}

// more returns a check that passes once a node has announced again.
func (a announcements) more(node *lab.Node) func() error {
	before := a[node].Load()
	return func() error {
		if a[node].Load() == before {
			return fmt.Errorf("%s has not announced the address again", node)
		}
		return nil
	}
}

// quiet returns a check that passes once a node's burst of announcements has ended.
func (a announcements) quiet(node *lab.Node) func() error {
	count, since := a[node].Load(), time.Now()
	return func() error {
		if now := a[node].Load(); now != count {
			count, since = now, time.Now()
		}
		if time.Since(since) < 2500*time.Millisecond {
			return fmt.Errorf("%s is still announcing", node)
		}
		return nil
	}
}

func mustAsk(t *testing.T, flow *lab.Flow, pod string) {
	t.Helper()
	if answer, err := flow.Ask(); err != nil || answer.Pod != pod {
		t.Fatalf("the connection gave %+v, %v; want an answer from %s", answer, err, pod)
	}
}
