package election

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
)

// Reason is why nobody announces. Its values are those of the Announced condition.
type Reason string

// The reasons, in the order in which they are tested.
const (
	NoAdvertisement Reason = "NoAdvertisement"
	NoEndpoints     Reason = "NoEndpoints"
	NoEligibleNode  Reason = "NoEligibleNode"
)

// Why is why one node is out.
type Why int

// What keeps a node out, in the order in which it is tested.
const (
	eligible Why = iota
	NoSpeaker
	NotOwner
	Excluded
	NetworkUnavailable
	NotSelected
	NoLocalEndpoint
	NoInterface
	NoPeer
	// Failed comes last, so that it marks a node which would serve if it were well.
	Failed
)

// String completes a sentence that starts with the node's name.
func (w Why) String() string {
	return [...]string{
		eligible:           "is eligible",
		NoSpeaker:          "has no running speaker",
		NotOwner:           "does not have the address, which is another node's own",
		Failed:             "cannot put its rules in place",
		Excluded:           "has the label " + corev1.LabelNodeExcludeBalancers + " (remove it, or run the speakers with --ignore-exclude-lb)",
		NetworkUnavailable: "has the condition NetworkUnavailable",
		NotSelected:        "matches no advertisement's nodeSelectors",
		NoLocalEndpoint:    "has no serving pod, which externalTrafficPolicy Local needs",
		NoInterface:        "has none of the L2Advertisement's interfaces",
		NoPeer:             "has no BGPPeer for this advertisement and IP family (add one, or set dualStackAddressFamily on one)",
	}[w]
}

// Exclusion is a node that is out.
type Exclusion struct {
	Node string
	Why  Why
	// Service names the one that lacks a pod there, for NoLocalEndpoint.
	Service string
}

// Result is the outcome of one election.
type Result struct {
	// Reason is empty when some node is eligible.
	Reason Reason
	// Addresses are those that an advertisement covers, and that have a serving endpoint or egress.
	Addresses []netip.Addr
	// Ranked lists the eligible nodes, the winner first.
	Ranked []string
	// Out lists the other nodes, in the order given. It is empty when Addresses is.
	Out []Exclusion
}

// Winner is the first node in the ranking, or empty.
func (r Result) Winner() string {
	if len(r.Ranked) == 0 {
		return ""
	}
	return r.Ranked[0]
}

// Layer2 elects the node that answers ARP and NDP for the Services' addresses.
func (e Electorate) Layer2(services ...Service) Result {
	return e.elect(services, layer2(e.Config.Layer2))
}

// BGP ranks the nodes that send routes for the Services' addresses. All of them do;
// with OneEntry, all but the winner stand by with a worse path.
func (e Electorate) BGP(services ...Service) Result { return e.elect(services, bgp{e.Config}) }

// protocol is what differs between layer 2 and BGP. Advertisements go by index.
type protocol interface {
	count() int
	scope(advertisement int) *config.Scope
	// fit judges a node that the advertisement selects.
	fit(advertisement int, node *Node, ip netip.Addr) (why Why, onSubnet bool)
	weight(advertisement int, node *Node) int
	// native is true when a node's kernel announces the node's own addresses by itself.
	native() bool
	// carries is false when no node at all could announce ip under the advertisement.
	carries(advertisement int, ip netip.Addr) bool
}

// demand is one address of one Service that has a use for it, with the
// advertisements that cover the pair.
type demand struct {
	service *Service
	balancer.Address
	owner string
	// local is true if only a node with a serving pod will do.
	local          bool
	advertisements []int
}

// demandsOf leaves out a Service that cannot be announced, so that it does not take
// down those that share its address.
func (e Electorate) demands(services []Service, p protocol) ([]demand, Reason) {
	var demands []demand
	reason := NoAdvertisement
	for i := range services {
		service := &services[i]
		for _, address := range service.Addresses {
			var covering []int
			for a := range p.count() {
				if p.scope(a).Covers(address.Pool, address.PoolLabels, service.Service.Labels) {
					covering = append(covering, a)
				}
			}
			if len(covering) == 0 && (e.Owners[address.IP] == "" || !p.native()) {
				continue
			}
			reason = NoEndpoints
			// Pods with egress need the address before any is ready.
			if served := service.Serving(address, nil); served || service.Egress {
				demands = append(demands, demand{service, address, e.Owners[address.IP], served && service.ExternalLocal, covering})
			}
		}
	}
	if len(demands) == 0 {
		return nil, reason
	}
	// Likewise a family that cannot be announced, unless that leaves nothing to explain.
	isCarried := func(d demand) bool {
		return d.owner != "" && p.native() || slices.ContainsFunc(d.advertisements, func(a int) bool { return p.carries(a, d.IP) })
	}
	if slices.ContainsFunc(demands, isCarried) {
		demands = slices.DeleteFunc(demands, func(d demand) bool { return !isCarried(d) })
	}
	return demands, ""
}

func (e Electorate) elect(services []Service, p protocol) Result {
	if len(services) > 1 {
		// The oldest speaks for all, so that a newcomer moves nothing.
		services = slices.SortedFunc(slices.Values(services), func(a, b Service) int { return balancer.OlderFirst(a.Stored, b.Stored) })
	}
	demands, reason := e.demands(services, p)
	result := Result{Reason: reason}
	if reason != "" {
		return result
	}
	for _, d := range demands {
		if !slices.Contains(result.Addresses, d.IP) {
			result.Addresses = append(result.Addresses, d.IP)
		}
	}
	candidates := make([]candidate, 0, len(e.Nodes))
	for i := range e.Nodes {
		if c, why := judge(&e.Nodes[i], demands, p); why == eligible {
			candidates = append(candidates, c)
		} else {
			result.Out = append(result.Out, Exclusion{c.name, why, c.lacks})
		}
	}
	if result.Ranked = rank(services, candidates); len(result.Ranked) == 0 {
		result.Reason = NoEligibleNode
	}
	return result
}

func judge(node *Node, demands []demand, p protocol) (candidate, Why) {
	c := candidate{name: node.Name}
	_, labelled := node.Labels[corev1.LabelNodeExcludeBalancers]
	switch {
	case !node.Live:
		return c, NoSpeaker
	case slices.ContainsFunc(demands, func(d demand) bool { return d.owner != "" && d.owner != node.Name }):
		return c, NotOwner
	case slices.ContainsFunc(demands, func(d demand) bool { return d.owner == node.Name }):
		// The traffic comes here whatever the node's labels say.
	case labelled && !node.IgnoresExcludeLabel:
		return c, Excluded
	case node.NetworkUnavailable:
		return c, NetworkUnavailable
	}
	// An advertisement weighs once, however many Services and families it covers.
	weighed := make([]int, 0, 8)
	for _, d := range demands {
		best, near := NotSelected, false
		if d.owner != "" && p.native() {
			best = eligible
		}
		for _, a := range d.advertisements {
			if !p.scope(a).Nodes.Matches(node.Labels) {
				continue
			}
			why, onSubnet := p.fit(a, node, d.IP)
			if best != eligible {
				best = why
			}
			near = near || onSubnet
			if !slices.Contains(weighed, a) {
				weighed = append(weighed, a)
				c.weight += p.weight(a, node)
			}
		}
		if best != NotSelected && d.local && !d.service.Serving(d.Address, func(e cluster.Endpoint) bool { return e.Node == node.Name }) {
			c.lacks = d.service.Name
			return c, NoLocalEndpoint
		}
		if best != eligible {
			return c, best
		}
		if !near {
			c.offSubnet++
		}
		if node.Stranded(d.Address) {
			c.stranded++
		}
	}
	if node.Failed {
		return c, Failed
	}
	return c, eligible
}
