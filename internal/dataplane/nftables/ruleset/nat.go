package ruleset

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
)

var (
	// masquerade picks ports at random, so that flows that begin at the same moment do not collide.
	masquerade            = clause{&expr.Masq{FullyRandom: true}}
	masqueradeKeepingPort = clause{&expr.Masq{}}
)

var (
	destinationType = field{size: 4, load: func(r uint32) clause {
		return clause{&expr.Fib{Register: r, FlagDADDR: true, ResultADDRTYPE: true}}
	}}
	forThisHost = destinationType.is(native(unix.RTN_LOCAL)...)
)

const syn, rst, ack = 0x02, 0x04, 0x10

// isMidConnection tests for a TCP packet that is not a connection's first.
var isMidConnection = append(l4protocol.is(unix.IPPROTO_TCP), tcpFlags.masked(syn|ack|rst).isNot(syn)...)

// natRules serves listeners with conntrack. The nat chains see only a flow's first packet.
func (p *program) natRules() {
	isDNAT := ctStatus.hasAny(statusDestNAT)
	translated := slices.Concat(isDNAT, addresses.has(p.inbound.service.addr))
	for _, h := range []struct {
		name string
		hook *nftables.ChainHook
	}{{"prerouting", nftables.ChainHookPrerouting}, {"output", nftables.ChainHookOutput}} {
		nat := p.hook("nat-"+h.name, nftables.ChainTypeNAT, h.hook, beforeProxy).
			rule(addresses.has(p.destination.addr), goTo(p.natIn()))
		if h.hook == nftables.ChainHookPrerouting {
			nat.rule(p.countDirect(DirectBegun)).rule(p.refuseEgress())
		}
		p.hook("filter-"+h.name, nftables.ChainTypeFilter, h.hook, afterProxy).
			rule(isLaterInbound, p.countedAsActive(), goTo(p.inboundPacket())).
			rule(ctStatus.hasAny(statusDestNAT|statusSourceNAT), goTo(p.uncountedPacket())).
			rule(poolAddresses.has(p.destination.addr), goTo(p.unserved()))
	}
	// One slice's pod wrote to another's through the Service's address. Were that tracked, the
	// answer would count as a reply, and would not be translated on its way back.
	p.hookFor(ownSlices, "raw-prerouting", nftables.ChainHookPrerouting, beforeConntrack).
		rule(poolAddresses.has(p.source.addr), goTo(p.chain("from-service", func(c *chain) {
			c.rule(leaveIfRestored).rule(p.ifOwnSlice("to-slice", p.source.addr, p.destination, notrack, accept))
		})))
	// kube-proxy drops the same strangers ahead of all nat chains, where they would go uncounted.
	p.hookFor(restrictedAddresses, "admit-prerouting", nftables.ChainHookPrerouting, beforeProxyFilter).
		rule(ctStatus.hasNone(statusConfirmed), restrictedAddresses.has(p.destination.addr), goTo(p.chain("admit", func(c *chain) {
			c.rule(leaveIfRestored).rule(p.isProbe(), accept)
			p.admit(c)
			c.rule(clearPodSet)
		})))
	p.hook("nat-input", nftables.ChainTypeNAT, nftables.ChainHookInput, beforeCNI).
		rule(translated, p.count(Passed, p.inbound))
	postrouting := p.hook("nat-postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, beforeCNI)
	p.egressRules(postrouting)
	postrouting.rule(translated, goTo(p.natOut())).
		rule(isDNAT, accept).
		rule(identified.has(p.source.addr), p.boundOutside(), goTo(p.natIdentity())).
		rule(p.countDirect(DirectPassed))
	p.hookFor(proxied, "filter-postrouting", nftables.ChainHookPostrouting, afterCNI).
		rule(ctState.hasNone(expr.CtStateBitESTABLISHED), p.isProxied(), goTo(p.unproxied()))
}

// natIn picks a pod for a new flow. It writes the pod into the packet, where the
// next lookup can use it, and then has conntrack repeat that for the rest of the flow.
func (p *program) natIn() *chain {
	client, pod := p.source.addr, p.destination.addr
	deliver := goTo(p.chain("nat-deliver", func(c *chain) {
		c.rule(shifting.has(currentPodSet, l4protocol), jump(p.chain("to-pod-port", func(c *chain) {
			p.destination.setPort(c, podTargets.at(currentPodSet, pod, l4protocol, p.destination.port))
			p.destination.setPort(c, targets.at(currentPodSet, l4protocol, p.destination.port))
		})))
		c.rule(clearPodSet)
		p.bind(c, expr.NATTypeDestNAT, p.destination)
	}))
	return p.chain("nat-in", func(c *chain) {
		c.rule(leaveIfRestored)
		c.rule(p.isProbe(), p.toThisHost())
		p.admit(c)
		// The programs are off their hook for a moment, and a pod picked here would reset the connection.
		c.rule(podSetIs(Direct), isMidConnection, inside.lacks(client), localPods.lacks(client), drop)
		c.rule(podSetIs(affinityMask), serving.has(currentPodSet), goTo(p.chain("nat-by-client", func(c *chain) {
			c.rule(podSetIs(Ranged), members.has(currentPodSet, client), pod.becomes(client), deliver)
			c.rule(jump(p.pickByClient()))
			c.rule(deliver)
		})))
		c.rule(spread.has(currentPodSet), jump(p.chain("nat-at-random", func(c *chain) {
			for _, count := range dataplane.RandomBucketCounts {
				c.rule(p.pickFromBucket(random(FirstRandomBucket(count), count)), deliver)
			}
		})))
		c.rule(pod.becomes(defaults.at(currentPodSet)), deliver)
		c.rule(currentPodSet.isNot(native(0)...), countPodSet(Unserved))
		c.rule(clearPodSet, goTo(p.ping()))
	})
}

// bind makes what a side of the packet now says the flow's translation.
func (p *program) bind(c *chain, kind expr.NATType, s side) {
	for _, protocol := range withPorts {
		c.rule(l4protocol.is(protocol), s.addr.load(keyRegister), s.port.load(valueRegister), clause{&expr.NAT{
			Type: kind, Family: uint32(p.table().Family), RegAddrMin: keyRegister, RegProtoMin: valueRegister, Specified: true,
		}})
	}
	c.rule(p.translate(kind, s.addr))
}

func (p *program) translate(kind expr.NATType, to field) clause {
	return append(to.load(keyRegister), &expr.NAT{Type: kind, Family: uint32(p.table().Family), RegAddrMin: keyRegister})
}

func (p *program) toThisHost() clause {
	return p.translate(expr.NATTypeDestNAT, self.at(l4protocol))
}

func (p *program) isProbe() clause {
	return append(l4protocol.is(unix.IPPROTO_TCP), probes.has(p.destination.addr, p.destination.port, p.source.addr)...)
}

// ping has the node answer for a pool address, which is on no interface.
func (p *program) ping() *chain {
	return p.chain("ping", func(c *chain) {
		c.rule(l4protocol.is(p.icmp()), icmpType.is(choose[uint8](p.family, 8, 128)), poolAddresses.has(p.destination.addr),
			p.toThisHost())
	})
}

// natOut settles the source of a flow that natIn translated, so that replies come back this way.
func (p *program) natOut() *chain {
	flow := p.inbound.service
	client, pod := p.source.addr, p.destination.addr
	fromService := p.translate(expr.NATTypeSourceNAT, flow.addr)
	return p.chain("nat-out", func(c *chain) {
		c.rule(p.count(Passed, p.inbound))
		// Most flows come from outside to a pod on this node, and need nothing.
		c.rule(localPods.has(pod), localPods.lacks(client), inside.lacks(client), accept)
		c.rule(leaveIfRestored)
		c.rule(p.find("find-listener-inbound", listeners, flow))
		c.rule(noPodSet, accept)
		// Between two nodes each direction is a flow of its own: see natRules.
		c.rule(podSetIs(Sliced), p.ifOwnSlice("nat-out-slice", flow.addr, p.source, clearPodSet, fromService))
		c.rule(near.has(currentPodSet, pod), near.lacks(currentPodSet, client), clearPodSet, accept)
		c.rule(near.has(currentPodSet, client), near.has(currentPodSet, pod), clearPodSet, fromService)
		c.rule(localPods.has(client), clearPodSet, accept)
		c.rule(near.lacks(currentPodSet, pod), goTo(p.chain("nat-out-far", func(c *chain) {
			c.rule(forThisHost, clearPodSet, accept)
			// A stream whose entry is deleted should come back from the port that the pod knows.
			c.rule(podSetIs(Ranged|Sliced), clearPodSet, masqueradeKeepingPort)
			c.rule(clearPodSet, masquerade)
		})))
		c.rule(clearPodSet)
	})
}

// natIdentity gives a flow that a pod begins the Service's address and port.
func (p *program) natIdentity() *chain {
	pod := p.source.addr
	return p.chain("nat-identity", func(c *chain) {
		c.rule(leaveIfRestored)
		c.rule(p.find("find-identity-source", identities, p.source))
		c.rule(noPodSet, accept)
		c.rule(podSetIs(Direct), clearPodSet, p.keepSource())
		c.rule(tallies[Outbound].byPodSet.count(currentPodSet, p.outbound.pod, p.outbound.service.protocol, ctDirection))
		// Whoever a pod speaks to keeps that pod.
		c.rule(members.has(currentPodSet, pod), jump(p.remember("remember-destination", p.destination.addr, pod)))
		c.rule(shifting.has(currentPodSet, l4protocol), jump(p.chain("to-outside-port", func(c *chain) {
			p.source.setPort(c, sourcePorts.at(pod, l4protocol, p.source.port))
			p.source.setPort(c, rangeSourcePorts.at(currentPodSet, l4protocol, p.source.port))
		})))
		c.rule(pod.becomes(sourceAddresses.at(pod, currentPodSet)))
		c.rule(clearPodSet)
		p.bind(c, expr.NATTypeSourceNAT, p.source)
	})
}

// isProxied tests for a listener of the cluster's own proxy.
func (p *program) isProxied() clause {
	return proxied.has(p.destination.addr, l4protocol, p.destination.port)
}

// unserved ends what is for no listener, which the node would else route back to the router.
func (p *program) unserved() *chain {
	return p.chain("unserved", func(c *chain) {
		c.rule(leaveIfRestored)
		c.rule(p.isProxied(), p.count(Inbound, p.inbound))
		c.rule(p.isProxied(), accept) // IPVS, TPROXY and direct server return translate nothing here.
		// Some clouds put the address on an interface. So does IPVS, which should not open the node's own ports.
		c.rule(virtual.lacks(p.destination.addr), forThisHost, accept)
		c.rule(ctState.hasNone(expr.CtStateBitNEW), forThisHost, accept)
		c.rule(ctState.hasNone(expr.CtStateBitNEW), drop)
		// A reset would end a connection that another node still serves.
		c.rule(isMidConnection, drop)
		p.refuse(c)
	})
}

func (p *program) refuse(c *chain) {
	c.rule(l4protocol.is(unix.IPPROTO_TCP), clause{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	c.rule(clause{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: choose[uint8](p.family, 3, 4)}})
}

// unproxied drops what the cluster's proxy has let pass, for want of its rules, so that the client
// tries again. Dropped here, it leaves no conntrack entry that would outlast the wait.
func (p *program) unproxied() *chain {
	return p.chain("unproxied", func(c *chain) {
		c.rule(leaveIfRestored)
		c.rule(forThisHost, accept)
		c.rule(ctState.hasNone(expr.CtStateBitNEW), drop) // No proxy translates a stray packet.
		c.rule(currentPodSet.becomes(proxiedServices.at(p.destination.addr, l4protocol, p.destination.port)), countPodSet(Unproxied))
		c.rule(drop)
	})
}
