package ebpf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"time"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/owners"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// adopt starts afresh with other programs, or none.
func (g *background) adopt(k *kernel) {
	g.k, g.changed, g.strays = k, map[owners.Key]bool{}, nil
	g.peers = peers{socket: g.socket, byName: map[string]*peer{}}
	g.ledger = owners.NewLedger(maxNotices, func(key owners.Key) { g.changed[key] = true })
	if k == nil {
		return
	}
	// A hello before the first sweep would take back the previous speaker's claims.
	g.resweeps, g.checks = chore{}, chore{}
	g.warn("cannot read other nodes' flows", g.restoreNotices(k, g.ledger))
	clear(g.changed)
	g.strays = make(chan programs.Stray, 256)
	go readStrays(k.strays, g.strays)
}

// readStrays ends when the ring is closed. What finds the channel full is left to the next sweep.
func readStrays(ring *ringbuf.Reader, strays chan<- programs.Stray) {
	for record := new(ringbuf.Record); ring.ReadInto(record) == nil; {
		var stray programs.Stray
		if _, err := binary.Decode(record.RawSample, binary.NativeEndian, &stray); err == nil {
			select {
			case strays <- stray:
			default:
			}
		}
	}
}

func (g *background) claimStray(stray programs.Stray) {
	if g.strayClaims++; g.strayClaims <= maxRecent && !isProbe(&stray.Key) {
		g.peers.tell(g.ledger.Add(owners.Claim{Key: flowName(stray.Key), Pod: stray.Pod}), time.Now())
	}
	if soon := time.Now().Add(busySweepInterval); soon.Before(g.sweeps.due) {
		g.sweeps.due = soon
	}
}

func (g *background) hear(datagram []byte) {
	now := time.Now()
	e, ok := g.peers.open(datagram, now)
	if !ok || g.k == nil && !g.unable {
		return
	}
	sender := func(name string, _ *peer) bool { return name == e.From }
	if g.unable {
		if e.IsStarting() {
			g.peers.send([]owners.Message{owners.Unable()}, sender)
		}
		return
	}
	if e.IsUnable() {
		g.ledger.Forget(e.From)
	}
	if len(e.Services) > 0 {
		g.hearSteerReports(e.From, e.Services)
	}
	g.peers.send(g.ledger.Receive(e.From, e.Message), sender)
	peer := g.peers.byName[e.From]
	if g.ledger.HasAll(e.From, e.Message) {
		peer.complete, peer.basis = now, e.Basis
	}
	if peer.changed || e.IsStarting() {
		g.surveys.hurry() // Its MAC address is known now.
		g.checks.hurry()
	}
}

// writeNotices needs the lock.
func (g *background) writeNotices() (err error) {
	if len(g.changed) == 0 {
		return nil
	}
	for name := range g.changed {
		err = cmp.Or(err, g.k.writeNotice(name, g.ledger))
		if name[kindAt] == clientKind {
			g.resweeps.hurry() // Flows that the same client has here need claims of their own now.
		}
	}
	if g.ledger.Len() >= maxNotices {
		err = cmp.Or(err, errors.New("the other nodes claim more than the maps hold"))
	}
	g.changed = map[owners.Key]bool{}
	g.metrics.notices.Set(float64(g.ledger.Len()))
	return errors.Join(err, g.k.newGeneration())
}

func (g *background) sweep() time.Duration {
	s := &sweep{Backend: g.Backend, k: g.k, ledger: g.ledger, now: programs.Now(), crowded: g.crowded}
	if err := s.run(); err != nil {
		g.warn("cannot sweep the flows", err)
		return idleSweepInterval
	}
	g.crowded = 2*s.flows > int(g.k.flowEntries)/10*9
	g.strayClaims = 0
	g.metrics.flows.Set(float64(s.flows))
	g.ledger.Basis = s.basis
	g.peers.tell(g.ledger.Claim(s.claims), time.Now())
	if s.unsettled || len(s.claims) > 0 {
		return busySweepInterval
	}
	return idleSweepInterval
}
