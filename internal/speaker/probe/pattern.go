package probe

import (
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/net/bpf"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// A pattern describes packets, so that nftables, a socket filter and Go all pick the same ones. It goes by
// offsets from the IP header, because older kernels do not find the transport header at an interface's egress.
type pattern []field

// field holds if the number of size bytes at offset is from low to high.
type field struct{ offset, size, low, high uint32 }

func equal(offset, size, value uint32) field { return field{offset, size, value, value} }

func (l layout) carries(protocol uint8, fields ...field) pattern {
	return append(pattern{equal(l.protocol, 1, uint32(protocol))}, fields...)
}

func addressAt(offset uint32, ip netip.Addr) (p pattern) {
	for word := range slices.Chunk(ip.AsSlice(), 4) {
		p, offset = append(p, equal(offset, 4, be.Uint32(word))), offset+4
	}
	return p
}

// itself matches the probe, and its reset, however they have been translated.
func (p Probe) itself() pattern {
	l := layoutOf(p.To.Addr())
	mark := field{l.transport + 4, 4, p.Token, p.Token + 1}
	if p.Protocol == ports.UDP {
		mark = equal(l.transport+8, 4, be.Uint32([]byte(payload)))
	}
	return l.carries(p.protocolNumber(), equal(l.label, 2, uint32(p.label())), mark)
}

// unreachable matches an ICMP error that quotes the probe.
func (p Probe) unreachable() pattern {
	l := layoutOf(p.To.Addr())
	return l.carries(l.icmp, equal(l.transport, 1, l.unreachable), equal(l.transport+8+l.label, 2, uint32(p.label())))
}

// replies match what the pod sends back from one of podPorts. For UDP they match some other packets too.
func (p Probe) replies(podPorts []uint16) []pattern {
	l := layoutOf(p.To.Addr())
	if p.Protocol != ports.UDP {
		return []pattern{l.carries(p.protocolNumber(), equal(l.transport+8, 4, p.Token+1))}
	}
	all := []pattern{append(l.carries(p.protocolNumber(), equal(l.transport+2, 2, uint32(p.From.Port()))), addressAt(l.destination, p.From.Addr())...)}
	for _, port := range podPorts {
		// A masquerade gives a port below 512 another one below 512.
		all = append(all, l.carries(p.protocolNumber(), equal(l.transport, 2, uint32(port)), field{l.transport + 2, 2, 1, 511}))
	}
	return all
}

func (p pattern) matches(packet []byte) bool {
	return !slices.ContainsFunc(p, func(f field) bool {
		if len(packet) < int(f.offset+f.size) {
			return true
		}
		var value uint32
		for _, b := range packet[f.offset : f.offset+f.size] {
			value = value<<8 | uint32(b)
		}
		return value < f.low || value > f.high
	})
}

func (p pattern) expressions() (all []expr.Any) {
	for _, f := range p {
		low, high := be.AppendUint32(nil, f.low)[4-f.size:], be.AppendUint32(nil, f.high)[4-f.size:]
		if all = append(all, load(f.offset, f.size)); f.low == f.high {
			all = append(all, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: low})
		} else {
			all = append(all, &expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: low, ToData: high})
		}
	}
	return all
}

func load(offset, size uint32) expr.Any {
	return &expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size, DestRegister: 1}
}

// socketFilter keeps the headers of the packets that match any of the patterns.
func (l layout) socketFilter(patterns []pattern) ([]bpf.RawInstruction, error) {
	program := []bpf.Instruction{
		bpf.LoadExtension{Num: bpf.ExtProto}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(l.etherType), SkipTrue: 1}, bpf.RetConstant{},
	}
	for _, p := range patterns {
		for i, f := range p {
			rest := uint8(3*(len(p)-1-i) + 1)
			program = append(program, bpf.LoadAbsolute{Off: f.offset, Size: int(f.size)},
				bpf.JumpIf{Cond: bpf.JumpLessThan, Val: f.low, SkipTrue: rest + 1},
				bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: f.high, SkipTrue: rest})
		}
		program = append(program, bpf.RetConstant{Val: headerBytes})
	}
	return bpf.Assemble(append(program, bpf.RetConstant{}))
}

// headerBytes covers all that any pattern of a Watch reads.
const headerBytes = 64
