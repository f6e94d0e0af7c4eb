package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// HealthPort is the TCP port at which every speaker tells a cloud, by HTTP, whether its node
// forwards a plan. The path is "/" and the LoadBalancer's name.
const HealthPort = 7958

// Speaker is one node's report. It has the node's name and is written by that node
// only. It counts only while the Lease "speaker-<node>" is fresh.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=lb-controller
// +kubebuilder:printcolumn:name="Layer2",type=integer,JSONPath=`.status.layer2Addresses`
// +kubebuilder:printcolumn:name="Sessions",type=integer,JSONPath=`.status.establishedSessions`
// +kubebuilder:printcolumn:name="Fault",type=string,JSONPath=`.status.faults[0].reason`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Speaker struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Status is the report.
	// +optional
	Status SpeakerStatus `json:"status,omitzero"`
}

// SpeakerStatus is a node's report. Its size does not grow with the number of Services.
type SpeakerStatus struct {
	// Version is the speaker's version.
	// +optional
	Version string `json:"version,omitempty"`
	// Layer2Addresses is the number of addresses that the node answers for.
	// +optional
	Layer2Addresses int32 `json:"layer2Addresses"`
	// EstablishedSessions is the number of BGP sessions that are up.
	// +optional
	EstablishedSessions int32 `json:"establishedSessions"`
	// GossipAddress is the address and port at which other speakers reach this one.
	// +optional
	GossipAddress string `json:"gossipAddress,omitempty"`
	// Unreachable names nodes whose speakers this one knows of but cannot hear.
	// +optional
	// +kubebuilder:validation:MaxItems=64
	Unreachable []string `json:"unreachable,omitempty"`
	// IgnoresExcludeLabel is true when the node announces despite the
	// exclude-from-external-load-balancers label.
	// +optional
	IgnoresExcludeLabel bool `json:"ignoresExcludeLabel,omitempty"`
	// AnswersHealthChecks is true when the speaker can answer a cloud's health check. A cloud's
	// load balancer that asks kube-proxy goes on doing so until every running speaker can.
	// +optional
	AnswersHealthChecks bool `json:"answersHealthChecks,omitempty"`
	// DirectUnavailable is why the node runs no eBPF programs, once a Service needs them. It then serves direct as nat,
	// which is a fault only for a Service that asked for direct.
	// +optional
	DirectUnavailable string `json:"directUnavailable,omitempty"`
	// Interfaces are those on which the node can answer ARP and NDP.
	// +optional
	// +kubebuilder:validation:MaxItems=64
	Interfaces []Interface `json:"interfaces,omitempty"`
	// Gateways are the next hops of the node's routes, in every table. No Service is given one.
	// Of more than 64, those of the widest routes are listed.
	// +optional
	// +kubebuilder:validation:MaxItems=64
	Gateways []string `json:"gateways,omitempty"`
	// Sessions are the node's BGP sessions.
	// +optional
	Sessions []Session `json:"sessions,omitempty"`
	// Progress lists the plans for which this node knows more than the LoadBalancer's
	// status says. The controller copies it there, after which an entry may be dropped.
	// +optional
	// +kubebuilder:validation:MaxItems=512
	Progress []Progress `json:"progress,omitempty"`
	// Answers lets the speakers agree on whether any client of a Service is answered.
	// +optional
	Answers AnswerReport `json:"answers,omitzero"`
	// Faults are what the node could not do, host ports that it left alone included.
	// +optional
	// +kubebuilder:validation:MaxItems=128
	Faults []Fault `json:"faults,omitempty"`
}

// Interface is a network interface of a node.
type Interface struct {
	// Name is the interface's name.
	Name string `json:"name"`
	// HardwareAddress is its MAC address, which a stand-in gives out while this speaker restarts.
	// +optional
	HardwareAddress string `json:"hardwareAddress,omitempty"`
	// Subnets are the CIDRs that it is on.
	// +optional
	Subnets []string `json:"subnets,omitempty"`
	// LostGateways are the gateways there, of pools and of default routes, that do not answer this node.
	// +optional
	LostGateways []string `json:"lostGateways,omitempty"`
}

// SessionEstablished is the state of a BGP session that is up.
const SessionEstablished = "Established"

// Session is a BGP session.
type Session struct {
	// Peer is the BGPPeer's name.
	Peer string `json:"peer"`
	// State is "Established", or the state in which the session waits.
	State string `json:"state"`
	// BFD is the state of the BFD session, if there is one.
	// +optional
	BFD string `json:"bfd,omitempty"`
	// LastError is why the session last went down, or cannot come up.
	// +optional
	LastError string `json:"lastError,omitempty"`
}

// Progress is how far a node has applied one plan, and its role in it.
type Progress struct {
	// LoadBalancer is the LoadBalancer's name.
	LoadBalancer string `json:"loadBalancer"`
	// UID is the LoadBalancer's UID.
	UID types.UID `json:"uid"`
	// Generation is the generation that the node's kernel holds.
	Generation int64 `json:"generation"`
	Role       `json:",inline"`
	// Forwarders are other nodes that have told this one that they forward that generation to their
	// own pods, and have no other role. It spares them a report.
	// +optional
	// +kubebuilder:validation:MaxItems=16
	Forwarders []string `json:"forwarders,omitempty"`
}

// Fault is something that a node could not do.
type Fault struct {
	// Reason is NodeFailed (the rules are not in place), PortConflict (the host holds
	// a port), or another word for a fault that may not stop traffic.
	Reason string `json:"reason"`
	// LoadBalancer names the plan that is affected. Empty means the whole node.
	// +optional
	LoadBalancer string `json:"loadBalancer,omitempty"`
	// Ports are the ports left to the host, for PortConflict.
	// +optional
	Ports string `json:"ports,omitempty"`
	// Message gives the cause and the cure.
	Message string `json:"message"`
}
