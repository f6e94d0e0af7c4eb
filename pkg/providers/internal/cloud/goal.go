package cloud

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// Goal is what an owner should have in the cloud.
type Goal struct {
	Owner Owner
	providers.Balancer
}

// Empty reports whether it should have nothing.
func (g Goal) Empty() bool { return len(g.Plan.Parts) == 0 }

// Families are those that have a part, the Service's primary one first.
func (g Goal) Families() []capabilities.Family {
	var families []capabilities.Family
	for _, family := range slices.Concat(g.Request.Families, []capabilities.Family{capabilities.IPv4, capabilities.IPv6}) {
		if len(g.Parts(family)) > 0 && !slices.Contains(families, family) {
			families = append(families, family)
		}
	}
	return families
}

// Parts are the parts of one family.
func (g Goal) Parts(family capabilities.Family) []capabilities.Part {
	return Filter(g.Plan.Parts, func(part capabilities.Part) bool { return part.Family == family })
}

// Requested is the address asked for in a family, or the zero Addr.
func (g Goal) Requested(family capabilities.Family) netip.Addr {
	for _, address := range g.Request.Addresses {
		if FamilyOf(address) == family {
			return address
		}
	}
	return netip.Addr{}
}

// RequestedFor gives the address asked for to the first part of its family: no two can have it.
func (g Goal) RequestedFor(part capabilities.Part) netip.Addr {
	if slices.ContainsFunc(g.Parts(part.Family), func(other capabilities.Part) bool { return other.Index < part.Index }) {
		return netip.Addr{}
	}
	return g.Requested(part.Family)
}

// InheritedFor is the address that another controller left in the part's family, or the zero Addr.
// Like a requested one it goes to the first part, and it yields to whatever the Service asks for.
func (g Goal) InheritedFor(part capabilities.Part) netip.Addr {
	if g.Requested(part.Family).IsValid() || len(g.Request.Options.StaticAddresses) > 0 {
		return netip.Addr{}
	}
	g.Request.Addresses = Filter(Map(g.Inherited, func(address providers.Address) netip.Addr { return address.IP }), netip.Addr.IsValid)
	return g.RequestedFor(part)
}

// Address reports ip as the address of one part.
func (g Goal) Address(part capabilities.Part, ip netip.Addr) providers.Address {
	if len(g.Parts(part.Family)) == 1 {
		return providers.Address{IP: ip}
	}
	return providers.Address{IP: ip, Parts: []int{part.Index}}
}

// Sources are the clients of a family to let in, merged, since Azure refuses
// overlaps. A closed Service has none, nor has one whose source ranges are all of the other family.
func (g Goal) Sources(family capabilities.Family) []string {
	if g.Closed {
		return nil
	}
	if len(g.Request.SourceRanges) == 0 {
		return []string{Everyone(family)}
	}
	var builder netipx.IPSetBuilder
	for _, prefix := range g.Request.SourceRanges {
		if FamilyOf(prefix.Addr()) == family {
			builder.AddPrefix(prefix.Masked())
		}
	}
	set, _ := builder.IPSet() // The error only reports invalid prefixes, which are left out.
	return Map(set.Prefixes(), netip.Prefix.String)
}

// Asked are the ports that a firewall opens: the request's, even where a part is wider.
func (g Goal) Asked() []ports.Span {
	spans := Map(g.Request.Listeners, func(listener capabilities.Listener) ports.Span { return listener.Span })
	if i := slices.IndexFunc(spans, IsAll); i >= 0 {
		return spans[i : i+1]
	}
	return ports.NewSet(spans...).Spans()
}

// Sticky reports whether a passthrough balancer should keep a client on one node.
// A ranged Service needs it: under the Local policy, the node decides the pod.
func (g Goal) Sticky() bool {
	return g.Request.Affinity || g.Request.Ranged || g.Request.AffinityMode == capabilities.ByClient
}

// Port is one outside port, and where a remapping cloud delivers it.
type Port struct {
	Protocol         ports.Protocol
	Number, NodePort uint16
}

// String gives "5060/udp".
func (p Port) String() string { return Single(p.Protocol, p.Number).String() }

// NodeSpan is the port as nodes see it.
func (p Port) NodeSpan() ports.Span { return Single(p.Protocol, p.NodePort) }

// Ports spells a part out port by port.
func (g Goal) Ports(part capabilities.Part) []Port {
	var spelled []Port
	for _, span := range part.Listeners {
		for offset := range span.Len() {
			number := span.First + uint16(offset)
			spelled = append(spelled, Port{span.Protocol, number, g.nodePort(span.Protocol, number)})
		}
	}
	slices.SortFunc(spelled, func(a, b Port) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Protocol, b.Protocol))
	})
	return spelled
}

func (g Goal) nodePort(protocol ports.Protocol, number uint16) uint16 {
	var found uint16
	for _, listener := range g.Request.Listeners {
		if listener.Protocol != protocol || !listener.Contains(number) || listener.NodePort == 0 {
			continue
		}
		found = listener.NodePort + (number - listener.First)
		if listener.InSpec {
			break // It takes precedence over a range around it.
		}
	}
	return found
}

// Single is the span of one port.
func Single(protocol ports.Protocol, number uint16) ports.Span {
	return ports.Span{Protocol: protocol, Range: ports.Range{First: number, Last: number}}
}

// IsAll reports whether a span is the whole address.
func IsAll(span ports.Span) bool { return span.Protocol == ports.All }

// RangesOf writes the spans of one protocol as "5060" or "16384-32767".
func RangesOf(spans []ports.Span, protocol ports.Protocol) []string {
	var ranges []string
	for _, span := range spans {
		if span.Protocol == protocol {
			ranges = append(ranges, span.Range.String())
		}
	}
	return ranges
}

// FamilyOf is the family of an address.
func FamilyOf(address netip.Addr) capabilities.Family {
	if address.Is4() {
		return capabilities.IPv4
	}
	return capabilities.IPv6
}

// Everyone is the prefix that holds a whole family.
func Everyone(family capabilities.Family) string {
	if family == capabilities.IPv4 {
		return "0.0.0.0/0"
	}
	return "::/0"
}

// ParseAddr reads an address as a cloud wrote it. What is none becomes the zero Addr.
func ParseAddr(text string) netip.Addr {
	address, _ := netip.ParseAddr(text)
	return address
}
