package decide

import (
	"slices"

	"github.com/lb-controller/lb-controller/internal/balancer"
)

// proxyGate keeps a node from reporting that it serves a plan which the cluster's proxy has yet to forward there.
type proxyGate struct {
	// current has each plan's last check, and passed those of them that have.
	current map[string]*balancer.ProxyCheck
	passed  map[*balancer.ProxyCheck]bool
	// changed has the checks to make or, for nil, to give up.
	changed map[string]*balancer.ProxyCheck
}

func newProxyGate() proxyGate {
	return proxyGate{map[string]*balancer.ProxyCheck{}, map[*balancer.ProxyCheck]bool{}, map[string]*balancer.ProxyCheck{}}
}

// take marks the plans as due whose checks have passed.
func (g *proxyGate) take(passed []*balancer.ProxyCheck, due map[string]bool) {
	for _, check := range passed {
		if g.current[check.Name] == check {
			g.passed[check], due[check.Name] = true, true
		}
	}
}

// waits reports whether a role must wait for the proxy. isNews is false for one that the LoadBalancer's status already has.
func (g *proxyGate) waits(s *service, isNews bool) bool {
	served := slices.DeleteFunc(slices.Concat(s.role.Layer2, s.role.BGP), func(ip string) bool { return slices.Contains(s.role.Idle, ip) })
	if !isNews || !s.Proxied() || len(served) == 0 {
		g.forget(s.Name)
		return false
	}
	slices.Sort(served)
	addresses, check := balancer.ParseAddrs(slices.Compact(served)), g.current[s.Name]
	if check == nil || check.UID != s.UID || check.Generation != s.Generation || !slices.Equal(check.Addresses, addresses) {
		delete(g.passed, check)
		check = &balancer.ProxyCheck{Stored: s.Stored, Addresses: addresses}
		g.current[s.Name], g.changed[s.Name] = check, check
	}
	return !g.passed[check]
}

func (g *proxyGate) forget(name string) {
	if check := g.current[name]; check != nil {
		g.changed[name] = nil
		delete(g.passed, check)
		delete(g.current, name)
	}
}
