package capabilities

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// oddProfiles combine facts as no built-in profile does, as a user's file might.
const oddProfiles = `
small-ranges: {basedOn: gcp-external, maxListeners: 2, maxParts: 4, maxRanges: 2}
mixed-ranges: {basedOn: gcp-external, mixedProtocols: true, samePort: twoListeners, sharedAddress: false}
small-pairs: {basedOn: aws-nlb, protocols: [TCP, UDP, SCTP], maxListeners: 3, maxParts: 40, allPorts: true}
one-protocol: {basedOn: openstack-ovn, mixedProtocols: false, maxListeners: 7, maxParts: 30}
rivals: {basedOn: hetzner, protocols: [TCP, UDP, SCTP], mixedProtocols: true}
`

func everyProfile(t *testing.T) []Profile {
	m, err := Builtin().Load([]byte(oddProfiles))
	if err != nil {
		t.Fatal(err)
	}
	return m.Profiles()
}

// drawListeners favours ports that touch and collide, and counts near the profiles' limits.
func drawListeners(t *rapid.T) []Listener {
	protocols := rapid.SampledFrom([][]ports.Protocol{{ports.TCP}, {ports.UDP}, {ports.TCP, ports.UDP}, {ports.TCP, ports.UDP, ports.SCTP}}).Draw(t, "protocols")
	var ranges, inSpec []ports.Span
	for range rapid.IntRange(1, 14).Draw(t, "entries") {
		protocol := rapid.SampledFrom(protocols).Draw(t, "protocol")
		first := rapid.SampledFrom([]int{1, 1000, 1000, 1000, 1100, 50040, 65500}).Draw(t, "base") + rapid.IntRange(0, 35).Draw(t, "offset")
		switch width := rapid.SampledFrom([]int{1, 1, 1, 1, 1, 1, 2, 3, 5, 6, 49, 120}).Draw(t, "width"); width {
		case 1:
			inSpec = append(inSpec, single(protocol, uint16(first)))
		default:
			ranges = append(ranges, ports.Span{Protocol: protocol, Range: ports.Range{First: uint16(first), Last: uint16(min(first+width-1, 65535))}})
		}
	}
	switch rapid.IntRange(0, 20).Draw(t, "wide") {
	case 7:
		ranges = append(ranges, ports.Span{Protocol: ports.All, Range: everyPort})
	case 8:
		ranges = append(ranges, ports.Span{Protocol: protocols[0], Range: everyPort})
	case 9, 10:
		ranges = append(ranges, ports.Span{Protocol: protocols[0], Range: ports.Range{First: 16384, Last: 32767}})
	}
	return ask(ports.NewSet(inSpec...).String(), ports.NewSet(ranges...).String()).Listeners
}

func drawRequest(t *rapid.T) Request {
	return Request{
		Listeners:        drawListeners(t),
		Forwarding:       NAT,
		Families:         rapid.SampledFrom([][]Family{{IPv4}, {IPv4}, {IPv4, IPv6}, {IPv6}, {IPv6, IPv4}}).Draw(t, "families"),
		OptionalFamilies: rapid.Bool().Draw(t, "optional"),
		AllowSplit:       rapid.IntRange(0, 3).Draw(t, "split") < 3,
	}
}

func setOf(listeners []Listener) ports.Set {
	var spans []ports.Span
	for _, l := range listeners {
		spans = append(spans, l.Span)
	}
	return ports.NewSet(spans...)
}

func partsOf(plan Plan, family Family) []Part {
	return slices.DeleteFunc(slices.Clone(plan.Parts), func(p Part) bool { return p.Family != family })
}

// checkPlan holds a plan against the profile's facts, without the code that made it.
func checkPlan(t *rapid.T, request Request, profile Profile, plan Plan) {
	f, asked := profile.facts, setOf(request.Listeners)
	fail := func(what string) {
		t.Fatalf("%s: %s\nasked: %s\nplan: %s\n%s", f.name, what, asked, show(plan), plan.Message)
	}
	if plan.Verdict == Reject {
		if len(plan.Parts) > 0 || plan.Reason == "" || plan.Message == "" {
			fail("a rejection has parts, or no words")
		}
		return
	}
	if !request.OptionalFamilies && !slices.Equal(plan.Families, request.Families) || len(plan.Families) == 0 {
		fail("a family is missing")
	}
	most := 0
	for _, family := range plan.Families {
		parts := partsOf(plan, family)
		most = max(most, len(parts))
		var carried ports.Set
		for i, part := range parts {
			set := ports.NewSet(part.Listeners...)
			switch {
			case !carried.Intersect(set).Empty() || set.Empty():
				fail("parts overlap, or one is empty")
			case i > 0 && part.Index <= parts[i-1].Index:
				fail("indexes are not unique and ascending")
			case part.Widened == set.Equal(set.Intersect(asked)):
				fail("a part is wrong about being widened")
			case part.Widened && !strings.Contains(plan.Message, "widened"):
				fail("the message hides the widening")
			}
			if why := brokenLimit(f, part, asked, len(plan.Families)); why != "" {
				fail(why)
			}
			carried = carried.Union(set)
		}
		switch {
		case !carried.Intersect(asked).Equal(asked):
			fail("a port was dropped")
		case !f.maxParts.value.allows(len(parts)):
			fail("too many parts")
		case len(parts) > 1 && !bool(f.sharedAddress.value) && !request.AllowSplit:
			fail("several addresses without consent")
		}
	}
	if (plan.Verdict == Accept) != (most == 1) {
		fail("the verdict does not match the parts")
	}
}

func brokenLimit(f *facts, part Part, asked ports.Set, families int) string {
	if part.Listeners[0].Protocol == ports.All {
		if len(f.wholeAddress.value) == 0 || slices.ContainsFunc(asked.Spans(), func(s ports.Span) bool {
			return s.Protocol != ports.All && !slices.Contains(f.wholeAddress.value, s.Protocol)
		}) {
			return "the whole address does not carry this"
		}
		return ""
	}
	listeners := 0
	for i, span := range part.Listeners {
		switch {
		case !slices.Contains(f.protocols.value, span.Protocol):
			return "an unsupported protocol"
		case span.Protocol != part.Listeners[0].Protocol && !bool(f.mixedProtocols.value):
			return "mixed protocols"
		case !ports.NewSet(span).Intersect(f.reservedPorts.value.Set).Empty():
			return "a reserved port"
		case f.ranges.value == rangeIsListener, f.ranges.value == rangeIsPart && len(part.Listeners) == 1, span.Range == everyPort && bool(f.allPorts.value):
			listeners++
		default:
			listeners += span.Len()
		}
		for _, other := range part.Listeners[:i] {
			common := int(min(span.Last, other.Last)) - int(max(span.First, other.First)) + 1
			switch {
			case common <= 0:
			case f.samePort.value == separateParts:
				return "one number twice"
			case f.samePort.value == oneListener && span.Protocol == ports.UDP && span.Range != everyPort && other.Range != everyPort:
				listeners -= common
			}
		}
	}
	if f.familiesShareListeners.value {
		listeners *= families
	}
	if !f.maxListeners.value.allows(listeners) {
		return "too many listeners"
	}
	return ""
}

func TestPlansAreSoundAndRepeatable(t *testing.T) {
	profiles := everyProfile(t)
	rapid.Check(t, func(t *rapid.T) {
		request := drawRequest(t)
		shuffled := request
		shuffled.Listeners = slices.Clone(request.Listeners)
		rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "order"), 0)).Shuffle(len(shuffled.Listeners), reflect.Swapper(shuffled.Listeners))
		for _, profile := range profiles {
			plan := Decide(request, profile)
			checkPlan(t, request, profile, plan)
			if again := Decide(shuffled, profile); !reflect.DeepEqual(plan, again) {
				t.Fatalf("%s: the listeners' order changed the plan:\n%+v\n%+v", profile.Name(), plan, again)
			}
		}
	})
}

func TestEditedPlansAreSoundAndSettle(t *testing.T) {
	profiles := everyProfile(t)
	rapid.Check(t, func(t *rapid.T) {
		before, after := drawRequest(t), drawRequest(t)
		for _, profile := range profiles {
			after.Previous = nil
			fresh := Decide(after, profile)
			after.Previous = Decide(before, profile).Parts
			plan := Decide(after, profile)
			checkPlan(t, after, profile, plan)
			if (plan.Verdict == Reject) != (fresh.Verdict == Reject) {
				t.Fatalf("%s: history turned %s into %s: %s", profile.Name(), fresh.Verdict, plan.Verdict, plan.Message)
			}
			after.Previous = plan.Parts
			if again := Decide(after, profile); !reflect.DeepEqual(plan, again) {
				t.Fatalf("%s: a plan changed with no edit:\n%s\n%s", profile.Name(), show(plan), show(again))
			}
		}
	})
}

func TestAddingOrDroppingAPortMovesNoOther(t *testing.T) {
	profiles := Builtin().Profiles()
	rapid.Check(t, func(t *rapid.T) {
		small := drawRequest(t)
		small.Families, small.AllowSplit = []Family{IPv4}, true
		large := small
		large.Listeners = append(slices.Clone(small.Listeners), Listener{Span: single(ports.TCP, 500), Target: 500, InSpec: true})
		for _, profile := range profiles {
			for _, edit := range [][2]Request{{small, large}, {large, small}} {
				old := Decide(edit[0], profile)
				edit[1].Previous = old.Parts
				plan := Decide(edit[1], profile)
				widened := func(p Part) bool { return p.Widened }
				if plan.Verdict == Reject || slices.ContainsFunc(slices.Concat(old.Parts, plan.Parts), widened) {
					continue
				}
				for _, part := range old.Parts {
					kept := ports.NewSet(part.Listeners...).Intersect(setOf(edit[1].Listeners))
					if i := slices.IndexFunc(plan.Parts, func(p Part) bool { return p.Index == part.Index }); i >= 0 {
						kept = kept.Subtract(ports.NewSet(plan.Parts[i].Listeners...))
					}
					if !kept.Empty() {
						t.Fatalf("%s moved %s:\n%s\n%s", profile.Name(), kept, show(old), show(plan))
					}
				}
			}
		}
	})
}

func TestAlternativesReallyWork(t *testing.T) {
	profiles := Builtin().Profiles()
	rapid.Check(t, func(t *rapid.T) {
		request := drawRequest(t)
		plans := map[string]Plan{}
		for _, profile := range profiles {
			plans[profile.Name()] = Decide(request, profile)
		}
		for name, plan := range plans {
			if plan.Verdict != Reject {
				continue
			}
			_, offer, _ := strings.Cut(plan.Message, ", or use ")
			offer, _, _ = strings.Cut(offer, ". ")
			for other, otherPlan := range plans {
				if strings.Contains(offer, other) && otherPlan.Verdict == Reject {
					t.Fatalf("%s offers %s, which says: %s", name, other, otherPlan.Message)
				}
			}
			if !strings.HasPrefix(offer, "metal") {
				t.Fatalf("%s does not offer metal: %s", name, plan.Message)
			}
		}
	})
}
