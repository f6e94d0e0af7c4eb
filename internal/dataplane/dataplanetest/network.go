package dataplanetest

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// Network is shared by all tests, and has both families throughout:
//
//	outside - router - lan - node1, node2, node3 - two pods each
//
// The router sends the Service addresses to one node. The nodes masquerade with random ports, as
// flannel does, and drop invalid packets, as kube-proxy does.
type Network struct {
	Outside, Router *Host
	Nodes           []*Host
	Pods            map[string]*Host
}

// Host is a namespace with an address in each family.
type Host struct {
	*testenv.Namespace
	Name  string
	Addrs Dual
	// Node is a pod's node.
	Node *Host
}

// Dual is an IPv4 and an IPv6 address, to be indexed by a family.
type Dual [2]netip.Addr

// Family is 0 for IPv4 and 1 for IPv6.
type Family int

// Pair parses two addresses, after formatting each with args.
func Pair(v4, v6 string, args ...any) Dual {
	return Dual{netip.MustParseAddr(fmt.Sprintf(v4, args...)), netip.MustParseAddr(fmt.Sprintf(v6, args...))}
}

// At is a port of the family's address.
func (d Dual) At(f Family, port uint16) netip.AddrPort { return netip.AddrPortFrom(d[f], port) }

// The Services' addresses.
var (
	VIP       = Pair("203.0.113.10", "2001:db8:f::10")
	OtherVIP  = Pair("203.0.113.11", "2001:db8:f::11")
	ClusterIP = Pair("10.96.0.10", "fd00:96::10")
)

// Outsider is the nth client address, all of which the outside host has.
func Outsider(n int) Dual { return Pair("198.51.100.%d", "2001:db8:c::%d", n) }

// CNIRules is what each node has in nftables of its own.
const CNIRules = `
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

var shared *Network

func theNetwork(tb testing.TB) *Network {
	testenv.Require(tb, "nft", "conntrack")
	if shared != nil {
		return shared
	}
	t := lasting{tb}
	newHost := func(name string, addrs Dual) *Host {
		h := &Host{Namespace: testenv.NewNamespace(t, name), Name: name, Addrs: addrs}
		h.Sysctl(t, "net.ipv4.icmp_ratelimit=0", "net.ipv6.icmp.ratelimit=0", "net.ipv6.ip_nonlocal_bind=1")
		return h
	}
	forwarding := []string{"net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1", "net.ipv4.conf.all.rp_filter=1"}
	lan := testenv.NewBridge(t, "lan")
	n := &Network{Outside: newHost("outside", Outsider(1)), Router: newHost("router", Pair("192.0.2.1", "2001:db8::1")), Pods: map[string]*Host{}}
	lan.Plug(t, n.Router.Namespace, "eth0", "192.0.2.1/24", "2001:db8::1/64")
	testenv.Veth(t, n.Router.Namespace, "wan", n.Outside.Namespace, "eth0")
	n.Router.Sysctl(t, forwarding[:2]...)
	n.Router.IP(t, "addr add 100.64.0.1/30 dev wan", "addr add 2001:db8:a::1/64 dev wan",
		"route add 198.51.100.0/24 via 100.64.0.2", "route add 2001:db8:c::/64 via 2001:db8:a::2")
	n.Outside.IP(t, "addr add 100.64.0.2/30 dev eth0", "addr add 2001:db8:a::2/64 dev eth0",
		"route add local 198.51.100.0/24 dev lo", "route add local 2001:db8:c::/64 dev lo", "addr add 2001:db8:c::1/128 dev eth0 nodad",
		"route add default via 100.64.0.1 src 198.51.100.1", "route add default via 2001:db8:a::1 src 2001:db8:c::1")
	for i := 1; i <= 3; i++ {
		node := newHost(fmt.Sprint("node", i), AddrsOf(fmt.Sprint("node", i)))
		n.Nodes = append(n.Nodes, node)
		node.Sysctl(t, forwarding...)
		lan.Plug(t, node.Namespace, "eth0", node.Addrs[0].String()+"/24", node.Addrs[1].String()+"/64")
		routes := []string{"route add default via 192.0.2.1", "route add default via 2001:db8::1"}
		for other := 1; other <= 3; other++ {
			if other != i {
				routes = append(routes, fmt.Sprintf("route add 10.244.%d.0/24 via 192.0.2.1%[1]d", other),
					fmt.Sprintf("route add fd00:244:%d::/64 via 2001:db8::1%[1]d", other))
			}
		}
		for _, letter := range "ab" {
			name := fmt.Sprintf("%c%d", letter, i)
			pod := newHost(name, AddrsOf(name))
			pod.Node, n.Pods[pod.Name] = node, pod
			gateway := Pair("10.244.%d.1", "fd00:244:%d::1", i)
			testenv.Veth(t, node.Namespace, "to-"+pod.Name, pod.Namespace, "eth0")
			var inPod []string
			for f := range gateway {
				routes = append(routes, fmt.Sprintf("addr add %s dev to-%s", gateway[f], pod.Name), fmt.Sprintf("route add %s dev to-%s", pod.Addrs[f], pod.Name))
				inPod = append(inPod, fmt.Sprintf("addr add %s dev eth0", pod.Addrs[f]), fmt.Sprintf("route add default via %s dev eth0 onlink", gateway[f]))
			}
			pod.IP(t, inPod...)
		}
		node.IP(t, routes...)
		node.RunInput(t, CNIRules, "nft", "-f", "-")
	}
	// The first neighbour solicitations can be lost while links settle.
	for _, pod := range n.Pods {
		for f := range Family(2) {
			testenv.Eventually(t, 30*time.Second, func() error {
				if _, err := pod.From(f, 0).Try("udp", n.Outside.Addrs.At(f, 9), Silence); !errors.Is(err, syscall.ECONNREFUSED) {
					return fmt.Errorf("%s does not reach the outside: %w", pod.Name, err)
				}
				return nil
			})
		}
	}
	shared = n
	return n
}
