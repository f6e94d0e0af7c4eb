package probe

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// A packet that a tc program redirects meets no netfilter hook, not even the egress one. So where a CNI
// forwards in eBPF, the guard must be a program too, and so must the way in. Both are short enough to assemble here.

// What a tc program returns.
const next, shot = -1, 2

// guardKey is a client's address and port. With Service set it stands for the probe itself, on its way to that address.
type guardKey struct {
	Client, Service [16]byte
	Port            [2]byte
	_               [6]byte
}

func keyOf(client netip.AddrPort, service netip.Addr) (key guardKey) {
	copy(key.Client[:], client.Addr().AsSlice())
	copy(key.Service[:], service.AsSlice())
	be.PutUint16(key.Port[:], client.Port())
	return key
}

// guardEntry has when the guard ends, by the monotonic clock, and the headers of the last packet that it dropped.
type guardEntry struct {
	Until   uint64
	Headers [headerBytes]byte
}

// Places on the guard program's stack.
const (
	clientAt, serviceAt, portAt = -40, -24, -8
	scratchAt                   = -48
)

// guarded is one kind of packet, and where it has the parts of a guardKey.
type guarded struct {
	pattern
	client, service, port uint32
	// headers is how much of the transport header every such packet has.
	headers uint32
}

func (l layout) guarded() (all []guarded) {
	for protocol, size := range map[uint8]uint32{unix.IPPROTO_TCP: 20, unix.IPPROTO_UDP: 8} {
		all = append(all, guarded{l.carries(protocol), l.destination, 0, l.transport + 2, size},
			guarded{l.carries(protocol), l.source, l.destination, l.transport, max(size, 12)})
	}
	for _, types := range l.errorTypes() {
		all = append(all, guarded{l.carries(l.icmp, types), l.destination, 0, 2*l.transport + 8, 16})
	}
	return all
}

// copyFrom copies from the IP header on, to an offset from a register. It jumps if the packet is too short.
func copyFrom(offset, size uint32, to asm.Register, at int32, orElse string) asm.Instructions {
	const fromNetworkHeader = 1
	return asm.Instructions{
		asm.Mov.Reg(asm.R1, asm.R6), asm.Mov.Imm(asm.R2, int32(offset)), asm.Mov.Reg(asm.R3, to), asm.Add.Imm(asm.R3, at),
		asm.Mov.Imm(asm.R4, int32(size)), asm.Mov.Imm(asm.R5, fromNetworkHeader), asm.FnSkbLoadBytesRelative.Call(), asm.JNE.Imm(asm.R0, 0, orElse),
	}
}

// guardProgram drops the packets that have an entry which has not run out, and prolongs that.
func guardProgram(entries *ebpf.Map) (*ebpf.Program, error) {
	const protocolInContext = 16
	code := asm.Instructions{asm.Mov.Reg(asm.R6, asm.R1)}
	for _, l := range []layout{ipv4, ipv6} {
		for _, g := range l.guarded() {
			skip := fmt.Sprint("after-", len(code))
			code = append(code, asm.LoadMem(asm.R0, asm.R6, protocolInContext, asm.Word), asm.JNE.Imm(asm.R0, int32(networkOrder(l.etherType)), skip))
			for _, f := range g.pattern { // Each is one byte.
				code = append(code, copyFrom(f.offset, 1, asm.RFP, scratchAt, skip)...)
				code = append(code, asm.LoadMem(asm.R0, asm.RFP, scratchAt, asm.Byte), asm.JLT.Imm(asm.R0, int32(f.low), skip), asm.JGT.Imm(asm.R0, int32(f.high), skip))
			}
			code = append(code, asm.Mov.Imm(asm.R0, 0))
			for at := int16(clientAt); at < 0; at += 8 {
				code = append(code, asm.StoreMem(asm.RFP, at, asm.R0, asm.DWord))
			}
			code = append(code, copyFrom(g.client, l.addressSize, asm.RFP, clientAt, skip)...)
			code = append(code, copyFrom(g.port, 2, asm.RFP, portAt, skip)...)
			if g.service != 0 {
				code = append(code, copyFrom(g.service, l.addressSize, asm.RFP, serviceAt, skip)...)
			}
			code = append(code, asm.LoadMapPtr(asm.R1, entries.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, clientAt),
				asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, skip), asm.Mov.Reg(asm.R7, asm.R0),
				asm.FnKtimeGetNs.Call(), asm.LoadMem(asm.R1, asm.R7, 0, asm.DWord), asm.JGT.Reg(asm.R0, asm.R1, skip),
				asm.LoadImm(asm.R1, int64(guardFor), asm.DWord), asm.Add.Reg(asm.R0, asm.R1), asm.StoreMem(asm.R7, 0, asm.R0, asm.DWord))
			code = append(code, copyFrom(0, l.transport+g.headers, asm.R7, 8, "drop")...)
			code = append(code, asm.Ja.Label("drop"), asm.Mov.Imm(asm.R0, next).WithSymbol(skip))
		}
	}
	return loadProgram(guardProgramName, append(code, asm.Return(), asm.Mov.Imm(asm.R0, shot).WithSymbol("drop"), asm.Return()))
}

// redirectProgram has the frames from senderMAC arrive on a link.
func redirectProgram(link int) (*ebpf.Program, error) {
	const sourceMACOffset, toIngress = 6, 1
	return loadProgram("lbtrace_inject", asm.Instructions{
		asm.Mov.Imm(asm.R2, sourceMACOffset), asm.Mov.Reg(asm.R3, asm.RFP), asm.Add.Imm(asm.R3, -8), asm.Mov.Imm(asm.R4, 4), asm.FnSkbLoadBytes.Call(),
		asm.LoadMem(asm.R1, asm.RFP, -8, asm.Word), asm.JNE.Imm(asm.R1, int32(binary.NativeEndian.Uint32(senderMAC)), "other"),
		asm.Mov.Imm(asm.R1, int32(link)), asm.Mov.Imm(asm.R2, toIngress), asm.FnRedirect.Call(), asm.Return(),
		asm.Mov.Imm(asm.R0, next).WithSymbol("other"), asm.Return(),
	})
}

func loadProgram(name string, code asm.Instructions) (*ebpf.Program, error) {
	return ebpf.NewProgram(&ebpf.ProgramSpec{Name: name, Type: ebpf.SchedCLS, Instructions: code, License: "Apache-2.0"})
}
