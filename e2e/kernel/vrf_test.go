package kernel

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// redRouter takes one session of each family, with BFD. It is the client too.
const redRouter = `
log stderr all;
router id 172.22.0.1;
protocol device {}
protocol bfd { interface "*" { interval 1 s; multiplier 20; }; }
protocol kernel { ipv4 { export where source = RTS_BGP; }; }
protocol kernel { ipv6 { export where source = RTS_BGP; }; }
protocol bgp { local as 64600; neighbor 172.22.0.11 as 64513; passive; bfd; password "red"; ipv4 { import all; export none; }; }
protocol bgp { local as 64600; neighbor 2001:db8:22::11 as 64513; passive; bfd; ipv6 { import all; export none; }; }
`

// vrf peers with a router that only the guest's VRF leads to. It takes eth3 from the guest's client, so it comes last.
func (c *cluster) vrf() {
	c.guest.Unlabel(excluded)
	c.other.Label(excluded, "true")
	c.Apply(`
{apiVersion: lb-controller.dev/v1beta1, kind: BFDProfile, metadata: {name: slow}, spec: {receiveInterval: 1000, transmitInterval: 1000, detectMultiplier: 20}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BGPPeer, metadata: {name: red4},
 spec: {vrf: red, peerAddress: 172.22.0.1, peerASN: 64600, myASN: 64513, bfdProfile: slow, password: red}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BGPPeer, metadata: {name: red6},
 spec: {vrf: red, peerAddress: "2001:db8:22::1", peerASN: 64600, myASN: 64513, bfdProfile: slow}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: red},
 spec: {addresses: [172.23.0.10, "2001:db8:23::10"], autoAssign: false, gateways: [172.22.0.1, "2001:db8:22::1"]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BGPAdvertisement, metadata: {name: red}, spec: {ipAddressPools: [red]}}`)
	c.waitSessions(func(s v1beta1.Session) bool { return strings.Contains(s.LastError, `no VRF "red"`) })

	router := c.LAN
	router.Namespace = testenv.NewNamespace(c.t, "red")
	router.V4, router.V6 = netip.MustParseAddr("172.24.0.1"), netip.MustParseAddr("2001:db8:24::1")
	c.Switch.Plug(c.t, router.Namespace, "eth0", "172.22.0.1/24", "2001:db8:22::1/64")
	router.IP(c.t, "addr add 172.24.0.1/32 dev lo", "addr add 2001:db8:24::1/128 dev lo")
	c.Process(router.Namespace, "red-bird", "bird", "-f", "-c", c.WriteFile("red/bird.conf", redRouter), "-s", c.Dir+"/red/bird.ctl").Start()
	// The rules are those of docs/bgp.md: they lead from the VRF to the pods.
	c.guest.shell(`
		ip -n client link set eth3 netns $$
		ip -batch - <<-END
			link add red up type vrf table 22
			link set eth3 master red up
			addr add 172.22.0.11/24 dev eth3
			addr add 2001:db8:22::11/64 dev eth3 nodad
			route add default via 172.22.0.1 vrf red
			route add ::/0 via 2001:db8:22::1 vrf red
		END
		ip rule add to %s lookup main pref 999
		ip -6 rule add to %s lookup main pref 999`, lab.PodNet.V4, lab.PodNet.V6)
	c.waitSessions(func(s v1beta1.Session) bool { return s.State == v1beta1.SessionEstablished && s.BFD == "Up" })

	pod := c.AddPod("red", c.guest.Node)
	for _, vip := range c.service("red", "{port: 80}", "pool=red") {
		equal(c.t, "the client that the pod sees", c.reaches(router, lab.TCP, vip, 80, pod, 80).Source.Addr(), router.AddrFor(vip))
	}
}

// waitSessions waits until something holds of both sessions of the guest.
func (c *cluster) waitSessions(holds func(v1beta1.Session) bool) {
	c.t.Helper()
	testenv.Eventually(c.t, slowly, func() error {
		speaker, err := lab.Get[v1beta1.Speaker](c.Lab, "speakers", c.guest.Name)
		if err != nil {
			return err
		}
		if sessions := speaker.Status.Sessions; len(sessions) != 2 || !holds(sessions[0]) || !holds(sessions[1]) {
			return fmt.Errorf("the sessions are %+v", sessions)
		}
		return nil
	})
}
