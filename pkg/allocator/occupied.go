package allocator

import (
	"net/netip"
	"slices"
)

const (
	nodeSource    = "nodes"
	gatewaySource = "pools' gateways"
)

// occupants are the addresses that something other than our Services has.
type occupants struct {
	bySource map[string]map[netip.Addr]string
	// byAddr lists each address's sources, sorted.
	byAddr map[netip.Addr][]string
}

// SetOccupied replaces the addresses that one source knows to be in use. No pool hands them
// out, but whoever holds one keeps it. Each value completes "192.0.2.1 is ...".
// It returns the addresses about which the source's knowledge has changed.
func (a *Allocator) SetOccupied(source string, occupied map[netip.Addr]string) (changed []netip.Addr) {
	o := a.occupants
	before := o.bySource[source]
	for addr := range before {
		if _, stays := occupied[addr]; stays {
			continue
		}
		changed = append(changed, addr)
		if o.byAddr[addr] = slices.DeleteFunc(o.byAddr[addr], func(s string) bool { return s == source }); len(o.byAddr[addr]) > 0 {
			continue
		}
		delete(o.byAddr, addr)
		if p := a.poolOf(addr); p != nil && a.slots[addr] == nil {
			p.stock(familyOf(addr)).free.add(addr)
		}
	}
	for addr, what := range occupied {
		if before[addr] != what {
			changed = append(changed, addr)
		}
		if i, listed := slices.BinarySearch(o.byAddr[addr], source); !listed {
			o.byAddr[addr] = slices.Insert(o.byAddr[addr], i, source)
		}
	}
	if o.bySource[source] = occupied; len(occupied) == 0 {
		delete(o.bySource, source)
	}
	return changed
}

// SetNodeAddresses is SetOccupied for the addresses that nodes have.
func (a *Allocator) SetNodeAddresses(addrs []netip.Addr) (changed []netip.Addr) {
	occupied := make(map[netip.Addr]string, len(addrs))
	a.nodeAddresses = make(map[netip.Addr]bool, len(addrs))
	for _, addr := range addrs {
		a.nodeAddresses[addr], occupied[addr] = true, "a node's own address"
	}
	return a.SetOccupied(nodeSource, occupied)
}

// Occupant completes "192.0.2.1 is ..." for an occupied address, and is "" for any other.
func (a *Allocator) Occupant(addr netip.Addr) string {
	o := a.occupants
	switch sources := o.byAddr[addr]; {
	case a.nodeAddresses[addr]:
		return o.bySource[nodeSource][addr]
	case len(sources) > 0:
		return o.bySource[sources[0]][addr]
	}
	return ""
}

// SetProbed makes the first claim to an address wait, with the reason Probing, until probed is true of it.
func (a *Allocator) SetProbed(probed func(netip.Addr) bool) { a.probed = probed }

// Upcoming lists the next addresses that a pool would hand out, at most so many.
func (a *Allocator) Upcoming(pool string, family Family, most int) []netip.Addr {
	p := a.pools[pool]
	if p == nil {
		return nil
	}
	var upcoming []netip.Addr
	for _, run := range p.stock(family).free {
		for addr := run.First; addr.IsValid() && !run.Last.Less(addr); addr = addr.Next() {
			if len(upcoming) == most {
				return upcoming
			}
			if a.isFree(p, addr) {
				upcoming = append(upcoming, addr)
			}
		}
	}
	return upcoming
}

func (a *Allocator) isFree(p *pool, addr netip.Addr) bool {
	return a.slots[addr] == nil && a.occupants.byAddr[addr] == nil && !p.avoids(addr)
}

// checkVacant says whether an address may be put to use. One that is held is in use already.
func (a *Allocator) checkVacant(addr netip.Addr) *Error {
	switch {
	case a.slots[addr] != nil:
	case a.occupants.byAddr[addr] != nil:
		return a.refuseOccupied(addr)
	case a.probed != nil && !a.probed(addr):
		return refuse(Probing, "Waiting for a speaker to probe whether a host has %s. If this lasts, see that the speakers are running, and "+
			"`kubectl get addressprobes`; or set probe: false on pool %s.", addr, a.PoolOf(addr))
	}
	return nil
}

func (a *Allocator) refuseOccupied(addr netip.Addr) *Error {
	if a.nodeAddresses[addr] {
		return refuse(AddressInUse, "%s is a node's own address. Ask for another address, or for a pool with nodeAddresses.", addr)
	}
	return refuse(AddressInUse, "%s is %s. Ask for another address.", addr, a.Occupant(addr))
}
