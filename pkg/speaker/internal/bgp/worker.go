package bgp

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/bfd"
)

// worker is the goroutine that makes one session what it is asked to be.
type worker struct {
	session *session
	log     *slog.Logger
	server  *server
	routes  Routes
	demoted bool

	// wanted is what was asked. Neighbor and path are what the server is loaded for, if loaded.
	wanted   settings
	neighbor neighbor
	path     path
	loaded   bool
	// These pace the work that is repeated.
	pathChecked, occupantChecked, retryAt time.Time

	// up is nil unless the session is established.
	up *connection
	// lastError is the latest fault. LastDrop is the one that last ended an established session.
	lastError, lastDrop, pathError string

	// incumbent is nil unless another daemon has or had the session. Occupied says why we do not dial.
	incumbent *incumbent
	occupied  string
	warnBlind sync.Once

	bfd         *bfd.Client
	bfdPath     bfd.Path
	bfdDue      time.Time
	bfdFailures uint64
	bfdError    string
}

const (
	// The path is looked up again at these intervals, since links and addresses come and go.
	pathCheckWhileDown = time.Second
	pathCheckWhileUp   = 10 * time.Second
	// hangUpLimit is how long a router has to notice that we hung up.
	hangUpLimit = 500 * time.Millisecond
)

func newWorker(s *session) *worker {
	return &worker{
		session: s,
		log:     s.speaker.options.Log.With("peer", s.name),
		server:  servers.get(),
		routes:  Routes{},

		incumbent: recallIncumbent(s.status.LastError),
	}
}

func (w *worker) run(ctx context.Context) {
	defer servers.put(w.server)
	defer time.AfterFunc(startLimit, w.session.setStarted).Stop()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
		case <-w.session.poke:
		case <-timer.C:
		}
		wanted, changes, removed := w.session.take()
		if removed || ctx.Err() != nil {
			// BFD goes last. Some routers take AdminDown for a failure, which ends an established
			// session for good, but leaves alone a graceful restart that has begun.
			w.disconnect(!removed)
			w.closeBFD()
			return
		}
		w.step(wanted, changes)
		switch {
		case w.up != nil && w.up.busy():
			timer.Reset(time.Until(w.up.nextCheck))
		case w.incumbent != nil && w.incumbent.socket != nil && w.takesOver():
			timer.Reset(takeOverInterval)
		default:
			timer.Reset(pathCheckWhileDown)
		}
	}
}

func (w *worker) step(wanted settings, changes Routes) {
	w.followDemotion()
	w.followAttempt()
	w.changeRoutes(changes)
	w.followSettings(wanted)
	if w.up != nil {
		w.confirm()
	}
	w.followIncumbent()
	w.followBFD()
	if w.loaded && !w.server.remote.IsValid() && !time.Now().Before(w.retryAt) {
		w.server.events.begin(w.neighbor, w.path, w.session.poke)
		if err := w.server.connect(w.neighbor, w.path, w.session.speaker.options.RestartTime); err != nil {
			w.lastError = err.Error()
		}
	}
	w.report()
}

func (w *worker) followAttempt() {
	if !w.server.remote.IsValid() {
		return
	}
	attempt := w.server.events.current()
	w.lastError = cmp.Or(attempt.cause, w.lastError)
	switch {
	case attempt.ended:
		// GoBGP would idle for five seconds, and cannot be told otherwise. A new neighbour starts at once.
		w.disconnect(false)
		w.retryAt = time.Now().Add(w.neighbor.connect - time.Second)
	case attempt.established && w.up == nil:
		w.lastError, w.incumbent = w.lastDrop, nil
		w.up = &connection{socket: w.findSocket()}
		if err := w.up.socket.probeOften(); err != nil {
			w.log.Warn("Cannot turn TCP keepalives on", "error", err)
		}
	}
}

func (w *worker) findSocket() *socket {
	return findSocket(w.path, w.neighbor.port)
}

// disconnect ends the connection. With comingBack it sends no Cease, so that a router with
// graceful restart keeps our routes.
func (w *worker) disconnect(comingBack bool) {
	if w.up != nil {
		w.up.socket.close()
		w.up, w.lastDrop = nil, w.lastError
		w.session.locked(func() {
			w.session.downs++
			w.session.clearOut()
		})
	}
	if comingBack && w.server.remote.IsValid() {
		conn := w.findSocket()
		conn.hangUp()
		conn.awaitClose(hangUpLimit)
		conn.close()
	}
	w.server.disconnect()
}

func (w *worker) changeRoutes(changes Routes) {
	withdrawn := map[netip.Prefix]struct{}{}
	for prefix, attributes := range changes {
		old := w.routes[prefix]
		switch {
		case attributes == nil && old == nil, attributes != nil && old != nil && attributes.Equal(old):
			continue
		case attributes == nil:
			delete(w.routes, prefix)
			withdrawn[prefix] = struct{}{}
		case old == nil:
			w.expectUpdate(prefix)
			fallthrough
		default:
			w.routes[prefix] = attributes
		}
		if w.loaded {
			w.send(prefix, attributes)
		}
	}
	w.session.setOut(withdrawn, false)
}

// followSettings reloads the server when the peer was edited, or the way to it has changed.
func (w *worker) followSettings(wanted settings) {
	old := w.wanted
	w.wanted = wanted
	if w.bfd != nil && wanted.bfd != old.bfd && wanted.bfd.Multiplier != 0 {
		w.bfd.Configure(wanted.bfd)
	}
	edited := wanted.neighbor != old.neighbor || wanted.rival != old.rival
	if !edited && !w.pathIsDue() {
		return
	}
	found, err := findPath(wanted, w.path, w.session.speaker.options.Node)
	w.pathChecked, w.pathError = time.Now(), ""
	switch {
	case err != nil:
		w.pathError = err.Error()
		if edited {
			w.disconnect(false)
			w.loaded = false
		}
	case edited || !w.loaded:
		w.load(wanted.neighbor, found)
	case w.up == nil && found != w.path:
		w.load(wanted.neighbor, found)
	case found.local == w.path.local && (found.nextHop4 != w.path.nextHop4 || found.nextHop6 != w.path.nextHop6):
		// An established session is given up only for a new next hop. Whether it works is for its timers to say.
		w.load(wanted.neighbor, found)
	}
}

func (w *worker) pathIsDue() bool {
	if w.up == nil {
		return time.Since(w.pathChecked) >= pathCheckWhileDown
	}
	return w.neighbor.link == "" && time.Since(w.pathChecked) >= pathCheckWhileUp
}

func (w *worker) load(n neighbor, p path) {
	sameEnds := p.local == w.path.local && p.remote == w.path.remote && p.vrf == w.path.vrf
	w.disconnect(sameEnds && n.gracefulRestart && w.neighbor.gracefulRestart)
	if w.path.remote.IsValid() && (!sameEnds || n.port != w.neighbor.port) {
		w.incumbent = nil
	}
	w.neighbor, w.path, w.retryAt = n, p, time.Time{}
	w.lastError, w.lastDrop = "", ""
	err := w.server.start(n, p.routerID)
	if w.loaded = err == nil; !w.loaded {
		w.lastError = err.Error()
		return
	}
	for prefix, attributes := range w.routes {
		w.send(prefix, attributes)
	}
}

func (w *worker) report() {
	status := v1beta1.Session{Peer: w.session.name, State: stateConnecting, LastError: cmp.Or(w.pathError, w.occupied, w.lastError)}
	if w.up != nil {
		status.State, status.LastError = v1beta1.SessionEstablished, cmp.Or(w.up.shortfall, w.bfdError, w.lastError)
	}
	if w.bfd != nil {
		status.BFD = w.bfd.Status().State.String()
	} else if w.wanted.bfd.Multiplier != 0 {
		status.BFD = bfd.Down.String()
	}
	old := w.session.setStatus(status)
	if w.up != nil && old.State != status.State {
		w.log.Info("BGP session established", "router", w.path.remote, "local", w.path.local)
	}
	if status.LastError != "" && (status.LastError != old.LastError || w.up == nil && old.State != status.State) {
		w.log.Warn("BGP session has a fault", "state", status.State, "error", status.LastError)
	}
	if status.BFD != old.BFD && (status.BFD == bfd.Up.String() || old.BFD == bfd.Up.String()) {
		w.log.Info("BFD session changed", "state", cmp.Or(status.BFD, "Off"))
	}
}
