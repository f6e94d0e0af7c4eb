package probe

import (
	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// askConntrack gets or deletes one entry by its original tuple, which costs the same in a table of any size.
// It reports whether there was one.
func askConntrack(request int, protocol uint8, f flow) bool {
	l := layoutOf(f.to.Addr())
	source, destination := uint16(nl.CTA_IP_V4_SRC), uint16(nl.CTA_IP_V4_DST)
	if l == ipv6 {
		source, destination = nl.CTA_IP_V6_SRC, nl.CTA_IP_V6_DST
	}
	attributes := netlink.NewAttributeEncoder()
	attributes.ByteOrder = be
	attributes.Nested(nl.CTA_TUPLE_ORIG, func(tuple *netlink.AttributeEncoder) error {
		tuple.Nested(nl.CTA_TUPLE_IP, func(ips *netlink.AttributeEncoder) error {
			ips.Bytes(source, f.from.Addr().AsSlice())
			ips.Bytes(destination, f.to.Addr().AsSlice())
			return nil
		})
		tuple.Nested(nl.CTA_TUPLE_PROTO, func(ports *netlink.AttributeEncoder) error {
			ports.Uint8(nl.CTA_PROTO_NUM, protocol)
			ports.Uint16(nl.CTA_PROTO_SRC_PORT, f.from.Port())
			ports.Uint16(nl.CTA_PROTO_DST_PORT, f.to.Port())
			return nil
		})
		return nil
	})
	data, err := attributes.Encode()
	if err != nil {
		return false
	}
	message := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|request, unix.NLM_F_ACK)
	message.AddData(&nl.Nfgenmsg{NfgenFamily: l.family, Version: unix.NFNETLINK_V0})
	message.AddRawData(data)
	_, err = message.Execute(unix.NETLINK_NETFILTER, 0)
	return err == nil
}
