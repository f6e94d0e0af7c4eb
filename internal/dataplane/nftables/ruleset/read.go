package ruleset

import (
	"errors"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

const (
	headerSize = 4
	// tableAttribute holds the table's name in every message about a table or something in it.
	tableAttribute = 1
)

func message(kind uint16) uint16 { return unix.NFNL_SUBSYS_NFTABLES<<8 | kind }

func request(family nftables.TableFamily, table string) []byte {
	return appendName([]byte{byte(family), 0, 0, 0}, tableAttribute, table)
}

func appendName(request []byte, attribute uint16, name string) []byte {
	return nlsock.Append(request, attribute, []byte(name+"\x00"))
}

func nameIn(reply []byte, attribute uint16) string {
	return unix.ByteSliceToString(nlsock.Attribute(reply[headerSize:], attribute))
}

// read passes on the elements in a family's table, but for those that packets add and the inside ranges.
func (k *Kernel) read(f family, each func(Element)) error {
	for _, s := range f.sets() {
		if layouts[s].learned > 0 || s == inside {
			continue
		}
		if err := dumpElements(k.raw, f, s, func(e Element, _ []byte) { each(e) }); err != nil {
			return err
		}
	}
	return nil
}

// dumpElements passes on each element of a set, with all its attributes. A set that is missing has none.
func dumpElements(conn *nlsock.Conn, f family, s set, each func(Element, []byte)) error {
	size := f.keySize(s)
	err := conn.Dump(message(unix.NFT_MSG_GETSETELEM), f.aboutSet(s), func(reply []byte) {
		for _, element := range nlsock.Attributes(nlsock.Attribute(reply[headerSize:], unix.NFTA_SET_ELEM_LIST_ELEMENTS)) {
			part := func(kind uint16) []byte {
				return nlsock.Attribute(nlsock.Attribute(element, kind), unix.NFTA_DATA_VALUE)
			}
			key, end := part(unix.NFTA_SET_ELEM_KEY), part(nftables.NFTA_SET_ELEM_KEY_END)
			if layouts[s].interval && end == nil {
				end = key
			}
			if len(key) == size {
				each(Element{data: string(key) + string(end) + string(part(unix.NFTA_SET_ELEM_DATA)), set: s, family: f}, element)
			}
		}
	})
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// names lists the chains, the sets or the named counters in a family's table.
func (k *Kernel) names(f family, kind, attribute uint16) (names []string, err error) {
	err = k.raw.Dump(message(kind), request(f.table().Family, TableName), func(reply []byte) {
		if nameIn(reply, tableAttribute) == TableName {
			names = append(names, nameIn(reply, attribute))
		}
	})
	slices.Sort(names)
	return slices.Compact(names), err // Another program's commit can make a dump repeat itself.
}

// checkShapes returns EEXIST if a set has one of our names and other lengths. Older kernels take
// such a set for the one that is asked for.
func (k *Kernel) checkShapes(f family) error {
	var clash error
	err := k.raw.Dump(message(unix.NFT_MSG_GETSET), request(f.table().Family, TableName), func(reply []byte) {
		name := nameIn(reply, unix.NFTA_SET_NAME)
		i := slices.IndexFunc(layouts, func(l layout) bool { return l.name == name })
		if i < 0 {
			return
		}
		key, value := nlsock.Attribute(reply[headerSize:], unix.NFTA_SET_KEY_LEN), nlsock.Attribute(reply[headerSize:], unix.NFTA_SET_DATA_LEN)
		if !isNumber(key, uint32(f.keySize(set(i)))) || (value != nil) != (layouts[i].value != none) {
			clash = unix.EEXIST
		}
	})
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return errors.Join(err, clash)
}
