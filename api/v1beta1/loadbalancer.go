package v1beta1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// LoadBalancer is the accepted plan of one Service, and the record of what it holds.
// It is named "<namespace>.<name>" after the Service. Only the controller writes it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=lb,categories=lb-controller
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.spec.summary.addresses`
// +kubebuilder:printcolumn:name="Ports",type=string,JSONPath=`.spec.summary.ports`
// +kubebuilder:printcolumn:name="Verdict",type=string,JSONPath=`.spec.verdict`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.status.node`
// +kubebuilder:printcolumn:name="Forwarding",type=string,JSONPath=`.spec.forwarding`,priority=1
// +kubebuilder:printcolumn:name="Provider",type=string,JSONPath=`.spec.provider`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type LoadBalancer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the plan.
	Spec LoadBalancerSpec `json:"spec"`
	// Status is what the nodes have confirmed.
	// +optional
	Status LoadBalancerStatus `json:"status,omitzero"`
}

// Delivery is how outside traffic reaches the nodes.
// +kubebuilder:validation:Enum=Announced;NodeAddresses;Passthrough;NodePorts;None
type Delivery string

// The deliveries.
const (
	// DeliveryAnnounced means that nodes announce pool addresses by ARP, NDP or BGP.
	DeliveryAnnounced Delivery = "Announced"
	// DeliveryNodeAddresses means that the selected nodes serve on their own addresses.
	DeliveryNodeAddresses Delivery = "NodeAddresses"
	// DeliveryPassthrough means that a cloud delivers packets with the Service's address and port.
	DeliveryPassthrough Delivery = "Passthrough"
	// DeliveryNodePorts means that a cloud delivers to a node's address, at each listener's nodePort.
	DeliveryNodePorts Delivery = "NodePorts"
	// DeliveryNone means that only the ClusterIP is served.
	DeliveryNone Delivery = "None"
)

// Forwarding is how a node takes a packet to a pod.
// +kubebuilder:validation:Enum=nat;direct;proxy
type Forwarding string

// The forwarding modes.
const (
	// ForwardingNAT translates with conntrack.
	ForwardingNAT Forwarding = "nat"
	// ForwardingDirect steers the unchanged packet to the pod's node, and translates it there.
	ForwardingDirect Forwarding = "direct"
	// ForwardingProxy leaves the listeners to the cluster's own proxy.
	ForwardingProxy Forwarding = "proxy"
)

// Affinity is what keeps to one pod.
// +kubebuilder:validation:Enum=client;flow
type Affinity string

// The affinities.
const (
	// AffinityClient gives all connections from one address the same pod.
	AffinityClient Affinity = "client"
	// AffinityFlow picks a pod for each connection on its own.
	AffinityFlow Affinity = "flow"
)

// LoadBalancerSpec is everything a node needs to serve one Service, but for its endpoints.
//
// +structType=atomic
type LoadBalancerSpec struct {
	// Service is the Service that this plan serves.
	Service ServiceReference `json:"service"`
	// Provider is the capability profile that accepted the plan.
	Provider string `json:"provider"`
	// Verdict is Accept or Split.
	// +kubebuilder:validation:Enum=Accept;Split
	Verdict string `json:"verdict"`
	// Summary is the plan in words, for display.
	// +optional
	Summary Summary `json:"summary,omitzero"`
	// Delivery is how outside traffic reaches the nodes.
	Delivery Delivery `json:"delivery"`
	// Forwarding is how nodes take it to the pods. It is never "proxy" on an
	// address that has a ranged Service.
	Forwarding Forwarding `json:"forwarding"`
	// ForwardingDefaulted is true when forwarding is direct only by default. A node
	// that cannot do direct then serves the plan as nat.
	// +optional
	ForwardingDefaulted bool `json:"forwardingDefaulted,omitempty"`
	// RequestedForwarding is the mode that the Service named. One that named none keeps its mode when a release changes the default.
	// +optional
	RequestedForwarding Forwarding `json:"requestedForwarding,omitempty"`
	// Families are the IP families that are served, the primary first.
	// +optional
	Families []corev1.IPFamily `json:"families,omitempty"`
	// Addresses are the addresses held from pools, or given by the cloud.
	// +optional
	Addresses []Address `json:"addresses,omitempty"`
	// NodePool is the pool of node addresses, when delivery is NodeAddresses.
	// +optional
	NodePool *NodePool `json:"nodePool,omitempty"`
	// ClusterIPs are the Service's cluster addresses. Listeners that are not in
	// spec.ports are served on them too.
	// +optional
	ClusterIPs []string `json:"clusterIPs,omitempty"`
	// Listeners are the ports that are served. They do not overlap, except that a
	// spec.ports entry may lie inside a range, and then takes precedence.
	// +optional
	// +listType=atomic
	Listeners []Listener `json:"listeners,omitempty"`
	// Parts are the cloud's front ends, kept so that an edit moves no listener.
	// +optional
	// +listType=atomic
	Parts []Part `json:"parts,omitempty"`
	// HealthCheckPort is the TCP port at which a cloud probes each node.
	// +optional
	HealthCheckPort uint16 `json:"healthCheckPort,omitempty"`
	// HealthCheckSources are the CIDRs that the probes come from, when the cloud sends
	// them to the Service's own address. A node answers those itself.
	// +optional
	HealthCheckSources []string `json:"healthCheckSources,omitempty"`
	// Ranged is true when the Service has the ports annotation. The address then keeps to one node.
	// +optional
	Ranged bool `json:"ranged,omitempty"`
	// ExternalLocal is true when externalTrafficPolicy is Local.
	// +optional
	ExternalLocal bool `json:"externalLocal,omitempty"`
	// InternalLocal is true when internalTrafficPolicy is Local.
	// +optional
	InternalLocal bool `json:"internalLocal,omitempty"`
	// Affinity is set when the Service names one. Otherwise it is client for a ranged
	// Service or with affinitySeconds, and else flow.
	// +optional
	Affinity Affinity `json:"affinity,omitempty"`
	// AffinitySeconds is the timeout of ClientIP session affinity, or 0 without it.
	// +optional
	AffinitySeconds int32 `json:"affinitySeconds,omitempty"`
	// SourceRanges are the CIDRs that may connect. Empty means all.
	// +optional
	SourceRanges []string `json:"sourceRanges,omitempty"`
	// PortsPerPod, when set, gives slice i of each range of more than one port to
	// StatefulSet ordinal i. A listener may have a size of its own.
	// +optional
	PortsPerPod int32 `json:"portsPerPod,omitempty"`
	// AddressPerPod is true when each address leads only to the pod of its ordinal.
	// +optional
	AddressPerPod bool `json:"addressPerPod,omitempty"`
	// Egress is true when all that the pods send out of the cluster leaves from the Service's address.
	// +optional
	Egress bool `json:"egress,omitempty"`
	// EgressPorts are the source ports of that traffic, for each node. A node that has none drops it.
	// +optional
	// +listType=atomic
	EgressPorts []EgressPorts `json:"egressPorts,omitempty"`
	// ECMP announces a ranged Service from every eligible node with an equal path.
	// +optional
	ECMP bool `json:"ecmp,omitempty"`
	// Internal is true for a cloud's internal load balancer.
	// +optional
	Internal bool `json:"internal,omitempty"`
	// CloudOptions are what the Service asks under the cloud's own annotation keys.
	// +optional
	CloudOptions CloudOptions `json:"cloudOptions,omitzero"`
	// Inherited are the addresses that another controller left in the Service's status, for the cloud to keep.
	// +optional
	Inherited []Address `json:"inherited,omitempty"`
	// Narrowed is true for a cloud's plan that stands in for the one that the Service asks for,
	// and lets in no more than that would.
	// +optional
	Narrowed bool `json:"narrowed,omitempty"`
	// Closed is true while the cloud's balancer keeps its addresses and lets no client in.
	// +optional
	Closed bool `json:"closed,omitempty"`
	// SharingKey is the key under which the addresses may be shared.
	// +optional
	SharingKey string `json:"sharingKey,omitempty"`
	// RequestedPool is the pool that the Service asked for by name. Only a change of it moves the Service.
	// +optional
	RequestedPool string `json:"requestedPool,omitempty"`
	// RequestedAddresses are the addresses that the Service asked for.
	// +optional
	RequestedAddresses []string `json:"requestedAddresses,omitempty"`
	// StaleRequests are other controllers' requests for an address that the Service did not have
	// when it was adopted, by annotation. Each is ignored until its value changes.
	// +optional
	StaleRequests map[string]string `json:"staleRequests,omitempty"`
	// CloudAnnotationsRead is false in a cloud's plan from a release that ignored the cloud's own annotations.
	// +optional
	CloudAnnotationsRead bool `json:"cloudAnnotationsRead,omitempty"`
	// Installation is the UID of the controller's namespace. Another value marks a
	// restored object, which waits a while for its Service.
	// +optional
	Installation types.UID `json:"installation,omitempty"`
}

// CloudOptions are the settings of a cloud's balancer.
type CloudOptions struct {
	// StaticAddresses names addresses that the cloud's account owns, in the cloud's own terms.
	// +optional
	StaticAddresses []string `json:"staticAddresses,omitempty"`
	// CrossZone says whether a zone's front end sends to other zones. Unset, the driver decides.
	// +optional
	CrossZone *bool `json:"crossZone,omitempty"`
	// PreserveClientIP says whether AWS leaves the client's address on TCP packets. Unset, the driver decides.
	// +optional
	PreserveClientIP *bool `json:"preserveClientIP,omitempty"`
	// GlobalAccess lets other regions reach an internal balancer.
	// +optional
	GlobalAccess bool `json:"globalAccess,omitempty"`
	// IdleTimeoutMilliseconds is how long an idle connection lasts. Unset, the driver decides.
	// +optional
	IdleTimeoutMilliseconds int64 `json:"idleTimeoutMilliseconds,omitempty"`
	// NetworkTier is Google Cloud's Standard or Premium. Unset, it is the project's.
	// +optional
	NetworkTier string `json:"networkTier,omitempty"`
	// ProxyProtocol is the version of the PROXY protocol that pods receive.
	// +optional
	ProxyProtocol int32 `json:"proxyProtocol,omitempty"`
}

// ServiceReference identifies a Service, with the parts of it that selectors need.
type ServiceReference struct {
	// Namespace is the Service's namespace.
	Namespace string `json:"namespace"`
	// Name is the Service's name.
	Name string `json:"name"`
	// UID is the Service's UID.
	UID types.UID `json:"uid"`
	// Created is when the Service was created. Where two Services contend, the older wins.
	// +optional
	Created metav1.Time `json:"created,omitzero"`
	// Labels are the Service's labels, for advertisements' serviceSelectors.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
	// Selector is the Service's pod selector, kept with egress or when externalTrafficPolicy is Local.
	// +optional
	Selector map[string]string `json:"selector,omitempty"`
}

// Summary is a plan in words.
type Summary struct {
	// Addresses lists the addresses.
	// +optional
	Addresses string `json:"addresses,omitempty"`
	// Ports lists the first listeners.
	// +optional
	Ports string `json:"ports,omitempty"`
}

// Address is one outside address of a Service.
type Address struct {
	// IP is the address. A cloud may give a hostname in its place.
	// +optional
	IP string `json:"ip,omitempty"`
	// Hostname is a cloud balancer's DNS name.
	// +optional
	Hostname string `json:"hostname,omitempty"`
	// Pool is the pool that has the address, or that last had it.
	// +optional
	Pool string `json:"pool,omitempty"`
	// PoolLabels are that pool's labels, so that the address stays announced if the pool goes.
	// +optional
	PoolLabels map[string]string `json:"poolLabels,omitempty"`
	// Gateway is where packets from the address go to leave its subnet, if its pool says so.
	// +optional
	Gateway string `json:"gateway,omitempty"`
	// ReplyViaAnnouncer is true when only the node that announces the address may send from it.
	// +optional
	ReplyViaAnnouncer bool `json:"replyViaAnnouncer,omitempty"`
	// Ordinal is the StatefulSet ordinal that has the address, with addressPerPod.
	// +optional
	Ordinal int32 `json:"ordinal,omitempty"`
	// Unprobed is true for an address that was given out while no speaker ran. No node serves the plan until one has probed it.
	// +optional
	Unprobed bool `json:"unprobed,omitempty"`
	// Occupied is true for an adopted address that a node, a gateway or another host has too. Nodes touch only its listeners.
	// +optional
	Occupied bool `json:"occupied,omitempty"`
	// Parts are the indexes of the parts behind this address. Empty means all.
	// +optional
	Parts []int32 `json:"parts,omitempty"`
}

// NodePool is a pool of node addresses, as it was when last seen.
type NodePool struct {
	// Name is the pool's name.
	Name          string `json:"name"`
	NodeAddresses `json:",inline"`
}

// PortRange is a run of ports of one protocol.
type PortRange struct {
	// Protocol is TCP, UDP, SCTP, or ALL for the whole address.
	// +kubebuilder:validation:Enum=TCP;UDP;SCTP;ALL
	Protocol string `json:"protocol"`
	// Port is the first port.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port uint16 `json:"port"`
	// EndPort is the last port.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	EndPort uint16 `json:"endPort"`
}

// Listener is a run of outside ports, and where they lead.
type Listener struct {
	PortRange `json:",inline"`

	// TargetPort is the pod's port for the first outside port; the rest follow in
	// order. It is not set for a spec.ports entry.
	// +optional
	TargetPort uint16 `json:"targetPort,omitempty"`
	// ServicePort is set for a spec.ports entry, to its name, which may be empty.
	// The pod's port is then the one of that name in the EndpointSlices.
	// +optional
	ServicePort *string `json:"servicePort,omitempty"`
	// AutoFor is set when the outside ports were picked, to the number that the
	// Service wrote for the first of them.
	// +optional
	AutoFor uint16 `json:"autoFor,omitempty"`
	// NodePort is where a remapping cloud delivers the first outside port; the rest follow in order.
	// +optional
	NodePort uint16 `json:"nodePort,omitempty"`
	// PortsPerPod replaces the plan's for this range.
	// +optional
	PortsPerPod uint16 `json:"portsPerPod,omitempty"`
	// SameTarget leads every pod's slice to the same ports, from targetPort on.
	// +optional
	SameTarget bool `json:"sameTarget,omitempty"`
}

// EgressPorts are one node's source ports: on TCP, on UDP and as ping identifiers, at each address of a plan.
type EgressPorts struct {
	// Node is the node's name.
	Node string `json:"node"`
	// Port is the first port.
	Port uint16 `json:"port"`
	// EndPort is the last port.
	EndPort uint16 `json:"endPort"`
}

// Part is one front end at a cloud.
type Part struct {
	// Index identifies the part among those of its family.
	Index int32 `json:"index"`
	// Family is the part's IP family.
	Family corev1.IPFamily `json:"family"`
	// Listeners are the ports that it carries.
	// +listType=atomic
	Listeners []PortRange `json:"listeners"`
}

// LoadBalancerStatus is what the nodes have confirmed of a plan.
//
// +structType=atomic
type LoadBalancerStatus struct {
	// Node is the node that announces the addresses. For a ranged Service it is
	// also the pin: the election ranks it first.
	// +optional
	Node string `json:"node,omitempty"`
	// ProgrammedGeneration is the last generation that the nodes confirmed.
	// +optional
	ProgrammedGeneration int64 `json:"programmedGeneration,omitempty"`
	// Nodes lists the nodes that have a role, as their Speakers reported it.
	// +optional
	// +listType=atomic
	Nodes []NodeRole `json:"nodes,omitempty"`
}

// NodeRole is a Role, and the node that has it.
type NodeRole struct {
	// Node is the node's name.
	Node string `json:"node"`
	Role `json:",inline"`
}

// Role is what one node does for one LoadBalancer. The zero value is no role.
type Role struct {
	// Layer2 lists the addresses that the node answers ARP or NDP for.
	// +optional
	Layer2 []string `json:"layer2,omitempty"`
	// BGP lists the addresses whose routes it has sent on an established session.
	// Of the nodes that have, one reports it.
	// +optional
	BGP []string `json:"bgp,omitempty"`
	// Idle lists the addresses for which the node knows no serving pod of this Service:
	// those of the above that it announces for a sharer, or its own in a node address pool.
	// +optional
	Idle []string `json:"idle,omitempty"`
	// Forwards is true on a node that has its rules for a plan which needs that very node:
	// a selected node of a node address pool, or one with a serving pod when
	// forwarding is direct or nothing is announced.
	// +optional
	Forwards bool `json:"forwards,omitempty"`
}
