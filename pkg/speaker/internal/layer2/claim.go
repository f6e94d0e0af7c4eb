package layer2

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/speaker/decide"
)

// Claim says how to answer for an address.
type Claim decide.Claim

func linkOf(p *port) Link { return p.Link }

// onSubnet picks the first link with the narrowest subnet of ip or, if none has one, the first of each
// segment. Two links on one segment must not both answer: the kernel may drop what arrives by the wrong one.
func onSubnet[L any](links []L, link func(L) Link, ip netip.Addr) []L {
	var picked []L
	bits := -1
	for i, l := range links {
		if own := link(l).SubnetOf(ip).Bits(); own > bits {
			picked, bits = links[i:i+1], own
		}
	}
	if picked != nil {
		return picked
	}
	for _, l := range links {
		if !slices.ContainsFunc(picked, func(earlier L) bool { return link(earlier).SharedSubnets(link(l)) > 0 }) {
			picked = append(picked, l)
		}
	}
	return picked
}

// portsFor lists the ports on which ip is answered.
func (c Claim) portsFor(ip netip.Addr, ports []*port) []*port {
	if c.Interfaces != nil {
		ports = slices.DeleteFunc(slices.Clone(ports), func(p *port) bool { return !slices.Contains(c.Interfaces, p.Name) })
	}
	return onSubnet(ports, linkOf, ip)
}

// macOn gives the MAC to hand out for ip on one of the ports.
func (c Claim) macOn(p *port, ip netip.Addr, ports []*port) (MAC, bool) {
	if c.For == nil {
		return p.MAC, slices.Contains(c.portsFor(ip, ports), p)
	}
	for _, link := range onSubnet(c.For, func(l Link) Link { return l }, ip) {
		sameWire := slices.DeleteFunc(slices.Clone(ports), func(own *port) bool { return !sharesWire(link, own.Link) })
		if slices.Contains(onSubnet(sameWire, linkOf, ip), p) {
			return link.MAC, true
		}
	}
	return MAC{}, false
}

// sharesWire guesses whether another node's link is on the same segment: it shares a subnet,
// or else neither has one and the names agree.
func sharesWire(l, other Link) bool {
	return l.SharedSubnets(other) > 0 || len(l.Subnets)+len(other.Subnets) == 0 && l.Name == other.Name
}
