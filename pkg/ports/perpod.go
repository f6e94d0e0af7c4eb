package ports

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Sizes says how many ports of each range go to one pod. The zero value slices nothing.
type Sizes struct {
	// Default is the bare number, for every range that has no size of its own. It may be 0.
	Default uint16
	named   []size
}

// size is for one range, or with the zero Range for all those of a protocol.
type size struct {
	Span
	width uint16
	text  string
}

// ParseSizes reads the lb-controller.dev/ports-per-pod annotation: sizes, separated by
// commas or new lines. The narrowest that names a range counts for it.
//
//	1000                for every range
//	1000/udp, udp=1000  for those of a protocol
//	7881-7883/tcp=1     for one range
func ParseSizes(annotation string) (Sizes, error) {
	texts, err := splitEntries(annotation)
	if err != nil {
		return Sizes{}, err
	}
	var sizes Sizes
	seen := map[Span]size{}
	for _, text := range texts {
		spans, width, err := parseSize(normalize(strings.Replace(text, "=", ":", 1)))
		if err != nil {
			return Sizes{}, fmt.Errorf("%s %w", quote(text), err)
		}
		for _, span := range spans {
			s := size{span, width, text}
			switch other, twice := seen[span]; {
			case twice && other.width != width:
				return Sizes{}, fmt.Errorf("%s and %s are for the same ranges. Keep one, or name each range, as in 7881-7883/tcp=1", quote(other.text), quote(text))
			case twice:
			case span == Span{}:
				sizes.Default = width
			default:
				sizes.named = append(sizes.named, s)
			}
			seen[span] = s
		}
	}
	return sizes, nil
}

var errNotASize = errors.New("is not a number of ports. Write one from 1 to 65535, one for each protocol as in 1000/udp, 1/tcp, or one for a range as in 7881-7883/tcp=1")

func parseSize(text string) ([]Span, uint16, error) {
	what, digits, named := strings.Cut(text, ":")
	if !named {
		if digits, what, _ = strings.Cut(text, "/"); startsWithProtocol(digits) {
			digits, what = what, digits
		}
	}
	width, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || width == 0 {
		return nil, 0, errNotASize
	}
	if what == "" {
		return []Span{{}}, uint16(width), nil
	}
	var spans []Span
	if named && strings.Contains(what, "/") {
		entries, err := parseEntry(what)
		for _, entry := range entries {
			spans = append(spans, entry.Span)
		}
		return spans, uint16(width), err
	}
	protocols, err := parseProtocols(what)
	if err != nil {
		return nil, 0, errNotASize
	}
	for _, protocol := range protocols {
		spans = append(spans, Span{Protocol: Protocol(protocol)})
	}
	return spans, uint16(width), nil
}

// Empty reports whether no size is given.
func (s Sizes) Empty() bool { return s.Default == 0 && len(s.named) == 0 }

// of finds the size of a range. Its text is empty for the default.
func (s Sizes) of(span Span) size {
	for _, name := range []Span{span, {Protocol: span.Protocol}} {
		if i := slices.IndexFunc(s.named, func(named size) bool { return named.Span == name }); i >= 0 {
			return s.named[i]
		}
	}
	return size{width: s.Default}
}

// allowsSameTarget reports whether the sizes explain why a range leads to fewer pod ports than it has.
// A single pod port needs no size of its own: it can only mean one port for each pod.
func (s Sizes) allowsSameTarget(e Entry) bool {
	own := s.of(e.Span)
	return own.width == e.PerPod || e.PerPod == 1 && own.text == "" && !s.Empty()
}

// apply gives each range its size. It refuses a size that no range takes, which is likely a slip.
func (s Sizes) apply(entries []Entry) error {
	used, sliced := map[string]bool{}, false
	for i, e := range entries {
		if e.Len() == 1 {
			continue
		}
		own := s.of(e.Span)
		if !e.SameTarget {
			entries[i].PerPod = own.width
		}
		used[own.text] = used[own.text] || entries[i].PerPod == own.width
		sliced = sliced || entries[i].PerPod > 0
	}
	unused := func(text string) error {
		return fmt.Errorf("no range takes the ports-per-pod size %s. List a range with room for every pod, such as 7881-7883/tcp, or drop the size", quote(text))
	}
	if i := slices.IndexFunc(s.named, func(named size) bool { return !used[named.text] }); i >= 0 {
		return unused(s.named[i].text)
	}
	if s.Default > 0 && sliced && !used[""] {
		return unused(strconv.Itoa(int(s.Default)))
	}
	return nil
}

// Listener is the entry as a listener.
func (e Entry) Listener() Listener {
	return Listener{Span: e.Span, Target: e.Target, Auto: e.Auto, PerPod: e.PerPod, SameTarget: e.SameTarget}
}

// Slices is the number of pods that have ports of their own in the range. It is 0 if the range is not sliced.
func (l Listener) Slices() int {
	if l.PerPod == 0 {
		return 0
	}
	return l.Len() / int(l.PerPod)
}

// Slice gives the ports of one StatefulSet ordinal, as a listener that is not sliced. It fails past the last slice.
func (l Listener) Slice(ordinal int) (Listener, bool) {
	if ordinal < 0 || ordinal >= l.Slices() {
		return Listener{}, false
	}
	offset := uint16(ordinal) * l.PerPod
	l.Range = Range{l.First + offset, l.First + offset + (l.PerPod - 1)}
	if !l.SameTarget {
		l.Target += offset
	}
	if l.NodePort != 0 {
		l.NodePort += offset
	}
	l.PerPod, l.SameTarget = 0, false
	return l, true
}

// FewestSlices is the number of pods that have a slice of every sliced range. It is 0 if none is sliced.
func FewestSlices(listeners []Listener) (fewest int) {
	for _, l := range listeners {
		if l.PerPod > 0 && (fewest == 0 || l.Slices() < fewest) {
			fewest = l.Slices()
		}
	}
	return fewest
}
