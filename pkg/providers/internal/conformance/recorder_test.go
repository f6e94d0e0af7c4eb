package conformance

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"
)

// recorder stands before a peer, and notes the writes that pass.
type recorder struct {
	url  string
	mu   sync.Mutex
	seen []string
}

func record(t *testing.T, peer string) *recorder {
	target, err := url.Parse(peer)
	if err != nil {
		t.Fatal(err)
	}
	r, proxy := &recorder{}, httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body) // A short body fails at the peer.
		request.Body = io.NopCloser(bytes.NewReader(body))
		if request.Method != http.MethodGet && !bytes.Contains(body, []byte("Action=Describe")) {
			r.mu.Lock()
			r.seen = append(r.seen, request.Method+" "+request.URL.Path+" "+string(body))
			r.mu.Unlock()
		}
		proxy.ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.url = server.URL
	return r
}

// writes are those since it was last asked.
func (r *recorder) writes() (seen []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	seen, r.seen = r.seen, nil
	return seen
}
