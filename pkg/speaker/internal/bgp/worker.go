package bgp

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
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

	// wanted is what was asked. Neighbor and path are what the server is loaded for, if loaded.
	wanted   settings
	neighbor neighbor
	path     path
	loaded   bool
	// pathChecked and retryAt pace the work that is repeated.
	pathChecked, retryAt time.Time

	// up is nil unless the session is established.
	up        *connection
	lastError string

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
	// bfdDelay is how long BFD waits for BGP to come up first. FRR 8 renews its BFD session at
	// that moment, and drops BGP if the old one was up. Other routers want BFD first.
	bfdDelay = 4 * time.Second
)

func newWorker(s *session) *worker {
	return &worker{
		session: s,
		log:     s.speaker.options.Log.With("peer", s.name),
		server:  s.speaker.servers.get(),
		routes:  Routes{},
	}
}

func (w *worker) run(ctx context.Context) {
	defer w.session.speaker.servers.put(w.server)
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
		if w.up != nil && w.up.busy() {
			timer.Reset(time.Until(w.up.nextCheck))
		} else {
			timer.Reset(pathCheckWhileDown)
		}
	}
}

func (w *worker) step(wanted settings, changes Routes) {
	w.followAttempt()
	w.changeRoutes(changes)
	w.followSettings(wanted)
	if w.up != nil {
		w.confirm()
	}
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
		w.up = &connection{socket: w.findSocket()}
		if err := w.up.socket.probeOften(); err != nil {
			w.log.Warn("Cannot turn TCP keepalives on", "error", err)
		}
	}
}

func (w *worker) findSocket() *socket {
	return findSocket(w.path.local, netip.AddrPortFrom(w.path.remote, w.neighbor.port))
}

// disconnect ends the connection. With comingBack it sends no Cease, so that a router with
// graceful restart keeps our routes.
func (w *worker) disconnect(comingBack bool) {
	if w.up != nil {
		w.up.socket.close()
		w.up = nil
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
		case attributes == nil && old == nil, attributes != nil && old != nil && attributes.equal(old):
			continue
		case attributes == nil:
			delete(w.routes, prefix)
			withdrawn[prefix] = struct{}{}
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
	interval := pathCheckWhileDown
	if w.up != nil {
		interval = pathCheckWhileUp
	}
	edited := wanted.neighbor != w.wanted.neighbor || wanted.rival != w.wanted.rival
	if w.bfd != nil && wanted.bfd != w.wanted.bfd && wanted.bfd.Multiplier != 0 {
		w.bfd.Configure(wanted.bfd)
	}
	unchanged := wanted == w.wanted
	w.wanted = wanted
	if unchanged && time.Since(w.pathChecked) < interval || w.up != nil && !edited && wanted.neighbor.link != "" {
		return
	}
	w.pathChecked = time.Now()
	found, err := findPath(wanted, w.session.speaker.options.Node)
	switch {
	case w.up != nil && !edited && (err != nil || found.local != w.path.local || found.nextHop4 == w.path.nextHop4 && found.nextHop6 == w.path.nextHop6):
		// A session that works is given up only for a new next hop. If it does not, its timers will say so.
	case err != nil:
		w.disconnect(false)
		w.loaded, w.lastError = false, err.Error()
	case edited || !w.loaded || found != w.path:
		w.load(wanted.neighbor, found)
	}
}

func (w *worker) load(n neighbor, p path) {
	sameEnds := p.local == w.path.local && p.remote == w.path.remote
	w.disconnect(sameEnds && n.gracefulRestart && w.neighbor.gracefulRestart)
	w.neighbor, w.path, w.retryAt = n, p, time.Time{}
	err := w.server.start(n, p.routerID)
	if w.loaded = err == nil; !w.loaded {
		w.lastError = err.Error()
		return
	}
	for prefix, attributes := range w.routes {
		w.send(prefix, attributes)
	}
}

// followBFD keeps the BFD session, and drops the BGP one when the path fails. BGP does not wait for
// BFD to come up, so a router without it still gets routes.
func (w *worker) followBFD() {
	var wanted bfd.Path
	if w.wanted.bfd.Multiplier != 0 && w.path.remote.IsValid() && w.neighbor == w.wanted.neighbor {
		multiHop := w.neighbor.multiHop || w.path.routed && w.neighbor.localASN == w.neighbor.peerASN
		wanted = bfd.Path{Local: w.path.local, Remote: w.path.remote, MultiHop: multiHop}
	}
	if wanted != w.bfdPath {
		w.closeBFD()
		w.bfdPath, w.bfdDue = wanted, time.Now().Add(bfdDelay)
	}
	if w.bfd == nil && wanted.Remote.IsValid() && (w.up != nil && !w.up.busy() || time.Now().After(w.bfdDue)) {
		client, err := w.session.speaker.bfd.Open(wanted, w.wanted.bfd, w.session.poke)
		if err != nil {
			w.bfdError = "BFD cannot start: " + err.Error()
			return
		}
		w.bfd, w.bfdError, w.bfdFailures = client, "", client.Status().Failures
		w.session.locked(func() { w.session.bfd = client })
	}
	if w.bfd == nil {
		return
	}
	if failures := w.bfd.Status().Failures; failures != w.bfdFailures {
		w.bfdFailures = failures
		if w.up != nil {
			w.disconnect(false)
			w.lastError = "BFD lost the router"
		}
	}
}

func (w *worker) closeBFD() {
	if w.bfd != nil {
		w.bfd.Close()
		w.session.locked(func() { w.session.bfd = nil })
	}
	w.bfd, w.bfdError = nil, ""
}

func (w *worker) report() {
	status := v1beta1.Session{Peer: w.session.name, State: stateConnecting, LastError: w.lastError}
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
