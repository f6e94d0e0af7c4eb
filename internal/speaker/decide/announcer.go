package decide

import (
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/routes"
)

// announcer turns elections into layer 2 claims and BGP routes.
type announcer struct {
	*turn
	services *services
	members  *membership

	// What has been won waits here for its rules.
	waitingClaims map[netip.Addr]Claim
	waitingRoutes map[netip.Addr]routes.Claim
	// won has the addresses that this node has won by layer 2.
	won    map[netip.Addr]bool
	routes *routes.Table

	// These are yet to be handed out.
	claims    map[netip.Addr]Claim
	withdrawn []netip.Addr
	repeat    bool
	failovers int
}

func newAnnouncer(t *turn, services *services, members *membership) *announcer {
	return &announcer{
		turn: t, services: services, members: members, routes: routes.NewTable(func() time.Time { return t.now }),
		waitingClaims: map[netip.Addr]Claim{}, waitingRoutes: map[netip.Addr]routes.Claim{}, won: map[netip.Addr]bool{}, claims: map[netip.Addr]Claim{},
	}
}

// claim follows an address's layer 2 election, which previous won the last time.
func (a *announcer) claim(p *elections, ip netip.Addr, previous string) {
	m, winner, owned := a.members, p.layer2Winner, a.members.Owners[ip] != ""
	if !slices.Contains(p.layer2.Addresses, ip) || winner != a.Node && (!p.standsIn || owned) {
		a.dropClaim(ip)
		return
	}
	interfaces := m.Interfaces(p.services, m.nodes[winner].Labels, ip)
	if owned {
		interfaces = []string{} // The kernel answers.
	}
	if winner == a.Node {
		if !a.won[ip] && previous != "" && (!m.live(previous) || p.provisional) {
			a.failovers++
		}
		a.waitingClaims[ip], a.won[ip] = Claim{Interfaces: interfaces}, true
		return
	}
	theirs := []cluster.Link{}
	for _, link := range m.speakers[winner].Links {
		if link.MAC != (cluster.MAC{}) && (interfaces == nil || slices.Contains(interfaces, link.Name)) {
			theirs = append(theirs, link)
		}
	}
	if a.won[ip] {
		a.dropClaim(ip)
	}
	a.waitingClaims[ip] = Claim{For: theirs}
}

// route follows an address's BGP election.
func (a *announcer) route(p *elections, address balancer.Address) {
	if p.bgpRank == unranked || !slices.Contains(p.bgp.Addresses, address.IP) {
		a.dropRoute(address.IP)
		return
	}
	claim := routes.Claim{Pool: address.Pool, PoolLabels: address.PoolLabels, Single: p.oneEntry, Rank: p.bgpRank, Stateless: len(a.members.noPrograms) == 0}
	for _, s := range a.services.on[address.IP] {
		claim.Services, claim.Stateless = append(claim.Services, s.Service.Labels), claim.Stateless && s.Direct()
	}
	a.waitingRoutes[address.IP] = claim
}

func (a *announcer) dropClaim(ip netip.Addr) {
	delete(a.waitingClaims, ip)
	delete(a.won, ip)
	a.withdrawn = append(a.withdrawn, ip)
}

func (a *announcer) dropRoute(ip netip.Addr) {
	delete(a.waitingRoutes, ip)
	a.routes.Remove(ip)
}

// handOver follows an address's elections while this node cannot serve. Its old rules may still work, so it
// gives way only to a successor. Until it has started, it takes up what the speaker before it announced.
func (a *announcer) handOver(p *elections, ip netip.Addr, started bool) {
	answered, sent := false, false
	for _, s := range a.services.on[ip] {
		for _, role := range s.Status.Nodes {
			sends := slices.Contains(role.BGP, ip.String())
			if role.Node == a.Node {
				answered, sent = answered || slices.Contains(role.Layer2, ip.String()), sent || sends
			} else if sends && a.members.live(role.Node) && !a.members.failed(role.Node) {
				a.dropRoute(ip)
			}
		}
	}
	if claim, won := a.waitingClaims[ip]; won && !started && answered && len(p.layer2.Ranked) == 1 {
		a.claims[ip] = claim
	}
	if claim, won := a.waitingRoutes[ip]; won && !started && sent {
		a.routes.Set(ip, claim)
	}
}

// release announces what waited for the rules, but for an address whose plans the kernel has never taken.
func (a *announcer) release() {
	hasRules := func(s *service) bool { return s.applied != nil }
	for ip, claim := range drain(&a.waitingClaims) {
		if slices.ContainsFunc(a.services.on[ip], hasRules) {
			a.claims[ip] = claim
		}
	}
	for ip, claim := range drain(&a.waitingRoutes) {
		if slices.ContainsFunc(a.services.on[ip], hasRules) {
			a.routes.Set(ip, claim)
		}
	}
}

// count is of the addresses won. A failed node leaves out what it has given up, or cannot announce.
func (a *announcer) count(failed bool, answers func(netip.Addr) bool) (count int) {
	if !failed {
		return len(a.won)
	}
	for ip := range a.won {
		if answers(ip) {
			count++
		}
	}
	return count
}
