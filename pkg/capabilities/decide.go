package capabilities

import (
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Decide says whether, and in which parts, the profile's provider can carry the request.
//
// It prefers an exact plan to a widened one, then one that leaves the listeners of
// Request.Previous in their parts, then the fewest parts. The same input always
// gives the same plan. It also refuses settings that cannot work on any provider.
func Decide(request Request, profile Profile) Plan {
	d := newDecision(request, shapeOf(request.Listeners), profile.get())
	if no := checkSettings(d.request); no != nil {
		return d.reject(no, nil)
	}
	if request.ClusterIPOnly {
		return d.acceptOnClusterIP()
	}
	// No other provider is offered for these: it would only ignore the annotation.
	if no := d.checkAnnotations(); no != nil {
		return d.reject(no, nil)
	}
	layouts, no := d.layouts()
	if no != nil {
		return d.reject(no, d.alternatives(profile.matrix))
	}

	plan := Plan{Verdict: Accept, Families: d.families, Passthrough: d.passthrough}
	var primary arrangement
	for i, family := range d.families {
		best := d.arrange(layouts, family)
		if no := d.checkParts(best.layout, len(best.parts)); no != nil {
			return d.reject(no, d.alternatives(profile.matrix))
		}
		if i == 0 || len(best.parts) > len(primary.parts) {
			primary = best
		}
		plan.Parts = append(plan.Parts, best.parts...)
	}
	if len(primary.parts) > 1 {
		// Such a provider takes named addresses for a balancer's zones, and not one for the first part.
		if len(d.request.Options.StaticAddresses) > 0 && !bool(d.facts.staticAddress.value) {
			return d.reject(d.lacks(ReasonFeatureNotSupported, "can give reserved addresses only to a Service with one "+d.facts.part, "Ask for fewer ports, or for no addresses"), nil)
		}
		plan.Verdict = Split
	}
	plan.Reason, plan.Message = string(plan.Verdict), d.describe(primary)
	return plan
}

// decision is one request against one profile.
type decision struct {
	request    *Request
	resolution *resolution
	asked      *shape
	facts      *facts

	families    []Family
	passthrough bool
	// unverified has the facts, not checked at a source, that the outcome rests on.
	unverified []anyFact
}

func newDecision(request Request, asked *shape, f *facts) *decision {
	resolved := f.resolve(request)
	return &decision{request: &resolved.Request, resolution: resolved, asked: asked, facts: f}
}

// consult reads a fact on which the outcome depends.
func consult[T value](d *decision, f *fact[T]) T {
	if f.unverified {
		d.relyOn(f)
	}
	return f.value
}

func (d *decision) has(f *fact[flag]) bool { return bool(consult(d, f)) }

// within checks a count against a limit, which matters only past what is known to be safe.
func (d *decision) within(f *fact[limit], count int) bool {
	if count > max(1, f.verifiedUpTo) {
		d.relyOn(f)
	}
	return f.value.allows(count)
}

func (d *decision) relyOn(f anyFact) {
	if _, e := f.describe(); e.unverified && !slices.Contains(d.unverified, f) {
		d.unverified = append(d.unverified, f)
	}
}

// layouts returns the exact way to carry the request, or else the widened ways.
func (d *decision) layouts() ([]layout, *refusal) {
	if no := d.checkIdentity(); no != nil {
		return nil, no
	}
	if no := d.chooseFamilies(); no != nil {
		return nil, no
	}
	// A refusal rests only on the facts of its own step.
	passed := len(d.unverified)
	exact, no := d.measure(d.asked)
	found := []layout{exact}
	// A split that the user could agree to is an exact plan, so it rules out widening.
	if no != nil {
		if found = d.widenedLayouts(); len(found) == 0 {
			d.unverified = d.unverified[passed:]
			return nil, no
		}
	}
	passed = len(d.unverified)
	if no := d.checkFeatures(); no != nil {
		d.unverified = d.unverified[passed:]
		return nil, no
	}
	fewest := slices.MinFunc(found, func(a, b layout) int { return a.parts - b.parts })
	if no := d.checkParts(fewest, fewest.parts); no != nil {
		return nil, no
	}
	found = slices.DeleteFunc(found, func(l layout) bool { return d.checkParts(l, l.parts) != nil })
	return found, d.checkNodePorts()
}

// widenedLayouts tries every port of some protocols, and the whole address. The narrowest come first.
func (d *decision) widenedLayouts() []layout {
	f, protocols := d.facts, d.asked.protocols
	hasAllPorts := bool(f.allPorts.value)
	if d.asked.whole() || !hasAllPorts && len(f.wholeAddress.value) == 0 || !d.has(&f.sourceRanges) {
		return nil
	}
	var subsets [][]ports.Protocol
	if hasAllPorts {
		for _, protocol := range protocols {
			for _, subset := range subsets {
				subsets = append(subsets, append(slices.Clone(subset), protocol))
			}
			subsets = append(subsets, []ports.Protocol{protocol})
		}
		slices.SortStableFunc(subsets, func(a, b []ports.Protocol) int { return len(a) - len(b) })
	}
	if !slices.ContainsFunc(protocols, func(p ports.Protocol) bool { return !slices.Contains(f.wholeAddress.value, p) }) {
		subsets = append(subsets, []ports.Protocol{ports.All})
	}

	var found []layout
	for _, subset := range subsets {
		// What a layout that is not chosen rests on must not show in the verdict.
		trial := *d
		trial.unverified = nil
		if l, no := trial.measure(d.asked.widened(subset)); no == nil {
			l.widened = true
			found = append(found, l)
		}
	}
	return found
}

func (d *decision) acceptOnClusterIP() Plan {
	plan := Plan{
		Verdict: Accept, Reason: string(Accept), Families: d.request.families(), Passthrough: true,
		Message: d.listeners() + " on the ClusterIP.",
	}
	for _, family := range plan.Families {
		plan.Parts = append(plan.Parts, Part{Family: family, Listeners: slices.Clone(d.asked.units)})
	}
	return plan
}
