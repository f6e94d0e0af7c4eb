package liveness

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/netip"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// maxConnects bounds the sockets that wait on one node.
const maxConnects = 4

// kernels asks other nodes' kernels for a sign of life, which needs no process there
// to be scheduled: an echo reply, or a TCP reset from the gossip port. Either will
// do, as firewalls often pass only one. The answers wait in our own kernel until
// they are asked for, so they need no goroutine here to be scheduled either.
type kernels struct {
	// echo4 and echo6 are raw sockets, or -1.
	echo4, echo6 int
	serial       uint64
	open         map[netip.Addr]*knocks
}

// knocks are those made at one node since it was last forgotten.
type knocks struct {
	firstSerial uint64
	connects    []int
	answered    bool
}

// newKernels makes do with TCP when it may not open raw sockets.
func newKernels() *kernels {
	return &kernels{
		echo4: rawSocket(unix.AF_INET, unix.IPPROTO_ICMP), echo6: rawSocket(unix.AF_INET6, unix.IPPROTO_ICMPV6),
		serial: rand.Uint64() >> 1, open: map[netip.Addr]*knocks{},
	}
}

func rawSocket(family, protocol int) int {
	fd, err := unix.Socket(family, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return -1
	}
	enlargeBuffers(fd)
	// A set bit blocks a type. Without the filter there is only more to read.
	if family == unix.AF_INET {
		_ = unix.SetsockoptInt(fd, unix.SOL_RAW, unix.ICMP_FILTER, ^(1 << ipv4.ICMPTypeEchoReply))
		return fd
	}
	var filter unix.ICMPv6Filter
	for i := range filter.Data {
		filter.Data[i] = ^uint32(0)
	}
	filter.Data[ipv6.ICMPTypeEchoReply/32] &^= 1 << (ipv6.ICMPTypeEchoReply % 32)
	_ = unix.SetsockoptICMPv6Filter(fd, unix.IPPROTO_ICMPV6, unix.ICMPV6_FILTER, &filter)
	return fd
}

// enlargeBuffers makes room for every node speaking at once, and for the packets that
// wait on dead neighbours' ARP. Without NET_ADMIN the defaults stay.
func enlargeBuffers(fd int) {
	for _, option := range []int{unix.SO_RCVBUFFORCE, unix.SO_SNDBUFFORCE} {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, option, 4<<20)
	}
}

func (k *kernels) knock(node netip.AddrPort) {
	// Other programs' pings may have filled the sockets.
	k.readEchoes()
	k.serial++
	ip := node.Addr()
	state := k.open[ip]
	if state == nil {
		state = &knocks{firstSerial: k.serial}
		k.open[ip] = state
	}
	family, raw := unix.AF_INET, k.echo4
	request := icmp.Message{Type: ipv4.ICMPTypeEcho, Body: &icmp.Echo{
		ID: int(node.Port()), Seq: int(uint16(k.serial)), Data: binary.BigEndian.AppendUint64(nil, k.serial),
	}}
	if ip.Is6() {
		family, raw, request.Type = unix.AF_INET6, k.echo6, ipv6.ICMPTypeEchoRequest
	}
	// A knock that cannot be sent is one that is not answered.
	if packet, err := request.Marshal(nil); err == nil && raw >= 0 {
		_ = unix.Sendto(raw, packet, 0, sockaddr(ip, 0))
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return
	}
	if err := unix.Connect(fd, sockaddr(ip, node.Port())); err == nil || errors.Is(err, unix.ECONNREFUSED) {
		state.answered = true
	}
	if state.connects = append(state.connects, fd); len(state.connects) > maxConnects {
		_ = unix.Close(state.connects[0])
		state.connects = state.connects[1:]
	}
}

func (k *kernels) answered(node netip.AddrPort) bool {
	state := k.open[node.Addr()]
	if state == nil {
		return false
	}
	k.readEchoes()
	for _, fd := range state.connects {
		code, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
		if _, err := unix.Getpeername(fd); err == nil || unix.Errno(code) == unix.ECONNREFUSED {
			state.answered = true
		}
	}
	return state.answered
}

func (k *kernels) forget(node netip.AddrPort) {
	if state := k.open[node.Addr()]; state != nil {
		for _, fd := range state.connects {
			_ = unix.Close(fd)
		}
		delete(k.open, node.Addr())
	}
}

func (k *kernels) readEchoes() {
	const serialLen, maxReads = 8, 1024
	var buffer [128]byte
	for _, fd := range []int{k.echo4, k.echo6} {
		for range maxReads {
			n, from, err := unix.Recvfrom(fd, buffer[:], 0)
			if err != nil {
				break
			}
			var ip netip.Addr
			switch from := from.(type) {
			case *unix.SockaddrInet4:
				ip = netip.AddrFrom4(from.Addr)
			case *unix.SockaddrInet6:
				ip = netip.AddrFrom16(from.Addr)
			}
			if state := k.open[ip]; state != nil && n >= serialLen {
				serial := binary.BigEndian.Uint64(buffer[n-serialLen:])
				state.answered = state.answered || state.firstSerial <= serial && serial <= k.serial
			}
		}
	}
}

func (k *kernels) close() {
	for ip := range k.open {
		k.forget(netip.AddrPortFrom(ip, 0))
	}
	for _, fd := range []*int{&k.echo4, &k.echo6} {
		_ = unix.Close(*fd)
		*fd = -1
	}
}

func sockaddr(ip netip.Addr, port uint16) unix.Sockaddr {
	if ip.Is4() {
		return &unix.SockaddrInet4{Addr: ip.As4(), Port: int(port)}
	}
	return &unix.SockaddrInet6{Addr: ip.As16(), Port: int(port)}
}
