package programs

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// view is an IP packet as the model understands it. Its slices are parts of the frame.
type view struct {
	header, source, destination, segment []byte
	sourcePort, destinationPort          []byte // nil where there is none
	protocol                             uint8
	id                                   uint32
	fragment, later                      bool
	quote                                *view
}

func (v *view) ipv6() bool   { return len(v.source) == 16 }
func (v *view) isICMP() bool { return v.protocol == pick[uint8](v.ipv6(), unix.IPPROTO_ICMPV6, ping) }

func address(b []byte) netip.Addr {
	ip, _ := netip.AddrFromSlice(b)
	return ip
}

func endpoint(ip, port []byte) netip.AddrPort {
	return at(address(ip), be.Uint16(append(slices.Clone(port), 0, 0)))
}

// readIP takes the headers off. The length that a quoted packet claims does not count.
func readIP(b []byte, ipv6, quoted bool) (v view, ok bool) {
	if len(b) < pick(ipv6, 40, 20) || b[0]>>4 != pick[byte](ipv6, 6, 4) {
		return v, false
	}
	length, size := int(be.Uint16(b[2:])), int(b[0]&15)*4
	v = view{source: b[12:16], destination: b[16:20], protocol: b[9], id: uint32(be.Uint16(b[4:]))}
	v.fragment, v.later = be.Uint16(b[6:])&0x3fff != 0, be.Uint16(b[6:])&0x1fff != 0
	if ipv6 {
		length, size = pick(be.Uint16(b[4:]) == 0, 0, 40+int(be.Uint16(b[4:]))), 40
		v = view{source: b[8:24], destination: b[24:40], protocol: b[6]}
		extensions := []uint8{unix.IPPROTO_HOPOPTS, unix.IPPROTO_DSTOPTS, unix.IPPROTO_FRAGMENT, unix.IPPROTO_ROUTING}
		for count := 0; slices.Contains(extensions, v.protocol) && !v.later; count++ {
			if count == 3 || v.protocol == unix.IPPROTO_ROUTING || len(b) < size+8 {
				return v, false
			}
			extension := b[size:]
			if v.protocol == unix.IPPROTO_FRAGMENT {
				v.fragment, v.later, v.id = true, be.Uint16(extension[2:])>>3 != 0, be.Uint32(extension[4:])
			} else {
				size += int(extension[1]) * 8
			}
			v.protocol, size = extension[0], size+8
		}
	}
	length = pick(quoted, len(b), length)
	if size < 20 || size > length || length > len(b) || address(v.source).Is4In6() || address(v.destination).Is4In6() {
		return v, false
	}
	v.header, v.segment = b[:size], b[size:length]
	return v, true
}

func read(b []byte, ipv6, quoted bool) (v view, ok bool) {
	if v, ok = readIP(b, ipv6, quoted); !ok || v.later {
		return v, ok && !quoted
	}
	least, hasPorts := map[uint8]int{tcp: 20, udp: 8, sctp: 12}[v.protocol]
	if len(v.segment) < pick(quoted || v.isICMP(), 8, least) {
		return v, false
	}
	switch {
	case hasPorts:
		v.sourcePort, v.destinationPort = v.segment[:2], v.segment[2:4]
	case !v.isICMP():
	case v.segment[0] == pick[byte](ipv6, 128, 8):
		v.sourcePort = v.segment[4:6]
	case v.segment[0] == pick[byte](ipv6, 129, 0):
		v.destinationPort = v.segment[4:6]
	case quoted || v.fragment || !slices.Contains(pick(ipv6, []byte{1, 2, 3, 4}, []byte{3, 11, 12}), v.segment[0]):
		return v, false
	default:
		quote, ok := read(v.segment[8:], ipv6, true)
		v.quote = &quote
		return v, ok && bytes.Equal(quote.source, v.destination)
	}
	return v, true
}

// checksum is the field of an Internet checksum, and what it covers.
type checksum struct {
	field   []byte
	covered [][]byte
	udp     bool
}

// checksums lists the innermost first.
func (v *view) checksums() (all []checksum) {
	if v.quote != nil {
		all = v.quote.checksums()
	}
	if !v.ipv6() {
		all = append(all, checksum{field: v.header[10:12], covered: [][]byte{v.header}})
	}
	offset := pick(v.isICMP(), 2, map[uint8]int{tcp: 16, udp: 6}[v.protocol])
	if offset == 0 || v.later || len(v.segment) < offset+2 || v.protocol == udp && be.Uint16(v.segment[offset:]) == 0 {
		return all
	}
	covered := pick(v.protocol == ping, [][]byte{v.segment}, [][]byte{v.source, v.destination, v.segment})
	return append(all, checksum{v.segment[offset : offset+2], covered, v.protocol == udp})
}

// edit changes a packet and leaves each checksum as right, or as wrong, as it was.
func (v *view) edit(change func()) {
	checksums, before := v.checksums(), []uint16{}
	for _, c := range checksums {
		before = append(before, sum(c.covered...))
	}
	hasCRC := v.protocol == sctp && !v.later && be.Uint32(v.segment[8:]) != 0
	flipCRC := func() {
		if hasCRC {
			binary.LittleEndian.PutUint32(v.segment[8:], binary.LittleEndian.Uint32(v.segment[8:])^sctpChecksum(v.segment))
		}
	}
	flipCRC()
	change()
	flipCRC()
	for i, c := range checksums {
		if after := sum(c.covered...); after != before[i] {
			amended := ^sum(be.AppendUint16(be.AppendUint16(be.AppendUint16(nil, ^be.Uint16(c.field)), ^before[i]), after))
			be.PutUint16(c.field, pick(c.udp && amended == 0, 0xffff, amended))
		}
	}
}

// model is a node with two addresses. All of the first leads to a local pod, and its port 80 to that pod's 8080.
// All of the second leads to a neighbour's pod.
type model struct {
	hosts
	flows     map[flowName]flowState
	fragments map[fragmentName]bool // whether the first was taken
}

type flowName struct {
	protocol    uint8
	remote, pod netip.AddrPort
}

type flowState struct{ foreign bool }

type fragmentName struct {
	protocol            uint8
	source, destination netip.Addr
	id                  uint32
}

// ends gives the ports of a packet's flow in the packet's direction, and the packet that has them.
func (v *view) ends() (from, to netip.AddrPort, of *view) {
	if q := v.quote; q != nil {
		return endpoint(q.destination, q.destinationPort), endpoint(q.source, q.sourcePort), q
	}
	return endpoint(v.source, v.sourcePort), endpoint(v.destination, v.destinationPort), v
}

func (v *view) fragmentName() fragmentName {
	return fragmentName{pick(v.ipv6(), 0, v.protocol), address(v.source), address(v.destination), v.id}
}

func (v *view) tcpFlags() byte {
	if v.protocol == sctp && len(v.segment) >= 16 && (v.segment[12] == sctpAbort || v.segment[12] == sctpShutdownComplete) {
		return rst
	}
	if v.protocol != tcp {
		return 0
	}
	return v.segment[13] & (syn | ack | rst | fin)
}

func (v *view) hasPorts() bool { return v.sourcePort != nil && v.destinationPort != nil }

func set(ip, port []byte, to netip.AddrPort) {
	copy(ip, to.Addr().AsSlice())
	copy(port, be.AppendUint16(nil, to.Port()))
}

// unwrap gives the verdict on a packet that is not for a Service, or the frame that it holds.
func (m *model) unwrap(frame []byte, v view) (verdict int32, inner []byte) {
	start := ethernetSize + len(v.header) + 8
	if v.protocol != udp || v.fragment || be.Uint16(v.destinationPort) != tunnelPort || address(v.destination) != m.self ||
		len(frame) < start+20 || string(frame[start:start+3]) != "lbc" {
		return passed, nil
	}
	if !slices.Contains([]netip.Addr{m.self, m.neighbour, m.far}, address(v.source)) || len(v.header) != pick(v.ipv6(), 40, 20) {
		return dropped, nil
	}
	// The test's node has no route by which to send on a reply.
	inner = slices.Concat(frame[:ethernetSize], frame[start+4:])
	if v, ok := read(inner[ethernetSize:], v.ipv6(), false); !ok || frame[start+3] != wrapSteered ||
		!slices.Contains([]netip.Addr{m.service, m.secondService}, address(v.destination)) {
		return dropped, nil
	}
	return 0, inner
}

// in gives what lbc_in makes of a frame, which it changes.
func (m *model) in(frame []byte, steered bool) (verdict int32, after []byte) {
	v, ok := read(frame[ethernetSize:], m.self.Is6(), false)
	if !ok {
		return passed, frame
	}
	local := address(v.destination) == m.service
	if !local && address(v.destination) != m.secondService {
		verdict, inner := m.unwrap(frame, v)
		if inner == nil {
			return verdict, frame
		}
		return m.in(inner, true)
	}
	from, to, of := v.ends()
	pod := at(m.pod, pick(to.Port() == 80 && of.hasPorts(), 8080, to.Port()))
	name := flowName{of.protocol, from, pod}
	state, known := m.flows[name]
	taken, led := m.fragments[v.fragmentName()]
	echo := v.isICMP() && v.sourcePort != nil
	if v.fragment && !v.later {
		m.fragments[v.fragmentName()] = !echo && (local || !steered)
	}
	switch {
	case v.later && !led:
		return stolen, frame
	case v.later && !taken, echo, local && v.quote != nil && (!known || state.foreign):
		return passed, frame
	case !local && steered:
		return dropped, nil
	}
	if !local {
		hopLimit := &v.header[pick(v.ipv6(), 7, 8)]
		if *hopLimit <= 1 {
			return dropped, nil
		}
		v.edit(func() { *hopLimit-- })
		return redirected, frame
	}
	if !v.later && v.quote == nil {
		m.flows[name] = flowState{}
	}
	if v.protocol == sctp && v.fragment && !v.later && pod.Port() != to.Port() {
		return dropped, nil
	}
	v.edit(func() {
		set(v.destination, v.destinationPort, pod)
		if q := v.quote; q != nil {
			set(q.source, q.sourcePort, pod)
		}
	})
	return passed, frame
}

// out gives what lbc_out makes of a frame, which it changes.
func (m *model) out(frame []byte) (verdict int32, after []byte) {
	v, ok := read(frame[ethernetSize:], m.self.Is6(), false)
	if !ok {
		return passed, frame
	}
	from, to, of := v.ends()
	if from.Addr() != m.pod || v.later && !m.fragments[v.fragmentName()] {
		return passed, frame
	}
	name := flowName{of.protocol, to, from}
	if state, known := m.flows[name]; !v.later && (!known || state.foreign) {
		switch {
		case state.foreign && v.tcpFlags() != syn:
			return passed, frame
		case v.quote != nil, v.isICMP() && v.sourcePort == nil, to.Addr() == m.service, to.Addr() == m.secondService:
			return passed, frame
		case v.tcpFlags()&(syn|ack) == syn|ack:
			m.flows[name] = flowState{foreign: true}
			return passed, frame
		case v.tcpFlags()&rst == 0:
			m.flows[name] = flowState{}
		}
	}
	if v.fragment {
		m.fragments[v.fragmentName()] = true
	}
	service := at(m.service, pick(from.Port() == 8080 && of.hasPorts(), 80, from.Port()))
	if v.protocol == sctp && v.fragment && !v.later && service.Port() != from.Port() {
		return dropped, nil
	}
	v.edit(func() {
		set(v.source, v.sourcePort, service)
		if q := v.quote; q != nil {
			set(q.destination, q.destinationPort, service)
		}
	})
	return passed, frame
}
