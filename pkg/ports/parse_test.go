package ports

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func spell(entries []Entry) string {
	var words []string
	for _, entry := range entries {
		words = append(words, entry.String())
	}
	return strings.Join(words, ", ")
}

var accepted = map[string]string{
	"16384-32767/udp":                         "16384-32767/udp",
	"udp/16384-32767":                         "16384-32767/udp",
	" 10000 - 20000 / UDP,\r\n tcp/8088,\n":   "8088/tcp, 10000-20000/udp",
	"5060/udp + TCP":                          "5060/tcp, 5060/udp",
	"tcp+udp+tcp/53":                          "53/tcp, 53/udp",
	"38412/sctp":                              "38412/sctp",
	"7-7/tcp":                                 "7/tcp",
	"ALL":                                     "all",
	"all/udp":                                 "1-65535/udp",
	"udp/all":                                 "1-65535/udp",
	"5060/udp, all, all/tcp":                  "all",
	"1000-1999 -> 5000-5999/tcp":              "1000-1999->5000-5999/tcp",
	"tcp/65535->1":                            "65535->1/tcp",
	"80->80/tcp, 80/tcp":                      "80/tcp",
	"auto->7000-7009/udp, Auto -> 8000/tcp":   "auto->8000/tcp, auto->7000-7009/udp",
	"auto->80/tcp, 80/tcp, auto->80/tcp":      "80/tcp, auto->80/tcp",
	"all/udp, auto->80/tcp":                   "1-65535/udp, auto->80/tcp",
	"150-300/udp, 100-200/udp, 120/udp":       "100-300/udp",
	"100-199/udp, 200-299/udp":                "100-199/udp, 200-299/udp",
	"10-20->110-120/tcp, 15-30->115-130/tcp":  "10-30->110-130/tcp",
	"10-20->110-120/tcp, 10-20->210-220/sctp": "10-20->110-120/tcp, 10-20->210-220/sctp",
}

// refused maps an annotation to the spellings, or the words, that its error must show.
var refused = map[string][]string{
	"10000-20000":                         {"10000-20000/tcp", "10000-20000/udp", "10000-20000/tcp+udp"},
	"auto->80":                            {"auto->80/tcp"},
	"80/":                                 {"80/tcp"},
	"2000:2050/tcp":                       {"2000-2050/tcp", "2000->2050/tcp"},
	"8080:80":                             {"80-8080/udp", "8080->80/udp"},
	"2000-1000/tcp":                       {"1000-2000/tcp"},
	"0-100/udp":                           {"1-65535/udp"},
	"1-65536/udp":                         {"1-65535/udp"},
	"99999999999999999999999/tcp":         {"1-65535/tcp"},
	"1000-1999->5000-5500/tcp":            {"1000-1999->5000-5999/tcp"},
	"1000-1999->65530/tcp":                {"1000-1005->65530-65535/tcp"},
	"auto/tcp":                            {"auto->8000/tcp"},
	"80/http":                             {"5060/tcp+udp"},
	"upd/53":                              {"5060/udp"},
	"80/tcp/udp":                          {"5060/tcp+udp"},
	"80/tcp 443/tcp":                      {"5060/tcp, 16384-32767/udp"},
	"50 60/udp":                           {"5060/tcp, 16384-32767/udp"},
	"udp":                                 {"5060/udp"},
	"+80/tcp":                             {"5060/tcp"},
	"10–20/udp":                           {"16384-32767/udp"},
	"all->80/tcp":                         {"5060/tcp"},
	"${RTP_PORTS}/udp":                    {"16384-32767/udp"},
	"all/udp, 53->5353/udp":               nil,
	"all, 80->8080/tcp":                   nil,
	"all, auto->80/tcp":                   nil,
	"auto->80/udp, all/udp":               nil,
	"1-100/tcp, 5/tcp, 50->51/tcp":        nil,
	"auto->10-20/udp, auto->15-30/udp":    {"auto->10-30/udp"},
	"10-20->30-40/udp, 20-25->50-55/udp":  nil,
	"53/udp, 80/tcp,\n 1000-2000, 22/tcp": {"1000-2000/udp"},
}

func TestParse(t *testing.T) {
	for annotation, want := range accepted {
		if entries, err := Parse(annotation); err != nil || spell(entries) != want {
			t.Errorf("Parse(%q) = %s, %v; want %s", annotation, spell(entries), err, want)
		}
	}
}

func TestRefusalsQuoteTheEntryAndShowWhatWorks(t *testing.T) {
	for annotation, spellings := range refused {
		entries, err := Parse(annotation)
		if err == nil {
			t.Errorf("Parse(%q) = %s, want an error", annotation, spell(entries))
			continue
		}
		if !slices.ContainsFunc(strings.Split(annotation, ","), func(entry string) bool {
			return strings.HasPrefix(err.Error(), fmt.Sprintf("%q", strings.TrimSpace(entry)))
		}) {
			t.Errorf("Parse(%q) quotes no entry: %v", annotation, err)
		}
		for _, spelling := range spellings {
			if _, again := Parse(spelling); again != nil || !strings.Contains(err.Error(), spelling) {
				t.Errorf("Parse(%q) should offer %s (%v), but says: %v", annotation, spelling, again, err)
			}
		}
	}
}

func TestEntryLimit(t *testing.T) {
	if _, err := Parse(strings.Repeat("80/tcp,", 1024)); err != nil {
		t.Errorf("1024 entries: %v", err)
	}
	// The limit comes before the entries are even read.
	if _, err := Parse(strings.Repeat("nonsense\n", 1025)); err == nil || !strings.Contains(err.Error(), "1024") {
		t.Errorf("1025 entries: %v", err)
	}
	if _, err := Parse(" ,\n"); err == nil {
		t.Error("no entries: no error")
	}
}

func TestParseRange(t *testing.T) {
	if r, err := ParseRange(" 20000 - 29999 "); err != nil || r != (Range{20000, 29999}) {
		t.Errorf("got %v, %v", r, err)
	}
	for _, text := range []string{"", "0", "5-4", "1-2/udp", "1-2-3", "1 2", "65536"} {
		if r, err := ParseRange(text); err == nil {
			t.Errorf("ParseRange(%q) = %v, want an error", text, r)
		}
	}
}

func FuzzParse(f *testing.F) {
	for annotation := range accepted {
		f.Add(annotation)
	}
	for annotation := range refused {
		f.Add(annotation)
	}
	f.Fuzz(func(t *testing.T, annotation string) {
		entries, err := Parse(annotation)
		if err != nil {
			if len(err.Error()) > 2000 {
				t.Errorf("the error has %d bytes", len(err.Error()))
			}
			return
		}
		for i, e := range entries {
			if e.First == 0 || e.First > e.Last || e.Target == 0 || int(e.Target)+e.Len()-1 > 65535 {
				t.Errorf("%+v is out of bounds", e)
			}
			if i > 0 && entries[i-1].Auto == e.Auto && entries[i-1].Protocol == e.Protocol && entries[i-1].Last >= e.First {
				t.Errorf("%s overlaps %s", entries[i-1], e)
			}
		}
		if again, err := Parse(spell(entries)); len(entries) <= maxEntries && (err != nil || !slices.Equal(entries, again)) {
			t.Errorf("%s reads back as %s, %v", spell(entries), spell(again), err)
		}
	})
}
