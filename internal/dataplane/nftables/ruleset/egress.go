package ruleset

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// boundOutside tests that a packet is for no pod, node or Service.
func (p *program) boundOutside() clause {
	to := p.destination.addr
	return slices.Concat(inside.lacks(to), localPods.lacks(to), addresses.lacks(to))
}

// keepSource settles a flow's source as it is, which pre-empts the CNI's masquerade. A program on the
// uplink then gives it the Service's address.
func (p *program) keepSource() clause { return p.translate(expr.NATTypeSourceNAT, p.source.addr) }

// refuseEgress is for a flow's first packet before routing, where its sender can still be told.
func (p *program) refuseEgress() clause {
	return slices.Concat(blockedPods.has(p.source.addr), p.boundOutside(), goTo(p.chain("egress-refused", func(c *chain) {
		c.rule(leaveIfRestored)
		p.refuse(c)
	})))
}

// egressRules keep the CNI from giving a flow the node's address. They see its first packet after
// routing. One that is dropped there leaves no conntrack entry, so the next is judged afresh.
func (p *program) egressRules(c *chain) {
	pod := p.source.addr
	forwarded := meta(expr.MetaKeyIIF, 4).isNot(native(0)...)
	dropped := goTo(p.chain("egress-dropped", func(c *chain) { c.rule(leaveIfRestored).rule(drop) }))
	c.rule(egressPods.has(pod), p.boundOutside(), goTo(p.chain("egress", func(c *chain) {
		c.rule(leaveIfRestored)
		c.rule(blockedPods.has(pod), drop)
		// Only Ethernet links have the programs.
		c.rule(meta(expr.MetaKeyOIFTYPE, 2).isNot(binary.NativeEndian.AppendUint16(nil, unix.ARPHRD_ETHER)...), drop)
		c.rule(p.keepSource())
	})))
	c.rule(awaitingPod.has(linkProtocol), forwarded, localPods.lacks(pod), inside.has(pod), p.boundOutside(), dropped)
}

// Egress keeps the source of all that a local pod sends to the outside.
func Egress(pod netip.Addr) Element { return build(egressPods, pod).addr(pod).done() }

// Blocked lets a pod that has Egress begin no flow to the outside.
func Blocked(pod netip.Addr) Element { return build(blockedPods, pod).addr(pod).done() }

// AwaitingPod drops the flows that an unknown address inside the cluster begins to the outside.
func AwaitingPod() []Element {
	return []Element{{data: ipv4.etherType(), set: awaitingPod, family: ipv4}, {data: ipv6.etherType(), set: awaitingPod, family: ipv6}}
}
