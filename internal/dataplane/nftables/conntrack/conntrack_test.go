package conntrack

import (
	"errors"
	"net/netip"
	"strings"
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

func TestOnlyTheStreamsFlowsAreRead(t *testing.T) {
	testenv.Require(t)
	var asked []string
	var deleted int
	var left uint32
	stream := func(from, to string) Stream {
		return Stream{netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)}
	}
	err := testenv.NewNamespace(t, "node").Do(func() error {
		handle, err := netlink.NewHandle(unix.NETLINK_NETFILTER)
		if err != nil {
			return err
		}
		defer handle.Close()
		for port := range uint16(3) {
			err = errors.Join(err, track(handle, "198.51.100.1", "192.0.2.1", port+1), track(handle, "2001:db8::2", "2001:db8::1", port+1))
		}
		table, openErr := Open()
		if err = errors.Join(err, openErr); err != nil {
			return err
		}
		defer table.Close()
		deleted, err = table.SweepStreams([]Stream{
			stream("198.51.100.1:1", "192.0.2.1:9"), stream("198.51.100.1:77", "192.0.2.1:9"),
			stream("192.0.2.1:9", "198.51.100.1:2"), stream("[2001:db8::2]:1", "[2001:db8::1]:9"),
		}, func(flow Flow) bool {
			asked = append(asked, flow.Source.String())
			return flow.Source.Port() == 1
		})
		left, _ = table.Size()
		return err
	})
	if want := "198.51.100.1:1 198.51.100.1:2 [2001:db8::2]:1"; err != nil || strings.Join(asked, " ") != want || deleted != 2 || left != 4 {
		t.Errorf("asked about %v, deleted %d and left %d, want %s, 2 and 4: %v", asked, deleted, left, want, err)
	}
}
