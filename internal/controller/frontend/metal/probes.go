package metal

import (
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/pkg/allocator"
)

const (
	// probeAhead is how many of each pool's next addresses are probed, in each family, so that a new Service need not wait.
	probeAhead = 256
	// probePatience is how long a node has to answer before another is asked, and a Service waits before it says so.
	probePatience = 3 * time.Second
	// restockDelay turns a burst of allocations into one look at the pools' next addresses.
	restockDelay = 250 * time.Millisecond
)

// probes is what the nodes were asked about addresses that are yet to be used, and what they found.
type probes struct {
	agenda  *agenda.Agenda
	log     *slog.Logger
	ledger  *frontend.Ledger
	network network
	byNode  map[string]*probe
	// vacant has the addresses for which nobody answered.
	vacant map[netip.Addr]bool
	due    agenda.Timer
	// allocations is the ledger's count of changes, as last seen.
	allocations int
}

type probe struct {
	// object is nil until the AddressProbe exists.
	object            *v1beta1.AddressProbe
	answerBy, restsTo time.Time
	writing           bool
}

func (p *probe) answered() bool {
	return p.object == nil || p.object.Status.ObservedGeneration == p.object.Generation
}

func newProbes(a *agenda.Agenda, log *slog.Logger, ledger *frontend.Ledger) *probes {
	p := &probes{agenda: a, log: log, ledger: ledger, byNode: map[string]*probe{}, vacant: map[netip.Addr]bool{}}
	ledger.Pools.SetProbed(p.isProbed)
	return p
}

func (p *probes) of(node string) *probe {
	if p.byNode[node] == nil {
		p.byNode[node] = &probe{}
	}
	return p.byNode[node]
}

// isProbed reports whether an address was found vacant, or cannot or need not be probed.
func (p *probes) isProbed(ip netip.Addr) bool {
	pool, _ := p.network.config.Pool(p.ledger.Pools.PoolOf(ip))
	return pool.SkipProbe || p.vacant[ip] || len(p.network.view.Running) > 0 && len(p.network.probersOf(ip, pool.Name)) == 0
}

// proberOf is the first node that has not left a question unanswered, or "".
func (p *probes) proberOf(ip netip.Addr) string {
	for _, node := range p.network.probersOf(ip, p.ledger.Pools.PoolOf(ip)) {
		if asked := p.byNode[node]; asked == nil || asked.answered() || asked.object.Status.Failure == "" && p.agenda.Now.Before(asked.answerBy) {
			return node
		}
	}
	return ""
}

// observe takes a copy from the watch or from our own write; nil means deleted.
func (p *probes) observe(node string, latest *v1beta1.AddressProbe) {
	asked := p.of(node)
	if latest != nil && asked.object != nil && !source.Newer(latest, asked.object) {
		return
	}
	if latest != nil && (asked.object == nil || latest.Generation != asked.object.Generation) {
		asked.answerBy = p.agenda.Now.Add(probePatience)
	}
	asked.object = latest
}

// findings goes by the nodes' latest answers, and returns the addresses that hosts have.
// That an address was vacant stays known while it is held.
func (p *probes) findings(isServed func(netip.Addr) bool) map[netip.Addr]string {
	hosts, before := map[netip.Addr]string{}, p.vacant
	p.vacant = maps.Clone(before)
	maps.DeleteFunc(p.vacant, func(ip netip.Addr, _ bool) bool { return len(p.ledger.Pools.Holders(ip)) == 0 })
	for _, node := range p.network.view.Running {
		asked := p.byNode[node]
		if asked == nil || asked.object == nil {
			continue
		}
		for _, ip := range balancer.ParseAddrs(asked.object.Spec.Addresses) {
			if asked.answered() || before[ip] {
				p.vacant[ip] = true
			}
		}
		for _, host := range asked.object.Status.Hosts {
			// A node that lags behind takes the announcements of our own for a host's.
			if ip, err := netip.ParseAddr(host.IP); err == nil && !isServed(ip) {
				hosts[ip] = "in use by the host with the MAC address " + host.HardwareAddress
			}
		}
	}
	maps.DeleteFunc(p.vacant, func(ip netip.Addr, _ bool) bool { return hosts[ip] != "" })
	p.askNow()
	return hosts
}

func (p *probes) askNow() { p.agenda.Set(&p.due, p.agenda.Now) }

// isDue reports whether the questions may have to change.
func (p *probes) isDue() bool {
	if p.allocations != p.ledger.Changes {
		p.allocations = p.ledger.Changes
		p.agenda.Set(&p.due, p.agenda.Now.Add(restockDelay))
	}
	return p.agenda.Fired(&p.due)
}

// ask brings the nodes' questions up to date. One is rewritten only when it lacks an address
// that is needed soon, so that many Services come and go for each write.
func (p *probes) ask(pressing []netip.Addr, queued int) {
	needed, spare := p.toProbe(pressing, queued)
	wanted, neededOf := map[*probe][]netip.Addr{}, map[*probe]int{}
	for i, ip := range slices.Concat(needed, spare) {
		if node := p.proberOf(ip); node != "" && len(wanted[p.of(node)]) < v1beta1.MaxProbedAddresses {
			if wanted[p.of(node)] = append(wanted[p.of(node)], ip); i < len(needed) {
				neededOf[p.of(node)]++
			}
		}
	}
	for _, node := range slices.Sorted(maps.Keys(p.byNode)) {
		asked := p.byNode[node]
		switch addresses := wanted[asked]; {
		case asked.writing:
		case p.agenda.Now.Before(asked.restsTo):
			p.agenda.Set(&p.due, asked.restsTo)
		case !asked.answered() && slices.Contains(p.network.view.Running, node):
			if p.agenda.Now.Before(asked.answerBy) {
				p.agenda.Set(&p.due, asked.answerBy)
			}
		case asked.object == nil && len(addresses) == 0:
			delete(p.byNode, node)
		case asked.object == nil || len(addresses) == 0 || p.isOutdated(asked.object, addresses[:neededOf[asked]]):
			p.write(node, addresses)
		}
	}
}

func (p *probes) isOutdated(object *v1beta1.AddressProbe, needed []netip.Addr) bool {
	listed := map[netip.Addr]bool{}
	for _, ip := range balancer.ParseAddrs(object.Spec.Addresses) {
		if listed[ip] = true; p.proberOf(ip) != object.Name {
			return true
		}
	}
	return slices.ContainsFunc(needed, func(ip netip.Addr) bool { return !listed[ip] })
}

// toProbe lists the addresses that must be asked about now, and those that may as well be, each the most pressing first.
// queued Services wait for the pools' next addresses.
func (p *probes) toProbe(pressing []netip.Addr, queued int) (needed, spare []netip.Addr) {
	seen := map[netip.Addr]bool{}
	add := func(list *[]netip.Addr, addresses ...netip.Addr) {
		for _, ip := range addresses {
			if !seen[ip] {
				seen[ip], *list = true, append(*list, ip)
			}
		}
	}
	add(&needed, pressing...)
	// A host's address is watched, so that it comes free when the host goes. These come before new ones,
	// so that the question fills up and rests on a link that answers for every address.
	for _, node := range slices.Sorted(maps.Keys(p.byNode)) {
		if object := p.byNode[node].object; object != nil {
			for _, host := range object.Status.Hosts {
				add(&needed, balancer.ParseAddrs([]string{host.IP})...)
			}
		}
	}
	pools := p.network.config.Pools
	depth := min(probeAhead+queued, max(4, v1beta1.MaxProbedAddresses/2/max(1, 2*len(pools))))
	var upcoming [][]netip.Addr
	for _, pool := range pools {
		upcoming = append(upcoming, p.ledger.Pools.Upcoming(pool.Name, allocator.IPv4, depth), p.ledger.Pools.Upcoming(pool.Name, allocator.IPv6, depth))
	}
	for rank := range depth {
		for _, addresses := range upcoming {
			if rank < len(addresses) && rank < min(depth, probeAhead)/2 {
				add(&needed, addresses[rank])
			} else if rank < len(addresses) {
				add(&spare, addresses[rank])
			}
		}
	}
	return needed, spare
}

func (p *probes) write(node string, addresses []netip.Addr) {
	asked, verb := p.byNode[node], agenda.Create
	object := &v1beta1.AddressProbe{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: v1beta1.AddressProbeSpec{Addresses: printable.Strings(addresses)}}
	if len(addresses) == 0 {
		verb = agenda.Delete
	} else if asked.object != nil {
		verb, object.ObjectMeta = agenda.Update, asked.object.ObjectMeta
	}
	asked.writing = true
	p.agenda.Send(&agenda.Write{Verb: verb, Object: object, Done: func(written runtime.Object, err error) {
		pause := 50 * time.Millisecond
		if latest, _ := written.(*v1beta1.AddressProbe); err == nil {
			p.observe(node, latest)
		} else if !agenda.Raced(err) {
			p.log.Warn("cannot ask a node to probe addresses, and will try again", "node", node, "error", err)
			pause = time.Second
		}
		asked.writing, asked.restsTo = false, p.agenda.Now.Add(pause)
		p.agenda.Set(&p.due, asked.restsTo)
	}})
}
