package ruleset

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// A counter is an element that the first packet of its kind adds to a set. So it costs nothing for a
// Service without traffic, and no change of a Service has to wait for it.

// Tally is a kind of packet that is counted.
type Tally uint8

// The tallies, in the order in which they are read.
const (
	// Inbound is both directions of the flows that clients begin, and Outbound of those that pods begin.
	Inbound Tally = iota
	Outbound
	// Refusals are among Inbound's replies. They are read later, so that none passes for an answer.
	Refusals
	// Repeats are Inbound's SYNs on flows that have had a reply, and the ICMP errors about such replies.
	Repeats
	// Begun are the first packets of Inbound flows, and Passed those that got through the node's other rules.
	Begun
	Passed
	// DirectBegun and DirectPassed are the same, mostly by pod alone, for flows that were translated before netfilter.
	DirectBegun
	DirectPassed
	// Denied are by SourceList. Unserved found no pod, and Unproxied were let pass by the cluster's proxy.
	Denied
	Unserved
	Unproxied
)

// maxCounters bounds the counters of one set, and packets beyond it pass uncounted. Those beyond maxByPort are only counted slowly.
const maxCounters, maxByPort = 1 << 17, 1 << 14

// MaxActive bounds the Active counters of one family.
const MaxActive = 1 << 14

// activeCounters take over the later Inbound packets from the counters by address, once the speaker has seen those move.
var activeCounters = define(layout{name: "count-inbound-active", key: key{address, address, protocol, direction}, learned: MaxActive, counts: true, fixed: true})

// Active gives the quicker counter that can take over from this one, if there is such. It may be this one itself.
func (c Counter) Active() (Element, bool) {
	e := c.Element
	e.set = activeCounters
	return e, c.Element.set == activeCounters || c.Element.set == tallies[Inbound].byAddress
}

// countersByPort spares the later Inbound packets of Services that share both address and pod the search for their listener.
var countersByPort = define(layout{name: "count-inbound-ports", key: key{address, address, protocol, port, direction}, learned: maxByPort, counts: true})

func (w way) portKey() []field {
	return []field{w.service.addr, w.pod, w.service.protocol, w.service.port, ctDirection}
}

// tallySets has a tally's counters. Mostly the address and the pod tell the Service, and a packet is counted
// with one lookup in byAddress. Else its listener has to be found first.
type tallySets struct{ byAddress, byPodSet, byPod set }

var tallies, tallyOf = func() (all [Unproxied + 1]tallySets, of map[set]Tally) {
	of = map[set]Tally{activeCounters: Inbound, countersByPort: Inbound}
	for i, name := range []string{"inbound", "outbound", "refusals", "repeats", "begun", "passed", "direct-begun", "direct-passed", "denied", "unserved", "unproxied"} {
		counters := func(suffix string, columns ...column) set {
			s := define(layout{name: "count-" + name + suffix, key: columns, learned: maxCounters, counts: true})
			of[s] = Tally(i)
			return s
		}
		switch t := Tally(i); {
		case t < DirectBegun:
			all[t].byAddress, all[t].byPodSet = counters("", address, address, protocol, direction), counters("-shared", podSet, address, protocol, direction)
		case t < Denied:
			all[t].byPod, all[t].byPodSet = counters("", address), counters("-shared", podSet)
		default:
			all[t].byPodSet = counters("", podSet)
		}
	}
	return all, of
}()

func (s set) count(key ...field) clause {
	return append(concatenate(key), &expr.Dynset{
		SetName: layouts[s].name, Operation: unix.NFT_DYNSET_OP_ADD, SrcRegKey: keyRegister, Exprs: []expr.Any{&expr.Counter{}},
	})
}

func countPodSet(t Tally) clause { return tallies[t].byPodSet.count(currentPodSet) }

// countDirect counts a first packet from outside to a local pod.
func (p *program) countDirect(t Tally) clause {
	pod, byPod := p.destination.addr, tallies[t].byPod
	return slices.Concat(identified.has(pod), inside.lacks(p.source.addr), jump(p.chain(layouts[byPod].name, func(c *chain) {
		c.rule(byPod.has(pod), back)
		c.rule(leaveIfRestored)
		c.rule(sharedDirectPods.lacks(pod), byPod.count(pod), back)
		c.rule(p.find("find-identity-destination", identities, p.destination))
		c.rule(podSetIs(Direct), countPodSet(t))
		c.rule(clearPodSet)
	})))
}

// counted passes if the packet has a counter by its address, and counts it there.
func (p *program) counted(t Tally, w way) clause {
	return tallies[t].byAddress.has(w.service.addr, w.pod, w.service.protocol, ctDirection)
}

// countedAsActive is counted for the activeCounters. It takes the protocol from the IP header, which the kernel
// reads without a call, and so leaves out ICMP: an error's flow has another protocol.
func (p *program) countedAsActive() clause {
	w, protocol := p.inbound, payload(expr.PayloadBaseNetworkHeader, choose[uint32](p.family, 9, 6), 1, checksum{})
	return append(protocol.isNot(p.icmp()), activeCounters.has(w.service.addr, w.pod, protocol, ctDirection)...)
}

// count counts a packet of a flow, if that is a Service's.
func (p *program) count(t Tally, w way) clause {
	sets := tallies[t]
	return jump(p.chain(layouts[sets.byAddress].name, func(c *chain) {
		c.rule(p.counted(t, w), back)
		c.rule(leaveIfRestored)
		c.rule(p.find("find-listener-"+w.name, listeners, w.service))
		w.service.byPort(c, noPodSet, currentPodSet.becomes(proxiedServices.at(w.service.addr, w.service.protocol, w.service.port)))
		c.rule(noPodSet, back)
		var isOurs clause
		if t == Outbound { // On a node's address, what the CNI masquerades would have the same key.
			isOurs = poolAddresses.has(w.service.addr)
		}
		c.rule(isOurs, sharedAddresses.lacks(w.service.addr), sharedPods.lacks(w.service.addr, w.pod, w.service.protocol),
			clearPodSet, sets.byAddress.count(w.service.addr, w.pod, w.service.protocol, ctDirection), back)
		if t == Inbound {
			w.service.byPort(c, isLaterInbound, countersByPort.count(w.portKey()...), clearPodSet, back)
		}
		c.rule(sets.byPodSet.count(currentPodSet, w.pod, w.service.protocol, ctDirection))
		c.rule(clearPodSet)
	}))
}

// countFailures adds the rules that count a pod's resets, the errors that say it is unreachable, and the signs that a client missed its answer.
func (p *program) countFailures(c *chain, w way) {
	const fragmentationNeeded = 4
	isReply := ctDirection.is(byte(expr.CtDirReply))
	c.rule(l4protocol.is(unix.IPPROTO_TCP), tcpFlags.masked(syn|rst).isNot(0), jump(p.chain("syn-or-reset", func(c *chain) {
		c.rule(l4protocol.is(unix.IPPROTO_TCP), tcpFlags.masked(rst).is(rst), isReply, p.count(Refusals, w))
		c.rule(l4protocol.is(unix.IPPROTO_TCP), tcpFlags.masked(syn|ack|rst).is(syn), ctStatus.hasAny(statusSeenReply), p.count(Repeats, w))
	})))
	unreachable := choose(p.family, append(icmpType.is(3), transport(1, 1, checksum{}).isNot(fragmentationNeeded)...), icmpType.is(1))
	c.rule(l4protocol.is(p.icmp()), jump(p.chain("icmp-error", func(c *chain) {
		c.rule(l4protocol.is(p.icmp()), unreachable, isReply, p.count(Refusals, w))
		c.rule(ctDirection.is(byte(expr.CtDirOriginal)), w.service.protocol.is(unix.IPPROTO_TCP), p.count(Repeats, w))
	})))
}

// Counter is what one element has counted. Its key has only some of these fields.
type Counter struct {
	Element Element
	Tally   Tally
	// Address is a Service's.
	Address, Pod   netip.Addr
	PodSet         PodSet
	Protocol       uint8
	Port           uint16
	Reply          bool
	Packets, Bytes uint64
}

// Counters reads them all. It may have a goroutine of its own. A read can miss or repeat one while others are added.
func (k *Kernel) Counters(each func(Counter)) error {
	for _, s := range slices.Sorted(maps.Keys(tallyOf)) {
		for _, f := range []family{ipv4, ipv6} {
			err := dumpElements(k.counters, f, s, func(e Element, attributes []byte) {
				counter, figures := e.asCounter(), nlsock.Attribute(nlsock.Attribute(attributes, unix.NFTA_SET_ELEM_EXPR), unix.NFTA_EXPR_DATA)
				packets, bytes := nlsock.Attribute(figures, unix.NFTA_COUNTER_PACKETS), nlsock.Attribute(figures, unix.NFTA_COUNTER_BYTES)
				if len(packets) == 8 && len(bytes) == 8 {
					counter.Packets, counter.Bytes = binary.BigEndian.Uint64(packets), binary.BigEndian.Uint64(bytes)
					each(counter)
				}
			})
			if err != nil {
				return fmt.Errorf("reading the nftables counters: %w", err)
			}
		}
	}
	return nil
}

func (e Element) asCounter() Counter {
	c, data := Counter{Element: e, Tally: tallyOf[e.set]}, []byte(e.data)
	for _, column := range layouts[e.set].key {
		size := max(4, int(e.family.datatype(column).Bytes))
		switch column {
		case address:
			c.Address = c.Pod
			c.Pod, _ = netip.AddrFromSlice(data[:size])
		case podSet:
			c.PodSet = PodSet(binary.NativeEndian.Uint32(data))
		case protocol:
			c.Protocol = data[0]
		case port:
			c.Port = binary.BigEndian.Uint16(data)
		case direction:
			c.Reply = data[0] == byte(expr.CtDirReply)
		}
		data = data[size:]
	}
	return c
}
