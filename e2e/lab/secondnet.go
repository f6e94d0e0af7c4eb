package lab

import (
	"net/netip"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// The subnets of a SecondNetwork. Addresses .200 to .254, and ::200 up, are free for pools.
var (
	SecondNet = Subnets{netip.MustParsePrefix("172.20.0.0/24"), netip.MustParsePrefix("2001:db8:4::/64")}
	farNet    = Subnets{netip.MustParsePrefix("172.21.0.0/24"), netip.MustParsePrefix("2001:db8:5::/64")}
)

// SecondNetwork is a link with a router of its own, which the nodes have no route through.
type SecondNetwork struct {
	// Gateway is the router, at SecondNet's first address. Far is a client that only it leads to.
	Gateway, Far Client
	Switch       *testenv.Bridge
	// Ports are the switch's ends of the nodes' cables.
	Ports map[*Node]string
}

// AddSecondNetwork gives the nodes an eth1 on SecondNet.
func (l *Lab) AddSecondNetwork(nodes ...*Node) *SecondNetwork {
	t := l.t
	t.Helper()
	gateway, far := l.newHost("gateway"), l.newHost("far")
	second := &SecondNetwork{
		Gateway: l.client(gateway, SecondNet, routerHost), Far: l.client(far, farNet, firstClientHost),
		Switch: testenv.NewBridge(t, "second-switch"), Ports: map[*Node]string{},
	}
	l.forward(gateway)
	second.Switch.Plug(t, gateway, "eth0", SecondNet.cidrs(routerHost)...)
	testenv.Veth(t, gateway, "eth1", far, "eth0")
	gateway.IP(t, addAddresses("eth1", farNet.cidrs(routerHost))...)
	v4, v6 := farNet.host(routerHost)
	far.IP(t, addAddresses("eth0", farNet.cidrs(firstClientHost))...)
	far.IP(t, append(moreSources(farNet), "route add default via "+v4.String(), "route add ::/0 via "+v6.String())...)
	for _, n := range nodes {
		second.Ports[n] = second.Switch.Plug(t, n.Namespace, "eth1", SecondNet.cidrs(int(n.V4.As4()[3]))...)
	}
	return second
}
