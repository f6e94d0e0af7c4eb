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
	LostGateways        []cluster.Gateway
}

// Stranded reports whether packets from an address cannot leave their subnet from this node: it has lost
// their gateway, or has no link to the one that their pool names.
func (n *Node) Stranded(address balancer.Address) bool {
	named := address.Gateway
	if named.IsGlobalUnicast() {
		return slices.ContainsFunc(n.LostGateways, func(g cluster.Gateway) bool { return g.IP == named }) ||
			!slices.ContainsFunc(n.Interfaces, func(link cluster.Link) bool { return link.SubnetOf(named).IsValid() })
	}
	return slices.ContainsFunc(n.LostGateways, func(g cluster.Gateway) bool {
		return g.IP.Is6() == address.IP.Is6() &&
			slices.ContainsFunc(n.Interfaces, func(link cluster.Link) bool { return link.Name == g.Link && link.SubnetOf(address.IP).IsValid() })
	})
}

// Service is a Service whose addresses are to be announced. Those that share an address have one
// winner, so an election takes them all, in any order.
type Service struct {
	*balancer.Stored
	// Addresses are those of the plan's that the election is for, the primary family first.
	// With AddressPerPod, each pod's have an election of their own.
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

// Serving reports whether a pod that an address leads to serves, and matches unless that is nil.
func (s *Service) Serving(address balancer.Address, matches func(cluster.Endpoint) bool) bool {
	return s.Slices.Serving(func(e cluster.Endpoint) bool {
		return e.IP.Is6() == address.IP.Is6() && (matches == nil || matches(e)) && s.leadsTo(address, e)
	})
}

func (s *Service) leadsTo(address balancer.Address, e cluster.Endpoint) bool {
	if !s.AddressPerPod {
		return true
	}
	ordinal, numbered := e.Ordinal()
	return numbered && ordinal == address.Ordinal
}

// OneEntry reports whether traffic must enter at a single node, in BGP too: one of the
// Services is ranged or has an address for each pod, and did not ask for ECMP.
func OneEntry(services []Service) bool {
	return slices.ContainsFunc(services, func(s Service) bool { return (s.Ranged || s.AddressPerPod) && !s.ECMP })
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
