package capabilities

import (
	"cmp"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

var everyPort = ports.Range{First: 1, Last: 65535}

// shape is the outside ports to be carried, with what counting them needs.
type shape struct {
	set ports.Set
	// spans is set.Spans().
	spans []ports.Span
	// units holds the same ports as the user wrote them: the annotation's ranges,
	// and each spec.ports entry that is outside them. An entry has its own node
	// port, so a remapping provider cannot join it to its neighbours.
	units     []ports.Span
	protocols []ports.Protocol
	// paired holds, as TCP, the numbers that are on both TCP and UDP.
	paired ports.Set
	// depth is the most protocols on one number.
	depth int
}

// shapeOf leaves out auto listeners, which have no outside ports yet.
func shapeOf(listeners []Listener) *shape {
	var ranges, inSpec []ports.Span
	for _, l := range listeners {
		switch {
		case l.Auto:
		case l.InSpec:
			inSpec = append(inSpec, l.Span)
		default:
			ranges = append(ranges, l.Span)
		}
	}
	return newShape(ports.NewSet(ranges...), ports.NewSet(inSpec...))
}

func newShape(ranges, singles ports.Set) *shape {
	s := &shape{set: ranges.Union(singles), units: ranges.Spans(), depth: 1}
	s.spans = s.set.Spans()
	for _, span := range singles.Subtract(ranges).Spans() {
		for port := int(span.First); port <= int(span.Last); port++ {
			s.units = append(s.units, single(span.Protocol, uint16(port)))
		}
	}
	slices.SortFunc(s.units, compareSpans)
	for _, span := range s.spans {
		if !slices.Contains(s.protocols, span.Protocol) {
			s.protocols = append(s.protocols, span.Protocol)
		}
	}
	if len(s.protocols) > 1 {
		tcp, udp, sctp := s.numbers(ports.TCP), s.numbers(ports.UDP), s.numbers(ports.SCTP)
		s.paired = tcp.Intersect(udp)
		switch {
		case !s.paired.Intersect(sctp).Empty():
			s.depth = 3
		case !s.paired.Empty() || !tcp.Union(udp).Intersect(sctp).Empty():
			s.depth = 2
		}
	}
	return s
}

// numbers gives one protocol's ports as TCP, so that protocols can be compared.
func (s *shape) numbers(protocol ports.Protocol) ports.Set {
	var spans []ports.Span
	for _, span := range s.spans {
		if span.Protocol == protocol {
			spans = append(spans, ports.Span{Protocol: ports.TCP, Range: span.Range})
		}
	}
	return ports.NewSet(spans...)
}

func (s *shape) whole() bool { return slices.Contains(s.protocols, ports.All) }

// widened returns the shape with every port of the given protocols.
func (s *shape) widened(protocols []ports.Protocol) *shape {
	var ranges, singles []ports.Span
	for _, protocol := range protocols {
		ranges = append(ranges, ports.Span{Protocol: protocol, Range: everyPort})
	}
	for _, unit := range s.units {
		if unit.Len() == 1 {
			singles = append(singles, unit)
		} else {
			ranges = append(ranges, unit)
		}
	}
	return newShape(ports.NewSet(ranges...), ports.NewSet(singles...))
}

// spell lists a subset of the shape, cut where the user's own entries end.
func (s *shape) spell(subset ports.Set) []ports.Span {
	var spelled []ports.Span
	for _, span := range subset.Spans() {
		i, found := slices.BinarySearchFunc(s.units, span, compareSpans)
		if !found {
			i--
		}
		for ; i < len(s.units) && overlap(s.units[i], span); i++ {
			cut := ports.Range{First: max(span.First, s.units[i].First), Last: min(span.Last, s.units[i].Last)}
			spelled = append(spelled, ports.Span{Protocol: span.Protocol, Range: cut})
		}
	}
	return spelled
}

func single(protocol ports.Protocol, port uint16) ports.Span {
	return ports.Span{Protocol: protocol, Range: ports.Range{First: port, Last: port}}
}

func overlap(a, b ports.Span) bool {
	return (a.Protocol == b.Protocol || a.Protocol == ports.All || b.Protocol == ports.All) && shareNumbers(a, b)
}

func shareNumbers(a, b ports.Span) bool { return a.First <= b.Last && b.First <= a.Last }

// compareSpans is the order of Set.Spans.
func compareSpans(a, b ports.Span) int {
	order := [...]ports.Protocol{ports.TCP, ports.UDP, ports.SCTP}
	return cmp.Or(cmp.Compare(slices.Index(order[:], a.Protocol), slices.Index(order[:], b.Protocol)), cmp.Compare(a.First, b.First))
}

func countPorts(spans []ports.Span) int {
	count := 0
	for _, span := range spans {
		count += span.Len()
	}
	return count
}
