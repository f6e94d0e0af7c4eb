// Package bfd is Bidirectional Forwarding Detection in asynchronous mode, over one hop or several
// (RFC 5880, 5881 and 5883). It has no echo function and no authentication. A port is bound only
// while a session needs it, and only on that session's own address.
package bfd

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// Path is what a session watches. Link-local addresses carry their interface as the zone.
type Path struct {
	Local, Remote netip.Addr
	MultiHop      bool
	// VRF is the device that has the addresses, or empty.
	VRF string
}

func (p Path) port() uint16 {
	if p.MultiHop {
		return multiHopPort
	}
	return singleHopPort
}

func (p Path) listenAddress() localAddress {
	return localAddress{netip.AddrPortFrom(p.Local, p.port()), p.VRF}
}

// Status is a session's state and counts.
type Status struct {
	State State
	// Failures counts the times that the path failed. A neighbour that shuts its session down has not failed.
	Failures       uint64
	Sent, Received uint64
}

// Server holds a node's sessions. It is safe for concurrent use.
type Server struct {
	dropped *prometheus.CounterVec

	// lifecycle makes a session's farewell end before its successor starts.
	lifecycle sync.Mutex
	listeners map[localAddress]*net.UDPConn

	// mu guards reads of sessions. A write needs both locks.
	mu       sync.Mutex
	sessions map[Path]*session
}

// New makes a Server with no sessions.
func New(registerer prometheus.Registerer) *Server {
	s := &Server{
		dropped: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "lb_controller_bfd_packets_dropped_total",
			Help: "BFD packets that were discarded, by reason.",
		}, []string{"reason"}),
		listeners: map[localAddress]*net.UDPConn{},
		sessions:  map[Path]*session{},
	}
	for _, reason := range []dropReason{dropMalformed, dropAuthenticated, dropNoSession, dropTTL, dropBacklog} {
		s.dropped.WithLabelValues(string(reason))
	}
	registerer.MustRegister(s.dropped)
	return s
}

// Client is one user of a session. A path has one session, however many use it (RFC 5882).
type Client struct {
	server  *Server
	session *session
}

// Open starts the path's session, or joins it. Wake is signalled when its state changes.
func (s *Server) Open(path Path, settings config.BFD, wake kube.Wake) (*Client, error) {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	c := &Client{server: s, session: s.sessions[path]}
	if c.session == nil {
		var err error
		if c.session, err = s.start(path, settings); err != nil {
			return nil, err
		}
	}
	c.session.mu.Lock()
	c.session.clients[c] = wake
	c.session.mu.Unlock()
	c.Configure(settings)
	return c, nil
}

func (s *Server) start(path Path, settings config.BFD) (*session, error) {
	sender, err := newSender(path.Local, path.VRF)
	if err != nil {
		return nil, err
	}
	if address := path.listenAddress(); s.listeners[address] == nil {
		conn, err := listen(address)
		if err != nil {
			sender.Close()
			return nil, fmt.Errorf("%w; stop the other BFD daemon on this node, or drop bfdProfile", err)
		}
		s.listeners[address] = conn
		go s.read(conn, path)
	}
	started := &session{
		path:         path,
		sender:       sender,
		packets:      make(chan packet, 32),
		reconfigured: kube.NewWake(),
		stop:         make(chan struct{}),
		stopped:      make(chan struct{}),
		settings:     settings,
		status:       Status{State: Down},
		clients:      map[*Client]kube.Wake{},
	}
	s.mu.Lock()
	for started.discriminator == 0 || s.withDiscriminator(started.discriminator) != nil {
		started.discriminator = rand.Uint32()
	}
	s.sessions[path] = started
	s.mu.Unlock()
	go started.run()
	return started, nil
}

// withDiscriminator walks the sessions, of which a node has one for each router.
func (s *Server) withDiscriminator(discriminator uint32) *session {
	for _, candidate := range s.sessions {
		if candidate.discriminator == discriminator {
			return candidate
		}
	}
	return nil
}

// read serves every path that differs from this one only in its Remote.
func (s *Server) read(conn *net.UDPConn, path Path) {
	data, control := make([]byte, 256), make([]byte, 64)
	for {
		n, controlLength, _, from, err := conn.ReadMsgUDPAddrPort(data, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		path.Remote = from.Addr().Unmap()
		if reason := s.dispatch(path, ttlOf(control[:controlLength]), data[:n]); reason != "" {
			s.dropped.WithLabelValues(string(reason)).Inc()
		}
	}
}

func (s *Server) dispatch(path Path, ttl uint8, data []byte) dropReason {
	p, reason := parse(data)
	if reason != "" {
		return reason
	}
	s.mu.Lock()
	target := s.sessions[path]
	if p.yours != 0 {
		target = s.withDiscriminator(p.yours)
	}
	s.mu.Unlock()
	switch {
	case target == nil || target.path.MultiHop != path.MultiHop || target.path.VRF != path.VRF:
		return dropNoSession
	case ttl < target.lowestTTL():
		return dropTTL
	}
	return target.deliver(p)
}

// Configure changes the session's timers without taking it down. Of several clients, the last to call wins.
func (c *Client) Configure(settings config.BFD) {
	c.session.mu.Lock()
	c.session.settings = settings
	c.session.mu.Unlock()
	c.session.reconfigured.Signal()
}

// Status is the session's status.
func (c *Client) Status() Status {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	return c.session.status
}

// Close leaves the session. The last client to leave ends it with AdminDown, which tells the
// neighbour that the path has not failed.
func (c *Client) Close() {
	s, closing := c.server, c.session
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	closing.mu.Lock()
	delete(closing.clients, c)
	last := len(closing.clients) == 0
	closing.mu.Unlock()
	if !last {
		return
	}
	close(closing.stop)
	<-closing.stopped
	closing.sender.Close()
	s.mu.Lock()
	delete(s.sessions, closing.path)
	s.mu.Unlock()

	address := closing.path.listenAddress()
	for path := range s.sessions {
		if path.listenAddress() == address {
			return
		}
	}
	s.listeners[address].Close()
	delete(s.listeners, address)
}
