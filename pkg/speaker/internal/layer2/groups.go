package layer2

import (
	"net/netip"

	"golang.org/x/sys/unix"
)

// groupsPerSocket keeps a socket's memberships within the default net.core.optmem_max.
const groupsPerSocket = 256

// groups holds a device's memberships of solicited-node groups, without which
// network cards and snooping switches would not pass solicitations on.
type groups struct {
	index   int
	sockets []*groupSocket
	joined  map[netip.Addr]*membership
}

type groupSocket struct{ fd, groups int }

type membership struct {
	socket    *groupSocket
	addresses map[netip.Addr]bool
}

func solicitedNode(ip netip.Addr) netip.Addr {
	b := ip.As16()
	return netip.AddrFrom16([16]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: b[13], 14: b[14], 15: b[15]})
}

func (g *groups) join(ip netip.Addr) error {
	group := solicitedNode(ip)
	if g.joined[group] == nil {
		socket, err := g.socketWithRoom()
		if err != nil {
			return err
		}
		if err := g.set(socket, unix.IPV6_JOIN_GROUP, group); err != nil {
			return err
		}
		socket.groups++
		if g.joined == nil {
			g.joined = map[netip.Addr]*membership{}
		}
		g.joined[group] = &membership{socket, map[netip.Addr]bool{}}
	}
	g.joined[group].addresses[ip] = true
	return nil
}

func (g *groups) leave(ip netip.Addr) {
	group := solicitedNode(ip)
	m := g.joined[group]
	if m == nil {
		return
	}
	if delete(m.addresses, ip); len(m.addresses) == 0 {
		_ = g.set(m.socket, unix.IPV6_LEAVE_GROUP, group) // It fails only when the device has gone.
		m.socket.groups--
		delete(g.joined, group)
	}
}

func (g *groups) set(socket *groupSocket, option int, group netip.Addr) error {
	return unix.SetsockoptIPv6Mreq(socket.fd, unix.IPPROTO_IPV6, option, &unix.IPv6Mreq{Multiaddr: group.As16(), Interface: uint32(g.index)})
}

func (g *groups) socketWithRoom() (*groupSocket, error) {
	for _, socket := range g.sockets {
		if socket.groups < groupsPerSocket {
			return socket, nil
		}
	}
	fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	g.sockets = append(g.sockets, &groupSocket{fd: fd})
	return g.sockets[len(g.sockets)-1], nil
}

func (g *groups) close() {
	for _, socket := range g.sockets {
		_ = unix.Close(socket.fd)
	}
	g.sockets, g.joined = nil, nil
}
