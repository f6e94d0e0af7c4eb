package capabilities

import (
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// ExposureKind is how widely a Service can be reached.
type ExposureKind string

// The kinds of exposure.
const (
	// Public means by anybody who has a route to the address.
	Public ExposureKind = "public"
	// Restricted means on a public address, but only by some clients.
	Restricted ExposureKind = "restricted"
	// Internal means only from the cloud's private network, or from the cluster.
	Internal ExposureKind = "internal"
)

// Exposure is who can reach a Service.
type Exposure struct {
	Kind ExposureKind `json:"kind"`
	// Sources are the source ranges. It is empty, and not nil, when there are none.
	Sources []netip.Prefix `json:"sources"`
}

// Restriction is a setting that keeps clients out in a way that cannot be honoured, or cannot be read.
type Restriction struct {
	// Setting is the annotation or the field. It is empty when there is no such setting.
	Setting string
	// PublicOnly is true when it asks nothing of an internal balancer.
	PublicOnly bool
}

// Exposure says who can reach the request's Service on this provider, given the cloud's
// own annotations. For a request that Decide rejects, it is what the Service asks for.
func (p Profile) Exposure(request Request) Exposure {
	f := p.get()
	r := f.resolve(request)
	exposure := Exposure{Kind: Public, Sources: append([]netip.Prefix{}, r.SourceRanges...)}
	switch {
	// Where addresses come from pools, asking for an internal one has no effect.
	case r.ClusterIPOnly, r.Egress && len(r.Listeners) == 0, f.internal.value == alwaysInternal, r.Internal && !bool(f.pools.value):
		exposure.Kind = Internal
	case r.Unenforced.Setting != "", !slices.ContainsFunc(r.families(), r.openTo):
		exposure.Kind = Restricted
	}
	return exposure
}

// openTo reports whether the source ranges let in a whole family.
func (r *Request) openTo(family Family) bool {
	everyone := netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	if family == IPv6 {
		everyone = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return r.Admits([]netip.Prefix{everyone})
}

// Admits reports whether the source ranges let in every one of these clients.
func (r *Request) Admits(clients []netip.Prefix) bool {
	if len(r.SourceRanges) == 0 {
		return true
	}
	allowed := clientsIn(r.SourceRanges)
	return !slices.ContainsFunc(clients, func(p netip.Prefix) bool { return !allowed.ContainsPrefix(p) })
}

func intersect(a, b []netip.Prefix) []netip.Prefix {
	if first := clientsIn(a); !slices.ContainsFunc(b, func(p netip.Prefix) bool { return !first.ContainsPrefix(p) }) {
		return b
	}
	var builder netipx.IPSetBuilder
	builder.AddSet(clientsIn(a))
	builder.Intersect(clientsIn(b))
	both, _ := builder.IPSet() // Sets hold no invalid prefix.
	return both.Prefixes()
}

func clientsIn(prefixes []netip.Prefix) *netipx.IPSet {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	set, _ := builder.IPSet() // The error only reports invalid prefixes, which are left out.
	return set
}
