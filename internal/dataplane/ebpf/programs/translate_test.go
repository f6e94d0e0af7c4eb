package programs

import (
	"net/netip"
	"slices"
	"testing"
)

func TestTranslatesBothWays(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		port := uint16(1000)
		for _, protocol := range []uint8{tcp, udp, sctp} {
			for _, length := range []int{100, 333, 1500} {
				for _, options := range []bool{false, true} {
					port++
					n.connect(n.request(protocol, port).with(func(p *packet) { p.options = options }).sized(length), n.pod)
				}
			}
		}
	})
}

func TestLeavesOtherPacketsAlone(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		request := n.request(udp, 1000)
		for _, p := range []packet{
			request.toward(at(n.service, 81)),
			request.toward(at(n.self, 80)),
			request.toward(at(n.self, tunnelPort)).sized(100),
			request.toward(at(n.pod, 8080)),
			{protocol: ping, from: at(n.client, 7), to: at(n.service, 0)},
			request.reply().refusedBy(n.client),
		} {
			n.in(p, p)
		}
		for _, p := range []packet{
			request.reply().sentFrom(at(n.pod, 8081)),
			request.reply().sentFrom(at(n.pod, 8080)).toward(at(n.neighbourPod, 1000)),
			request.reply().sentFrom(at(n.self, 8080)),
		} {
			n.out(p, p)
		}
		// nftables refuses for a listener that has no pod.
		n.choose()
		n.in(request, request)
	})
}

func TestRangesKeepTheirEdges(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		n.listen(n.service, udp, 60001, 65535, 1001, 0)
		n.listen(n.service, udp, 50003, 60000, 50003, 0)
		for port, target := range map[uint16]uint16{50002: 0, 50003: 50003, 60000: 60000, 60001: 1001, 65535: 6535} {
			p := n.request(udp, 1000).toward(at(n.service, port))
			n.in(p, pick(target == 0, p, p.toward(at(n.pod, target))))
		}
	})
}

func TestAWholeAddressTakesEveryProtocol(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.choose(n.pod)
		n.listen(n.service, 0, 0, 0, 0, 0)
		for _, p := range []packet{n.request(tcp, 1000), n.request(gre, 0).toward(at(n.service, 0))} {
			delivered := p.toward(at(n.pod, p.to.Port()))
			n.in(p, delivered)
			n.out(delivered.reply(), p.reply())
		}
	})
}

func TestAPodMayHaveItsOwnNumberForAPort(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		connection, stream := n.request(tcp, 1000), n.request(udp, 1000)
		n.connect(connection, n.pod)
		n.connect(stream, n.pod)
		n.put(n.Pods, PodKey{PodSet: setID, Pod: n.pod.As16()}, Pod{Flags: PodLocal | PodServing, Port: 9090})
		n.reaches(connection.flagged(ack), n.pod)
		n.in(stream, stream.toward(at(n.pod, 9090)))
	})
}

func TestChecksumsThatAreNotThereStaySo(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		n.connect(n.request(udp, 1000).with(func(p *packet) { p.noChecksum = true }), n.pod)
		n.connect(n.request(sctp, 1000).with(func(p *packet) { p.offloaded = true }), n.pod)

		// One that comes to 0 must be written the other way.
		p := n.request(udp, 1001).with(func(p *packet) { p.payload = []byte{0, 0} })
		p.payload = p.toward(at(n.pod, 8080)).segment()[6:8]
		if got := be.Uint16(p.toward(at(n.pod, 8080)).segment()[6:]); got != 0xffff {
			t.Fatalf("the test's checksum is %#x", got)
		}
		n.reaches(p, n.pod)
	})
}

func TestICMPErrorsFollowTheirFlow(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		for _, protocol := range []uint8{tcp, udp} {
			outer := n.request(protocol, 1000).sized(300)
			inner := outer.toward(at(n.pod, 8080))
			n.connect(outer, n.pod)
			for _, quoted := range []int{len(outer.bytes()) - len(outer.segment()) + 8, 129, 300} {
				cut := func(p *packet) { p.quoted = quoted }
				n.in(outer.reply().tooBig(n.router, 1300).with(cut), inner.reply().tooBig(n.router, 1300).with(cut))
				n.in(outer.reply().refusedBy(n.client).with(cut), inner.reply().refusedBy(n.client).with(cut))
				n.out(inner.refusedBy(n.pod).with(cut), outer.refusedBy(n.service).with(cut))
				n.out(inner.tooBig(n.self, 1450).with(cut), outer.tooBig(n.service, 1450).with(cut))
			}
		}
		n.choose(n.neighbourPod)
		n.steers(n.request(tcp, 1001).reply().tooBig(n.router, 1300))
	})
}

func TestFragmentsFollowTheFirst(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		datagram := n.request(udp, 1000).sized(3000)
		refused := datagram.toward(at(n.service, 81))
		n.in(refused.fragment(0, 1200), refused.fragment(0, 1200))
		n.in(refused.fragment(1200, 2400), refused.fragment(1200, 2400))
		for first := 0; first < 3000; first += 1200 {
			n.reaches(datagram.fragment(first, first+1200), n.pod)
			answer := datagram.reply().fragment(first, first+1200)
			n.out(answer.sentFrom(at(n.pod, 8080)), answer)
		}
		n.choose(n.neighbourPod)
		datagram.from, datagram.id = at(n.client, 1001), 1
		n.steers(datagram.fragment(0, 1200))
		n.steers(datagram.fragment(1200, 2400))
	})
}

func TestTwoPortsWithOneTargetFromOneClientPort(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		for _, protocol := range []uint8{tcp, udp, sctp} {
			n.listen(n.service, protocol, 443, 443, 8080, 0)
			first := n.request(protocol, 1000)
			second := first.toward(at(n.service, 443))
			n.connect(first, n.pod)
			moved := second.toward(at(n.pod, 8080)).sentFrom(at(n.client, n.sourcePort(n.LbcIn, second)))
			if moved.from == first.from {
				t.Fatal("the pod cannot tell the flows apart")
			}
			n.in(second, moved)
			n.out(moved.reply(), second.reply())
			n.connect(first, n.pod)
		}
	})
}

// The speaker must know which flows the hash would send elsewhere.
func TestGoHashesAsTheProgramsDo(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		slots := slices.Repeat([]netip.Addr{n.pod, n.otherPod, n.otherPod, n.pod, n.pod}, 12)[:59]
		n.serve(slots...)
		for port := range uint16(200) {
			p := n.request(udp, 1000+port)
			n.reaches(p, slots[FlowHash(p.key())%59])
		}
		n.set.Affinity = 1 << 40
		n.choose(slots...)
		for range 200 {
			n.client = n.client.Next()
			n.reaches(n.request(udp, 1000), slots[ClientHash(n.client.As16())%59])
		}
	})
}

func TestTrafficIsCountedWhereItIsTranslated(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		p := n.request(tcp, 1000).sized(100)
		n.connect(p, n.pod)
		n.out(p.toward(at(n.pod, 8080)).reply().flagged(rst), p.reply().flagged(rst))
		n.connect(n.request(udp, 1000).sized(200), n.pod)
		n.choose(n.neighbourPod)
		n.steers(p.sentFrom(at(n.client, 1001)))
		// Only the first shows that new connections are answered. An old connection's repeats do not.
		for range 3 {
			n.steers(p.sentFrom(at(n.client, 1001)).flagged(ack))
		}

		equal(n, entries[TrafficKey, Traffic](n, n.Traffic), map[TrafficKey]Traffic{
			{Service: serviceID, Pod: n.pod.As16()}:                      {PacketsIn: 2, BytesIn: 200, PacketsOut: 2, BytesOut: 200, Connections: 1, Refusals: 1, Answers: 1},
			{Service: serviceID, Pod: n.pod.As16(), Datagrams: 1}:        {PacketsIn: 2, BytesIn: 400, PacketsOut: 1, BytesOut: 200, Connections: 1, Answers: 1},
			{Service: serviceID, Pod: n.neighbourPod.As16(), Steered: 1}: {PacketsIn: 4, BytesIn: 400, Connections: 1, Answers: 1},
		})
	})
}
