package layer2

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// sendTimeout bounds the wait for an interface whose queue is stuck.
const sendTimeout = 100 * time.Millisecond

// port is a device's open sockets. Packet sockets see what the kernel would not
// deliver: a unicast solicitation for an address that is on no interface.
type port struct {
	device
	arp, ndp *packet.Conn
	groups   groups
}

func openPort(d device) (*port, error) {
	p := &port{device: d, groups: groups{index: d.index}}
	var err error
	if p.arp, err = listen(d, unix.ETH_P_ARP); err != nil {
		return nil, err
	}
	const solicitation, advertisement = 135, 136
	p.ndp, err = listen(d, unix.ETH_P_IPV6,
		bpf.LoadAbsolute{Off: 6, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_ICMPV6, SkipTrue: 3},
		bpf.LoadAbsolute{Off: ipv6HeaderLen, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: solicitation, SkipTrue: 2},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: advertisement, SkipTrue: 1},
		bpf.RetConstant{},
	)
	if err != nil {
		_ = p.arp.Close()
		return nil, err
	}
	return p, nil
}

// listen takes the packets that pass filter, unless they are for another host, or
// for a VLAN on top of the device.
func listen(d device, protocol int, filter ...bpf.Instruction) (*packet.Conn, error) {
	program, err := bpf.Assemble(append(filter,
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: unix.PACKET_MULTICAST, SkipTrue: 3},
		bpf.LoadExtension{Num: bpf.ExtInterfaceIndex},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(d.index), SkipTrue: 1},
		bpf.RetConstant{Val: maxPacket},
		bpf.RetConstant{},
	))
	if err != nil {
		return nil, err
	}
	conn, err := packet.Listen(&net.Interface{Index: d.index, Name: d.Name}, packet.Datagram, protocol, &packet.Config{Filter: program})
	if errors.Is(err, unix.EPERM) {
		return nil, fmt.Errorf("%w; the speaker needs the NET_RAW capability", err)
	}
	return conn, err
}

func (p *port) send(ip netip.Addr, f frame) error {
	conn := p.arp
	if ip.Is6() {
		conn = p.ndp
	}
	if err := conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	_, err := conn.WriteTo(f.payload, &packet.Addr{HardwareAddr: f.to[:]})
	return err
}

// close returns at once: the kernel takes tens of milliseconds over a packet socket.
func (p *port) close() {
	p.groups.close()
	go p.arp.Close()
	go p.ndp.Close()
}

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
