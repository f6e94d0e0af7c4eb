package metal

import (
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/source"
)

// broadcast is the occupant of an address at which no Service can be reached.
const broadcast = "the broadcast address of a subnet"

// network is what the nodes' links mean for the pools, in one view and one configuration.
type network struct {
	view   *source.View
	config *config.Config
	// links has each subnet of a live node, with those nodes by name.
	links map[netip.Prefix][]string
	// offLink has each pool that is probed, with the nodes that probe its addresses outside those subnets.
	offLink map[string][]string
	// occupied has the subnets' edges and the gateways.
	occupied map[netip.Addr]string
}

// survey counts speakers that have stopped too, since their networks are still there.
func survey(nodes *source.Nodes, cfg *config.Config) network {
	n := network{nodes.View, cfg, map[netip.Prefix][]string{}, map[string][]string{}, map[netip.Addr]string{}}
	for _, node := range nodes.All {
		report := nodes.Reports[node.Name]
		if report == nil {
			continue
		}
		for _, gateway := range balancer.ParseAddrs(report.Gateways) {
			n.occupied[gateway] = "a node's gateway"
		}
		for _, link := range cluster.LinksOf(report.Interfaces) {
			for _, subnet := range link.Subnets {
				probers := n.links[subnet]
				if nodes.Live(node.Name) {
					probers = append(probers, node.Name)
				}
				n.links[subnet] = probers
			}
		}
	}
	for subnet := range n.links {
		n.occupyEdges(subnet, broadcast)
	}
	for _, pool := range cfg.Pools {
		byLayer2 := slices.DeleteFunc(slices.Clone(cfg.Layer2), func(a config.Layer2Advertisement) bool { return !a.CoversPool(pool) })
		n.presumeSubnets(pool, len(byLayer2) > 0)
		if pool.SkipProbe {
			continue
		}
		// A pool that only BGP announces is on no link.
		routed := len(byLayer2) == 0 && slices.ContainsFunc(cfg.BGP, func(a config.BGPAdvertisement) bool { return a.CoversPool(pool) })
		n.offLink[pool.Name] = slices.DeleteFunc(slices.Clone(nodes.Running), func(node string) bool {
			selects := func(a config.Layer2Advertisement) bool { return a.Nodes.Matches(nodes.ByName[node].Labels) }
			return routed || len(byLayer2) > 0 && !slices.ContainsFunc(byLayer2, selects) || len(nodes.Reports[node].Interfaces) == 0
		})
	}
	return n
}

// presumeSubnets takes for subnets a pool's CIDRs that look like ones which no speaker has reported:
// those that hold a node, and those of 256 or more IPv4 addresses that are announced by ARP.
func (n network) presumeSubnets(pool config.Pool, byARP bool) {
	for _, r := range pool.Ranges {
		cidr, exact := netipx.IPRangeFrom(r.First, r.Last).Prefix()
		likely := byARP && cidr.Addr().Is4() && cidr.Bits() <= 24
		for ip := range n.view.Owners {
			likely = likely || cidr.Contains(ip)
		}
		for subnet := range n.links {
			likely = likely && !subnet.Overlaps(cidr)
		}
		if exact && likely {
			// The text differs from broadcast, so that a holder is planned again when a node confirms the guess.
			n.occupyEdges(cidr, "the broadcast address of its pool's CIDR")
		}
	}
}

func (n network) occupyEdges(subnet netip.Prefix, last string) {
	// Point-to-point links have no edges (RFC 3021, RFC 6164).
	if subnet.Bits() >= subnet.Addr().BitLen()-1 {
		return
	}
	if n.occupied[subnet.Addr()] = "the network address of a subnet"; subnet.Addr().Is4() {
		n.occupied[netipx.PrefixLastIP(subnet)] = last
	}
}

// probersOf lists, best first, the nodes that are on a link where an address would be announced or missed.
func (n network) probersOf(ip netip.Addr, pool string) []string {
	offLink, probed := n.offLink[pool]
	for bits := ip.BitLen(); probed && bits > 0; bits-- {
		if subnet, _ := ip.Prefix(bits); len(n.links[subnet]) > 0 {
			return n.links[subnet]
		}
	}
	return offLink
}
