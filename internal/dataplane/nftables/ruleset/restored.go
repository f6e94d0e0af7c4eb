package ruleset

import (
	"encoding/binary"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A node may save `nft list ruleset` and load it at every boot, even long after we are gone. Such
// a copy leads to pods of the past, and nft's language cannot say which checksums a rule mends.
// So the copy must do nothing, while the tables that a stopped speaker leaves must go on working.
//
// One element tells them apart. Ours has a bit set in its key's padding, so no packet matches it.
// nft prints no padding and loads zeros, so in a copy every packet does.

var (
	linkProtocol = meta(expr.MetaKeyPROTOCOL, 2)
	// leaveIfRestored must come before a rule changes or drops a packet.
	leaveIfRestored = append(restored.has(linkProtocol, linkProtocol), accept...)
)

func (f family) etherType() string {
	return string(binary.BigEndian.AppendUint16(nil, [familyCount]uint16{ipv4: unix.ETH_P_IP, ipv6: unix.ETH_P_IPV6, arp: unix.ETH_P_ARP}[f]))
}

func (f family) marker(padding byte) Element {
	column := f.etherType() + string([]byte{0, padding})
	return Element{data: column + column, set: restored, family: f}
}

// original is the element that we write, and copied is what nft makes of it.
func (f family) original() Element { return f.marker(1) }
func (f family) copied() Element   { return f.marker(0) }
