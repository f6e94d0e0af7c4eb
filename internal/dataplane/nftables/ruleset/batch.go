package ruleset

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// elementsPerMessage keeps a list within the 64 KiB of an attribute. It is even, because the
// kernel checks an interval's two ends within one message.
const elementsPerMessage = 512

// batch is one transaction. We encode it ourselves: the library cannot express a rewrite of an
// IPv6 address, and takes longer over an element than the kernel does.
type batch []netlink.Message

func (b *batch) add(kind uint16, flags netlink.HeaderFlags, data []byte) {
	*b = append(*b, netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(message(kind)), Flags: netlink.Request | flags}, Data: data})
}

func (k *Kernel) commit(b batch) error {
	if len(b) == 0 {
		return nil
	}
	boundary := func(kind netlink.HeaderType) batch {
		return batch{{Header: netlink.Header{Type: kind, Flags: netlink.Request}, Data: binary.BigEndian.AppendUint16([]byte{0, 0}, unix.NFNL_SUBSYS_NFTABLES)}}
	}
	b[len(b)-1].Header.Flags |= netlink.Acknowledge
	return k.raw.Do(slices.Concat(boundary(unix.NFNL_MSG_BATCH_BEGIN), b, boundary(unix.NFNL_MSG_BATCH_END)))
}

func (f family) aboutSet(s set) []byte {
	return appendName(request(f.table().Family, TableName), unix.NFTA_SET_ELEM_LIST_SET, layouts[s].name)
}

func (b *batch) flushSet(f family, s set) { b.add(unix.NFT_MSG_DELSETELEM, 0, f.aboutSet(s)) }

// list adds a message with a list of encoded elements, to add or to delete.
func (b *batch) list(kind uint16, f family, s set, elements []byte) {
	var flags netlink.HeaderFlags
	if kind == unix.NFT_MSG_NEWSETELEM {
		flags = netlink.Create
	}
	b.add(kind, flags, nlsock.Append(f.aboutSet(s), unix.NFTA_SET_ELEM_LIST_ELEMENTS|unix.NLA_F_NESTED, elements))
}

// elements adds or deletes those of the elements that are in one of the families.
func (b *batch) elements(kind uint16, families []family, elements []Element) {
	bySet := make([][familyCount][]string, len(layouts))
	for _, e := range elements {
		bySet[e.set][e.family] = append(bySet[e.set][e.family], e.data)
	}
	var list, one []byte
	for _, f := range families {
		for _, s := range f.sets() {
			for chunk := range slices.Chunk(bySet[s][f], elementsPerMessage) {
				list = list[:0]
				size := f.keySize(s)
				for _, data := range chunk {
					one, data = appendValue(one[:0], unix.NFTA_SET_ELEM_KEY, []byte(data[:size])), data[size:]
					if layouts[s].interval {
						one, data = appendValue(one, nftables.NFTA_SET_ELEM_KEY_END, []byte(data[:size])), data[size:]
					}
					if data != "" && kind == unix.NFT_MSG_NEWSETELEM {
						one = appendValue(one, unix.NFTA_SET_ELEM_DATA, []byte(data))
					}
					list = nlsock.Append(list, unix.NFTA_LIST_ELEM|unix.NLA_F_NESTED, one)
				}
				b.list(kind, f, s, list)
			}
		}
	}
}

func appendValue(element []byte, kind uint16, value []byte) []byte {
	var buffer [64]byte
	return nlsock.Append(element, kind|unix.NLA_F_NESTED, nlsock.Append(buffer[:0], unix.NFTA_DATA_VALUE, value))
}

// replaceInside swaps the ranges of one family that are inside the cluster.
func (b *batch) replaceInside(f family, ranges []netipx.IPRange) {
	var bounds [][]byte
	bound := func(addr netip.Addr, flags uint32) {
		one := nlsock.Append(appendValue(nil, unix.NFTA_SET_ELEM_KEY, addr.AsSlice()), unix.NFTA_SET_ELEM_FLAGS, binary.BigEndian.AppendUint32(nil, flags))
		bounds = append(bounds, nlsock.Append(nil, unix.NFTA_LIST_ELEM|unix.NLA_F_NESTED, one))
	}
	for _, r := range ranges {
		if familyOf(r.From()) != f {
			continue
		}
		bound(r.From(), 0)
		if end := r.To().Next(); end.IsValid() {
			bound(end, unix.NFT_SET_ELEM_INTERVAL_END)
		}
	}
	b.flushSet(f, inside)
	for chunk := range slices.Chunk(bounds, elementsPerMessage) {
		b.list(unix.NFT_MSG_NEWSETELEM, f, inside, slices.Concat(chunk...))
	}
}
