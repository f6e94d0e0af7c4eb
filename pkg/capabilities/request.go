package capabilities

import (
	"net/netip"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Family is an IP family, spelled as in Kubernetes.
type Family string

// The families.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// Forwarding is how nodes take a packet to a pod.
type Forwarding string

// The forwarding modes.
const (
	NAT    Forwarding = "nat"
	Direct Forwarding = "direct"
	Proxy  Forwarding = "proxy"
)

// AffinityMode is what keeps to one pod.
type AffinityMode string

// The affinity modes.
const (
	ByClient AffinityMode = "client"
	ByFlow   AffinityMode = "flow"
)

// Listener is a run of outside ports, and where they lead.
type Listener = ports.Listener

// Request is what one Service asks for.
type Request struct {
	// Listeners do not overlap, except that a spec.ports entry may lie inside a
	// range, and then takes precedence. Auto listeners overlap nothing.
	Listeners []Listener
	// Families has the primary first. With OptionalFamilies, one of them is enough.
	Families         []Family
	OptionalFamilies bool
	// Ranged is true when the Service has the ports annotation.
	Ranged bool
	// Forwarding is never empty: the default has been applied.
	Forwarding Forwarding
	// ForwardingDefaulted is true when Forwarding is Direct only by default. Profile.Resolve makes it NAT where that cannot be.
	ForwardingDefaulted bool
	// PortsPerPod is the slice width of each range whose listener has no PerPod.
	PortsPerPod  int
	ECMP         bool
	AllowSplit   bool
	Internal     bool
	SourceRanges []netip.Prefix
	// Affinity is ClientIP session affinity, and Local the traffic policy of that name.
	Affinity bool
	Local    bool
	// AffinityMode is empty unless the Service names one.
	AffinityMode AffinityMode
	// Egress is true when the pods send from the Service's address. Listeners may then be empty.
	Egress bool
	// AddressPerPod gives addresses to each of so many Pods. With 0, they follow the pods that exist.
	AddressPerPod bool
	Pods          int
	// Addresses are the addresses asked for. With AddressPerPod, each family's are in the order of the pods.
	Addresses []netip.Addr
	// Shared is true when the Service has a sharing key.
	Shared bool
	// NodeAddresses is true when it asks for a pool of node addresses.
	NodeAddresses bool
	// ClusterIPOnly is true for a ranged Service of type ClusterIP, which needs no front end.
	ClusterIPOnly bool
	// HostNetwork names an endpoint that is on its node's network, if there is one.
	HostNetwork string
	// Annotations holds the Service's annotations that a cloud may define.
	Annotations map[string]string
	// Options are those of them that the provider honours. Profile.Resolve fills them.
	Options Options
	// Class is the Service's loadBalancerClass.
	Class string
	// Unenforced is set when the Service asks for less exposure than Internal and SourceRanges say.
	Unenforced Restriction
	// Previous is the last plan's parts. Listeners stay in theirs where they can.
	Previous []Part
}

// Verdict is whether, and how, a provider can carry a Service.
type Verdict string

// The verdicts.
const (
	// Accept means that one part per family carries the Service.
	Accept Verdict = "Accept"
	// Split means that it takes several parts.
	Split Verdict = "Split"
	// Reject means that nothing is created or changed.
	Reject Verdict = "Reject"
)

// Plan is the answer to a Request.
type Plan struct {
	Verdict Verdict
	// Reason is the verdict itself, or for Reject a word such as "TooManyListeners".
	Reason string
	// Message lists the listeners. For Reject it gives the limit, the numbers and the cure.
	Message string
	// Families are those of the request that the provider serves.
	Families []Family
	// Passthrough is true when nodes see the Service's own address and ports, and
	// false when the provider remaps them to node ports.
	Passthrough bool
	Parts       []Part
}

// Part is one front end at the provider: a load balancer, or a forwarding rule.
type Part struct {
	// Index identifies the part among those of its family, and is stable across edits.
	Index  int
	Family Family
	// Listeners are what the part carries. A provider without ranges spells them out port by port.
	Listeners []ports.Span
	// Widened is true when Listeners hold more than was asked. A firewall closes the rest.
	Widened bool
}
