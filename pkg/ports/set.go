package ports

import (
	"cmp"
	"slices"
	"strings"
)

// transports are the protocols that have ports, in the order in which they are listed.
var transports = [...]Protocol{TCP, UDP, SCTP}

var everyPort = Range{1, 65535}

// Set is an immutable set of ports. The zero value is empty. Its cost depends on
// the number of ranges, never on their width.
type Set struct {
	// ranges holds, for each of transports, sorted ranges that neither overlap nor touch.
	ranges [len(transports)][]Range
	// whole adds ICMP and the other IP protocols. It implies every port.
	whole bool
}

// NewSet returns the union of the spans. It ignores a span that runs backwards
// or has an unknown protocol.
func NewSet(spans ...Span) Set {
	var s Set
	for _, span := range spans {
		s.whole = s.whole || span.Protocol == All
		for i, protocol := range transports {
			switch {
			case span.Protocol == All:
				s.ranges[i] = append(s.ranges[i], everyPort)
			case span.Protocol == protocol && span.First <= span.Last:
				s.ranges[i] = append(s.ranges[i], span.Range)
			}
		}
	}
	for i := range s.ranges {
		s.ranges[i] = coalesce(s.ranges[i])
	}
	return s
}

// Spans lists the set in as few spans as possible: TCP, then UDP, then SCTP, each
// in ascending order. The whole address is one span of protocol All.
func (s Set) Spans() []Span {
	if s.whole {
		return []Span{{All, everyPort}}
	}
	var spans []Span
	for i, protocol := range transports {
		for _, r := range s.ranges[i] {
			spans = append(spans, Span{protocol, r})
		}
	}
	return spans
}

// Empty reports whether the set has no port.
func (s Set) Empty() bool {
	return !slices.ContainsFunc(s.ranges[:], func(ranges []Range) bool { return len(ranges) > 0 })
}

// Equal reports whether both sets hold the same.
func (s Set) Equal(other Set) bool {
	return s.whole == other.whole && slices.EqualFunc(s.ranges[:], other.ranges[:], slices.Equal[[]Range])
}

// Union returns what is in either set.
func (s Set) Union(other Set) Set {
	union := Set{whole: s.whole || other.whole}
	for i := range s.ranges {
		union.ranges[i] = coalesce(slices.Concat(s.ranges[i], other.ranges[i]))
	}
	return union
}

// Intersect returns what is in both sets.
func (s Set) Intersect(other Set) Set {
	common := Set{whole: s.whole && other.whole}
	for i := range s.ranges {
		common.ranges[i] = intersect(s.ranges[i], other.ranges[i])
	}
	return common
}

// Subtract returns what is in s and not in other. The whole address less any
// port is no longer whole: only its remaining TCP, UDP and SCTP ports are left.
func (s Set) Subtract(other Set) Set {
	rest := Set{whole: s.whole && other.Empty()}
	for i := range s.ranges {
		rest.ranges[i] = intersect(s.ranges[i], complement(other.ranges[i]))
	}
	return rest
}

// String gives the annotation's spelling: "5060/tcp, 16384-32767/udp".
func (s Set) String() string {
	var words []string
	for _, span := range s.Spans() {
		words = append(words, span.String())
	}
	return strings.Join(words, ", ")
}

// coalesce sorts ranges in place, and joins those that overlap or touch.
func coalesce(ranges []Range) []Range {
	slices.SortFunc(ranges, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
	joined := ranges[:0]
	for _, r := range ranges {
		if n := len(joined) - 1; n >= 0 && int(r.First) <= int(joined[n].Last)+1 {
			joined[n].Last = max(joined[n].Last, r.Last)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

func intersect(a, b []Range) []Range {
	var common []Range
	for len(a) > 0 && len(b) > 0 {
		if r := (Range{max(a[0].First, b[0].First), min(a[0].Last, b[0].Last)}); r.First <= r.Last {
			common = append(common, r)
		}
		if a[0].Last < b[0].Last {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return common
}

func complement(ranges []Range) []Range {
	var gaps []Range
	next := 0
	for _, r := range ranges {
		if next < int(r.First) {
			gaps = append(gaps, Range{uint16(next), r.First - 1})
		}
		next = int(r.Last) + 1
	}
	if next <= int(everyPort.Last) {
		gaps = append(gaps, Range{uint16(next), everyPort.Last})
	}
	return gaps
}
