package allocator

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// onNodes stands for every node's addresses. Node pools may select the same nodes,
// now or later, so they all share this one place.
var onNodes netip.Addr

// holding is a claim as it was granted.
type holding struct {
	claim Claim
	grant Grant
	// ports are the claim's ports and its picks.
	ports ports.Set
}

func newHolding(c Claim, g Grant) holding {
	g.Addresses, g.AutoPorts = slices.Clone(g.Addresses), maps.Clone(g.AutoPorts)
	h := holding{claim: c, grant: g, ports: c.Ports}
	for key, shape := range shapesOf(c.Auto) {
		if picked, ok := shape.at(g.AutoPorts[key]); ok {
			h.ports = h.ports.Union(picked)
		} else {
			delete(g.AutoPorts, key)
		}
	}
	return h
}

func (h holding) places() []netip.Addr {
	if h.grant.NodePool != "" {
		return []netip.Addr{onNodes}
	}
	return addrsOf(h.grant.Addresses)
}

func addrsOf(addresses []Address) []netip.Addr {
	addrs := make([]netip.Addr, len(addresses))
	for i, a := range addresses {
		addrs[i] = a.Addr
	}
	return addrs
}

func (h holding) isOn(addr netip.Addr) bool {
	return slices.ContainsFunc(h.grant.Addresses, func(a Address) bool { return a.Addr == addr })
}

// occupiesSame reports whether others cannot tell the two holdings apart.
func (h holding) occupiesSame(other holding) bool {
	return slices.Equal(h.places(), other.places()) &&
		h.ports.Equal(other.ports) &&
		termsOf(h.claim).equal(termsOf(other.claim))
}

// owner is all that one Service holds.
type owner struct {
	current holding
	// unsettled are earlier holdings, one of which may be what a restart finds stored.
	unsettled []holding
	// wish holds the terms of the last claim, granted or not.
	wish terms
}

func (o *owner) holdings() []holding {
	if o == nil {
		return nil
	}
	return append([]holding{o.current}, o.unsettled...)
}

// slot is an address that is held.
type slot struct {
	holders map[string]ports.Set
	// used is the union of the holders' ports, which are disjoint.
	used ports.Set
}

// record replaces what an owner holds, and keeps the indexes in step. Nil removes the owner.
func (a *Allocator) record(name string, next *owner) {
	old := a.owners[name].holdings()
	for _, h := range old {
		for _, addr := range h.places() {
			s := a.slots[addr]
			s.used = s.used.Subtract(s.holders[name])
			delete(s.holders, name)
			a.countKey(h.claim.SharingKey, addr, -1)
		}
	}
	delete(a.owners, name)
	if next != nil {
		a.owners[name] = next
	}
	for _, h := range next.holdings() {
		for _, addr := range h.places() {
			s := a.openSlot(addr)
			s.holders[name] = s.holders[name].Union(h.ports)
			s.used = s.used.Union(h.ports)
			a.countKey(h.claim.SharingKey, addr, +1)
		}
	}
	for _, h := range old {
		for _, addr := range h.places() {
			a.closeSlotIfEmpty(addr)
		}
	}
}

func (a *Allocator) openSlot(addr netip.Addr) *slot {
	s := a.slots[addr]
	if s == nil {
		s = &slot{holders: map[string]ports.Set{}}
		a.slots[addr] = s
		if p := a.poolOf(addr); p != nil {
			p.take(addr)
		}
	}
	return s
}

func (a *Allocator) closeSlotIfEmpty(addr netip.Addr) {
	if s := a.slots[addr]; s == nil || len(s.holders) > 0 {
		return
	}
	delete(a.slots, addr)
	if p := a.poolOf(addr); p != nil {
		p.giveBack(addr)
	}
}

func (a *Allocator) countKey(key string, addr netip.Addr, delta int) {
	if key == "" || addr == onNodes {
		return
	}
	counts := a.byKey[key]
	if counts == nil {
		counts = map[netip.Addr]int{}
		a.byKey[key] = counts
	}
	if counts[addr] += delta; counts[addr] == 0 {
		delete(counts, addr)
	}
	if len(counts) == 0 {
		delete(a.byKey, key)
	}
}

// usedByOthers is the ports of addr that anyone but the owner holds.
func (a *Allocator) usedByOthers(name string, addr netip.Addr) ports.Set {
	s := a.slots[addr]
	if s == nil {
		return ports.Set{}
	}
	return s.used.Subtract(s.holders[name])
}

// firstOther names the other holder of addr that matches and sorts first, or returns "".
// The order keeps a message the same from one Assign to the next.
func (a *Allocator) firstOther(name string, addr netip.Addr, matches func(other string) bool) string {
	s := a.slots[addr]
	if s == nil {
		return ""
	}
	first := ""
	for other := range s.holders {
		if other != name && (first == "" || other < first) && matches(other) {
			first = other
		}
	}
	return first
}
