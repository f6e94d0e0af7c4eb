package ports

import (
	"strings"
	"testing"
)

// portsOfPod spells what an ordinal gets of each entry.
func portsOfPod(annotation, perPod string, ordinal int) (string, error) {
	sizes, err := ParseSizes(perPod)
	if err != nil {
		return "", err
	}
	entries, err := ParseSliced(annotation, sizes)
	var words []string
	for _, entry := range entries {
		switch own, ok := entry.Listener().Slice(ordinal); {
		case entry.PerPod == 0:
			words = append(words, "any "+entry.String())
		case ok:
			words = append(words, Entry{Span: own.Span, Target: own.Target}.String())
		}
	}
	return strings.Join(words, ", "), err
}

func TestSlices(t *testing.T) {
	const liveKit = "50000-52999/udp, 7881-7883/tcp"
	for _, c := range []struct {
		ports, perPod string
		ordinal       int
		want          string
	}{
		{"1000-1299->2000-2299/udp, 80/tcp", "100", 2, "any 80/tcp, 1200-1299->2200-2299/udp"},
		{"1000-1250/udp", "100", 2, ""},
		{"65436-65535/udp", "50", 1, "65486-65535/udp"},
		{liveKit, "1000/udp, 1/tcp", 1, "7882/tcp, 51000-51999/udp"},
		{liveKit, " UDP = 1000,\r\ntcp: 1,\n", 1, "7882/tcp, 51000-51999/udp"},
		{liveKit, "1000, tcp/1", 1, "7882/tcp, 51000-51999/udp"},
		{liveKit, "1000/udp", 1, "any 7881-7883/tcp, 51000-51999/udp"},
		{"100-199/udp, 200-203/udp", "25/udp, 200-203/udp=1", 3, "175-199/udp, 203/udp"},
		{"10000-10009->10000/udp", "1", 0, "10000/udp"},
		{"10000-10009->10000/udp", "1", 9, "10009->10000/udp"},
		{"10000-10009->10000/udp", "1", 10, ""},
		{"50000-52999/udp, 7881-7883->7881/tcp", "1000", 2, "7883->7881/tcp, 52000-52999/udp"},
		{"30000-32999->65436-65535/udp", "100", 29, "32900-32999->65436-65535/udp"},
	} {
		if got, err := portsOfPod(c.ports, c.perPod, c.ordinal); err != nil || got != c.want {
			t.Errorf("%q by %q, pod %d: got %q, %v; want %q", c.ports, c.perPod, c.ordinal, got, err, c.want)
		}
	}
}

func TestSlicesThatCannotBeMeant(t *testing.T) {
	for _, c := range []struct{ ports, perPod, want string }{
		{"1-9/udp", "0", `"0" is not a number of ports`},
		{"1-9/udp", "65536", "is not a number of ports"},
		{"1-9/udp", "1 2", "is not a number of ports"},
		{"1-9/udp", "3/upd", "is not a number of ports"},
		{"1-9/udp", "3, 1", `"3" and "1" are for the same ranges`},
		{"1-9/udp", "3/udp, 1/tcp+udp", "are for the same ranges"},
		{"1-9/udp, 7881/tcp", "3/udp, 1/tcp", `no range takes the ports-per-pod size "1/tcp"`},
		{"1-9/udp", "1-8/udp=2", `no range takes the ports-per-pod size "1-8/udp=2"`},
		{"10000-10009->10000/udp", "", `set ports-per-pod to "1"`},
		{"10000-10009->10000/udp", "2", `no range takes the ports-per-pod size "2"`},
		{"10000-10009->10000/udp", "2/udp", "equally wide"},
		{"1000-1999->5000-5500/tcp", "100", "equally wide"},
		{"10000-10009->10000/udp, 10005-10020/udp", "1", "overlaps"},
		{"10000-10009->10000/udp, all", "1", "overlaps"},
	} {
		if got, err := portsOfPod(c.ports, c.perPod, 0); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q by %q: got %q, %v; want an error with %s", c.ports, c.perPod, got, err, c.want)
		}
	}
}
