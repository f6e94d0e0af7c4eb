package lab

import (
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// Sources is the number of source addresses that LAN and Outside each have, in each family.
const Sources = 64

// The last number of a host's addresses.
const (
	routerHost      = 1
	firstNodeHost   = 11
	firstClientHost = 120
)

var viaRouter = []string{"route add default via 192.0.2.1", "route add ::/0 via 2001:db8:1::1"}

func (l *Lab) buildNetwork() {
	t := l.t
	l.Switch = testenv.NewBridge(t, "switch")
	if _, err := os.Stat("/proc/sys/net/bridge"); err == nil {
		l.Switch.Sysctl(t, "net.bridge.bridge-nf-call-iptables=0", "net.bridge.bridge-nf-call-ip6tables=0")
	}
	l.Switch.RunInput(t, `
		table bridge faults {
			chain forward { type filter hook forward priority 0; }
		}`, "nft", "-f", "-")

	l.Switch.Plug(t, l.Control, "eth0", LANNet.cidrs(controlHost)...)
	t.Cleanup(func() { l.Control.IP(t, "link del eth0") })

	router := l.newHost("router")
	l.forward(router)
	l.Router = &Router{Client: l.client(router, LANNet, routerHost), Kind: l.options.Router}
	l.Router.Cable = l.plug(router, routerHost)
	if !l.options.RouterOff {
		l.Router.Start()
	}

	lan := l.newHost("lan")
	l.LAN = l.client(lan, LANNet, firstClientHost)
	l.plug(lan, firstClientHost)
	lan.IP(t, append(moreSources(LANNet), viaRouter[0], viaRouter[1], "route add "+WideLANPool.String()+" dev eth0")...)

	outside := l.newHost("outside")
	l.Outside = l.client(outside, OutsideNet, firstClientHost)
	testenv.Veth(t, router, "eth1", outside, "eth0")
	router.IP(t, addAddresses("eth1", OutsideNet.cidrs(routerHost))...)
	outside.IP(t, addAddresses("eth0", OutsideNet.cidrs(firstClientHost))...)
	outside.IP(t, append(moreSources(OutsideNet), "route add default via 198.51.100.1", "route add ::/0 via 2001:db8:2::1")...)
}

// newHost makes a namespace that inherits none of this machine's choices, and whose ICMP errors
// are not rate-limited, so that a refusal is always seen.
func (l *Lab) newHost(name string) *testenv.Namespace {
	ns := testenv.NewNamespace(l.t, name)
	ns.Sysctl(l.t, "net.ipv4.ip_forward=0", "net.ipv4.conf.all.rp_filter=0", "net.ipv4.conf.default.rp_filter=0",
		"net.ipv4.icmp_ratemask=0", "net.ipv6.icmp.ratelimit=0",
		"net.ipv4.conf.all.send_redirects=0", "net.ipv4.conf.default.send_redirects=0",
		"net.ipv6.conf.default.accept_redirects=0", "net.ipv6.conf.default.accept_ra=0")
	return ns
}

func (l *Lab) forward(ns *testenv.Namespace) {
	ns.Sysctl(l.t, "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1")
}

func moreSources(subnets Subnets) []string {
	var commands []string
	for i := 1; i < Sources; i++ {
		cidrs := subnets.cidrs(firstClientHost + i)
		// Deprecated, so that a socket which names no source gets the first.
		commands = append(commands, addAddresses("eth0", []string{cidrs[0], cidrs[1] + " preferred_lft 0"})...)
	}
	return commands
}

func addAddresses(device string, cidrs []string) []string {
	var commands []string
	for _, cidr := range cidrs {
		commands = append(commands, "addr add dev "+device+" "+cidr)
	}
	return commands
}

// Cable joins a host's eth0 to the switch.
type Cable struct {
	// Port is the switch's end.
	Port string
	// MAC is the host's end's.
	MAC net.HardwareAddr

	owner *Lab
}

func (l *Lab) plug(ns *testenv.Namespace, host int) Cable {
	cable := Cable{owner: l, Port: l.Switch.Plug(l.t, ns, "eth0", LANNet.cidrs(host)...)}
	l.must(ns.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err == nil {
			cable.MAC = eth0.HardwareAddr
		}
		return err
	}))
	return cable
}

// LinkLocal is the IPv6 link-local address of the host's end.
func (c Cable) LinkLocal() netip.Addr {
	m := c.MAC
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

// Unplug pulls the cable: the host loses its carrier.
func (c Cable) Unplug() { c.owner.Switch.IP(c.owner.t, "link set dev "+c.Port+" down") }

// Plug puts the cable back.
func (c Cable) Plug() { c.owner.Switch.IP(c.owner.t, "link set dev "+c.Port+" up") }

// Silence drops all that the host sends or is sent, until Heal. Its carrier stays.
func (c Cable) Silence() {
	c.owner.Drop("iifname " + c.Port)
	c.owner.Drop("oifname " + c.Port)
}

// Partition cuts one group of nodes off from another, until Heal. Both still reach the API server,
// the router and the clients.
func (l *Lab) Partition(a, b []*Node) {
	l.Drop("iifname " + switchPorts(a) + " oifname " + switchPorts(b))
	l.Drop("iifname " + switchPorts(b) + " oifname " + switchPorts(a))
}

// Drop makes the switch drop what matches an nftables expression, such as "th dport 7956", until Heal.
func (l *Lab) Drop(match string) {
	l.t.Helper()
	l.Switch.Run(l.t, "nft", "add rule bridge faults forward "+match+" drop")
}

// Heal ends every Silence, Partition and Drop.
func (l *Lab) Heal() { l.Switch.Run(l.t, "nft", "flush chain bridge faults forward") }

func switchPorts(nodes []*Node) string {
	var ports []string
	for _, n := range nodes {
		ports = append(ports, n.Port)
	}
	return "{ " + strings.Join(ports, ", ") + " }"
}
