package conntrack

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func track(handle *netlink.Handle, from, to string, port uint16) error {
	source, destination := netip.MustParseAddr(from), netip.MustParseAddr(to)
	family := netlink.InetFamily(unix.AF_INET)
	if source.Is6() {
		family = unix.AF_INET6
	}
	return handle.ConntrackCreate(netlink.ConntrackTable, family, &netlink.ConntrackFlow{
		FamilyType: uint8(family), TimeOut: 300,
		Forward: netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: source.AsSlice(), DstIP: destination.AsSlice(), SrcPort: port, DstPort: 9},
		Reverse: netlink.IPTuple{Protocol: unix.IPPROTO_UDP, SrcIP: destination.AsSlice(), DstIP: source.AsSlice(), SrcPort: 9, DstPort: port},
	})
}

func TestALargeTableIsNotReadForAFewAddresses(t *testing.T) {
	testenv.Require(t)
	var asked, deleted int
	var left uint32
	var first netip.Addr
	pod := netip.MustParseAddr("198.51.100.9")
	err := testenv.NewNamespace(t, "node").Do(func() error {
		handle, err := netlink.NewHandle(unix.NETLINK_NETFILTER)
		if err != nil {
			return err
		}
		defer handle.Close()
		for port := range uint16(largeTable) {
			err = errors.Join(err, track(handle, "198.51.100.1", "198.51.100.2", port+1))
		}
		err = errors.Join(err,
			track(handle, "198.51.100.1", "192.0.2.1", 1), track(handle, "192.0.2.1", pod.String(), 2),
			track(handle, "2001:db8::2", "2001:db8::1", 1), track(handle, "2001:db8::1", "2001:db8::2", 2))
		table, openErr := Open()
		if err = errors.Join(err, openErr); err != nil {
			return err
		}
		defer table.Close()
		deleted, err = table.Sweep([]netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}, []netip.Addr{pod}, func(flow Flow) bool {
			if asked++; asked == 1 {
				first = flow.NewDestination.Addr()
			}
			return true
		})
		left, _ = table.size()
		return err
	})
	if first != pod {
		t.Errorf("the first flow led to %v, want the urgent pod", first)
	}
	if err != nil || asked != 4 || deleted != 4 || left != largeTable {
		t.Errorf("asked about %d flows, deleted %d and left %d, want 4, 4 and %d: %v", asked, deleted, left, largeTable, err)
	}
}
