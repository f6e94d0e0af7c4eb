package probe

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// traceEvent says that a traced packet has matched a rule, or reached the end of a chain.
type traceEvent struct {
	family       uint8
	table, chain string
	// rule is 0 at the end of a base chain.
	rule            uint64
	dropped, passed bool
	// packet has the headers as they were when it entered the base chain.
	packet []byte
}

var familyNames = map[uint8]string{
	unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6", unix.NFPROTO_NETDEV: "netdev", unix.NFPROTO_BRIDGE: "bridge",
}

// traceReader hears every nftables table, those of iptables-nft too.
type traceReader struct {
	*netlink.Conn
	// packets has the headers by trace id, since only the first event in each base chain carries them.
	packets map[uint32][]byte
}

func listenForTraces() (*traceReader, error) {
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: 1 << (unix.NFNLGRP_NFTRACE - 1)})
	if err != nil {
		return nil, fmt.Errorf("listening for netfilter's traces: %w", err)
	}
	_ = conn.SetReadBuffer(4 << 20) // The usual size does for all but a flood.
	return &traceReader{conn, map[uint32][]byte{}}, nil
}

func (r *traceReader) read() (events []traceEvent, err error) {
	messages, err := r.Receive()
	if errors.Is(err, unix.ENOBUFS) {
		return nil, nil
	}
	for _, message := range messages {
		if len(message.Data) > 4 {
			events = append(events, r.decode(message.Data))
		}
	}
	return events, err
}

func (r *traceReader) decode(data []byte) traceEvent {
	const verdictDrop, most = 0, 4096
	e := traceEvent{family: data[0]}
	attributes, err := netlink.NewAttributeDecoder(data[4:])
	if err != nil {
		return e
	}
	attributes.ByteOrder = be
	var id uint32
	var network, transport []byte
	for attributes.Next() {
		switch attributes.Type() {
		case unix.NFTA_TRACE_ID:
			id = attributes.Uint32()
		case unix.NFTA_TRACE_TABLE:
			e.table = attributes.String()
		case unix.NFTA_TRACE_CHAIN:
			e.chain = attributes.String()
		case unix.NFTA_TRACE_RULE_HANDLE:
			e.rule = attributes.Uint64()
		case unix.NFTA_TRACE_NETWORK_HEADER:
			network = attributes.Bytes()
		case unix.NFTA_TRACE_TRANSPORT_HEADER:
			transport = attributes.Bytes()
		case unix.NFTA_TRACE_POLICY:
			e.dropped = attributes.Uint32() == verdictDrop
			e.passed = !e.dropped
		case unix.NFTA_TRACE_VERDICT:
			attributes.Nested(func(verdict *netlink.AttributeDecoder) error {
				for verdict.Next() {
					e.dropped = e.dropped || verdict.Type() == unix.NFTA_VERDICT_CODE && verdict.Uint32() == verdictDrop
				}
				return nil
			})
		}
	}
	if network != nil {
		if len(r.packets) >= most {
			clear(r.packets)
		}
		r.packets[id] = slices.Concat(network, transport)
	}
	e.packet = r.packets[id]
	return e
}
