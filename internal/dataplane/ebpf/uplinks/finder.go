package uplinks

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
)

// Hop is where a packet goes first.
type Hop struct {
	Link int
	// Gateway is the zero Addr if the destination is on the link.
	Gateway netip.Addr
}

// Default is one next hop of a default route.
type Default struct {
	Hop
	IPv6 bool
	// Main is true for the main routing table.
	Main   bool
	Metric int
}

// Path is the way to a host.
type Path struct {
	Hop
	Source netip.Addr
	// MTU is 0 where it is the link's.
	MTU int
}

// Finder reads one network namespace.
type Finder struct{ netlink *netlink.Handle }

// Open opens a Finder on the calling thread's network namespace.
func Open() (*Finder, error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening the routing socket: %w", err)
	}
	return &Finder{handle}, nil
}

// Close releases the socket.
func (f *Finder) Close() { f.netlink.Close() }

func toAddr(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// Links lists all links but loopback. It leaves Routed to the caller.
func (f *Finder) Links() (links []Link, err error) {
	all, err := f.netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("listing interfaces: %w", err)
	}
	addresses, err := f.netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing addresses: %w", err)
	}
	byLink := map[int][]netip.Prefix{}
	for _, address := range addresses {
		if prefix, ok := netipx.FromStdIPNet(address.IPNet); ok && prefix.Addr().IsGlobalUnicast() {
			byLink[address.LinkIndex] = append(byLink[address.LinkIndex], prefix)
		}
	}
	for _, l := range all {
		attrs := l.Attrs()
		if attrs.Flags&net.FlagLoopback != 0 {
			continue
		}
		link := Link{Index: attrs.Index, Name: attrs.Name, Kind: l.Type(), Master: attrs.MasterIndex, MTU: attrs.MTU, Addresses: byLink[attrs.Index]}
		if link.Up = attrs.Flags&net.FlagUp != 0; attrs.EncapType == "ether" {
			link.MAC = attrs.HardwareAddr
		}
		links = append(links, link)
	}
	return links, nil
}

func hopOf(link int, gateway net.IP, via netlink.Destination) Hop {
	if otherFamily, ok := via.(*netlink.Via); ok {
		gateway = otherFamily.Addr
	}
	return Hop{Link: link, Gateway: toAddr(gateway)}
}

// Defaults lists the default routes of all tables, the preferred first. It reads every route, of which there may be very many.
func (f *Finder) Defaults() (defaults []Default, err error) {
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		note := func(route netlink.Route) bool {
			if route.Type != unix.RTN_UNICAST || route.Dst != nil && slices.Max(route.Dst.Mask) != 0 {
				return true
			}
			d := Default{IPv6: family == netlink.FAMILY_V6, Main: route.Table == unix.RT_TABLE_MAIN, Metric: route.Priority}
			if d.Hop = hopOf(route.LinkIndex, route.Gw, route.Via); d.Link != 0 {
				defaults = append(defaults, d)
			}
			for _, path := range route.MultiPath {
				d.Hop = hopOf(path.LinkIndex, path.Gw, path.Via)
				defaults = append(defaults, d)
			}
			return true
		}
		if err := f.netlink.RouteListFilteredIter(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE, note); err != nil {
			return nil, fmt.Errorf("listing routes: %w", err)
		}
	}
	rank := map[bool]int{false: 1}
	slices.SortStableFunc(defaults, func(a, b Default) int { return cmp.Or(rank[a.Main]-rank[b.Main], a.Metric-b.Metric) })
	return defaults, nil
}

// PathTo asks the kernel how it would reach a host.
func (f *Finder) PathTo(host netip.Addr) (Path, bool) {
	routes, err := f.netlink.RouteGet(host.AsSlice())
	if err != nil || len(routes) == 0 || routes[0].Type != unix.RTN_UNICAST {
		return Path{}, false
	}
	r := routes[0]
	return Path{Hop: hopOf(r.LinkIndex, r.Gw, r.Via), Source: toAddr(r.Src), MTU: r.MTU}, true
}

// Neighbour is a host on a link.
type Neighbour struct {
	Link int
	Addr netip.Addr
}

// MACs gives the hardware addresses that the kernel knows just now.
func (f *Finder) MACs() (map[Neighbour][6]byte, error) {
	macs := map[Neighbour][6]byte{}
	neighbours, err := f.netlink.NeighList(0, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing neighbours: %w", err)
	}
	for _, n := range neighbours {
		if len(n.HardwareAddr) == 6 {
			macs[Neighbour{n.LinkIndex, toAddr(n.IP)}] = [6]byte(n.HardwareAddr)
		}
	}
	return macs, nil
}
