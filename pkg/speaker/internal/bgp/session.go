package bgp

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/bfd"
)

// stateConnecting stands for every state short of Established. GoBGP goes round them with each
// attempt, and showing that would rewrite the node's report every second while a router is away.
const stateConnecting = "Connecting"

// settings are what a session is asked to be.
type settings struct {
	neighbor           neighbor
	bfd                config.BFD
	nodeIPv4, nodeIPv6 netip.Addr
	takeOver           bool
	// rival names another peer that has the same connection, of which a router takes only one.
	rival string
}

// neighbor holds the settings that only a new connection can change. See config.Peer.
type neighbor struct {
	localASN, peerASN         uint32
	address, source, routerID netip.Addr
	link, vrf                 string
	port                      uint16
	hold, keepalive, connect  time.Duration
	password                  string
	gracefulRestart, multiHop bool
	ipv4, ipv6                bool
}

func settingsOf(p config.Peer, update Update) settings {
	s := settings{bfd: p.BFD, takeOver: p.TakeOver, neighbor: neighbor{
		localASN: p.LocalASN, peerASN: p.PeerASN,
		address: p.Address, source: p.Source, routerID: p.RouterID, link: p.Interface, vrf: p.VRF, port: p.Port,
		hold: p.Hold, keepalive: p.Keepalive, connect: p.Connect,
		password: p.Password, gracefulRestart: p.GracefulRestart, multiHop: p.MultiHop,
		ipv4: p.IPv4, ipv6: p.IPv6,
	}}
	s.nodeIPv4, s.nodeIPv6 = firstOfEachFamily(update.NodeAddresses)
	first := update.Peers[slices.IndexFunc(update.Peers, func(other config.Peer) bool {
		return other.Address == p.Address && other.Interface == p.Interface && other.Port == p.Port && other.Source == p.Source && other.VRF == p.VRF
	})]
	if first.Name != p.Name {
		s.rival = first.Name
	}
	return s
}

// session is where the Speaker and one peer's worker meet.
type session struct {
	speaker *Speaker
	name    string
	poke    kube.Wake

	// The rest is guarded by the Speaker's lock. First, what is asked of the worker:
	settings settings
	pending  Routes
	removed  bool

	// And what it reports:
	status   v1beta1.Session
	out      map[netip.Prefix]struct{}
	starting bool
	downs    uint64
	bfd      *bfd.Client
}

func newSession(speaker *Speaker, name string, starting bool) *session {
	return &session{
		speaker:  speaker,
		name:     name,
		poke:     kube.NewWake(),
		status:   v1beta1.Session{Peer: name, State: stateConnecting},
		out:      map[netip.Prefix]struct{}{},
		starting: starting,
	}
}

// want and remove are called with the lock held.
func (s *session) want(settings settings, routes Routes) {
	if settings == s.settings && len(routes) == 0 {
		return
	}
	s.settings = settings
	if s.pending == nil {
		s.pending = routes
	} else {
		maps.Copy(s.pending, routes)
	}
	s.poke.Signal()
}

func (s *session) remove() {
	s.removed = true
	s.clearOut()
	s.poke.Signal()
}

func (s *session) clearOut() {
	maps.Copy(s.speaker.changed, s.out)
	s.out = map[netip.Prefix]struct{}{}
	s.speaker.wake.Signal()
}

// locked is how the worker reaches the shared fields.
func (s *session) locked(f func()) {
	s.speaker.mu.Lock()
	defer s.speaker.mu.Unlock()
	f()
}

func (s *session) take() (wanted settings, routes Routes, removed bool) {
	s.locked(func() {
		wanted, routes, removed = s.settings, s.pending, s.removed
		s.pending = nil
	})
	return wanted, routes, removed
}

func (s *session) setOut(prefixes map[netip.Prefix]struct{}, out bool) {
	if len(prefixes) == 0 {
		return
	}
	s.locked(func() {
		for prefix := range prefixes {
			if _, was := s.out[prefix]; was == out {
				continue
			}
			if out {
				s.out[prefix] = struct{}{}
			} else {
				delete(s.out, prefix)
			}
			s.speaker.changed[prefix] = struct{}{}
			s.speaker.wake.Signal()
		}
	})
}

func (s *session) setStarted() {
	s.locked(func() {
		if s.starting {
			s.starting = false
			s.speaker.wake.Signal()
		}
	})
}

// setStatus returns the status that it replaced.
func (s *session) setStatus(status v1beta1.Session) (old v1beta1.Session) {
	s.locked(func() {
		if old, s.status = s.status, status; old != status {
			s.speaker.wake.Signal()
		}
	})
	return old
}
