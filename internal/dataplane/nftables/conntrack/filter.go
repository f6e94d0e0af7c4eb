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

	filterAttribute, originalFlagsAttribute = 25, 1
	bySource, byDestination                 = 1, 2
)

// requests are the dumps that cover the addresses' flows.
func (t *Table) requests(addresses []netip.Addr) (requests [][]byte) {
	if len(addresses) == 0 || len(addresses) > fewAddresses || t.size() < largeTable {
		return [][]byte{header(unix.AF_UNSPEC)}
	}
	for _, end := range []struct {
		attribute uint16
		flag      uint32
	}{{nl.CTA_IP_V4_DST, byDestination}, {nl.CTA_IP_V4_SRC, bySource}} {
		for _, address := range addresses {
			if address.Is4() {
				tuple := nlsock.Append(nil, nl.CTA_TUPLE_IP|unix.NLA_F_NESTED, nlsock.Append(nil, end.attribute, address.AsSlice()))
				flags := nlsock.Append(nil, originalFlagsAttribute, binary.NativeEndian.AppendUint32(nil, end.flag))
				request := nlsock.Append(header(unix.AF_INET), nl.CTA_TUPLE_ORIG|unix.NLA_F_NESTED, tuple)
				requests = append(requests, nlsock.Append(request, filterAttribute|unix.NLA_F_NESTED, flags))
			}
		}
	}
	// Most kernels invert a filter by IPv6 address.
	if slices.ContainsFunc(addresses, netip.Addr.Is6) {
		requests = append(requests, header(unix.AF_INET6))
	}
	return requests
}

func header(family byte) []byte { return []byte{family, 0, 0, 0} }

// size counts the entries. It is 0 if the kernel does not tell, which only costs time.
func (t *Table) size() (entries uint32) {
	if _, err := t.conn.Send(netlink.Message{Header: netlink.Header{Type: statsMessage, Flags: netlink.Request}, Data: header(unix.AF_UNSPEC)}); err != nil {
		return 0
	}
	_ = t.conn.Read(func(reply netlink.Header, data []byte) {
		if count := nlsock.Attribute(data[min(headerSize, len(data)):], entriesAttribute); reply.Type == statsMessage && len(count) == 4 {
			entries = binary.BigEndian.Uint32(count)
		}
	})
	return entries
}
