package capabilities

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Resolve returns the request with the cloud's own annotations applied: they may make it internal,
// and give it source ranges, addresses and Options. Those that cannot be honoured are left for
// Decide to reject. A default mode gives way to one that the provider can carry. Resolving twice changes nothing, and Decide resolves by itself.
func (p Profile) Resolve(request Request) Request { return p.get().resolve(request).Request }

// AddressRequests gives those of the cloud's own annotations that decide which address a balancer gets.
func (p Profile) AddressRequests(annotations map[string]string) map[string]string {
	requests := map[string]string{}
	for key, value := range annotations {
		rules, _ := p.get().rulesFor(key)
		if strings.TrimSpace(value) != "" && slices.ContainsFunc(rules, func(rule *annotationRule) bool {
			// Premium is the tier of an address for which none was asked.
			return slices.Contains([]effect{effectAddresses, effectStaticAddresses, effectAddressGroup}, rule.effect) ||
				rule.effect == effectNetworkTier && !strings.EqualFold(strings.TrimSpace(value), "Premium")
		}) {
			requests[key] = value
		}
	}
	return requests
}

// resolution is a request, read against one profile's annotation rules.
type resolution struct {
	Request
	facts *facts
	// honoured lists the keys that had an effect.
	honoured []string
	// impliedBy is what made the request internal when nothing asked for that outright.
	impliedBy string
	public    bool
	// publicOnly lists the keys that an internal Service cannot have.
	publicOnly []string
	// groupKey is the annotation that says where the static addresses are.
	groupKey   string
	rejections []rejection
}

// rejection is one annotation that cannot be honoured.
type rejection struct {
	key, reason, cause, cure string
	narrows                  narrowing
}

const leaveItToTheCloud = "Drop the annotation, or leave the Service to the cloud's own controller"

func (f *facts) resolve(request Request) *resolution {
	r := &resolution{Request: request, facts: f}
	if remaps := len(f.protocols.value) > 0 && !bool(f.passthrough.value); remaps && r.ForwardingDefaulted {
		r.Forwarding, r.ForwardingDefaulted = NAT, false
	}
	if request.ClusterIPOnly || len(f.annotations) == 0 && len(f.internalClasses.value) == 0 {
		return r
	}
	if slices.Contains(f.internalClasses.value, request.Class) {
		r.impliedBy = "the class " + request.Class
	}
	r.Options.StaticAddresses = nil
	for _, key := range slices.Sorted(maps.Keys(request.Annotations)) {
		r.read(key, strings.TrimSpace(request.Annotations[key]))
	}
	if r.Internal || r.public {
		r.impliedBy = ""
	}
	r.Internal = r.Internal || r.impliedBy != ""
	if r.Internal || f.internal.value == alwaysInternal {
		for _, key := range r.publicOnly {
			r.reject(rejection{key: key, reason: ReasonInvalidAnnotation, cause: key + " is for a public load balancer, and this one is internal", cure: "Drop it, or ask for a public one"})
		}
	} else {
		r.Options.GlobalAccess = false
	}
	if r.placeStaticAddresses(); len(r.Options.StaticAddresses) == 0 {
		r.Options.StaticAddresses = request.Options.StaticAddresses
	}
	for _, no := range r.rejections {
		switch {
		case no.narrows == narrowsAlways, no.narrows == narrowsOpen && len(r.SourceRanges) == 0:
			r.Unenforced = Restriction{Setting: no.key}
		case no.narrows == narrowsPublic && r.Unenforced.Setting == "":
			r.Unenforced = Restriction{Setting: no.key, PublicOnly: true}
		}
	}
	return r
}

func (r *resolution) read(key, value string) {
	rules, clouds := r.facts.rulesFor(key)
	i := slices.IndexFunc(rules, func(rule *annotationRule) bool { return rule.hasValue(value) })
	switch {
	case !clouds:
	case len(rules) == 0:
		r.reject(rejection{key: key, reason: ReasonInvalidAnnotation,
			cause: fmt.Sprintf("%s is not an annotation that %s knows, so what it asks for would be ignored", key, r.facts.name),
			cure:  "Check its spelling, or drop it"})
	case value == "" && rules[0].effect != effectSourceRanges:
		// Templates leave blank values behind. A blank list of clients, though, lets nobody in.
	case i < 0:
		no := rejection{key: key, reason: ReasonInvalidAnnotation, cause: fmt.Sprintf("%s cannot be %q", key, value)}
		var known []string
		for _, rule := range rules {
			known = append(known, rule.values...)
			if rule.effect == effectInternal {
				no.narrows = narrowsPublic
			}
		}
		no.cure = "Write one of " + listOrNone(known)
		r.reject(no)
	default:
		r.apply(rules[i], key, rules[i].spelling(value))
	}
}

func (r *resolution) reject(no rejection) { r.rejections = append(r.rejections, no) }

func (r *resolution) rejectValue(key, value, want string, narrows narrowing) {
	r.reject(rejection{key, ReasonInvalidAnnotation, fmt.Sprintf("%s cannot be %q", key, value), "Write " + want, narrows})
}

func (r *resolution) apply(rule *annotationRule, key, value string) {
	if rule.impliesInternal && r.impliedBy == "" {
		r.impliedBy = key
	}
	if rule.publicOnly {
		r.publicOnly = append(r.publicOnly, key)
	}
	if rule.tcpOnly && slices.ContainsFunc(r.Listeners, func(l Listener) bool { return l.Protocol != ports.TCP }) {
		r.reject(rejection{key: key, reason: ReasonFeatureNotSupported, cause: key + " works only with TCP on " + r.facts.name, cure: "Move the other ports to a Service of their own"})
	}
	switch rule.effect {
	case effectHarmless:
		return
	case effectReject:
		cause := key + " is not honoured on " + r.facts.name
		if rule.note != "" {
			cause = fmt.Sprintf("%s asks for %s, which lb-controller does not set up on %s", key, rule.note, r.facts.name)
		}
		r.reject(rejection{key, ReasonFeatureNotSupported, cause, cmp.Or(rule.cure, leaveItToTheCloud), rule.narrows})
		return
	case effectAttributes:
		r.readAttributes(key, value)
		return
	case effectInternal:
		r.Internal = true
	case effectPublic:
		r.public = true
	case effectFamilies:
		r.checkFamilies(rule, key, value)
	case effectSourceRanges:
		r.readSourceRanges(key, value)
	case effectAddresses:
		r.readAddress(key, value)
	case effectStaticAddresses:
		r.Options.StaticAddresses = append(r.Options.StaticAddresses, splitList(value)...)
	case effectAddressGroup:
		r.groupKey = key
	case effectNetworkTier:
		r.Options.NetworkTier = value
	case effectCrossZone:
		r.Options.CrossZone = new(strings.EqualFold(value, "true"))
	case effectClientIP:
		r.Options.PreserveClientIP = new(strings.EqualFold(value, "true"))
	case effectGlobalAccess:
		r.Options.GlobalAccess = true
	case effectIdleTimeout:
		count, err := strconv.Atoi(value)
		if err != nil || count < rule.least || count > rule.most {
			r.rejectValue(key, value, fmt.Sprintf("a number of %s from %d to %d", rule.unitName(), rule.least, rule.most), "")
			return
		}
		r.Options.IdleTimeout = max(r.Options.IdleTimeout, time.Duration(count)*rule.unit)
	case effectProxyV1:
		r.Options.ProxyProtocol = 1
	case effectProxyV2:
		r.Options.ProxyProtocol = 2
	}
	r.honoured = append(r.honoured, key)
}

func (r *resolution) placeStaticAddresses() {
	if r.groupKey == "" {
		return
	}
	if len(r.Options.StaticAddresses) == 0 {
		r.reject(rejection{key: r.groupKey, reason: ReasonFeatureNotSupported,
			cause: r.groupKey + " is honoured only for an address that is asked for by name", cure: "Name the address in the cloud's annotation for that, or drop this one"})
	}
	for i, name := range r.Options.StaticAddresses {
		r.Options.StaticAddresses[i] = strings.TrimSpace(r.Annotations[r.groupKey]) + "/" + name
	}
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(c rune) bool { return c == ',' || unicode.IsSpace(c) })
}

func (r *resolution) readAttributes(key, list string) {
	for pair := range strings.SplitSeq(list, ",") {
		name, value, found := strings.Cut(pair, "=")
		switch name = strings.TrimSpace(name); {
		case name == "" && !found:
		case !found || strings.Contains(key, ":"):
			r.rejectValue(key, list, "name=value pairs, with commas between them", "")
			return
		default:
			r.read(key+":"+name, strings.TrimSpace(value))
		}
	}
}

func (r *resolution) checkFamilies(rule *annotationRule, key, value string) {
	has := r.families()
	if r.OptionalFamilies && len(rule.families) == 1 && slices.Contains(has, rule.families[0]) {
		r.Families, r.OptionalFamilies = slices.Clone(rule.families), false
		return
	}
	if slices.Sort(has); !slices.Equal(has, rule.families) {
		r.reject(rejection{key: key, reason: ReasonIPFamilyNotSupported,
			cause: fmt.Sprintf("%s is %q, but the balancer gets the Service's own families, which are %s", key, value, listOrNone(has)),
			cure:  "Make ipFamilies and ipFamilyPolicy agree with it, or drop the annotation"})
	}
}

// readSourceRanges keeps the ranges that can be read, so that a balancer that exists narrows to those.
func (r *resolution) readSourceRanges(key, list string) {
	var ranges []netip.Prefix
	entries := splitList(list)
	for _, text := range entries {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	const want = "CIDRs such as 192.0.2.0/24, with commas between them"
	if len(ranges) == 0 {
		r.rejectValue(key, list, want, narrowsAlways)
		return
	}
	if len(ranges) < len(entries) {
		r.rejectValue(key, list, want, "")
	}
	if len(r.SourceRanges) > 0 {
		if ranges = intersect(r.SourceRanges, ranges); len(ranges) == 0 {
			r.reject(rejection{key, ReasonInvalidAnnotation, key + " and loadBalancerSourceRanges have no client in common", "Keep only one of them", narrowsAlways})
			return
		}
	}
	r.SourceRanges = ranges
}

func (r *resolution) readAddress(key, value string) {
	address, err := netip.ParseAddr(value)
	if err != nil || address.Zone() != "" {
		r.rejectValue(key, value, "one IP address", "")
		return
	}
	address = address.Unmap()
	switch i := slices.IndexFunc(r.Addresses, func(a netip.Addr) bool { return a.Is4() == address.Is4() }); {
	case i < 0:
		r.Addresses = append(slices.Clip(r.Addresses), address)
	case r.Addresses[i] != address:
		r.reject(rejection{key: key, reason: ReasonInvalidAnnotation,
			cause: fmt.Sprintf("%s asks for %s, but the Service also asks for %s", key, address, r.Addresses[i]), cure: "Remove one of them"})
	}
}

// refusal describes the first rejection, and names the others, so that one edit can mend them all.
func (r *resolution) refusal() *refusal {
	if len(r.rejections) == 0 {
		return nil
	}
	first := r.rejections[0]
	return &refusal{first.reason, func() (string, string) {
		var others []string
		for _, no := range r.rejections[1:] {
			others = append(others, no.key)
		}
		if len(others) == 0 {
			return first.cause, first.cure
		}
		return first.cause, first.cure + ". Also rejected: " + abridged(others)
	}}
}

// sentences say what the annotations did to an accepted request.
func (r *resolution) sentences() (list []string) {
	if r.impliedBy != "" {
		list = append(list, "It is internal, as it would be for the controller that reads "+r.impliedBy)
	}
	if len(r.honoured) > 0 {
		list = append(list, "It honours "+abridged(r.honoured))
	}
	return list
}

func abridged(keys []string) string {
	if more := len(keys) - mostListenersShown; more > 0 {
		return fmt.Sprintf("%s and %d more", listOrNone(keys[:mostListenersShown]), more)
	}
	return listOrNone(keys)
}
