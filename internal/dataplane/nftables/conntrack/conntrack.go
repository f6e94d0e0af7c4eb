// Package conntrack removes chosen entries from the kernel's connection table.
package conntrack

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

const (
	getMessage       = unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_GET
	deleteMessage    = unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_DELETE
	statsMessage     = unix.NFNL_SUBSYS_CTNETLINK<<8 | 5
	entriesAttribute = 1
	headerSize       = 4
	seenReply        = 1 << 1
	errorsThatFit    = 64 // in a socket's default receive buffer
)

// Flow is one entry. A protocol without ports has port 0.
type Flow struct {
	Protocol uint8
	// Source and Destination are as the first packet came in.
	Source, Destination netip.AddrPort
	// NewSource and NewDestination are as it went on.
	NewSource, NewDestination netip.AddrPort
	Answered                  bool
}

// Table is the connection table of one network namespace.
type Table struct{ conn *nlsock.Conn }

// Open opens the table of the calling thread's network namespace.
func Open() (*Table, error) {
	conn, err := nlsock.Dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("opening conntrack: %w", err)
	}
	return &Table{conn: conn}, nil
}

// Close releases the socket. The Table may be nil.
func (t *Table) Close() {
	if t != nil {
		t.conn.Close()
	}
}

// Size counts the entries. Not every kernel tells.
func (t *Table) Size() (entries uint32, known bool) {
	err := t.ask(statsMessage, header(unix.AF_UNSPEC), func(reply []byte) {
		if count := nlsock.Attribute(reply[headerSize:], entriesAttribute); len(count) == 4 {
			entries, known = binary.BigEndian.Uint32(count), true
		}
	})
	return entries, known && err == nil
}

// Sweep deletes the flows that are wrong, and counts them. It gives the kernel no filter: that would walk
// the whole table in one go, while no packet is handled on its core and no other request is served.
func (t *Table) Sweep(wrong func(Flow) bool) (int, error) {
	if size, known := t.Size(); known && size == 0 {
		return 0, nil // Even then a dump walks every bucket.
	}
	return t.sweep(wrong, func(each func([]byte)) error { return t.conn.Dump(getMessage, header(unix.AF_UNSPEC), each) })
}

// Stream is the ends of a UDP packet in either direction of its flow, before any translation.
type Stream struct{ Source, Destination netip.AddrPort }

// SweepStreams is Sweep for the flows of these streams alone. The table's size does not slow it.
func (t *Table) SweepStreams(streams []Stream, wrong func(Flow) bool) (int, error) {
	return t.sweep(wrong, func(each func([]byte)) error {
		for _, stream := range streams {
			if err := t.ask(getMessage, stream.request(), each); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s Stream) request() []byte {
	family, from, to := byte(unix.AF_INET), uint16(nl.CTA_IP_V4_SRC), uint16(nl.CTA_IP_V4_DST)
	if s.Source.Addr().Is6() {
		family, from, to = unix.AF_INET6, nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	addresses := nlsock.Append(nlsock.Append(nil, from, s.Source.Addr().AsSlice()), to, s.Destination.Addr().AsSlice())
	ports := nlsock.Append(nil, nl.CTA_PROTO_NUM, []byte{unix.IPPROTO_UDP})
	ports = nlsock.Append(ports, nl.CTA_PROTO_SRC_PORT, binary.BigEndian.AppendUint16(nil, s.Source.Port()))
	ports = nlsock.Append(ports, nl.CTA_PROTO_DST_PORT, binary.BigEndian.AppendUint16(nil, s.Destination.Port()))
	tuple := nlsock.Append(nlsock.Append(nil, nl.CTA_TUPLE_IP|unix.NLA_F_NESTED, addresses), nl.CTA_TUPLE_PROTO|unix.NLA_F_NESTED, ports)
	return nlsock.Append(header(family), nl.CTA_TUPLE_ORIG|unix.NLA_F_NESTED, tuple)
}

func header(family byte) []byte { return []byte{family, 0, 0, 0} }

// ask sends a request that has one reply, and passes that on unless it is a refusal.
func (t *Table) ask(kind netlink.HeaderType, request []byte, each func([]byte)) error {
	if _, err := t.conn.Send(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: request}); err != nil {
		return err
	}
	return t.conn.Read(func(reply netlink.Header, data []byte) {
		if reply.Type != netlink.Error && len(data) >= headerSize {
			each(data)
		}
	})
}

func (t *Table) sweep(wrong func(Flow) bool, read func(each func([]byte)) error) (int, error) {
	var doomed []netlink.Message
	err := read(func(message []byte) {
		if flow := parse(message[headerSize:]); flow.Source.IsValid() && wrong(flow) {
			doomed = append(doomed, deletion(message))
		}
	})
	if err != nil {
		return 0, fmt.Errorf("reading conntrack: %w", err)
	}
	for chunk := range slices.Chunk(doomed, errorsThatFit) {
		if err := t.conn.Do(chunk, unix.ENOENT); err != nil {
			return 0, fmt.Errorf("deleting conntrack entries: %w", err)
		}
	}
	return len(doomed), nil
}

// deletion names the entry by its id too, which spares a newer one with the same tuple.
func deletion(message []byte) netlink.Message {
	request := slices.Clone(message[:headerSize])
	for kind, value := range nlsock.Attributes(message[headerSize:]) {
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			request = nlsock.Append(request, kind|unix.NLA_F_NESTED, value)
		case nl.CTA_ZONE, nl.CTA_ID:
			request = nlsock.Append(request, kind, value)
		}
	}
	return netlink.Message{Header: netlink.Header{Type: deleteMessage, Flags: netlink.Request}, Data: request}
}

func parse(attributes []byte) (flow Flow) {
	for kind, value := range nlsock.Attributes(attributes) {
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			flow.Protocol, flow.Source, flow.Destination = parseTuple(value)
		case nl.CTA_TUPLE_REPLY:
			_, flow.NewDestination, flow.NewSource = parseTuple(value)
		case nl.CTA_STATUS:
			flow.Answered = binary.BigEndian.Uint32(value)&seenReply != 0
		}
	}
	return flow
}

func parseTuple(tuple []byte) (protocol uint8, source, destination netip.AddrPort) {
	var from, to netip.Addr
	for kind, value := range nlsock.Attributes(nlsock.Attribute(tuple, nl.CTA_TUPLE_IP)) {
		switch kind {
		case nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC:
			from, _ = netip.AddrFromSlice(value)
		case nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST:
			to, _ = netip.AddrFromSlice(value)
		}
	}
	var fromPort, toPort uint16
	for kind, value := range nlsock.Attributes(nlsock.Attribute(tuple, nl.CTA_TUPLE_PROTO)) {
		switch kind {
		case nl.CTA_PROTO_NUM:
			protocol = value[0]
		case nl.CTA_PROTO_SRC_PORT:
			fromPort = binary.BigEndian.Uint16(value)
		case nl.CTA_PROTO_DST_PORT:
			toPort = binary.BigEndian.Uint16(value)
		}
	}
	return protocol, netip.AddrPortFrom(from, fromPort), netip.AddrPortFrom(to, toPort)
}
