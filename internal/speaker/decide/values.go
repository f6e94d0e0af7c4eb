package decide

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/internal/speaker/routes"
)

// Events are the cluster's objects that have changed. A nil value has gone.
type Events struct {
	// Config and ClusterCIDRs are always given. A new Config is a new pointer.
	Config        *config.Config
	ClusterCIDRs  []netip.Prefix
	Nodes         map[types.NamespacedName]*cluster.Node
	Speakers      map[types.NamespacedName]*cluster.Speaker
	LoadBalancers map[types.NamespacedName]*balancer.Stored
	Slices        map[types.NamespacedName]*cluster.Slice
	// Pods are this node's.
	Pods map[types.NamespacedName]*forwarding.Pod
	// Pins answers Elected.Rejoin, once, with status.node of those that could be read. It is nil otherwise.
	Pins map[string]string
}

// Setup is what gossip and layer 2 must know before they are observed.
type Setup struct {
	Gossip map[string]netip.AddrPort
	// Recheck has the nodes that are Down probed again.
	Recheck bool
	// A link with one of these names or addresses answers even if it looks like a CNI's.
	Interfaces []string
	Addresses  []netip.Addr
	Gateways   GatewayWatch
}

// GatewayWatch says which gateways to ask, once in each Period, whether they are there.
type GatewayWatch struct {
	// Named are the pools'. Defaults adds those of the node's default routes.
	Named    []netip.Addr
	Defaults bool
	Period   time.Duration
}

// Local is what the node sees for itself.
type Local struct {
	// View is a new pointer after each change.
	View *gossip.View
	// Links can answer ARP and NDP, and have these Addresses. Gateways are the next hops of its routes.
	Links               []cluster.Link
	Addresses, Gateways []netip.Addr
	// LostGateways do not answer, and are in the order of the Links. ProbingGateways is true while one has no verdict yet.
	LostGateways    []cluster.Gateway
	ProbingGateways bool
	// Writing and WriteFailed are what has become of the last Report.Status.
	Writing, WriteFailed bool
}

// Elected is what cannot wait for the rules.
type Elected struct {
	// Withdrawn are the addresses to stop answering ARP and NDP for.
	Withdrawn []netip.Addr
	// Rejoin silences layer 2 until Announcements.Joined, and asks the API server about the Pinned LoadBalancers.
	Rejoin bool
	Pinned []string
	// Elections and Failovers count what happened in this turn.
	Elections, Failovers int
}

// Attempt is one call of a dataplane.Backend: of Apply, or else of Retry.
type Attempt struct {
	dataplane.Change
	Retry bool
}

// Announcements are what the network is told.
type Announcements struct {
	// Joined is true in the turn in which the node lets itself be elected, and layer 2 may speak.
	// Started is true from the first such turn on.
	Joined, Started bool
	// Failure is why the node cannot serve and others should take over, for as long as that is so.
	Failure error
	// Layer2 has the claims that may have changed. Repeat has all announced again, as neighbours may have been misled.
	Layer2 map[netip.Addr]Claim
	Repeat bool
	// BGP is nil if nothing has changed.
	BGP          *routes.Update
	HealthChecks HealthChecks
}

// Claim says how to answer ARP and NDP for an address.
type Claim struct {
	// Interfaces names where it may be answered. Nil means on every link.
	Interfaces []string
	// For, when set, is the links of another node, which has the address but cannot
	// speak just now. Answers then point to that node, and nothing is announced.
	For []cluster.Link
}

// HealthChecks are the answers to a cloud's probes.
type HealthChecks struct {
	// Node is why no plan is forwarded here, or nil.
	Node error
	// Plans has those that may have changed, by LoadBalancer. Nil is not a cloud's.
	Plans map[string]*HealthCheck
}

// HealthCheck is the answer for one plan.
type HealthCheck struct {
	// Err is why it is not forwarded here, or nil. If Proxied, the cluster's proxy must be well too.
	Err     error
	Proxied bool
}

// Outcome is what came of a turn's effects. Its functions only read.
type Outcome struct {
	// Repairing reports whether flows that were under way have yet to follow a LoadBalancer's rules.
	Repairing func(loadBalancer string) bool
	// Answers reports whether the node answers ARP or NDP for an address as its own. Rivals do so too.
	Answers func(netip.Addr) bool
	Rivals  []Rival
	// Sent reports whether a router has a route, and SentChanged lists those for which that may have changed.
	// While SessionsStarting, a router may still have what the last speaker sent.
	Sent             func(netip.Prefix) bool
	SentChanged      []netip.Prefix
	Sessions         []v1beta1.Session
	SessionsStarting bool
	// DirectUnavailable is why the data plane runs no eBPF programs, or empty.
	DirectUnavailable string
	// Faults are those of the links, the health checks' port and the data plane.
	Faults []v1beta1.Fault
	// AnswerReport is what the counters say to the other speakers.
	AnswerReport v1beta1.AnswerReport
	// Proxied are the Report's ProxyChecks that have passed since the last turn.
	Proxied []*balancer.ProxyCheck
	// Receipts have come from other nodes since the last turn.
	Receipts []gossip.Receipt
}

// Rival is another host that keeps claiming one of this node's addresses.
type Rival struct {
	IP  netip.Addr
	MAC cluster.MAC
}

// Report is what the API server is told.
type Report struct {
	// Node owns the Speaker object and the Lease. While it is nil there is to be neither.
	Node *cluster.Node
	// Status is to be written, unless nil.
	Status                    *v1beta1.SpeakerStatus
	Speakers, Layer2Addresses int
	// ProxyChecks are to be made, by LoadBalancer. Each replaces the one before, and nil withdraws it.
	ProxyChecks map[string]*balancer.ProxyCheck
	// Receipts are to be sent. They may be lost.
	Receipts []gossip.Receipt
	// Next is when a turn is due even if nothing happens, or zero.
	Next time.Time
}
