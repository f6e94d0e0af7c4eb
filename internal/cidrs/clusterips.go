package cidrs

import (
	"maps"
	"net/netip"
	"slices"
)

// maxServiceHostBits is the size of the largest Service CIDR that an API server with no
// ServiceCIDR API accepts: a /12, or a /108.
const maxServiceHostBits = 20

// coverClusterIPs returns the smallest prefix that holds all ClusterIPs of a family. That lies
// within the true CIDR, seldom changes, and is one element for the kernel however many Services
// there are. Addresses too far apart for one CIDR, as after a renumbering, are covered apart.
func coverClusterIPs(ips []netip.Prefix) []netip.Prefix {
	covers := map[netip.Prefix]netip.Prefix{}
	for _, ip := range ips {
		if !ip.IsSingleIP() {
			covers[ip] = ip // A ServiceCIDR.
			continue
		}
		largest := widen(ip, maxServiceHostBits)
		cover, ok := covers[largest]
		if !ok {
			cover = ip
		}
		for !cover.Contains(ip.Addr()) {
			cover = widen(cover, 1)
		}
		covers[largest] = cover
	}
	return merge(slices.Collect(maps.Values(covers)))
}

func widen(prefix netip.Prefix, bits int) netip.Prefix {
	return netip.PrefixFrom(prefix.Addr(), prefix.Bits()-bits).Masked()
}
