package ruleset

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// recentFor is how long the rules go by their verdict on a client and a port, which spares most
// packets most lookups. Nothing rests on it: the long way comes to the same.
const recentFor = time.Second

// recent is the key of such a verdict.
func recent(client field, served side) []field {
	return []field{client, served.addr, served.protocol, served.port}
}

// noteRecent leaves out ICMP, whose errors must take their own way.
func (p *program) noteRecent(s set, client field, served side) clause {
	return append(l4protocol.isNot(p.icmp()), s.change(unix.NFT_DYNSET_OP_ADD, recentFor, currentGroup, recent(client, served)...)...)
}

// directRules serves listeners without conntrack: the entry node rewrites the destination, and
// the pod's node the source.
func (p *program) directRules() {
	p.hook("direct-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, beforeConntrack).
		rule(stateless.has(p.destination.addr), goTo(p.directTo())).
		rule(stateless.has(p.source.addr), goTo(p.directFrom()))
	output := p.hook("direct-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, beforeConntrack)
	output.rule(l4protocol.is(p.icmp()), goTo(p.forErrors("errors-for-client", p.untrackErrorForClient)))
	p.hook("direct-postrouting", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, afterCNI).
		rule(untracked, goTo(p.directOut()))
}

// directTo takes packets for a direct Service's address, or for one of its pods on this node.
func (p *program) directTo() *chain {
	client, pod := p.source.addr, p.destination.addr
	return p.chain("direct-to", func(c *chain) {
		c.rule(currentGroup.becomes(recentIn.at(recent(client, p.destination)...)), goTo(p.chain("direct-same-port", func(c *chain) {
			// The group stays until filter-prerouting, where it saves a lookup.
			c.rule(pod.becomes(clients.at(currentGroup, client)), members.has(currentGroup, pod), notrack, accept)
			c.rule(goTo(p.directAgain()))
		})))
		c.rule(recentOut.has(recent(p.source.addr, p.destination)...), notrack, accept)
		c.rule(currentGroup.becomes(recentShifted.at(recent(client, p.destination)...)), goTo(p.directAgain()))
		c.rule(l4protocol.is(p.icmp()), jump(p.forErrors("errors-for-pod", p.deliverError)))
		if p.family == ipv6 {
			const neighborSolicitation = 135
			c.rule(l4protocol.is(p.icmp()), icmpType.is(neighborSolicitation), accept)
		}
		// One slice's pod wrote to another's through the Service's address. Were that tracked, the
		// answer would count as a reply, and would not be translated on its way back.
		c.rule(addresses.has(p.source.addr), l4protocol.is(unix.IPPROTO_UDP),
			ownSlices.has(p.source.addr, p.destination.addr, p.destination.port), notrack, accept)
		leaveIfInside(c, p.source.addr)
		c.rule(addresses.has(p.destination.addr), goTo(p.directIn()))
		untrackIfDirect(c, p.find("find-identity-destination", identityPorts, p.destination))
	})
}

func (p *program) directIn() *chain {
	return p.chain("direct-in", func(c *chain) {
		c.rule(p.isProbe(), accept)
		c.rule(p.find("find-listener", listenerPorts, p.destination))
		c.rule(groupIsNot(Direct), forgetGroup, accept)
		dropUnlessAllowed(c, p.destination.addr, p.source.addr)
		c.rule(defaults.lacks(currentGroup), forgetGroup, accept)
		port := []field{currentGroup, p.destination.protocol, p.destination.port}
		c.rule(targets.lacks(port...), p.noteRecent(recentIn, p.source.addr, p.destination))
		c.rule(targets.has(port...), p.noteRecent(recentShifted, p.source.addr, p.destination))
		c.rule(count(directEntered), jump(p.pickAndRemember()))
		c.rule(goTo(p.directDeliver()))
	})
}

// directAgain takes a packet like one that directIn has just admitted.
func (p *program) directAgain() *chain {
	pod := p.destination.addr
	return p.chain("direct-again", func(c *chain) {
		c.rule(pod.becomes(clients.at(currentGroup, p.source.addr)), members.has(currentGroup, pod), goTo(p.directDeliver()))
		c.rule(defaults.lacks(currentGroup), drop)
		c.rule(jump(p.pickAndRemember()))
		c.rule(goTo(p.directDeliver()))
	})
}

func (p *program) directDeliver() *chain {
	return p.chain("direct-deliver", func(c *chain) {
		c.rule(p.toPodPort("to-pod-port", p.destination))
		c.rule(forgetGroup, notrack, accept)
	})
}

// directFrom keeps a pod's packets from conntrack. Their source changes only after routing, or the
// reverse path filter would drop them.
func (p *program) directFrom() *chain {
	return p.chain("direct-from", func(c *chain) {
		c.rule(recentOut.has(recent(p.destination.addr, p.source)...), notrack, accept)
		c.rule(l4protocol.is(p.icmp()), jump(p.forErrors("errors-for-client", p.untrackErrorForClient)))
		leaveIfInside(c, p.destination.addr)
		untrackIfDirect(c, p.find("find-identity-source", identityPorts, p.source))
	})
}

func (p *program) directOut() *chain {
	rewrite := p.chain("direct-rewrite", func(c *chain) {
		p.toOutside(c, "to-outside-port", p.source)
		c.rule(forgetGroup)
	})
	return p.chain("direct-out", func(c *chain) {
		c.rule(meta(expr.MetaKeyIIF, 4).isNot(word(0)...), count(directLeft))
		c.rule(l4protocol.is(p.icmp()), jump(p.forErrors("errors-out", p.sendError)))
		c.rule(identified.lacks(p.source.addr), accept)
		c.rule(currentGroup.becomes(recentOut.at(recent(p.destination.addr, p.source)...)), goTo(rewrite))
		leaveIfInside(c, p.destination.addr)
		c.rule(p.find("find-identity-source", identityPorts, p.source))
		c.rule(groupIsNot(Direct), forgetGroup, accept)
		p.rememberPeer(c)
		c.rule(p.noteRecent(recentOut, p.destination.addr, p.source))
		c.rule(goTo(rewrite))
	})
}

func untrackIfDirect(c *chain, find clause) {
	c.rule(find).rule(groupIs(Direct), notrack).rule(forgetGroup, accept)
}

// quote is the start of the offending packet, which an ICMP error carries.
type quote struct {
	// name tells the chains of one shape of header from those of another.
	name                string
	when                clause
	source, destination side
}

func (p *program) quotes() []quote {
	const start = 8
	icmpSum := checksum{kind: expr.CsumTypeInet, offset: 2}
	shape := func(name string, when clause, protocol, source, ports uint32, address func(offset uint32) field) quote {
		end := func(offset, port uint32) side {
			return side{
				addr:     address(start + offset),
				protocol: transport(start+protocol, 1, checksum{}),
				port:     transport(start+port, 2, icmpSum),
			}
		}
		return quote{name, when, end(source, ports), end(source+p.addressSize(), ports+2)}
	}
	if p.family == ipv4 {
		const withoutOptions = 0x45
		return []quote{shape("", transport(start, 1, checksum{}).is(withoutOptions), 9, 12, 20, quotedIPv4Address)}
	}
	fragment := transport(start+6, 1, checksum{}).is(unix.IPPROTO_FRAGMENT)
	address := func(offset uint32) field { return transport(offset, p.addressSize(), icmpSum) }
	return []quote{shape("-fragment", fragment, 40, 8, 48, address), shape("", nil, 6, 8, 40, address)}
}

// quotedIPv4Address is written together with the quoted header's checksum, which NAT boxes verify
// (RFC 5508). The two changes cancel out in the ICMP checksum. Newer kernels mend a checksum only
// where the packet's protocol has one, so the quoted one is moved there for the moment.
func quotedIPv4Address(offset uint32) field {
	const icmpSum, quotedSum = 2, 18
	const saved, moved = valueRegister - 1, valueRegister - 2
	place, sum := transport(icmpSum, 2, checksum{}), transport(quotedSum, 2, checksum{})
	address := transport(offset, 4, checksum{kind: expr.CsumTypeInet, offset: icmpSum})
	return field{size: address.size, load: address.load, store: func(r uint32) clause {
		return slices.Concat(
			place.load(saved), sum.load(moved), place.store(moved),
			address.store(r),
			place.load(moved), sum.store(moved), place.store(saved),
		)
	}}
}

// forErrors sends ICMP errors to the chain that handle makes for their quote. Other ICMP returns.
func (p *program) forErrors(name string, handle func(quote) *chain) *chain {
	// Unreachable, too big (IPv6), time exceeded and parameter problem.
	types := choose(p.family, []uint8{3, 11, 12}, []uint8{1, 2, 3, 4})
	return p.chain(name, func(c *chain) {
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
			c.rule(p.find("find-listener-quoted"+q.name, listenerPorts, q.source))
			c.rule(groupIsNot(Direct), forgetGroup, accept)
			dropUnlessAllowed(c, q.source.addr, client)
			c.rule(defaults.lacks(currentGroup), forgetGroup, accept)
			c.rule(jump(p.pickByClient("pick-by-quoted"+q.name, client, back)))
			c.rule(p.toPodPort("to-pod-port-quoted"+q.name, q.source))
			c.rule(q.source.addr.becomes(p.destination.addr), forgetGroup, notrack, accept)
		})))
		untrackIfDirect(c, p.find("find-identity-quoted-source"+q.name, identityPorts, q.source))
	})
}

// untrackErrorForClient takes an error, by a pod or by this node, about a packet on its way to a pod.
func (p *program) untrackErrorForClient(q quote) *chain {
	return p.chain("error-from"+q.name, func(c *chain) {
		leaveIfInside(c, p.destination.addr)
		untrackIfDirect(c, p.find("find-identity-quoted"+q.name, identityPorts, q.destination))
	})
}

// sendError makes such an error speak of the Service, and come from it.
func (p *program) sendError(q quote) *chain {
	return p.chain("error-out"+q.name, func(c *chain) {
		leaveIfInside(c, p.destination.addr)
		c.rule(p.find("find-identity-quoted"+q.name, identityPorts, q.destination))
		c.rule(groupIsNot(Direct), forgetGroup, accept)
		p.toOutside(c, "to-outside-port-quoted"+q.name, q.destination)
		c.rule(p.source.addr.becomes(q.destination.addr), forgetGroup, accept)
	})
}
