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
	getMessage    = unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_GET
	deleteMessage = unix.NFNL_SUBSYS_CTNETLINK<<8 | nl.IPCTNL_MSG_CT_DELETE
	headerSize    = 4
	seenReply     = 1 << 1
	errorsThatFit = 64 // in a socket's default receive buffer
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

// Sweep deletes the flows that are wrong, and counts them. It asks at least about those that began
// from or to one of the addresses, and with none given about all. Those that lead to an urgent pod come first.
func (t *Table) Sweep(addresses, urgentPods []netip.Addr, wrong func(Flow) bool) (deleted int, err error) {
	for _, request := range t.requests(addresses, urgentPods) {
		count, err := t.sweep(request, wrong)
		if deleted += count; err != nil {
			return deleted, err
		}
	}
	return deleted, nil
}

func (t *Table) sweep(request []byte, wrong func(Flow) bool) (int, error) {
	var doomed []netlink.Message
	err := t.conn.Dump(getMessage, request, func(message []byte) {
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
