package layer2

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
)

// A gateway that misses a question is asked again after gatewayRetry, and is lost after so many in a row.
// Counting questions, not time, keeps a stall of our own from being blamed on it.
const (
	gatewayRetry  = 200 * time.Millisecond
	gatewayMisses = 5
)

// gateway is a router that is asked by ARP or NDP whether it is there.
type gateway struct {
	cluster.Gateway
	port *port
	// from is an address of the node's there. mac is zero until the gateway has answered.
	from netip.Addr
	mac  MAC
	// unanswered counts the questions since its last answer, the latest of which left at asked.
	unanswered int
	asked      time.Time
}

func (g *gateway) lost() bool { return g.unanswered > gatewayMisses }

// Gateways has these asked from now on, and with watch.Defaults the given ones too. It returns those that
// do not answer, and whether any has yet to get a verdict.
func (r *Responder) Gateways(watch decide.GatewayWatch, defaults []cluster.Gateway) (lost []cluster.Gateway, probing bool) {
	r.mu.Lock()
	before := r.gateways
	r.gateways, r.gatewayPeriod = nil, watch.Period
	changed := false
	for _, p := range r.ports {
		ips := slices.DeleteFunc(slices.Clone(watch.Named), func(ip netip.Addr) bool { return !p.onSubnetOf(ip) })
		for _, route := range defaults {
			if watch.Defaults && route.Link == p.Name && !slices.Contains(ips, route.IP) {
				ips = append(ips, route.IP)
			}
		}
		for _, ip := range ips {
			from, ok := r.sourceFor(p, ip)
			if !ok {
				continue
			}
			g := &gateway{Gateway: cluster.Gateway{Link: p.Name, IP: ip}}
			if i := slices.IndexFunc(before, func(old *gateway) bool { return old.Gateway == g.Gateway }); i >= 0 {
				g = before[i]
			}
			changed = changed || g.port != p
			g.port, g.from, r.gateways = p, from, append(r.gateways, g)
			if g.lost() {
				lost = append(lost, g.Gateway)
			}
			probing = probing || !g.lost() && g.mac == MAC{}
		}
	}
	r.mu.Unlock()
	if changed {
		r.hearRivals()
		r.gatewaysChanged.Signal()
	}
	return lost, probing
}

// sourceFor picks the address to ask from. Without one a question would be a probe for duplicates, which
// can make a router that is starting give its address up. A node does not hear its own answers.
func (r *Responder) sourceFor(p *port, ip netip.Addr) (netip.Addr, bool) {
	i := slices.IndexFunc(r.chosen, func(d device) bool { return d.index == p.index })
	if i < 0 || slices.Contains(r.chosen[i].addresses, ip) {
		return netip.Addr{}, false
	}
	own := r.chosen[i].addresses
	if i = slices.IndexFunc(own, p.SubnetOf(ip).Contains); i < 0 {
		i = slices.IndexFunc(own, func(a netip.Addr) bool { return a.Is6() == ip.Is6() })
	}
	if i < 0 {
		return netip.Addr{}, false
	}
	return own[i], true
}

// askGateways sends the questions until ctx ends.
func (r *Responder) askGateways(ctx context.Context) {
	for {
		var next <-chan time.Time
		due, wait := r.dueGateways(time.Now())
		for _, g := range due {
			// Everyone hears a repeated question, in case another router has taken the address over.
			q := question{ip: g.IP, from: g.from}
			if g.unanswered == 1 {
				q.to = g.mac
			}
			_ = g.port.send(g.IP, q.frame(g.port.device)) // A link that cannot send has lost its gateway.
		}
		if wait > 0 {
			next = time.After(wait)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.gatewaysChanged:
		case <-next:
		}
	}
}

// dueGateways counts the questions that are due, and says how long until more may be. That is zero with no gateways.
func (r *Responder) dueGateways(now time.Time) (due []gateway, wait time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range r.gateways {
		gap := r.gatewayPeriod
		if g.unanswered > 0 && !g.lost() {
			gap = gatewayRetry
		}
		if wait = gatewayRetry; now.Sub(g.asked) < gap {
			continue
		}
		if g.unanswered, g.asked = g.unanswered+1, now; g.unanswered == gatewayMisses+1 {
			r.wake.Signal()
		}
		due = append(due, *g)
	}
	return due, wait
}

// hearGateway takes an answer. A gateway's own question does not count, since it may not hear this node.
func (r *Responder) hearGateway(p *port, h heard) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range r.gateways {
		if g.port == p && g.IP == h.claimed && !h.asked.IsValid() {
			if g.lost() || g.mac == (MAC{}) {
				r.wake.Signal()
			}
			g.mac, g.unanswered = h.mac, 0
		}
	}
}
