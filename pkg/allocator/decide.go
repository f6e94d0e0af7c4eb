package allocator

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// decide works out a claim's grant, and records nothing. held is zero for a newcomer.
func (a *Allocator) decide(c Claim, held holding) (Grant, *Error) {
	if a.belongsOnNodes(c, held) {
		return a.decideOnNodes(c, held)
	}
	if err := checkClaim(c); err != nil {
		return Grant{}, err
	}

	// What is asked for or already held is not negotiable.
	var chosen []Address
	var open []Family
	for _, family := range c.Families {
		address, err := a.fixedAddress(c, held, family)
		switch {
		case err != nil:
			return Grant{}, err
		case address.Addr.IsValid():
			chosen = append(chosen, address)
		default:
			open = append(open, family)
		}
	}
	if len(chosen) > 0 {
		if _, err := a.fitPorts(c, held, a.siteOf(chosen)); err != nil {
			return Grant{}, err
		}
	}

	var failure *Error
	for _, family := range open {
		address, err := a.chooseAddress(c, held, family, chosen)
		if err == nil {
			chosen = append(chosen, address)
			continue
		}
		// Giving up a family that is held would be a loss that nobody asked for.
		_, had := held.addressOf(family)
		// A newcomer waits for a probe, so that it starts with all of its families.
		if !c.OptionalFamilies || had && c.Pool == held.claim.Pool || err.Reason == Probing && len(held.grant.Addresses) == 0 {
			return Grant{}, err
		}
		if failure == nil || failure.Reason == NoPool && err.Reason != NoPool {
			failure = err
		}
	}
	if len(chosen) == 0 {
		return Grant{}, failure
	}

	slices.SortFunc(chosen, func(x, y Address) int {
		return cmp.Compare(slices.Index(c.Families, familyOf(x.Addr)), slices.Index(c.Families, familyOf(y.Addr)))
	})
	picks, err := a.fitPorts(c, held, a.siteOf(chosen))
	return Grant{Addresses: chosen, AutoPorts: picks, Warning: a.warnOrphans(chosen)}, err
}

func checkClaim(c Claim) *Error {
	if len(c.Families) == 0 {
		return refuse(NoPool, "The Service has no IP family. Give it a cluster IP.")
	}
	seen := map[Family]netip.Addr{}
	for _, addr := range c.Addresses {
		family := familyOf(addr)
		if !slices.Contains(c.Families, family) {
			return refuse(NoPool, "%s is asked for, but the Service has no %s. Change its ipFamilyPolicy, or ask for another address.", addr, family)
		}
		if first, twice := seen[family]; twice && first != addr {
			return refuse(NoPool, "%s and %s are both %s. Ask for at most one address of each family.", first, addr, family)
		}
		seen[family] = addr
	}
	return nil
}

func (a *Allocator) belongsOnNodes(c Claim, held holding) bool {
	// A pool that was deleted, or changed its kind, moves nobody.
	if c.Pool != "" && c.Pool == held.grant.NodePool && len(c.Addresses) == 0 {
		return true
	}
	if c.Pool == held.claim.Pool && len(held.grant.Addresses) > 0 {
		return false
	}
	p := a.pools[c.Pool]
	return p != nil && p.NodeAddresses
}

func (a *Allocator) decideOnNodes(c Claim, held holding) (Grant, *Error) {
	if len(c.Addresses) > 0 {
		return Grant{}, refuse(NoPool, "Pool %s serves on the nodes' own addresses, so it cannot give %s. Ask for the pool or for the address, not both.", c.Pool, c.Addresses[0])
	}
	g, s := Grant{NodePool: c.Pool}, site{addrs: []netip.Addr{onNodes}}
	if p := a.pools[c.Pool]; p != nil && p.NodeAddresses {
		if err := p.admit(c); err != nil && held.grant.NodePool != c.Pool {
			return Grant{}, err
		}
		s.pools = []*pool{p}
	} else {
		g.Warning = fmt.Sprintf("There is no pool of node addresses named %s any more. The Service keeps its ports. Restore the pool, or ask for another.", c.Pool)
	}
	var err *Error
	g.AutoPorts, err = a.fitPorts(c, held, s)
	return g, err
}

func (h holding) addressOf(family Family) (Address, bool) {
	for _, address := range h.grant.Addresses {
		if familyOf(address.Addr) == family {
			return address, true
		}
	}
	return Address{}, false
}

// fixedAddress gives the address of a family that the claim asks for or keeps.
// It is zero when one is to be chosen.
func (a *Allocator) fixedAddress(c Claim, held holding, family Family) (Address, *Error) {
	address, keep := held.addressOf(family)
	address.Pool = cmp.Or(a.PoolOf(address.Addr), address.Pool)
	// Comparing with the pool that was asked for before tells an edit of the
	// Service from a pool that was split or renamed under it.
	keep = keep && (c.Pool == "" || c.Pool == held.claim.Pool || c.Pool == address.Pool)

	i := slices.IndexFunc(c.Addresses, func(addr netip.Addr) bool { return familyOf(addr) == family })
	switch {
	case i >= 0 && (!keep || address.Addr != c.Addresses[i]):
		address = Address{Addr: c.Addresses[i], Pool: a.PoolOf(c.Addresses[i])}
		if err := a.checkRequested(c, address.Addr); err != nil {
			return Address{}, err
		}
	case i < 0 && (!keep || a.leavesSharers(c, held, address.Addr)):
		return Address{}, nil
	}
	if err := cmp.Or(a.checkVacant(address.Addr), a.checkEgress(c, address)); err != nil {
		return Address{}, err
	}
	return address, a.checkSharing(c, held, address.Addr)
}

func (a *Allocator) checkRequested(c Claim, addr netip.Addr) *Error {
	p := a.poolOf(addr)
	switch {
	case p == nil:
		return refuse(NoPool, "%s is in no pool. Add it to an IPAddressPool, or ask for another address.", addr)
	case c.Pool != "" && c.Pool != p.Name:
		return refuse(NoPool, "%s is in pool %s, but the Service asks for pool %s. Change one of the two.", addr, p.Name, c.Pool)
	case p.avoids(addr):
		return refuse(NoPool, "%s is skipped by pool %s, which sets avoidBuggyIPs. Ask for another address.", addr, p.Name)
	}
	return p.admit(c)
}

// chooseAddress finds an address that goes with those chosen for other families:
// one to share if there is any, and else the lowest free one of the best pool.
func (a *Allocator) chooseAddress(c Claim, held holding, family Family, chosen []Address) (Address, *Error) {
	pools, err := a.candidatePools(c, family)
	if err != nil {
		return Address{}, err
	}
	var failure *Error
	fits := func(address Address) bool {
		err := a.checkSharing(c, held, address.Addr)
		if err == nil {
			_, err = a.fitPorts(c, held, a.siteOf(append(slices.Clip(chosen), address)))
		}
		failure = cmp.Or(failure, err)
		return err == nil
	}
	for _, address := range a.shareable(c, family, pools, chosen) {
		if fits(address) {
			return address, nil
		}
	}
	// Why a free address would not do matters more than why a shared one would not.
	clash := failure
	failure = nil
	var names []string
	for _, p := range pools {
		names = append(names, p.Name)
		addr, found := p.stock(family).free.lowest(func(addr netip.Addr) bool { return a.isFree(p, addr) })
		if found && slices.Contains(c.taken, addr) {
			addr, found = a.nextFree(p, family, c.taken)
		}
		if address := (Address{Addr: addr, Pool: p.Name}); found && fits(address) {
			// A worse pool must not win by being probed first.
			return address, a.checkVacant(addr)
		}
	}
	switch {
	case failure != nil:
		return Address{}, failure
	case clash != nil:
		return Address{}, refuse(clash.Reason, "%s No other %s address is free in pool %s.", clash.Message, family, brief(names))
	}
	return Address{}, refuse(PoolExhausted, "No %s address is free in pool %s. Add addresses, delete a Service, or share an address with a sharing key.", family, brief(names))
}

// candidatePools lists, best first, the pools that may give the claim an address of a family.
func (a *Allocator) candidatePools(c Claim, family Family) ([]*pool, *Error) {
	has := func(p *pool) bool { return p.stock(family).size > 0 }
	if c.Pool != "" {
		p := a.pools[c.Pool]
		switch {
		case p == nil:
			return nil, refuse(NoPool, "There is no valid pool named %q. Create that IPAddressPool, or ask for another.", c.Pool)
		case !has(p):
			return nil, refuse(NoPool, "Pool %s has no %s addresses. Add some, ask for another pool, or change the Service's ipFamilyPolicy.", p.Name, family)
		}
		return []*pool{p}, p.admit(c)
	}
	var pools []*pool
	var passedOver []string
	for _, p := range a.ranked {
		if !has(p) {
			continue
		}
		isOwn := func(addr netip.Addr) bool { return a.poolOf(addr) == p }
		switch why := p.excludes(c); {
		case why != "":
			passedOver = append(passedOver, p.Name+" "+why)
		case p.OnRequest && slices.ContainsFunc(c.taken, isOwn):
			return []*pool{p}, nil // It was asked for, and another may put the next pod on another network.
		case slices.ContainsFunc(c.Addresses, isOwn), slices.ContainsFunc(c.taken, isOwn):
			pools = slices.Insert(pools, 0, p)
		case p.OnRequest:
			passedOver = append(passedOver, p.Name+" has autoAssign off")
		default:
			pools = append(pools, p)
		}
	}
	switch {
	case len(pools) > 0:
		return pools, nil
	case len(passedOver) > 0:
		return nil, refuse(NoPool, "No pool offers this Service an %s address: %s. Ask for a pool by name, or create an IPAddressPool.", family, brief(passedOver))
	}
	return nil, refuse(NoPool, "No pool has %s addresses. Create an IPAddressPool that has some.", family)
}

// shareable lists, best first, the addresses of pools that are held under the claim's key.
func (a *Allocator) shareable(c Claim, family Family, pools []*pool, chosen []Address) []Address {
	if slices.ContainsFunc(c.Ports.Spans(), func(s ports.Span) bool { return s.Protocol == ports.All }) {
		return nil
	}
	// Sharing both families with the same Services keeps one election for all of them.
	together := map[netip.Addr]bool{}
	for _, address := range chosen {
		for _, name := range a.Holders(address.Addr) {
			if other, ok := a.owners[name].current.addressOf(family); ok {
				together[other.Addr] = true
			}
		}
	}
	var first, rest []Address
	addrs := slices.SortedFunc(maps.Keys(a.byKey[c.SharingKey]), netip.Addr.Compare)
	for _, p := range pools {
		for _, addr := range addrs {
			switch {
			case familyOf(addr) != family || a.poolOf(addr) != p || p.avoids(addr) || a.Occupant(addr) != "":
			case together[addr]:
				first = append(first, Address{Addr: addr, Pool: p.Name})
			default:
				rest = append(rest, Address{Addr: addr, Pool: p.Name})
			}
		}
	}
	return append(first, rest...)
}

func (a *Allocator) warnOrphans(addresses []Address) string {
	var orphans []netip.Addr
	for _, address := range addresses {
		if a.poolOf(address.Addr) == nil {
			orphans = append(orphans, address.Addr)
		}
	}
	if len(orphans) == 0 {
		return ""
	}
	return fmt.Sprintf("No pool has %s. The Service keeps it. Add it to an IPAddressPool, or ask for another address or pool.", brief(orphans))
}
