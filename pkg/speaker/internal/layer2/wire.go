package layer2

import (
	"encoding/binary"
	"net/netip"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ndp"
	"golang.org/x/sys/unix"
)

func isUnicast(m MAC) bool { return m != MAC{} && m[0]&1 == 0 }

var (
	broadcast   = MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	allNodesMAC = MAC{0x33, 0x33, 0, 0, 0, 1}
)

const (
	ipv6HeaderLen = 40
	// ndpOptionsAt is where the options of a solicitation or an advertisement start.
	ndpOptionsAt = ipv6HeaderLen + 24
	// ndpHopLimit proves that a packet crossed no router.
	ndpHopLimit = 255
)

// heard is what an ARP or NDP packet says. Either address may be invalid.
type heard struct {
	// asked is the address that the sender wants resolved.
	asked netip.Addr
	// claimed is the address that the sender says is at mac.
	claimed netip.Addr
	// ip and mac are the sender's. ip is unspecified in a probe for duplicates.
	ip  netip.Addr
	mac MAC
}

// frame is a packet to send, without its Ethernet header.
type frame struct {
	to      MAC
	payload []byte
}

func parseARP(payload []byte, _ MAC) (heard, bool) {
	const ethernet, ieee802 = 1, 6
	var p arp.Packet
	if p.UnmarshalBinary(payload) != nil || (p.HardwareType != ethernet && p.HardwareType != ieee802) ||
		p.ProtocolType != unix.ETH_P_IP || p.HardwareAddrLength != 6 || p.IPLength != 4 ||
		(p.Operation != arp.OperationRequest && p.Operation != arp.OperationReply) {
		return heard{}, false
	}
	h := heard{claimed: p.SenderIP, ip: p.SenderIP, mac: MAC(p.SenderHardwareAddr)}
	if p.Operation == arp.OperationRequest && p.TargetIP != p.SenderIP {
		h.asked = p.TargetIP
	}
	return h, isUnicast(h.mac)
}

// parseNDP checks what RFC 4861 section 7.1 asks for, since no kernel code has.
func parseNDP(packet []byte, from MAC) (heard, bool) {
	if len(packet) < ipv6HeaderLen || packet[0]>>4 != 6 || packet[6] != unix.IPPROTO_ICMPV6 || packet[7] != ndpHopLimit {
		return heard{}, false
	}
	end := ipv6HeaderLen + int(binary.BigEndian.Uint16(packet[4:]))
	if end < ndpOptionsAt || end > len(packet) || packet[ipv6HeaderLen+1] != 0 || icmpv6Checksum(packet[:end]) != 0 {
		return heard{}, false
	}
	message, err := ndp.ParseMessage(packet[ipv6HeaderLen:ndpOptionsAt])
	if err != nil {
		return heard{}, false
	}
	h := heard{ip: netip.AddrFrom16([16]byte(packet[8:24])), mac: from}
	switch m := message.(type) {
	case *ndp.NeighborSolicitation:
		h.asked = m.TargetAddress
	case *ndp.NeighborAdvertisement:
		h.claimed = m.TargetAddress
	default:
		return heard{}, false
	}
	// Options other than a MAC must be ignored, so they are not even parsed.
	for options := packet[ndpOptionsAt:end]; len(options) > 0; options = options[8*int(options[1]):] {
		if len(options) < 8 || options[1] == 0 || len(options) < 8*int(options[1]) {
			return heard{}, false
		}
		if kind := ndp.Direction(options[0]); options[1] == 1 && (kind == ndp.Source || kind == ndp.Target) {
			h.mac = MAC(options[2:8])
		}
	}
	return h, isUnicast(h.mac) && !h.ip.IsMulticast() && !h.asked.IsMulticast() && !h.claimed.IsMulticast()
}

// answer tells the sender of a question that the address is at mac.
func answer(question heard, mac MAC) frame {
	switch {
	case question.asked.Is4():
		return frame{question.mac, arpPacket(arp.OperationReply, mac, question.asked, question.mac, question.ip)}
	case question.ip.IsUnspecified():
		return announcement(question.asked, mac, false)
	}
	return frame{question.mac, advertisement(question.asked, mac, question.ip, true)}
}

// announcement tells everyone that ip is at mac. Some equipment heeds only a
// gratuitous ARP request, and some only a reply.
func announcement(ip netip.Addr, mac MAC, asReply bool) frame {
	switch {
	case ip.Is6():
		return frame{allNodesMAC, advertisement(ip, mac, netip.IPv6LinkLocalAllNodes(), false)}
	case asReply:
		return frame{broadcast, arpPacket(arp.OperationReply, mac, ip, mac, ip)}
	}
	return frame{broadcast, arpPacket(arp.OperationRequest, mac, ip, MAC{}, ip)}
}

func arpPacket(operation arp.Operation, senderMAC MAC, sender netip.Addr, targetMAC MAC, target netip.Addr) []byte {
	// Neither call can fail with Ethernet and IPv4 addresses.
	p, _ := arp.NewPacket(operation, senderMAC[:], sender, targetMAC[:], target)
	payload, _ := p.MarshalBinary()
	return payload
}

func advertisement(ip netip.Addr, mac MAC, to netip.Addr, solicited bool) []byte {
	// This cannot fail with Ethernet and IPv6 addresses.
	body, _ := ndp.MarshalMessage(&ndp.NeighborAdvertisement{
		Solicited: solicited, Override: true, TargetAddress: ip,
		Options: []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Target, Addr: mac[:]}},
	})
	return ndpPacket(ip, to, body)
}

// ndpPacket puts an IPv6 header before an ICMPv6 message, and fills in its checksum.
func ndpPacket(from, to netip.Addr, body []byte) []byte {
	packet := make([]byte, 8, ipv6HeaderLen+len(body))
	packet[0], packet[6], packet[7] = 6<<4, unix.IPPROTO_ICMPV6, ndpHopLimit
	binary.BigEndian.PutUint16(packet[4:], uint16(len(body)))
	packet = append(append(append(packet, from.AsSlice()...), to.AsSlice()...), body...)
	binary.BigEndian.PutUint16(packet[ipv6HeaderLen+2:], icmpv6Checksum(packet))
	return packet
}

// icmpv6Checksum is 0 for a packet whose checksum is right.
func icmpv6Checksum(packet []byte) uint16 {
	sum := uint32(len(packet)-ipv6HeaderLen) + unix.IPPROTO_ICMPV6
	for i := 8; i < len(packet); i++ {
		sum += uint32(packet[i]) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
