package allocator

import (
	"cmp"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	// nodesAhead is how many nodes get egress ports before they have a pod, so that a pod's first packet waits for nothing.
	nodesAhead = 16
	// fewestAhead is the narrowest range that is worth keeping for such a node.
	fewestAhead = 256
)

// EgressClaim is what decides the egress ports of a Service that holds its addresses.
type EgressClaim struct {
	Owner string
	// Held are the Service's ports so far, and Others those of the Services that share an address with it.
	Held, Others []ports.NodeRange
	// WithPods are the nodes that have one of its pods, and Nodes all those of the cluster. Both are sorted.
	WithPods, Nodes []string
}

// EgressPorts shares the unused ports of a Service's addresses out among nodes, and records nothing. A node
// keeps its ports while it has a pod, unless a listener takes them. One is left out if no port is free.
//
// Ranges are cut from the top, away from listeners and picks. Each is narrower than the last, so that some are always left.
func (a *Allocator) EgressPorts(c EgressClaim) []ports.NodeRange {
	free := a.unusedPorts(c.Owner).Without(rangesOf(c.Others)...)
	hasPod := func(node string) bool { _, has := slices.BinarySearch(c.WithPods, node); return has }
	var given []ports.NodeRange
	served := map[string]bool{}
	give := func(node string, r ports.Range) {
		given, served[node], free = append(given, ports.NodeRange{Node: node, Range: r}), true, free.Without(r)
	}
	for _, held := range c.Held {
		_, exists := slices.BinarySearch(c.Nodes, held.Node)
		// A sliver that a new listener has left would be a lasting shortage.
		if rest := free.Within(held.Range).Widest(); (exists || hasPod(held.Node)) && rest.First != 0 && 4*rest.Len() >= min(held.Len(), free.Widest().Len()) {
			give(held.Node, rest)
		}
	}
	next := func() (ports.Range, bool) {
		r, count := free.Widest(), free.Len()
		width := max(count/(len(given)+len(c.Others)+nodesAhead+1), min(fewestAhead, count/max(1, len(c.Nodes)-len(given))), 1)
		r.First += uint16(max(0, r.Len()-width))
		return r, count > 0
	}
	for _, node := range c.WithPods {
		if served[node] {
			continue
		}
		idle := slices.IndexFunc(given, func(p ports.NodeRange) bool { return !hasPod(p.Node) })
		switch r, found := next(); {
		case idle >= 0 && (!found || len(given) >= nodesAhead):
			given[idle].Node, served[node] = node, true
		case found:
			give(node, r)
		}
	}
	for _, node := range c.Nodes {
		r, _ := next()
		if len(given)+len(c.Others) >= nodesAhead || r.Len() < fewestAhead {
			break
		}
		if !served[node] {
			give(node, r)
		}
	}
	slices.SortFunc(given, func(x, y ports.NodeRange) int { return cmp.Compare(x.Node, y.Node) })
	return given
}

// unusedPorts are those that no listener has and no pool reserves, on any address of the owner.
func (a *Allocator) unusedPorts(name string) ports.Numbers {
	o := a.owners[name]
	if o == nil {
		return nil
	}
	var used ports.Set
	s := a.siteOf(o.current.grant.Addresses)
	for _, addr := range s.addrs {
		used = used.Union(a.slots[addr].used)
	}
	for _, p := range s.pools {
		used = used.Union(p.ReservedPorts)
	}
	return used.LeftForEgress()
}

func rangesOf(list []ports.NodeRange) []ports.Range {
	ranges := make([]ports.Range, len(list))
	for i, p := range list {
		ranges[i] = p.Range
	}
	return ranges
}

// checkEgress says whether pods may send from an address that the claim keeps.
func (a *Allocator) checkEgress(c Claim, address Address) *Error {
	switch p := a.poolOf(address.Addr); {
	case !c.Egress:
	case a.nodeAddresses[address.Addr]:
		return refuse(EgressNotAllowed, "%s is a node's own address, whose other ports are that node's. Ask for another address, or drop egress.", address.Addr)
	case p != nil:
		return p.admitEgress(c)
	}
	return nil
}

func (p *pool) admitEgress(c Claim) *Error {
	if c.Egress && p.ForbidEgress {
		return refuse(EgressNotAllowed, "Pool %s does not allow egress. Ask for another pool, drop egress, or have the pool's owner remove allowEgress: false.", p.Name)
	}
	return nil
}
