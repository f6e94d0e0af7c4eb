package bgp

import (
	"time"

	"github.com/lb-controller/lb-controller/pkg/speaker/internal/bfd"
)

// bfdDelay is how long BFD waits for BGP to come up first. FRR 8 renews its BFD session at
// that moment, and drops BGP if the old one was up. Other routers want BFD first.
const bfdDelay = 4 * time.Second

// followBFD keeps the BFD session, and drops the BGP one when the path fails. BGP does not wait for
// BFD to come up, so a router without it still gets routes.
func (w *worker) followBFD() {
	var wanted bfd.Path
	// Our packets would end the BFD session of a daemon that has the BGP one.
	if w.wanted.bfd.Multiplier != 0 && w.incumbent == nil && w.path.remote.IsValid() && w.neighbor == w.wanted.neighbor {
		multiHop := w.neighbor.multiHop || w.path.routed && w.neighbor.localASN == w.neighbor.peerASN
		wanted = bfd.Path{Local: w.path.local, Remote: w.path.remote, MultiHop: multiHop, VRF: w.path.device()}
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
			w.lastError = "BFD lost the router"
			w.disconnect(false)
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
