package lab

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

// Answerers asks the LAN for an address, by ARP or NDP, and returns the nodes that reply within
// a fifth of a second. The awaited ones may be late. It goes past the client's neighbour cache.
func (l *Lab) Answerers(address netip.Addr, awaited ...*Node) []*Node {
	l.t.Helper()
	ask, etherType := solicitation, unix.ETH_P_IPV6
	if address.Is4() {
		ask, etherType = arpRequest, unix.ETH_P_ARP
	}
	var conn *packet.Conn
	var eth0 *net.Interface
	l.must(l.LAN.Do(func() (err error) {
		if eth0, err = net.InterfaceByName("eth0"); err == nil {
			conn, err = packet.Listen(eth0, packet.Datagram, etherType, nil)
		}
		return err
	}))
	defer conn.Close()
	request, to := ask(eth0.HardwareAddr, l.LAN.AddrFor(address), address)
	_, err := conn.WriteTo(request, &packet.Addr{HardwareAddr: to})
	l.must(err)
	l.must(conn.SetReadDeadline(time.Now().Add(200 * time.Millisecond)))

	replied, tooLate := map[string]bool{}, time.Now().Add(2*time.Second)
	silent := func(n *Node) bool { return !replied[n.MAC.String()] }
	for buffer := make([]byte, 1500); ; {
		n, from, err := conn.ReadFrom(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if !slices.ContainsFunc(awaited, silent) || time.Now().After(tooLate) {
				return slices.DeleteFunc(slices.Clone(l.Nodes), silent)
			}
			l.must(conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond)))
			continue
		}
		l.must(err)
		if isReply(buffer[:n], address, l.LAN.AddrFor(address)) {
			replied[from.String()] = true
		}
	}
}

// WaitAnswerer waits until exactly one node answers for an address, and is none of those given.
func (l *Lab) WaitAnswerer(address netip.Addr, not ...*Node) (node *Node) {
	l.t.Helper()
	l.Eventually(func() error {
		nodes := l.Answerers(address)
		if len(nodes) != 1 || slices.Contains(not, nodes[0]) {
			return fmt.Errorf("%v answer for %s; want one node, and none of %v", nodes, address, not)
		}
		node = nodes[0]
		return nil
	})
	return node
}

func arpRequest(mac net.HardwareAddr, source, target netip.Addr) ([]byte, net.HardwareAddr) {
	header := []byte{0, 1, 8, 0, 6, 4, 0, 1}
	return slices.Concat(header, mac, source.AsSlice(), make([]byte, 6), target.AsSlice()), bytes.Repeat([]byte{0xff}, 6)
}

func solicitation(mac net.HardwareAddr, source, target netip.Addr) ([]byte, net.HardwareAddr) {
	group := netip.MustParseAddr("ff02::1:ff00:0").As16()
	copy(group[13:], target.AsSlice()[13:])
	message := slices.Concat([]byte{135, 0, 0, 0, 0, 0, 0, 0}, target.AsSlice(), []byte{1, 1}, mac)
	binary.BigEndian.PutUint16(message[2:], checksum(source, netip.AddrFrom16(group), unix.IPPROTO_ICMPV6, message))
	header := []byte{0x60, 0, 0, 0, 0, byte(len(message)), unix.IPPROTO_ICMPV6, 255}
	return slices.Concat(header, source.AsSlice(), group[:], message), slices.Concat([]byte{0x33, 0x33}, group[12:])
}

// isReply tells a reply to the asker from other packets, gratuitous ones included.
func isReply(p []byte, target, asker netip.Addr) bool {
	if target.Is4() {
		return len(p) >= 28 && p[7] == 2 && bytes.Equal(p[14:18], target.AsSlice()) && bytes.Equal(p[24:28], asker.AsSlice())
	}
	return len(p) >= 64 && p[6] == unix.IPPROTO_ICMPV6 && p[40] == 136 &&
		bytes.Equal(p[24:40], asker.AsSlice()) && bytes.Equal(p[48:64], target.AsSlice())
}
