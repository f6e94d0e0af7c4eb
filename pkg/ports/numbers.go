package ports

import "slices"

// unprivileged are the ports that a connection may come from without looking like a system service's.
var unprivileged = Range{1024, 65535}

// Numbers are port numbers of no one protocol: sorted ranges that neither overlap nor touch.
type Numbers []Range

// LeftForEgress gives the numbers from 1024 up that the set has neither on TCP nor on UDP.
func (s Set) LeftForEgress() Numbers {
	return Numbers{unprivileged}.Without(slices.Concat(s.ranges[slices.Index(transports[:], TCP)], s.ranges[slices.Index(transports[:], UDP)])...)
}

// Without returns the numbers that are in none of the ranges.
func (n Numbers) Without(ranges ...Range) Numbers {
	return intersect(n, complement(coalesce(slices.Clone(ranges))))
}

// Within returns the numbers that are in the range.
func (n Numbers) Within(r Range) Numbers { return intersect(n, []Range{r}) }

// Len is how many numbers there are.
func (n Numbers) Len() (count int) {
	for _, r := range n {
		count += r.Len()
	}
	return count
}

// Widest gives the widest range, and of equal ones the highest. With no numbers it is the zero Range.
func (n Numbers) Widest() (widest Range) {
	for _, r := range n {
		if r.Len() >= widest.Len() {
			widest = r
		}
	}
	return widest
}

// NodeRange is the source ports from which one node sends for a Service with egress: on TCP, on UDP
// and as ping identifiers. Any node can tell by an answer's port alone where to take it.
type NodeRange struct {
	Node string
	Range
}
