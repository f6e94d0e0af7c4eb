package decide

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// replies works out where a pod's node may not send from a direct Service's address, and through which node it must.
type replies struct {
	members *membership
	// established names the BGP peers that have this node's routes. It is nil while sessions start,
	// when a router may still have the last speaker's.
	established map[string]bool
}

// observe reports whether the sessions have changed.
func (r *replies) observe(outcome Outcome) bool {
	before := r.established
	if r.established = nil; !outcome.SessionsStarting {
		r.established = map[string]bool{}
		for _, session := range outcome.Sessions {
			if session.State == v1beta1.SessionEstablished {
				r.established[session.Peer] = true
			}
		}
	}
	return len(outcome.Sessions) > 0 && ((before == nil) != (r.established == nil) || !maps.Equal(before, r.established))
}

// addEntries adds the addresses of a set whose traffic enters at another node, if this one has a pod that may send from them.
func (r *replies) addEntries(entries map[netip.Addr]forwarding.Entry, p *elections, s *service, set *addressSet) map[netip.Addr]forwarding.Entry {
	m := r.members
	last := take(&set.via)
	if m.own() == nil || !s.Egress && (!s.Direct() && !s.AddressPerPod || !hasPodOn(s, m.Node)) {
		return entries
	}
	if entries == nil {
		entries = map[netip.Addr]forwarding.Entry{}
	}
	self := election.Node{Interfaces: m.links, LostGateways: m.gateways.lost[m.Node]}
	for _, address := range set.addresses {
		inLayer2, inBGP := slices.Contains(p.layer2.Addresses, address.IP), slices.Contains(p.bgp.Addresses, address.IP)
		sends := inBGP && set.bgpRank != unranked && slices.ContainsFunc(m.Peers(p.services, m.own().Labels, address.IP), func(peer string) bool {
			return r.established == nil || r.established[peer]
		})
		enters := inLayer2 && set.layer2Rank == 0 || sends && (!set.oneEntry || set.bgpRank == 0 || set.covering)
		stranded := self.Stranded(address)
		if enters && !stranded {
			continue
		}
		var choices []string
		if inLayer2 {
			choices = append(choices, set.layer2Winner)
		}
		if inBGP {
			choices = append(append(choices, set.bgpReporter), p.bgp.Ranked...)
		}
		if !enters {
			// With no ready pod nobody announces, and connections go on by the way that they had.
			choices = append(choices, last)
		}
		if i := slices.IndexFunc(choices, func(node string) bool { return node != m.Node && m.live(node) }); i >= 0 {
			onSubnet := slices.ContainsFunc(m.links, func(link cluster.Link) bool { return link.SubnetOf(address.IP).IsValid() })
			set.via, entries[address.IP] = choices[i], forwarding.Entry{Node: choices[i], OnlyThere: stranded || !onSubnet && !sends}
		}
	}
	return entries
}

// hasPodOn counts a pod that is not ready too, since it keeps its connections.
func hasPodOn(s *service, node string) bool {
	return slices.ContainsFunc(s.slices, func(slice *cluster.Slice) bool {
		return slices.ContainsFunc(slice.Endpoints, func(e cluster.Endpoint) bool { return e.Node == node })
	})
}
