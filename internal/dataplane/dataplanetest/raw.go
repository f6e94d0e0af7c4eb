package dataplanetest

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// experimentalProtocol is set aside for tests by RFC 3692.
const experimentalProtocol = 253

var echoRequest, echoReply = [2]byte{8, 128}, [2]byte{0, 129}

func icmpOf(f Family) int { return [2]int{unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6}[f] }

func familyOf(addr netip.Addr) Family { return Family(addr.BitLen() / 128) }

// ListenRaw opens a raw socket on the host's own address. The kernel checks and fills in ICMPv6 checksums.
func (h *Host) ListenRaw(t testing.TB, f Family, protocol int) net.PacketConn {
	t.Helper()
	conn, err := h.ListenPacket(fmt.Sprintf("ip%d:%d", 4+2*f, protocol), h.Addrs[f].String())
	Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// SendRaw sends one packet with a payload of any protocol.
func (h *Host) SendRaw(t testing.TB, protocol int, to netip.Addr, payload []byte) {
	t.Helper()
	conn := h.ListenRaw(t, familyOf(to), protocol)
	defer conn.Close()
	_, err := conn.WriteTo(payload, &net.IPAddr{IP: to.AsSlice()})
	Must(t, err)
}

// receive waits for a message that is wanted; nil wants any.
func receive(t testing.TB, conn net.PacketConn, wanted func([]byte) bool) ([]byte, netip.Addr) {
	t.Helper()
	Must(t, conn.SetReadDeadline(time.Now().Add(Patience)))
	for buffer := make([]byte, 2048); ; {
		size, from, err := conn.ReadFrom(buffer)
		Must(t, err)
		if wanted == nil || wanted(buffer[:size]) {
			addr, _ := netip.AddrFromSlice(from.(*net.IPAddr).IP)
			return buffer[:size], addr.Unmap()
		}
	}
}

// Pings checks that an address answers.
func (h *Host) Pings(t testing.TB, to netip.Addr) {
	t.Helper()
	f := familyOf(to)
	pingID++
	replies := h.ListenRaw(t, f, icmpOf(f))
	request := []byte{echoRequest[f], 0, 0, 0, 0, pingID, 0, 1}
	binary.BigEndian.PutUint16(request[2:], internetChecksum(request))
	h.SendRaw(t, icmpOf(f), to, request)
	_, from := receive(t, replies, func(m []byte) bool { return m[0] == echoReply[f] && m[5] == pingID })
	Equal(t, "who answers "+h.Name+"'s ping", from, to)
}

var pingID byte

// internetChecksum is 0 for data that has the right one inside.
func internetChecksum(data []byte) uint16 {
	var sum uint32
	for i, b := range data {
		sum += uint32(b) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}

// tcpSYN is the same each time, as one that is sent again.
func tcpSYN(from, to netip.AddrPort) []byte {
	packet := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, from.Port()), to.Port())
	packet = append(packet, 0, 0, 0, 1, 0, 0, 0, 0, 0x50, 0x02, 0xff, 0xff, 0, 0, 0, 0)
	covered := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice(), []byte{0, unix.IPPROTO_TCP, 0, byte(len(packet))}, packet)
	binary.BigEndian.PutUint16(packet[16:], internetChecksum(covered))
	return packet
}

// sctpInit is the first packet of an association.
func sctpInit(from, to uint16) []byte {
	packet := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, from), to)
	packet = append(packet, make([]byte, 8)...)
	packet = append(packet, 1, 0, 0, 20, 0, 0, 0, 7, 0, 1, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1)
	binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	return packet
}
