// Package liveness tells which nodes are alive, within a fraction of a second and
// without the API server.
//
// The members are given, so all that gossip has to find is failure. They form a ring
// in which each pings the next two. When a ping goes unanswered, the watcher tries
// through other nodes and asks the node's kernel, which answers even when its speaker
// is stalled or restarting. If all is silent it alerts everyone, and each then
// probes for itself: no node relies on another's verdict.
//
// detector.go and receive.go are the protocol, free of sockets and clocks so that it
// can be simulated. This file connects it to the network.
package liveness

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/crypto/chacha20poly1305"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// Options configure a Monitor.
type Options struct {
	Node string
	Port uint16
	// FailoverTime is about how long a dead node goes unnoticed in a small cluster.
	FailoverTime time.Duration
	// RestartHold is how long the others wait for this speaker when it restarts.
	RestartHold time.Duration
	// Wake is signalled when the view changes, and when a receipt comes.
	Wake       kube.Wake
	Registerer prometheus.Registerer
}

// Monitor takes part in gossip. Its methods are safe for concurrent use.
type Monitor struct {
	options Options
	kick    kube.Wake

	mu       sync.Mutex
	detector *detector
	wire     *wire
	// view is nil when the detector has news.
	view  *gossip.View
	inbox []gossip.Receipt
}

// wire is the real network.
type wire struct {
	*kernels
	conn    *net.UDPConn
	key     cipher.AEAD
	dropped *prometheus.CounterVec
}

// Listen opens the gossip port. Nothing is sent or accepted until there is a key.
func Listen(options Options) (*Monitor, error) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{Port: int(options.Port)})
	if err != nil {
		return nil, fmt.Errorf("opening the gossip port: %w", err)
	}
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { enlargeBuffers(int(fd)) }) // It fails only once closed.
	}
	w := &wire{kernels: newKernels(), conn: conn, dropped: promauto.With(options.Registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "lb_controller_gossip_dropped_packets_total",
		Help: "Gossip packets dropped: unauthenticated (wrong key, or malformed) or send_failed.",
	}, []string{"reason"})}
	w.dropped.WithLabelValues("unauthenticated")
	w.dropped.WithLabelValues("send_failed")
	return &Monitor{
		options: options, kick: kube.NewWake(), wire: w,
		detector: newDetector(options.Node, options.FailoverTime, options.RestartHold, uint64(time.Now().UnixNano()), w),
	}, nil
}

// send never waits: datagrams queued for a dead neighbour can fill the socket.
func (w *wire) send(to netip.AddrPort, m message) {
	if w.key == nil {
		return
	}
	raw, err := w.conn.SyscallConn()
	if err != nil {
		return
	}
	datagram := m.seal(w.key)
	_ = raw.Control(func(fd uintptr) { // It fails only once closed.
		if unix.Sendto(int(fd), datagram, unix.MSG_DONTWAIT, sockaddr(to.Addr(), to.Port())) != nil {
			w.dropped.WithLabelValues("send_failed").Inc()
		}
	})
}

// Run gossips until ctx ends. It then asks the others to hold this node's addresses,
// lingers for them to hear it, and closes the port.
func (m *Monitor) Run(ctx context.Context) {
	go m.read()
	defer m.do(func(*detector) {
		_ = m.wire.conn.Close()
		m.wire.close()
	})
	var left <-chan time.Time
	done, last := ctx.Done(), time.Now()
	for timer := time.NewTimer(0); ; {
		select {
		case <-left:
			return
		case <-done:
			m.do(func(d *detector) {
				d.enter(leaving)
				done, left = nil, time.After(min(3*d.timers.beat, time.Second))
			})
		case <-m.kick:
		case <-timer.C:
		}
		m.do(func(d *detector) {
			now := time.Now()
			timer.Reset(d.step(now.Sub(last)))
			last = now
		})
	}
}

func (m *Monitor) read() {
	buffer := make([]byte, 2048)
	for {
		n, source, err := m.wire.conn.ReadFromUDPAddrPort(buffer)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		m.do(func(d *detector) {
			if m.wire.key == nil {
				return
			}
			switch message, ok := unseal(m.wire.key, buffer[:n]); {
			case !ok:
				m.wire.dropped.WithLabelValues("unauthenticated").Inc()
			case message.kind == receipt:
				m.keep(message)
			default:
				d.receive(netip.AddrPortFrom(source.Addr().Unmap(), source.Port()), message)
			}
		})
	}
}

func (m *Monitor) do(f func(*detector)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f(m.detector)
	if m.detector.urgent {
		m.kick.Signal()
	}
	if m.detector.changed {
		m.detector.changed, m.view = false, nil
		m.options.Wake.Signal()
	}
}

// SetKey sets the 32 bytes that encrypt and authenticate every datagram.
func (m *Monitor) SetKey(key []byte) error {
	aead, err := chacha20poly1305.NewX(key)
	if err != nil {
		return fmt.Errorf("the key has %d bytes, not %d", len(key), chacha20poly1305.KeySize)
	}
	m.do(func(*detector) { m.wire.key = aead })
	return nil
}

// SetMembers names the nodes that run speakers. It may include this one.
func (m *Monitor) SetMembers(members map[string]netip.AddrPort) {
	m.do(func(d *detector) { d.setMembers(members) })
}

// Vouch says whether a silent node's speaker is known, by other means, to be running.
// While it is, and its kernel answers, the node is Blocked rather than Down.
func (m *Monitor) Vouch(node string, running bool) {
	m.do(func(d *detector) { d.vouch(node, running) })
}

// Ready tells the others that this node can be elected.
func (m *Monitor) Ready() {
	m.do(func(d *detector) {
		if d.phase == starting {
			d.enter(ready)
		}
	})
}

// SetFailed tells the others whether this node is unable to serve.
func (m *Monitor) SetFailed(failed bool) { m.do(func(d *detector) { d.setFailed(failed) }) }

// Moved says that this node's addresses have changed.
func (m *Monitor) Moved() { m.do((*detector).move) }

// Reconnected says that the network may be back. A node that was cut off then joins anew.
func (m *Monitor) Reconnected() {
	m.do(func(d *detector) {
		if d.phase == apart {
			d.rejoin()
		}
	})
}

// Recheck makes every node that is Down Unknown, until it has been probed again.
func (m *Monitor) Recheck() { m.do((*detector).recheck) }

// View returns what is known. It is a new pointer after each change.
func (m *Monitor) View() *gossip.View {
	m.mu.Lock()
	defer m.mu.Unlock()
	if d := m.detector; m.view == nil {
		m.view = &gossip.View{Peers: make(map[string]gossip.Peer, len(d.ring)), Joining: d.phase == starting, Apart: d.phase == apart, Disowned: d.disowned}
		for _, p := range d.ring {
			m.view.Peers[p.name] = gossip.Peer{State: p.state, Restarting: p.restarting, Failed: p.failed, Renewing: p.vouched, Gone: p.gone, Suspect: p.suspect}
		}
	}
	return m.view
}
