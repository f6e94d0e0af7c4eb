package programs

import (
	"encoding/binary"
	"math/bits"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

// ChunkSlots is how many of a table's slots a Chunk holds.
const ChunkSlots = len(Chunk{}.Pods)

// How long a silent entry of recent_flows counts, as in state.h.
const (
	RecentTimeout = 30 * time.Second
	ByPodTimeout  = 180 * time.Second
)

// Now is the time by the programs' clock.
func Now() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It fails only for an unknown clock.
	return uint64(now.Nano())
}

// Addr is the reverse of netip.Addr.As16, which gives an address as the maps keep it.
func Addr(address [16]byte) netip.Addr {
	if address == [16]byte{} {
		return netip.Addr{}
	}
	return netip.AddrFrom16(address).Unmap()
}

// PortKeys covers a range of ports with at most 30 blocks. Protocol 0 is the whole address, in one.
func PortKeys(address netip.Addr, protocol uint8, first, last uint16) []PortKey {
	if protocol == 0 {
		return []PortKey{{Bits: 128, Address: address.As16()}}
	}
	var keys []PortKey
	for port := uint(first); port <= uint(last); {
		width := min(bits.TrailingZeros(port), bits.Len(uint(last)-port+1)-1)
		keys = append(keys, PortKey{
			Bits: uint32(128 + 8 + 16 - width), Address: address.As16(), Protocol: protocol, Port: [2]uint8{byte(port >> 8), byte(port)},
		})
		port += 1 << width
	}
	return keys
}

// NewPrefixKey gives the key of a prefix in the map inside.
func NewPrefixKey(prefix netip.Prefix) PrefixKey {
	return PrefixKey{Bits: uint32(128 - prefix.Addr().BitLen() + prefix.Bits()), Address: prefix.Masked().Addr().As16()}
}

// NewSourceKey gives the key of one of a Service's source ranges.
func NewSourceKey(service uint64, prefix netip.Prefix) SourceKey {
	clients := NewPrefixKey(prefix)
	key := SourceKey{Bits: 64 + clients.Bits, Client: clients.Address}
	binary.LittleEndian.PutUint64(key.Service[:], service)
	return key
}

// ClientHash picks a client's slot, modulo the table's size, in a set with affinity.
func ClientHash(client [16]byte) uint32 { return uint32(mixAddress(client) >> 32) }

// FlowHash picks the slot of a flow, by its outer key, in a set without affinity.
func FlowHash(key FlowKey) uint32 {
	return uint32(mix(mixAddress(key.Remote)^uint64(key.RemotePort)^uint64(key.LocalPort)<<16^uint64(key.Protocol)<<32) >> 32)
}

func mixAddress(address [16]byte) uint64 {
	return mix(mix(binary.LittleEndian.Uint64(address[:8])) ^ binary.LittleEndian.Uint64(address[8:]))
}

// mix must equal that of c/hash.h, in every release: nodes of two releases share a cluster during an upgrade.
func mix(x uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * golden
	x = (x ^ x>>29) * golden
	return x ^ x>>32
}
