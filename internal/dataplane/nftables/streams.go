package nftables

import (
	"context"
	"net/netip"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/conntrack"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
)

// largeTable is the size of a conntrack table that takes as long to read as a voice stream's packets are apart.
const largeTable = 10000

// After each change the notes are read with a pause that doubles between these.
const firstLook, rarestLook = 4 * time.Millisecond, ruleset.StreamMemory / 4

// repairStreams goes ahead of the sweeps of a large table: it judges the flows that have packets, as those come.
func (b *Backend) repairStreams(ctx context.Context) {
	var s suspects
	var look <-chan time.Time
	var judged map[conntrack.Stream]bool
	for pause := firstLook; ; {
		select {
		case <-ctx.Done():
			return
		case <-b.repair.changed:
			s, judged, pause = suspects{}, nil, firstLook
			if size, known := b.streams.Size(); !known || size >= b.largeTable {
				s = b.repair.pending()
			}
			// A flood of changes must not put the look off.
			if b.watch(s); look == nil && len(s.addresses) > 0 {
				look = time.After(pause)
			}
		case <-look:
			var err error
			start := time.Now()
			if judged, err = b.judgeStreams(s, judged); err != nil {
				b.log.Warn("streams may follow a change only once all of conntrack has been read", "error", err)
				s = suspects{}
			}
			if look, pause = nil, min(2*pause, rarestLook); len(s.addresses) > 0 {
				look = time.After(max(pause, 2*time.Since(start)))
			}
		}
	}
}

// watch has the rules note the streams of these suspects, and no others.
func (b *Backend) watch(s suspects) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if change := b.tables.watch(s); b.synced && len(change.Add)+len(change.Remove) > 0 {
		if b.commitOrResync(change); !b.synced {
			b.wake()
		}
	}
}

// judgeStreams deletes the wrong flows among the streams that are noted and not yet judged. It returns all that are noted.
func (b *Backend) judgeStreams(s suspects, judged map[conntrack.Stream]bool) (map[conntrack.Stream]bool, error) {
	var fresh []conntrack.Stream
	noted := make(map[conntrack.Stream]bool, len(judged))
	err := b.rules.Streams(func(source, destination netip.AddrPort) {
		stream := conntrack.Stream{Source: source, Destination: destination}
		if noted[stream] = true; !judged[stream] {
			fresh = append(fresh, stream)
		}
	})
	if err != nil {
		return nil, err
	}
	deleted, err := b.streams.SweepStreams(fresh, func(flow conntrack.Flow) bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.synced && s.isWrongAtAnyTime(flow, &b.tables.State)
	})
	b.metrics.flowsDeleted.Add(float64(deleted))
	return noted, err
}
