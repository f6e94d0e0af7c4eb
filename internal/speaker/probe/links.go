package probe

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// uplinkFor finds where a client's packet would come in: the link with the address's subnet, or else the one that leads to the client.
func uplinkFor(p Probe) (netlink.Link, error) {
	addresses, err := netlink.AddrList(nil, int(layoutOf(p.To.Addr()).family))
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	for _, address := range addresses {
		// IPVS keeps Services' addresses on a dummy link, which does no ARP.
		if !address.Contains(p.To.Addr().AsSlice()) {
			continue
		}
		if link, err := netlink.LinkByIndex(address.LinkIndex); err == nil && link.Attrs().RawFlags&(unix.IFF_LOOPBACK|unix.IFF_NOARP|unix.IFF_UP) == unix.IFF_UP {
			return link, nil
		}
	}
	routes, err := netlink.RouteGet(p.From.Addr().AsSlice())
	if err != nil || len(routes) == 0 {
		return nil, fmt.Errorf("the node has no route to %s, so it could not answer that client; give it one", p.From.Addr())
	}
	return netlink.LinkByIndex(routes[0].LinkIndex)
}

// exitsFor lists the links by which a packet for the client could leave the node.
func exitsFor(p Probe) ([]netlink.Link, error) {
	var indexes []int
	if uplink, err := uplinkFor(p); err == nil {
		indexes = append(indexes, uplink.Attrs().Index)
	}
	anyTable := &netlink.Route{Table: unix.RT_TABLE_UNSPEC}
	err := netlink.RouteListFilteredIter(int(layoutOf(p.From.Addr()).family), anyTable, netlink.RT_FILTER_TABLE, func(route netlink.Route) bool {
		if route.Type == unix.RTN_UNICAST && (route.Dst == nil || route.Dst.Contains(p.From.Addr().AsSlice())) {
			indexes = append(indexes, route.LinkIndex)
			for _, hop := range route.MultiPath {
				indexes = append(indexes, hop.LinkIndex)
			}
		}
		return true
	})
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("listing routes: %w", err)
	}
	slices.Sort(indexes)
	var links []netlink.Link
	for _, index := range slices.Compact(indexes) {
		if link, err := netlink.LinkByIndex(index); err == nil && link.Attrs().Flags&net.FlagLoopback == 0 {
			links = append(links, link)
		}
	}
	return links, nil
}

func hasTrafficFilters(link netlink.Link) bool {
	filters, err := netlink.FilterList(link, netlink.HANDLE_MIN_INGRESS)
	return err != nil || len(filters) > 0
}

// CNIHasPrograms reports whether the node has the links that Cilium or Calico's eBPF mode make.
func CNIHasPrograms() bool {
	return slices.ContainsFunc([]string{"cilium_host", "bpfin.cali"}, func(name string) bool {
		_, err := netlink.LinkByName(name)
		return err == nil
	})
}

func isOwnAddress(ip netip.Addr) bool {
	routes, err := netlink.RouteGet(ip.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

// routingObstacle asks the kernel why it does not route a packet that came in on a link, and is empty if it would.
func routingObstacle(f flow, link string) string {
	from, to := f.from.Addr(), f.to.Addr()
	setting := "net/ipv6/conf/all/forwarding"
	if to.Is4() {
		setting = "net/ipv4/conf/" + link + "/forwarding"
	}
	if value, err := os.ReadFile("/proc/sys/" + setting); err == nil && strings.TrimSpace(string(value)) == "0" {
		return fmt.Sprintf("IP forwarding is off. Set the sysctl %s to 1.", setting)
	}
	if _, err := netlink.RouteGet(to.AsSlice()); err != nil {
		return fmt.Sprintf("There is no route to %s. Check the CNI's pod on this node.", to)
	}
	_, err := netlink.RouteGetWithOptions(to.AsSlice(), &netlink.RouteGetOptions{Iif: link, SrcAddr: from.AsSlice()})
	switch {
	case err == nil:
		return ""
	case to.Is4() && (errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EINVAL)):
		return fmt.Sprintf("The reverse path filter refuses %s on %s. Route that client by this link, or set the sysctl net/ipv4/conf/%[2]s/rp_filter to 2.", from, link)
	}
	return fmt.Sprintf("The kernel has no route from %s on %s to %s (%v). Check the node's routing rules.", from, link, to, err)
}
