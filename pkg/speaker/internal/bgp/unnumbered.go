package bgp

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"
)

// discoveryTime is how long routers have to answer. It delays the end of a speaker too.
const discoveryTime = 100 * time.Millisecond

// findUnnumberedPath finds the one router on a link, and makes this node known to it.
func findUnnumberedPath(name string) (path, error) {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return path{}, fmt.Errorf("this node has no interface %q: check the name, or narrow nodeSelectors", name)
	}
	addresses, err := linkAddresses(link.Index)
	if err != nil {
		return path{}, err
	}
	i := slices.IndexFunc(addresses, func(a netip.Addr) bool { return a.Is6() && a.IsLinkLocalUnicast() })
	if i < 0 {
		return path{}, fmt.Errorf("%s has no IPv6 link-local address: bring it up, with IPv6 enabled", name)
	}
	own := addresses[i]
	routers, err := discoverRouters(own.WithZone(name))
	if err != nil {
		return path{}, fmt.Errorf("looking for a router on %s: %w", name, err)
	}
	routers = slices.DeleteFunc(routers, func(a netip.Addr) bool { return slices.Contains(addresses, a) })
	switch len(routers) {
	case 0:
		return path{}, fmt.Errorf("no router answers on %s: it must forward IPv6 there, or send router advertisements", name)
	case 1:
		return path{local: own.WithZone(name), remote: routers[0].WithZone(name), nextHop4: own, nextHop6: own}, nil
	default:
		return path{}, fmt.Errorf("several routers answer on %s: unnumbered peering needs a point-to-point link, so set peerAddress", name)
	}
}

func discoverRouters(local netip.Addr) ([]netip.Addr, error) {
	conn, err := icmp.ListenPacket("ip6:ipv6-icmp", local.String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	// Neighbour discovery ignores what may have crossed a router.
	if err := conn.IPv6PacketConn().SetMulticastHopLimit(255); err != nil {
		return nil, err
	}
	for _, m := range []struct {
		to     net.IP
		kind   ipv6.ICMPType
		length int
	}{
		// A router learns its neighbour's address from this. All zeros, it offers no route and no setting.
		{net.IPv6linklocalallnodes, ipv6.ICMPTypeRouterAdvertisement, 16},
		{net.IPv6linklocalallrouters, ipv6.ICMPTypeRouterSolicitation, 8},
		{net.IPv6linklocalallrouters, ipv6.ICMPTypeEchoRequest, 8},
	} {
		message := make([]byte, m.length)
		message[0] = byte(m.kind)
		if _, err := conn.WriteTo(message, &net.IPAddr{IP: m.to, Zone: local.Zone()}); err != nil {
			return nil, err
		}
	}
	if err := conn.SetReadDeadline(time.Now().Add(discoveryTime)); err != nil {
		return nil, err
	}
	var routers []netip.Addr
	for message := make([]byte, 1500); ; {
		n, from, err := conn.ReadFrom(message)
		if err != nil {
			return routers, nil // The time is up.
		}
		sender, _ := netip.AddrFromSlice(from.(*net.IPAddr).IP)
		kind := ipv6.ICMPType(message[0])
		answer := n > 0 && (kind == ipv6.ICMPTypeEchoReply || kind == ipv6.ICMPTypeRouterAdvertisement)
		if answer && sender.IsLinkLocalUnicast() && !slices.Contains(routers, sender) {
			routers = append(routers, sender)
		}
	}
}
