// Package healthcheck tells a cloud's load balancers whether this node forwards a plan.
package healthcheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
)

const (
	// maxConnections and clientTimeout bound what strangers can make the speaker hold.
	maxConnections = 1024
	clientTimeout  = 5 * time.Second
)

// Server answers the probes. Its methods belong to one goroutine.
type Server struct {
	live func() error
	// open is nil while the port is closed.
	open  *http.Server
	proxy proxy

	mu    sync.Mutex
	node  error
	plans map[string]*decide.HealthCheck
}

// New makes a Server whose port is closed. live says whether its caller still keeps it current.
func New(live func() error) *Server {
	return &Server{live: live, plans: map[string]*decide.HealthCheck{}}
}

// Set takes the answers that have changed.
func (s *Server) Set(checks decide.HealthChecks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.node = checks.Node
	for name, check := range checks.Plans {
		if s.plans[name] = check; check == nil {
			delete(s.plans, name)
		}
	}
}

// Sync has the port open while there is a plan. After an error it may be called again.
func (s *Server) Sync() error {
	if len(s.plans) == 0 {
		s.Close()
	}
	if len(s.plans) == 0 || s.open != nil {
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", fmt.Sprint(":", v1beta1.HealthPort))
	if err != nil {
		return fmt.Errorf("the cloud's health checks cannot be answered: %w; move whatever holds that port", err)
	}
	server := &http.Server{Handler: s, ReadTimeout: clientTimeout, WriteTimeout: clientTimeout, MaxHeaderBytes: 4096}
	server.SetKeepAlivesEnabled(false)
	s.open = server
	go func() { _ = server.Serve(headerListener{netutil.LimitListener(listener, maxConnections)}) }() // It ends when closed.
	return nil
}

// Close closes the port.
func (s *Server) Close() {
	if s.open != nil {
		_ = s.open.Close()
		s.open = nil
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	node, plan := s.node, s.plans[strings.TrimPrefix(r.URL.Path, "/")]
	s.mu.Unlock()
	if plan == nil {
		node, plan = errors.New("this node has no such plan"), &decide.HealthCheck{}
	}
	err := cmp.Or(s.live(), node, plan.Err)
	if err == nil && plan.Proxied {
		err = s.proxy.check()
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
