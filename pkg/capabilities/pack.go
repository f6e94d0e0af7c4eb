package capabilities

import (
	"cmp"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// slot is one listener at the provider.
type slot struct {
	ports.Span
	// withUDP marks a TCP port that the listener also carries on UDP.
	withUDP bool
}

func (s slot) spans() []ports.Span {
	if s.withUDP {
		return []ports.Span{s.Span, {Protocol: ports.UDP, Range: s.Range}}
	}
	return []ports.Span{s.Span}
}

// bin is a part that is being filled.
type bin struct {
	index int
	// kept is what it carried before and is still wanted.
	kept  []ports.Span
	slots []slot
	// closed marks a part that is one range.
	closed bool
}

// packer places one layout's listeners in parts.
type packer struct {
	*decision
	layout    layout
	previous  []Part
	bins      []*bin
	nextIndex int
}

// pack leaves listeners in their previous parts, and adds as few parts as it can.
func (d *decision) pack(l layout, previous []Part) []Part {
	p := &packer{decision: d, layout: l, previous: previous}
	if l.whole() || len(l.spans) == 0 || l.parts == 1 && len(previous) <= 1 {
		parts := []Part{{Listeners: p.spell(l.set)}}
		renumber(parts, previous)
		return parts
	}
	for _, old := range previous {
		p.bins = append(p.bins, &bin{index: old.Index, kept: ports.NewSet(old.Listeners...).Intersect(l.set).Spans()})
	}
	listed := l.spans
	switch d.facts.ranges.value {
	case rangeIsListener:
		listed = l.units
	case rangeIsPart:
		listed = p.placeRanges()
	}
	for _, s := range p.spreadRivals(p.keepInPlace(p.slots(listed))) {
		p.place(s)
	}

	var parts []Part
	for _, b := range p.bins {
		var spans []ports.Span
		for _, s := range b.slots {
			spans = append(spans, s.spans()...)
		}
		if len(spans) > 0 {
			parts = append(parts, Part{Index: b.index, Listeners: p.spell(ports.NewSet(spans...))})
		}
	}
	return parts
}

func (p *packer) spell(set ports.Set) []ports.Span {
	if spans := set.Spans(); p.facts.ranges.value == rangeIsPart && len(spans) == 1 {
		return spans
	}
	return p.layout.spell(set)
}

// slots cuts spans into listeners. The limits have been checked, so there are few.
func (p *packer) slots(spans []ports.Span) []slot {
	var paired []ports.Span
	if p.joinsPairs(p.layout.shape) {
		paired = p.layout.paired.Spans()
	}
	var slots []slot
	for _, span := range spans {
		if p.isOneListener(span) {
			slots = append(slots, slot{Span: span})
			continue
		}
		for port := int(span.First); port <= int(span.Last); port++ {
			one := single(span.Protocol, uint16(port))
			pair := span.Protocol != ports.SCTP && slices.ContainsFunc(paired, func(s ports.Span) bool { return shareNumbers(s, one) })
			if !pair || span.Protocol == ports.TCP {
				slots = append(slots, slot{one, pair})
			}
		}
	}
	// By number, so that neighbouring ports land behind one address.
	slices.SortStableFunc(slots, func(a, b slot) int { return cmp.Compare(a.First, b.First) })
	return slots
}

// placeRanges gives wide spans a part each, and returns the spans that are left to list port by port.
func (p *packer) placeRanges() []ports.Span {
	unclaimed := p.layout.set
	for _, b := range p.bins {
		unclaimed = unclaimed.Subtract(ports.NewSet(b.kept...))
	}
	// A part that was one range stays one, and grows with it.
	left := p.layout.set
	for _, b := range p.bins {
		if len(b.kept) == 0 || len(b.kept) > 1 && p.capacity().allows(countPorts(b.kept)) {
			continue
		}
		widest := slices.MaxFunc(b.kept, func(a, b ports.Span) int { return cmp.Compare(a.Len(), b.Len()) })
		unclaimed = unclaimed.Union(ports.NewSet(b.kept...))
		for _, grown := range unclaimed.Spans() {
			if overlap(grown, widest) && !p.capacity().allows(grown.Len()) {
				widest, b.slots, b.closed = grown, []slot{{Span: grown}}, true
				left = left.Subtract(ports.NewSet(grown))
				break
			}
		}
		b.kept = []ports.Span{widest}
		unclaimed = unclaimed.Subtract(ports.NewSet(widest))
	}

	for _, lane := range p.lanes(newShape(unclaimed, ports.Set{})) {
		free := 0
		for _, b := range p.bins {
			if !b.closed && len(b.kept) > 0 && len(lane) > 0 && p.mayMix(b.kept[0], lane[0]) {
				free += max(0, int(p.capacity())-countPorts(b.kept))
			}
		}
		alone, _ := p.chooseRanges(lane, free)
		for _, span := range alone {
			b := p.emptyBin()
			b.slots, b.closed = []slot{{Span: span}}, true
		}
		left = left.Subtract(ports.NewSet(alone...))
	}
	return left.Spans()
}

// keepInPlace returns the slots that have no previous part, or no room in it.
func (p *packer) keepInPlace(slots []slot) []slot {
	return slices.DeleteFunc(slots, func(s slot) bool {
		for _, b := range p.bins {
			for _, span := range s.spans() {
				if slices.ContainsFunc(b.kept, func(k ports.Span) bool { return overlap(k, span) }) && p.fits(b, s) {
					b.slots = append(b.slots, s)
					return true
				}
			}
		}
		return false
	})
}

// spreadRivals places the slots that cannot sit with one of the same number, each
// in the emptiest part. Filling parts one by one would strand the last ones. It returns the others.
func (p *packer) spreadRivals(slots []slot) []slot {
	if p.facts.samePort.value != separateParts || p.layout.depth == 1 || !bool(p.facts.mixedProtocols.value) {
		return slots
	}
	var open []*bin
	for _, b := range p.bins {
		if len(b.slots) > 0 {
			open = append(open, b)
		}
	}
	return slices.DeleteFunc(slots, func(s slot) bool {
		if !slices.ContainsFunc(p.layout.spans, func(o ports.Span) bool { return o.Protocol != s.Protocol && shareNumbers(o, s.Span) }) {
			return false
		}
		var best *bin
		for _, b := range open {
			if p.fits(b, s) && (best == nil || len(b.slots) < len(best.slots)) {
				best = b
			}
		}
		if best == nil || len(open) < p.layout.parts {
			best = p.emptyBin()
			open = append(open, best)
		}
		best.slots = append(best.slots, s)
		return true
	})
}

// place puts a slot in the first part in use that has room for it, or else in another.
func (p *packer) place(s slot) {
	var b *bin
	if i := slices.IndexFunc(p.bins, func(b *bin) bool { return len(b.slots) > 0 && p.fits(b, s) }); i >= 0 {
		b = p.bins[i]
	} else {
		b = p.emptyBin()
	}
	b.slots = append(b.slots, s)
}

// emptyBin reuses a part that has nothing left, and so its address, before it adds one.
func (p *packer) emptyBin() *bin {
	if i := slices.IndexFunc(p.bins, func(b *bin) bool { return len(b.slots) == 0 && len(b.kept) == 0 }); i >= 0 {
		return p.bins[i]
	}
	b := &bin{}
	b.index, p.nextIndex = freeIndex(p.previous, p.nextIndex)
	p.bins = append(p.bins, b)
	return b
}

func (p *packer) fits(b *bin, s slot) bool {
	if b.closed || !p.capacity().allows(len(b.slots)+1) || len(b.slots) > 0 && !p.mayMix(b.slots[0].Span, s.Span) {
		return false
	}
	return p.facts.samePort.value != separateParts ||
		!slices.ContainsFunc(b.slots, func(other slot) bool { return shareNumbers(other.Span, s.Span) })
}

func (p *packer) mayMix(a, b ports.Span) bool {
	return a.Protocol == b.Protocol || bool(p.facts.mixedProtocols.value)
}
