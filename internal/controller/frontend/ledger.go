package frontend

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/metal"
)

// NodePortPool is the pool that a remapping cloud's node ports come from.
const NodePortPool = "cloud-node-ports"

// Ledger knows which Service holds which addresses and ports, and which wait for some.
// Whenever something comes free, those that wait are planned again.
type Ledger struct {
	Pools *allocator.Allocator
	// Waiting maps each Service that waits to what it was refused, or to nil if it lacks only a part. Others only read it.
	Waiting map[agenda.Key]*providers.Balancer
	// Changes grows whenever the pools' usage may have changed.
	Changes int

	agenda   *agenda.Agenda
	nodes    *source.Nodes
	view     *source.View
	provider *metal.Provider
	holders  map[agenda.Key]bool
}

// NewLedger returns a Ledger with no pools.
func NewLedger(a *agenda.Agenda, cluster *source.Cluster) *Ledger {
	pools := allocator.New()
	pools.SetNodePortRange(cmp.Or(cluster.NodePortRange, ports.Range{First: 30000, Last: 32767}))
	return &Ledger{
		Pools: pools, Waiting: map[agenda.Key]*providers.Balancer{},
		agenda: a, nodes: cluster.Nodes, provider: metal.New(pools), holders: map[agenda.Key]bool{},
	}
}

// Observe keeps out of the pools the addresses of nodes, API servers and other controllers' Services.
func (l *Ledger) Observe(news source.News) {
	if l.view != l.nodes.View {
		l.view = l.nodes.View
		l.occupancyChanged(l.Pools.SetNodeAddresses(slices.Collect(maps.Keys(l.view.Owners))))
	}
	for by, addresses := range news.Occupied {
		l.Occupy(by, addresses)
	}
}

// Occupy replaces the addresses that one source knows something else to have.
func (l *Ledger) Occupy(by string, addresses map[netip.Addr]string) {
	l.occupancyChanged(l.Pools.SetOccupied(by, addresses))
}

func (l *Ledger) occupancyChanged(addresses []netip.Addr) {
	for _, ip := range addresses {
		l.agenda.Replan(l.Holders(ip)...)
	}
	if slices.ContainsFunc(addresses, func(ip netip.Addr) bool { return l.Pools.PoolOf(ip) != "" }) {
		l.freed()
	}
}

func (l *Ledger) freed() {
	l.Changes++
	l.agenda.Replan(slices.Collect(maps.Keys(l.Waiting))...)
}

// Holds reports whether the pools have something in a Service's name.
func (l *Ledger) Holds(key agenda.Key) bool { return l.holders[key] }

// Holders are the Services that hold ports of a pool address.
func (l *Ledger) Holders(ip netip.Addr) (keys []agenda.Key) {
	for _, holder := range l.Pools.Holders(ip) {
		namespace, name, _ := strings.Cut(holder, "/")
		keys = append(keys, agenda.Key{Namespace: namespace, Name: name})
	}
	return keys
}

// Wait has a Service that lacks a part of what it asked for planned again, when something comes free.
func (l *Ledger) Wait(key agenda.Key) {
	if _, waits := l.Waiting[key]; !waits {
		l.Waiting[key] = nil
	}
}

// Refuse is Wait for one that was refused what it asked for.
func (l *Ledger) Refuse(b providers.Balancer) { l.Waiting[agenda.Key(b.Service)] = &b }

// StopWaiting precedes each new request of a Service.
func (l *Ledger) StopWaiting(key agenda.Key) { delete(l.Waiting, key) }

// Assign grants all that is asked, or nothing. What the Service gives up is free only after Settle.
func (l *Ledger) Assign(b providers.Balancer) (providers.Result, error) {
	result, err := l.provider.Ensure(context.Background(), b)
	return result, l.entered(b, err)
}

// Keep enters what a Service has already.
func (l *Ledger) Keep(b providers.Balancer, has providers.Result) error {
	return l.entered(b, l.provider.Adopt(b, has))
}

func (l *Ledger) entered(b providers.Balancer, err error) error {
	if err == nil {
		l.holders[agenda.Key(b.Service)] = true
		l.Changes++
	}
	return err
}

// Exchange moves the Services that wait only for each other's addresses, and returns their indexes.
func (l *Ledger) Exchange(refused []providers.Balancer) []int { return l.provider.Exchange(refused) }

// Settle frees what a Service gave up. Call it once its plan is stored.
func (l *Ledger) Settle(key agenda.Key) {
	if l.Pools.Settle(key.String()) {
		l.freed()
	}
}

// Release frees all that a Service holds.
func (l *Ledger) Release(key agenda.Key) {
	delete(l.Waiting, key)
	if delete(l.holders, key); l.Pools.Release(key.String()) {
		l.freed()
	}
}

// Revert undoes the grants for a plan that has to wait, so that the Service holds what its last plan does.
func (l *Ledger) Revert(last *balancer.Plan) {
	if key := last.Service.Key; l.Pools.Release(key.String()) {
		delete(l.holders, key)
		_ = l.Adopt(last, nil) // It held just that a moment ago.
	}
}

// Adopt enters what a plan holds. The addresses in shown are in use already, and stay whoever else has them.
func (l *Ledger) Adopt(p *balancer.Plan, shown []netip.Addr) error {
	b, has := BalancerOf(p), providers.Result{AutoPorts: map[uint16]uint16{}}
	if p.Delivery == v1beta1.DeliveryNodePorts && !p.Proxied() {
		has.NodePool = NodePortPool
		for _, listener := range p.Listeners {
			has.AutoPorts[listener.First] = listener.NodePort
		}
		return l.Keep(NodePortsFor(b), has)
	}
	if p.OnCloud() || p.Delivery == v1beta1.DeliveryNone {
		return nil
	}
	b.Placement = providers.Placement{Pool: p.RequestedPool, SharingKey: p.SharingKey, Labels: p.Service.Labels, Selector: p.Service.Selector}
	if p.NodePool != nil {
		has.NodePool = p.NodePool.Name
	}
	for _, address := range p.Addresses {
		has.Addresses = append(has.Addresses, providers.Address{IP: address.IP, Pool: address.Pool, Ordinal: address.Ordinal})
		// A restore may have stripped the status that an occupied address was adopted from.
		if address.Occupied || slices.Contains(shown, address.IP) {
			b.Inherited = append(b.Inherited, providers.Address{IP: address.IP})
		}
	}
	for i, listener := range p.Listeners {
		if written := p.AutoFor[listener.Span]; written != 0 {
			b.Request.Listeners[i].Auto, b.Request.Listeners[i].Span = true, balancer.Moved(listener.Span, written)
			has.AutoPorts[written] = listener.First
		}
	}
	return l.Keep(b, has)
}

// NodePortsFor asks for a block of node ports for every listener, since a range has no NodePorts.
func NodePortsFor(b providers.Balancer) providers.Balancer {
	b.Placement, b.Request.Addresses, b.Request.Listeners = providers.Placement{Pool: NodePortPool}, nil, slices.Clone(b.Request.Listeners)
	for i := range b.Request.Listeners {
		b.Request.Listeners[i].Auto = true
	}
	return b
}
