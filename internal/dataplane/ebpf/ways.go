package ebpf

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/uplinks"
)

// wayOut says how packets from an address leave this node. If they will take a wrong way, it says why.
func (n *network) wayOut(ip netip.Addr, address *dataplane.Address, cluster *dataplane.Cluster) (way programs.Address, problem string) {
	if address == nil || !address.Exclusive {
		return way, ""
	}
	direct := servesDirectly(address)
	if direct {
		way.Announcer = nodeAddress(cluster, address.Announcer, ip)
		// A cloud, like a network that guards the address, drops a node's packet with a client's source.
		if address.Guarded || !address.Virtual {
			way.Flags = programs.AddressWrapped
		}
	}
	canRelay := way.Announcer != [16]byte{}
	if canRelay && address.ReplyViaAnnouncer {
		way.Way = programs.WayAnnouncer
		return way, ""
	}
	if !address.Virtual {
		return way, ""
	}
	hop, problem := n.gatewayFor(ip, address.Gateway)
	switch {
	case problem != "" && canRelay:
		way.Way, problem = programs.WayAnnouncer, ""
	case hop.Link != 0:
		way.Way, way.Link = programs.WayGateway, uint32(hop.Link)
		if hop.Gateway.IsValid() {
			way.Gateway = hop.Gateway.As16()
		}
		link, subnet := n.subnetOf(ip)
		if link == nil || link.Index != hop.Link {
			_, subnet = n.subnetOf(hop.Gateway)
		}
		if !subnet.IsValid() {
			subnet = netip.PrefixFrom(ip, ip.BitLen())
		}
		way.Subnet, way.SubnetMask = subnet.Addr().As16(), [16]byte(net.CIDRMask(128-ip.BitLen()+subnet.Bits(), 128))
	}
	// The programs redirect only what the kernel has routed to an uplink.
	if exit, _ := n.mainDefault(ip); problem == "" && address.Gateway.IsValid() && n.uplink(exit.Link) == nil {
		problem = fmt.Sprintf("This node has no default route over an Ethernet link in the family of %s, so answers are lost before they can take the pool's gateway. Add one, by any next hop.", ip)
	}
	return way, problem
}

// gatewayFor gives the zero Hop where the node's own routes will do.
func (n *network) gatewayFor(ip, gateway netip.Addr) (hop uplinks.Hop, problem string) {
	link, subnet := n.subnetOf(ip)
	if gateway.IsValid() {
		if own, _ := n.subnetOf(gateway); own != nil && (link == nil || !subnet.Contains(gateway)) {
			link = own
		}
		if link != nil {
			return uplinks.Hop{Link: link.Index, Gateway: gateway}, ""
		}
		for _, d := range n.defaults {
			if d.Gateway == gateway && n.uplink(d.Link) != nil {
				return d.Hop, ""
			}
		}
		return hop, fmt.Sprintf("No link of this node leads to %s, the gateway of %s. Give the node an address on that network, or correct the pool's spec.gateways.", gateway, ip)
	}
	var preferred *uplinks.Default
	for i, d := range n.defaults {
		if link == nil || d.IPv6 != ip.Is6() {
			continue
		}
		if preferred == nil && d.Main {
			preferred = &n.defaults[i]
		}
		if d.Link != link.Index {
			continue
		}
		if preferred == &n.defaults[i] && !n.sharesDefault(d) || !d.Gateway.IsValid() || d.Gateway.Is6() != ip.Is6() {
			return hop, ""
		}
		return d.Hop, ""
	}
	if preferred == nil {
		return hop, ""
	}
	return hop, fmt.Sprintf("%s is on %s, which has no default route, so answers to clients beyond %s leave by another link. Set spec.gateways on its pool.", ip, link.Name, subnet)
}

// mainDefault is the default route that the kernel prefers in an address's family.
func (n *network) mainDefault(ip netip.Addr) (uplinks.Default, bool) {
	for _, d := range n.defaults {
		if d.Main && d.IPv6 == ip.Is6() {
			return d, true
		}
	}
	return uplinks.Default{}, false
}

// sharesDefault reports whether another link has a default route that is as good.
func (n *network) sharesDefault(d uplinks.Default) bool {
	for _, other := range n.defaults {
		if other.Main && other.IPv6 == d.IPv6 && other.Metric == d.Metric && other.Link != d.Link {
			return true
		}
	}
	return false
}

// subnetOf finds the narrowest subnet of an uplink that holds an address.
func (n *network) subnetOf(ip netip.Addr) (link *uplinks.Uplink, subnet netip.Prefix) {
	for i, u := range n.uplinks {
		for _, prefix := range u.Addresses {
			if u.Up && !prefix.IsSingleIP() && prefix.Contains(ip) && prefix.Bits() > subnet.Bits() {
				link, subnet = &n.uplinks[i], prefix.Masked()
			}
		}
	}
	return link, subnet
}

// relayGrace is how long a speaker that has just started may take to learn who announces.
const relayGrace = 5 * time.Second

// relays are the announcers through which the previous speaker sent, by address. They hold until this one knows better.
type relays struct {
	via   map[netip.Addr][16]byte
	until time.Time
}

func (c *config) inheritRelays() relays {
	r := relays{via: map[netip.Addr][16]byte{}, until: time.Now().Add(relayGrace)}
	for ip, way := range c.addresses.inherited {
		if way.Way == programs.WayAnnouncer {
			r.via[programs.Addr(ip)] = way.Announcer
		}
	}
	return r
}

func (r *relays) lapsed() bool { return len(r.via) > 0 && time.Now().After(r.until) }

// takeLapsed gives the addresses that must be written again.
func (r *relays) takeLapsed(state *dataplane.State) map[netip.Addr]*dataplane.Address {
	if !r.lapsed() {
		return nil
	}
	addresses := map[netip.Addr]*dataplane.Address{}
	for ip := range r.via {
		addresses[ip] = state.Addresses[ip]
	}
	r.via = nil
	return addresses
}

func (r *relays) amend(ip netip.Addr, way *programs.Address, state *dataplane.State) {
	via, ok := r.via[ip]
	if !ok {
		return
	}
	address, entersHere := state.Addresses[ip], func(name string) bool { return state.Services[name].Announcing }
	if address == nil || !servesDirectly(address) || address.Announcer != "" || slices.ContainsFunc(servicesOn(address), entersHere) {
		delete(r.via, ip)
		return
	}
	way.Way, way.Announcer = programs.WayAnnouncer, via
}
