package ruleset

import (
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// quote is the start of the offending packet, which an ICMP error carries.
type quote struct {
	// name tells the chains of one shape of header from those of another.
	name                string
	when                clause
	source, destination side
}

// quoted is a field of a quote. To nft that is a plain number, which it refuses to load as a set's
// key or to set to an address. So it is read and written with the four bytes before it, from the
// register before its own. nft does not follow that, and prints shownAs, which has the right type.
func quoted(offset uint32, shownAs field, sum checksum) field {
	wide := transport(offset-4, 4+shownAs.size, sum)
	return field{
		size:    shownAs.size,
		load:    func(r uint32) clause { return append(shownAs.load(r), wide.load(r-1)...) },
		prepare: func(r uint32) clause { return wide.load(r - 1) },
		store:   func(r uint32) clause { return wide.store(r - 1) },
	}
}

func (p *program) quotes() []quote {
	const start = 8
	icmpSum := checksum{kind: expr.CsumTypeInet, offset: 2}
	shape := func(name string, when clause, protocol, source, ports uint32, address func(offset uint32) field) quote {
		end := func(offset, port uint32) side {
			return side{
				addr:     address(start + offset),
				protocol: quoted(start+protocol, l4protocol, checksum{}),
				port:     quoted(start+port, p.destination.port, icmpSum),
			}
		}
		return quote{name, when, end(source, ports), end(source+p.addressSize(), ports+2)}
	}
	if p.family == ipv4 {
		const withoutOptions = 0x45
		return []quote{shape("", transport(start, 1, checksum{}).is(withoutOptions), 9, 12, 20, p.quotedIPv4Address)}
	}
	fragment := transport(start+6, 1, checksum{}).is(unix.IPPROTO_FRAGMENT)
	address := func(offset uint32) field { return quoted(offset, p.destination.addr, icmpSum) }
	return []quote{shape("-fragment", fragment, 40, 8, 48, address), shape("", nil, 6, 8, 40, address)}
}

// quotedIPv4Address is written together with the quoted header's checksum, which NAT boxes verify
// (RFC 5508). The two changes cancel out in the ICMP checksum. Newer kernels mend a checksum only
// where the packet's protocol has one, so the quoted one is moved there for the moment.
func (p *program) quotedIPv4Address(offset uint32) field {
	const icmpSum, quotedSum = 2, 18
	const saved, moved = valueRegister - 2, valueRegister - 3
	place, sum := transport(icmpSum, 2, checksum{}), transport(quotedSum, 2, checksum{})
	address := quoted(offset, p.destination.addr, checksum{kind: expr.CsumTypeInet, offset: icmpSum})
	return field{size: address.size, load: address.load, prepare: address.prepare, store: func(r uint32) clause {
		return slices.Concat(
			place.load(saved), sum.load(moved), place.store(moved),
			address.store(r),
			quoted(quotedSum, place, checksum{}).becomesVia(moved, place), place.store(saved),
		)
	}}
}

// forErrors sends ICMP errors to the chain that handle makes for their quote. Other ICMP returns.
func (p *program) forErrors(name string, handle func(quote) *chain) *chain {
	// Unreachable, too big (IPv6), time exceeded and parameter problem.
	types := choose(p.family, []uint8{3, 11, 12}, []uint8{1, 2, 3, 4})
	return p.chain(name, func(c *chain) {
		c.rule(leaveIfRestored)
		for _, kind := range types {
			for _, q := range p.quotes() {
				c.rule(slices.Concat(l4protocol.is(p.icmp()), icmpType.is(kind), q.when), goTo(handle(q)))
			}
		}
	})
}

// deliverError takes an error about a packet that a pod sent to that pod, as if nothing had been rewritten.
func (p *program) deliverError(q quote) *chain {
	client := q.destination.addr
	return p.chain("error-to"+q.name, func(c *chain) {
		leaveIfInside(c, client)
		c.rule(addresses.has(p.destination.addr), goTo(p.chain("error-in"+q.name, func(c *chain) {
			c.rule(p.find("find-listener-quoted"+q.name, listeners, q.source))
			c.rule(podSetIsNot(Direct), clearPodSet, accept)
			c.rule(serving.has(currentPodSet), goTo(p.chain("error-deliver"+q.name, func(c *chain) {
				c.rule(jump(p.pickByClient("pick-by-quoted"+q.name, client, back)))
				c.rule(p.toPodPort("to-pod-port-quoted"+q.name, q.source))
				c.rule(q.source.addr.becomes(p.destination.addr), clearPodSet, notrack, accept)
			})))
			c.rule(clearPodSet, accept)
		})))
		untrackIfDirect(c, p.find("find-identity-quoted-source"+q.name, identities, q.source))
	})
}

// untrackErrorForClient takes an error, by a pod or by this node, about a packet on its way to a pod.
func (p *program) untrackErrorForClient(q quote) *chain {
	return p.chain("error-from"+q.name, func(c *chain) {
		leaveIfInside(c, p.destination.addr)
		untrackIfDirect(c, p.find("find-identity-quoted"+q.name, identities, q.destination))
	})
}

// sendError makes such an error speak of the Service, and come from it.
func (p *program) sendError(q quote) *chain {
	return p.chain("error-out"+q.name, func(c *chain) {
		leaveIfInside(c, p.destination.addr)
		c.rule(p.find("find-identity-quoted"+q.name, identities, q.destination))
		c.rule(podSetIsNot(Direct), clearPodSet, accept)
		p.toOutside(c, "to-outside-port-quoted"+q.name, q.destination)
		c.rule(p.source.addr.becomes(q.destination.addr), clearPodSet, accept)
	})
}
