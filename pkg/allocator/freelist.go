package allocator

import (
	"net/netip"
	"slices"
)

// freeList is a set of addresses as sorted runs, so its cost depends on the number
// of gaps and not on the number of addresses.
type freeList []Range

// locate compares a range with an address, for binary search.
func locate(r Range, addr netip.Addr) int {
	switch {
	case r.Last.Less(addr):
		return -1
	case addr.Less(r.First):
		return 1
	}
	return 0
}

func (f *freeList) remove(addr netip.Addr) {
	runs := *f
	i, found := slices.BinarySearchFunc(runs, addr, locate)
	if !found {
		return
	}
	switch r := runs[i]; {
	case r.First == r.Last && i == 0:
		*f = runs[1:]
	case r.First == r.Last:
		*f = slices.Delete(runs, i, i+1)
	case r.First == addr:
		runs[i].First = addr.Next()
	case r.Last == addr:
		runs[i].Last = addr.Prev()
	default:
		runs[i].Last = addr.Prev()
		*f = slices.Insert(runs, i+1, Range{addr.Next(), r.Last})
	}
}

func (f *freeList) add(addr netip.Addr) {
	runs := *f
	i, found := slices.BinarySearchFunc(runs, addr, locate)
	if found {
		return
	}
	joinsBelow := i > 0 && runs[i-1].Last.Next() == addr
	joinsAbove := i < len(runs) && runs[i].First.Prev() == addr
	switch {
	case joinsBelow && joinsAbove:
		runs[i-1].Last = runs[i].Last
		*f = slices.Delete(runs, i, i+1)
	case joinsBelow:
		runs[i-1].Last = addr
	case joinsAbove:
		runs[i].First = addr
	default:
		*f = slices.Insert(runs, i, Range{addr, addr})
	}
}

// lowest returns the first address that is usable, and forgets those before it.
func (f *freeList) lowest(usable func(netip.Addr) bool) (netip.Addr, bool) {
	for len(*f) > 0 {
		addr := (*f)[0].First
		if usable(addr) {
			return addr, true
		}
		f.remove(addr)
	}
	return netip.Addr{}, false
}
