// Package host reads what forwarding depends on of the node itself: the addresses of its links, and
// the ports that its processes have bound.
package host

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

const (
	// socketInterval is how soon a host process that starts gets its port back. The kernel has no event for that.
	socketInterval = 500 * time.Millisecond
	linkInterval   = 2 * time.Second
)

// Watcher looks at one network namespace. All methods but Run belong to one goroutine.
type Watcher struct {
	wake  func()
	log   *slog.Logger
	links *nlsock.Conn
	// mu guards diagnostics.
	mu          sync.Mutex
	diagnostics *nlsock.Conn

	linksDue, socketsDue, socketsMatter atomic.Bool
}

// Open opens sockets in the calling thread's network namespace. wake is called, from Run, when Inform may have news.
func Open(wake func(), log *slog.Logger) (*Watcher, error) {
	links, err := nlsock.Dial(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening the routing socket: %w", err)
	}
	diagnostics, err := nlsock.Dial(unix.NETLINK_SOCK_DIAG)
	if err != nil {
		links.Close()
		return nil, fmt.Errorf("opening socket diagnostics: %w", err)
	}
	w := &Watcher{wake: wake, log: log, links: links, diagnostics: diagnostics}
	w.linksDue.Store(true)
	return w, nil
}

// Close releases the sockets.
func (w *Watcher) Close() {
	w.links.Close()
	w.diagnostics.Close()
}

// Inform must come just before r.Resolve. It looks at the sockets afresh before any change, so that a
// new listener never takes a port from the host.
func (w *Watcher) Inform(r *forwarding.Resolver) {
	if w.linksDue.Swap(false) {
		if own, err := w.addresses(); err != nil {
			w.log.Warn("cannot read the node's addresses", "error", err)
		} else {
			r.SetLinkAddresses(own)
		}
	}
	matter := r.NeedsSockets()
	if w.socketsMatter.Store(matter); (w.socketsDue.Swap(false) || r.Changed()) && matter {
		r.SetSockets(w.sockets())
	}
}

// Run polls until ctx ends. It returns nil.
func (w *Watcher) Run(ctx context.Context) error {
	socketTicks, linkTicks := time.Tick(socketInterval), time.Tick(linkInterval)
	var last []forwarding.HostPort
	for known := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-linkTicks:
			w.linksDue.Store(true)
			w.wake()
		case <-socketTicks:
			if !w.socketsMatter.Load() {
				known = false
			} else if now, err := w.sockets(); !known || err != nil || !slices.Equal(now, last) {
				last, known = now, err == nil
				w.socketsDue.Store(true)
				w.wake()
			}
		}
	}
}
