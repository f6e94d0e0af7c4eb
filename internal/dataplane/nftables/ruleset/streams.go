package ruleset

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// Conntrack finds an entry at once by its ports, and by an address only in a walk of its whole table.
// So while some addresses are watched, their UDP packets note their ports for the speaker.

const (
	// maxStreams bounds the notes of one family.
	maxStreams = 1 << 16
	// StreamMemory is how long a note lasts.
	StreamMemory = time.Second
)

var (
	watched = define(layout{name: "watched", key: key{address}})
	streams = define(layout{name: "watched-streams", key: key{address, address, port, port}, learned: maxStreams})
)

// Watched has the UDP streams from and to addr noted.
func Watched(addr netip.Addr) Element { return build(watched, addr).addr(addr).done() }

func (p *program) streamRules() {
	c := p.hookFor(watched, "watch-prerouting", nftables.ChainHookPrerouting, afterConntrack)
	c.lingers = true // It is needed at every change.
	for _, end := range []side{p.source, p.destination} {
		c.rule(l4protocol.is(unix.IPPROTO_UDP), ctStatus.hasAny(statusConfirmed), watched.has(end.addr),
			streams.note(StreamMemory, p.source.addr, p.destination.addr, p.source.port, p.destination.port))
	}
}

// Streams passes on the ends of the packets that were noted, as they came in. It may have a goroutine of its own.
func (k *Kernel) Streams(each func(source, destination netip.AddrPort)) error {
	for _, f := range []family{ipv4, ipv6} {
		size := choose(f, 4, 16)
		err := dumpElements(k.streams, f, streams, func(e Element, _ []byte) {
			key := []byte(e.data)
			end := func(i int) netip.AddrPort {
				addr, _ := netip.AddrFromSlice(key[i*size:][:size])
				return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(key[2*size+4*i:]))
			}
			each(end(0), end(1))
		})
		if err != nil {
			return fmt.Errorf("reading the streams that nftables has noted: %w", err)
		}
	}
	return nil
}
