package decide

import (
	"slices"

	"github.com/lb-controller/lb-controller/internal/election"
)

// elections are those in layer 2 and BGP of some address sets that have one winner.
type elections struct {
	services    []election.Service
	layer2, bgp election.Result
	result
}

// holdElections holds the elections for each sharer's set of that index.
func holdElections(m *membership, sharers []*service, index int, steers func(name string) bool) *elections {
	p := &elections{}
	for _, s := range sharers {
		p.services = append(p.services, election.Service{Stored: &s.Stored, Addresses: s.sets[index].addresses, Slices: s.slices})
	}
	// A node that is restarting can program nothing, so in layer 2 it keeps what it has and wins no more.
	for _, i := range m.restarting {
		m.Nodes[i].Live = slices.ContainsFunc(sharers, func(s *service) bool { return s.sets[index].among(s.recorded(m.Nodes[i].Name).Layer2) })
	}
	var spared []string
	// A node without the programs serves direct as nat, whose connections a move would cut.
	if len(m.noPrograms) == 0 && !slices.ContainsFunc(sharers, func(s *service) bool { return !s.Direct() }) {
		spared = m.shuttingDown
	}
	p.layer2 = p.sparing(spared, m.Electorate, election.Electorate.Layer2)
	provisional := slices.Contains(m.suspects, p.layer2.Winner()) && !slices.ContainsFunc(sharers, func(s *service) bool { return !steers(s.Name) })
	if provisional {
		p.layer2 = p.sparing(slices.Concat(spared, m.suspects), m.Electorate, election.Electorate.Layer2)
	}
	for _, i := range m.restarting {
		m.Nodes[i].Live = true
	}
	p.bgp = p.sparing(spared, m.Electorate, election.Electorate.BGP)
	p.result = result{
		layer2Winner: p.layer2.Winner(), standsIn: m.standsInFor[p.layer2.Winner()], layer2Rank: slices.Index(p.layer2.Ranked, m.Node),
		bgpRank: slices.Index(p.bgp.Ranked, m.Node), bgpFirst: p.bgp.Winner(), oneEntry: election.OneEntry(p.services), provisional: provisional,
	}
	return p
}

// sparing holds an election without some nodes, unless no other could win it.
func (p *elections) sparing(nodes []string, all election.Electorate, elect func(election.Electorate, ...election.Service) election.Result) election.Result {
	if len(nodes) > 0 {
		others := all
		others.Nodes = slices.DeleteFunc(slices.Clone(all.Nodes), func(node election.Node) bool { return slices.Contains(nodes, node.Name) })
		if result := elect(others, p.services...); result.Winner() != "" {
			return result
		}
	}
	return elect(all, p.services...)
}

// record leaves the result in one of the sets.
func (p *elections) record(s *service, set *addressSet) {
	set.covering = set.covering && set.bgpRank != 0 && p.bgpRank > 0
	set.result, set.bgpReporter = p.result, ""
	if i := slices.IndexFunc(p.bgp.Ranked, func(node string) bool { return set.among(s.recorded(node).BGP) }); i >= 0 {
		set.bgpReporter = p.bgp.Ranked[i]
	}
}
