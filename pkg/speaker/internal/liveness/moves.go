package liveness

import (
	"net/netip"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// A node's address and its Speaker object change at different times, in either order, and the API
// server may be away. So a peer is probed where it last answered, and moves only by answering a
// fresh ping from its listed address, or from one that its own pings came from.

// move tells everyone that this node's pings may now come from another address.
func (d *detector) move() {
	d.moved = true
	d.tellAll()
}

// relist takes a new address from a peer's Speaker object.
func (d *detector) relist(p *peer, address netip.AddrPort) {
	if p.listed = address; p.state == gossip.Up {
		d.net.send(address, d.pingFor(p))
		return
	}
	d.net.forget(p.address)
	p.address, p.next = address, d.now
}

// noteSource reports whether a ping came from an address that is worth trying. A node with
// several may always send from another than it is probed at, so there must be some cause.
func (p *peer) noteSource(source netip.AddrPort, m message) bool {
	if m.relayed || source == p.address || source.Port() != p.listed.Port() || !m.moved && p.state == gossip.Up && p.misses == 0 {
		return false
	}
	p.heard = source
	return true
}

// follow takes the source of a fresh ack.
func (d *detector) follow(p *peer, source netip.AddrPort, m message) {
	if !m.relayed && source != p.address && (source == p.listed || source == p.heard) {
		d.net.forget(p.address)
		p.address, p.heard = source, netip.AddrPort{}
	}
}
