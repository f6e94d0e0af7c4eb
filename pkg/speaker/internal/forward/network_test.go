package forward

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The tests share one network, with both families throughout:
//
//	outside - router - lan - node1, node2, node3 - two pods each
//
// The router sends the Service addresses to one node. The nodes masquerade with random ports, as
// flannel does, and drop invalid packets, as kube-proxy does.
type network struct {
	outside, router *host
	nodes           []*host
	pods            map[string]*host
}

// host is a namespace with an address in each family.
type host struct {
	*testenv.Namespace
	name  string
	addrs dual
	// node is a pod's node.
	node *host
}

// dual is an IPv4 and an IPv6 address, to be indexed by a family.
type dual [2]netip.Addr

type family int

func pair(v4, v6 string, args ...any) dual {
	return dual{netip.MustParseAddr(fmt.Sprintf(v4, args...)), netip.MustParseAddr(fmt.Sprintf(v6, args...))}
}

func (d dual) at(f family, port uint16) netip.AddrPort { return netip.AddrPortFrom(d[f], port) }

var (
	vip       = pair("203.0.113.10", "2001:db8:f::10")
	otherVIP  = pair("203.0.113.11", "2001:db8:f::11")
	clusterIP = pair("10.96.0.10", "fd00:96::10")
)

// outsider is the nth client address, all of which the outside host has.
func outsider(n int) dual { return pair("198.51.100.%d", "2001:db8:c::%d", n) }

const cniRules = `
table inet cni {
	chain out {
		type nat hook postrouting priority 100
		ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/16 masquerade fully-random
		ip6 saddr fd00:244::/32 ip6 daddr != fd00:244::/32 masquerade fully-random
	}
	chain through { type filter hook forward priority 0; ct state invalid drop; }
}`

// lasting keeps namespaces beyond the test that makes them.
type lasting struct{ testing.TB }

func (lasting) Cleanup(func()) {}

var shared *network

func theNetwork(tb testing.TB) *network {
	testenv.Require(tb, "nft", "conntrack")
	if shared != nil {
		return shared
	}
	t := lasting{tb}
	newHost := func(name string, addrs dual) *host {
		h := &host{Namespace: testenv.NewNamespace(t, name), name: name, addrs: addrs}
		h.Sysctl(t, "net.ipv4.icmp_ratelimit=0", "net.ipv6.icmp.ratelimit=0", "net.ipv6.ip_nonlocal_bind=1")
		return h
	}
	forwarding := []string{"net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1", "net.ipv4.conf.all.rp_filter=1"}
	lan := testenv.NewBridge(t, "lan")
	n := &network{outside: newHost("outside", outsider(1)), router: newHost("router", pair("192.0.2.1", "2001:db8::1")), pods: map[string]*host{}}
	lan.Plug(t, n.router.Namespace, "eth0", "192.0.2.1/24", "2001:db8::1/64")
	testenv.Veth(t, n.router.Namespace, "wan", n.outside.Namespace, "eth0")
	n.router.Sysctl(t, forwarding[:2]...)
	n.router.IP(t, "addr add 100.64.0.1/30 dev wan", "addr add 2001:db8:a::1/64 dev wan",
		"route add 198.51.100.0/24 via 100.64.0.2", "route add 2001:db8:c::/64 via 2001:db8:a::2")
	n.outside.IP(t, "addr add 100.64.0.2/30 dev eth0", "addr add 2001:db8:a::2/64 dev eth0",
		"route add local 198.51.100.0/24 dev lo", "route add local 2001:db8:c::/64 dev lo", "addr add 2001:db8:c::1/128 dev eth0 nodad",
		"route add default via 100.64.0.1 src 198.51.100.1", "route add default via 2001:db8:a::1 src 2001:db8:c::1")
	for i := 1; i <= 3; i++ {
		node := newHost(fmt.Sprint("node", i), pair("192.0.2.1%d", "2001:db8::1%d", i))
		n.nodes = append(n.nodes, node)
		node.Sysctl(t, forwarding...)
		lan.Plug(t, node.Namespace, "eth0", node.addrs[0].String()+"/24", node.addrs[1].String()+"/64")
		routes := []string{"route add default via 192.0.2.1", "route add default via 2001:db8::1"}
		for other := 1; other <= 3; other++ {
			if other != i {
				routes = append(routes, fmt.Sprintf("route add 10.244.%d.0/24 via 192.0.2.1%[1]d", other),
					fmt.Sprintf("route add fd00:244:%d::/64 via 2001:db8::1%[1]d", other))
			}
		}
		for j, letter := range "ab" {
			pod := newHost(fmt.Sprintf("%c%d", letter, i), pair("10.244.%d.%d", "fd00:244:%d::%d", i, j+2))
			pod.node, n.pods[pod.name] = node, pod
			gateway := pair("10.244.%d.1", "fd00:244:%d::1", i)
			testenv.Veth(t, node.Namespace, "to-"+pod.name, pod.Namespace, "eth0")
			var inPod []string
			for f := range gateway {
				routes = append(routes, fmt.Sprintf("addr add %s dev to-%s", gateway[f], pod.name), fmt.Sprintf("route add %s dev to-%s", pod.addrs[f], pod.name))
				inPod = append(inPod, fmt.Sprintf("addr add %s dev eth0", pod.addrs[f]), fmt.Sprintf("route add default via %s dev eth0 onlink", gateway[f]))
			}
			pod.IP(t, inPod...)
		}
		node.IP(t, routes...)
		node.RunInput(t, cniRules, "nft", "-f", "-")
	}
	// The first neighbour solicitations can be lost while links settle.
	for _, pod := range n.pods {
		for f := range family(2) {
			testenv.Eventually(t, 30*time.Second, func() error {
				if _, err := pod.from(f, 0).try("udp", n.outside.addrs.at(f, 9), silence); !errors.Is(err, syscall.ECONNREFUSED) {
					return fmt.Errorf("%s does not reach the outside: %w", pod.name, err)
				}
				return nil
			})
		}
	}
	shared = n
	return n
}

const (
	// patience is how long an answer may take, and silence how long we wait for one that must not come.
	patience = 10 * time.Second
	silence  = 100 * time.Millisecond
)

// answer is what a server says of a request.
type answer struct {
	pod    string
	port   uint16
	source netip.AddrPort
}

// serve answers on TCP and UDP ports until the test ends, or stop is called. An answer is as long as its request.
func (h *host) serve(t testing.TB, ports ...uint16) (stop func()) {
	t.Helper()
	var open []io.Closer
	var running sync.WaitGroup
	stop = func() {
		for _, socket := range open {
			socket.Close()
		}
		running.Wait()
	}
	t.Cleanup(stop)
	for _, port := range ports {
		say := func(from net.Addr, size int) []byte {
			return fmt.Appendf(nil, "%-*s", size, fmt.Sprint(h.name, " ", port, " ", from))
		}
		udp, err := h.ListenPacket("udp", fmt.Sprint(":", port))
		must(t, err)
		tcp, err := h.Listen("tcp", fmt.Sprint(":", port))
		must(t, err)
		open = append(open, udp, tcp)
		running.Go(func() {
			for buffer := make([]byte, 8192); ; {
				size, from, err := udp.ReadFrom(buffer)
				if err != nil {
					return
				}
				_, _ = udp.WriteTo(say(from, size), from)
			}
		})
		running.Go(func() {
			for {
				conn, err := tcp.Accept()
				if err != nil {
					return
				}
				go func() {
					defer conn.Close()
					for buffer := make([]byte, 8192); ; {
						size, err := conn.Read(buffer)
						if err != nil {
							return
						}
						_, _ = conn.Write(say(conn.RemoteAddr(), size))
					}
				}()
			}
		})
	}
	return stop
}

// client is a source address and port. Port 0 is any.
type client struct {
	*host
	source netip.AddrPort
}

func (h *host) from(f family, port uint16) client { return client{h, h.addrs.at(f, port)} }

func (c client) dial(protocol string, to netip.AddrPort, wait time.Duration) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: wait, LocalAddr: net.UDPAddrFromAddrPort(c.source)}
	if protocol == "tcp" {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(c.source)
	}
	err = c.Do(func() error {
		conn, err = dialer.DialContext(context.Background(), protocol, to.String())
		return err
	})
	if tcp, ok := conn.(*net.TCPConn); ok {
		err = tcp.SetLinger(0) // The next test may want the port.
	}
	return conn, err
}

func (c client) connect(t testing.TB, protocol string, to netip.AddrPort) net.Conn {
	t.Helper()
	conn, err := c.dial(protocol, to, patience)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func exchange(conn net.Conn, size int, wait time.Duration) (a answer, err error) {
	buffer := make([]byte, 8192)
	_ = conn.SetDeadline(time.Now().Add(wait))
	if _, err := conn.Write(buffer[:size]); err != nil {
		return a, err
	}
	got, err := io.ReadAtLeast(conn, buffer, size)
	if err != nil {
		return a, err
	}
	var source string
	if _, err := fmt.Sscan(string(buffer[:got]), &a.pod, &a.port, &source); err != nil {
		return a, err
	}
	a.source, err = netip.ParseAddrPort(source)
	return a, err
}

// askOn makes one more request on a connection.
func askOn(t testing.TB, conn net.Conn) answer {
	t.Helper()
	a, err := exchange(conn, 1, patience)
	if err != nil {
		t.Fatalf("from %v to %v: %v", conn.LocalAddr(), conn.RemoteAddr(), err)
	}
	return a
}

// try makes one request. The socket is connected, so an answer from another address or port does not count.
func (c client) try(protocol string, to netip.AddrPort, wait time.Duration) (answer, error) {
	conn, err := c.dial(protocol, to, wait)
	if err != nil {
		return answer{}, err
	}
	defer conn.Close()
	return exchange(conn, 1, wait)
}

func (c client) ask(t testing.TB, protocol string, to netip.AddrPort) answer {
	t.Helper()
	a, err := c.try(protocol, to, patience)
	if err != nil {
		t.Fatalf("%s from %v to %v: %v", protocol, c.source, to, err)
	}
	return a
}

// reaches checks where a request ends up.
func (c client) reaches(t testing.TB, protocol string, to netip.AddrPort, pod string, port uint16) answer {
	t.Helper()
	a := c.ask(t, protocol, to)
	if a.pod != pod || a.port != port {
		t.Errorf("%s from %v to %v reached %s:%d, want %s:%d", protocol, c.source, to, a.pod, a.port, pod, port)
	}
	return a
}

func (c client) isRefused(t testing.TB, protocol string, to netip.AddrPort) {
	t.Helper()
	if a, err := c.try(protocol, to, patience); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("%s from %v to %v gave %v, %v; want a refusal", protocol, c.source, to, a, err)
	}
}

func (c client) isDropped(t testing.TB, protocol string, to netip.AddrPort) {
	t.Helper()
	if a, err := c.try(protocol, to, silence); !os.IsTimeout(err) {
		t.Errorf("%s from %v to %v gave %v, %v; want silence", protocol, c.source, to, a, err)
	}
}

// flows gives the conntrack entries that mention an address.
func (h *host) flows(t testing.TB, addr netip.Addr) (lines []string) {
	t.Helper()
	for line := range strings.Lines(h.Run(t, "conntrack", "-L", "-f", map[bool]string{true: "ipv4", false: "ipv6"}[addr.Is4()])) {
		if strings.Contains(line, "="+addr.String()+" ") {
			lines = append(lines, line)
		}
	}
	return lines
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}
