package v1beta1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The labels of a Trace.
const (
	// LabelTraceNode is spec.node, or its hash if that is too long for a label. A speaker watches by it.
	LabelTraceNode = "lb-controller.dev/node"
	// LabelTraceRun is the same on the Traces that one command makes together.
	LabelTraceRun = "lb-controller.dev/run"
)

// Trace asks one node what it sees of one Service: a probe, or else the current traffic. The commands
// "trace" and "status" write the spec, and that node the status. The node deletes it after 15 seconds.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=lb-controller
// +kubebuilder:printcolumn:name="Service",type=string,JSONPath=`.spec.loadBalancer`
// +kubebuilder:printcolumn:name="Node",type=string,JSONPath=`.spec.node`
// +kubebuilder:printcolumn:name="Client",type=string,JSONPath=`.spec.probe.client`
// +kubebuilder:printcolumn:name="Phase",type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Trace struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the question.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a Trace cannot be edited; create another"
	Spec TraceSpec `json:"spec"`
	// Status is the node's answer.
	// +optional
	Status TraceStatus `json:"status,omitzero"`
}

// TraceList is a list of Trace objects.
// +kubebuilder:object:root=true
type TraceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Trace `json:"items"`
}

// TraceSpec is a question for one node.
type TraceSpec struct {
	// Node is the node that is asked.
	// +kubebuilder:validation:MaxLength=253
	Node string `json:"node"`
	// LoadBalancer is the name of the Service's LoadBalancer.
	// +kubebuilder:validation:MaxLength=253
	LoadBalancer string `json:"loadBalancer"`
	// Probe is the packet to look out for. Without it the node reports its traffic.
	// +optional
	Probe *Probe `json:"probe,omitempty"`
	// Send has this node put the probe on its own uplink, as if it had arrived there.
	// +optional
	Send bool `json:"send,omitempty"`
}

// Probe is one packet in a client's name: a TCP SYN, or a UDP datagram.
type Probe struct {
	// Protocol is TCP or UDP.
	// +kubebuilder:validation:Enum=TCP;UDP
	Protocol string `json:"protocol"`
	// Client is the source address.
	// +kubebuilder:validation:MaxLength=45
	Client string `json:"client"`
	// ClientPort is the source port, from a block that no real client picks.
	// +kubebuilder:validation:Minimum=288
	// +kubebuilder:validation:Maximum=307
	ClientPort uint16 `json:"clientPort"`
	// Address must be one that the Service is served on.
	// +kubebuilder:validation:MaxLength=45
	Address string `json:"address"`
	// Port must be one of the Service's outside ports.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port uint16 `json:"port"`
	// Token is a random number, by which the packet is known after any translation.
	// +kubebuilder:validation:Minimum=1
	Token int32 `json:"token"`
}

// TracePhase is how far a node has come with a Trace.
// +kubebuilder:validation:Enum=Watching;Done;PortInUse;Failed
type TracePhase string

// The phases.
const (
	// TraceWatching means that the node looks out for the probe, and will keep its answer in the cluster.
	TraceWatching TracePhase = "Watching"
	// TraceDone means that the node has sent the probe and waited for the answer, or has reported its traffic.
	TraceDone TracePhase = "Done"
	// TracePortInUse means that the client has a flow from the probe's port, so another must be tried.
	TracePortInUse TracePhase = "PortInUse"
	// TraceFailed means that the node cannot or will not do it.
	TraceFailed TracePhase = "Failed"
)

// TraceStatus is a node's answer.
type TraceStatus struct {
	// Phase is empty until the node has taken the question up.
	// +optional
	Phase TracePhase `json:"phase,omitempty"`
	// Message says why it failed.
	// +optional
	Message string `json:"message,omitempty"`
	// Sightings are the places on the node where the probe, or what came back, was seen.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Sightings []Sighting `json:"sightings,omitempty"`
	// Obstacle is why the kernel would not route the probe, with the cure.
	// +optional
	Obstacle string `json:"obstacle,omitempty"`
	// Refusing has the addresses of the pods that refuse the clients' datagrams, while the Service is Unanswered.
	// +optional
	// +listType=atomic
	Refusing []string `json:"refusing,omitempty"`
	// Traffic answers a question with no probe.
	// +optional
	Traffic *NodeTraffic `json:"traffic,omitempty"`
}

// PacketKind says which of a trace's packets was seen.
type PacketKind string

// The packets.
const (
	PacketProbe  PacketKind = "Probe"
	PacketAnswer PacketKind = "Answer"
	// PacketRefusal is a TCP reset or an ICMP error.
	PacketRefusal PacketKind = "Refusal"
)

// Point is a place on a packet's way through a node.
type Point string

// The points, in the order in which a packet meets them.
const (
	PointReceived   Point = "Received"   // It came in on an interface, ahead of any program.
	PointRouting    Point = "Routing"    // It has passed netfilter's prerouting.
	PointForwarding Point = "Forwarding" // It has a route, and enters netfilter's forward hook.
	PointLocal      Point = "Local"      // It has passed netfilter's input, and goes to a socket of the node.
	PointRouted     Point = "Routed"     // It has passed netfilter's postrouting.
	PointSent       Point = "Sent"       // It went out on an interface, past any program.
	PointDropped    Point = "Dropped"    // A rule dropped or rejected it.
	PointStopped    Point = "Stopped"    // The trace ended it, since it would have left the cluster.
)

// Sighting is one packet at one point.
type Sighting struct {
	// Packet is Probe, Answer or Refusal.
	Packet PacketKind `json:"packet"`
	// Point is where it was.
	Point Point `json:"point"`
	// Source is its source address and port there. An ICMP error has port 0.
	Source string `json:"source"`
	// Destination is its destination address and port there.
	Destination string `json:"destination"`
	// Interface is set for Received and Sent.
	// +optional
	Interface string `json:"interface,omitempty"`
	// Table is set for Dropped, with its family, as in "ip filter".
	// +optional
	Table string `json:"table,omitempty"`
	// Chain is the chain in that table.
	// +optional
	Chain string `json:"chain,omitempty"`
	// Rule is the rule's handle in that chain, or 0 for the chain's policy.
	// +optional
	Rule int64 `json:"rule,omitempty"`
}

// NodeTraffic is what one node has counted for one Service in the last few seconds.
type NodeTraffic struct {
	// Milliseconds is the time that the counts cover.
	Milliseconds int64 `json:"milliseconds"`
	// WatchedMilliseconds is how long the speaker has followed the counters.
	WatchedMilliseconds int64 `json:"watchedMilliseconds"`
	// IdleMilliseconds is how long ago a packet last arrived. It is absent if none has in that time.
	// +optional
	IdleMilliseconds *int64 `json:"idleMilliseconds,omitempty"`
	// Served is what this node carried between clients and pods.
	// +optional
	Served TrafficCounts `json:"served,omitzero"`
	// Steered is what it handed to the pods' nodes, which count it as served.
	// +optional
	Steered TrafficCounts `json:"steered,omitzero"`
	// Dropped has the packets that it dropped on purpose, by reason.
	// +optional
	Dropped map[string]int64 `json:"dropped,omitempty"`
	// Pods has Served by the pod's address, for the 256 busiest.
	// +optional
	Pods map[string]TrafficCounts `json:"pods,omitempty"`
}

// TrafficCounts are packets, bytes and new connections.
type TrafficCounts struct {
	// PacketsIn came from clients.
	PacketsIn int64 `json:"packetsIn"`
	// BytesIn are those packets' bytes.
	BytesIn int64 `json:"bytesIn"`
	// PacketsOut went to clients.
	PacketsOut int64 `json:"packetsOut"`
	// BytesOut are those packets' bytes.
	BytesOut int64 `json:"bytesOut"`
	// Connections are the flows that clients began.
	Connections int64 `json:"connections"`
}

// AnswerReport lets the speakers agree on whether any client of a Service is answered.
// The lists hold names of LoadBalancers, and are empty while all is well.
type AnswerReport struct {
	// Unanswered are those whose connections keep arriving at this node, and get no answer.
	// +optional
	// +kubebuilder:validation:MaxItems=1024
	Unanswered []string `json:"unanswered,omitempty"`
	// HandedOn are those whose connections this node steers to others, and never sees completed.
	// +optional
	// +kubebuilder:validation:MaxItems=1024
	HandedOn []string `json:"handedOn,omitempty"`
	// Answered are those that another node lists in either way, while this node serves their clients.
	// +optional
	// +kubebuilder:validation:MaxItems=1024
	Answered []string `json:"answered,omitempty"`
}
