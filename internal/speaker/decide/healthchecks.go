package decide

import (
	"errors"
	"fmt"

	"github.com/lb-controller/lb-controller/internal/cluster"
)

// healthChecks says whether a cloud should send traffic to this node, for the Services that were touched.
func healthChecks(touched map[string]bool, all *services, r *rules, self *cluster.Node) HealthChecks {
	checks := HealthChecks{Plans: make(map[string]*HealthCheck, len(touched))}
	if r.outage.err != nil {
		checks.Node = fmt.Errorf("the node's rules are not in place: %w", r.outage.err)
	} else if self == nil || self.Leaving {
		checks.Node = errors.New("the node is about to be removed")
	}
	// A terminating pod does not count, so that the cloud turns away while it still serves.
	readyHere := func(e cluster.Endpoint) bool { return e.Node == r.Node && e.Ready && !e.Terminating }
	for name := range touched {
		switch s := all.byName[name]; {
		case s == nil || !s.OnCloud():
			checks.Plans[name] = nil
		case r.refused[name].err != nil:
			checks.Plans[name] = &HealthCheck{Err: fmt.Errorf("the plan's rules are not in place: %w", r.refused[name].err)}
		case s.ExternalLocal && !s.slices.Serving(readyHere):
			checks.Plans[name] = &HealthCheck{Err: errors.New("externalTrafficPolicy is Local, and this node has no ready pod")}
		default:
			checks.Plans[name] = &HealthCheck{Proxied: s.Proxied()}
		}
	}
	return checks
}
