package programs

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	tcp  = unix.IPPROTO_TCP
	udp  = unix.IPPROTO_UDP
	sctp = unix.IPPROTO_SCTP
	gre  = unix.IPPROTO_GRE
	ping = unix.IPPROTO_ICMP // in either family
)

const (
	fin = 0x01
	syn = 0x02
	rst = 0x04
	ack = 0x10
)

const sctpAbort, sctpShutdownComplete = 6, 14

const ethernetSize = 14

var be = binary.BigEndian

// packet is built from scratch each time, checksums included, so that a test can say what it expects byte for byte.
type packet struct {
	protocol uint8
	from, to netip.AddrPort // A ping's ID is the port of the host that asks, and the other is 0.
	flags    uint8          // TCP's. With syn, SCTP has no verification tag.
	sequence uint32
	mss      uint16
	payload  []byte
	hops     uint8 // taken off a hop limit of 64
	id       uint16

	options     bool // IPv4 options, or an IPv6 extension header
	mayFragment bool
	noChecksum  bool
	offloaded   bool // The checksum is left for the hardware.

	// An ICMP error has a quote, of which it keeps so many bytes. It is "too big" with an MTU, else "port unreachable".
	quote  *packet
	quoted int
	mtu    int

	// A fragment has these bytes of the transport header and the payload.
	first, end int
}

func (p packet) ipv6() bool { return p.from.Addr().Is6() }

func (p packet) with(change func(*packet)) packet {
	change(&p)
	return p
}

func (p packet) toward(to netip.AddrPort) packet     { p.to = to; return p }
func (p packet) sentFrom(from netip.AddrPort) packet { p.from = from; return p }
func (p packet) flagged(flags uint8) packet          { p.flags = flags; return p }
func (p packet) hop() packet                         { p.hops++; return p }
func (p packet) fragment(first, end int) packet {
	p.first, p.end, p.mayFragment = first, end, true
	return p
}

func (p packet) reply() packet {
	p.from, p.to, p.flags = p.to, p.from, p.flags|ack
	return p
}

// sized pads the payload so that the IP packet has a length.
func (p packet) sized(length int) packet {
	p.payload = nil
	p.payload = make([]byte, length-len(p.bytes()))
	for i := range p.payload {
		p.payload[i] = byte(i * 7)
	}
	return p
}

// refusedBy is the ICMP error that a host sends about the packet.
func (p packet) refusedBy(host netip.Addr) packet {
	return packet{protocol: ping, from: at(host, 0), to: at(p.from.Addr(), 0), quote: &p, quoted: 128}
}

func (p packet) tooBig(host netip.Addr, mtu int) packet {
	return p.refusedBy(host).with(func(e *packet) { e.mtu = mtu })
}

func at(address netip.Addr, port uint16) netip.AddrPort { return netip.AddrPortFrom(address, port) }

func (p packet) number() uint8 {
	return pick(p.protocol == ping && p.ipv6(), unix.IPPROTO_ICMPV6, p.protocol)
}

func pick[T any](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}

// sum adds up 16-bit words as the Internet checksum does.
func sum(parts ...[]byte) uint16 {
	total := 0
	for _, part := range parts {
		for i, b := range part {
			total += int(b) << (8 * (1 - i%2))
		}
	}
	for total > 0xffff {
		total = total&0xffff + total>>16
	}
	return uint16(total)
}

func sctpChecksum(segment []byte) uint32 {
	return crc32.Checksum(slices.Concat(segment[:8], make([]byte, 4), segment[12:]), crc32.MakeTable(crc32.Castagnoli))
}

func (p packet) icmp() []byte {
	if p.quote == nil {
		kind := pick(p.from.Port() != 0, pick[byte](p.ipv6(), 128, 8), pick[byte](p.ipv6(), 129, 0))
		return append(be.AppendUint16([]byte{kind, 0, 0, 0}, p.from.Port()|p.to.Port()), 0, 1)
	}
	header := pick(p.ipv6(), []byte{1, 4, 0, 0}, []byte{3, 3, 0, 0})
	if p.mtu != 0 {
		header = pick(p.ipv6(), []byte{2, 0, 0, 0}, []byte{3, 4, 0, 0})
	}
	quote := p.quote.bytes()
	return append(be.AppendUint32(header, uint32(p.mtu)), quote[:min(len(quote), p.quoted)]...)
}

func (p packet) segment() []byte {
	b, checksumAt := be.AppendUint16(be.AppendUint16(nil, p.from.Port()), p.to.Port()), 0
	switch p.protocol {
	case tcp:
		b, checksumAt = append(be.AppendUint32(b, p.sequence), 0, 0, 0, 1, 0x50, p.flags, 0xff, 0, 0, 0, 0, 0), 16
		if p.mss != 0 {
			b = be.AppendUint16(append(b, 2, 4), p.mss)
			b[12] += 0x10
		}
	case udp:
		b, checksumAt = append(be.AppendUint16(b, uint16(8+len(p.payload))), 0, 0), 6
	case sctp:
		b = slices.Concat(b, []byte{0, 0, 0, pick[byte](p.flags == syn, 0, 9), 0, 0, 0, 0}, p.payload)
		if !p.offloaded {
			binary.LittleEndian.PutUint32(b[8:], sctpChecksum(b))
		}
		return b
	case ping:
		b, checksumAt = p.icmp(), 2
	default:
		return p.payload
	}
	b = append(b, p.payload...)
	var pseudo []byte
	if p.protocol != ping || p.ipv6() {
		pseudo = slices.Concat(p.from.Addr().AsSlice(), p.to.Addr().AsSlice(), be.AppendUint16([]byte{0, p.number()}, uint16(len(b))))
	}
	switch {
	case p.offloaded:
		be.PutUint16(b[checksumAt:], sum(pseudo))
	case !p.noChecksum:
		be.PutUint16(b[checksumAt:], cmp.Or(^sum(pseudo, b), pick[uint16](p.protocol == udp, 0xffff, 0)))
	}
	return b
}

func (p packet) bytes() []byte {
	body, more := p.segment(), false
	if p.end != 0 {
		body, more = body[p.first:min(p.end, len(body))], p.end < len(body)
	}
	addresses := slices.Concat(p.from.Addr().AsSlice(), p.to.Addr().AsSlice())
	if p.ipv6() {
		next := p.number()
		if p.end != 0 {
			header := be.AppendUint16([]byte{next, 0}, uint16(p.first)|pick[uint16](more, 1, 0))
			body, next = append(be.AppendUint32(header, uint32(p.id)), body...), unix.IPPROTO_FRAGMENT
		}
		if p.options {
			body, next = append([]byte{next, 0, 1, 4, 0, 0, 0, 0}, body...), unix.IPPROTO_DSTOPTS
		}
		return slices.Concat(be.AppendUint16([]byte{0x60, 0, 0, 0}, uint16(len(body))), []byte{next, 64 - p.hops}, addresses, body)
	}
	header := slices.Concat(make([]byte, 12), addresses, pick(p.options, []byte{1, 1, 1, 1}, nil))
	header[0], header[8], header[9] = 0x40|byte(len(header)/4), 64-p.hops, p.protocol
	be.PutUint16(header[2:], uint16(len(header)+len(body)))
	be.PutUint16(header[4:], p.id)
	be.PutUint16(header[6:], uint16(p.first/8)|pick[uint16](more, 0x2000, 0)|pick[uint16](p.mayFragment, 0, 0x4000))
	be.PutUint16(header[10:], ^sum(header))
	return append(header, body...)
}

func (p packet) frame(from, to [6]byte) []byte {
	return slices.Concat(to[:], from[:], be.AppendUint16(nil, pick[uint16](p.ipv6(), unix.ETH_P_IPV6, unix.ETH_P_IP)), p.bytes())
}

// key is that of the packet's flow, if it goes towards a Service's address.
func (p packet) key() FlowKey {
	return FlowKey{
		Remote: p.from.Addr().As16(), Local: p.to.Addr().As16(), RemotePort: p.from.Port(), LocalPort: p.to.Port(), Protocol: p.number(),
	}
}

// The kinds of wrapping, as in packet.h.
const (
	wrapSteered = iota + 1
	wrapInside
	wrapReturn
	wrapIntroduce
	wrapTaken
)

const tunnelPort = 7947

// wrapped is the packet in the tunnel between two nodes. An introduction names a pod.
func (p packet) wrapped(kind byte, from, to netip.Addr, pod ...netip.Addr) packet {
	header := []byte{'l', 'b', 'c', kind}
	for _, address := range pod {
		header = append(header, netip.AddrFrom16(address.As16()).AsSlice()...)
	}
	ports := pick(p.end == 0, binary.LittleEndian.Uint32(p.segment()), 0)
	hash := mix(mixAddress(p.from.Addr().As16()) ^ mixAddress(p.to.Addr().As16()) ^ uint64(ports))
	return packet{
		protocol: udp, from: at(from, 0xc000|uint16(hash)), to: at(to, tunnelPort), noChecksum: true, payload: append(header, p.bytes()...),
	}
}
