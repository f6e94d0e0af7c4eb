// Package providers defines what gives a Service its front end: address pools on
// bare metal, or a cloud's load balancers.
//
// A Provider is level-triggered. Ensure compares the Balancer with what exists and
// applies the difference, so calling it again writes nothing, and calling it after
// a failure or a restart converges.
package providers

import (
	"context"
	"net/netip"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

// Provider makes and removes the front ends of Services. A cloud's methods may be
// called concurrently, but never twice at once for one Service.
type Provider interface {
	// Profile names the capability profile that applies to a public, or an internal, Service.
	Profile(internal bool) string
	// Ensure makes the front end match the Balancer.
	Ensure(ctx context.Context, balancer Balancer) (Result, error)
	// Delete removes all that Ensure made for the Service. Finding nothing is not an error.
	Delete(ctx context.Context, service ServiceName) error
}

// NodeDeleter is a Provider that finds its region and network from the nodes. Delete has
// none to go by after a restart, so a caller that knows the nodes uses this in its place.
type NodeDeleter interface {
	DeleteWithNodes(ctx context.Context, service ServiceName, nodes []Node) error
}

// ServiceName identifies a Service. It has no UID, so that a Service restored
// from a backup finds its front end again.
type ServiceName struct{ Namespace, Name string }

// String gives "namespace/name".
func (n ServiceName) String() string { return n.Namespace + "/" + n.Name }

// Balancer is the front end that one Service should have.
type Balancer struct {
	Service ServiceName
	// Request is what the Service asks for. Unless the plan is a passthrough, every
	// listener has a NodePort, and one outside port has the same one on TCP and UDP.
	Request capabilities.Request
	// Plan is an Accept or a Split of Request.
	Plan capabilities.Plan
	// Nodes are the nodes that a cloud sends traffic to.
	Nodes []Node
	// HealthCheck tells a cloud which of them can take it.
	HealthCheck HealthCheck
	// Closed asks for a front end that keeps its addresses and lets no client in. It is set
	// while a Service asks for less exposure than could be given to it.
	Closed bool
	// Inherited are the addresses that another controller left in the Service's status.
	// A cloud keeps them where it can.
	Inherited []Address
	// Placement guides the choice of addresses from pools.
	Placement Placement
}

// Node is a node that a cloud may send traffic to.
type Node struct {
	Name       string
	ProviderID string
	// Region and Zone are its topology labels.
	Region, Zone string
	// Addresses are its internal addresses.
	Addresses []netip.Addr
}

// HealthCheck is an HTTP probe of each node.
type HealthCheck struct {
	Port uint16
	Path string
}

// Placement is what decides which pool, and whose company, a Service gets.
type Placement struct {
	Pool            string
	SharingKey      string
	Labels          map[string]string
	NamespaceLabels map[string]string
	// Selector is the Service's pod selector.
	Selector map[string]string
}

// Result is what a Service was given.
type Result struct {
	Addresses []Address
	// HealthCheckSources are where a cloud's probes come from, if it sends them to the Service's own address.
	HealthCheckSources []netip.Prefix
	// Targets is the cloud's view of the nodes, where it has one.
	Targets []Target
	// NodePool, in place of Addresses, names the pool of node addresses that serves it.
	NodePool string
	// AutoPorts maps each auto listener's first port to the outside port picked for it.
	AutoPorts map[uint16]uint16
	// Warning is set when the Service keeps something that no pool has any more.
	Warning string
	// Shortfall says why some pods have no address of their own, where each is to have one.
	Shortfall error
}

// Target is what a cloud's health check has made of one node.
type Target struct {
	Node    string
	Healthy bool
	// Detail is the cloud's own word for why it is not healthy.
	Detail string
}

// Address is one outside address: an IP, or a cloud's hostname.
type Address struct {
	IP       netip.Addr
	Hostname string
	// Pool is the pool that it came from, on bare metal.
	Pool string
	// Ordinal is the pod that has it, where each has an address of its own.
	Ordinal int
	// Parts are the indexes of the parts behind it. Empty means all.
	Parts []int
}
