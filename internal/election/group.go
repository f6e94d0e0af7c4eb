package election

import (
	"cmp"
	"net/netip"
	"slices"
)

// Group is the Services that share one winner: those on one address and, through
// a Service's two families, on the addresses tied to it. Order does not matter.
type Group []Service

// OneEntry reports whether traffic must enter at a single node, in BGP too: the
// group has a ranged Service that did not ask for ECMP.
func (g Group) OneEntry() bool {
	return slices.ContainsFunc(g, func(s Service) bool { return s.Ranged && !s.ECMP })
}

// oldestFirst lets the oldest Service speak for the group, so that a newcomer moves nothing.
func (g Group) oldestFirst() Group {
	if len(g) < 2 {
		return g
	}
	return slices.SortedFunc(slices.Values(g), func(a, b Service) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
}

// Index finds the members of groups. The zero value is empty and ready.
type Index struct {
	addresses map[string][]Address
	holders   map[netip.Addr][]string
}

// Set records a Service's addresses. With none, the Service is forgotten.
func (x *Index) Set(name string, addresses []Address) {
	if x.addresses == nil {
		x.addresses, x.holders = map[string][]Address{}, map[netip.Addr][]string{}
	}
	for _, old := range x.addresses[name] {
		x.holders[old.IP] = slices.DeleteFunc(x.holders[old.IP], func(holder string) bool { return holder == name })
		if len(x.holders[old.IP]) == 0 {
			delete(x.holders, old.IP)
		}
	}
	delete(x.addresses, name)
	for _, address := range addresses {
		x.addresses[name] = addresses
		x.holders[address.IP] = append(x.holders[address.IP], name)
	}
}

// Holders names the Services on an address. The result is good until the next Set.
func (x *Index) Holders(ip netip.Addr) []string { return x.holders[ip] }

// Members returns the sorted names in a Service's group, its own included.
func (x *Index) Members(name string) []string {
	members := []string{name}
	var seen []netip.Addr
	for i := 0; i < len(members); i++ {
		for _, address := range x.addresses[members[i]] {
			if slices.Contains(seen, address.IP) {
				continue
			}
			seen = append(seen, address.IP)
			for _, holder := range x.holders[address.IP] {
				if !slices.Contains(members, holder) {
					members = append(members, holder)
				}
			}
		}
	}
	slices.Sort(members)
	return members
}
