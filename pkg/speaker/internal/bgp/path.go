package bgp

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// path is how this node reaches a router, as the kernel sees it now.
type path struct {
	// local and remote carry their interface as the zone when they are link-local.
	local, remote netip.Addr
	vrf           vrf
	// routed is true when the router is not on a link of this node.
	routed   bool
	routerID netip.Addr
	// nextHop4 is an IPv6 address when the node has no IPv4 one to give (RFC 8950).
	// Either is invalid when the session cannot carry that family.
	nextHop4, nextHop6 netip.Addr
}

func (p path) nextHop(prefix netip.Prefix) netip.Addr {
	if prefix.Addr().Is4() {
		return p.nextHop4
	}
	return p.nextHop6
}

// findPath keeps to the previous path's next hops where it has a choice.
func findPath(s settings, previous path, node string) (p path, err error) {
	n := s.neighbor
	if s.rival != "" {
		return path{}, fmt.Errorf("BGPPeer %s already connects this node to that router: narrow the nodeSelectors of one of the two", s.rival)
	}
	within, err := findVRF(n.vrf, cmp.Or(n.link, n.address.Zone()))
	if err != nil {
		return path{}, err
	}
	if n.link != "" {
		p, err = findUnnumberedPath(n.link)
	} else {
		p, err = findNumberedPath(s, previous)
	}
	if err != nil {
		return path{}, err
	}
	if p.vrf = within; !n.ipv4 {
		p.nextHop4 = netip.Addr{}
	}
	if !n.ipv6 {
		p.nextHop6 = netip.Addr{}
	}
	local4, _ := firstOfEachFamily([]netip.Addr{p.local})
	p.routerID = cmp.Or(n.routerID, local4, s.nodeIPv4, routerIDOf(node))
	return p, nil
}

func findNumberedPath(s settings, previous path) (path, error) {
	n := s.neighbor
	if n.vrf != "" {
		s.nodeIPv4, s.nodeIPv6 = netip.Addr{}, netip.Addr{} // They are no next hops for a router in another VRF.
	}
	routes, err := netlink.RouteGetWithOptions(n.address.AsSlice(), &netlink.RouteGetOptions{SrcAddr: n.source.AsSlice(), Oif: cmp.Or(n.address.Zone(), n.vrf)})
	if err != nil || len(routes) == 0 {
		if n.source.IsValid() {
			return path{}, fmt.Errorf("no route from %v to %v: check that this node has the sourceAddress, or narrow nodeSelectors", n.source, n.address)
		}
		return path{}, fmt.Errorf("no route to %v: check peerAddress and this node's links, or narrow nodeSelectors", n.address)
	}
	route := routes[0]
	chosen, _ := netip.AddrFromSlice(route.Src)
	p := path{local: cmp.Or(n.source, chosen.Unmap()), remote: n.address, routed: route.Gw != nil || route.Via != nil}
	if !p.local.IsValid() {
		return path{}, fmt.Errorf("this node has no address from which to reach %v", n.address)
	}
	own := p.local.WithZone("")
	if own.Is6() && own.IsLinkLocalUnicast() {
		p.local = own.WithZone(n.address.Zone())
	}

	// The other family's next hop must be an address of that family, or routers drop the route.
	var link4, link6 netip.Addr
	if own.Is4() && n.ipv6 || own.Is6() && n.ipv4 {
		addresses, err := linkAddresses(route.LinkIndex)
		if err != nil {
			return path{}, err
		}
		// The node's own address is the likeliest to last; a floating one may be listed before it.
		preferred := slices.DeleteFunc([]netip.Addr{s.nodeIPv4, s.nodeIPv6, previous.nextHop4, previous.nextHop6},
			func(a netip.Addr) bool { return !slices.Contains(addresses, a) })
		link4, link6 = firstOfEachFamily(append(preferred, addresses...))
	}
	if own.Is4() {
		p.nextHop4, p.nextHop6 = own, cmp.Or(link6, s.nodeIPv6)
	} else {
		p.nextHop4, p.nextHop6 = cmp.Or(link4, s.nodeIPv4, own), own
	}
	return p, nil
}

// linkAddresses leaves out those that cannot be used yet, or will soon go.
func linkAddresses(index int) ([]netip.Addr, error) {
	all, err := netlink.AddrList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing this node's addresses: %w", err)
	}
	var addresses []netip.Addr
	for _, a := range all {
		if ip, ok := netip.AddrFromSlice(a.IP); ok && a.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_TEMPORARY|unix.IFA_F_DEPRECATED) == 0 {
			addresses = append(addresses, ip.Unmap())
		}
	}
	return addresses, nil
}

// firstOfEachFamily passes over link-local and loopback addresses.
func firstOfEachFamily(addresses []netip.Addr) (ipv4, ipv6 netip.Addr) {
	for _, a := range addresses {
		switch {
		case !a.IsGlobalUnicast():
		case a.Is4():
			ipv4 = cmp.Or(ipv4, a)
		default:
			ipv6 = cmp.Or(ipv6, a)
		}
	}
	return ipv4, ipv6
}

// routerIDOf makes an ID that looks like a unicast address, since some routers refuse any other.
func routerIDOf(node string) netip.Addr {
	hash := fnv.New32a()
	hash.Write([]byte(node))
	var id [4]byte
	binary.BigEndian.PutUint32(id[:], hash.Sum32())
	id[0] = 1 + id[0]%126
	return netip.AddrFrom4(id)
}
