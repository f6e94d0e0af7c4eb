package decide

import (
	"slices"

	"github.com/lb-controller/lb-controller/internal/election"
)

// poll is the two elections of some address sets that have one winner.
type poll struct {
	services    []election.Service
	layer2, bgp election.Result
	result
}

// newPoll holds the elections for each sharer's set of that index.
func newPoll(m *membership, sharers []*service, index int) *poll {
	p := &poll{}
	for _, s := range sharers {
		p.services = append(p.services, election.Service{Stored: &s.Stored, Addresses: s.sets[index].addresses, Slices: s.slices})
	}
	// A node that is restarting can program nothing, so in layer 2 it keeps what it has and wins no more.
	for _, i := range m.restarting {
		m.Nodes[i].Live = slices.ContainsFunc(sharers, func(s *service) bool { return s.sets[index].among(s.recorded(m.Nodes[i].Name).Layer2) })
	}
	p.layer2 = m.Layer2(p.services...)
	for _, i := range m.restarting {
		m.Nodes[i].Live = true
	}
	p.bgp = m.BGP(p.services...)
	p.result = result{
		layer2Winner: p.layer2.Winner(), standsIn: m.standsInFor[p.layer2.Winner()], layer2Rank: slices.Index(p.layer2.Ranked, m.Node),
		bgpRank: slices.Index(p.bgp.Ranked, m.Node), routed: len(p.bgp.Ranked) > 0, oneEntry: election.OneEntry(p.services),
	}
	return p
}

// record leaves the result in one of the sets.
func (p *poll) record(s *service, set *addressSet) {
	set.covering = set.covering && set.bgpRank != 0 && p.bgpRank > 0
	set.result, set.bgpReporter = p.result, ""
	if i := slices.IndexFunc(p.bgp.Ranked, func(node string) bool { return set.among(s.recorded(node).BGP) }); i >= 0 {
		set.bgpReporter = p.bgp.Ranked[i]
	}
}
