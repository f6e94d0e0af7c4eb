package routes

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/config"
)

const (
	defaultLocalPref = 100
	noExport         = 0xffffff01
	// worstRank is shared by all the nodes further down. It bounds the AS path, and the number of
	// nodes that send anything when a ranking shifts.
	worstRank = 8
)

func localPrefOf(a *config.BGPAdvertisement) uint32 { return cmp.Or(a.LocalPref, defaultLocalPref) }

// mergeAdvertisements gives one route the communities of all that ask for it, and the highest
// local preference that any of them sets. It returns nil when none is for the peer.
func mergeAdvertisements(advertisements []*config.BGPAdvertisement, peer string) *Attributes {
	var merged *Attributes
	for _, a := range advertisements {
		if len(a.Peers) > 0 && !slices.Contains(a.Peers, peer) {
			continue
		}
		if merged == nil {
			merged = &Attributes{}
		}
		merged.LocalPref = max(merged.LocalPref, a.LocalPref)
		merged.Communities = append(merged.Communities, a.Communities...)
		merged.LargeCommunities = append(merged.LargeCommunities, a.LargeCommunities...)
	}
	if merged == nil {
		return nil
	}
	merged.LocalPref = cmp.Or(merged.LocalPref, defaultLocalPref)
	slices.Sort(merged.Communities)
	slices.SortFunc(merged.LargeCommunities, func(a, b [3]uint32) int { return slices.Compare(a[:], b[:]) })
	merged.Communities, merged.LargeCommunities = slices.Compact(merged.Communities), slices.Compact(merged.LargeCommunities)
	return merged
}

// hostAttributes returns nil when the peer is not to have a route for the address alone.
func hostAttributes(host netip.Prefix, c *claimed, peer string) *Attributes {
	exact := slices.DeleteFunc(slices.Clone(c.advertisements), func(a *config.BGPAdvertisement) bool {
		return advertisedPrefix(host.Addr(), a) != host
	})
	attributes := mergeAdvertisements(exact, peer)
	if !c.Single {
		return attributes
	}
	if attributes == nil {
		// An aggregate leads to any node, so only a host route can pick one. It was not asked for, so it
		// stays in the router's AS.
		if attributes = mergeAdvertisements(c.advertisements, peer); attributes == nil {
			return nil
		}
		if !slices.Contains(attributes.Communities, noExport) {
			attributes.Communities = append(attributes.Communities, noExport)
		}
	}
	attributes.MED = rankMED(c.Rank, c.rankTaken)
	if c.Rank > 0 {
		// Each step down the ranking is worse by the first thing that a router compares: local
		// preference on iBGP, the AS path's length on eBGP.
		attributes.LocalPref = c.lowestPref - min(c.lowestPref, uint32(c.Rank))
		attributes.Prepend = c.Rank
	}
	return attributes
}
