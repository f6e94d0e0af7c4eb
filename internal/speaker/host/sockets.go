package host

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/nlsock"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// From linux/inet_diag.h and the TCP states, which the other protocols borrow.
const (
	requestSize     = 56
	replySize       = 72
	attributeV6Only = 11
	stateClosed     = 7
	stateListening  = 10
)

// sockets lists, in order, the listening TCP and SCTP sockets and the unconnected UDP ones, but for those on loopback.
func (w *Watcher) sockets() (found []forwarding.HostPort, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for protocol, state := range map[ports.Protocol]int{ports.TCP: stateListening, ports.UDP: stateClosed, ports.SCTP: stateListening} {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			request := make([]byte, requestSize)
			request[0], request[1] = family, dataplane.ProtocolNumber(protocol)
			binary.NativeEndian.PutUint32(request[4:], 1<<state)
			err := w.diagnostics.Dump(unix.SOCK_DIAG_BY_FAMILY, request, func(reply []byte) { found = append(found, parseSocket(protocol, reply)...) })
			if noSCTP := protocol == ports.SCTP && errors.Is(err, unix.ENOENT); err != nil && !noSCTP {
				return nil, fmt.Errorf("listing the host's sockets (the kernel needs inet_diag, tcp_diag and udp_diag): %w", err)
			}
		}
	}
	slices.SortFunc(found, forwarding.HostPort.Compare)
	return slices.Compact(found), nil
}

func parseSocket(protocol ports.Protocol, reply []byte) []forwarding.HostPort {
	if len(reply) < replySize {
		return nil
	}
	socket := forwarding.HostPort{IP: netip.AddrFrom16([16]byte(reply[8:])).Unmap(), Protocol: protocol, Port: binary.BigEndian.Uint16(reply[4:])}
	if reply[0] == unix.AF_INET {
		socket.IP = netip.AddrFrom4([4]byte(reply[8:]))
	}
	if socket.IP.IsLoopback() {
		return nil
	}
	if v6Only := nlsock.Attribute(reply[replySize:], attributeV6Only); socket.IP == netip.IPv6Unspecified() && (len(v6Only) == 0 || v6Only[0] == 0) {
		socket.IP = netip.Addr{}
	}
	return []forwarding.HostPort{socket}
}
