package ports

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

type port struct {
	protocol Protocol
	number   int
}

// drawSpan stays near both ends of the port space, where spans touch and arithmetic wraps.
func drawSpan(t *rapid.T) Span {
	base := rapid.SampledFrom([]int{1, 65535 - 30}).Draw(t, "base")
	first := rapid.IntRange(0, 30).Draw(t, "first")
	last := rapid.IntRange(first, min(first+8, 30)).Draw(t, "last")
	return Span{rapid.SampledFrom(transports[:]).Draw(t, "protocol"), Range{uint16(base + first), uint16(base + last)}}
}

func members(spans []Span) map[port]bool {
	all := map[port]bool{}
	for _, span := range spans {
		for n := int(span.First); n <= int(span.Last); n++ {
			all[port{span.Protocol, n}] = true
		}
	}
	return all
}

func TestSetAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spans := rapid.SliceOfN(rapid.Custom(drawSpan), 0, 12)
		left, right := spans.Draw(t, "left"), spans.Draw(t, "right")
		a, b, inA, inB := NewSet(left...), NewSet(right...), members(left), members(right)
		check := func(name string, got Set, keep func(inA, inB bool) bool) {
			want := maps.Clone(inA)
			maps.Copy(want, inB)
			maps.DeleteFunc(want, func(p port, _ bool) bool { return !keep(inA[p], inB[p]) })
			spans := got.Spans()
			if !maps.Equal(members(spans), want) || got.Empty() != (len(want) == 0) {
				t.Fatalf("%s of {%s} and {%s} is {%s}", name, a, b, got)
			}
			for i := 1; i < len(spans); i++ {
				if spans[i-1].Protocol == spans[i].Protocol && int(spans[i-1].Last)+1 >= int(spans[i].First) {
					t.Fatalf("{%s} is not in its shortest form", got)
				}
			}
		}
		check("union", a.Union(b), func(a, b bool) bool { return a || b })
		check("intersection", a.Intersect(b), func(a, b bool) bool { return a && b })
		check("difference", a.Subtract(b), func(a, b bool) bool { return a && !b })
		check("the left operand, afterwards,", a, func(a, _ bool) bool { return a })
		if a.Equal(b) != maps.Equal(inA, inB) {
			t.Fatalf("{%s}.Equal({%s}) is wrong", a, b)
		}
	})
}

func TestWholeAddress(t *testing.T) {
	whole, ssh := NewSet(Span{All, everyPort}), NewSet(Span{TCP, Range{22, 22}})
	for want, got := range map[string]Set{
		"all":    whole.Union(ssh).Intersect(whole).Subtract(Set{}),
		"22/tcp": whole.Intersect(ssh),
		"":       whole.Subtract(whole),
		"1-21/tcp, 23-65535/tcp, 1-65535/udp, 1-65535/sctp": whole.Subtract(ssh),
	} {
		if got.String() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestParseKeepsEveryPortAndTargetOrRefusesAConflict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var texts []string
		want, conflict := map[port]int{}, false
		for _, span := range rapid.SliceOfN(rapid.Custom(drawSpan), 1, 8).Draw(t, "spans") {
			target := span.First
			if rapid.IntRange(0, 3).Draw(t, "shifted") == 3 {
				target ^= 1 << 15
			}
			for p := range members([]Span{span}) {
				to := int(target) + p.number - int(span.First)
				conflict = conflict || want[p] != 0 && want[p] != to
				want[p] = to
			}
			format := rapid.SampledFrom([]string{"%[1]s->%[2]s/%[3]s", "%[3]s/%[1]s->%[2]s", " %[1]s -> %[2]s / %[3]s\t"}).Draw(t, "format")
			texts = append(texts, fmt.Sprintf(format, span.Range, Range{target, target + span.Last - span.First}, span.Protocol))
		}
		annotation := strings.Join(texts, rapid.SampledFrom([]string{",", "\n", ",\r\n"}).Draw(t, "separator"))

		entries, err := Parse(annotation)
		if (err != nil) != conflict {
			t.Fatalf("Parse(%q): %v", annotation, err)
		}
		got := map[port]int{}
		for _, entry := range entries {
			for p := range members([]Span{entry.Span}) {
				got[p] += p.number + entry.shift()
			}
		}
		if err == nil && !maps.Equal(got, want) {
			t.Fatalf("Parse(%q) = %s", annotation, spell(entries))
		}
	})
}
