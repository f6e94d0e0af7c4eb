package bgp

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"

	api "github.com/osrg/gobgp/v3/api"
	gobgplog "github.com/osrg/gobgp/v3/pkg/log"
	wire "github.com/osrg/gobgp/v3/pkg/packet/bgp"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/kube"
)

// events follows a session. Its state comes from GoBGP's API. That never says why a session failed, nor
// when it is about to dial, so events is GoBGP's logger too. TestGoBGPIsTheVersionThatWasRead guards these strings.
type events struct {
	mu       sync.Mutex
	neighbor neighbor
	path     path
	poke     kube.Wake
	attempt  attempt
	// dial is closed to let a waiting GoBGP dial. It is nil while there is no neighbour.
	dial chan struct{}
}

// attempt is how far one connection has come.
type attempt struct {
	// dialing is true while GoBGP waits for allowDial.
	dialing     bool
	established bool
	// ended is true once GoBGP has given the connection up.
	ended bool
	// cause is why it ended, or why the last dial failed.
	cause string
}

// begin starts a new attempt.
func (e *events) begin(n neighbor, p path, poke kube.Wake) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.neighbor, e.path, e.poke, e.attempt = n, p, poke, attempt{}
	e.dial = make(chan struct{})
}

// awaitDial runs on GoBGP's goroutine, just before each dial.
func (e *events) awaitDial() {
	e.mu.Lock()
	dial := e.dial
	e.attempt.dialing = dial != nil
	e.poke.Signal()
	e.mu.Unlock()
	if dial != nil {
		<-dial
	}
}

func (e *events) allowDial() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.dial != nil {
		close(e.dial)
		e.dial, e.attempt.dialing = make(chan struct{}), false
	}
}

// end follows the neighbour's removal, which has cancelled any dial that still waits.
func (e *events) end() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.dial != nil {
		close(e.dial)
	}
	e.dial, e.attempt = nil, attempt{ended: true}
}

func (e *events) current() attempt {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.attempt
}

// follower returns the callback for the states of one attempt, which is over when ctx ends.
func (e *events) follower(ctx context.Context) func(*api.WatchEventResponse) {
	begun := false
	return func(event *api.WatchEventResponse) {
		e.mu.Lock()
		defer e.mu.Unlock()
		state := event.GetPeer().GetPeer().GetState().GetSessionState()
		if ctx.Err() != nil || event.GetPeer().GetType() != api.WatchEventResponse_PeerEvent_STATE {
			return
		}
		// A new neighbour is idle too.
		begun = begun || state != api.PeerState_IDLE
		e.attempt.established = e.attempt.established || state == api.PeerState_ESTABLISHED
		e.attempt.ended = e.attempt.ended || begun && state == api.PeerState_IDLE
		e.poke.Signal()
	}
}

func (e *events) observe(message string, fields gobgplog.Fields) {
	if message == "try to connect" {
		e.awaitDial()
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	a, before := &e.attempt, e.attempt
	if a.ended {
		return
	}
	switch message {
	case "failed to connect":
		err, _ := fields["Error"].(error)
		a.cause = e.dialFailure(err)
	case "skipped asn negotiation":
		// GoBGP would take any AS. Hanging up here, on its goroutine, is in time to send no route.
		if fields["Asn"] == e.neighbor.localASN {
			conn := findSocket(e.path, e.neighbor.port)
			conn.hangUp()
			conn.close()
			a.cause = fmt.Sprintf("the router is in our own AS %d: set dynamicASN to internal", e.neighbor.localASN)
		}
	case "received notification":
		a.cause = "the router sent " + notification(fields)
	case "sent notification":
		// A Cease is the farewell of the attempt before this one.
		if fields["Code"] != uint8(wire.BGP_ERROR_CEASE) && a.cause == "" {
			a.cause = "we sent " + notification(fields)
		}
	case "failed to send":
		// GoBGP gives each write the hold time to finish, even when that is 0.
		if err, _ := fields["Data"].(error); os.IsTimeout(err) {
			a.cause = "the router does not take what we send: if its hold time is 0, set one of 3s or more"
		}
	case "hold timer expired":
		a.cause = "the router was silent for the hold time"
	case "state changed":
		if fields["new"] == wire.BGP_FSM_OPENSENT.String() {
			a.cause = ""
		} else if fields["new"] == wire.BGP_FSM_IDLE.String() && a.cause == "" {
			a.cause = unexplainedEnd(fields)
		}
	}
	if *a != before {
		e.poke.Signal()
	}
}

func (e *events) dialFailure(err error) string {
	router := netip.AddrPortFrom(e.path.remote, e.neighbor.port)
	var errno unix.Errno
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return fmt.Sprintf("%v refused the connection: check that BGP runs there", router)
	case os.IsTimeout(err), errors.Is(err, unix.EHOSTUNREACH):
		// One wording for both, since they take turns while a router is away.
		if e.path.routed && e.neighbor.peerASN != e.neighbor.localASN {
			return fmt.Sprintf("%v does not answer: check that it is up, allows multihop eBGP, and has the same password", router)
		}
		return fmt.Sprintf("%v does not answer: check that it is up, and that both ends have the same password", router)
	case errors.As(err, &errno):
		return fmt.Sprintf("cannot connect from %v to %v: %v", e.path.local, router, errno)
	}
	return fmt.Sprintf("cannot connect to %v: %v", router, err)
}

func notification(fields gobgplog.Fields) string {
	code, _ := fields["Code"].(uint8)
	subcode, _ := fields["Subcode"].(uint8)
	detail, _ := fields["Communicated-Reason"].(string)
	if failure, ok := fields["Data"].(*wire.MessageError); ok {
		code, subcode, detail = failure.TypeCode, failure.SubTypeCode, failure.Message
	}
	text := "notification " + wire.NewNotificationErrorCode(code, subcode).String()
	if detail != "" {
		text += fmt.Sprintf(": %q", detail)
	}
	if code == wire.BGP_ERROR_OPEN_MESSAGE_ERROR && subcode == wire.BGP_ERROR_SUB_BAD_PEER_AS {
		text += "; check peerASN"
	}
	return text
}

// unexplainedEnd describes an end for which GoBGP logged no cause. Before a session is established, it
// keeps the router's notification to itself.
func unexplainedEnd(fields gobgplog.Fields) string {
	if fields["old"] != wire.BGP_FSM_ESTABLISHED.String() {
		return "the router turned the session down: check that it has this node as a neighbour, with our myASN, and a router ID of its own"
	}
	if reason := fmt.Sprint(fields["reason"]); !strings.HasSuffix(reason, "-failed") && reason != "graceful-restart" {
		return "the session ended: " + reason
	}
	return "the connection to the router was lost"
}

// GetLevel asks for debug messages only while dialling, since they are costly for each route.
func (e *events) GetLevel() gobgplog.LogLevel {
	if e.current().established {
		return gobgplog.InfoLevel
	}
	return gobgplog.DebugLevel
}

func (e *events) SetLevel(gobgplog.LogLevel)              {}
func (e *events) Debug(message string, f gobgplog.Fields) { e.observe(message, f) }
func (e *events) Info(message string, f gobgplog.Fields)  { e.observe(message, f) }
func (e *events) Warn(message string, f gobgplog.Fields)  { e.observe(message, f) }
func (e *events) Error(message string, f gobgplog.Fields) { e.observe(message, f) }
func (e *events) Fatal(message string, f gobgplog.Fields) { e.Panic(message, f) }
func (e *events) Panic(message string, _ gobgplog.Fields) { panic("GoBGP: " + message) }
