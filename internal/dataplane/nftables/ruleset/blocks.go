package ruleset

import (
	"encoding/binary"
	"iter"
	"net/netip"

	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Each change to one of the kernel's interval sets takes time in proportion to the whole set, so
// one Service's many ranges would hold up all others. Ranges are therefore cut into aligned blocks
// of 1, 4, 16... numbers, and kept in hash sets. A packet is looked up once for each size of block.
const blockBits = cluster.BlockBits

// lowBits yields the bits in which the numbers of a block differ, for each size but 1, the widest first.
func (f field) lowBits(yield func(mask []byte) bool) {
	for count := int(f.size)*8 - blockBits; count > 0; count -= blockBits {
		mask := make([]byte, f.size)
		for bit := range count {
			mask[len(mask)-1-bit/8] |= 1 << (bit % 8)
		}
		if !yield(mask) {
			return
		}
	}
}

// blocks yields the first and last number of each block that the field's value lies in.
func (f field) blocks(yield func(low, high field) bool) {
	for mask := range f.lowBits {
		if !yield(f.masked(inverted(mask)...), f.replaced(mask, mask)) {
			return
		}
	}
	yield(f, f)
}

// middles is blocks for a map of ports, where nft's grammar allows arithmetic only in a key's first
// column. A block's middle tells its size too, but for a block of one.
func (f field) middles(yield func(field) bool) {
	for mask := range f.lowBits {
		half := binary.BigEndian.Uint16(mask)/2 + 1
		if !yield(f.replaced(mask, binary.BigEndian.AppendUint16(nil, half))) {
			return
		}
	}
}

func middleOf(block ports.Range) uint16 { return block.First + uint16(block.Len()/2) }

func blockAround(middle uint16) ports.Range {
	half := middle & -middle
	return ports.Range{First: middle - half, Last: middle + (half - 1)}
}

func addressBlocks(prefix netip.Prefix) iter.Seq[netipx.IPRange] {
	length := (max(prefix.Bits(), 1) + blockBits - 1) / blockBits * blockBits
	return func(yield func(netipx.IPRange) bool) {
		for next := prefix.Masked().Addr(); prefix.Contains(next); {
			block := netipx.RangeOfPrefix(netip.PrefixFrom(next, length))
			if !yield(block) {
				return
			}
			next = block.To().Next()
		}
	}
}
