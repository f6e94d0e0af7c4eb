// Package probe sends one packet in a client's name through a node's real path, and sees what becomes of it.
//
// A Watch has three parts. A packet socket sees the probe on every interface. A table of its own turns on
// netfilter's tracing, which names the chain that drops it, and ends a probe that is bound for no pod. A guard,
// which outlasts the Watch, ends whatever comes back before it can leave the node.
//
// Every function works in the network namespace of the calling thread.
package probe

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Probe is a TCP SYN or a UDP datagram.
type Probe struct {
	Protocol ports.Protocol
	From, To netip.AddrPort
	// Token is TCP's sequence number. Its low half is the label: IPv4's identification, or IPv6's flow label.
	// Translation changes neither, and an ICMP error quotes the label.
	Token uint32
}

// payload tells whoever finds a UDP probe in a log what it was.
const payload = "lb-controller trace\n"

const (
	tcpSYN = 0x02
	tcpRST = 0x04
)

var be = binary.BigEndian

func (p Probe) label() uint16 { return uint16(p.Token) }

func (p Probe) protocolNumber() uint8 {
	if p.Protocol == ports.UDP {
		return unix.IPPROTO_UDP
	}
	return unix.IPPROTO_TCP
}

// first is the probe, from the IP header on.
func (p Probe) first() []byte { return p.build(tcpSYN, p.Token) }

// reset ends the connection that a TCP probe has half opened.
func (p Probe) reset() []byte { return p.build(tcpRST, p.Token+1) }

func (p Probe) build(tcpFlags uint8, sequence uint32) []byte {
	const hopLimit = 64
	segment := be.AppendUint16(be.AppendUint16(nil, p.From.Port()), p.To.Port())
	sumAt := 6
	if p.Protocol == ports.UDP {
		segment = append(append(segment, 0, byte(8+len(payload)), 0, 0), payload...)
	} else {
		segment, sumAt = append(be.AppendUint32(segment, sequence), 0, 0, 0, 0, 5<<4, tcpFlags, 0xff, 0xff, 0, 0, 0, 0), 16
	}
	addresses := append(p.From.Addr().AsSlice(), p.To.Addr().AsSlice()...)
	sum := checksum(slices.Concat(addresses, []byte{0, p.protocolNumber(), 0, byte(len(segment))}, segment))
	if sum == 0 && p.Protocol == ports.UDP {
		sum = 0xffff
	}
	be.PutUint16(segment[sumAt:], sum)

	if p.To.Addr().Is6() {
		header := append(be.AppendUint16([]byte{6 << 4, 0}, p.label()), 0, byte(len(segment)), p.protocolNumber(), hopLimit)
		return slices.Concat(header, addresses, segment)
	}
	const dontFragment = 0x40
	header := be.AppendUint16([]byte{0x45, 0, 0, byte(20 + len(segment))}, p.label())
	header = append(append(header, dontFragment, 0, hopLimit, p.protocolNumber(), 0, 0), addresses...)
	be.PutUint16(header[10:], checksum(header))
	return append(header, segment...)
}

// checksum takes an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for pair := range slices.Chunk(data, 2) {
		sum += uint32(be.Uint16(pair))
	}
	sum = sum&0xffff + sum>>16
	return ^uint16(sum + sum>>16)
}

// layout is where one IP family keeps its fields, in a packet with no options.
type layout struct {
	family      uint8
	etherType   uint16
	addressSize uint32
	// These are offsets from the start of the IP header.
	label, protocol, source, destination, transport uint32
	// icmp is the family's ICMP protocol, and unreachable that message's type.
	icmp        uint8
	unreachable uint32
}

var (
	ipv4 = layout{
		family: unix.NFPROTO_IPV4, etherType: unix.ETH_P_IP, addressSize: 4, icmp: unix.IPPROTO_ICMP, unreachable: 3,
		label: 4, protocol: 9, source: 12, destination: 16, transport: 20,
	}
	ipv6 = layout{
		family: unix.NFPROTO_IPV6, etherType: unix.ETH_P_IPV6, addressSize: 16, icmp: unix.IPPROTO_ICMPV6, unreachable: 1,
		label: 2, protocol: 6, source: 8, destination: 24, transport: 40,
	}
)

func layoutOf(ip netip.Addr) layout {
	if ip.Is4() {
		return ipv4
	}
	return ipv6
}

// flow is a packet's two ends. An ICMP message has no ports.
type flow struct{ from, to netip.AddrPort }

func (f flow) reversed() flow { return flow{f.to, f.from} }

// flowOf reads a packet, from the IP header on.
func (l layout) flowOf(packet []byte) (f flow, ok bool) {
	if len(packet) < int(l.transport)+8 {
		return f, false
	}
	end := func(address, port uint32) netip.AddrPort {
		ip, _ := netip.AddrFromSlice(packet[address : address+l.addressSize])
		if packet[l.protocol] == l.icmp {
			return netip.AddrPortFrom(ip, 0)
		}
		return netip.AddrPortFrom(ip, be.Uint16(packet[port:]))
	}
	return flow{end(l.source, l.transport), end(l.destination, l.transport+2)}, true
}
