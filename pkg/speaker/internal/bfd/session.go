package bfd

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// AdminDown is repeated, since a neighbour that misses it takes the silence for a failure.
const (
	farewells   = 3
	farewellGap = 10 * time.Millisecond
)

// session runs one machine, on its own goroutine.
type session struct {
	path          Path
	discriminator uint32
	sender        *net.UDPConn
	packets       chan packet
	reconfigured  kube.Wake
	stop, stopped chan struct{}

	mu       sync.Mutex
	settings config.BFD
	status   Status
	clients  map[*Client]kube.Wake
}

func (s *session) currentSettings() config.BFD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.settings
}

func (s *session) lowestTTL() uint8 {
	if s.path.MultiHop {
		return s.currentSettings().MinimumTTL
	}
	return maxTTL
}

func (s *session) run() {
	defer close(s.stopped)
	m := newMachine(s.discriminator, s.currentSettings())
	transmit, detect := time.NewTimer(0), time.NewTimer(time.Hour)
	detect.Stop()
	defer transmit.Stop()
	defer detect.Stop()
	var lastSent time.Time
	for {
		state, interval, due := m.state, m.interval(), false
		select {
		case <-s.stop:
			s.sayFarewell(m)
			return
		case <-s.reconfigured:
			m.configure(s.currentSettings())
		case p := <-s.packets:
			m.receive(p)
			detect.Reset(m.detectionTime())
			if p.poll {
				s.send(m.packet(true))
			}
		case <-detect.C:
			// With a packet waiting, it is this goroutine that was late, not the neighbour.
			if len(s.packets) == 0 {
				m.expire()
			}
		case <-transmit.C:
			due = true
		}
		switch {
		case due || m.state != state:
			if !m.silent() {
				s.send(m.packet(false))
			}
			lastSent = time.Now()
			transmit.Reset(jitter(m.interval()))
		case m.interval() != interval:
			transmit.Reset(jitter(m.interval()) - time.Since(lastSent))
		}
		if m.state != state {
			s.publish(m)
		}
	}
}

// jitter takes off 10 to 25%, which suits every multiplier (RFC 5880, section 6.8.7).
func jitter(interval time.Duration) time.Duration {
	return interval * time.Duration(75+rand.N(16)) / 100
}

func (s *session) sayFarewell(m *machine) {
	if m.remote.mine == 0 {
		return
	}
	m.enter(AdminDown, diagnosticAdminDown)
	for range farewells {
		s.send(m.packet(false))
		time.Sleep(farewellGap)
	}
}

// send does not report a failure: the neighbour misses the packet, and the protocol handles that.
func (s *session) send(p packet) {
	if _, err := s.sender.WriteToUDPAddrPort(p.bytes(), netip.AddrPortFrom(s.path.Remote, s.path.port())); err == nil {
		s.mu.Lock()
		s.status.Sent++
		s.mu.Unlock()
	}
}

func (s *session) deliver(p packet) dropReason {
	select {
	case s.packets <- p:
		s.mu.Lock()
		s.status.Received++
		s.mu.Unlock()
		return ""
	default:
		return dropBacklog
	}
}

func (s *session) publish(m *machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status.State, s.status.Failures = m.state, m.failures
	for _, wake := range s.clients {
		wake.Signal()
	}
}
