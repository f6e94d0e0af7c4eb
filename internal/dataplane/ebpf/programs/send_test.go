package programs

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"
)

func (n *node) overhead() int { return pick(n.self.Is6(), 52, 32) }

func offloaded(p *packet) { p.offloaded = true }

// onSecondNetwork gives the value of an address on the second network.
func (w *wired) onSecondNetwork() Address {
	return Address{
		Way: WayGateway, Link: w.eth1.index, Gateway: w.secondGateway.As16(), Subnet: w.second.Addr().As16(),
		SubnetMask: [16]byte(net.CIDRMask(int(NewPrefixKey(w.second).Bits), 128)),
	}
}

func TestAPodAnswersByItsOwnNode(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.pod)
		for _, p := range []packet{w.request(tcp, 1000), w.request(tcp, 1001).with(offloaded), w.request(udp, 1000).with(offloaded)} {
			inner := p.toward(at(w.pod, 8080))
			w.eth0.receive(p)
			w.veth.sends(w.pod, inner.hop())
			w.veth.receive(inner.reply())
			w.eth0.sends(w.router, p.reply().hop())
		}

		bulk := w.request(tcp, 1000).reply().flagged(ack).sized(5000)
		w.veth.receiveMerged(bulk.sentFrom(at(w.pod, 8080)), 1400)
		parts := bulk.hop().segments(1400)
		w.eth0.sends(w.router, parts...)
		row := entries[TrafficKey, Traffic](w.node, w.Traffic)[TrafficKey{Service: serviceID, Pod: w.pod.As16()}]
		equal(w.node, row.PacketsOut, 2+4)
		equal(w.node, int(row.BytesOut), 2*len(w.request(tcp, 1000).bytes())+3*len(parts[0].bytes())+len(parts[3].bytes()))
	})
}

func TestSteersUnchangedOnASubnetAndWrappedBeyond(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.neighbourPod)
		p := w.request(udp, 1000).sized(1500).with(offloaded)
		w.eth0.receive(p)
		w.eth0.sends(w.neighbour, p.hop())

		p = w.request(udp, 1001)
		w.put(w.Addresses, w.service.As16(), Address{Flags: AddressWrapped})
		w.eth0.receive(p)
		w.eth0.sends(w.neighbour, p.wrapped(wrapSteered, w.self, w.neighbour))

		p = w.request(tcp, 1002).sized(1500 - w.overhead())
		w.choose(w.farPod)
		w.eth0.receive(p.with(offloaded))
		w.eth0.sends(w.router, p.wrapped(wrapSteered, w.self, w.far))

		// Merged full-size segments are cut to fit.
		p = p.flagged(ack).sized(4000)
		size := 1500 - (len(p.bytes()) - len(p.payload))
		w.eth0.receiveMerged(p, size)
		for i, part := range p.segments(size - w.overhead()) {
			w.eth0.sends(w.router, part.wrapped(wrapSteered, w.self, w.far).with(func(p *packet) { p.id = uint16(i) }))
		}
	})
}

func TestTakesOnlyItsOwnUntaggedFrames(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.neighbourPod)
		p := w.request(udp, 1000)
		frame := p.frame(routerMAC, ownMAC)
		w.eth0.write(virtioHeader{}, p.frame(routerMAC, neighbourMAC))
		w.eth0.write(virtioHeader{}, slices.Insert(frame, 12, 0x81, 0, 0, 5))
		equal(w.node, len(entries[FlowKey, Flow](w.node, w.RecentFlows)), 0)

		// On a bridge's port, the bridge's address is not the link's.
		bridge := [6]byte{2, 0, 0, 0, 0, 0xbb}
		w.put(w.Uplinks, w.eth0.index, Uplink{Mtu: 1500, Mac: bridge})
		w.eth0.write(virtioHeader{}, p.frame(routerMAC, bridge))
		w.eth0.sends(w.neighbour, p.hop())
	})
}

func TestWrappedPacketsAreTakenOnlyFromNodes(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.pod)
		p := w.request(tcp, 1000).with(func(p *packet) { p.mss = 1460 })
		w.dropsFor("not_from_node", w.LbcIn, p.wrapped(wrapSteered, w.client, w.self))
		w.dropsFor("malformed", w.LbcIn, p.toward(at(w.pod, 8080)).wrapped(wrapSteered, w.far, w.self))
		w.dropsFor("malformed", w.LbcIn, p.reply().sentFrom(at(w.self, 80)).wrapped(wrapReturn, w.far, w.self))

		inner := p.toward(at(w.pod, 8080))
		w.eth0.receive(p.wrapped(wrapSteered, w.far, w.self))
		w.veth.sends(w.pod, inner.hop())
		// The client is told to send segments that fit the tunnel.
		w.veth.receive(inner.reply().with(offloaded))
		w.eth0.sends(w.router, p.reply().hop().with(func(p *packet) { p.mss = pick[uint16](p.ipv6(), 1440, 1460) - uint16(w.overhead()) }))
	})
}

func TestTheSenderHearsOfAPacketThatIsTooBig(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.farPod)
		for _, p := range []packet{w.request(tcp, 1000).sized(1500), w.request(udp, 1000).sized(1501 - w.overhead()).with(offloaded)} {
			w.eth0.receive(p)
			w.eth0.sends(w.router, p.tooBig(w.service, 1500-w.overhead()))
		}

		// A router between the nodes knows of a narrower hop.
		p := w.request(tcp, 1000).flagged(ack).sized(1400)
		w.run(w.LbcIn, p.wrapped(wrapSteered, w.self, w.far).tooBig(w.router, 1380))
		w.eth0.receive(p)
		w.eth0.sends(w.router, p.tooBig(w.service, 1380-w.overhead()))
		p = p.sized(5000).with(offloaded)
		w.eth0.receiveMerged(p, 1400)
		w.eth0.sends(w.router, p.tooBig(w.service, 1380-w.overhead()))
		equal(w.node, w.drops(), map[string]uint64{"too_big": 4})
	})
}

func TestFragmentsThatAreTooBigAreSplit(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.farPod)
		sends := func(p packet, cuts ...int) {
			w.t.Helper()
			for i := range cuts[1:] {
				w.eth0.sends(w.router, p.fragment(cuts[i], cuts[i+1]).wrapped(wrapSteered, w.self, w.far))
			}
		}
		full, fits := pick(w.self.Is6(), 1448, 1480), pick(w.self.Is6(), 1400, 1448)
		p := w.request(udp, 1000).sized(3200)
		for first := 0; first < 2*full; first += full {
			w.eth0.receive(p.fragment(first, first+full))
			sends(p, first, first+fits, first+full)
		}
		w.eth0.receive(p.fragment(2*full, 3200))
		sends(p, 2*full, 3200)
		if w.self.Is6() {
			return
		}

		p = w.request(udp, 1001).sized(1500).with(func(p *packet) { p.mayFragment, p.id = true, 1 })
		w.eth0.receive(p)
		sends(p, 0, fits, full)
		w.eth0.receive(p.with(offloaded))
		sends(p.with(func(p *packet) { p.noChecksum = true }), 0, fits, full)
	})
}

func TestFragmentsMayComeInAnyOrder(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.pod)
		backwards := func(p packet) []packet {
			parts := []packet{p.fragment(0, 1400), p.fragment(1400, 2800), p.fragment(2800, 3000)}
			for _, part := range slices.Backward(parts) {
				w.eth0.receive(part)
			}
			return parts
		}
		for _, part := range backwards(w.request(udp, 1000).sized(3000)) {
			w.veth.sends(w.pod, part.toward(at(w.pod, 8080)).hop())
		}
		w.choose(w.neighbourPod)
		for _, part := range backwards(w.request(udp, 1001).sized(3000).with(func(p *packet) { p.id = 1 })) {
			w.eth0.sends(w.neighbour, part.hop())
		}
		// The stack gets all of a datagram that is for no listener, and this one routes it on.
		w.put(w.Addresses, w.secondHost.As16(), Address{})
		for _, part := range backwards(w.request(udp, 1002).toward(at(w.secondHost, 53)).sized(3000)) {
			w.eth1.sends(w.secondHost, part.hop())
		}
	})
}

func TestRepliesReturnByTheAnnouncer(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.pod)
		w.put(w.Addresses, w.service.As16(), Address{Way: WayAnnouncer, Announcer: w.neighbour.As16()})
		p := w.request(udp, 1000)
		inner := p.toward(at(w.pod, 8080))
		w.reaches(p, w.pod)
		w.veth.receive(inner.reply().with(offloaded))
		w.eth0.sends(w.neighbour, p.reply().hop().wrapped(wrapReturn, w.self, w.neighbour))

		w.veth.receive(inner.reply().sized(1500))
		w.veth.sends(w.pod, inner.reply().sized(1500).hop().tooBig(w.client, 1500-w.overhead()).hop())

		full, fits := pick(w.self.Is6(), 1448, 1480), pick(w.self.Is6(), 1400, 1448)
		w.check(w.LbcOut, inner.reply().sized(3000).fragment(0, 800), redirected, p.reply().sized(3000).fragment(0, 800).wrapped(wrapReturn, w.self, w.neighbour))
		w.veth.receive(inner.reply().sized(3000).fragment(800, 800+full))
		for _, cut := range [][2]int{{800, 800 + fits}, {800 + fits, 800 + full}} {
			w.eth0.sends(w.neighbour, p.reply().sized(3000).fragment(cut[0], cut[1]).hop().wrapped(wrapReturn, w.self, w.neighbour))
		}

		// A node that is handed a reply sends it on, even if it thinks that another announces.
		w.eth0.receive(p.reply().wrapped(wrapReturn, w.far, w.self))
		w.eth0.sends(w.router, p.reply())
	})
}

func TestTheAnnouncerLearnsOfAFlowBeforeItsAnswerCanCome(t *testing.T) {
	onWires(t, func(w *wired) {
		w.set.Affinity = 1 << 40
		w.serve(w.pod)
		w.addPod(w.neighbourPod, PodServing)
		outer := w.call(udp, w.service, 80)
		w.eth0.receive(outer.wrapped(wrapIntroduce, w.neighbour, w.self, w.neighbourPod))
		w.eth0.sends(w.router, outer)
		w.steers(outer.reply())
		w.steers(w.request(tcp, 1000))

		// Now as the pod's node.
		w.put(w.Addresses, w.service.As16(), Address{Announcer: w.neighbour.As16()})
		outer = outer.toward(at(w.client, 5062))
		inner := outer.sentFrom(at(w.pod, 8080))
		for range 2 {
			w.veth.receive(inner)
			w.eth0.sends(w.neighbour, outer.hop().wrapped(wrapIntroduce, w.self, w.neighbour, w.pod))
		}
		// The tunnel may be blocked.
		w.veth.receive(inner)
		w.eth0.sends(w.router, outer.hop())
		w.reaches(outer.reply(), w.pod)
	})
}

// Each pod of a SIP trunk registers from port 5060 with the one carrier.
func TestWithEgressASecondCallerGetsAnotherPort(t *testing.T) {
	onWires(t, func(w *wired) {
		w.set.Flags = PodSetEgress
		w.serve(w.pod, w.otherPod, w.neighbourPod)
		w.allowEgress(1)
		outer, moved := w.call(udp, w.service, 80), w.call(udp, w.service, firstEgressPort)
		w.out(w.call(udp, w.pod, 8080), outer)
		w.wait(time.Minute)
		w.out(w.call(udp, w.otherPod, 8080), moved)
		w.reaches(outer.reply(), w.pod)
		w.reaches(moved.reply(), w.otherPod)

		w.eth0.receive(outer.wrapped(wrapIntroduce, w.neighbour, w.self, w.neighbourPod))
		w.eth0.sends(w.neighbour, outer.wrapped(wrapTaken, w.self, w.neighbour))

		// Now as the node of the pod that comes second.
		w.put(w.Addresses, w.service.As16(), Address{Announcer: w.neighbour.As16()})
		outer.to, moved.to = at(w.client, 5062), at(w.client, 5062)
		inner := outer.sentFrom(at(w.pod, 8080))
		w.veth.receive(inner)
		w.eth0.sends(w.neighbour, outer.hop().wrapped(wrapIntroduce, w.self, w.neighbour, w.pod))
		w.eth0.receive(outer.hop().wrapped(wrapTaken, w.neighbour, w.self))
		w.veth.receive(inner)
		w.eth0.sends(w.router, moved.hop(), moved.hop())
		w.reaches(moved.reply(), w.pod)
	})
}

func TestASecondNetworkHasItsOwnGateway(t *testing.T) {
	onWires(t, func(w *wired) {
		w.service, w.settings.Multihomed = w.secondService, 1
		w.serve(w.pod)
		w.put(w.Addresses, w.service.As16(), w.onSecondNetwork())
		for client, nextHop := range map[netip.Addr]netip.Addr{w.client: w.secondGateway, w.secondHost: w.secondHost} {
			p := w.request(tcp, 1000).sentFrom(at(client, 1000))
			inner := p.toward(at(w.pod, 8080))
			// rp_filter is strict, and wants each client on another link.
			w.eth1.receive(p)
			w.eth0.receive(p.flagged(ack).wrapped(wrapSteered, w.far, w.self))
			w.veth.sends(w.pod, inner.hop(), inner.flagged(ack).hop())
			w.veth.receive(inner.reply())
			w.eth1.sends(nextHop, p.reply().hop())
		}

		// What nftables or a proxy has given the address goes the same way, unless it stays in the cluster.
		translated := w.call(udp, w.service, 53)
		w.check(w.LbcOut, translated, redirected, translated)
		w.out(translated.toward(at(w.neighbourPod, 1000)), translated.toward(at(w.neighbourPod, 1000)))
	})
}

func TestAPodWhosePacketsSkipNetfilterReachesTheService(t *testing.T) {
	onWires(t, func(w *wired) {
		w.serve(w.pod)
		w.put(w.Addresses, w.service.As16(), Address{Flags: AddressInsideOnly})
		w.in(w.request(tcp, 1000), w.request(tcp, 1000))

		p := w.request(tcp, 1000).sentFrom(at(w.otherPod, 1000))
		inner := p.sentFrom(at(w.standIn, 1000)).toward(at(w.pod, 8080))
		w.veth.receive(p)
		w.veth.sends(w.pod, inner.hop().hop())
		w.veth.receive(inner.reply())
		w.veth.sends(w.otherPod, p.reply().hop())

		w.choose(w.neighbourPod)
		w.veth.receive(p)
		w.eth0.sends(w.neighbour, p.hop().wrapped(wrapInside, w.self, w.neighbour))

		w.choose(w.pod)
		p = p.sentFrom(at(w.neighbourPod, 1001))
		inner = inner.sentFrom(at(w.standIn, 1001))
		w.eth0.receive(p.wrapped(wrapInside, w.neighbour, w.self))
		w.veth.sends(w.pod, inner.hop())
		w.veth.receive(inner.reply())
		w.eth0.sends(w.router, p.reply().hop())
	})
}
