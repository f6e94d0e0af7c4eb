package ports

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxEntries bounds what one annotation can make every node do.
const maxEntries = 1024

// Entry is a span of outside ports, and the pod's ports that they lead to.
type Entry struct {
	Span
	// Target is the pod's port for First. The rest follow in order.
	Target uint16
	// Auto means that the outside ports are yet to be picked. Span then holds the
	// ports named after "->", and Target equals First.
	Auto bool
	// PerPod and SameTarget are as in a Listener.
	PerPod     uint16
	SameTarget bool
}

// String gives the annotation's spelling, such as "1000-1999->5000-5999/tcp".
func (e Entry) String() string {
	switch {
	case e.Auto:
		return "auto->" + e.Span.String()
	case e.SameTarget:
		return e.Range.String() + "->" + Span{e.Protocol, Range{e.Target, e.Target + (e.PerPod - 1)}}.String()
	case e.shift() != 0:
		return e.Range.String() + "->" + Span{e.Protocol, Range{e.Target, e.Target + (e.Last - e.First)}}.String()
	}
	return e.Span.String()
}

func (e Entry) shift() int { return int(e.Target) - int(e.First) }

// written is an Entry with the text that it came from, for errors.
type written struct {
	Entry
	text string
}

// Parse reads the lb-controller.dev/ports annotation: up to 1,024 entries,
// separated by commas or new lines.
//
//	16384-32767/udp, udp/16384-32767  a range
//	5060/tcp+udp                      several protocols
//	all, all/udp                      the whole address; every port of a protocol
//	1000-1999->5000-5999/tcp          a shifted range
//	auto->7000-7009/udp               outside ports to be picked
//
// It returns one Entry for each protocol of each entry, sorted by protocol (TCP,
// UDP, SCTP) and port, with the auto entries last. Entries that overlap and agree
// are merged; entries that only touch are not. An error quotes the entry at fault.
func Parse(annotation string) ([]Entry, error) { return ParseSliced(annotation, Sizes{}) }

// ParseSliced is Parse for ranges that are shared out among pods. Such a range may lead to the ports of one slice:
//
//	10000-10009->10000/udp  an outside port for each pod, all to its 10000
func ParseSliced(annotation string, sizes Sizes) ([]Entry, error) {
	texts, err := splitEntries(annotation)
	if err != nil {
		return nil, err
	}
	if len(texts) == 0 {
		return nil, errors.New("no ports are listed. Write entries such as 16384-32767/udp or 5060/tcp+udp")
	}
	var all []written
	for _, text := range texts {
		entries, err := parseEntry(text)
		if err != nil {
			return nil, fmt.Errorf("%s %w", quote(text), err)
		}
		for _, entry := range entries {
			if entry.SameTarget && !sizes.allowsSameTarget(entry) {
				return nil, fmt.Errorf(`%s %w, or set ports-per-pod to "%d" to give each pod its own outside ports`, quote(text),
					unequalWidths(entry.Range, Range{entry.Target, entry.Target + (entry.PerPod - 1)}, "/"+strings.ToLower(string(entry.Protocol))), entry.PerPod)
			}
			all = append(all, written{entry, text})
		}
	}
	entries, err := merge(all)
	if err != nil {
		return nil, err
	}
	return entries, sizes.apply(entries)
}

func splitEntries(annotation string) ([]string, error) {
	var texts []string
	for text := range strings.FieldsFuncSeq(annotation, func(r rune) bool { return r == ',' || r == '\n' || r == '\r' }) {
		if text = strings.TrimSpace(text); text == "" {
			continue
		}
		if len(texts) == maxEntries {
			return nil, fmt.Errorf("there are more than %d entries, which is the limit. Join ports into ranges, such as 16384-32767/udp", maxEntries)
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// ParseRange reads "5060" or "16384-32767".
func ParseRange(text string) (Range, error) {
	r, err := parseRange(normalize(text), "")
	if err != nil {
		return Range{}, fmt.Errorf("%s %w", quote(text), err)
	}
	return r, nil
}

func merge(all []written) ([]Entry, error) {
	if i := slices.IndexFunc(all, func(w written) bool { return w.Protocol == All }); i >= 0 {
		for _, w := range all {
			if w.Auto || w.SameTarget || w.shift() != 0 {
				return nil, conflict(all[i], w)
			}
		}
		return []Entry{all[i].Entry}, nil
	}
	slices.SortStableFunc(all, func(a, b written) int { return cmp.Compare(a.sortKey(), b.sortKey()) })

	var merged []Entry
	var reach written // of the entries in the last merged one, that which ends highest
	for _, w := range all {
		switch {
		case len(merged) == 0 || w.Auto != reach.Auto || w.Protocol != reach.Protocol || w.First > reach.Last:
			merged, reach = append(merged, w.Entry), w
		case w.shift() != reach.shift() || (w.Auto || w.SameTarget || reach.SameTarget) && w.Entry != reach.Entry:
			return nil, conflict(reach, w)
		case w.Last > reach.Last:
			merged[len(merged)-1].Last, reach = w.Last, w
		}
	}
	return merged, roomForAuto(all)
}

func (e Entry) sortKey() int {
	lane := slices.Index(transports[:], e.Protocol)
	if e.Auto {
		lane += len(transports)
	}
	return lane<<16 | int(e.First)
}

// roomForAuto refuses an auto entry beside one that takes its whole protocol.
func roomForAuto(all []written) error {
	full := map[Protocol]written{}
	for _, w := range all {
		if other, ok := full[w.Protocol]; ok && w.Auto {
			return conflict(other, w)
		}
		if !w.Auto && w.Range == everyPort {
			full[w.Protocol] = w
		}
	}
	return nil
}

func conflict(a, b written) error {
	switch {
	case a.SameTarget || b.SameTarget:
		return fmt.Errorf("%s overlaps %s, so a port would lead to two places. Write ranges that do not overlap", quote(b.text), quote(a.text))
	case a.Auto:
		return fmt.Errorf("%s overlaps %s, so one pod port would be picked for twice. Write one entry, such as auto->%s",
			quote(b.text), quote(a.text), Span{a.Protocol, Range{a.First, max(a.Last, b.Last)}})
	case b.Auto:
		return fmt.Errorf("%s has no free port to pick, because %s takes them all. Drop one of the two", quote(b.text), quote(a.text))
	}
	port := max(a.First, b.First)
	return fmt.Errorf("%s and %s disagree: one sends %s to pod port %d, the other to %d. Write ranges that do not overlap, or list that port in spec.ports with its own targetPort",
		quote(a.text), quote(b.text), Span{b.Protocol, Range{port, port}}, int(port)+a.shift(), int(port)+b.shift())
}

// quote keeps a huge entry from making a huge message.
func quote(text string) string {
	const most = 80
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return fmt.Sprintf("%q", text)
}
