package allocator

import (
	"net/netip"
	"slices"
)

// decideEachPod is decide for each ordinal in turn. One that has no address yet may go
// without, and so do those after it: the pods that have one must not wait for it.
func (a *Allocator) decideEachPod(c Claim, held holding) (Grant, *Error) {
	if c.Pods == 0 {
		return a.decide(c, held.ofOrdinal(0, nil))
	}
	var all Grant
	for ordinal := range c.Pods {
		one := c
		one.Addresses, one.taken = requestedFor(c.Addresses, ordinal), addrsOf(all.Addresses)
		g, err := a.decide(one, held.ofOrdinal(ordinal, one.taken))
		if err != nil {
			if ordinal == 0 || slices.ContainsFunc(held.grant.Addresses, func(a Address) bool { return a.Ordinal >= ordinal }) {
				return Grant{}, err
			}
			all.Shortfall = refuse(err.Reason, "Only %d of %d pods have an address. %s", ordinal, c.Pods, err.Message)
			break
		}
		for _, address := range g.Addresses {
			address.Ordinal = ordinal
			all.Addresses = append(all.Addresses, address)
		}
	}
	all.Warning = a.warnOrphans(all.Addresses)
	return all, nil
}

// ofOrdinal is the holding with one ordinal's addresses alone, less those that others have been given.
func (h holding) ofOrdinal(ordinal int, taken []netip.Addr) holding {
	h.grant.Addresses = slices.DeleteFunc(slices.Clone(h.grant.Addresses), func(a Address) bool {
		return a.Ordinal != ordinal || slices.Contains(taken, a.Addr)
	})
	return h
}

// requestedFor picks an ordinal's addresses from a list that has each family's in order.
func requestedFor(addrs []netip.Addr, ordinal int) (own []netip.Addr) {
	seen := map[Family]int{}
	for _, addr := range addrs {
		if seen[familyOf(addr)] == ordinal {
			own = append(own, addr)
		}
		seen[familyOf(addr)]++
	}
	return own
}

// nextFree gives a pool's lowest free address that a lower ordinal has not taken.
func (a *Allocator) nextFree(p *pool, family Family, taken []netip.Addr) (netip.Addr, bool) {
	for _, addr := range a.Upcoming(p.Name, family, len(taken)+1) {
		if !slices.Contains(taken, addr) {
			return addr, true
		}
	}
	return netip.Addr{}, false
}
