package bfd

import (
	"encoding/binary"
	"time"
)

// State is a session's state, numbered as on the wire.
type State uint8

// The states of RFC 5880, section 4.1.
const (
	AdminDown State = iota
	Down
	Init
	Up
)

func (s State) String() string { return [...]string{"AdminDown", "Down", "Init", "Up"}[s&3] }

// diagnostic says why a session last left Up or Init.
type diagnostic uint8

const (
	diagnosticNone         diagnostic = 0
	diagnosticTimeExpired  diagnostic = 1
	diagnosticNeighborDown diagnostic = 3
	diagnosticAdminDown    diagnostic = 7
)

// dropReason says why a packet was discarded, and labels a metric. Empty means that it was not.
type dropReason string

const (
	dropMalformed     dropReason = "malformed"
	dropAuthenticated dropReason = "authenticated"
	dropNoSession     dropReason = "no_session"
	dropTTL           dropReason = "ttl"
	dropBacklog       dropReason = "backlog"
)

const (
	version      = 1
	packetLength = 24

	flagPoll           = 0x20
	flagFinal          = 0x10
	flagAuthentication = 0x04
	flagDemand         = 0x02
	flagMultipoint     = 0x01
)

// packet is a control packet. Mine and yours are discriminators, as its sender sees them.
type packet struct {
	state               State
	diagnostic          diagnostic
	poll, final, demand bool
	multiplier          uint8
	mine, yours         uint32
	transmit, receive   time.Duration
}

// parse makes those checks of RFC 5880, section 6.8.6, that need no session.
func parse(b []byte) (packet, dropReason) {
	if len(b) < packetLength || b[0]>>5 != version || b[3] < packetLength || int(b[3]) > len(b) {
		return packet{}, dropMalformed
	}
	flags := b[1]
	p := packet{
		state:      State(flags >> 6),
		diagnostic: diagnostic(b[0] & 0x1f),
		poll:       flags&flagPoll != 0,
		final:      flags&flagFinal != 0,
		demand:     flags&flagDemand != 0,
		multiplier: b[2],
		mine:       binary.BigEndian.Uint32(b[4:]),
		yours:      binary.BigEndian.Uint32(b[8:]),
		transmit:   time.Duration(binary.BigEndian.Uint32(b[12:])) * time.Microsecond,
		receive:    time.Duration(binary.BigEndian.Uint32(b[16:])) * time.Microsecond,
	}
	switch {
	case p.multiplier == 0, p.mine == 0, flags&flagMultipoint != 0, p.yours == 0 && p.state > Down:
		return packet{}, dropMalformed
	case flags&flagAuthentication != 0:
		return packet{}, dropAuthenticated
	}
	return p, ""
}

// bytes leaves the echo interval at zero, which asks for no echo packets.
func (p packet) bytes() []byte {
	b := make([]byte, packetLength)
	b[0] = version<<5 | byte(p.diagnostic)
	b[1] = byte(p.state)<<6 | flagIf(p.poll, flagPoll) | flagIf(p.final, flagFinal) | flagIf(p.demand, flagDemand)
	b[2] = p.multiplier
	b[3] = packetLength
	binary.BigEndian.PutUint32(b[4:], p.mine)
	binary.BigEndian.PutUint32(b[8:], p.yours)
	binary.BigEndian.PutUint32(b[12:], uint32(p.transmit.Microseconds()))
	binary.BigEndian.PutUint32(b[16:], uint32(p.receive.Microseconds()))
	return b
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}
