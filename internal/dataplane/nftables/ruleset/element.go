package ruleset

import (
	"cmp"
	"encoding/binary"
	"net/netip"

	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Element is one entry of a set or map. Equal Elements are the same entry.
type Element struct {
	// data is the key, then the key's end in an interval set, then the value, as the kernel has them.
	data   string
	set    set
	family family
}

// Form is how the ports of a listener or an identity are kept. A packet meets them in this order, and then ports.All.
type Form uint8

// The forms.
const (
	OnePort Form = iota
	// SharedRange is for one range of each address and protocol. It points to a span, which all
	// addresses with the same ports share.
	SharedRange
	// Blocks is for further ranges.
	Blocks
)

// Address makes the rules look at packets for addr, and counts it as inside the cluster.
func Address(addr netip.Addr) Element { return build(addresses, addr).addr(addr).done() }

// PoolAddress makes addr answer ping and refuse what no listener takes.
func PoolAddress(addr netip.Addr) Element { return build(poolAddresses, addr).addr(addr).done() }

// Virtual says that addr is on the node only if a proxy in IPVS mode has put it there. The kernel
// is then kept from answering for it, by ARP or on the host's ports.
func Virtual(addr netip.Addr) []Element {
	inIP := build(virtual, addr).addr(addr).done()
	if addr.Is6() {
		return []Element{inIP} // NDP answers only for the addresses of the link that was asked.
	}
	return []Element{inIP, {data: inIP.data, set: virtual, family: arp}}
}

// Listener leads traffic for addr to a pod set.
func Listener(addr netip.Addr, span ports.Span, form Form, id PodSet) []Element {
	return match(listeners, addr, span, form, id)
}

// Proxied is a listener of the cluster's own proxy. Its packets are left alone, and dropped
// only if they would leave the node as they came. They are counted under the Service's number.
func Proxied(addr netip.Addr, protocol ports.Protocol, port uint16, service PodSet) []Element {
	key := func(s set) builder { return build(s, addr).addr(addr).protocol(protocol).port(port) }
	return []Element{key(proxied).done(), key(proxiedServices).number(uint32(service)).done()}
}

// SharedPod says that pod is behind several Services on addr in one protocol, so that their packets are counted by listener.
func SharedPod(addr, pod netip.Addr, protocol ports.Protocol) Element {
	return build(sharedPods, addr).addr(addr).addr(pod).protocol(protocol).done()
}

// SharedAddress is SharedPod for all pods.
func SharedAddress(addr netip.Addr) Element { return build(sharedAddresses, addr).addr(addr).done() }

// SharedDirectPod has the flows to a local pod of several direct Services counted by their port.
func SharedDirectPod(pod netip.Addr) Element { return build(sharedDirectPods, pod).addr(pod).done() }

// Probe leads a cloud's health checks, TCP to a port of addr, to the node itself. The ranges of
// one address and port must not overlap.
func Probe(addr netip.Addr, port uint16, from netipx.IPRange) Element {
	return build(probes, addr).addr(addr).port(port).addr(from.From()).addr(addr).port(port).addr(from.To()).done()
}

// SourceList names a list of the clients that may connect. One that has no Sources admits nobody.
type SourceList uint32

// Nobody is added to the number of a SourceList, to name one that stays empty.
const Nobody SourceList = 1 << 31

// Restricted drops the clients of a pod set on addr, but for those on a list.
func Restricted(addr netip.Addr, id PodSet, list SourceList) Element {
	return build(restricted, addr).addr(addr).number(uint32(id)).number(uint32(list)).done()
}

// RestrictedAddress has the sources of new flows to addr checked early.
func RestrictedAddress(addr netip.Addr) Element {
	return build(restrictedAddresses, addr).addr(addr).done()
}

// Sources puts clients on a list. The prefixes of one list must not overlap.
func Sources(list SourceList, clients netip.Prefix) (out []Element) {
	for block := range addressBlocks(clients) {
		out = append(out, build(sources, block.From()).number(uint32(list)).addr(block.From()).addr(block.To()).done())
	}
	return out
}

// InsidePodSet replaces a pod set on addr with another, for clients inside the cluster.
func InsidePodSet(addr netip.Addr, id, replacement PodSet) []Element {
	return []Element{
		build(hasInsidePodSet, addr).addr(addr).number(uint32(id)).done(),
		build(insidePodSets, addr).addr(addr).number(uint32(id)).number(uint32(replacement)).done(),
	}
}

// Member lets pod keep the clients that it has.
func Member(id PodSet, pod netip.Addr) Element {
	return build(members, pod).number(uint32(id)).addr(pod).done()
}

// Near says that pod is on this node, so that its replies pass here without a masquerade.
func Near(id PodSet, pod netip.Addr) Element {
	return build(near, pod).number(uint32(id)).addr(pod).done()
}

// Spread makes the rules pick a bucket at random for a pod set's new flows. The pod only gives the family.
func Spread(id PodSet, pod netip.Addr) Element { return build(spread, pod).number(uint32(id)).done() }

// Bucket gives pod the new clients that fall into one bucket.
func Bucket(id PodSet, number int, pod netip.Addr) Element {
	b := build(buckets, pod).number(uint32(id)).number(uint32(number))
	b.data = append(b.data, make([]byte, pod.BitLen()/8-4)...) // See pickFromBucket.
	return b.addr(pod).done()
}

// Serving says that a pod set has a Default. The pod only gives the family.
func Serving(id PodSet, pod netip.Addr) Element { return build(serving, pod).number(uint32(id)).done() }

// Default gives pod the buckets that are not listed.
func Default(id PodSet, pod netip.Addr) Element {
	return build(defaults, pod).number(uint32(id)).addr(pod).done()
}

// Shifting makes the rules look for a pod set's Targets and source ports of one protocol.
func Shifting(service netip.Addr, id PodSet, protocol ports.Protocol) Element {
	return build(shifting, service).number(uint32(id)).protocol(protocol).done()
}

// Target changes a port for all pods of a pod set. The service address only gives the family.
func Target(service netip.Addr, id PodSet, protocol ports.Protocol, port, podPort uint16) Element {
	return build(targets, service).number(uint32(id)).protocol(protocol).port(port).port(podPort).done()
}

// PodTarget changes a port for one pod. It counts only where there is a Target too.
func PodTarget(id PodSet, pod netip.Addr, protocol ports.Protocol, port, podPort uint16) Element {
	return build(podTargets, pod).number(uint32(id)).addr(pod).protocol(protocol).port(port).port(podPort).done()
}

// Identified lets the rules rewrite the source of pod's new flows.
func Identified(pod netip.Addr) Element { return build(identified, pod).addr(pod).done() }

// Identity says that some of a pod's ports stand behind a pod set's listeners.
func Identity(pod netip.Addr, span ports.Span, form Form, id PodSet) []Element {
	return match(identities, pod, span, form, id)
}

// RangeSourcePort is the outside number of a port of a shifted range, for all pods of a pod set.
func RangeSourcePort(service netip.Addr, id PodSet, protocol ports.Protocol, podPort, port uint16) Element {
	return build(rangeSourcePorts, service).number(uint32(id)).protocol(protocol).port(podPort).port(port).done()
}

// SourcePort is the outside number of one pod's port. It goes before a RangeSourcePort.
func SourcePort(pod netip.Addr, protocol ports.Protocol, podPort, port uint16) Element {
	return build(sourcePorts, pod).addr(pod).protocol(protocol).port(podPort).port(port).done()
}

// SourceAddress is the outside address of a pod's ports in a pod set.
func SourceAddress(pod netip.Addr, id PodSet, service netip.Addr) Element {
	return build(sourceAddresses, pod).addr(pod).number(uint32(id)).addr(service).done()
}

// Slice says that some UDP ports of a Service address lead to this local pod alone, unchanged.
func Slice(service, pod netip.Addr, r ports.Range) (out []Element) {
	for block := range cluster.PortBlocks(r) {
		out = append(out, build(ownSlices, pod).addr(service).addr(pod).port(block.First).port(block.Last).done())
	}
	return out
}

// LocalPod is the address of a Pod on this node.
func LocalPod(pod netip.Addr) Element { return build(localPods, pod).addr(pod).done() }

// Self is the node's own address, which answers pings and probes for the pool addresses of its family.
func Self(addr netip.Addr) (out []Element) {
	for _, protocol := range []uint8{familyOf(addr).icmp(), unix.IPPROTO_TCP} {
		b := build(self, addr)
		b.data = append(b.data, protocol) // The key is not a concatenation, so it has no padding.
		out = append(out, b.addr(addr).done())
	}
	return out
}

func (f family) icmp() uint8 { return choose[uint8](f, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6) }

// match builds the elements of a listener or an identity.
func match(maps portMaps, addr netip.Addr, m ports.Span, form Form, id PodSet) []Element {
	in := func(s set) builder { return build(s, addr).addr(addr) }
	switch {
	case m.Protocol == ports.All:
		return []Element{in(maps.whole).number(uint32(id)).done()}
	case form == OnePort:
		return []Element{in(maps.ports).protocol(m.Protocol).port(m.First).number(uint32(id)).done()}
	case form == Blocks:
		out := []Element{in(maps.hasBlocks).protocol(m.Protocol).done()}
		for block := range cluster.PortBlocks(m.Range) {
			key := build(maps.blocks, addr).port(middleOf(block)).addr(addr).protocol(m.Protocol)
			if block.Len() == 1 {
				key = in(maps.edges).protocol(m.Protocol).port(block.First)
			}
			out = append(out, key.number(uint32(id)).done())
		}
		return out
	}
	name := uint32(m.First)<<16 | uint32(m.Last)
	return []Element{
		in(maps.spans).protocol(m.Protocol).number(name).done(),
		in(maps.spanPodSets).protocol(m.Protocol).number(uint32(id)).done(),
		build(spans, addr).number(name).port(m.First).number(name).port(m.Last).done(),
	}
}

// Shared reports whether other addresses may need the same element.
func (e Element) Shared() bool { return e.set == spans }

// AsListener takes apart an Element that Listener made.
func (e Element) AsListener() (netip.Addr, ports.Span, bool) { return e.asMatch(listeners) }

// AsIdentity takes apart an Element that Identity or Egress made.
func (e Element) AsIdentity() (netip.Addr, ports.Span, bool) {
	if e.set == egressPods {
		pod, _ := netip.AddrFromSlice([]byte(e.data))
		return pod, ports.Span{Protocol: ports.All}, true
	}
	return e.asMatch(identities)
}

// AsPoolAddress takes apart an Element that PoolAddress made.
func (e Element) AsPoolAddress() (netip.Addr, bool) {
	if e.set != poolAddresses {
		return netip.Addr{}, false
	}
	return netip.AddrFromSlice([]byte(e.data))
}

func (e Element) asMatch(maps portMaps) (netip.Addr, ports.Span, bool) {
	data, size := []byte(e.data), choose(e.family, 4, 16)
	var span ports.Span
	switch e.set {
	case maps.whole:
		span.Protocol = ports.All
	case maps.blocks:
		span.Range, data = blockAround(binary.BigEndian.Uint16(data)), data[4:]
	case maps.ports, maps.edges:
		span.First, span.Last = binary.BigEndian.Uint16(data[size+4:]), binary.BigEndian.Uint16(data[size+4:])
	case maps.spans:
		name := binary.NativeEndian.Uint32(data[size+4:])
		span.First, span.Last = uint16(name>>16), uint16(name)
	default:
		return netip.Addr{}, span, false
	}
	addr, _ := netip.AddrFromSlice(data[:size])
	span.Protocol = cmp.Or(span.Protocol, dataplane.ProtocolOf(data[size]))
	return addr, span, true
}

type builder struct {
	data   []byte
	set    set
	family family
}

func build(s set, of netip.Addr) builder {
	return builder{data: make([]byte, 0, 80), set: s, family: familyOf(of)}
}

func familyOf(addr netip.Addr) family {
	if addr.Is6() {
		return ipv6
	}
	return ipv4
}

func (b builder) addr(addr netip.Addr) builder {
	bytes := addr.As16()
	b.data = append(b.data, bytes[choose(b.family, 12, 0):]...)
	return b
}

func (b builder) protocol(protocol ports.Protocol) builder {
	b.data = append(b.data, dataplane.ProtocolNumber(protocol), 0, 0, 0)
	return b
}

func (b builder) port(port uint16) builder {
	b.data = append(b.data, byte(port>>8), byte(port), 0, 0)
	return b
}

func (b builder) number(n uint32) builder {
	b.data = binary.NativeEndian.AppendUint32(b.data, n)
	return b
}

func (b builder) done() Element {
	if layouts[b.set].value == port {
		b.data = b.data[:len(b.data)-2] // Only keys are padded.
	}
	return Element{data: string(b.data), set: b.set, family: b.family}
}
