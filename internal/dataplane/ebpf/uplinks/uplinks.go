// Package uplinks finds the links by which a node meets the outside, and the ways to the other nodes.
package uplinks

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Link is one of the node's interfaces.
type Link struct {
	Index int
	Name  string
	// Kind is the kernel's name for the driver, or "device" for hardware.
	Kind string
	// Master is the bond, bridge or VRF that the link is a member of, or 0.
	Master int
	MTU    int
	Up     bool
	// MAC is empty on a link whose packets have no Ethernet header.
	MAC net.HardwareAddr
	// Addresses are the global ones.
	Addresses []netip.Prefix
	// Routed is true if a default route, or the way to another node, leads through the link.
	Routed bool
}

// Uplink is a link to the outside.
type Uplink struct {
	Link
	// Ports are a bridge's members. Arriving packets must be taken there, because br_netfilter
	// shows them to nftables before they reach the bridge's own hook.
	Ports []Link
}

// wired kinds lead to a switch even with no address, as on a VLAN that has only a pool.
var wired = []string{"device", "bond", "team", "vlan"}

// neverWired kinds carry no packet from outside, or only one that another link has carried.
var neverWired = []string{"dummy", "vrf", "ifb"}

// podPrefixes begin the names of CNIs' and hypervisors' own links.
var podPrefixes = []string{
	"veth", "cni", "cali", "lxc", "cilium_", "flannel", "kube-", "tunl", "vxlan.calico", "vxlan-v6.calico",
	"wireguard.cali", "wg-v6.cali", "bpfin.cali", "bpfout.cali", "antrea-", "ovn-k8s-", "genev_sys", "weave", "vnet",
}

// Cluster tells a node's own networks from the pods'.
type Cluster struct {
	// Own are the addresses that this node's Node lists.
	Own []netip.Addr
	// Inside reports whether an address is a pod's, a ClusterIP or a node's.
	Inside func(netip.Addr) bool
}

// Select picks the uplinks among a node's links. Only Ethernet counts.
func Select(links []Link, cluster Cluster) (out []Uplink) {
	kinds := map[int]string{}
	for _, link := range links {
		kinds[link.Index] = link.Kind
	}
	for _, link := range links {
		if link.MAC == nil || link.Master != 0 && kinds[link.Master] != "vrf" || !leadsOutside(link, links, cluster) {
			continue
		}
		uplink := Uplink{Link: link}
		if link.Kind == "bridge" {
			uplink.Ports = portsOf(link, links)
		}
		out = append(out, uplink)
	}
	return out
}

func leadsOutside(link Link, links []Link, cluster Cluster) bool {
	has := func(matches func(netip.Addr) bool) bool {
		return slices.ContainsFunc(link.Addresses, func(p netip.Prefix) bool { return matches(p.Addr()) })
	}
	switch {
	case slices.Contains(neverWired, link.Kind), !link.Up && len(link.Addresses) == 0:
		return false
	case has(func(addr netip.Addr) bool { return slices.Contains(cluster.Own, addr) }):
		return true
	case forPods(link):
		return false
	case link.Kind == "bridge" && !link.Routed && len(portsOf(link, links)) == 0:
		return false // Its guests, such as Docker's, may have addresses that no other node could answer.
	case link.Routed, isWired(link), has(func(addr netip.Addr) bool { return !cluster.Inside(addr) }):
		return true
	}
	return link.Kind == "bridge" && slices.ContainsFunc(portsOf(link, links), isWired)
}

func isWired(link Link) bool { return slices.Contains(wired, link.Kind) }

func forPods(link Link) bool {
	return !isWired(link) && slices.ContainsFunc(podPrefixes, func(prefix string) bool { return strings.HasPrefix(link.Name, prefix) })
}

func portsOf(bridge Link, links []Link) (ports []Link) {
	for _, link := range links {
		if link.Master == bridge.Index && !forPods(link) {
			ports = append(ports, link)
		}
	}
	return ports
}
