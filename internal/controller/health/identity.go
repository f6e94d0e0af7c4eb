package health

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const reasonIdentityTaken = "IdentityTaken"

// identities finds the Services that lose a pod's port to another, to tell them. Such a port
// can send from only one Service's address, and nodes give it to one with egress, or else to the oldest.
type identities struct {
	agenda *agenda.Agenda
	claims map[agenda.Key][]claim
	// queues has, for each pod address and each set of its ports, the claims on just those, the oldest first.
	// So many Services on one pod cost little more than one.
	queues map[netip.Addr][][]claim
}

// claim is the ports of one pod that send from a Service's address.
type claim struct {
	ip      netip.Addr
	pod     string
	ports   *ports.Set
	created int64
	name    string
	// asked is false for a Service that asked for no identity, and so misses none.
	asked bool
}

// egressClaim stands for all of a pod's other ports. No listener has port 0, so only two of these contend.
var egressClaim = ports.NewSet(ports.Span{Protocol: ports.TCP})

func olderFirst(a, b claim) int {
	return cmp.Or(cmp.Compare(a.created, b.created), cmp.Compare(a.name, b.name))
}

func newIdentities(a *agenda.Agenda) identities {
	return identities{a, map[agenda.Key][]claim{}, map[netip.Addr][][]claim{}}
}

// taken enters a Service's claims, and describes the first port that an older Service has.
func (ids identities) taken(s subject) service.Problem {
	claims := claimsOf(s)
	ids.claim(s.service.Key, claims)
	for _, own := range claims {
		if own.asked && !s.Egress {
			if other := ids.egressElsewhere(s, own.ip); other != "" {
				return warning(true, reasonIdentityTaken, "Pod %s sends from the address of Service %s, which has egress. Share one address, or give each Service its own pods.",
					own.pod, balancer.ServiceOf(other))
			}
		}
		winner := own
		for _, queue := range ids.queues[own.ip] {
			if olderFirst(queue[0], winner) < 0 && !queue[0].ports.Intersect(*own.ports).Empty() {
				winner = queue[0]
			}
		}
		switch {
		case winner == own:
		case own.ports == &egressClaim:
			return warning(true, reasonIdentityTaken, "Pod %s sends from the address of the older Service %s, which has egress too. Give each Service its own pods, or drop egress from one.",
				own.pod, balancer.ServiceOf(winner.name))
		case own.asked:
			return warning(true, reasonIdentityTaken, "Pod %s sends from %s as the older Service %s, not as this one. Give each Service its own pods or its own targetPorts.",
				own.pod, printable.Abridge(printable.Strings(winner.ports.Intersect(*own.ports).Spans()), 4, ", "), balancer.ServiceOf(winner.name))
		}
	}
	return service.Problem{}
}

// egressElsewhere names the Service whose egress a pod follows, unless that shares an address with this one.
func (ids identities) egressElsewhere(s subject, pod netip.Addr) string {
	for _, queue := range ids.queues[pod] {
		if queue[0].ports != &egressClaim {
			continue
		}
		if other := s.cluster.Services[balancer.ServiceOf(queue[0].name)]; other != nil && other.Stored != nil &&
			!slices.ContainsFunc(other.Stored.IPs(), func(ip netip.Addr) bool { return slices.Contains(s.IPs(), ip) }) {
			return queue[0].name
		}
	}
	return ""
}

func claimsOf(s subject) (claims []claim) {
	if !s.GivesIdentity(s.Direct()) {
		return nil
	}
	asked := !s.ForwardingDefaulted || s.Ranged || s.AddressPerPod
	for _, slice := range s.slices {
		var spans []ports.Span
		for _, listener := range s.Listeners {
			if target, found := slice.Port(listener.Name); !listener.InSpec {
				if listener.SameTarget {
					listener, _ = listener.Slice(0)
				}
				spans = append(spans, balancer.Moved(listener.Span, listener.Target))
			} else if found {
				spans = append(spans, balancer.Moved(listener.Span, target))
			}
		}
		set := ports.NewSet(spans...)
		for _, endpoint := range slice.Endpoints {
			if endpoint.Pod != "" && s.nodes.Owners[endpoint.IP] == "" && s.ServesFamily(endpoint.IP) {
				if s.Egress {
					claims = append(claims, claim{endpoint.IP, endpoint.Pod, &egressClaim, s.Service.Created.Unix(), s.Name, asked})
				}
				claims = append(claims, claim{endpoint.IP, endpoint.Pod, &set, s.Service.Created.Unix(), s.Name, asked})
			}
		}
	}
	return claims
}

// claim replaces a Service's claims.
func (ids identities) claim(key agenda.Key, claims []claim) {
	if slices.EqualFunc(ids.claims[key], claims, func(a, b claim) bool {
		return a.ip == b.ip && a.created == b.created && a.asked == b.asked && a.ports.Equal(*b.ports)
	}) {
		return
	}
	for _, c := range ids.claims[key] {
		ids.edit(c, false)
	}
	for _, c := range claims {
		ids.edit(c, true)
	}
	if ids.claims[key] = claims; len(claims) == 0 {
		delete(ids.claims, key)
	}
}

// edit adds or removes a claim. If that changes the head of its queue, those that win or lose by it are reviewed.
func (ids identities) edit(c claim, add bool) {
	queues := ids.queues[c.ip]
	i := slices.IndexFunc(queues, func(queue []claim) bool { return queue[0].ports.Equal(*c.ports) })
	if i < 0 {
		i, queues = len(queues), append(queues, nil)
	}
	at, present := slices.BinarySearchFunc(queues[i], c, olderFirst)
	if add && !present {
		queues[i] = slices.Insert(queues[i], at, c)
	} else if !add && present {
		queues[i] = slices.Delete(queues[i], at, at+1)
	}
	if ids.queues[c.ip] = slices.DeleteFunc(queues, func(queue []claim) bool { return len(queue) == 0 }); len(ids.queues[c.ip]) == 0 {
		delete(ids.queues, c.ip)
	}
	for _, queue := range ids.queues[c.ip] {
		if at == 0 && (c.ports == &egressClaim || !queue[0].ports.Intersect(*c.ports).Empty()) {
			for _, rival := range queue {
				if rival.asked {
					ids.agenda.Review(balancer.ServiceOf(rival.name))
				}
			}
		}
	}
}
