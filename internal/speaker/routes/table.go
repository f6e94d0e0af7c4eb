// Package routes works out which BGP routes a node sends to each peer, and with which attributes.
// It opens no session: pkg/speaker/internal/bgp does.
package routes

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
)

// Claim is this node's part in announcing one address.
type Claim struct {
	Pool       string
	PoolLabels map[string]string
	// Services holds the labels of each Service on the address.
	Services []map[string]string
	// Single is true when the address's traffic must enter at one node. Rank is then this node's
	// place in the election: 0 is active, and the others stand by.
	Single bool
	Rank   int
	// Stateless is true when a connection may move between entry nodes unharmed.
	Stateless bool
}

// claimed is an address that this node announces.
type claimed struct {
	Claim
	// advertisements are those that cover the address on this node.
	advertisements []*config.BGPAdvertisement
	// lowestPref is the lowest local preference that any node gives the address.
	lowestPref uint32
	rankTaken
}

// aggregate is a prefix that lasts as long as any address within it does.
type aggregate struct {
	addresses map[netip.Addr]struct{}
	// uses counts the addresses for which each advertisement asks for the prefix.
	uses map[*config.BGPAdvertisement]int
}

// Table works out each peer's routes from the claims. A change to one claim costs the same
// whatever the number of others.
type Table struct {
	// NodeIndex is this node's place among all the Nodes, by name.
	NodeIndex int

	now        func() time.Time
	cfg        *config.Config
	nodeLabels map[string]string
	// deaths is as SetDeaths was last told.
	deaths int
	// cycle is the start of the present medCycle.
	cycle time.Time
	// facts are the Update's but for its routes, and unsent is true when they have changed since the last.
	facts      Update
	unsent     bool
	claims     map[netip.Addr]*claimed
	aggregates map[netip.Prefix]*aggregate
	dirty      map[netip.Prefix]struct{}
}

// NewTable makes an empty Table, which learns the time from now.
func NewTable(now func() time.Time) *Table {
	return &Table{
		now: now, cfg: &config.Config{}, unsent: true,
		claims: map[netip.Addr]*claimed{}, aggregates: map[netip.Prefix]*aggregate{}, dirty: map[netip.Prefix]struct{}{},
	}
}

// Recall takes the sessions in this node's Speaker object. The first that it is given are those of
// the speaker before this one, which may have been keeping a session free for another daemon.
func (t *Table) Recall(sessions []v1beta1.Session) {
	if t.facts.Previous == nil {
		t.facts.Previous = sessions
	}
}

// Configure takes the configuration and this node's own facts. If they bear on routes, all are worked
// out again, and the sessions send those that differ.
func (t *Table) Configure(cfg *config.Config, nodeLabels map[string]string, nodeAddresses []netip.Addr) {
	t.unsent = t.unsent || !slices.Equal(nodeAddresses, t.facts.NodeAddresses)
	if t.facts.NodeAddresses = nodeAddresses; cfg == t.cfg && maps.Equal(nodeLabels, t.nodeLabels) {
		return
	}
	t.cfg, t.nodeLabels, t.unsent = cfg, nodeLabels, true
	t.facts.Peers = slices.DeleteFunc(slices.Clone(cfg.Peers), func(peer config.Peer) bool { return !peer.Nodes.Matches(nodeLabels) })
	for address, c := range t.claims {
		t.leave(address, c)
		t.cover(c)
		t.join(address, c)
	}
}

// Set announces an address, or changes how.
func (t *Table) Set(address netip.Addr, claim Claim) {
	claim.Rank = min(claim.Rank, worstRank)
	if !claim.Single {
		claim.Rank = 0
	}
	c := &claimed{Claim: claim, rankTaken: rankTaken{t.now(), t.NodeIndex}}
	t.cover(c)
	if old := t.claims[address]; old != nil {
		if old.Single == c.Single && old.Rank == c.Rank {
			c.rankTaken = old.rankTaken
			if old.lowestPref == c.lowestPref && old.Stateless == c.Stateless && slices.Equal(old.advertisements, c.advertisements) {
				old.Claim = claim
				return
			}
		}
		t.leave(address, old)
	}
	t.claims[address] = c
	t.join(address, c)
}

// Remove stops announcing an address.
func (t *Table) Remove(address netip.Addr) {
	if old := t.claims[address]; old != nil {
		t.leave(address, old)
		delete(t.claims, address)
	}
}

// cover finds the claim's advertisements.
func (t *Table) cover(c *claimed) {
	c.advertisements, c.lowestPref = nil, 0
	for i := range t.cfg.BGP {
		a := &t.cfg.BGP[i]
		if !slices.ContainsFunc(c.Services, func(labels map[string]string) bool { return a.Covers(c.Pool, c.PoolLabels, labels) }) {
			continue
		}
		if c.lowestPref == 0 || localPrefOf(a) < c.lowestPref {
			c.lowestPref = localPrefOf(a)
		}
		if a.Nodes.Matches(t.nodeLabels) {
			c.advertisements = append(c.advertisements, a)
		}
	}
}

func (t *Table) join(address netip.Addr, c *claimed) {
	t.dirty[hostPrefix(address)] = struct{}{}
	for prefix, a := range aggregatesOf(address, c) {
		if t.aggregates[prefix] == nil {
			t.aggregates[prefix] = &aggregate{addresses: map[netip.Addr]struct{}{}, uses: map[*config.BGPAdvertisement]int{}}
		}
		t.aggregates[prefix].addresses[address] = struct{}{}
		t.aggregates[prefix].uses[a]++
		t.dirty[prefix] = struct{}{}
	}
}

func (t *Table) leave(address netip.Addr, c *claimed) {
	t.dirty[hostPrefix(address)] = struct{}{}
	for prefix, a := range aggregatesOf(address, c) {
		shared := t.aggregates[prefix]
		delete(shared.addresses, address)
		if shared.uses[a]--; shared.uses[a] == 0 {
			delete(shared.uses, a)
		}
		if len(shared.uses) == 0 {
			delete(t.aggregates, prefix)
		}
		t.dirty[prefix] = struct{}{}
	}
}

// Flush returns what may have changed since the last call, or nil. The first opens the sessions, so it must
// wait until every address is set: after a restart, a router drops what the first table lacks.
func (t *Table) Flush() *Update {
	if t.renewActive(); !t.unsent && (len(t.dirty) == 0 || len(t.facts.Peers) == 0) {
		clear(t.dirty)
		return nil
	}
	update := t.facts
	update.Routes = map[string]Changes{}
	for _, peer := range update.Peers {
		routes := make(Changes, len(t.dirty))
		for prefix := range t.dirty {
			routes[prefix] = t.attributes(prefix, &peer)
		}
		update.Routes[peer.Name] = routes
	}
	t.dirty, t.unsent = map[netip.Prefix]struct{}{}, false
	return &update
}

// attributes returns nil when the peer is not to have the prefix.
func (t *Table) attributes(prefix netip.Prefix, peer *config.Peer) *Attributes {
	if prefix.Addr().Is4() && !peer.IPv4 || prefix.Addr().Is6() && !peer.IPv6 {
		return nil
	}
	if shared := t.aggregates[prefix]; shared != nil {
		return mergeAdvertisements(slices.Collect(maps.Keys(shared.uses)), peer.Name)
	}
	if c := t.claims[prefix.Addr()]; c != nil && prefix.IsSingleIP() {
		attributes := hostAttributes(prefix, c, peer.Name)
		if attributes != nil && c.Stateless && !c.Single && peer.KeepsDeadRoutes() {
			attributes.MED = equalPathMED(t.deaths)
		}
		return attributes
	}
	return nil
}

// PrefixesOf lists the prefixes that bring the address's traffic to this node.
func (t *Table) PrefixesOf(address netip.Addr) []netip.Prefix {
	c := t.claims[address]
	if c == nil || len(c.advertisements) == 0 {
		return nil
	}
	if c.Single {
		return []netip.Prefix{hostPrefix(address)}
	}
	prefixes := make([]netip.Prefix, len(c.advertisements))
	for i, a := range c.advertisements {
		prefixes[i] = advertisedPrefix(address, a)
	}
	return prefixes
}

// Within yields the addresses for which the prefix is sent.
func (t *Table) Within(prefix netip.Prefix) iter.Seq[netip.Addr] {
	if shared := t.aggregates[prefix]; shared != nil {
		return maps.Keys(shared.addresses)
	}
	return func(yield func(netip.Addr) bool) {
		if prefix.IsSingleIP() {
			yield(prefix.Addr())
		}
	}
}

// aggregatesOf yields the claim's prefixes that are wider than the address, and who asks for each.
func aggregatesOf(address netip.Addr, c *claimed) iter.Seq2[netip.Prefix, *config.BGPAdvertisement] {
	return func(yield func(netip.Prefix, *config.BGPAdvertisement) bool) {
		for _, a := range c.advertisements {
			if prefix := advertisedPrefix(address, a); !prefix.IsSingleIP() && !yield(prefix, a) {
				return
			}
		}
	}
}

func advertisedPrefix(address netip.Addr, a *config.BGPAdvertisement) netip.Prefix {
	if address.Is4() {
		return netip.PrefixFrom(address, a.LengthIPv4).Masked()
	}
	return netip.PrefixFrom(address, a.LengthIPv6).Masked()
}

func hostPrefix(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }
