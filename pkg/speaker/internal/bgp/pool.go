package bgp

import (
	"context"
	"sync"
	"time"

	api "github.com/osrg/gobgp/v3/api"
	gobgp "github.com/osrg/gobgp/v3/pkg/server"
)

// servers has every GoBGP server of the process, since they share GoBGP's package variables.
var servers serverPool

// serverPool keeps stopped servers for reuse, since GoBGP has no way to end a server's goroutine.
type serverPool struct {
	mu        sync.Mutex
	all, idle []*server
}

func (p *serverPool) get() *server {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		s := p.idle[last]
		p.idle = p.idle[:last]
		return s
	}
	s := &server{events: &events{}, pauses: make(pauses, 1)}
	s.BgpServer = gobgp.NewBgpServer(gobgp.LoggerOption(s.events), gobgp.TimingHookOption(s.pauses))
	p.all = append(p.all, s)
	go s.Serve()
	return s
}

func (p *serverPool) put(s *server) {
	s.stop()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, s)
}

// alone runs f while the other servers rest between two operations. A server that starts writes
// package variables which the others read with no lock. Their keepalives go on meanwhile.
func (p *serverPool) alone(self *server, f func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var resting sync.WaitGroup
	done := make(chan struct{})
	defer close(done)
	for _, s := range p.all {
		if s == self {
			continue
		}
		resting.Add(1)
		s.pauses <- func() {
			resting.Done()
			<-done
		}
		// Any operation will do, to bring an idle server to its pause.
		go func() {
			_ = s.ListPeerGroup(context.Background(), &api.ListPeerGroupRequest{}, func(*api.PeerGroup) {})
		}()
	}
	resting.Wait()
	return f()
}

// pauses holds what a server is to do before its next operation.
type pauses chan func()

// Observe is called on the server's goroutine after each operation.
func (p pauses) Observe(gobgp.FSMOperation, time.Duration, time.Duration) {
	select {
	case pause := <-p:
		pause()
	default:
	}
}
