package kernel

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func (c *cluster) vlan() {
	c.guest.shell(`
		tagged() {
			ip $1 -batch - <<-END
				link add link $2 name $2.100 up type vlan id 100
				addr add 203.0.113.$3/24 dev $2.100
				addr add 2001:db8:100::$3/64 dev $2.100 nodad
			END
		}
		tagged "" bond1 11
		tagged "-n client" eth3 99`)
	c.Apply(`
apiVersion: lb-controller.dev/v1beta1
kind: IPAddressPool
metadata: {name: tagged}
spec: {addresses: [203.0.113.200-203.0.113.209, "2001:db8:100::200-2001:db8:100::209"], autoAssign: false}
---
apiVersion: lb-controller.dev/v1beta1
kind: L2Advertisement
metadata: {name: tagged}
spec: {ipAddressPools: [tagged]}
`)
	c.AddPod("ftp", c.guest.Node)
	for _, vip := range c.service("ftp", "{port: 21}", "ports=30000-30999/tcp", "pool=tagged") {
		if answer := c.askFromGuest(unix.IPPROTO_TCP, vip, 30500); !strings.HasPrefix(answer, "ftp 30500 ") {
			c.t.Errorf("%s on the VLAN gave %q", vip, answer)
		}
		if nodes := c.Answerers(vip); len(nodes) > 0 {
			c.t.Errorf("%v answer for %s on the untagged LAN", nodes, vip)
		}
	}
}

func (c *cluster) bondFailover() {
	c.guest.shell("ip link set eth0 down")
	c.Eventually(func() error {
		if active := c.guest.shell("cat /sys/class/net/bond1/bonding/active_slave"); active != "eth1" {
			return fmt.Errorf("the bond uses %q", active)
		}
		return nil
	})
	for _, vip := range c.Addresses("sip") {
		equal(c.t, "the node that answers", c.WaitAnswerer(vip), c.guest.Node)
		c.LAN.WaitAnswer(lab.UDP, vip, 20000)
	}
}

func (c *cluster) ipvs() {
	c.AddPod("web", c.other)
	c.AddPod("dns", c.other)
	c.service("web", "{port: 80, targetPort: 8080}", "forwarding=proxy")
	c.service("dns", "{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}")
	// Only now, because each of its passes takes the guest many seconds.
	c.guest.start(c.guest.KubeProxy, "--proxy-mode=ipvs")
	c.guest.waitHTTP("http://127.0.0.1:10256/healthz")
	web, dns := c.Addresses("web"), c.Addresses("dns")
	testenv.Eventually(c.t, slowly, func() error {
		// kube-proxy adds the addresses long before its pass ends, and a command in the guest would hold that up.
		_, v4 := c.Outside.Probe(lab.TCP, web[0], 80)
		_, v6 := c.Outside.Probe(lab.TCP, web[1], 80)
		if err := errors.Join(v4, v6); err != nil {
			return err
		}
		listed := c.guest.shell("ip -oneline addr | grep kube-ipvs0 || true")
		for _, vip := range slices.Concat(web, dns) {
			if !strings.Contains(listed, vip.String()+"/") {
				return fmt.Errorf("kube-ipvs0 lacks %s", vip)
			}
		}
		return nil
	})
	for i := range web {
		c.reaches(c.Outside, lab.TCP, web[i], 80, c.Pod("web"), 8080)
		c.refuses(lab.TCP, web[i], 10256) // kube-proxy listens there, on every address.
		c.reaches(c.Outside, lab.UDP, dns[i], 53, c.Pod("dns"), 53)
		c.reaches(c.Outside, lab.TCP, c.Addresses("sip")[i], 5060, c.Pod("sip-1"), 5060)
		c.reaches(c.Outside, lab.UDP, c.Addresses("media")[i], 20000, c.Pod("media-1"), 20000)
	}
}

// oneAnswerer moves the addresses away from the guest, which keeps them on kube-ipvs0.
func (c *cluster) oneAnswerer() {
	vips := slices.Concat(c.Addresses("web"), c.Addresses("dns"))
	for _, vip := range vips {
		equal(c.t, "the node that answers", c.WaitAnswerer(vip), c.guest.Node)
	}
	c.other.Unlabel(excluded)
	c.guest.Label(excluded, "true")
	for _, vip := range vips {
		c.WaitAnswerer(vip, c.guest.Node)
	}
	c.Consistently(time.Second, func() error {
		if nodes := c.Answerers(vips[0]); slices.Contains(nodes, c.guest.Node) {
			return fmt.Errorf("%v answer for %s", nodes, vips[0])
		}
		return nil
	})

	// A client that has not noticed yet is still served, and the answer makes the guest ask for the
	// client. Asked in the Service's name, the client would keep to the guest for good.
	vip, client := vips[0], c.LAN.From(7)
	c.LAN.IP(c.t, fmt.Sprintf("neigh replace %s dev eth0 lladdr %s nud permanent", vip, c.guest.MAC))
	senders := c.watchARP()
	client.WaitAnswer(lab.TCP, vip, 80)
	if seen := senders(); !seen[netip.IPv4Unspecified()] || seen[vip] {
		c.t.Errorf("the guest sent ARP from %v", seen)
	}
	equal(c.t, "arp_ignore and arp_announce", c.guest.shell("cd /proc/sys/net/ipv4/conf; cat */arp_ignore */arp_announce | sort -u"), "0")
}

// watchARP returns a function that lists the addresses in whose name the guest has sent ARP since.
func (c *cluster) watchARP() func() map[netip.Addr]bool {
	var conn *packet.Conn
	must(c.t, c.LAN.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err == nil {
			conn, err = packet.Listen(eth0, packet.Datagram, unix.ETH_P_ARP, nil)
		}
		return err
	}))
	return func() map[netip.Addr]bool {
		defer conn.Close()
		must(c.t, conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
		senders := map[netip.Addr]bool{}
		for buffer := make([]byte, 64); ; {
			_, from, err := conn.ReadFrom(buffer)
			if err != nil {
				return senders
			}
			if from.String() == c.guest.MAC.String() {
				senders[netip.AddrFrom4([4]byte(buffer[14:]))] = true
			}
		}
	}
}
