// Package sockets lists the ports on which the host's own processes wait for clients.
package sockets

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/pkg/speaker/internal/forward/nlsock"
)

// From linux/inet_diag.h and the TCP states, which the other protocols borrow.
const (
	requestSize     = 56
	replySize       = 72
	attributeV6Only = 11
	stateClosed     = 7
	stateListening  = 10
)

// Socket is a port that is bound. An unspecified IP stands for every address of its family.
type Socket struct {
	IP       netip.Addr
	Protocol uint8
	Port     uint16
}

// Lister lists the sockets of one network namespace. It is safe for concurrent use.
type Lister struct {
	mu   sync.Mutex
	conn *nlsock.Conn
}

// Open opens a Lister on the calling thread's network namespace.
func Open() (*Lister, error) {
	conn, err := nlsock.Dial(unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, fmt.Errorf("opening socket diagnostics: %w", err)
	}
	return &Lister{conn: conn}, nil
}

// Close releases the socket.
func (l *Lister) Close() { l.conn.Close() }

// List returns the listening TCP and SCTP sockets and the unconnected UDP ones, but for those on loopback.
func (l *Lister) List() (map[Socket]bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := map[Socket]bool{}
	for protocol, state := range map[uint8]int{unix.IPPROTO_TCP: stateListening, unix.IPPROTO_UDP: stateClosed, unix.IPPROTO_SCTP: stateListening} {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			request := make([]byte, requestSize)
			request[0], request[1] = family, protocol
			binary.NativeEndian.PutUint32(request[4:], 1<<state)
			err := l.conn.Dump(unix.SOCK_DIAG_BY_FAMILY, request, func(reply []byte) { add(found, protocol, reply) })
			noSCTP := protocol == unix.IPPROTO_SCTP && errors.Is(err, unix.ENOENT)
			if err != nil && !noSCTP {
				return nil, fmt.Errorf("listing the host's sockets (the kernel needs inet_diag, tcp_diag and udp_diag): %w", err)
			}
		}
	}
	return found, nil
}

func add(found map[Socket]bool, protocol uint8, reply []byte) {
	if len(reply) < replySize {
		return
	}
	socket := Socket{IP: netip.AddrFrom16([16]byte(reply[8:])).Unmap(), Protocol: protocol, Port: binary.BigEndian.Uint16(reply[4:])}
	if reply[0] == unix.AF_INET {
		socket.IP = netip.AddrFrom4([4]byte(reply[8:]))
	}
	if socket.IP.IsLoopback() {
		return
	}
	found[socket] = true
	v6Only := nlsock.Attribute(reply[replySize:], attributeV6Only)
	if socket.IP == netip.IPv6Unspecified() && (len(v6Only) == 0 || v6Only[0] == 0) {
		socket.IP = netip.IPv4Unspecified()
		found[socket] = true
	}
}
