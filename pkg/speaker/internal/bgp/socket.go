package bgp

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// socket is a second descriptor for a TCP connection that GoBGP made and does not give out. It serves
// for three things that GoBGP cannot do: hang up without a Cease, tell what the router has
// acknowledged, and notice a router that has rebooted.
//
// A nil socket does nothing.
type socket struct{ fd int }

// findSocket returns nil when this process has no such connection.
func findSocket(p path, port uint16) *socket {
	inVRF := func(fd int) bool {
		device, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX)
		return vrfOf(device) == p.vrf
	}
	matches := func(fd int) bool {
		near, _ := unix.Getsockname(fd)
		far, _ := unix.Getpeername(fd)
		kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
		return kind == unix.SOCK_STREAM && addressOf(near).Addr() == p.local.WithZone("") &&
			addressOf(far) == netip.AddrPortFrom(p.remote.WithZone(""), port) &&
			zoneMatches(far, p.remote.Zone()) && inVRF(fd)
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, err := strconv.Atoi(entry.Name())
		if err != nil || !matches(fd) {
			continue
		}
		own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			continue
		}
		// The number may have gone to another file in between.
		if matches(own) {
			return &socket{own}
		}
		unix.Close(own)
	}
	return nil
}

func addressOf(a unix.Sockaddr) netip.AddrPort {
	switch a := a.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr), uint16(a.Port))
	}
	return netip.AddrPort{}
}

// zoneMatches tells apart two links that have the same link-local addresses.
func zoneMatches(a unix.Sockaddr, zone string) bool {
	scoped, ok := a.(*unix.SockaddrInet6)
	if !ok || zone == "" {
		return true
	}
	link, err := net.InterfaceByName(zone)
	return err == nil && link.Index == int(scoped.ZoneId)
}

// probeOften has TCP probe an idle connection every second. A router that rebooted answers with a
// reset, long before the next BGP keepalive is due. Giving up on a silent one is left to the hold timer.
func (s *socket) probeOften() error {
	if s == nil {
		return nil
	}
	return errors.Join(
		unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 1),
		unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 1),
		unix.SetsockoptInt(s.fd, unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 127),
		unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
	)
}

// progress counts the bytes that the router has acknowledged, and those written so far.
func (s *socket) progress() (acknowledged, written uint64) {
	if s == nil {
		return 0, 0
	}
	// In this order an acknowledgement between the two calls makes written too small, never too large.
	info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return 0, 0
	}
	queued, _ := unix.IoctlGetInt(s.fd, unix.SIOCOUTQ)
	return info.Bytes_acked, info.Bytes_acked + uint64(queued)
}

// hangUp ends the connection as a crash would. Nothing that GoBGP writes afterwards is sent.
func (s *socket) hangUp() {
	if s != nil {
		_ = unix.Shutdown(s.fd, unix.SHUT_RDWR) // It fails only when the connection has ended already.
	}
}

// awaitClose waits until the router has closed its end too.
func (s *socket) awaitClose(limit time.Duration) {
	for deadline := time.Now().Add(limit); s != nil && time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO); err != nil || info.State == unix.BPF_TCP_CLOSE {
			return
		}
	}
}

func (s *socket) close() {
	if s != nil {
		unix.Close(s.fd)
	}
}
