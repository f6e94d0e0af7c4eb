package ports

import (
	"cmp"
	"slices"
)

// Contains reports whether the set has a port. A protocol that has no ports is only in the whole address.
func (s Set) Contains(protocol Protocol, port uint16) bool {
	which := slices.Index(transports[:], protocol)
	if s.whole || which < 0 {
		return s.whole
	}
	ranges := s.ranges[which]
	i, _ := slices.BinarySearchFunc(ranges, port, func(r Range, port uint16) int { return cmp.Compare(r.Last, port) })
	return i < len(ranges) && ranges[i].Contains(port)
}
