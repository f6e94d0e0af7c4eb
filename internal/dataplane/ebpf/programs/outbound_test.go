package programs

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/cilium/ebpf/ringbuf"
)

// watchStrays returns a function that gives the reports since the last call.
func (n *node) watchStrays() func() []Stray {
	reader, err := ringbuf.NewReader(n.Strays)
	must(n.t, err)
	n.t.Cleanup(func() { must(n.t, reader.Close()) })
	read := func() (strays []Stray) {
		for {
			reader.SetDeadline(time.Now())
			record, err := reader.Read()
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return strays
			}
			must(n.t, err)
			var stray Stray
			_, err = binary.Decode(record.RawSample, binary.LittleEndian, &stray)
			must(n.t, err)
			strays = append(strays, stray)
		}
	}
	read()
	return read
}

// call is a pod's first packet to the client.
func (n *node) call(protocol uint8, pod netip.Addr, port uint16) packet {
	return packet{protocol: protocol, from: at(pod, port), to: at(n.client, pick[uint16](protocol == ping, 0, 5060)), flags: syn}
}

func TestAPodThatSpeaksFirstGetsTheAnswerAndTheClient(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.set.Affinity = uint64(time.Hour)
		n.serve(n.neighbourPod)
		n.addPod(n.pod, 0)
		strays := n.watchStrays()
		for _, protocol := range []uint8{tcp, udp, sctp} {
			inner := n.call(protocol, n.pod, 8080)
			outer := inner.sentFrom(at(n.service, 80))
			n.out(inner, outer)
			n.in(outer.reply(), inner.reply())
			n.in(outer.reply().flagged(syn), inner.reply().flagged(syn)) // Both ends open at once.
			equal(n, strays(), []Stray{{Key: outer.reply().key(), Service: serviceID, PodSet: setID, Pod: n.pod.As16()}})
		}
		n.addPod(n.pod, PodServing)
		n.reaches(n.request(udp, 1000), n.pod)
	})
}

func TestASecondPodDoesNotTakeTheFirstOnesAnswers(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod, n.otherPod)
		outer := n.call(udp, n.service, 80)
		for range 2 {
			n.out(n.call(udp, n.pod, 8080), outer)
			n.out(n.call(udp, n.otherPod, 8080), outer)
			n.reaches(outer.reply(), n.pod)
		}
		n.choose(n.neighbourPod)
		n.removePod(n.pod)
		n.out(n.call(udp, n.otherPod, 8080), outer)
		n.reaches(outer.reply(), n.otherPod)
	})
}

func TestAConnectionToAPodsOwnAddressIsLeftAlone(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		answer := n.request(tcp, 1000).toward(at(n.pod, 8080)).reply()
		n.out(answer, answer)
		n.wait(time.Hour)
		n.settle()
		n.out(answer.flagged(ack), answer.flagged(ack))
		n.connect(n.request(tcp, 1000), n.pod)
	})
}

const firstEgressPort = 40000

// allowEgress gives this node a run of ports, and the neighbour the next.
func (n *node) allowEgress(ports uint16) {
	for _, pod := range []netip.Addr{n.pod, n.otherPod} {
		n.put(n.LocalPods, pod.As16(), LocalPod{EgressService: serviceID, EgressAddress: n.service.As16(), FirstPort: firstEgressPort, Ports: ports})
	}
	for _, protocol := range []uint8{tcp, udp, sctp, n.call(ping, n.pod, 0).number()} {
		for i, node := range [][16]byte{{}, n.neighbour.As16()} {
			first := firstEgressPort + uint16(i)*ports
			for _, key := range PortKeys(n.service, protocol, first, first+ports-1) {
				n.put(n.Listeners, key, Listener{Service: serviceID, Node: node, Flags: ListenerEgress})
			}
		}
	}
}

// leaves checks a flow of egress both ways, and gives its packet as the outside sees it.
func (n *node) leaves(inner packet, ports uint16) packet {
	n.t.Helper()
	outer := inner.sentFrom(at(n.service, n.sourcePort(n.LbcOut, inner)))
	if outer.from.Port()-firstEgressPort >= ports {
		n.t.Fatalf("port %d is not of the node's run; drops %v", outer.from.Port(), n.drops())
	}
	n.out(inner, outer)
	n.in(outer.reply(), inner.reply())
	return outer
}

func TestEgressLeavesFromTheNodesPorts(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.allowEgress(4000)
		for _, protocol := range []uint8{tcp, udp, sctp, ping} {
			inner := n.call(protocol, n.pod, 1234)
			outer := n.leaves(inner, 4000)
			if other := n.leaves(n.call(protocol, n.otherPod, 1234), 4000); other.from == outer.from {
				t.Fatalf("two pods share %v", outer.from)
			}
			if protocol != sctp { // Its CRC cannot be put right in a quote.
				n.in(outer.tooBig(n.router, 1300), inner.tooBig(n.router, 1300))
			}
			n.settle()
			n.in(outer.reply(), inner.reply())

			// No port is opened, and answers to another node's pods go there.
			stranger := outer.reply().sentFrom(at(n.secondHost, outer.to.Port()))
			n.in(stranger, stranger)
			n.steers(outer.reply().toward(at(n.service, firstEgressPort+4000)))
			within := inner.toward(at(n.neighbourPod, inner.to.Port()))
			n.out(within, within)
		}
		first := n.call(udp, n.pod, 4321)
		equal(n, n.leaves(first.toward(at(n.secondHost, 3478)), 4000).from, n.leaves(first, 4000).from)

		n.put(n.LocalPods, n.pod.As16(), LocalPod{})
		n.out(first, first)
	})
}

func TestEgressDropsAProtocolThatItCannotTranslate(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		tunnel := n.call(gre, n.pod, 0)
		tunnel.payload = make([]byte, 8)
		n.out(tunnel, tunnel)
		n.allowEgress(50)
		n.dropsFor("egress_protocol", n.LbcOut, tunnel)
	})
}

func TestEgressRunsOutOfPortsForOnePeerOnly(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		const ports = 50
		n.allowEgress(ports)
		used := map[netip.AddrPort]bool{}
		for port := range uint16(ports) {
			used[n.leaves(n.call(udp, n.pod, 1000+port), ports).from] = true
		}
		equal(n, len(used), ports)
		extra := n.call(udp, n.pod, 2000)
		n.dropsFor("egress_ports_exhausted", n.LbcOut, extra)
		n.leaves(extra.toward(at(n.secondHost, 53)), ports)

		// A lookup that has had its answer gives way, and must then get no other flow's.
		n.wait(3 * time.Second)
		outer := n.leaves(extra, ports)
		for port := range uint16(ports) {
			n.run(n.LbcOut, n.call(udp, n.pod, 1000+port))
		}
		n.in(outer.reply(), extra.reply())

		n.put(n.LocalPods, n.pod.As16(), LocalPod{EgressService: serviceID, EgressAddress: n.service.As16()})
		n.dropsFor("egress_ports_exhausted", n.LbcOut, n.call(tcp, n.pod, 3000))
	})
}

func TestSourceRangesDoNotTouchAnswersToEgress(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.set.Flags = PodSetEgress
		n.serve(n.pod)
		n.allowEgress(100)
		n.listen(n.service, udp, 80, 80, 8080, ListenerRestricted)
		n.leaves(n.call(udp, n.pod, 1234), 100)
		outer := n.call(udp, n.service, 80)
		n.dropsFor("source_range", n.LbcIn, outer.reply())
		n.out(n.call(udp, n.pod, 8080), outer)
		n.reaches(outer.reply(), n.pod)
		n.dropsFor("source_range", n.LbcIn, n.request(udp, 1000))
	})
}

func TestAnUnknownPodWaitsWhileOneIsToHaveEgress(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.addPod(n.otherPod, 0)
		n.put(n.Inside, NewPrefixKey(netip.PrefixFrom(n.self, n.self.BitLen())), uint8(1))
		n.out(n.call(tcp, n.pod, 1234), n.call(tcp, n.pod, 1234))
		n.settings.AwaitsEgressPod = 1
		n.settle()
		for _, protocol := range []uint8{tcp, udp, ping} {
			p := n.call(protocol, n.pod, 1234)
			n.dropsFor("unknown_pod", n.LbcOut, p)
			for _, other := range []packet{p.toward(at(n.neighbourPod, p.to.Port())), n.call(protocol, n.otherPod, 1234), n.call(protocol, n.self, 1234)} {
				n.out(other, other)
			}
		}
	})
}
