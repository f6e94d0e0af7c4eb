package nftables

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// From linux/netconf.h.
const (
	netconfIndex    = 1
	netconfRPFilter = 3
	allDevices      = -1
	strict          = 1
)

// tunnelKinds are the link types that CNIs carry pod traffic in.
var tunnelKinds = []string{"vxlan", "geneve", "ipip", "wireguard"}

// strictTunnels names the tunnels that are up and take an IPv4 packet only if its source is routed through them.
func strictTunnels(links *nlsock.Conn) (names []string, err error) {
	modes, anyStrict := map[int32]uint32{}, false
	err = links.Dump(unix.RTM_GETNETCONF, []byte{unix.AF_INET, 0, 0, 0}, func(reply []byte) {
		index, mode := nlsock.Attribute(reply[4:], netconfIndex), nlsock.Attribute(reply[4:], netconfRPFilter)
		if len(index) == 4 && len(mode) == 4 {
			modes[int32(binary.NativeEndian.Uint32(index))] = binary.NativeEndian.Uint32(mode)
			anyStrict = anyStrict || binary.NativeEndian.Uint32(mode) == strict
		}
	})
	if err != nil || !anyStrict {
		return nil, err
	}
	err = links.Dump(unix.RTM_GETLINK, make([]byte, unix.SizeofIfInfomsg), func(reply []byte) {
		index, flags := int32(binary.NativeEndian.Uint32(reply[4:])), binary.NativeEndian.Uint32(reply[8:])
		attributes := reply[unix.SizeofIfInfomsg:]
		kind := unix.ByteSliceToString(nlsock.Attribute(nlsock.Attribute(attributes, unix.IFLA_LINKINFO), unix.IFLA_INFO_KIND))
		if flags&unix.IFF_UP != 0 && slices.Contains(tunnelKinds, kind) && max(modes[allDevices], modes[index]) == strict {
			names = append(names, unix.ByteSliceToString(nlsock.Attribute(attributes, unix.IFLA_IFNAME)))
		}
	})
	return names, err
}
