package capabilities

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// A message is a condition's, so lists in it are cut short.
const (
	mostListenersShown    = 16
	mostAlternativesShown = 4
)

// describe gives the message of an Accept or a Split.
func (d *decision) describe(a arrangement) string {
	f, r := d.facts, d.request
	text := d.listeners()
	if a.listeners > len(a.units) && f.ranges.value == portByPort {
		text += fmt.Sprintf(", as %d listeners", a.listeners)
	}
	switch {
	case len(a.parts) > 1 && bool(f.sharedAddress.value):
		text += fmt.Sprintf(", in %s on one address", plural(len(a.parts), f.part))
	case len(a.parts) > 1:
		text += fmt.Sprintf(", in %s with an address each", plural(len(a.parts), f.part))
	}
	sentences := append([]string{cmp.Or(text, "No port is open")}, r.identityInWords()...)

	if a.widened {
		sentences = append(sentences, fmt.Sprintf("%s has no exact plan, so it is widened to %s, and a firewall closes the rest", f.name, widenedTo(a)))
	}
	if a.depth > 1 && d.has(&f.uniqueNodePorts) {
		sentences = append(sentences, "A port on two protocols needs a different nodePort for each")
	}
	if asked := r.families(); len(d.families) < len(asked) {
		sentences = append(sentences, fmt.Sprintf("%s serves it on %s only", f.name, d.families[0]))
	}
	if r.Shared && !bool(f.pools.value) {
		sentences = append(sentences, "The sharing key has no effect on "+f.name)
	}
	if !r.Internal && f.internal.value == alwaysInternal {
		sentences = append(sentences, "Set "+prefix+`internal: "true" to get `+f.name)
	}
	if r.Internal && !bool(f.hairpin.value) && (r.KeepsClientAddress() || slices.Contains(d.asked.protocols, ports.UDP)) {
		sentences = append(sentences, "A client on the node that "+f.name+" picks gets no answer, so use the ClusterIP inside the cluster")
	}
	return strings.Join(slices.Concat(sentences, d.resolution.sentences(), d.caveats()), ". ") + "."
}

func widenedTo(a arrangement) string {
	var words []string
	for _, span := range a.spans {
		switch {
		case span.Protocol == ports.All:
			return "all ports and protocols"
		case span.Range == everyPort:
			words = append(words, string(span.Protocol))
		}
	}
	return "all " + strings.Join(words, " and ") + " ports"
}

func (d *decision) reject(no *refusal, alternatives []string) Plan {
	cause, cure := no.words()
	if len(alternatives) > mostAlternativesShown+1 {
		more := len(alternatives) - mostAlternativesShown
		alternatives = append(alternatives[:mostAlternativesShown], fmt.Sprintf("%d more that `lb-controller plan --provider all` shows", more))
	}
	if n := len(alternatives); n > 1 {
		cure += ", or use " + strings.Join(alternatives[:n-1], ", ") + " or " + alternatives[n-1]
	} else if n == 1 {
		cure += ", or use " + alternatives[0]
	}
	message := strings.Join(append([]string{cause, cure}, d.caveats()...), ". ") + "."
	return Plan{Verdict: Reject, Reason: no.reason, Message: message}
}

// alternatives names the other profiles that carry the request as it is. The best fits come first.
func (d *decision) alternatives(m Matrix) []string {
	type alternative struct {
		name string
		rank int
	}
	var found []alternative
	for _, f := range m.profiles {
		if f == d.facts || f.internal.value == alwaysInternal && !d.request.Internal {
			continue
		}
		other := newDecision(*d.request, d.asked, f)
		layouts, no := other.layouts()
		if no != nil || other.checkAnnotations() != nil {
			continue
		}
		rank := f.prominence()
		if l := layouts[0]; l.widened || l.listeners > max(len(l.units), mostListenersShown) {
			rank += 3
		}
		found = append(found, alternative{f.name, rank})
	}
	slices.SortStableFunc(found, func(a, b alternative) int { return cmp.Compare(a.rank, b.rank) })
	names := make([]string, len(found))
	for i, a := range found {
		names[i] = a.name
	}
	return names
}

func (d *decision) caveats() []string {
	if len(d.unverified) == 0 {
		return nil
	}
	var words []string
	for _, f := range d.unverified {
		text, e := f.describe()
		words = append(words, e.key+": "+text)
	}
	return []string{fmt.Sprintf("This rests on unverified facts about %s (%s)", d.facts.name, strings.Join(words, "; "))}
}

// listeners lists what was asked for, in the annotation's spelling.
func (d *decision) listeners() string {
	sorted := slices.Clone(d.request.Listeners)
	slices.SortStableFunc(sorted, func(a, b Listener) int {
		if order := cmp.Or(compareSpans(a.Span, b.Span), cmp.Compare(a.Last, b.Last)); order != 0 {
			return order
		}
		return strings.Compare(spelling(a), spelling(b))
	})
	var words []string
	for _, l := range sorted[:min(len(sorted), mostListenersShown)] {
		words = append(words, spelling(l))
	}
	text := strings.Join(slices.Compact(words), ", ")
	if more := len(sorted) - mostListenersShown; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}

func (d *decision) listenersNeed() string {
	if len(d.request.Listeners) == 1 {
		return d.listeners() + " needs"
	}
	return d.listeners() + " need"
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
