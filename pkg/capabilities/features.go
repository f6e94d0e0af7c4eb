package capabilities

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// checkFeatures refuses what the provider lacks, apart from room for the ports.
func (d *decision) checkFeatures() *refusal {
	r, f := d.request, d.facts
	switch {
	case restricts(r.SourceRanges) && !d.has(&f.sourceRanges):
		return d.lacks(ReasonSourceRangesNotSupported, "cannot enforce loadBalancerSourceRanges, so the Service would be open to all", "Drop them and filter elsewhere")
	case r.Affinity && !d.has(&f.affinity):
		return d.lacks(ReasonAffinityNotSupported, "cannot keep sessionAffinity: ClientIP", "Set it to None")
	case r.AffinityMode == ByClient && !d.passthrough && !d.has(&f.affinity):
		return d.lacks(ReasonAffinityNotSupported, "cannot keep "+prefix+"affinity: client", "Drop the annotation")
	case len(r.Addresses) > 0 && !d.has(&f.staticAddress):
		return d.lacks(ReasonFeatureNotSupported, "picks the address itself, and cannot be asked for "+r.Addresses[0].String(), "Drop the requested address")
	case r.Internal && consult(d, &f.internal) == neverInternal:
		return d.lacks(ReasonFeatureNotSupported, "is always public, but the Service asks for an internal load balancer", "Drop "+prefix+"internal and the cloud's annotation for it")
	case r.NodeAddresses && !d.has(&f.pools):
		return d.lacks(ReasonFeatureNotSupported, "cannot serve on the nodes' own addresses", "Drop the pool")
	case r.firstAuto() != nil && !d.has(&f.pools):
		return d.lacks(ReasonFeatureNotSupported, fmt.Sprintf("has no pool to pick %q from", spelling(*r.firstAuto())), "Name the outside port")
	case r.Forwarding == Direct && !d.has(&f.passthrough):
		return d.lacks(ReasonFeatureNotSupported, "remaps to node ports, but "+prefix+"forwarding: direct needs packets that still have the Service's address", "Use nat")
	case r.Local && slices.ContainsFunc(d.asked.protocols, func(p ports.Protocol) bool { return p != ports.TCP }) && !d.has(&f.localBeyondTCP):
		return d.lacks(ReasonFeatureNotSupported, "can tell which nodes have a pod only by TCP, so externalTrafficPolicy: Local would lose other packets", "Use Cluster")
	case r.Local && r.Options.ProxyProtocol != 0 && d.hasPortWithoutTCP() && !d.has(&f.plainProbes):
		return d.lacks(ReasonFeatureNotSupported, "puts the PROXY header on its probes, so it cannot tell which nodes have a pod for a port without TCP", "Set externalTrafficPolicy to Cluster")
	case !bool(f.duplicateTargetPorts.value) || f.duplicateTargetPorts.unverified:
		if no := checkTargets(r, f.name, "Give each its own targetPort"); no != nil && !d.has(&f.duplicateTargetPorts) {
			return no
		}
	}
	return nil
}

func (d *decision) hasPortWithoutTCP() bool {
	var tcp, others []ports.Span
	for _, l := range d.request.Listeners {
		if span := (ports.Span{Protocol: ports.TCP, Range: l.Range}); l.Protocol == ports.TCP {
			tcp = append(tcp, span)
		} else {
			others = append(others, span)
		}
	}
	return !ports.NewSet(others...).Subtract(ports.NewSet(tcp...)).Empty()
}

func (d *decision) lacks(reason, what, cure string) *refusal {
	return &refusal{reason, func() (string, string) { return d.facts.name + " " + what, cure }}
}

// restricts reports whether source ranges keep anybody out.
func restricts(ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool {
		return !slices.ContainsFunc(ranges, func(q netip.Prefix) bool { return q.Bits() == 0 && q.Addr().Is4() == p.Addr().Is4() })
	})
}

// checkAnnotations refuses the cloud's own annotations that it would be unsafe to ignore.
func (d *decision) checkAnnotations() *refusal {
	for _, key := range d.facts.tlsAnnotations.value {
		if d.request.Annotations[key] != "" {
			d.relyOn(&d.facts.tlsAnnotations)
			return &refusal{ReasonTLSNotSupported, func() (string, string) {
				return key + " asks for TLS termination, which lb-controller does not set up, so the port would carry plain text",
					"Terminate TLS in the pod and drop the annotation, or leave the Service to the cloud's own controller"
			}}
		}
	}
	for _, key := range d.facts.internalAnnotations.value {
		switch strings.ToLower(d.request.Annotations[key]) {
		case "", "false", "external", "internet", "internet-facing", "public":
		default:
			if !d.request.Internal {
				d.relyOn(&d.facts.internalAnnotations)
				return invalid(key+" asks for an internal load balancer, but lb-controller does not read it, so the Service would be public",
					`Add `+prefix+`internal: "true"`)
			}
		}
	}
	return d.resolution.refusal()
}

// chooseFamilies keeps the families that the provider serves.
func (d *decision) chooseFamilies() *refusal {
	asked := d.request.families()
	choices := [][]Family{asked}
	if len(asked) > 1 && d.request.OptionalFamilies {
		choices = append(choices, asked[:1], asked[1:])
	}
	i := slices.IndexFunc(choices, d.serves)
	if i < 0 {
		return &refusal{ReasonIPFamilyNotSupported, func() (string, string) {
			what := listOrNone(asked) + " alone"
			if len(asked) > 1 {
				what = "both IP families"
			}
			if slices.Contains(d.facts.families.value, stackOf(asked)) && !bool(d.facts.udpOnIPv6.value) {
				return d.facts.name + " cannot serve UDP on IPv6", "Use ipFamilyPolicy: PreferDualStack, or IPv4 alone"
			}
			return fmt.Sprintf("The Service needs %s; %s offers %s", what, d.facts.name, d.facts.families.value), "Change ipFamilies or ipFamilyPolicy"
		}}
	}
	d.families = choices[i]
	d.passthrough = bool(d.facts.passthrough.value)
	return nil
}

func (d *decision) serves(families []Family) bool {
	if slices.ContainsFunc(d.request.Addresses, func(a netip.Addr) bool { return !slices.Contains(families, familyOf(a)) }) {
		return false
	}
	if !slices.Contains(families, IPv6) {
		return slices.Contains(d.facts.families.value, IPv4)
	}
	return slices.Contains(consult(d, &d.facts.families), stackOf(families)) &&
		(!slices.Contains(d.asked.protocols, ports.UDP) || d.has(&d.facts.udpOnIPv6))
}

func familyOf(address netip.Addr) Family {
	if address.Is4() {
		return IPv4
	}
	return IPv6
}

func stackOf(families []Family) Family {
	if len(families) > 1 {
		return dualStack
	}
	return families[0]
}

func (r *Request) families() []Family {
	if len(r.Families) == 0 {
		return []Family{IPv4}
	}
	return slices.Clone(r.Families)
}

// checkNodePorts refuses node ports that the provider cannot reach as Kubernetes
// has numbered them. Where speakers forward, the controller picks fitting ones.
func (d *decision) checkNodePorts() *refusal {
	joined, unique := d.joinsPairs(d.asked), bool(d.facts.uniqueNodePorts.value)
	if d.passthrough || d.request.Forwarding != Proxy || !joined && !unique {
		return nil
	}
	byPort, byNodePort := map[uint16]Listener{}, map[uint16]Listener{}
	for _, l := range d.request.Listeners {
		if l.NodePort == 0 {
			continue
		}
		if other, ok := byPort[l.First]; ok && joined && other.NodePort != l.NodePort {
			return &refusal{ReasonMixedProtocolNotSupported, func() (string, string) {
				return fmt.Sprintf("%s and %s are one listener on %s, but have the node ports %d and %d", other.Span, l.Span, d.facts.name, other.NodePort, l.NodePort),
					"Give both the same nodePort"
			}}
		}
		if other, ok := byNodePort[l.NodePort]; ok && d.has(&d.facts.uniqueNodePorts) {
			return &refusal{ReasonMixedProtocolNotSupported, func() (string, string) {
				return fmt.Sprintf("%s and %s share the node port %d, which %s can use only once", other.Span, l.Span, l.NodePort, d.facts.name),
					"Give them different nodePorts"
			}}
		}
		byPort[l.First], byNodePort[l.NodePort] = l, l
	}
	return nil
}
