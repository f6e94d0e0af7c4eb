// Package dataplane says what a node must do with packets, in no back end's words.
//
// A State is resolved: every port has one owner, every name is a number, and every policy has
// become a choice of pods. So two back ends that are given the same State cannot disagree.
package dataplane

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// State is all that one node must do. Nothing that its maps point to is ever modified.
type State struct {
	// Services are by the name of their LoadBalancer.
	Services  map[string]*Service
	Addresses map[netip.Addr]*Address
	Pods      map[netip.Addr]*Pod
	Cluster   *Cluster
}

// Change is the parts of a State that may have changed. A nil entry is deleted, and a nil Cluster stays
// as it was. With a Service come all the Addresses and Pods that point to it, or did.
type Change State

// Empty reports whether there is nothing in the change.
func (c Change) Empty() bool {
	return len(c.Services)+len(c.Addresses)+len(c.Pods) == 0 && c.Cluster == nil
}

// Apply works a change in. The zero State is empty.
func (s *State) Apply(c Change) {
	update(&s.Services, c.Services)
	update(&s.Addresses, c.Addresses)
	update(&s.Pods, c.Pods)
	if c.Cluster != nil {
		s.Cluster = c.Cluster
	}
}

func update[K comparable, V any](all *map[K]*V, changed map[K]*V) {
	if *all == nil {
		*all = make(map[K]*V, len(changed))
	}
	maps.Copy(*all, changed)
	for key, value := range changed {
		if value == nil {
			delete(*all, key)
		}
	}
}

// Cluster is what surrounds the Services.
type Cluster struct {
	// Node is this node's name. Nodes has the addresses of all, the internal ones first.
	Node  string
	Nodes map[string][]netip.Addr
	// Inside is the pod and Service CIDRs, the nodes' addresses, and what never leaves a link.
	Inside *netipx.IPSet
	// Programs is true while eBPF programs on the uplinks serve the Direct routes and the Egress of pods. The
	// back end that loads them sets it for the one behind it, which else serves Direct routes as nat.
	Programs bool
	// AwaitsEgressPod is true while a pod of this node is to have Egress, and no object has its address yet.
	// Until then, no flow may begin from an address that is Inside and is no Pod's to one that is not Inside.
	AwaitsEgressPod bool
}

// Service is one LoadBalancer's pods, and what holds on all its addresses.
type Service struct {
	Namespace, Name string
	// Addresses are those that it is served on, its ClusterIPs included.
	Addresses []netip.Addr
	PodSets   []*PodSet
	// Sources are the clients that may use a Restricted route. Nil means all.
	Sources *netipx.IPSet
	// Announcing is true while outside traffic enters at this node.
	Announcing bool
	// FallsBack is true if it is direct only by default, so that nat will do on a node without Programs.
	FallsBack bool
}

// PodSet is the pods behind some of a Service's listeners, in one IP family.
type PodSet struct {
	// Name tells it from the Service's other sets of that family, and is the same on every node.
	Name string
	IPv6 bool
	// Endpoints are sorted by address. One that is not ready stays for as long as its pod exists.
	Endpoints []Endpoint
	// Listeners lead here. Where two overlap, the first counts.
	Listeners []ports.Listener
	// PodPorts has each pod's number for the spec.ports, by name, on which the pods differ.
	PodPorts map[string]map[netip.Addr]uint16
	// LocalPods are the Service's pods on this node that have an address of their own, in this set or not.
	LocalPods []netip.Addr
	// Affinity is how long a silent client keeps its pod. With 0, each flow gets a pod of its own.
	Affinity time.Duration
	// Direct pods see an outside client's address on any node.
	Direct bool
	// Ranged sets send a pod that calls its own Service to itself.
	Ranged bool
	// Slice is true for one pod's share of a range.
	Slice bool
	// Hinted is true if topology hints are in force, so that other nodes may have Chosen other pods.
	Hinted bool
	// Identity is true if the pods may send from the Service's address.
	Identity bool
}

// Endpoint is one pod of a PodSet, or a host that stands in for one.
type Endpoint struct {
	IP netip.Addr
	// Node is empty for a host outside the cluster.
	Node string
	// Serving endpoints keep the clients that they have. Chosen ones get the new clients that enter at
	// this node: readiness, draining and topology hints are settled in that.
	Serving, Chosen bool
	// Lost is true for one whose node seems dead, while others serve. It is neither, but keeps its connections.
	Lost bool
	// Displaced is true for a Lost one that is ready, and so had a share of the clients.
	Displaced bool
	// Usable is true if Kubernetes says that it serves, be it Lost or not.
	Usable bool
}

// Endpoint finds the endpoint with an address.
func (s *PodSet) Endpoint(ip netip.Addr) (Endpoint, bool) {
	i, ok := slices.BinarySearchFunc(s.Endpoints, ip, func(e Endpoint, ip netip.Addr) int { return e.IP.Compare(ip) })
	if !ok {
		return Endpoint{}, false
	}
	return s.Endpoints[i], true
}

// Serves reports whether a new client can be given a pod.
func (s *PodSet) Serves() bool {
	return slices.ContainsFunc(s.Endpoints, func(e Endpoint) bool { return e.Chosen })
}

// Port gives a pod's port for one of a listener's.
func (s *PodSet) Port(l ports.Listener, pod netip.Addr, port uint16) uint16 {
	if number, ok := s.PodPorts[l.Name][pod]; ok && l.InSpec {
		return number
	}
	return l.Target + (port - l.First)
}

// Address is an address that Services are served on.
type Address struct {
	Routes Routes
	// Exclusive is true if no host has the address. It then answers ping, and refuses what is for no route.
	Exclusive bool
	// Virtual is true if it is announced, and on none of the node's real interfaces. The node's own stack
	// must not speak for it, even if a proxy in IPVS mode has added it.
	Virtual bool
	// HealthChecks has, by TCP port, the sources of a cloud's probes. They go to the node itself, ahead of any route.
	HealthChecks map[uint16]*netipx.IPSet

	// Announcer is another node at which its traffic enters. It is empty if this node announces alone, or none does.
	Announcer string
	// ReplyViaAnnouncer is true if this node may not send from the address, and must leave that to the Announcer.
	ReplyViaAnnouncer bool
	// Guarded is true if the network lets only one node send from the address, even within one subnet.
	Guarded bool
	// Gateway, if valid, is where packets from the address go to leave their subnet.
	Gateway netip.Addr
	// Egress has every node's source ports, the oldest Service's first. A route goes before them.
	Egress []EgressPorts
}

// EgressPorts are the ports of an address from which one node sends for a Service's pods.
type EgressPorts struct {
	Service, Node string
	ports.Range
}

// Egress is where all that a pod sends to the outside leaves from, but for its Identities.
type Egress struct {
	Service string
	// Address is not valid if the Service has none of the pod's family, and Ports is zero until this node
	// has been given some. In either case nothing may leave.
	Address netip.Addr
	Ports   ports.Range
}

// Pod is a pod on this node with an address of its own.
type Pod struct {
	// Identities are by the pod's ports. What it sends from one to the outside leaves from the
	// route's Address, and from its Target port onwards.
	Identities Routes
	// Slices are the UDP ports of Exclusive addresses that lead to this pod alone, unchanged.
	Slices []Route
	Egress *Egress
}
