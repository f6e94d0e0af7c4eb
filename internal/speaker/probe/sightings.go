package probe

import (
	"slices"
	"strings"
	"sync"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	// maxSightings is the bound in the schema of a Trace.
	maxSightings = 64
	// maxUnplaced bounds the UDP packets that may yet turn out to be answers.
	maxUnplaced = 256
)

// sighting is a v1beta1.Sighting as the kernel gives it.
type sighting struct {
	flow
	kind         v1beta1.PacketKind
	point        v1beta1.Point
	link         int
	table, chain string
	rule         uint64
}

// sightings gathers what the tap and netfilter's tracing see, each on its own goroutine.
type sightings struct {
	probe   Probe
	changed chan struct{}

	mu   sync.Mutex
	list []sighting
	// unplaced are UDP packets that answer no form of the probe seen so far.
	unplaced []sighting
}

var chainPoints = map[string]v1beta1.Point{
	chainRouting: v1beta1.PointRouting, chainForwarding: v1beta1.PointForwarding, chainLocal: v1beta1.PointLocal, chainRouted: v1beta1.PointRouted,
}

func (s *sightings) onLink(packet []byte, link int, outgoing bool) {
	point := v1beta1.PointReceived
	if outgoing {
		point = v1beta1.PointSent
	}
	s.add(packet, sighting{point: point, link: link})
}

func (s *sightings) inNetfilter(e traceEvent) {
	switch {
	case e.dropped && strings.HasPrefix(e.table, guardTable):
		s.add(e.packet, sighting{point: v1beta1.PointStopped})
	case e.dropped:
		s.add(e.packet, sighting{point: v1beta1.PointDropped, table: familyNames[e.family] + " " + e.table, chain: e.chain, rule: e.rule})
	case e.passed && e.table == s.probe.tableName() && chainPoints[e.chain] != "":
		s.add(e.packet, sighting{point: chainPoints[e.chain]})
	}
}

func (s *sightings) add(packet []byte, seen sighting) {
	p, l := s.probe, layoutOf(s.probe.To.Addr())
	var ok bool
	if seen.flow, ok = l.flowOf(packet); !ok {
		return
	}
	isReset := p.Protocol == ports.TCP && len(packet) > int(l.transport)+13 && packet[l.transport+13]&tcpRST != 0
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case p.itself().matches(packet):
		if !isReset {
			s.keep(v1beta1.PacketProbe, seen)
		}
	case p.unreachable().matches(packet):
		s.keep(v1beta1.PacketRefusal, seen)
	case p.Protocol == ports.UDP && l.carries(p.protocolNumber()).matches(packet):
		s.unplaced = append(s.unplaced[max(0, len(s.unplaced)-maxUnplaced):], seen)
	case !p.replies(nil)[0].matches(packet):
	case isReset:
		s.keep(v1beta1.PacketRefusal, seen)
	default:
		s.keep(v1beta1.PacketAnswer, seen)
	}
	s.unplaced = slices.DeleteFunc(s.unplaced, func(candidate sighting) bool {
		answers := candidate.to == p.From || slices.ContainsFunc(s.list, func(known sighting) bool {
			return known.kind == v1beta1.PacketProbe && known.flow == candidate.reversed()
		})
		if answers {
			s.keep(v1beta1.PacketAnswer, candidate)
		}
		return answers
	})
}

func (s *sightings) keep(kind v1beta1.PacketKind, seen sighting) {
	if seen.kind = kind; len(s.list) < maxSightings && !slices.Contains(s.list, seen) {
		s.list = append(s.list, seen)
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
}

func (s *sightings) all() []sighting {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.list)
}

func (s *sightings) find(kind v1beta1.PacketKind, points ...v1beta1.Point) (sighting, bool) {
	for _, seen := range s.all() {
		if seen.kind == kind && slices.Contains(points, seen.point) {
			return seen, true
		}
	}
	return sighting{}, false
}
