package testenv

import (
	"fmt"
	"runtime"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Veth joins two namespaces with a cable whose ends are up. Checksum offload is off: with it on,
// a veth delivers packets whose checksums are wrong.
func Veth(t T, a *Namespace, aName string, b *Namespace, bName string) {
	t.Helper()
	a.IP(t, fmt.Sprintf("link add name %s up type veth peer name %s netns %s", aName, bName, b.Name))
	b.IP(t, "link set dev "+bName+" up")
	for _, end := range []struct {
		ns   *Namespace
		name string
	}{{a, aName}, {b, bName}} {
		if err := end.ns.Do(func() error { return disableChecksumOffload(end.name) }); err != nil {
			t.Fatalf("in %s: turning checksum offload off on %s: %v", end.ns.Name, end.name, err)
		}
	}
}

// Bridge is a switch: the interface br0 in a namespace of its own.
type Bridge struct {
	*Namespace
	ports int
}

// NewBridge makes a switch that floods multicast and filters nothing.
func NewBridge(t T, name string) *Bridge {
	t.Helper()
	b := &Bridge{Namespace: NewNamespace(t, name)}
	b.Sysctl(t, "net.ipv6.conf.default.disable_ipv6=1")
	b.IP(t, "link add name br0 up type bridge mcast_snooping 0")
	return b
}

// Plug gives ns an interface on the switch, with addresses such as "192.0.2.1/24". It returns the
// name of the switch's port; setting that down pulls the cable.
func (b *Bridge) Plug(t T, ns *Namespace, name string, addresses ...string) (port string) {
	t.Helper()
	b.ports++
	port = fmt.Sprintf("port%d", b.ports)
	Veth(t, b.Namespace, port, ns, name)
	b.IP(t, "link set dev "+port+" master br0")
	var commands []string
	for _, address := range addresses {
		commands = append(commands, "addr add "+address+" dev "+name)
	}
	ns.IP(t, commands...)
	return port
}

// noTentativeAddress fails while the kernel has yet to take up a new IPv6 address, which it does
// in the background even with no duplicate detection.
func noTentativeAddress() error {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V6)
	for _, address := range addresses {
		if address.Flags&unix.IFA_F_TENTATIVE == 0 {
			continue
		}
		if link, err := netlink.LinkByIndex(address.LinkIndex); err == nil && link.Attrs().RawFlags&unix.IFF_LOWER_UP != 0 {
			return fmt.Errorf("%s is still tentative", address)
		}
	}
	return err
}

func disableChecksumOffload(name string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for _, op := range []uint32{unix.ETHTOOL_STXCSUM, unix.ETHTOOL_SRXCSUM} {
		value := &struct{ op, on uint32 }{op: op}
		request := struct {
			name [unix.IFNAMSIZ]byte
			data unsafe.Pointer
			_    [16]byte
		}{data: unsafe.Pointer(value)}
		copy(request.name[:], name)
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
		runtime.KeepAlive(value)
		if errno != 0 {
			return errno
		}
	}
	return nil
}
