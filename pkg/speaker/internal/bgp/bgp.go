// Package bgp keeps a node's BGP sessions, and sends routes on them. It only connects: it listens
// on nothing, and what a router sends is neither installed nor passed on.
//
// Each peer has a goroutine and a GoBGP server of its own. So peers may differ in AS number, router
// ID and routes, and one that is edited or slow disturbs no other. No other package imports GoBGP.
package bgp

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/routes"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/bfd"
)

// startLimit is how long a new speaker waits for a session before it calls the routes lost.
const startLimit = 10 * time.Second

// Options are the settings that last as long as the process.
type Options struct {
	// Node is the node's name, the last resort for a router ID.
	Node       string
	Log        *slog.Logger
	Registerer prometheus.Registerer
	// RestartTime is how long graceful restart has a router keep our routes.
	RestartTime time.Duration

	// othersRestartTime is how long another daemon's session is left free for it.
	othersRestartTime time.Duration
}

type (
	// Attributes are what a route says besides its prefix and next hop.
	Attributes = routes.Attributes
	// Routes are changes to one peer's routes.
	Routes = routes.Changes
	// Update is a batch of changes, as package routes works them out.
	Update = routes.Update
)

// Speaker is a node's sessions. Its methods are safe for concurrent use, and none waits for a peer.
type Speaker struct {
	options Options
	bfd     *bfd.Server
	wake    kube.Wake
	added   kube.Wake

	// mu guards what follows, and the shared part of every session.
	mu        sync.Mutex
	sessions  map[string]*session
	unstarted []*session
	changed   map[netip.Prefix]struct{}
	applied   bool
	demoted   bool
}

// New makes a Speaker with no peers.
func New(options Options) *Speaker {
	options.othersRestartTime = cmp.Or(options.othersRestartTime, usualRestartTime)
	s := &Speaker{
		options:  options,
		bfd:      bfd.New(options.Registerer),
		wake:     kube.NewWake(),
		added:    kube.NewWake(),
		sessions: map[string]*session{},
		changed:  map[netip.Prefix]struct{}{},
	}
	options.Registerer.MustRegister(collector{s})
	return s
}

// Run keeps the sessions until ctx ends. It then leaves as a speaker that will be back: with BFD
// AdminDown, and without a Cease, which would cancel graceful restart.
func (s *Speaker) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.added:
		}
		s.mu.Lock()
		for _, session := range s.unstarted {
			running.Go(func() { newWorker(session).run(ctx) })
		}
		s.unstarted = nil
		s.mu.Unlock()
	}
}

// Apply takes a batch. A new peer's routes must come in the batch that adds it: they are loaded
// before it connects, so that a router which kept them over a restart sees none go missing.
func (s *Speaker) Apply(update Update) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, peer := range update.Peers {
		current := s.sessions[peer.Name]
		if current == nil {
			current = newSession(s, peer.Name, !s.applied)
			for _, previous := range update.Previous {
				if !s.applied && previous.Peer == peer.Name && recallIncumbent(previous.LastError) != nil {
					current.status.LastError = previous.LastError
				}
			}
			s.sessions[peer.Name] = current
			s.unstarted = append(s.unstarted, current)
			s.added.Signal()
			s.wake.Signal()
		}
		current.want(settingsOf(peer, update), update.Routes[peer.Name])
	}
	for name, current := range s.sessions {
		if !slices.ContainsFunc(update.Peers, func(p config.Peer) bool { return p.Name == name }) {
			delete(s.sessions, name)
			current.remove()
		}
	}
	if !s.applied {
		s.applied = true
		s.wake.Signal()
	}
}

// Wake fires when Changed, Sessions or Starting may have something new.
func (s *Speaker) Wake() <-chan struct{} { return s.wake }

// Changed returns the prefixes for which Out may have changed since the last call.
func (s *Speaker) Changed() []netip.Prefix {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.changed) == 0 {
		return nil
	}
	changed := slices.Collect(maps.Keys(s.changed))
	s.changed = map[netip.Prefix]struct{}{}
	return changed
}

// Out reports whether some router has the prefix: it was sent on a session that is still
// established, and the router's TCP has acknowledged it.
func (s *Speaker) Out(prefix netip.Prefix) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.sessions {
		if _, out := session.out[prefix]; out {
			return true
		}
	}
	return false
}

// Sessions describes the sessions, by peer name.
func (s *Speaker) Sessions() []v1beta1.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	var sessions []v1beta1.Session
	for _, name := range slices.Sorted(maps.Keys(s.sessions)) {
		sessions = append(sessions, s.sessions[name].status)
	}
	return sessions
}

// Starting is true until the first batch's sessions have their routes out, or have had ten seconds
// to. Until then a route that is not out may be one that the router keeps from before a restart.
func (s *Speaker) Starting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.sessions {
		if session.starting {
			return true
		}
	}
	return !s.applied
}
