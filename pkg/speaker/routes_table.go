package speaker

import (
	"iter"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/bgp"
)

// routeClaim is this node's part in announcing one address.
type routeClaim struct {
	Pool       string
	PoolLabels map[string]string
	// Services holds the labels of each Service on the address.
	Services []map[string]string
	// Single is true when the address's traffic must enter at one node. Rank is then this node's
	// place in the election: 0 is active, and the others stand by.
	Single bool
	Rank   int
}

// claimed is an address that this node announces.
type claimed struct {
	routeClaim
	// advertisements are those that cover the address on this node.
	advertisements []*config.BGPAdvertisement
	// lowestPref is the lowest local preference that any node gives the address.
	lowestPref uint32
	tenure
}

// aggregate is a prefix that lasts as long as any address within it does.
type aggregate struct {
	addresses map[netip.Addr]struct{}
	// uses counts the addresses for which each advertisement asks for the prefix.
	uses map[*config.BGPAdvertisement]int
}

// routeTable works out each peer's routes from the claims. A change to one claim costs the same
// whatever the number of others.
type routeTable struct {
	now        func() time.Time
	cfg        *config.Config
	nodeLabels map[string]string
	// seat is this node's place among all the Nodes, and era the start of the present medEra.
	seat int
	era  time.Time
	// peers are those of this node.
	peers      []config.Peer
	claims     map[netip.Addr]*claimed
	aggregates map[netip.Prefix]*aggregate
	dirty      map[netip.Prefix]struct{}
}

func newRouteTable(now func() time.Time) *routeTable {
	return &routeTable{
		now:        now,
		cfg:        &config.Config{},
		claims:     map[netip.Addr]*claimed{},
		aggregates: map[netip.Prefix]*aggregate{},
		dirty:      map[netip.Prefix]struct{}{},
	}
}

// reconfigure works out every route again. The sessions send only those that differ.
func (t *routeTable) reconfigure(cfg *config.Config, nodeLabels map[string]string) {
	t.cfg, t.nodeLabels, t.peers = cfg, nodeLabels, nil
	for _, peer := range cfg.Peers {
		if peer.Nodes.Matches(nodeLabels) {
			t.peers = append(t.peers, peer)
		}
	}
	for address, c := range t.claims {
		t.leave(address, c)
		t.cover(c)
		t.join(address, c)
	}
}

// set announces an address, or changes how.
func (t *routeTable) set(address netip.Addr, claim routeClaim) {
	claim.Rank = min(claim.Rank, worstRank)
	if !claim.Single {
		claim.Rank = 0
	}
	c := &claimed{routeClaim: claim, tenure: tenure{t.now(), t.seat}}
	t.cover(c)
	if old := t.claims[address]; old != nil {
		if old.Single == c.Single && old.Rank == c.Rank {
			c.tenure = old.tenure
			if old.lowestPref == c.lowestPref && slices.Equal(old.advertisements, c.advertisements) {
				old.routeClaim = claim
				return
			}
		}
		t.leave(address, old)
	}
	t.claims[address] = c
	t.join(address, c)
}

// remove stops announcing an address.
func (t *routeTable) remove(address netip.Addr) {
	if old := t.claims[address]; old != nil {
		t.leave(address, old)
		delete(t.claims, address)
	}
}

// cover finds the claim's advertisements.
func (t *routeTable) cover(c *claimed) {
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

func (t *routeTable) join(address netip.Addr, c *claimed) {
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

func (t *routeTable) leave(address netip.Addr, c *claimed) {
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

// changes returns, by peer, the routes that may have changed since the last call.
func (t *routeTable) changes() map[string]bgp.Routes {
	if t.renewTenures(); len(t.dirty) == 0 {
		return nil
	}
	changes := map[string]bgp.Routes{}
	for _, peer := range t.peers {
		routes := make(bgp.Routes, len(t.dirty))
		for prefix := range t.dirty {
			routes[prefix] = t.attributes(prefix, &peer)
		}
		changes[peer.Name] = routes
	}
	t.dirty = map[netip.Prefix]struct{}{}
	return changes
}

// attributes returns nil when the peer is not to have the prefix.
func (t *routeTable) attributes(prefix netip.Prefix, peer *config.Peer) *bgp.Attributes {
	if prefix.Addr().Is4() && !peer.IPv4 || prefix.Addr().Is6() && !peer.IPv6 {
		return nil
	}
	if shared := t.aggregates[prefix]; shared != nil {
		return mergeAdvertisements(slices.Collect(maps.Keys(shared.uses)), peer.Name)
	}
	if c := t.claims[prefix.Addr()]; c != nil && prefix.IsSingleIP() {
		return hostAttributes(prefix, c, peer.Name)
	}
	return nil
}

// prefixesOf lists the prefixes that bring the address's traffic to this node.
func (t *routeTable) prefixesOf(address netip.Addr) []netip.Prefix {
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

// within yields the addresses for which the prefix is sent.
func (t *routeTable) within(prefix netip.Prefix) iter.Seq[netip.Addr] {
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
