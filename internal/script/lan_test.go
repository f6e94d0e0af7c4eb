package script

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/decide"
)

// neighbourTime is how long the router trusts an answer to ARP or NDP.
const neighbourTime = 30 * time.Second

// lan is the link that the nodes share with the router, and with hosts that are no part of the cluster.
type lan struct {
	// hosts has their MAC addresses, and changes counts the times that one came or went.
	hosts   map[netip.Addr]string
	changes int
	// neighbours is where the router sends each address.
	neighbours map[netip.Addr]neighbour
}

type neighbour struct {
	node *node
	at   time.Duration
}

// responder answers ARP and NDP for one speaker.
type responder struct {
	node   *node
	claims map[netip.Addr]decide.Claim
	// linked is whether the speaker has last seen its link up.
	paused, linked bool
	// yielded is nil unless the node has failed. It has the addresses that others have announced since.
	yielded map[netip.Addr]bool
}

// answers reports whether the node has the address as its own, even if it is paused.
func (r *responder) answers(ip netip.Addr) bool {
	claim, claimed := r.claims[ip]
	return claimed && claim.For == nil && !r.yielded[ip] && r.linked && !r.node.unplugged &&
		(claim.Interfaces == nil || slices.Contains(claim.Interfaces, r.node.link.Name))
}

func (r *responder) set(claims map[netip.Addr]decide.Claim) {
	for _, ip := range sortedAddrs(claims) {
		answered := r.answers(ip)
		if r.claims[ip] = claims[ip]; !answered {
			r.announce(ip)
		}
	}
}

func (r *responder) announceAll() {
	for _, ip := range sortedAddrs(r.claims) {
		r.announce(ip)
	}
}

// announce tells the LAN now, and twice more in case the last holder's announcement comes later.
func (r *responder) announce(ip netip.Addr) {
	c := r.node.c
	send := func() {
		if !r.answers(ip) || r.paused || r.yielded != nil {
			return
		}
		c.lan.neighbours[ip] = neighbour{r.node, c.clock.elapsed}
		for _, n := range c.nodes {
			if n.speaker != nil && n.speaker.layer2.yielded != nil && n.reaches(r.node) {
				n.speaker.layer2.yielded[ip] = true
				n.speaker.wake()
			}
		}
	}
	send()
	r.node.speaker.after(time.Second, send)
	r.node.speaker.after(5*time.Second, send)
}

// answer is one reply to ARP or NDP. It points to another node than its sender when that is a stand-in.
type answer struct{ from, to *node }

func (a answer) String() string {
	if a.from == a.to {
		return a.from.name
	}
	return fmt.Sprintf("%s, by %s", a.to, a.from)
}

// answersFor asks the LAN who has an address.
func (c *cluster) answersFor(ip netip.Addr) (answers []answer) {
	for _, n := range c.nodes {
		switch {
		case n.unplugged:
		case slices.Contains(n.addresses, ip):
			answers = append(answers, answer{n, n})
		case !n.running().runs() || n.speaker.layer2.paused || !n.speaker.layer2.linked:
		case n.speaker.layer2.answers(ip):
			answers = append(answers, answer{n, n})
		default:
			for _, other := range c.nodes {
				if links := n.speaker.layer2.claims[ip].For; len(links) > 0 && links[0].MAC == other.link.MAC {
					answers = append(answers, answer{n, other})
				}
			}
		}
	}
	return answers
}

// claimed lists every address that some speaker has a claim on.
func (c *cluster) claimed() []netip.Addr {
	all := map[netip.Addr]decide.Claim{}
	for _, n := range c.nodes {
		if n.speaker != nil {
			maps.Copy(all, n.speaker.layer2.claims)
		}
	}
	return sortedAddrs(all)
}

// resolve gives the nodes that the router may send an address on the LAN to.
func (c *cluster) resolve(ip netip.Addr) (nodes []*node) {
	if known, ok := c.lan.neighbours[ip]; ok && c.clock.elapsed-known.at < neighbourTime {
		return []*node{known.node}
	}
	for _, a := range c.answersFor(ip) {
		nodes = append(nodes, a.to)
	}
	if len(nodes) == 1 {
		c.lan.neighbours[ip] = neighbour{nodes[0], c.clock.elapsed}
	}
	return nodes
}
