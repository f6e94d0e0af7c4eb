package bfd

import (
	"bytes"
	"slices"
	"testing"
	"time"
)

// golden is Up with Poll set, multiplier 3, discriminators 1 and 2, 50 ms out and 300 ms in.
var golden = []byte{0x20, 0xe0, 3, 24, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0xc3, 0x50, 0, 4, 0x93, 0xe0, 0, 0, 0, 0}

func TestWireFormat(t *testing.T) {
	want := packet{state: Up, poll: true, multiplier: 3, mine: 1, yours: 2, transmit: 50 * time.Millisecond, receive: 300 * time.Millisecond}
	if got, reason := parse(golden); got != want || reason != "" {
		t.Errorf("parse() = %+v, %q", got, reason)
	}
	if got := want.bytes(); !bytes.Equal(got, golden) {
		t.Errorf("bytes() = % x", got)
	}
}

func TestParseDrops(t *testing.T) {
	with := func(offset int, value byte) []byte {
		b := slices.Clone(golden)
		b[offset] = value
		return b
	}
	for name, test := range map[string]struct {
		data []byte
		want dropReason
	}{
		"empty":                       {nil, dropMalformed},
		"truncated":                   {golden[:23], dropMalformed},
		"version 0":                   {with(0, 0), dropMalformed},
		"length too small":            {with(3, 23), dropMalformed},
		"length beyond the datagram":  {with(3, 25), dropMalformed},
		"multiplier 0":                {with(2, 0), dropMalformed},
		"multipoint":                  {with(1, 0xc1), dropMalformed},
		"no discriminator of its own": {with(7, 0), dropMalformed},
		"Up without knowing ours":     {with(11, 0), dropMalformed},
		"authenticated":               {with(1, 0xc4), dropAuthenticated},
		"padded":                      {append(slices.Clone(golden), 0, 0), ""},
	} {
		if _, got := parse(test.data); got != test.want {
			t.Errorf("%s: dropped as %q, want %q", name, got, test.want)
		}
	}
}

// FuzzParse also feeds the machine, whose timers must stay usable whatever a neighbour says.
func FuzzParse(f *testing.F) {
	f.Add(golden)
	f.Add(bytes.Repeat([]byte{0x3e}, 64))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, reason := parse(data)
		if reason != "" {
			return
		}
		if again, reason := parse(p.bytes()); again != p || reason != "" {
			t.Fatalf("%+v came back as %+v, %q", p, again, reason)
		}
		m, _ := connected(t)
		m.receive(p)
		if jitter(m.interval()) < fast.Transmit*3/4 || m.detectionTime() < fast.Receive {
			t.Fatalf("after %+v the interval is %v and the detection time %v", p, m.interval(), m.detectionTime())
		}
		if _, reason := parse(m.packet(p.poll).bytes()); reason != "" {
			t.Fatalf("the answer to %+v is %s", p, reason)
		}
	})
}
