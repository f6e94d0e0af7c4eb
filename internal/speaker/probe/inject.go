package probe

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A socket can only send on a link. To have a frame arrive on one, it is sent on the loopback link,
// where a program or filter that lasts for that one frame redirects it to the uplink's ingress.
const (
	loopbackIndex    = 1
	redirectPriority = 0x6c62
)

// senderMAC is how the frame is known. The loopback link's own frames have zeros there.
var senderMAC = []byte{2, 0, 0, 0, 0, 1}

var redirectLock sync.Mutex

func redirectFilter() *netlink.U32 {
	return &netlink.U32{FilterAttrs: netlink.FilterAttrs{
		LinkIndex: loopbackIndex, Parent: netlink.HANDLE_MIN_EGRESS, Priority: redirectPriority, Protocol: unix.ETH_P_ALL,
	}}
}

// inject has an IP packet arrive on a link, ahead of every program and rule there.
func inject(l layout, packet []byte, uplink netlink.Link) error {
	redirectLock.Lock()
	defer redirectLock.Unlock()
	// tcx runs ahead of every filter, and so of a CNI's program there, which would take the frame for the node's own.
	if program, err := redirectProgram(uplink.Attrs().Index); err == nil {
		defer program.Close()
		if attachment, err := attachFirst(program, loopbackIndex); err == nil {
			defer attachment.Close()
			return sendFrame(l, packet, uplink)
		}
	}
	return injectByFilter(l, packet, uplink)
}

func clsactOn(index int) netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
}

// injectByFilter needs neither tcx nor the right to load a program.
func injectByFilter(l layout, packet []byte, uplink netlink.Link) (err error) {
	qdisc := clsactOn(loopbackIndex)
	if err := netlink.QdiscAdd(qdisc); err == nil {
		defer func() { _ = netlink.QdiscDel(qdisc) }() // An empty one does no harm.
	} else if !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding a clsact qdisc to lo, which takes the kernel's sch_ingress: %w", err)
	}
	if err := removeRedirect(); err != nil {
		return err
	}
	redirect := netlink.NewMirredAction(uplink.Attrs().Index)
	redirect.MirredAction = netlink.TCA_INGRESS_REDIR
	filter := redirectFilter()
	const sourceMACOffset = -8 // From the IP header.
	filter.Sel = &netlink.TcU32Sel{Flags: netlink.TC_U32_TERMINAL, Keys: []netlink.TcU32Key{{Off: sourceMACOffset, Mask: 0xffffffff, Val: be.Uint32(senderMAC)}}}
	filter.Actions = []netlink.Action{redirect}
	if err := netlink.FilterAdd(filter); err != nil {
		return fmt.Errorf("adding a filter to lo, which takes the kernel's cls_u32 and act_mirred: %w", err)
	}
	defer func() { err = errors.Join(err, removeRedirect()) }()
	return sendFrame(l, packet, uplink)
}

func sendFrame(l layout, packet []byte, uplink netlink.Link) error {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	receiverMAC := make([]byte, len(senderMAC))
	copy(receiverMAC, uplink.Attrs().HardwareAddr)
	frame := slices.Concat(receiverMAC, senderMAC, be.AppendUint16(nil, l.etherType), packet)
	return unix.Sendto(fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: loopbackIndex, Protocol: networkOrder(l.etherType)})
}

func removeRedirect() error {
	// Which of the two errors says that there is no such filter depends on whether there is a qdisc.
	if err := netlink.FilterDel(redirectFilter()); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("removing a filter from lo: %w", err)
	}
	return nil
}
