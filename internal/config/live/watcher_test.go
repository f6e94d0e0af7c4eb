package live

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

const (
	theirs       = "metallb.io/v1beta1"
	theirPools   = "/apis/metallb.io/v1beta1/namespaces/theirs/ipaddresspools"
	theirPeers   = "/apis/metallb.io/v1beta1/namespaces/theirs/bgppeers"
	theirSecrets = "/api/v1/namespaces/theirs/secrets"
	ourSecrets   = "/api/v1/namespaces/ours/secrets"
)

func item(apiVersion, kind, name, spec string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}", apiVersion, kind, name, spec), object); err != nil {
		panic(err)
	}
	return object
}

type answer struct {
	code  int
	items []*unstructured.Unstructured
}

// server answers lists by path. Its watches carry no events, and end at each change.
type server struct {
	mu      sync.Mutex
	answers map[string]answer
	asked   map[string]int
	changed chan struct{}
}

func (s *server) set(path string, code int, items ...*unstructured.Unstructured) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers[path] = answer{code, items}
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.URL.Query().Get("watch") != "" {
		s.mu.Lock()
		changed, current := s.changed, fmt.Sprintf("%p", s.changed) == r.URL.Query().Get("resourceVersion")
		s.mu.Unlock()
		if w.(http.Flusher).Flush(); current {
			select {
			case <-changed:
			case <-r.Context().Done():
			}
		}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.asked[r.URL.Path]++
	a, found := s.answers[r.URL.Path]
	switch {
	case !found && strings.Contains(r.URL.Path, config.MetalLBGroup):
		w.WriteHeader(http.StatusNotFound)
	case found && a.code != http.StatusOK:
		w.WriteHeader(a.code)
	default:
		items, _ := json.Marshal(append([]*unstructured.Unstructured{}, a.items...))
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": "%p"}, "items": %s}`, s.changed, items)
	}
}

// awaitTries waits until a path has been listed twice more, so the first answer has been acted on.
func (s *server) awaitTries(t *testing.T, p string) {
	t.Helper()
	count := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.asked[p]
	}
	before := count()
	testenv.Eventually(t, 30*time.Second, func() error {
		if count() < before+2 {
			return errors.New(path.Base(p) + " are not asked for again")
		}
		return nil
	})
}

func newServer() *server {
	return &server{answers: map[string]answer{}, asked: map[string]int{}, changed: make(chan struct{})}
}

func (s *server) watch(t *testing.T) *Watcher {
	t.Parallel()
	api := httptest.NewServer(s)
	t.Cleanup(api.Close)
	client, err := kube.NewClient(&rest.Config{Host: api.URL}, "test", "ours")
	if err != nil {
		t.Fatal(err)
	}
	w := NewWatcher(client, "theirs", kube.NewWake(), slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return w
}

func await(t *testing.T, w *Watcher, good func(*config.Config) bool) *config.Config {
	t.Helper()
	var c *config.Config
	testenv.Eventually(t, 30*time.Second, func() error {
		if !w.Synced() {
			return errors.New("the objects are not read")
		}
		if c = config.Parse(*w.Objects()); !good(c) {
			return fmt.Errorf("the configuration is %+v", c)
		}
		return nil
	})
	return c
}

func TestNothingIsPublishedBeforeMetalLBIsRead(t *testing.T) {
	s := newServer()
	s.set(theirPools, http.StatusServiceUnavailable)
	w := s.watch(t)
	if s.awaitTries(t, theirPools); w.Synced() {
		t.Fatal("published while MetalLB's pools could not be read")
	}
	s.set(theirPools, http.StatusOK, item(theirs, config.KindPool, "p", "addresses: [192.0.2.1]"))
	first := await(t, w, func(*config.Config) bool { return true })
	if len(first.Pools) != 1 {
		t.Fatalf("the first configuration is %+v", first)
	}

	read := w.Objects()
	s.set(theirPools, http.StatusForbidden)
	if s.awaitTries(t, theirPools); w.Objects() != read {
		t.Fatalf("a refusal changed the objects to %+v", w.Objects())
	}
	s.set(theirPools, http.StatusNotFound)
	await(t, w, func(c *config.Config) bool { return len(c.Pools) == 0 })
}

func TestForbiddenMetalLBDoesNotBlock(t *testing.T) {
	s := newServer()
	s.set(theirPools, http.StatusForbidden)
	await(t, s.watch(t), func(c *config.Config) bool { return len(c.Reports) == 0 })
}

func TestForbiddenSecretIsSoughtInOurNamespace(t *testing.T) {
	s := newServer()
	peer := item(theirs, config.KindPeer, "p", "myASN: 1, peerASN: 2, peerAddress: 192.0.2.1, passwordSecret: {name: bgp}")
	peer.SetNamespace("theirs")
	s.set(theirPeers, http.StatusOK, peer)
	s.set(theirSecrets, http.StatusForbidden)
	w := s.watch(t)
	await(t, w, func(c *config.Config) bool {
		return len(c.Reports) == 1 && strings.Contains(c.Reports[0].Fault, "Copy it to namespace ours")
	})

	secret := item("v1", "Secret", "bgp", "")
	secret.Object["data"] = map[string]any{"password": "czNjcmV0"}
	s.set(ourSecrets, http.StatusOK, secret)
	await(t, w, func(c *config.Config) bool { return len(c.Peers) == 1 && c.Peers[0].Password == "s3cret" })
}
