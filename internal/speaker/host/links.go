package host

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// addresses gives those that the node really has, which leaves out what a proxy has added for IPVS.
func (w *Watcher) addresses() (map[netip.Addr]bool, error) {
	var forProxy []uint32
	err := w.links.Dump(unix.RTM_GETLINK, make([]byte, unix.SizeofIfInfomsg), func(reply []byte) {
		if slices.Contains(dataplane.IPVSLinks, unix.ByteSliceToString(nlsock.Attribute(reply[unix.SizeofIfInfomsg:], unix.IFLA_IFNAME))) {
			forProxy = append(forProxy, binary.NativeEndian.Uint32(reply[4:]))
		}
	})
	own := map[netip.Addr]bool{}
	return own, errors.Join(err, w.links.Dump(unix.RTM_GETADDR, make([]byte, unix.SizeofIfAddrmsg), func(reply []byte) {
		// Where there are both, IFA_ADDRESS may be the other end's.
		for _, kind := range []uint16{unix.IFA_LOCAL, unix.IFA_ADDRESS} {
			addr, ok := netip.AddrFromSlice(nlsock.Attribute(reply[unix.SizeofIfAddrmsg:], kind))
			if ok && !slices.Contains(forProxy, binary.NativeEndian.Uint32(reply[4:])) {
				own[addr] = true
				return
			}
		}
	}))
}
