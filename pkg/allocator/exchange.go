package allocator

import (
	"net/netip"
	"slices"
)

// Exchange moves, all at once, the claims that wait only for addresses which the others ask
// to leave. It returns their indexes, and an Assign of each then gives its new grant.
func (a *Allocator) Exchange(refused []Claim) []int {
	var movers []int
	for i, c := range refused {
		if o := a.owners[c.Owner]; o != nil && c.Pods == 0 && len(o.unsettled) == 0 && len(o.current.left(c)) > 0 {
			movers = append(movers, i)
		}
	}
	for len(movers) > 1 {
		able := a.tryExchange(refused, movers)
		if len(able) == len(movers) {
			return movers
		}
		movers = able
	}
	return nil
}

// left lists the addresses that the claim asks to give up for others.
func (h holding) left(c Claim) []netip.Addr {
	return slices.DeleteFunc(addrsOf(h.grant.Addresses), func(held netip.Addr) bool {
		return !slices.ContainsFunc(c.Addresses, func(asked netip.Addr) bool { return familyOf(asked) == familyOf(held) && asked != held })
	})
}

// tryExchange returns the movers that could be granted. Unless that is all of them, it changes nothing.
func (a *Allocator) tryExchange(claims []Claim, movers []int) (able []int) {
	before, vacated := map[string]owner{}, map[netip.Addr]bool{}
	for _, i := range movers {
		c := claims[i]
		o := *a.owners[c.Owner]
		before[c.Owner] = o
		left := o.current.left(c)
		o.current.grant.Addresses = slices.DeleteFunc(slices.Clone(o.current.grant.Addresses), func(address Address) bool {
			return slices.Contains(left, address.Addr)
		})
		a.record(c.Owner, &o)
		for _, addr := range left {
			vacated[addr] = true
		}
	}
	// An address that was in use a moment ago needs no probe.
	probed := a.probed
	a.probed = func(addr netip.Addr) bool { return vacated[addr] || probed == nil || probed(addr) }
	for _, i := range movers {
		if _, err := a.Assign(claims[i]); err == nil {
			able = append(able, i)
		}
	}
	a.probed = probed
	if len(able) < len(movers) {
		for name := range before {
			a.record(name, nil)
		}
		for name, o := range before {
			a.record(name, &o)
		}
	}
	return able
}
