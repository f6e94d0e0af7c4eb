// Package metal is the front end that gives Services addresses from pools, once a node has found no host on them.
package metal

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/configuration"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

const (
	reasonPoolRemoved     = "PoolRemoved"
	reasonAddressOccupied = "AddressOccupied"

	// speakersDue is how long a new leader waits for a first speaker, before it gives out addresses unprobed.
	speakersDue = 2 * time.Second
)

// Metal is a frontend.Frontend.
type Metal struct {
	agenda  *agenda.Agenda
	cluster *source.Cluster
	judge   *configuration.Judge
	ledger  *frontend.Ledger
	probes  *probes
	// probingSince is when each Service began to wait for a probe.
	probingSince map[agenda.Key]time.Time
	// withEgress has the Services whose plans give nodes source ports.
	withEgress map[agenda.Key]bool
	// firstSpeaker fires speakersDue after this controller began to lead, and sets speakersLate.
	// exchangeDue is true when Services may be waiting for each other's addresses.
	firstSpeaker              agenda.Timer
	speakersLate, exchangeDue bool
}

// New returns the front end.
func New(a *agenda.Agenda, cluster *source.Cluster, judge *configuration.Judge, ledger *frontend.Ledger) *Metal {
	return &Metal{
		agenda: a, cluster: cluster, judge: judge, ledger: ledger,
		probes: newProbes(a, cluster.Log, ledger), probingSince: map[agenda.Key]time.Time{}, withEgress: map[agenda.Key]bool{},
	}
}

// Observe brings the pools up to date with the configuration, the nodes' links and their probes.
func (m *Metal) Observe(changes source.Changes) {
	if m.agenda.Starting {
		m.agenda.Set(&m.firstSpeaker, m.agenda.Now.Add(speakersDue))
	}
	for key, probe := range changes.Probes {
		m.probes.observe(key.Name, probe)
	}
	last, late := m.probes.network, m.agenda.Fired(&m.firstSpeaker)
	m.speakersLate = m.speakersLate || late
	if last.config != m.judge.Config {
		m.ledger.Pools.SetPools(m.judge.Config.AllocatorPools())
	}
	if last.config != m.judge.Config || last.view != m.cluster.Nodes.View {
		m.probes.network = survey(m.cluster.Nodes, m.judge.Config)
		m.ledger.Occupy("routes", m.probes.network.occupied)
		m.replanEgress()
	} else if !late && len(changes.Probes) == 0 {
		return
	}
	m.ledger.Occupy("wire", m.probes.findings(m.isServed))
	for key, refused := range m.ledger.Waiting {
		// One that waits and was not refused lacks a probe, or its second family.
		if refused == nil || refused.Request.Pods > 0 || !m.probingSince[key].IsZero() || len(m.cluster.PlanOf(key).Unprobed()) > 0 {
			m.agenda.Replan(key)
		}
	}
}

// Keep reserves addresses that another controller left in a Service's status.
// It does so even for a Service that is rejected, which would otherwise lose them.
func (m *Metal) Keep(o frontend.Order) {
	b, has := o.Balancer, providers.Result{}
	if b.Request.ClusterIPOnly || b.Request.NodeAddresses {
		return
	}
	kept := map[capabilities.Family]int{}
	for _, ip := range o.Shown() {
		// Node addresses outside the pools come from a balancer such as k3s's, which lists every node.
		if m.cluster.Nodes.Owners[ip] != "" && m.ledger.Pools.PoolOf(ip) == "" && len(o.Object.Status.LoadBalancer.Ingress) > len(b.Request.Families) {
			continue
		}
		if family := service.FamilyOf(ip); slices.Contains(b.Request.Families, family) && kept[family] < max(1, b.Request.Pods) {
			has.Addresses = append(has.Addresses, providers.Address{IP: ip, Ordinal: kept[family]})
			kept[family]++
		}
	}
	if len(has.Addresses) == 0 {
		return
	}
	b.Plan.Families, b.Inherited = b.Request.Families, has.Addresses
	b.Request.Listeners = slices.DeleteFunc(slices.Clone(b.Request.Listeners), func(l ports.Listener) bool { return l.Auto })
	if err := m.ledger.Keep(b, has); err != nil {
		m.cluster.Log.Warn("cannot keep the address in a Service's status", "service", o.Key.String(), "error", err)
	}
}

// Place gives the draft its addresses and ports. If they are refused, the last good plan stays.
func (m *Metal) Place(o frontend.Order) (placed frontend.Placement) {
	if o.Last != nil {
		placed.Plan = new(*o.Last)
	}
	if err := m.grant(o, &placed); err != nil {
		placed.Refusal = frontend.RefusalOf(err)
		m.ledger.Refuse(o.Balancer)
		m.exchangeDue = m.exchangeDue || m.waitsToMove(o.Key)
		if placed.Refusal.Reason == string(allocator.NoPool) && m.judge.BesideMetalLB() {
			placed.Refusal.Message += " MetalLB's pools are left to MetalLB. If it does not run here, start the controller with --take-over-metallb."
		}
	}
	if placed.Undecided = m.awaitsProbe(o.Key, placed.Refusal); placed.Undecided {
		return placed
	}
	if placed.Plan == nil && o.Draft != nil && m.ledger.Holds(o.Key) {
		// An adopted address serves on while the request for another is refused. That refusal is the one to report.
		o.Draft.RequestedAddresses = slices.DeleteFunc(slices.Clone(o.Draft.RequestedAddresses), func(asked netip.Addr) bool {
			return slices.ContainsFunc(o.Shown(), func(ip netip.Addr) bool { return ip.Is4() == asked.Is4() })
		})
		o.Balancer.Request.Addresses = o.Draft.RequestedAddresses
		_ = m.grant(o, &placed)
	}
	if placed.Plan != nil {
		m.follow(o, &placed)
		m.followEgress(o, &placed)
	}
	return placed
}

func (m *Metal) grant(o frontend.Order, placed *frontend.Placement) error {
	plan := o.Draft
	if plan == nil {
		return nil
	}
	if plan.Delivery != v1beta1.DeliveryNone {
		result, err := m.assign(o)
		if err != nil {
			return err
		}
		enter(plan, o, result)
		if result.Warning != "" {
			placed.Warnings = append(placed.Warnings, service.Problem{Reason: reasonPoolRemoved, Message: result.Warning})
		}
		if plan.Announced() && len(plan.Addresses) < len(o.Balancer.Plan.Families)*max(1, plan.Ordinals()) {
			m.ledger.Wait(o.Key)
		}
		if result.Shortfall != nil {
			m.ledger.Refuse(o.Balancer)
			if why := frontend.RefusalOf(result.Shortfall); why.Reason == string(allocator.Probing) {
				m.probes.askNow()
			} else {
				placed.Warnings = append(placed.Warnings, why.Problem)
			}
		}
	}
	placed.Plan, placed.Granted = plan, true
	return nil
}

// assign asks the pools, with what only the plans tell of an address's use.
func (m *Metal) assign(o frontend.Order) (providers.Result, error) {
	// The allocator lets a Service share an occupied address that another holds. If that holder is still unprobed
	// it must give the address up too, and the two would pass it back and forth.
	for _, ip := range o.Balancer.Request.Addresses {
		if occupant := m.ledger.Pools.Occupant(ip); occupant != "" && !slices.Contains(m.ledger.Holders(ip), o.Key) && m.anyHolder(ip, true) {
			return providers.Result{}, &allocator.Error{Reason: allocator.AddressInUse, Message: fmt.Sprintf("%s is %s. Ask for another address.", ip, occupant)}
		}
	}
	// Only a Service with nothing to lose gets an unprobed address, since the speakers drop its whole plan.
	if m.speakersLate && len(m.cluster.Nodes.Running) == 0 && (!m.ledger.Holds(o.Key) || len(o.Last.Unprobed()) > 0) {
		m.ledger.Pools.SetProbed(nil)
		defer m.ledger.Pools.SetProbed(m.probes.isProbed)
	}
	return m.ledger.Assign(o.Balancer)
}

// enter writes into a plan what the pools gave, with what was last seen of those pools in case they are gone.
func enter(plan *balancer.Plan, o frontend.Order, result providers.Result) {
	if result.NodePool != "" {
		plan.Delivery, plan.NodePool = v1beta1.DeliveryNodeAddresses, &v1beta1.NodePool{Name: result.NodePool}
		if o.Last != nil && o.Last.NodePool != nil && o.Last.NodePool.Name == result.NodePool {
			plan.NodePool = o.Last.NodePool
		}
	} else {
		plan.Delivery, plan.Addresses, plan.Families = v1beta1.DeliveryAnnounced, frontend.AddressesOf(result), nil
	}
	for i, address := range plan.Addresses {
		if address.Ordinal == 0 {
			plan.Families = append(plan.Families, service.FamilyOf(address.IP))
		}
		if old := slices.Index(o.Last.IPs(), address.IP); old >= 0 {
			plan.Addresses[i] = o.Last.Addresses[old]
			plan.Addresses[i].Ordinal = address.Ordinal
		}
	}
	if len(result.AutoPorts) > 0 {
		plan.AutoFor = map[ports.Span]uint16{}
	}
	for i, asked := range o.Balancer.Request.Listeners {
		if asked.Auto {
			picked := balancer.Moved(asked.Span, result.AutoPorts[asked.First])
			plan.Listeners[i].Span, plan.AutoFor[picked] = picked, asked.First
		}
	}
}

// awaitsProbe keeps a short wait for a probe out of the Service's status.
func (m *Metal) awaitsProbe(key agenda.Key, refusal service.Check) bool {
	if refusal.Reason != string(allocator.Probing) {
		delete(m.probingSince, key)
		return false
	}
	if m.probes.askNow(); m.probingSince[key].IsZero() {
		m.probingSince[key] = m.agenda.Now
	}
	return m.agenda.Before(key, m.probingSince[key].Add(probePatience))
}

// follow tracks, even while an edit is rejected, what its pools have become, and who else has an address.
func (m *Metal) follow(o frontend.Order, placed *frontend.Placement) {
	plan, pools := placed.Plan, m.ledger.Pools
	if plan.NodePool != nil {
		if pool, exists := m.judge.Config.Pool(plan.NodePool.Name); exists && pool.Nodes != nil {
			plan.NodePool = &v1beta1.NodePool{Name: pool.Name, NodeAddresses: *pool.Nodes}
		}
	}
	plan.Addresses = slices.Clone(plan.Addresses)
	for i := range plan.Addresses {
		address, ip := &plan.Addresses[i], plan.Addresses[i].IP
		if pool, exists := m.judge.Config.Pool(pools.PoolOf(ip)); exists {
			address.Pool, address.PoolLabels = pool.Name, pool.Labels
			address.Gateway, address.ReplyViaAnnouncer = pool.GatewayFor(ip), pool.ReplyViaAnnouncer
			plan.Egress = plan.Egress && !pool.ForbidEgress
		}
		occupant, inUse := pools.Occupant(ip), o.Last == nil && slices.Contains(o.Shown(), ip) || m.isServed(ip)
		if address.Unprobed = !inUse && (occupant != "" || !m.probes.isProbed(ip)); address.Unprobed {
			m.ledger.Wait(o.Key)
			m.probes.askNow()
		}
		if address.Occupied = occupant != "" && inUse; !address.Occupied {
			continue
		}
		if m.probes.network.occupied[ip] == broadcast && placed.Refusal.Reason == "" {
			placed.Refusal = service.Fail(string(allocator.AddressInUse), fmt.Sprintf("%s is %s, so clients cannot reach it. Ask for another address.", ip, occupant))
		}
		placed.Warnings = append(placed.Warnings, service.Problem{Reason: reasonAddressOccupied, Message: fmt.Sprintf(
			"%s is also %s. The Service keeps it, and only its own ports are touched. Ask for another address when you can.", ip, occupant)})
	}
}

// isServed reports whether the speakers have been given an address.
func (m *Metal) isServed(ip netip.Addr) bool { return m.anyHolder(ip, false) }

// anyHolder reports whether a plan has the address, and has it unprobed or not.
func (m *Metal) anyHolder(ip netip.Addr, unprobed bool) bool {
	return slices.ContainsFunc(m.ledger.Holders(ip), func(key agenda.Key) bool {
		plan := m.cluster.PlanOf(key)
		return plan != nil && slices.ContainsFunc(plan.Addresses, func(a balancer.Address) bool { return a.IP == ip && a.Unprobed == unprobed })
	})
}

func (m *Metal) waitsToMove(key agenda.Key) bool {
	refused := m.ledger.Waiting[key]
	return refused != nil && len(refused.Request.Addresses) > 0 && m.ledger.Holds(key)
}

// Finish moves the Services that wait only for each other's addresses, and has the nodes probe what others wait for.
func (m *Metal) Finish() {
	ask := m.probes.isDue()
	if !ask && !m.exchangeDue {
		return
	}
	var movers []providers.Balancer
	var pressing []netip.Addr
	for _, s := range m.cluster.ByAge(agenda.Sorted(m.ledger.Waiting)) {
		pressing = append(pressing, s.Plan.Unprobed()...)
		if refused := m.ledger.Waiting[s.Key]; refused != nil {
			pressing = append(pressing, slices.DeleteFunc(slices.Clone(refused.Request.Addresses), func(ip netip.Addr) bool {
				return len(m.ledger.Pools.Holders(ip)) > 0 || m.ledger.Pools.Occupant(ip) != ""
			})...)
		}
		if m.exchangeDue && m.waitsToMove(s.Key) {
			movers = append(movers, *m.ledger.Waiting[s.Key])
		}
	}
	for _, i := range m.ledger.Exchange(movers) {
		for _, ip := range movers[i].Request.Addresses {
			m.probes.vacant[ip] = true
		}
		m.agenda.Replan(agenda.Key(movers[i].Service))
	}
	if m.exchangeDue = false; ask {
		maps.DeleteFunc(m.probingSince, func(key agenda.Key, _ time.Time) bool { return m.ledger.Waiting[key] == nil })
		m.probes.ask(pressing, len(m.probingSince))
	}
}
