package ports

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The errors in this file continue a sentence that starts with the quoted entry.

// normalize lowers the case and drops the spaces around punctuation. Those between words stay.
func normalize(text string) string {
	const punctuation = "-/+>:"
	var out []byte
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		if len(out) > 0 && strings.IndexByte(punctuation, out[len(out)-1]) < 0 && strings.IndexByte(punctuation, word[0]) < 0 {
			out = append(out, ' ')
		}
		out = append(out, word...)
	}
	return string(out)
}

func parseEntry(text string) ([]Entry, error) {
	text = normalize(text)
	switch {
	case text == "all":
		return []Entry{{Span: Span{All, everyPort}, Target: everyPort.First}}, nil
	case strings.Contains(text, "$") || strings.Contains(text, "{{"):
		return nil, errors.New("holds a variable that was not substituted. Write its value, such as 16384-32767/udp")
	case strings.ContainsAny(text, " ;"):
		return nil, errors.New("is not one entry. Separate entries by commas, and the protocol by a slash: 5060/tcp, 16384-32767/udp")
	case strings.Count(text, "/") > 1:
		return nil, errors.New("has more than one slash. Name the protocols once, as in 5060/tcp+udp or 8080->80/tcp")
	}

	numbers, names, _ := strings.Cut(text, "/")
	if startsWithProtocol(numbers) {
		numbers, names = names, numbers
	}
	protocols, err := parseProtocols(names)
	if err != nil {
		return nil, err
	}
	// Suggested spellings need a protocol even where the entry lacks one.
	suffix := "/udp"
	if len(protocols) > 0 {
		suffix = "/" + strings.ToLower(strings.Join(protocols, "+"))
	}
	entry, err := parsePorts(numbers, suffix)
	if err != nil {
		return nil, err
	}
	if len(protocols) == 0 {
		return nil, fmt.Errorf("names no protocol. Write %[1]s/tcp, %[1]s/udp or %[1]s/tcp+udp", numbers)
	}
	entries := make([]Entry, len(protocols))
	for i, protocol := range protocols {
		entry.Protocol = Protocol(protocol)
		entries[i] = entry
	}
	return entries, nil
}

// startsWithProtocol tells the "udp" of "udp/53" from ports, also when it is misspelled.
func startsWithProtocol(text string) bool {
	return text != "" && text != "all" && text != "auto" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz+") == ""
}

func parseProtocols(names string) ([]string, error) {
	if names == "" {
		return nil, nil
	}
	var protocols []string
	for name := range strings.SplitSeq(names, "+") {
		protocol := strings.ToUpper(name)
		if !slices.Contains(transports[:], Protocol(protocol)) {
			return nil, fmt.Errorf("has the unknown protocol %s. Write tcp, udp or sctp, as in 5060/udp or 5060/tcp+udp; all, by itself, carries every IP protocol", quote(name))
		}
		if !slices.Contains(protocols, protocol) {
			protocols = append(protocols, protocol)
		}
	}
	return protocols, nil
}

// parsePorts reads all of an entry but its protocols.
func parsePorts(text, suffix string) (Entry, error) {
	outside, inside, mapped := strings.Cut(text, "->")
	switch {
	case text == "all":
		return Entry{Span: Span{Range: everyPort}, Target: everyPort.First}, nil
	case text == "auto":
		return Entry{}, fmt.Errorf("does not say which pod port to lead to. Write auto->8000%[1]s or auto->7000-7009%[1]s", suffix)
	case outside == "auto":
		to, err := parseRange(inside, suffix)
		return Entry{Span: Span{Range: to}, Target: to.First, Auto: true}, err
	}
	if err := refuseColon(text, suffix); err != nil {
		return Entry{}, err
	}
	from, err := parseRange(outside, suffix)
	if err != nil || !mapped {
		return Entry{Span: Span{Range: from}, Target: from.First}, err
	}
	to, err := parseRange(inside, suffix)
	if err != nil {
		return Entry{}, err
	}
	entry := Entry{Span: Span{Range: from}, Target: to.First}
	switch {
	case from.Len() < to.Len():
		return Entry{}, unequalWidths(from, to, suffix)
	case from.Len() > to.Len():
		entry.PerPod, entry.SameTarget = uint16(to.Len()), true
	}
	return entry, nil
}

func unequalWidths(from, to Range, suffix string) error {
	width := uint16(min(from.Len(), int(everyPort.Last-to.First)+1) - 1)
	return fmt.Errorf("maps a width of %d onto a width of %d; both sides must be equally wide. Write %s->%s%s",
		from.Len(), to.Len(), Range{from.First, from.First + width}, Range{to.First, to.First + width}, suffix)
}

// refuseColon spells out both readings of "2000:2050".
func refuseColon(text, suffix string) error {
	left, right, found := strings.Cut(text, ":")
	if !found {
		return nil
	}
	from, errFrom := parseRange(left, suffix)
	to, errTo := parseRange(right, suffix)
	asRange, asMapping := "2000-2050", "2000->2050"
	if errFrom == nil && errTo == nil && from.Len() == to.Len() {
		asRange, asMapping = Range{min(from.First, to.First), max(from.Last, to.Last)}.String(), left+"->"+right
	}
	return fmt.Errorf("is ambiguous: a colon is a range to iptables and a mapping to Docker. Write %s%s for the range, or %s%s for the mapping",
		asRange, suffix, asMapping, suffix)
}

func parseRange(text, suffix string) (Range, error) {
	low, high, isRange := strings.Cut(text, "-")
	if !isRange {
		high = low
	}
	var ends [2]uint16
	for i, digits := range [...]string{low, high} {
		port, err := strconv.ParseUint(digits, 10, 16)
		switch {
		case digits == "" || strings.Trim(digits, "0123456789") != "":
			return Range{}, fmt.Errorf("is not a port or a range. Write one such as 5060%[1]s or 16384-32767%[1]s", suffix)
		case err != nil || port == 0:
			return Range{}, fmt.Errorf("has the port %s, which is outside 1-65535. The widest range is 1-65535%s", quote(digits), suffix)
		}
		ends[i] = uint16(port)
	}
	if ends[0] > ends[1] {
		return Range{}, fmt.Errorf("runs backwards. Put the lower port first: %d-%d%s", ends[1], ends[0], suffix)
	}
	return Range{ends[0], ends[1]}, nil
}
