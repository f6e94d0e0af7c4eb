package ruleset

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
)

// This file is the small language in which the rules are written.

// A clause is part of a rule: a test that ends the rule when it fails, or an action.
type clause []expr.Any

// A field is a value that a rule can load.
type field struct {
	size uint32
	load func(register uint32) clause
	// store writes the value back. It is nil for what cannot be changed.
	store func(register uint32) clause
}

// The longest key takes eleven registers, and the longest value four.
const (
	keyRegister   = unix.NFT_REG32_01
	valueRegister = unix.NFT_REG32_12
)

// From linux/netfilter/nf_tables.h and nf_conntrack_common.h.
const (
	checksumSCTP       = 2
	dynsetDelete       = 2
	statusSeenReply    = 1 << 1
	statusConfirmed    = 1 << 3
	statusSourceNAT    = 1 << 4
	statusDestNAT      = 1 << 5
	fixesTransportSums = unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR
)

func meta(key expr.MetaKey, size uint32) field {
	return field{
		size:  size,
		load:  func(r uint32) clause { return clause{&expr.Meta{Key: key, Register: r}} },
		store: func(r uint32) clause { return clause{&expr.Meta{Key: key, Register: r, SourceRegister: true}} },
	}
}

func tracked(key expr.CtKey, direction, size uint32) field {
	return field{size: size, load: func(r uint32) clause { return clause{&expr.Ct{Key: key, Direction: direction, Register: r}} }}
}

// checksum says what else changes when a part of the packet is written.
type checksum struct {
	kind          expr.PayloadCsumType
	offset, flags uint32
}

func payload(base expr.PayloadBase, offset, size uint32, sum checksum) field {
	return field{
		size: size,
		load: func(r uint32) clause {
			return clause{&expr.Payload{Base: base, Offset: offset, Len: size, DestRegister: r}}
		},
		store: func(r uint32) clause {
			return clause{&expr.Payload{
				OperationType: expr.PayloadWrite, Base: base, Offset: offset, Len: size, SourceRegister: r,
				CsumType: sum.kind, CsumOffset: sum.offset, CsumFlags: sum.flags,
			}}
		},
	}
}

func transport(offset, size uint32, sum checksum) field {
	return payload(expr.PayloadBaseTransportHeader, offset, size, sum)
}

func hashOf(f field) field {
	return field{size: 4, load: func(r uint32) clause {
		return append(f.load(keyRegister), &expr.Hash{
			Type: expr.HashTypeJenkins, SourceRegister: keyRegister, Length: f.size,
			DestRegister: r, Modulus: dataplane.HashBuckets, Seed: hashSeed,
		})
	}}
}

func random(first, count int) field {
	return field{size: 4, load: func(r uint32) clause {
		return clause{&expr.Numgen{Type: unix.NFT_NG_RANDOM, Register: r, Modulus: uint32(count), Offset: uint32(first)}}
	}}
}

func (f field) compare(op expr.CmpOp, value []byte) clause {
	return append(f.load(keyRegister), &expr.Cmp{Op: op, Register: keyRegister, Data: value})
}

func (f field) is(value ...byte) clause    { return f.compare(expr.CmpOpEq, value) }
func (f field) isNot(value ...byte) clause { return f.compare(expr.CmpOpNeq, value) }

func (f field) masked(mask ...byte) field {
	return field{size: f.size, load: func(r uint32) clause {
		return append(f.load(r), &expr.Bitwise{SourceRegister: r, DestRegister: r, Len: f.size, Mask: mask, Xor: make([]byte, f.size)})
	}}
}

// replaced is the field with the bits of a mask taken from value.
func (f field) replaced(mask, value []byte) field {
	return field{size: f.size, load: func(r uint32) clause {
		return append(f.load(r), &expr.Bitwise{SourceRegister: r, DestRegister: r, Len: f.size, Mask: inverted(mask), Xor: value})
	}}
}

func inverted(bits []byte) []byte {
	out := make([]byte, len(bits))
	for i, b := range bits {
		out[i] = ^b
	}
	return out
}

func constant(value ...byte) field {
	return field{size: uint32(len(value)), load: func(r uint32) clause { return clause{&expr.Immediate{Register: r, Data: value}} }}
}

func (f field) hasAny(bits uint32) clause  { return f.masked(native(bits)...).isNot(native(0)...) }
func (f field) hasAll(bits uint32) clause  { return f.masked(native(bits)...).is(native(bits)...) }
func (f field) hasNone(bits uint32) clause { return f.masked(native(bits)...).is(native(0)...) }

func (f field) becomes(value field) clause {
	return append(value.load(valueRegister), f.store(valueRegister)...)
}

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func concatenate(key []field) (out clause) {
	register := uint32(keyRegister)
	for _, f := range key {
		out = append(out, f.load(register)...)
		register += (f.size + 3) / 4
	}
	return out
}

// has and lacks are for sets alone. Before Linux 6.5 a map can only be asked for a value.
func (s set) has(key ...field) clause {
	return append(concatenate(key), &expr.Lookup{SetName: layouts[s].name, SourceRegister: keyRegister})
}

func (s set) lacks(key ...field) clause {
	return append(concatenate(key), &expr.Lookup{SetName: layouts[s].name, SourceRegister: keyRegister, Invert: true})
}

// at is a map's value. The rule ends if there is none.
func (s set) at(key ...field) field {
	return field{load: func(r uint32) clause {
		return append(concatenate(key), &expr.Lookup{
			SetName: layouts[s].name, SourceRegister: keyRegister, DestRegister: r, IsDestRegSet: true,
		})
	}}
}

// note adds a key to a set from the packet path.
func (s set) note(timeout time.Duration, key ...field) clause {
	return append(concatenate(key), &expr.Dynset{SetName: layouts[s].name, Operation: unix.NFT_DYNSET_OP_ADD, Timeout: timeout, SrcRegKey: keyRegister})
}

// change adds, refreshes or deletes an entry of a map from the packet path.
func (s set) change(operation uint32, timeout time.Duration, value field, key ...field) clause {
	return slices.Concat(concatenate(key), value.load(valueRegister), clause{&expr.Dynset{
		SetName: layouts[s].name, Operation: operation, Timeout: timeout, SrcRegKey: keyRegister, SrcRegData: valueRegister,
	}})
}

var (
	accept  = clause{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop    = clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	back    = clause{&expr.Verdict{Kind: expr.VerdictReturn}}
	notrack = clause{&expr.Notrack{}}
)

func jump(c *chain) clause { return clause{&expr.Verdict{Kind: expr.VerdictJump, Chain: c.Name}} }
func goTo(c *chain) clause { return clause{&expr.Verdict{Kind: expr.VerdictGoto, Chain: c.Name}} }

type chain struct {
	*nftables.Chain
	rules []clause
	// optional is true for a hook that is there only while it has users: the elements of one set.
	optional bool
	// lingers is true if it then only loses its rules. Taking a hook away drops every packet that waits in an NFQUEUE.
	lingers bool
	users   int
}

func (c *chain) rule(clauses ...clause) *chain {
	c.rules = append(c.rules, slices.Concat(clauses...))
	return c
}
