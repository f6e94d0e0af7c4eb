package allocator

import (
	"cmp"
	"math"
	"math/big"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Pool is a set of addresses, and the rules for handing them out.
type Pool struct {
	Name string
	// Ranges overlap neither each other nor another pool's.
	Ranges []Range
	// NodeAddresses serves on the nodes' own addresses, in place of Ranges. Such a
	// pool is used only when asked for by name. All of them draw on one set of ports.
	NodeAddresses bool
	// OnRequest keeps the pool for Services that ask for it or for one of its addresses.
	OnRequest bool
	// AvoidBuggyIPs skips IPv4 addresses that end in .0 or .255.
	AvoidBuggyIPs bool
	// Audience is nil for a pool that is open to all. Pools that have one are tried first.
	Audience      *Audience
	ReservedPorts ports.Set
	// AutoPorts is the range that blocks are picked from. The zero value means 20000-29999.
	AutoPorts             ports.Range
	ShareAcrossNamespaces bool
	// Gateways has at most one address of each family. No pool hands them out.
	Gateways []netip.Addr `json:",omitempty"`
	// ForbidEgress keeps the pool from claims with Egress.
	ForbidEgress bool `json:",omitempty"`
}

// Range is the addresses from First to Last, both included and of one family.
type Range struct{ First, Last netip.Addr }

// String gives "192.0.2.10" or "192.0.2.10-192.0.2.19".
func (r Range) String() string {
	if r.First == r.Last {
		return r.First.String()
	}
	return r.First.String() + "-" + r.Last.String()
}

// Audience limits a pool to some Services, and ranks it.
type Audience struct {
	// Priority ranks the pool: the lowest positive number first, and 0 last.
	Priority int
	// A namespace is admitted when it is listed or selected, or when both lists are empty.
	Namespaces         []string
	NamespaceSelectors []labels.Selector
	// A Service must match one of ServiceSelectors, if there are any.
	ServiceSelectors []labels.Selector
}

// Usage is how much of a pool is in use. Counts stop at the largest int64.
type Usage struct {
	AssignedIPv4, AssignedIPv6   int64
	AvailableIPv4, AvailableIPv6 int64
	// NodeAddresses are the pool's addresses that nodes have. They are never handed out.
	NodeAddresses []netip.Addr
}

var defaultAutoPorts = ports.Range{First: 20000, Last: 29999}

// pool is a Pool and what is left of it.
type pool struct {
	Pool
	v4, v6 stock
}

// stock is one family of a pool.
type stock struct {
	free freeList
	// size counts the addresses that may be handed out, and taken those of them that are held.
	size, taken int64
	// assigned also counts held addresses that the pool would no longer hand out.
	assigned int64
}

func newPool(spec Pool) *pool {
	p := &pool{Pool: spec}
	if p.AutoPorts == (ports.Range{}) {
		p.AutoPorts = defaultAutoPorts
	}
	byFirst := func(a, b Range) int { return a.First.Compare(b.First) }
	for _, r := range slices.SortedFunc(slices.Values(p.Ranges), byFirst) {
		s := p.stock(familyOf(r.First))
		s.free = append(s.free, r)
		s.size += min(p.count(r), math.MaxInt64-s.size)
	}
	return p
}

func (p *pool) stock(family Family) *stock {
	if family == IPv4 {
		return &p.v4
	}
	return &p.v6
}

// count is the number of addresses in r that the pool may hand out.
func (p *pool) count(r Range) int64 {
	first, last := new(big.Int).SetBytes(r.First.AsSlice()), new(big.Int).SetBytes(r.Last.AsSlice())
	if p.AvoidBuggyIPs && r.First.Is4() {
		usableBelow := func(n int64) int64 { return n/256*254 + max(n%256-1, 0) }
		return usableBelow(last.Int64()+1) - usableBelow(first.Int64())
	}
	if width := last.Sub(last, first); width.IsInt64() && width.Int64() < math.MaxInt64 {
		return width.Int64() + 1
	}
	return math.MaxInt64
}

func (p *pool) avoids(addr netip.Addr) bool {
	if !p.AvoidBuggyIPs || !addr.Is4() {
		return false
	}
	last := addr.As4()[3]
	return last == 0 || last == 255
}

func (p *pool) take(addr netip.Addr) {
	s := p.stock(familyOf(addr))
	s.free.remove(addr)
	s.assigned++
	if !p.avoids(addr) {
		s.taken++
	}
}

func (p *pool) giveBack(addr netip.Addr) {
	s := p.stock(familyOf(addr))
	s.free.add(addr)
	s.assigned--
	if !p.avoids(addr) {
		s.taken--
	}
}

// excludes says why the pool leaves the claim out, or "" if it does not.
func (p *pool) excludes(c Claim) string {
	if p.admitEgress(c) != nil {
		return "does not allow egress"
	}
	a := p.Audience
	if a == nil {
		return ""
	}
	limited := len(a.Namespaces)+len(a.NamespaceSelectors) > 0
	if limited && !slices.Contains(a.Namespaces, c.Namespace) && !anyMatches(a.NamespaceSelectors, c.NamespaceLabels) {
		return "does not admit namespace " + c.Namespace
	}
	if len(a.ServiceSelectors) > 0 && !anyMatches(a.ServiceSelectors, c.Labels) {
		return "does not select this Service's labels"
	}
	return ""
}

func (p *pool) admit(c Claim) *Error {
	if err := p.admitEgress(c); err != nil {
		return err
	}
	if why := p.excludes(c); why != "" {
		return refuse(NoPool, "Pool %s %s. Ask for another pool, or change its serviceAllocation.", p.Name, why)
	}
	return nil
}

func anyMatches(selectors []labels.Selector, set labels.Set) bool {
	return slices.ContainsFunc(selectors, func(s labels.Selector) bool { return s.Matches(set) })
}

// byRank orders pools as they are tried. The name breaks ties, so the choice is repeatable.
func byRank(a, b *pool) int {
	rank := func(p *pool) int {
		switch {
		case p.Audience == nil:
			return math.MaxInt
		case p.Audience.Priority <= 0:
			return math.MaxInt - 1
		}
		return p.Audience.Priority
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Name, b.Name))
}
