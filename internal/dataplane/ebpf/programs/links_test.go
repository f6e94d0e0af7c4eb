package programs

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

// tap is the far end of one of the node's links. It offers no offload, so the kernel finishes all that the test reads.
type tap struct {
	n     *node
	name  string
	fd    int
	index uint32
}

// wired is a node with real links, for what a test run does not show: where a packet is sent, and what offloads make of it.
type wired struct {
	*node
	eth0, eth1, veth *tap
}

func onWires(t *testing.T, test func(w *wired)) {
	inBothFamilies(t, func(n *node) {
		w := &wired{node: n, eth0: n.newTap("eth0"), eth1: n.newTap("eth1"), veth: n.newTap("veth")}
		for setting, value := range map[string]string{"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1", "ipv4/conf/all/rp_filter": "1"} {
			must(n.t, os.WriteFile("/proc/sys/net/"+setting, []byte(value), 0))
		}
		bits := n.second.Bits()
		commands := []string{
			fmt.Sprintf("addr add %s/%d dev eth0 nodad", n.self, bits),
			fmt.Sprintf("addr add %s/%d dev eth1 nodad", n.secondHost.Next(), bits),
			fmt.Sprintf("route add %s dev veth", netip.PrefixFrom(n.pod, bits).Masked()),
			fmt.Sprintf("route add %s via %s", netip.PrefixFrom(n.self, 0).Masked(), n.router),
		}
		for name, neighbours := range map[string][]netip.Addr{
			"eth0": {n.router, n.neighbour, n.service}, "eth1": {n.secondGateway, n.secondHost}, "veth": {n.pod, n.otherPod},
		} {
			for _, host := range neighbours {
				commands = append(commands, fmt.Sprintf("neigh add %s lladdr %s dev %s", host, macOf(host), name))
			}
		}
		ip := exec.Command(testenv.Program(n.t, "ip"), "-batch", "-")
		ip.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
		if out, err := ip.CombinedOutput(); err != nil {
			n.t.Fatalf("%v: %s", err, out)
		}
		w.eth0.makeUplink()
		w.eth1.makeUplink()
		n.put(n.Nodes, n.neighbour.As16(), Node{Source: n.self.As16(), Link: w.eth0.index})
		test(w)
		for _, link := range []*tap{w.eth0, w.eth1, w.veth} {
			if frame := link.read(0); frame != nil {
				n.t.Errorf("%s has also sent %x", link.name, frame)
			}
		}
	})
}

func macOf(host netip.Addr) net.HardwareAddr {
	address := host.As16()
	return append(net.HardwareAddr{6, 0}, address[12:]...)
}

func (n *node) newTap(name string) *tap {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	must(n.t, err)
	n.t.Cleanup(func() { must(n.t, unix.Close(fd)) })
	request, err := unix.NewIfreq(name)
	must(n.t, err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	must(n.t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	link, err := netlink.LinkByName(name)
	must(n.t, err)
	must(n.t, netlink.LinkSetHardwareAddr(link, ownMAC[:]))
	must(n.t, netlink.LinkSetUp(link))
	return &tap{n: n, name: name, fd: fd, index: uint32(link.Attrs().Index)}
}

func (l *tap) makeUplink() {
	n, index := l.n, int(l.index)
	must(n.t, netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}))
	for parent, program := range map[uint32]*ebpf.Program{netlink.HANDLE_MIN_INGRESS: n.LbcIn, netlink.HANDLE_MIN_EGRESS: n.LbcOut} {
		must(n.t, netlink.FilterAdd(&netlink.BpfFilter{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: parent, Protocol: unix.ETH_P_ALL, Priority: 1},
			Fd:          program.FD(), DirectAction: true,
		}))
	}
	n.put(n.Uplinks, l.index, Uplink{Mtu: 1500, Mac: ownMAC})
}

// virtioHeader comes before each frame of a tap, and says what is left to offloads.
type virtioHeader struct {
	Flags, GSOType                                       uint8
	HeaderLength, GSOSize, ChecksumStart, ChecksumOffset uint16
}

func (l *tap) write(header virtioHeader, frame []byte) {
	l.n.t.Helper()
	data, err := binary.Append(nil, binary.NativeEndian, header)
	must(l.n.t, err)
	_, err = unix.Write(l.fd, append(data, frame...))
	must(l.n.t, err)
}

func (l *tap) receive(p packet) { l.receiveMerged(p, 0) }

// receiveMerged hands the node several TCP segments as one packet, as GRO or a pod's TSO does.
func (l *tap) receiveMerged(p packet, segmentSize int) {
	var header virtioHeader
	if segmentSize != 0 {
		p.offloaded = true
		header.GSOType, header.GSOSize = pick[uint8](p.ipv6(), unix.VIRTIO_NET_HDR_GSO_TCPV6, unix.VIRTIO_NET_HDR_GSO_TCPV4), uint16(segmentSize)
	}
	frame := p.frame(l.n.sender, ownMAC)
	if p.offloaded {
		header.Flags = unix.VIRTIO_NET_HDR_F_NEEDS_CSUM
		header.ChecksumStart, header.ChecksumOffset = uint16(len(frame)-len(p.segment())), pick[uint16](p.protocol == tcp, 16, 6)
	}
	l.write(header, frame)
}

// read gives the next frame that is not the link's own multicast chatter.
func (l *tap) read(milliseconds int) []byte {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLIN}}, milliseconds)
		if err == unix.EINTR {
			continue
		}
		must(l.n.t, err)
		if ready == 0 {
			return nil
		}
		data := make([]byte, 1<<16)
		length, err := unix.Read(l.fd, data)
		must(l.n.t, err)
		if frame := data[binary.Size(virtioHeader{}):length]; frame[0]&1 == 0 {
			return frame
		}
	}
}

// sends checks the next packets that leave by the link, and their next hop.
func (l *tap) sends(nextHop netip.Addr, packets ...packet) {
	l.n.t.Helper()
	for _, p := range packets {
		p.offloaded = false
		if got, want := l.read(5000), p.frame(ownMAC, [6]byte(macOf(nextHop))); !bytes.Equal(got, want) {
			l.n.t.Fatalf("%s should send %v to %v by %v; drops %v\n got %d: %.200x\nwant %d: %.200x",
				l.name, p.from, p.to, nextHop, l.n.drops(), len(got), got, len(want), want)
		}
	}
}

// segments cuts a merged TCP packet up as the kernel does.
func (p packet) segments(size int) (parts []packet) {
	for first := 0; first < len(p.payload); first += size {
		part := p
		part.payload, part.sequence, part.id = p.payload[first:min(first+size, len(p.payload))], uint32(first), uint16(len(parts))
		parts = append(parts, part)
	}
	return parts
}
