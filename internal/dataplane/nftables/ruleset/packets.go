package ruleset

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// These chains see every packet of a translated flow, so they do as little as they can.

// refreshEvery is how many packets of a UDP flow, on average, pass for each that refreshes the
// client's memory. A connection may be nearly silent for hours, so all of its packets do.
const refreshEvery = 8

// refreshFor is how long a refresh spares the packets between one client and one port.
const refreshFor = time.Second

var skipsRefresh = slices.Concat(l4protocol.is(unix.IPPROTO_UDP), random(0, refreshEvery).isNot(native(0)...), accept)

var isLaterInbound = ctStatus.hasAll(statusDestNAT | statusConfirmed)

// uncountedPacket takes all but the most common: a later packet on a client's flow that has an active counter.
func (p *program) uncountedPacket() *chain {
	return p.chain("uncounted-packet", func(c *chain) {
		isDNAT, isOutbound := ctStatus.hasAny(statusDestNAT), ctStatus.hasNone(statusDestNAT)
		outboundPacket := goTo(p.chain("outbound-packet", func(c *chain) { c.rule(skipsRefresh).rule(goTo(p.refresh(p.outbound))) }))
		isFirst := ctStatus.hasNone(statusConfirmed)
		begun := goTo(p.chain("first-packet", func(c *chain) { c.rule(p.count(Begun, p.inbound)).rule(goTo(p.inboundPacket())) }))
		c.rule(isLaterInbound, goTo(p.chain("later-packet", func(c *chain) {
			c.rule(addresses.lacks(p.inbound.service.addr), accept)
			p.inbound.service.byPort(c, countersByPort.has(p.inbound.portKey()...), goTo(p.inboundPacket()))
			c.rule(p.count(Inbound, p.inbound)).rule(goTo(p.inboundPacket()))
		})))
		c.rule(isDNAT, isFirst, p.counted(Inbound, p.inbound), begun)
		c.rule(isOutbound, p.counted(Outbound, p.outbound), outboundPacket)
		c.rule(addresses.has(p.inbound.service.addr), goTo(p.chain("uncounted-inbound", func(c *chain) {
			c.rule(p.count(Inbound, p.inbound))
			c.rule(isDNAT, begun) // IPVS translates by itself.
		})))
		c.rule(isOutbound, identified.has(p.outbound.pod), addresses.has(p.outbound.service.addr), goTo(p.chain("uncounted-outbound", func(c *chain) {
			c.rule(p.count(Outbound, p.outbound)).rule(outboundPacket)
		})))
	})
}

func (p *program) inboundPacket() *chain {
	return p.chain("inbound-packet", func(c *chain) {
		c.rule(skipsRefresh)
		p.countFailures(c, p.inbound)
		c.rule(goTo(p.refresh(p.inbound)))
	})
}

// refresh keeps a client in memory for as long as a flow of its lasts. Once a second will do.
func (p *program) refresh(w way) *chain {
	recent := []field{w.client, w.service.addr, w.service.protocol, w.service.port}
	return p.chain("refresh-"+w.name, func(c *chain) {
		w.service.byPort(c, refreshed.has(recent...), accept)
		c.rule(leaveIfRestored)
		c.rule(p.find("find-listener-"+w.name, listeners, w.service))
		c.rule(podSetIsNot(affinityMask), clearPodSet, accept)
		w.service.byPort(c, isProbePort(w.clientPort), clearPodSet, accept)
		w.service.byPort(c, refreshed.note(refreshFor, recent...))
		c.rule(p.useInsidePodSet("inside-group-"+w.name, w.service.addr, w.client))
		c.rule(members.has(currentPodSet, w.pod), jump(p.remember("remember-"+w.name, w.client, w.pod)))
		c.rule(clearPodSet)
	})
}
