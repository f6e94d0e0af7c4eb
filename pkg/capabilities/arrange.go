package capabilities

import (
	"cmp"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// arrangement is a layout with its listeners placed in parts.
type arrangement struct {
	layout
	parts []Part
	// moved counts the ports that had to leave their previous part.
	moved int
}

// arrange gives one family's parts.
func (d *decision) arrange(layouts []layout, family Family) arrangement {
	best := d.arrangeBest(layouts, d.previous(family))
	// A narrower layout may fit the parts just chosen. Take it now, and not as a second change later.
	for range len(layouts) - 1 {
		next := d.arrangeBest(layouts, best.parts)
		if next.shape == best.shape {
			break
		}
		best = next
	}
	if best.widened {
		d.measure(best.shape) // for the facts that it rests on
	}
	for i := range best.parts {
		part := &best.parts[i]
		part.Family = family
		if best.widened {
			carried := ports.NewSet(part.Listeners...)
			part.Widened = !carried.Intersect(d.asked.set).Equal(carried)
		}
	}
	return best
}

// arrangeBest picks the layout that moves the fewest ports, then the one with the fewest parts.
func (d *decision) arrangeBest(layouts []layout, previous []Part) arrangement {
	var best arrangement
	for i, l := range layouts {
		a := arrangement{layout: l, parts: d.pack(l, previous)}
		if !d.allows(a) {
			// Leaving every listener in place would break a limit, so some must move.
			a.parts = d.pack(l, nil)
			renumber(a.parts, previous)
		}
		if len(layouts) > 1 {
			a.moved = d.countMoved(a.parts, previous)
		}
		if i == 0 || cmp.Or(cmp.Compare(a.moved, best.moved), cmp.Compare(len(a.parts), len(best.parts))) < 0 {
			best = a
		}
	}
	slices.SortFunc(best.parts, byIndex)
	return best
}

// previous gives a family's last parts. A family that is new follows the other,
// because on some clouds one balancer serves both.
func (d *decision) previous(family Family) []Part {
	all := d.request.Previous
	if len(all) > 0 && !slices.ContainsFunc(all, func(p Part) bool { return p.Family == family }) {
		family = all[0].Family
	}
	parts := slices.DeleteFunc(slices.Clone(all), func(p Part) bool { return p.Family != family })
	slices.SortStableFunc(parts, byIndex)
	return slices.CompactFunc(parts, func(a, b Part) bool { return a.Index == b.Index })
}

func byIndex(a, b Part) int { return cmp.Compare(a.Index, b.Index) }

func (d *decision) allows(a arrangement) bool {
	trial := *d
	trial.unverified = nil
	ranges := map[ports.Protocol]int{}
	for _, part := range a.parts {
		if d.facts.ranges.value == rangeIsPart && !d.capacity().allows(countPorts(part.Listeners)) {
			protocol := part.Listeners[0].Protocol
			if ranges[protocol]++; !d.facts.maxRanges.value.allows(ranges[protocol]) {
				return false
			}
		}
	}
	return trial.checkParts(a.layout, len(a.parts)) == nil
}

// countMoved takes a part that starts or stops being the whole address for a new
// one, since the provider has to make it afresh.
func (d *decision) countMoved(parts, previous []Part) int {
	isWhole := func(p Part) bool { return len(p.Listeners) > 0 && p.Listeners[0].Protocol == ports.All }
	moved := 0
	for _, old := range previous {
		kept := ports.NewSet(old.Listeners...).Intersect(d.asked.set)
		if i := slices.IndexFunc(parts, func(p Part) bool { return p.Index == old.Index && isWhole(p) == isWhole(old) }); i >= 0 {
			kept = kept.Subtract(ports.NewSet(parts[i].Listeners...))
		}
		moved += countPorts(kept.Spans())
	}
	return moved
}

// renumber gives each part the index of the previous part that it has most in common with.
func renumber(parts, previous []Part) {
	unused := slices.Clone(previous)
	next := 0
	for i := range parts {
		if len(unused) == 0 {
			parts[i].Index, next = freeIndex(previous, next)
			continue
		}
		carried := ports.NewSet(parts[i].Listeners...)
		best, most := 0, -1
		for j, old := range unused {
			if common := countPorts(carried.Intersect(ports.NewSet(old.Listeners...)).Spans()); common > most {
				best, most = j, common
			}
		}
		parts[i].Index = unused[best].Index
		unused = slices.Delete(unused, best, best+1)
	}
}

// freeIndex finds the lowest index, from next on, that no previous part has.
func freeIndex(previous []Part, next int) (index, after int) {
	for slices.ContainsFunc(previous, func(p Part) bool { return p.Index == next }) {
		next++
	}
	return next, next + 1
}
