// Package planner takes each Service from its YAML to its plan: it reads it, holds it against the
// provider's profile, and has the front end complete it. If a step fails, the last good plan stays.
package planner

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/configuration"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
)

const (
	reasonOtherProvider = "OtherProvider"
	// restoreWait is how long a restored LoadBalancer keeps its address for a Service that is yet to come.
	restoreWait = 10 * time.Minute
)

// Planner owns the plans.
type Planner struct {
	agenda    *agenda.Agenda
	cluster   *source.Cluster
	ledger    *frontend.Ledger
	front     frontend.Frontend
	drafter   drafter
	classless classless
	entries   map[agenda.Key]*Entry
	// rangedOn counts the ranged plans on each address.
	rangedOn map[netip.Addr]int
}

// Entry is what was decided for one Service name. Other packages only read it, but IsStored may swap Plan for the stored copy, which is equal.
type Entry struct {
	*source.Service
	Accepted, Allocated service.Check
	Warnings            []service.Problem
	// Undecided is true while the verdict waits a moment for a probe.
	Undecided bool
	// Retiring is true while what the name holds must be given up. Planning waits for Release.
	Retiring bool
	// LeftToCloud is true for a Service without a class that is, or may yet become, another controller's.
	LeftToCloud bool
	// OtherProvider is set if the plan was made for a provider that this controller does not run.
	// Planning it again would renumber the Service, and orphan a cloud's balancer.
	OtherProvider *service.Problem
	// Unusable are the plan's unprobed addresses, once all have turned out to be occupied.
	Unusable []netip.Addr

	// uid is the Service that was planned last. One that is made again under its name inherits nothing.
	uid types.UID
	// namesake is true while Plan is that of a Service that was deleted while no controller led.
	namesake bool
	// awaitedUntil is how long a restored LoadBalancer waits for its Service.
	awaitedUntil time.Time
}

// IsStored reports whether the LoadBalancer has the plan. From then on both share one copy of it.
func (e *Entry) IsStored() bool {
	if e.Plan == nil || e.Stored == nil {
		return false
	}
	if e.Plan != e.Stored.Plan && equality.Semantic.DeepEqual(e.Plan.Spec(), e.Stored.Spec()) {
		e.Plan = e.Stored.Plan
	}
	return e.Plan == e.Stored.Plan
}

// New returns a Planner, or an error if the matrix lacks one of the provider's profiles.
func New(a *agenda.Agenda, cluster *source.Cluster, judge *configuration.Judge, ledger *frontend.Ledger, front frontend.Frontend) (*Planner, error) {
	d, err := newDrafter(cluster, judge)
	return &Planner{
		agenda: a, cluster: cluster, ledger: ledger, front: front, drafter: d, entries: map[agenda.Key]*Entry{}, rangedOn: map[netip.Addr]int{},
		classless: classless{agenda: a, cluster: cluster, unmarkedSince: map[agenda.Key]time.Time{}},
	}, err
}

// Entry is nil for a Service that has not been planned.
func (p *Planner) Entry(key agenda.Key) *Entry { return p.entries[key] }

// HasRanged reports whether a ranged Service has the address.
func (p *Planner) HasRanged(ip netip.Addr) bool { return p.rangedOn[ip] > 0 }

func (p *Planner) entry(s *source.Service) *Entry {
	if p.entries[s.Key] == nil {
		p.entries[s.Key] = &Entry{Service: s}
	}
	return p.entries[s.Key]
}

// Adopt takes over the plans that an earlier term stored, or a restore. It goes by the
// Service's name and not its UID, so that a restore from backup renumbers nothing.
func (p *Planner) Adopt(found []*source.Service) {
	// A crash while two Services swap addresses leaves one address in two plans. The Service whose status shows it is adopted first, and keeps it.
	hidden := map[*source.Service]int{}
	for _, s := range found {
		if ips, shown := s.Stored.IPs(), s.Shown(); len(ips) == 0 || slices.ContainsFunc(ips, func(ip netip.Addr) bool { return !slices.Contains(shown, ip) }) {
			hidden[s] = 1
		}
	}
	slices.SortFunc(found, func(a, b *source.Service) int {
		return cmp.Or(hidden[a]-hidden[b], a.StoredMeta.CreationTimestamp.Compare(b.StoredMeta.CreationTimestamp.Time), source.OlderFirst(a, b))
	})
	for _, s := range found {
		e := p.entry(s)
		if e.Plan != nil || e.Retiring {
			continue // Whatever someone else did to the object is undone.
		}
		if err := p.ledger.Adopt(s.Stored.Plan, s.Shown()); err != nil {
			p.cluster.Log.Warn("dropping a LoadBalancer that clashes with another", "service", s.Key.String(), "error", err)
		} else {
			p.setPlan(e, s.Stored.Plan)
		}
		restored := !p.agenda.Starting || s.Stored.Installation != p.installation()
		if e.namesake = !restored && s.Object != nil && s.Object.UID != s.Stored.Service.UID; restored {
			e.awaitedUntil = s.StoredMeta.CreationTimestamp.Add(restoreWait)
		}
		p.agenda.Replan(s.Key)
	}
}

// Plan decides the Services that are due: first what they already have, and only
// then what they ask for, so that no newcomer takes an address that is in use.
func (p *Planner) Plan() {
	for due := p.agenda.TakeReplans(); ; {
		services := p.cluster.ByAge(due)
		for _, s := range services {
			e := p.entry(s)
			if e.Retiring = p.mustRetire(e) || e.Retiring; !e.Retiring && e.Plan == nil && len(s.Shown()) > 0 && !p.ledger.Holds(s.Key) {
				order, _ := p.drafter.read(s, nil, false)
				p.front.Keep(order)
			}
		}
		for _, s := range services {
			e := p.entries[s.Key]
			p.ledger.StopWaiting(s.Key)
			if e.OtherProvider = p.otherProvider(e.Plan); !e.Retiring && e.Object != nil && e.OtherProvider == nil {
				p.plan(e)
			}
			p.agenda.Review(s.Key)
		}
		p.front.Finish()
		if due = p.agenda.TakeReplans(); len(due) == 0 {
			return
		}
	}
}

func (p *Planner) plan(e *Entry) {
	order, problem := p.drafter.read(e.Service, e.Plan, p.ledger.Holds(e.Key))
	e.Accepted = p.drafter.decide(&order, problem)
	placed := p.front.Place(order)
	e.Allocated, e.Warnings = placed.Refusal, append(order.Asked.Warnings, placed.Warnings...)
	if e.Undecided = placed.Undecided; e.Undecided {
		return
	}
	// A namesake's address may be kept, but not ports that this Service never asked for.
	if e.Retiring, e.namesake = e.namesake && !placed.Granted, false; !e.Retiring && placed.Plan != nil {
		p.follow(e, placed.Plan, order.Asked)
		p.setPlan(e, placed.Plan)
	}
}

// follow brings into a plan what must track the Service even while an edit is rejected.
func (p *Planner) follow(e *Entry, plan *balancer.Plan, asked service.Spec) {
	s, last := e.Object, e.Plan
	plan.Installation, plan.ClusterIPs, plan.StaleRequests = p.installation(), balancer.ParseAddrs(s.Spec.ClusterIPs), asked.Stale
	plan.CloudAnnotationsRead = plan.OnCloud()
	plan.Service.UID, plan.Service.Created, plan.Service.Labels = s.UID, s.CreationTimestamp.Time, s.Labels
	if last != nil && last.Service.Created.Before(plan.Service.Created) {
		plan.Service.Created = last.Service.Created // A restored Service keeps its seniority.
	}
	if ranges, err := service.SourceRanges(s); err == nil && plan.Delivery != v1beta1.DeliveryNone && !plan.OnCloud() {
		plan.SourceRanges = ranges
	}
	besideRanged := plan.Proxied() && slices.ContainsFunc(plan.IPs(), func(ip netip.Addr) bool {
		own := last != nil && last.Ranged && slices.Contains(last.IPs(), ip)
		return p.rangedOn[ip] > 1 || p.HasRanged(ip) && !own
	})
	service.FitForwarding(plan, s, service.Options{DefaultForwarding: p.cluster.DefaultForwarding, Previous: last}, besideRanged)
}

// setPlan replaces the entry's plan, with nil too, and tells the sharers of an address that has become ranged or ceased to be.
func (p *Planner) setPlan(e *Entry, plan *balancer.Plan) {
	count := func(plan *balancer.Plan, step int) {
		if plan == nil || !plan.Ranged {
			return
		}
		for _, ip := range plan.IPs() {
			before := p.rangedOn[ip]
			if p.rangedOn[ip] += step; p.rangedOn[ip] == 0 {
				delete(p.rangedOn, ip)
			} else if before > 0 {
				continue
			}
			p.agenda.Replan(slices.DeleteFunc(p.ledger.Holders(ip), func(key agenda.Key) bool { return key == e.Key })...)
		}
	}
	count(plan, +1)
	count(e.Plan, -1)
	e.Plan, e.Unusable = plan, p.unusable(plan)
}

func (p *Planner) unusable(plan *balancer.Plan) []netip.Addr {
	if slices.ContainsFunc(plan.Unprobed(), func(ip netip.Addr) bool { return p.ledger.Pools.Occupant(ip) == "" }) {
		return nil
	}
	return plan.Unprobed()
}

func (p *Planner) installation() types.UID { return p.cluster.Namespaces[p.cluster.Namespace].UID }

func (p *Planner) wanted(e *Entry) bool {
	e.LeftToCloud = e.Plan == nil && p.classless.leftToCloud(e.Service)
	return e.Asks(p.cluster.Class) && !e.LeftToCloud
}

func (p *Planner) mustRetire(e *Entry) bool {
	planned := e.uid
	if e.uid = ""; e.Object == nil {
		return planned != "" || e.Stored == nil || !p.agenda.Before(e.Key, e.awaitedUntil)
	}
	e.uid, e.Unusable = e.Object.UID, p.unusable(e.Plan)
	// An unusable address is given up only once it is out of the status, so that no crash leaves it there to be adopted.
	startsOver := len(e.Unusable) > 0 && !slices.ContainsFunc(e.Shown(), func(ip netip.Addr) bool { return slices.Contains(e.Unusable, ip) })
	// A Service that is no longer a LoadBalancer gives up its address, even if its new form is rejected.
	hasFrontEnd := p.ledger.Holds(e.Key) || e.Plan != nil && e.Plan.Delivery != v1beta1.DeliveryNone
	return planned != "" && planned != e.uid || !p.wanted(e) || startsOver || hasFrontEnd && e.Object.Spec.Type != corev1.ServiceTypeLoadBalancer
}

func (p *Planner) otherProvider(plan *balancer.Plan) *service.Problem {
	if plan == nil || plan.Delivery == v1beta1.DeliveryNone {
		return nil
	}
	profile, _ := p.cluster.Matrix.Profile(plan.Provider) // One that is unknown has no driver.
	theirs, ours, onCloud := cmp.Or(profile.Driver(), plan.Provider), p.drafter.profiles[plan.Internal], p.cluster.Provider != nil
	if plan.OnCloud() == onCloud && (!onCloud || theirs == ours.Driver() || plan.Provider == ours.Name()) {
		return nil
	}
	return &service.Problem{Reason: reasonOtherProvider, Message: fmt.Sprintf(
		"Its load balancer was made by the provider %[1]s, and this controller runs %[2]s, so it is neither changed nor deleted. Run the controller with %[1]s again. "+
			"Or give it up: delete the LoadBalancer %[3]s in %[4]s, and what it has at %[1]s by hand; the Service then gets a new address.",
		theirs, ours.Driver(), balancer.NameOf(plan.Service.Key), p.cluster.Namespace)}
}

// Release frees what a name holds. Call it only once no LoadBalancer records that.
// A Service that still wants a plan stops Retiring, and starts over.
func (p *Planner) Release(e *Entry) {
	p.setPlan(e, nil)
	p.ledger.Release(e.Key)
	if e.OtherProvider, e.Retiring = nil, !p.wanted(e); !e.Retiring {
		p.agenda.Replan(e.Key)
	}
}

// Forget drops an entry after its Release.
func (p *Planner) Forget(key agenda.Key) {
	delete(p.entries, key)
	delete(p.classless.unmarkedSince, key)
}
