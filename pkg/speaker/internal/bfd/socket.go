package bfd

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	singleHopPort   = 3784
	multiHopPort    = 4784
	firstSourcePort = 49152
	maxTTL          = 255
	// networkControl is DSCP CS6, which routers queue ahead of user traffic.
	networkControl = 0xc0
)

type socketOption struct{ level, name, value int }

// localAddress is where a socket is bound. Each VRF may have the same address.
type localAddress struct {
	netip.AddrPort
	vrf string
}

// listen opens a socket that tells the TTL of what it receives, and sends with the highest.
func listen(local localAddress) (*net.UDPConn, error) {
	options := []socketOption{
		{unix.IPPROTO_IP, unix.IP_RECVTTL, 1},
		{unix.IPPROTO_IP, unix.IP_TTL, maxTTL},
		{unix.IPPROTO_IP, unix.IP_TOS, networkControl},
	}
	if local.Addr().Is6() {
		options = []socketOption{
			{unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT, 1},
			{unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, maxTTL},
			{unix.IPPROTO_IPV6, unix.IPV6_TCLASS, networkControl},
		}
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return errors.Join(bindToDevice(raw, local.vrf), setOptions(raw, options))
	}}
	conn, err := config.ListenPacket(context.Background(), "udp", local.String())
	if err != nil {
		return nil, err
	}
	return conn.(*net.UDPConn), nil
}

func bindToDevice(raw syscall.RawConn, device string) (failed error) {
	if device == "" {
		return nil
	}
	err := raw.Control(func(fd uintptr) { failed = unix.BindToDevice(int(fd), device) })
	return errors.Join(err, failed)
}

func setOptions(raw syscall.RawConn, options []socketOption) error {
	var failed error
	err := raw.Control(func(fd uintptr) {
		for _, o := range options {
			failed = errors.Join(failed, unix.SetsockoptInt(int(fd), o.level, o.name, o.value))
		}
	})
	return errors.Join(err, failed)
}

// newSender binds a port in the range that RFC 5881 demands, which is not the kernel's ephemeral one.
func newSender(local netip.Addr, vrf string) (conn *net.UDPConn, err error) {
	for range 100 {
		port := firstSourcePort + rand.N(1<<16-firstSourcePort)
		conn, err = listen(localAddress{netip.AddrPortFrom(local, uint16(port)), vrf})
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return conn, err
}

// ttlOf reads a packet's TTL from its control messages, or returns 0.
func ttlOf(control []byte) uint8 {
	header, data, _, err := unix.ParseOneSocketControlMessage(control)
	if err != nil || len(data) < 4 || header.Type != unix.IP_TTL && header.Type != unix.IPV6_HOPLIMIT {
		return 0
	}
	return uint8(binary.NativeEndian.Uint32(data))
}
