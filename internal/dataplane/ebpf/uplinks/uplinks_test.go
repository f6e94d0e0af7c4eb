package uplinks

import (
	"net/netip"
	"strings"
	"testing"
)

func TestSelect(t *testing.T) {
	link := func(index int, name, kind string, master int, addresses ...string) Link {
		l := Link{Index: index, Name: name, Kind: kind, Master: master, Up: true, MAC: make([]byte, 6)}
		for _, address := range addresses {
			l.Addresses = append(l.Addresses, netip.MustParsePrefix(address))
		}
		return l
	}
	const own = "192.0.2.1/24"
	cluster := Cluster{Own: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Inside: func(addr netip.Addr) bool {
		return netip.MustParsePrefix("10.244.0.0/16").Contains(addr) || addr == netip.MustParseAddr("192.0.2.1")
	}}
	for name, c := range map[string]struct {
		links []Link
		want  string
	}{
		"flannel": {[]Link{
			link(2, "eth0", "device", 0, own), link(3, "flannel.1", "vxlan", 0, "10.244.1.0/32"),
			link(4, "cni0", "bridge", 0, "10.244.1.1/24"), link(5, "veth12", "veth", 4),
		}, "eth0"},
		"kind, whose uplink is a veth": {[]Link{link(2, "eth0", "veth", 0, own), link(3, "p1", "veth", 0, "10.244.1.1/32"), link(4, "p2", "veth", 0)}, "eth0"},
		"a CNI whose CIDR is unknown":  {[]Link{link(2, "eth0", "device", 0, own), link(3, "cilium_host", "veth", 0, "10.0.0.7/32")}, "eth0"},
		"IPVS":                         {[]Link{link(2, "eth0", "device", 0, own), link(3, "ipvs", "dummy", 0, "192.0.2.200/32")}, "eth0"},
		"a bond and a bare VLAN": {[]Link{
			link(2, "eth0", "device", 4), link(3, "eth1", "device", 4), link(4, "bond0", "bond", 0, own), link(5, "bond0.7", "vlan", 0),
		}, "bond0 bond0.7"},
		"a bridge with a bond and a guest": {[]Link{
			link(2, "eth0", "device", 3), link(3, "bond0", "bond", 4), link(4, "br0", "bridge", 0, own), link(5, "vnet0", "tuntap", 4),
		}, "br0 <bond0"},
		"Docker's bridge":  {[]Link{link(2, "eth0", "device", 0, own), link(3, "docker0", "bridge", 0, "172.17.0.1/16"), link(4, "veth1", "veth", 3)}, "eth0"},
		"a bare bridge":    {[]Link{link(2, "eth1", "device", 3), link(3, "br1", "bridge", 0)}, "br1 <eth1"},
		"a VRF":            {[]Link{link(2, "red", "vrf", 0), link(3, "eth1", "device", 2)}, "eth1"},
		"a second network": {[]Link{link(2, "eth1", "veth", 0, "203.0.113.1/24")}, "eth1"},
		"unnumbered":       {[]Link{{Index: 2, Name: "up0", Kind: "veth", Up: true, MAC: make([]byte, 6), Routed: true}}, "up0"},
		"a spare port":     {[]Link{{Index: 2, Name: "eth3", Kind: "device", MAC: make([]byte, 6)}}, ""},
		"no Ethernet":      {[]Link{{Index: 2, Name: "wg0", Kind: "wireguard", Routed: true}}, ""},
	} {
		var got []string
		for _, uplink := range Select(c.links, cluster) {
			got = append(got, uplink.Name)
			for _, port := range uplink.Ports {
				got = append(got, "<"+port.Name)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}
