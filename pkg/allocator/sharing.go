package allocator

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// terms are what Services on one address must agree on.
type terms struct {
	key      string
	local    bool
	selector map[string]string
}

func termsOf(c Claim) terms {
	t := terms{key: c.SharingKey, local: c.Local}
	if c.Local {
		t.selector = c.Selector
	}
	return t
}

func (t terms) equal(other terms) bool {
	return t.key == other.key && t.local == other.local && maps.Equal(t.selector, other.selector)
}

// objection says why t may not share with other, and the cure. It is "" if they may.
func (t terms) objection(other terms) string {
	switch {
	case other.key == "":
		return "and has no sharing key. Give both Services one sharing key"
	case t.key == "":
		return "and this Service has no sharing key. Give both Services one sharing key"
	case t.key != other.key:
		return "under another sharing key. Give both Services one sharing key"
	case t.local != other.local:
		return "with another externalTrafficPolicy. Give both Services one policy"
	case !maps.Equal(t.selector, other.selector):
		return "for other pods, and externalTrafficPolicy is Local. Give both Services one selector or the Cluster policy"
	}
	return ""
}

// checkSharing says whether the claim may be on addr beside its other holders, ports aside.
func (a *Allocator) checkSharing(c Claim, held holding, addr netip.Addr) *Error {
	mine, resident := termsOf(c), held.isOn(addr)
	if resident && mine.equal(termsOf(held.claim)) {
		return nil
	}
	p := a.poolOf(addr)
	objection := func(name string) string {
		other := a.owners[name]
		// Sharers are edited one at a time. Without this none of them could go first.
		if resident && mine.objection(other.wish) == "" {
			return ""
		}
		for _, h := range other.holdings() {
			if !h.isOn(addr) {
				continue
			}
			if why := mine.objection(termsOf(h.claim)); why != "" {
				return why
			}
		}
		if !resident && other.current.claim.Namespace != c.Namespace && !p.ShareAcrossNamespaces {
			return "in another namespace. Set shareAcrossNamespaces on pool " + p.Name
		}
		return ""
	}
	other := a.firstOther(c.Owner, addr, func(name string) bool { return objection(name) != "" })
	if other == "" {
		return nil
	}
	return a.refuseInUse(addr, other, objection(other))
}

// checkAdoptable is laxer than checkSharing, because sharers may have been stored
// halfway through a change of their terms.
func (a *Allocator) checkAdoptable(c Claim, addr netip.Addr) *Error {
	other := a.firstOther(c.Owner, addr, func(name string) bool {
		return c.SharingKey == "" || a.owners[name].current.claim.SharingKey == ""
	})
	if other == "" {
		return nil
	}
	return a.refuseInUse(addr, other, termsOf(c).objection(termsOf(a.owners[other].current.claim)))
}

func (a *Allocator) refuseInUse(addr netip.Addr, holder, objection string) *Error {
	return refuse(AddressInUse, "%s holds %s (%s) %s, or ask for another address.",
		holder, addr, brief(a.slots[addr].holders[holder].Spans()), objection)
}

// checkOverlap refuses ports that another owner holds on addr.
func (a *Allocator) checkOverlap(c Claim, wanted ports.Set, addr netip.Addr) *Error {
	if wanted.Intersect(a.usedByOthers(c.Owner, addr)).Empty() {
		return nil
	}
	holders := a.slots[addr].holders
	other := a.firstOther(c.Owner, addr, func(name string) bool { return !holders[name].Intersect(wanted).Empty() })
	cure := "Choose other ports, or drop the sharing key."
	switch {
	case addr == onNodes:
		cure = "Choose other ports, or another pool."
	case slices.Contains(c.Addresses, addr):
		cure = "Choose other ports, or ask for another address."
	}
	return refuse(PortConflict, "%s overlaps %s of %s on %s. %s",
		brief(touching(wanted, holders[other])), brief(touching(holders[other], wanted)), other, placeName(addr), cure)
}

// touching lists, whole, the spans of set that overlap other.
func touching(set, other ports.Set) []ports.Span {
	var spans []ports.Span
	for _, span := range set.Spans() {
		if !ports.NewSet(span).Intersect(other).Empty() {
			spans = append(spans, span)
		}
	}
	return spans
}

// leavesSharers reports whether the claim asks to part from the Services that it shares
// addr with: it dropped its key, or took one that is in use elsewhere. Any other new
// key is taken for a rename, which the sharers are yet to follow.
func (a *Allocator) leavesSharers(c Claim, held holding, addr netip.Addr) bool {
	if c.SharingKey == held.claim.SharingKey {
		return false
	}
	stays := func(name string) bool {
		other := a.owners[name]
		return other.current.isOn(addr) && (c.SharingKey == "" || other.wish.key != c.SharingKey)
	}
	if a.firstOther(c.Owner, addr, stays) == "" {
		return false
	}
	if c.SharingKey == "" {
		return true
	}
	for other := range a.byKey[c.SharingKey] {
		if held.isOn(other) {
			continue
		}
		if p := a.poolOf(other); p != nil && a.checkSharing(c, held, other) == nil {
			return true
		}
	}
	return false
}

func placeName(addr netip.Addr) string {
	if addr == onNodes {
		return "the nodes' addresses"
	}
	return addr.String()
}

// brief lists the first few items, so that a message stays short.
func brief[T any](items []T) string {
	const most = 4
	var words []string
	for _, item := range items[:min(len(items), most)] {
		words = append(words, fmt.Sprint(item))
	}
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(words, ", "), len(items)-most)
	}
	return strings.Join(words, ", ")
}
