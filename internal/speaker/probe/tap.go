package probe

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// tap sees packets on every interface: those that come in ahead of any tc program, and those that go out after.
type tap struct{ *os.File }

func networkOrder(n uint16) uint16 { return binary.NativeEndian.Uint16(be.AppendUint16(nil, n)) }

func openTap(l layout, patterns []pattern) (tap, error) {
	program, err := l.socketFilter(patterns)
	if err != nil {
		return tap{}, err
	}
	var filter []unix.SockFilter
	for _, i := range program {
		filter = append(filter, unix.SockFilter{Code: i.Op, Jt: i.Jt, Jf: i.Jf, K: i.K})
	}
	// With no protocol it receives nothing until the filter is there.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return tap{}, fmt.Errorf("opening a packet socket, which takes NET_RAW: %w", err)
	}
	if err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}); err == nil {
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: networkOrder(unix.ETH_P_ALL)})
	}
	if err != nil {
		_ = unix.Close(fd)
		return tap{}, fmt.Errorf("filtering a packet socket: %w", err)
	}
	return tap{os.NewFile(uintptr(fd), "tap")}, nil
}

// each calls seen until the tap is closed.
func (t tap) each(seen func(packet []byte, link int, outgoing bool)) {
	raw, err := t.SyscallConn()
	for err == nil {
		err = raw.Read(func(fd uintptr) bool {
			packet := make([]byte, headerBytes)
			n, from, err := unix.Recvfrom(int(fd), packet, 0)
			if link, ok := from.(*unix.SockaddrLinklayer); ok && err == nil {
				seen(packet[:n], link.Ifindex, link.Pkttype == unix.PACKET_OUTGOING)
			}
			return err != unix.EAGAIN
		})
	}
}
