// Package election decides which nodes may announce an address, and in which order.
//
// It is a pure function of values that every node sees, so nodes agree on a
// winner without a vote.
package election

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
)

// Node is a node, and what its speaker says of it.
type Node struct {
	Name               string
	Labels             map[string]string
	NetworkUnavailable bool
	// Live is true while the node runs a speaker that can announce.
	Live bool
	// Failed is true while that speaker cannot put its rules in place, or is stuck.
	Failed              bool
	IgnoresExcludeLabel bool
	Interfaces          []cluster.Link
}

// Service is a Service whose addresses are to be announced. Those that share an address have one
// winner, so an election takes them all, in any order.
type Service struct {
	*balancer.Stored
	// Addresses are those of the plan's that the election is for, the primary family first.
	Addresses []balancer.Address
	Slices    cluster.Slices
}

// ServiceOf has no addresses unless nodes announce them.
func ServiceOf(stored *balancer.Stored, endpoints cluster.Slices) Service {
	service := Service{Stored: stored, Slices: endpoints}
	for _, address := range stored.Addresses {
		if stored.Announced() && address.IP.IsValid() {
			service.Addresses = append(service.Addresses, address)
		}
	}
	return service
}

// OneEntry reports whether traffic must enter at a single node, in BGP too: one of the
// Services is ranged, and did not ask for ECMP.
func OneEntry(services []Service) bool {
	return slices.ContainsFunc(services, func(s Service) bool { return s.Ranged && !s.ECMP })
}

// Electorate is what all elections go by.
type Electorate struct {
	Config *config.Config
	Nodes  []Node
	Owners Owners
}

// Owners finds the node whose own address an IP is. A Service has one only by adoption.
type Owners map[netip.Addr]string

// OwnersOf indexes the nodes' addresses. Of two nodes that list one, the first by name has it.
func OwnersOf(nodes map[string]*cluster.Node) Owners {
	owners := Owners{}
	for name, node := range nodes {
		for _, ip := range slices.Concat(node.Internal, node.External) {
			if other, taken := owners[ip]; !taken || name < other {
				owners[ip] = name
			}
		}
	}
	return owners
}
