package ruleset

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// recentFor is how long the rules go by their verdict on a client and a port, which spares most
// packets most lookups. Nothing rests on it: the long way comes to the same.
const recentFor = time.Second

// recent is the key of such a verdict.
func recent(client field, served side) []field {
	return []field{client, served.addr, served.protocol, served.port}
}

// noteRecent leaves out ICMP, whose errors must take their own way. The pod set goes into a map of its
// own, because nft 1.0.6 cannot load a rule that adds so long a key to a map.
func (p *program) noteRecent(s set, client field, served side) clause {
	return slices.Concat(l4protocol.isNot(p.icmp()), s.note(recentFor, recent(client, served)...),
		recentPodSets.change(unix.NFT_DYNSET_OP_ADD, recentFor, currentPodSet, served.protocol, served.port, served.addr))
}

// recall sets the pod set, if there is such a verdict.
func recall(s set, client field, served side) clause {
	return append(s.has(recent(client, served)...), currentPodSet.becomes(recentPodSets.at(served.protocol, served.port, served.addr))...)
}

// directRules serves listeners without conntrack: the entry node rewrites the destination, and
// the pod's node the source.
func (p *program) directRules() {
	p.hook("direct-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, beforeConntrack).
		rule(stateless.has(p.destination.addr), goTo(p.directTo())).
		rule(stateless.has(p.source.addr), goTo(p.directFrom()))
	output := p.hook("direct-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, beforeConntrack)
	output.rule(l4protocol.is(p.icmp()), goTo(p.forErrors("errors-for-client", p.untrackErrorForClient)))
	p.hook("filter-postrouting", nftables.ChainTypeFilter, nftables.ChainHookPostrouting, afterCNI).
		rule(untracked, goTo(p.directOut()))
}

// directTo takes packets for a direct Service's address, or for one of its pods on this node.
func (p *program) directTo() *chain {
	client, pod := p.source.addr, p.destination.addr
	return p.chain("direct-to", func(c *chain) {
		c.rule(recall(recentIn, client, p.destination), goTo(p.chain("direct-same-port", func(c *chain) {
			// The pod set stays until filter-prerouting, where it saves a lookup.
			c.rule(pod.becomes(clients.at(currentPodSet, client)), members.has(currentPodSet, pod), notrack, accept)
			c.rule(goTo(p.directAgain()))
		})))
		c.rule(recentOut.has(recent(p.source.addr, p.destination)...), notrack, accept)
		c.rule(recall(recentShifted, client, p.destination), goTo(p.directAgain()))
		c.rule(leaveIfRestored)
		c.rule(l4protocol.is(p.icmp()), jump(p.forErrors("errors-for-pod", p.deliverError)))
		if p.family == ipv6 {
			const neighborSolicitation = 135
			c.rule(l4protocol.is(p.icmp()), icmpType.is(neighborSolicitation), accept)
		}
		// One slice's pod wrote to another's through the Service's address. Were that tracked, the
		// answer would count as a reply, and would not be translated on its way back.
		c.rule(addresses.has(p.source.addr), p.ifOwnSlice("direct-to-slice", p.source.addr, p.destination, notrack, accept))
		leaveIfInside(c, p.source.addr)
		c.rule(addresses.has(p.destination.addr), goTo(p.directIn()))
		untrackIfDirect(c, p.find("find-identity-destination", identities, p.destination))
	})
}

func (p *program) directIn() *chain {
	return p.chain("direct-in", func(c *chain) {
		c.rule(p.isProbe(), accept)
		p.admit(c, "direct", func(c *chain) {
			c.rule(p.find("find-listener", listeners, p.destination))
			c.rule(podSetIsNot(Direct), clearPodSet, accept)
		})
		enter := func(name string, verdicts set) clause {
			return goTo(p.chain(name, func(c *chain) {
				c.rule(p.noteRecent(verdicts, p.source.addr, p.destination))
				c.rule(goTo(p.directPick()))
			}))
		}
		c.rule(serving.has(currentPodSet), shifting.has(currentPodSet, p.destination.protocol), enter("direct-in-shifted", recentShifted))
		c.rule(serving.has(currentPodSet), enter("direct-in-same-port", recentIn))
		c.rule(clearPodSet, accept)
	})
}

func (p *program) directPick() *chain {
	return p.chain("direct-pick", func(c *chain) {
		c.rule(jump(p.pickAndRemember()))
		c.rule(goTo(p.directDeliver()))
	})
}

// directAgain takes a packet like one that directIn has just admitted.
func (p *program) directAgain() *chain {
	pod := p.destination.addr
	return p.chain("direct-again", func(c *chain) {
		c.rule(pod.becomes(clients.at(currentPodSet, p.source.addr)), members.has(currentPodSet, pod), goTo(p.directDeliver()))
		c.rule(serving.has(currentPodSet), goTo(p.directPick()))
		c.rule(drop)
	})
}

func (p *program) directDeliver() *chain {
	return p.chain("direct-deliver", func(c *chain) {
		c.rule(p.toPodPort("to-pod-port", p.destination))
		c.rule(clearPodSet, notrack, accept)
	})
}

// directFrom keeps a pod's packets from conntrack. Their source changes only after routing, or the
// reverse path filter would drop them.
func (p *program) directFrom() *chain {
	return p.chain("direct-from", func(c *chain) {
		c.rule(recentOut.has(recent(p.destination.addr, p.source)...), notrack, accept)
		c.rule(leaveIfRestored)
		c.rule(l4protocol.is(p.icmp()), jump(p.forErrors("errors-for-client", p.untrackErrorForClient)))
		leaveIfInside(c, p.destination.addr)
		untrackIfDirect(c, p.find("find-identity-source", identities, p.source))
	})
}

func (p *program) directOut() *chain {
	rewrite := p.chain("direct-rewrite", func(c *chain) {
		p.toOutside(c, "to-outside-port", p.source)
		c.rule(clearPodSet)
	})
	return p.chain("direct-out", func(c *chain) {
		c.rule(l4protocol.is(p.icmp()), jump(p.forErrors("errors-out", p.sendError)))
		c.rule(identified.lacks(p.source.addr), accept)
		c.rule(recall(recentOut, p.destination.addr, p.source), goTo(rewrite))
		c.rule(leaveIfRestored)
		leaveIfInside(c, p.destination.addr)
		c.rule(p.find("find-identity-source", identities, p.source))
		c.rule(podSetIsNot(Direct), clearPodSet, accept)
		p.rememberPeer(c)
		c.rule(p.noteRecent(recentOut, p.destination.addr, p.source))
		c.rule(goTo(rewrite))
	})
}

func untrackIfDirect(c *chain, find clause) {
	c.rule(find).rule(podSetIs(Direct), notrack).rule(clearPodSet, accept)
}
