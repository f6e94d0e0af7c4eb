package healthz

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func TestWatchdog(t *testing.T) {
	start := time.Now()
	for _, test := range []struct {
		name  string
		loop  func(*Watchdog)
		stuck bool
	}{
		{"not started", func(*Watchdog) {}, false},
		{"no beat since", func(w *Watchdog) { w.Beat(start) }, true},
		{"a later beat", func(w *Watchdog) { w.Beat(start); w.Beat(start.Add(time.Second)) }, false},
		{"waiting for work", func(w *Watchdog) { w.Beat(start); w.Rest() }, false},
	} {
		w := &Watchdog{Limit: time.Minute}
		test.loop(w)
		if err := w.Check(start.Add(time.Minute + time.Second)); (err != nil) != test.stuck {
			t.Errorf("%s: %v; want stuck: %t", test.name, err, test.stuck)
		}
	}
}

func TestProbesGiveTheCause(t *testing.T) {
	fail := func() error { return errors.New("the cause") }
	for _, test := range []struct {
		checks Checks
		path   string
		ok     bool
	}{
		{Checks{}, "/healthz", true},
		{Checks{}, "/readyz", true},
		{Checks{Ready: fail}, "/healthz", true},
		{Checks{Ready: fail}, "/readyz", false},
		{Checks{Live: fail}, "/healthz", false},
		{Checks{Live: fail}, "/readyz", false},
	} {
		got := httptest.NewRecorder()
		test.checks.Handler(prometheus.NewRegistry(), false).ServeHTTP(got, httptest.NewRequestWithContext(t.Context(), http.MethodGet, test.path, nil))
		if (got.Code == http.StatusOK) != test.ok || strings.Contains(got.Body.String(), "the cause") == test.ok {
			t.Errorf("%+v: got %d %q", test, got.Code, got.Body)
		}
	}
}
