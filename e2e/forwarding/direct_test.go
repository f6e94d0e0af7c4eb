package forwarding

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// echo sends back whatever comes in on a pod's TCP port.
func echo(t *testing.T, pod *lab.Pod, port int) {
	listener, err := pod.Listen("tcp", fmt.Sprint(":", port))
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
}

// transfer sends random bytes on each connection, and checks that they come back.
func transfer(t *testing.T, when string, conns []net.Conn) {
	t.Helper()
	sent, got := make([]byte, 64<<10), make([]byte, 64<<10)
	for _, conn := range conns {
		_, _ = rand.Read(sent)
		must(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
		written := make(chan error, 1)
		go func() {
			_, err := conn.Write(sent)
			written <- err
		}()
		if _, err := io.ReadFull(conn, got); err != nil || <-written != nil || !bytes.Equal(got, sent) {
			t.Fatalf("%s, the transfer from %v broke: %v", when, conn.LocalAddr(), err)
		}
	}
}

func TestDirectTransferOutlivesItsEntryNodeAndAScaleUp(t *testing.T) {
	eachProxy(t, func(t *testing.T, l *lab.Lab) {
		start := func(name string, node *lab.Node) *lab.Pod {
			pod := l.StartPod(lab.PodSpec{Name: name, Node: node, Silent: true})
			echo(t, pod, 30000)
			return pod
		}
		// The pods' node may not announce, so the entry node is another.
		home := l.Nodes[2]
		home.Label("node.kubernetes.io/exclude-from-external-load-balancers", "true")
		pods := []*lab.Pod{start("files-0", home), start("files-1", home)}
		l.Apply(balancer("files", "ports=30000-30999/tcp", "forwarding=direct"))
		vips := l.WaitReady("files")
		entry := l.WaitAnswerer(vips[0], home)
		for _, node := range l.Nodes {
			node.WaitPods(pods...)
		}
		var conns []net.Conn
		for i := range 12 {
			conns = append(conns, l.Outside.From(i).Dial(lab.TCP, vips[i%2], 30000))
		}
		transfer(t, "at first", conns)

		entry.Unplug()
		transfer(t, "without its entry node", conns)
		next := l.WaitAnswerer(vips[0], entry)

		next.WaitPods(start("files-2", home))
		transfer(t, "after a scale-up", conns)
	})
}

func TestDirectBesideTheProxy(t *testing.T) {
	eachProxy(t, func(t *testing.T, l *lab.Lab) {
		pod, other := l.AddPod("sip-0", l.Nodes[1]), l.AddPod("other", l.Nodes[2])
		l.Apply(balancer("sip", "ports=16384-32767/udp", "forwarding=direct"))
		for _, vip := range l.WaitReady("sip") {
			for _, protocol := range []lab.Protocol{lab.TCP, lab.UDP} {
				if a := l.Outside.Padded(3000).Answers(protocol, vip, 5060); a.Source.Addr() != l.Outside.AddrFor(vip) {
					t.Errorf("the pod saw %v", a.Source)
				}
				for _, inside := range []lab.Client{other.Client, l.Nodes[0].Client, l.Nodes[1].Client} {
					inside.WaitAnswer(protocol, vip, 5060)
				}
			}
			if a := pod.FromPort(20001).Answers(lab.UDP, vip, 20000); a.Source != netip.AddrPortFrom(vip, 20001) {
				t.Errorf("the pod's own packet came from %v", a.Source)
			}
		}
	})
}

func TestECMP(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Router.Sysctl(t, "net.ipv4.fib_multipath_hash_policy=1", "net.ipv6.fib_multipath_hash_policy=1")
	l.Apply(lab.BGP)
	pods := []*lab.Pod{l.AddPod("sip-0", l.Nodes[0]), l.AddPod("sip-1", l.Nodes[1])}
	l.Apply(balancer("sip", "ports=16384-32767/udp", "forwarding=direct", "ecmp=true"))
	vips := l.WaitReady("sip")
	for _, node := range l.Nodes {
		node.WaitPods(pods...)
		l.Router.Run(t, "nft", fmt.Sprintf("add table ip hops { chain %s { type filter hook postrouting priority 0; ip daddr %s rt ip nexthop %s counter; }; }",
			node.Name, vips[0], node.AddrFor(vips[0])))
	}
	for _, vip := range vips {
		l.Router.WaitNextHops(vip, 3)
		used := map[string]bool{}
		for i := range 16 {
			client := l.Outside.From(i)
			first := client.Answers(lab.TCP, vip, 5060)
			used[first.Pod] = true
			for port := range uint16(6) {
				if a := client.Answers(lab.UDP, vip, 20000+port); a.Pod != first.Pod || a.Source.Addr() != client.AddrFor(vip) {
					t.Errorf("client %d has its signalling at %s, and media gave %+v", i, first.Pod, a)
				}
			}
		}
		if len(used) != 2 {
			t.Errorf("the clients of %s reached %v", vip, used)
		}
	}
	for _, node := range l.Nodes {
		if counters := l.Router.Run(t, "nft", "list", "chain", "ip", "hops", node.Name); strings.Contains(counters, "packets 0 ") {
			t.Errorf("nothing entered at %s", node.Name)
		}
	}
}
