// Package allocator gives Services addresses and ports from pools.
//
// It makes two promises. No address, protocol and port is held twice. And nothing
// moves unasked: a Service keeps its address whatever happens to the pools or to
// other Services, until it asks for another address or pool, or stops sharing.
// An edit that clashes is refused, and the Service keeps what it had.
//
// The allocator stores nothing. At start, Adopt every recorded grant before the
// first Assign. It is not safe for concurrent use.
package allocator

import (
	"maps"
	"math"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Allocator knows the pools, and who holds what.
type Allocator struct {
	pools  map[string]*pool
	ranked []*pool
	// ranges are all pools' ranges, sorted.
	ranges        []poolRange
	nodeAddresses map[netip.Addr]bool
	nodeReserved  []reservation
	occupants     occupants
	// probed is nil while no address needs a probe.
	probed func(netip.Addr) bool

	owners map[string]*owner
	slots  map[netip.Addr]*slot
	// byKey counts, for each sharing key, the holdings on each address.
	byKey map[string]map[netip.Addr]int
}

type poolRange struct {
	Range
	pool *pool
}

// New returns an allocator with no pools.
func New() *Allocator {
	return &Allocator{
		nodeReserved: nodeReservations(defaultNodePorts),
		occupants:    occupants{bySource: map[string]map[netip.Addr]string{}, byAddr: map[netip.Addr][]string{}},
		owners:       map[string]*owner{},
		slots:        map[netip.Addr]*slot{},
		byKey:        map[string]map[netip.Addr]int{},
	}
}

// SetPools replaces the pools. Everyone keeps what they hold.
func (a *Allocator) SetPools(pools []Pool) {
	a.pools, a.ranked, a.ranges = map[string]*pool{}, nil, nil
	for _, spec := range pools {
		p := newPool(spec)
		a.pools[p.Name] = p
		a.ranked = append(a.ranked, p)
		for _, r := range p.Ranges {
			a.ranges = append(a.ranges, poolRange{r, p})
		}
	}
	slices.SortFunc(a.ranked, byRank)
	slices.SortFunc(a.ranges, func(x, y poolRange) int { return x.First.Compare(y.First) })
	// In order, each removal works on the end of a free list.
	for _, addr := range slices.SortedFunc(maps.Keys(a.slots), netip.Addr.Compare) {
		if p := a.poolOf(addr); p != nil {
			p.take(addr)
		}
	}
	gateways := map[netip.Addr]string{}
	for _, p := range a.ranked {
		for _, gateway := range p.Gateways {
			gateways[gateway] = "the gateway of pool " + p.Name
		}
	}
	a.SetOccupied(gatewaySource, gateways)
}

// SetNodePortRange sets the cluster's NodePort range, which is reserved on node
// addresses. It is 30000-32767 by default.
func (a *Allocator) SetNodePortRange(r ports.Range) { a.nodeReserved = nodeReservations(r) }

// Adopt records a grant that was made earlier, whatever the pools say now. The claim
// is the one that was granted: a later Assign with another Pool asks for a move.
//
// It fails if another owner holds one of the ports. Unless the grant is InService, it also
// fails if another owner holds one of the addresses without both having a sharing key, or
// if an address that names no pool is a node's own.
func (a *Allocator) Adopt(c Claim, g Grant) error {
	h := newHolding(c, g)
	for _, addr := range g.Addresses {
		if !addr.Addr.IsValid() {
			return refuse(NoPool, "The recorded address is not valid.")
		}
		if g.InService {
			continue
		}
		if addr.Pool == "" && a.nodeAddresses[addr.Addr] {
			return a.refuseOccupied(addr.Addr)
		}
		if err := a.checkAdoptable(c, addr.Addr); err != nil {
			return err
		}
	}
	for _, addr := range h.places() {
		if err := a.checkOverlap(c, h.ports, addr); err != nil {
			return err
		}
	}
	a.record(c.Owner, &owner{current: h, wish: termsOf(c)})
	return nil
}

// Assign grants all of the claim, or nothing: on an error the owner keeps what it had.
// The same claim gets the same grant again. What the owner gives up stays out of
// others' reach until Settle.
func (a *Allocator) Assign(c Claim) (Grant, error) {
	o := a.owners[c.Owner]
	next := &owner{wish: termsOf(c)}
	var held holding
	if o != nil {
		o.wish, held = next.wish, o.current
	}
	g, err := a.decideEachPod(c, held)
	if err != nil {
		return Grant{}, err
	}
	// A pick that had to move may have made room for an optional family.
	if len(c.Auto) > 0 && g.NodePool == "" && len(g.Addresses) < len(c.Families) {
		if better, err := a.decide(c, newHolding(c, g)); err == nil {
			g = better
		}
	}
	next.current = newHolding(c, g)
	if o != nil {
		if held.occupiesSame(next.current) {
			o.current = next.current
			return g, nil
		}
		next.unsettled = append(slices.DeleteFunc(slices.Clone(o.unsettled), next.current.occupiesSame), held)
	}
	a.record(c.Owner, next)
	return g, nil
}

// Settle frees what the owner's Assigns gave up. Call it once the last grant is
// stored. It reports whether a claim that was refused may now succeed.
func (a *Allocator) Settle(name string) bool {
	o := a.owners[name]
	if o == nil || len(o.unsettled) == 0 {
		return false
	}
	a.record(name, &owner{current: o.current, wish: o.wish})
	return true
}

// Release frees all that the owner holds, and reports whether there was anything.
func (a *Allocator) Release(name string) bool {
	held := a.owners[name] != nil
	a.record(name, nil)
	return held
}

// Usage says how much of a pool is in use. It is zero for an unknown pool.
func (a *Allocator) Usage(name string) Usage {
	p := a.pools[name]
	if p == nil {
		return Usage{}
	}
	u := Usage{AssignedIPv4: p.v4.assigned, AssignedIPv6: p.v6.assigned}
	withheld := map[Family]int64{}
	for addr := range a.occupants.byAddr {
		if a.poolOf(addr) != p {
			continue
		}
		if a.nodeAddresses[addr] {
			u.NodeAddresses = append(u.NodeAddresses, addr)
		}
		if a.slots[addr] == nil && !p.avoids(addr) {
			withheld[familyOf(addr)]++
		}
	}
	slices.SortFunc(u.NodeAddresses, netip.Addr.Compare)
	available := func(family Family) int64 {
		s := p.stock(family)
		if s.size == math.MaxInt64 {
			return s.size
		}
		return s.size - s.taken - withheld[family]
	}
	u.AvailableIPv4, u.AvailableIPv6 = available(IPv4), available(IPv6)
	return u
}

// PoolOf names the pool that has the address, or returns "".
func (a *Allocator) PoolOf(addr netip.Addr) string {
	if p := a.poolOf(addr); p != nil {
		return p.Name
	}
	return ""
}

// Holders lists, sorted, the owners that hold ports of the address.
func (a *Allocator) Holders(addr netip.Addr) []string {
	if s := a.slots[addr]; s != nil {
		return slices.Sorted(maps.Keys(s.holders))
	}
	return nil
}

func (a *Allocator) poolOf(addr netip.Addr) *pool {
	i, found := slices.BinarySearchFunc(a.ranges, addr, func(r poolRange, addr netip.Addr) int { return locate(r.Range, addr) })
	if !found {
		return nil
	}
	return a.ranges[i].pool
}
