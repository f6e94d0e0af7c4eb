package bgp

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	// usualRestartTime is how long BIRD and FRR, by default, ask a router to wait for them.
	usualRestartTime = 2 * time.Minute
	// takeOverInterval is how often a session is looked at when ours is to follow it at once.
	takeOverInterval = 10 * time.Millisecond
	// handshakeBytes are an OPEN and a KEEPALIVE. A port check sends less.
	handshakeBytes = 29 + 19

	incumbentPrefix = "another BGP daemon on this node"
)

// incumbent is another daemon that has, or had, the session that we want. A router takes one
// session from an address. It would take our connection for that daemon's restart, and drop the
// daemon's routes, so we do not even dial.
type incumbent struct {
	// names are the daemons that ran when the session was seen. It is one of them.
	names []string
	// socket is nil once the session has ended.
	socket *tcpSocket
	// lastSeen is when it was last connected, or running.
	lastSeen time.Time
}

// recallIncumbent reads the lastError that the speaker before this one left. It may return nil.
func recallIncumbent(lastError string) *incumbent {
	if !strings.HasPrefix(lastError, incumbentPrefix) {
		return nil
	}
	return &incumbent{names: daemonsNamedIn(lastError), lastSeen: time.Now()}
}

func (i *incumbent) String() string {
	if len(i.names) == 0 {
		return incumbentPrefix
	}
	return fmt.Sprintf("%s (%s)", incumbentPrefix, strings.Join(i.names, " or "))
}

func (i *incumbent) running() bool {
	running := runningDaemons()
	return len(i.names) > 0 && !slices.ContainsFunc(i.names, func(name string) bool { return !slices.Contains(running, name) })
}

// takesOver is false while there is nothing to send in place of the incumbent's routes.
func (w *worker) takesOver() bool { return w.wanted.takeOver && len(w.routes) > 0 }

// followIncumbent lets GoBGP dial, unless the session is someone else's.
func (w *worker) followIncumbent() {
	if w.up != nil || !w.loaded {
		w.occupied = ""
		return
	}
	dialing := w.server.events.current().dialing
	// A dial waits for the answer, and one connection is cheap to follow. The rest can be paced.
	urgent := dialing && w.occupied == "" || w.incumbent != nil && w.incumbent.socket != nil
	if !urgent && time.Since(w.occupantChecked) < pathCheckWhileDown/2 {
		return
	}
	w.occupied, w.occupantChecked = w.occupant(dialing), time.Now()
	if dialing && w.occupied == "" {
		w.server.events.allowDial()
	}
}

// occupant says who has the session and what to do about it, or returns "" if it is free.
func (w *worker) occupant(dialing bool) string {
	if i := w.incumbent; i == nil || i.socket == nil || !i.socket.stillEstablished() {
		if i != nil && i.socket != nil {
			i.socket, i.lastSeen = nil, time.Now()
		}
		switch found := w.findConnection(); {
		case found == nil:
		case found.isOurs():
			if dialing {
				return fmt.Sprintf("another BGPPeer already connects %v to that router: remove one, or give them different sourceAddresses", w.path.local)
			}
		case !found.stillEstablished(): // It may have been ours.
		case found.acknowledged < handshakeBytes:
			return fmt.Sprintf("another program on this node is connected to that router from %v: end it, or set another sourceAddress", w.path.local)
		default:
			w.incumbent = &incumbent{names: runningDaemons(), socket: found}
		}
	}

	restartTime := w.session.speaker.options.othersRestartTime
	switch i := w.incumbent; {
	case i == nil:
	case i.socket != nil:
		return fmt.Sprintf("%v has the session from %v to that router, which takes only one: stop it, or set another sourceAddress", i, w.path.local)
	case w.takesOver():
	case i.running():
		i.lastSeen = time.Now()
		return fmt.Sprintf("%v had this session and still runs: if it has given the session up, set takeOver", i)
	case time.Since(i.lastSeen) < restartTime:
		return fmt.Sprintf("%v had this session and may be restarting, so it is given %v: if it has gone for good, set takeOver", i, restartTime)
	}
	w.incumbent = nil
	return ""
}

// findConnection looks for a BGP connection between the session's two addresses, whichever end opened it.
func (w *worker) findConnection() *tcpSocket {
	sockets, err := tcpSockets(netlink.TCP_ESTABLISHED, 0, w.neighbor.port)
	if err == nil && w.neighbor.port == bgpPort {
		var accepted []tcpSocket
		accepted, err = tcpSockets(netlink.TCP_ESTABLISHED, bgpPort, 0)
		sockets = append(sockets, accepted...)
	}
	if err != nil {
		w.warnBlind.Do(func() { w.log.Warn("Cannot tell whether another daemon has this BGP session", "error", err) })
	}
	for _, s := range sockets {
		if s.joins(w.path.local, w.path.remote) && vrfOf(int(s.ID.Link)) == w.path.vrf {
			return &s
		}
	}
	return nil
}
