package nftables

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
)

// tables follows a State, and says which elements the kernel needs for it. It touches no kernel.
type tables struct {
	dataplane.State
	numbers numbers
	// shared counts the addresses that need each of the elements that several may.
	shared map[ruleset.Element]int
	// watched are the addresses whose streams are noted.
	watched map[netip.Addr]removal
}

func newTables() tables { return tables{numbers: newNumbers()} }

func (t *tables) take(change dataplane.Change) {
	// In order, so that sets whose numbers collide get the same ones after a restart.
	for _, name := range slices.Sorted(maps.Keys(change.Services)) {
		t.numbers.assign(name, t.Services[name], change.Services[name])
	}
	t.Apply(change)
}

// part is the elements of a Service or of an address, and the addresses whose flows depend on them.
type part struct {
	elements  []ruleset.Element
	addresses []netip.Addr
}

// parts yields what the present State has under the keys of another.
func (t *tables) parts(of dataplane.State) func(yield func(part) bool) {
	return func(yield func(part) bool) {
		for name := range of.Services {
			if s := t.Services[name]; s != nil && !yield(part{t.serviceElements(name, s), s.Addresses}) {
				return
			}
		}
		addresses := slices.Collect(maps.Keys(of.Addresses))
		for addr := range of.Pods {
			if _, listed := of.Addresses[addr]; !listed {
				addresses = append(addresses, addr)
			}
		}
		for i, addr := range addresses {
			p := part{elements: t.addressElements(addr)}
			if t.isServed(addr) {
				p.addresses = addresses[i : i+1]
			}
			if !yield(p) {
				return
			}
		}
		if of.Cluster != nil && t.Cluster != nil {
			yield(part{elements: nodeElements(t.Cluster)})
		}
	}
}

// isServed is false for a pod that no Service names, which has no flow of ours.
func (t *tables) isServed(addr netip.Addr) bool {
	return t.Addresses[addr] != nil || t.Pods[addr] != nil && (!t.Pods[addr].Identities.Empty() || t.Pods[addr].Egress != nil)
}

func (t *tables) served() []netip.Addr {
	all := slices.AppendSeq(slices.Collect(maps.Keys(t.Addresses)), maps.Keys(t.Pods))
	return slices.DeleteFunc(all, func(addr netip.Addr) bool { return !t.isServed(addr) })
}

// all yields every element, once. It must have run to its end before diff is called.
func (t *tables) all(yield func(ruleset.Element) bool) {
	t.shared = map[ruleset.Element]int{}
	for addr := range t.watched {
		if !yield(ruleset.Watched(addr)) {
			return
		}
	}
	for p := range t.parts(t.State) {
		for _, e := range p.elements {
			if t.use(e, 1) && !yield(e) {
				return
			}
		}
	}
}

// watch gives the transaction that makes these the watched addresses.
func (t *tables) watch(s suspects) (out ruleset.Change) {
	beyond := func(some, others map[netip.Addr]removal) (elements []ruleset.Element) {
		for addr := range some {
			if _, among := others[addr]; !among {
				elements = append(elements, ruleset.Watched(addr))
			}
		}
		return elements
	}
	out.Add, out.Remove, t.watched = beyond(s.addresses, t.watched), beyond(t.watched, s.addresses), s.addresses
	return out
}

// use counts one user more or less of an element, and reports whether that is its only one.
func (t *tables) use(e ruleset.Element, step int) bool {
	if !e.Shared() {
		return true
	}
	if t.shared[e] += step; t.shared[e] == 0 {
		delete(t.shared, e)
		return true
	}
	return step > 0 && t.shared[e] == 1
}

// diff takes a change. It gives the transaction that the kernel needs for it, and the addresses whose
// flows may have become wrong.
func (t *tables) diff(change dataplane.Change) (out ruleset.Change, affected []netip.Addr) {
	if change.Cluster != nil && !change.Cluster.Inside.Equal(t.Cluster.Inside) {
		out.Inside = change.Cluster.Inside
	}
	for name, next := range change.Services {
		// What was refused here while another node announced is to be served now.
		if old := t.Services[name]; old != nil && next != nil && next.Announcing && !old.Announcing &&
			slices.ContainsFunc(next.PodSets, func(s *dataplane.PodSet) bool { return s.Ranged || s.Slice }) {
			affected = append(affected, next.Addresses...)
		}
	}
	var parts []part
	counts := map[ruleset.Element]int{}
	count := func(step int) {
		for p := range t.parts(dataplane.State(change)) {
			parts = append(parts, p)
			for _, e := range p.elements {
				if t.use(e, step) {
					counts[e] += step
				}
			}
		}
	}
	count(-1)
	t.take(change)
	count(1)
	for e, count := range counts {
		if count > 0 {
			out.Add = append(out.Add, e)
		} else if count < 0 {
			out.Remove = append(out.Remove, e)
		}
	}
	for _, p := range parts {
		if slices.ContainsFunc(p.elements, func(e ruleset.Element) bool { return counts[e] != 0 }) {
			affected = append(affected, p.addresses...)
		}
	}
	return out, affected
}
