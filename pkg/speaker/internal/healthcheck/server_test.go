package healthcheck

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/decide"
)

func TestAnswers(t *testing.T) {
	cause := errors.New("the cause")
	for _, test := range []struct {
		name        string
		loop, proxy error
		node        error
		plan        *decide.HealthCheck
		want        string
	}{
		{name: "well", plan: &decide.HealthCheck{}, want: "ok"},
		{name: "unknown", want: "no such plan"},
		{name: "stuck", loop: cause, plan: &decide.HealthCheck{}, want: "the cause"},
		{name: "no rules", node: cause, plan: &decide.HealthCheck{}, want: "the cause"},
		{name: "refused", plan: &decide.HealthCheck{Err: cause}, want: "the cause"},
		{name: "a sick proxy", proxy: cause, plan: &decide.HealthCheck{Proxied: true}, want: "the cause"},
		{name: "one that is not needed", proxy: cause, plan: &decide.HealthCheck{}, want: "ok"},
	} {
		s := New(func() error { return test.loop })
		s.proxy.err, s.proxy.askedAt = test.proxy, time.Now().Add(time.Hour)
		s.Set(decide.HealthChecks{Node: test.node, Plans: map[string]*decide.HealthCheck{"a.b": test.plan}})
		got := httptest.NewRecorder()
		s.ServeHTTP(got, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/a.b", nil))
		if (got.Code == http.StatusOK) != (test.want == "ok") || !strings.Contains(got.Body.String(), test.want) {
			t.Errorf("%s: got %d %q, want %q", test.name, got.Code, got.Body, test.want)
		}
	}
}
