package programs

import (
	"net/netip"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane"
)

func (n *node) established() int { return len(entries[FlowKey, Flow](n, n.Flows)) / 2 }

// flood opens more flows than recent_flows holds. What that spares is a matter of luck, so it is emptied afterwards.
func (n *node) flood() {
	for port := range uint16(recentFlows) {
		n.run(n.LbcIn, n.request(tcp, 0).sentFrom(at(n.secondHost, 1000+port)))
	}
	n.empty(n.RecentFlows)
}

func TestAFlowLastsAsLongAsItsPod(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		connection, stream := n.request(tcp, 1000), n.request(udp, 1000)
		n.connect(connection, n.pod)
		n.connect(stream, n.pod)

		n.addPod(n.pod, 0)
		n.choose(n.otherPod)
		n.wait(time.Hour)
		n.reaches(connection.flagged(ack), n.pod)
		n.reaches(stream, n.pod)
		n.reaches(n.request(tcp, 1001), n.otherPod)

		// The connection goes at once to a pod that will reset it.
		n.removePod(n.pod)
		n.reaches(connection.flagged(ack), n.otherPod)
		n.reaches(stream, n.otherPod)
		late := stream.toward(at(n.pod, 8080)).reply()
		n.out(late, late)
	})
}

func TestANewSYNPicksAfresh(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		p := n.request(tcp, 1000)
		n.connect(p, n.pod)
		n.choose(n.neighbourPod)
		n.steers(p)
		n.choose(n.otherPod)
		n.steers(p.flagged(ack))
		n.connect(p, n.otherPod)
		equal(n, n.established(), 1)
	})
}

func TestAFloodEvictsNoEstablishedFlow(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		connection, oneWay, single := n.request(tcp, 1000), n.request(udp, 1000), n.request(udp, 1001)
		n.connect(connection, n.pod)
		n.reaches(single, n.pod)
		for range 8 {
			n.reaches(oneWay, n.pod)
			n.wait(200 * time.Millisecond)
		}
		n.choose(n.otherPod)
		n.flood()
		equal(n, n.established(), 2)
		n.reaches(connection.flagged(ack), n.pod)
		n.out(connection.toward(at(n.pod, 8080)).reply().flagged(ack), connection.reply().flagged(ack))
		n.reaches(oneWay, n.pod)
		n.reaches(single, n.otherPod)
	})
}

func TestAClosedConnectionGivesUpItsPlace(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		p := n.request(tcp, 1000)
		answer := func(flags uint8) {
			n.out(p.toward(at(n.pod, 8080)).reply().flagged(flags), p.reply().flagged(flags))
		}
		n.connect(p, n.pod)
		n.reaches(p.flagged(fin|ack), n.pod)
		equal(n, n.established(), 1)
		answer(fin | ack)
		n.reaches(p.flagged(ack), n.pod)
		equal(n, n.established(), 0)

		// The pod ignores a reset with a wrong sequence number, and the connection goes on.
		n.connect(p, n.pod)
		n.reaches(p.flagged(rst), n.pod)
		equal(n, n.established(), 0)
		n.wait(2 * time.Second)
		for range 8 {
			answer(ack)
		}
		equal(n, n.established(), 1)
	})
}

func TestASilentDatagramFlowPicksAfresh(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.neighbourPod)
		p := n.request(udp, 1000)
		n.steers(p)
		n.choose(n.pod)
		n.wait(RecentTimeout - 5*time.Second)
		n.steers(p)
		n.wait(RecentTimeout + time.Second)
		n.reaches(p, n.pod)
	})
}

func TestALostNodeKeepsOnlyItsConnections(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.neighbourPod)
		n.steers(n.request(tcp, 1000))
		n.steers(n.request(udp, 1000))
		n.addPod(n.neighbourPod, PodLost)
		n.choose(n.pod)
		n.steers(n.request(tcp, 1000).flagged(ack))
		n.reaches(n.request(udp, 1000), n.pod)

		// This one entered at that node, so nobody has told of it.
		n.set.BeforeLoss = n.table([]netip.Addr{n.neighbourPod})
		n.choose(n.pod)
		n.steers(n.request(tcp, 1001).flagged(ack))
		n.reaches(n.request(tcp, 1002), n.pod)
	})
}

func TestSourceRangesCutFlowsUnderWay(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		n.listen(n.service, udp, 80, 80, 8080, ListenerRestricted)
		n.put(n.Sources, NewSourceKey(serviceID+1, n.second), uint8(1))
		n.put(n.Sources, NewSourceKey(serviceID, n.clients), uint8(1))
		p := n.request(udp, 1000)
		n.reaches(p, n.pod)
		n.dropsFor("source_range", n.LbcIn, p.sentFrom(at(n.secondHost, 1000)))
		n.dropsFor("source_range", n.LbcIn, p.sentFrom(at(n.secondHost, 1000)).wrapped(wrapSteered, n.far, n.self))
		n.in(p.reply().tooBig(n.router, 1300), p.toward(at(n.pod, 8080)).reply().tooBig(n.router, 1300))

		// Neither the pod's packets nor an ICMP error let the client back in.
		n.remove(n.Sources, NewSourceKey(serviceID, n.clients))
		n.out(p.toward(at(n.pod, 8080)).reply(), p.reply())
		n.run(n.LbcIn, p.reply().refusedBy(n.client))
		n.dropsFor("source_range", n.LbcIn, p)
	})
}

func TestAnUnknownConnectionWaitsForANotice(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		n.addPod(n.neighbourPod, 0)
		for _, protocol := range []uint8{tcp, sctp} {
			noticed, orphan := n.request(protocol, 1000).flagged(ack), n.request(protocol, 1001).flagged(ack)
			n.dropsFor("unknown_connection", n.LbcIn, noticed)
			n.dropsFor("unknown_connection", n.LbcIn, orphan)
			n.put(n.FlowNotices, noticed.key(), n.neighbourPod.As16())
			n.steers(noticed)
			n.dropsFor("unknown_connection", n.LbcIn, orphan)
			n.settings.Informed = Now() - uint64(2*time.Minute)
			n.settle()
			n.wait(2 * time.Minute)
			n.dropsFor("unknown_connection", n.LbcIn, orphan)
			n.settings.Informed = Now()
			n.settle()
			n.reaches(orphan, n.pod)
		}
		n.set.Flags = PodSetSole
		n.choose(n.pod)
		n.reaches(n.request(tcp, 1002).flagged(ack), n.pod)
	})
}

func TestAConnectionThatIsKnownToBeElsewhereIsNotReset(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.set.Affinity = uint64(time.Hour)
		n.serve(n.pod)
		n.sender = neighbourMAC // It lacks the notice.
		for port, notice := range map[uint16]func(packet){
			1000: func(p packet) { n.put(n.FlowNotices, p.key(), n.neighbourPod.As16()) },
			1001: func(packet) {
				n.put(n.ClientNotices, ClientKey{Service: serviceID, Client: n.client.As16()}, n.neighbourPod.As16())
			},
		} {
			n.empty(n.ClientNotices)
			n.addPod(n.neighbourPod, PodServing)
			p := n.request(tcp, port).flagged(ack)
			notice(p)
			n.dropsFor("unknown_connection", n.LbcIn, p)
			n.wait(time.Minute)
			n.settings.Informed = Now()
			n.settle()
			n.dropsFor("unknown_connection", n.LbcIn, p)
			n.removePod(n.neighbourPod)
			n.reaches(p, n.pod)
		}
	})
}

func TestANoticeOutranksOnlyGuesses(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		n.addPod(n.neighbourPod, 0)
		guessed, witnessed := n.request(udp, 1000), n.request(tcp, 1000)
		n.reaches(guessed, n.pod)
		for _, p := range []packet{guessed, witnessed} {
			n.put(n.FlowNotices, p.key(), n.neighbourPod.As16())
		}
		n.steers(guessed)
		n.connect(witnessed, n.pod)
		n.settle()
		n.reaches(witnessed.flagged(ack), n.pod)

		// With the Local policy and no pod here, the table is empty.
		n.choose()
		n.steers(guessed)
		n.choose(n.pod)
		n.removePod(n.neighbourPod)
		n.reaches(guessed, n.pod)
	})
}

// The pod's node may have given the connection to another of its pods than the entry meant.
func TestANoticeCountsOnceTheWitnessedPodIsGone(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.neighbourPod)
		p, sibling := n.request(tcp, 1000), n.neighbourPod.Next()
		n.steers(p)
		n.addPod(sibling, 0)
		n.put(n.FlowNotices, p.key(), sibling.As16())
		n.choose(n.pod)
		n.removePod(n.neighbourPod)
		n.steers(p.flagged(ack))
	})
}

func TestAConnectionThatFindsNoRoomIsStillServed(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		for port := range uint16(establishedFlows - 1) {
			must(t, n.Flows.Put(FlowKey{RemotePort: port}, Flow{}))
		}
		p := n.request(tcp, 1000)
		n.connect(p, n.pod)
		equal(n, len(entries[FlowKey, Flow](n, n.Flows)), establishedFlows-1)
		n.choose(n.otherPod)
		n.wait(time.Hour)
		n.reaches(p.flagged(ack), n.pod)
	})
}

func TestASteeredPacketIsNeverSteeredAgain(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.neighbourPod)
		p := n.request(udp, 1000)
		n.steers(p)
		n.dropsFor("hop_limit", n.LbcIn, p.with(func(p *packet) { p.hops = 63 }))
		n.dropsFor("no_endpoint", n.LbcIn, p.wrapped(wrapSteered, n.far, n.self))
		n.sender = neighbourMAC
		n.dropsFor("no_endpoint", n.LbcIn, p)

		n.addPod(n.pod, 0)
		n.set.Local = n.table([]netip.Addr{n.pod})
		n.put(n.PodSets, uint64(setID), n.set)
		strays := n.watchStrays()
		n.reaches(p, n.pod)
		equal(n, strays(), []Stray{{Key: p.key(), Service: serviceID, PodSet: setID, Pod: n.pod.As16()}})
	})
}

func TestAPodOnANodeWithoutTheProgramsIsLeftToTheStack(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.neighbourPod)
		n.remove(n.Nodes, n.neighbour.As16())
		p := n.request(tcp, 1000)
		n.in(p, p)
		n.choose(n.pod)
		n.in(p.flagged(ack), p.flagged(ack))
		n.removePod(n.neighbourPod)
		n.settle()
		n.in(p.flagged(ack), p.flagged(ack))
	})
}

func TestASilentNodeKeepsItsFlowsAndGetsNoNewOnes(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		setSilent := func(silent uint8) {
			node := entries[[16]byte, Node](n, n.Nodes)[n.neighbour.As16()]
			node.Silent = silent
			n.put(n.Nodes, n.neighbour.As16(), node)
			n.settle()
		}
		n.serve(n.neighbourPod)
		for _, protocol := range []uint8{tcp, udp} {
			before, during := n.request(protocol, 1000), n.request(protocol, 1001)
			n.steers(before)
			setSilent(1)
			n.steers(before.flagged(ack))
			n.in(during, during)
			setSilent(0)
			n.in(during.flagged(ack), during.flagged(ack))
			n.steers(n.request(protocol, 1002))
		}

		n.set.Affinity = uint64(time.Hour)
		n.choose(n.neighbourPod)
		n.steers(n.request(udp, 1003))
		setSilent(1)
		n.steers(n.request(udp, 1004))
	})
}

func TestAnEndedAssociationGivesUpItsPlace(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.serve(n.pod)
		for _, chunk := range []byte{sctpAbort, sctpShutdownComplete} {
			p := n.request(sctp, 1000)
			n.connect(p, n.pod)
			equal(n, n.established(), 1)
			p.payload = []byte{chunk, 0, 0, 4}
			n.reaches(p.flagged(ack), n.pod)
			equal(n, n.established(), 0)
		}
	})
}

func TestAClientKeepsItsPodWhileThatServes(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.set.Affinity = uint64(30 * time.Minute)
		n.serve(n.pod)
		n.connect(n.request(tcp, 1000), n.pod)
		n.choose(n.otherPod)
		must(t, n.RecentClients.Delete(ClientKey{Service: serviceID, Client: n.client.As16()})) // as a flood would
		n.reaches(n.request(udp, 1001), n.pod)

		n.addPod(n.pod, 0)
		n.reaches(n.request(udp, 1002), n.otherPod)
		n.choose(n.pod)
		n.reaches(n.request(udp, 1003), n.otherPod)
		n.wait(31 * time.Minute)
		n.reaches(n.request(udp, 1004), n.pod)

		n.addPod(n.neighbourPod, PodServing)
		n.put(n.ClientNotices, ClientKey{Service: serviceID, Client: n.client.As16()}, n.neighbourPod.As16())
		n.steers(n.request(tcp, 1005))
	})
}

func TestAProbeLeavesItsClientAsItWas(t *testing.T) {
	inBothFamilies(t, func(n *node) {
		n.set.Affinity = uint64(30 * time.Minute)
		n.serve(n.pod)
		n.connect(n.request(udp, dataplane.ProbePorts.First), n.pod)
		n.connect(n.request(udp, dataplane.ProbePorts.Last), n.pod)
		n.choose(n.otherPod)
		n.reaches(n.request(udp, 1000), n.otherPod)
		n.choose(n.pod)
		n.reaches(n.request(tcp, dataplane.ProbePorts.First), n.otherPod)
	})
}
