package bfd

import (
	"time"

	"github.com/lb-controller/lb-controller/internal/config"
)

// slowInterval is the fastest that a session may send while it is not up.
const slowInterval = time.Second

// machine is the protocol of RFC 5880, section 6.8, with no clock and no socket.
type machine struct {
	settings      config.BFD
	discriminator uint32
	state         State
	diagnostic    diagnostic
	// remote is the last packet received. Its discriminator is zero when the neighbour is silent.
	remote packet
	// offered is what our packets say. Agreed is what the neighbour last confirmed, and differs
	// from it only during a poll sequence.
	offered, agreed intervals
	polling         bool
	// failures counts the times that the path failed. A neighbour's AdminDown is no failure (RFC 5882).
	failures uint64
}

type intervals struct{ transmit, receive time.Duration }

func newMachine(discriminator uint32, settings config.BFD) *machine {
	m := &machine{discriminator: discriminator, state: Down, remote: packet{state: Down, receive: time.Microsecond}}
	m.configure(settings)
	return m
}

func (m *machine) configure(settings config.BFD) {
	m.settings = settings
	m.offer()
}

// offer brings the intervals in line with the settings and the state.
func (m *machine) offer() {
	wanted := intervals{m.settings.Transmit, m.settings.Receive}
	switch {
	case m.state != Up:
		wanted.transmit = max(wanted.transmit, slowInterval)
		m.offered, m.agreed, m.polling = wanted, wanted, false
	case !m.polling && wanted != m.offered:
		// A change during a poll waits for its end, or a late Final would confirm the wrong values.
		m.offered, m.polling = wanted, true
	}
}

func (m *machine) enter(state State, why diagnostic) {
	m.state, m.diagnostic = state, why
	m.offer()
}

func (m *machine) receive(p packet) {
	m.remote = p
	if p.final && m.polling {
		m.agreed, m.polling = m.offered, false
		m.offer()
	}
	switch {
	case m.state == AdminDown:
	case p.state == AdminDown:
		if m.state != Down {
			m.enter(Down, diagnosticNeighborDown)
		}
	case m.state == Down && p.state == Down:
		m.enter(Init, m.diagnostic)
	case m.state == Down && p.state == Init, m.state == Init && p.state != Down:
		m.enter(Up, diagnosticNone)
	case m.state == Up && p.state == Down:
		m.failures++
		m.enter(Down, diagnosticNeighborDown)
	}
}

// expire is called when nothing has come for the detection time.
func (m *machine) expire() {
	m.remote = packet{state: Down, receive: time.Microsecond}
	if m.state == Up {
		m.failures++
	}
	if m.state == Up || m.state == Init {
		m.enter(Down, diagnosticTimeExpired)
	}
}

// detectionTime and interval take the safer of the old and the new value during a poll sequence.
func (m *machine) detectionTime() time.Duration {
	return time.Duration(m.remote.multiplier) * max(m.offered.receive, m.agreed.receive, m.remote.transmit)
}

// interval is the time between periodic packets, before jitter.
func (m *machine) interval() time.Duration {
	return max(min(m.offered.transmit, m.agreed.transmit), m.remote.receive)
}

// silent reports whether periodic packets are forbidden (section 6.8.7).
func (m *machine) silent() bool {
	waiting := m.settings.Passive && m.remote.mine == 0
	onDemand := m.remote.demand && m.state == Up && m.remote.state == Up && !m.polling
	return waiting || onDemand || m.remote.receive == 0
}

// packet is the next one to send. Final makes it the answer to a poll.
func (m *machine) packet(final bool) packet {
	return packet{
		state:      m.state,
		diagnostic: m.diagnostic,
		poll:       m.polling && !final,
		final:      final,
		multiplier: m.settings.Multiplier,
		mine:       m.discriminator,
		yours:      m.remote.mine,
		transmit:   m.offered.transmit,
		receive:    m.offered.receive,
	}
}
