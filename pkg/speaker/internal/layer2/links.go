package layer2

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// Link is an interface as a node's report has it.
type Link = cluster.Link

// MAC is an Ethernet address.
type MAC = cluster.MAC

// device is an Ethernet interface that is up and has a carrier.
type device struct {
	Link
	index     int
	veth      bool
	addresses []netip.Addr
}

func (d device) equal(other device) bool {
	return d.Equal(other.Link) && d.index == other.index && slices.Equal(d.addresses, other.addresses)
}

// containerPlumbing matches the interfaces that CNIs, proxies and hypervisors make.
var containerPlumbing = regexp.MustCompile(
	`^(docker|cbr|dummy|virbr|lxc|veth|cali|tunl|flannel|kube-|cni|nodelocaldns|cilium_|vxlan|genev|antrea-|weave|ovn-k8s)`)

// IsContainerPlumbing guesses by its name whether an interface leads only to pods.
func IsContainerPlumbing(name string) bool { return containerPlumbing.MatchString(name) }

// facesLAN guesses whether a device leads anywhere but to pods.
func (d device) facesLAN() bool {
	return !IsContainerPlumbing(d.Name) && (!d.veth || len(d.Subnets) > 0)
}

// scanDevices lists the devices by name, except as preferRouted has it.
func scanDevices() ([]device, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, fmt.Errorf("listing interfaces: %w", err)
	}
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing addresses: %w", err)
	}
	byIndex := map[int][]netlink.Addr{}
	for _, address := range addresses {
		byIndex[address.LinkIndex] = append(byIndex[address.LinkIndex], address)
	}
	var devices []device
	for _, link := range links {
		attrs := link.Attrs()
		const wanted = unix.IFF_UP | unix.IFF_LOWER_UP
		if attrs.RawFlags&(wanted|unix.IFF_NOARP|unix.IFF_LOOPBACK) != wanted || attrs.MasterIndex != 0 || len(attrs.HardwareAddr) != len(MAC{}) {
			continue
		}
		d := device{Link: Link{Name: attrs.Name, MAC: MAC(attrs.HardwareAddr)}, index: attrs.Index, veth: link.Type() == "veth"}
		for _, address := range byIndex[attrs.Index] {
			d.add(address.IPNet)
		}
		slices.SortFunc(d.Subnets, netipx.ComparePrefix)
		d.Subnets = slices.Compact(d.Subnets)
		devices = append(devices, d)
	}
	slices.SortFunc(devices, func(a, b device) int { return strings.Compare(a.Name, b.Name) })
	return devices, preferRouted(devices)
}

func (d *device) add(address *net.IPNet) {
	prefix, ok := netipx.FromStdIPNet(address)
	if !ok || !prefix.Addr().IsGlobalUnicast() {
		return
	}
	d.addresses = append(d.addresses, prefix.Addr())
	if !prefix.IsSingleIP() {
		d.Subnets = append(d.Subnets, prefix.Masked())
	}
}

// WatchKernel signals changed once it listens, and whenever the kernel speaks in one of the
// rtnetlink groups. What it says does not matter, so a lost message does not either.
func WatchKernel(ctx context.Context, groups uint32, changed kube.Wake) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(fd), "rtnetlink")
	defer socket.Close()
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	for discard := make([]byte, 1); ; {
		changed.Signal()
		if _, err := socket.Read(discard); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
	}
}
