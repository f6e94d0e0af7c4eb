package layer2

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// sieve is a set of addresses, by their last ten bits. With it the kernel drops most announcements
// of other nodes' addresses, so that a large failover does not wake every speaker for each.
type sieve [32]uint32

func (s *sieve) add(ip netip.Addr) {
	bytes := ip.As16()
	last := binary.BigEndian.Uint32(bytes[12:])
	s[last>>5&31] |= 1 << (last & 31)
}

// pass goes on if the address whose last word is at that offset may be in the set, and drops the packet if not.
func (s *sieve) pass(offset uint32) []bpf.Instruction {
	lookUp := []bpf.Instruction{bpf.RetConstant{}}
	for i, word := range s {
		if word != 0 {
			lookUp = slices.Insert(lookUp, 0, []bpf.Instruction{
				bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(i), SkipTrue: 2},
				bpf.TXA{},
				bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: word, SkipTrue: uint8(len(lookUp)), SkipFalse: uint8(len(lookUp) - 1)},
			}...)
		}
	}
	return append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: offset, Size: 4},
		bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: 31},
		bpf.TAX{},
		bpf.LoadConstant{Dst: bpf.RegA, Val: 1},
		bpf.ALUOpX{Op: bpf.ALUOpShiftLeft},
		bpf.TAX{},
		bpf.LoadAbsolute{Off: offset, Size: 4},
		bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 5},
		bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: 31},
	}, lookUp...)
}

// arpFilter sifts gratuitous ARP. A short packet passes, to be counted as malformed.
func (s *sieve) arpFilter() []bpf.Instruction {
	const senderAt, targetAt, length = 14, 24, 28
	sift := s.pass(senderAt)
	return append([]bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtLen},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: length, SkipTrue: uint8(4 + len(sift))},
		bpf.LoadAbsolute{Off: targetAt, Size: 4},
		bpf.TAX{},
		bpf.LoadAbsolute{Off: senderAt, Size: 4},
		bpf.JumpIfX{Cond: bpf.JumpNotEqual, SkipTrue: uint8(len(sift))},
	}, sift...)
}

// ndpFilter passes solicitations, sifts advertisements, and drops all other IPv6.
func (s *sieve) ndpFilter() []bpf.Instruction {
	const nextHeaderAt, solicitation, advertisement = 6, 135, 136
	sift := s.pass(ndpOptionsAt - 4)
	return append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: nextHeaderAt, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: unix.IPPROTO_ICMPV6, SkipTrue: 3},
		bpf.LoadAbsolute{Off: ipv6HeaderLen, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: solicitation, SkipTrue: uint8(4 + len(sift))},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: advertisement, SkipTrue: 1},
		bpf.RetConstant{},
		bpf.LoadExtension{Num: bpf.ExtLen},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: ndpOptionsAt, SkipTrue: uint8(len(sift))},
	}, sift...)
}

// assemble ends a filter: what it lets by is taken, unless it is for another host, or for a VLAN
// on top of the device.
func assemble(d device, filter []bpf.Instruction) ([]bpf.RawInstruction, error) {
	return bpf.Assemble(append(filter,
		bpf.LoadExtension{Num: bpf.ExtType},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: unix.PACKET_MULTICAST, SkipTrue: 3},
		bpf.LoadExtension{Num: bpf.ExtInterfaceIndex},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: uint32(d.index), SkipTrue: 1},
		bpf.RetConstant{Val: maxPacket},
		bpf.RetConstant{},
	))
}
