package conntrack

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// The kernel passes over an entry far more quickly than it sends one, but walks the whole table for each filter.
const (
	largeTable   = 10000
	fewAddresses = 8
)

// From linux/netfilter/nfnetlink_conntrack.h and nf_internals.h.
const (
	statsMessage     = unix.NFNL_SUBSYS_CTNETLINK<<8 | 5
	entriesAttribute = 1

	filterAttribute, originalFlagsAttribute, replyFlagsAttribute = 25, 1, 2
	bySource, byDestination                                      = 1, 2
)

// filter picks the flows with some IPv4 address at one end of one direction.
type filter struct {
	tuple, flagsAttribute, address uint16
	flag                           uint32
}

var (
	begunTo    = filter{nl.CTA_TUPLE_ORIG, originalFlagsAttribute, nl.CTA_IP_V4_DST, byDestination}
	begunFrom  = filter{nl.CTA_TUPLE_ORIG, originalFlagsAttribute, nl.CTA_IP_V4_SRC, bySource}
	answeredBy = filter{nl.CTA_TUPLE_REPLY, replyFlagsAttribute, nl.CTA_IP_V4_SRC, bySource}
)

// requests leaves out IPv6 addresses, since most kernels invert a filter by one.
func (f filter) requests(addresses []netip.Addr) (requests [][]byte) {
	for _, address := range addresses {
		if address.Is4() {
			tuple := nlsock.Append(nil, nl.CTA_TUPLE_IP|unix.NLA_F_NESTED, nlsock.Append(nil, f.address, address.AsSlice()))
			flags := nlsock.Append(nil, f.flagsAttribute, binary.NativeEndian.AppendUint32(nil, f.flag))
			request := nlsock.Append(header(unix.AF_INET), f.tuple|unix.NLA_F_NESTED, tuple)
			requests = append(requests, nlsock.Append(request, filterAttribute|unix.NLA_F_NESTED, flags))
		}
	}
	return requests
}

// requests are the dumps that cover the addresses' flows.
func (t *Table) requests(addresses, urgentPods []netip.Addr) (requests [][]byte) {
	size, known := t.size()
	if known && size == 0 {
		return nil // Even then a dump walks every bucket.
	}
	if size >= largeTable && len(urgentPods) <= fewAddresses {
		requests = answeredBy.requests(urgentPods)
	}
	if size < largeTable || len(addresses) == 0 || len(addresses) > fewAddresses {
		return append(requests, header(unix.AF_UNSPEC))
	}
	requests = slices.Concat(requests, begunTo.requests(addresses), begunFrom.requests(addresses))
	if slices.ContainsFunc(addresses, netip.Addr.Is6) {
		requests = append(requests, header(unix.AF_INET6))
	}
	return requests
}

func header(family byte) []byte { return []byte{family, 0, 0, 0} }

// size counts the entries. A kernel that does not tell only costs time.
func (t *Table) size() (entries uint32, known bool) {
	if _, err := t.conn.Send(netlink.Message{Header: netlink.Header{Type: statsMessage, Flags: netlink.Request}, Data: header(unix.AF_UNSPEC)}); err != nil {
		return 0, false
	}
	_ = t.conn.Read(func(reply netlink.Header, data []byte) {
		if count := nlsock.Attribute(data[min(headerSize, len(data)):], entriesAttribute); reply.Type == statsMessage && len(count) == 4 {
			entries, known = binary.BigEndian.Uint32(count), true
		}
	})
	return entries, known
}
