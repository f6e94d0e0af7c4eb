package v1beta1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IPAddressPool is a set of addresses that Services may be given.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=lbpool,categories=lb-controller
// +kubebuilder:printcolumn:name="Addresses",type=string,JSONPath=`.spec.addresses`
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Used IPv4",type=integer,JSONPath=`.status.assignedIPv4`
// +kubebuilder:printcolumn:name="Free IPv4",type=integer,JSONPath=`.status.availableIPv4`
// +kubebuilder:printcolumn:name="Used IPv6",type=integer,JSONPath=`.status.assignedIPv6`
// +kubebuilder:printcolumn:name="Free IPv6",type=integer,JSONPath=`.status.availableIPv6`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type IPAddressPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec lists the addresses and who may have them.
	Spec IPAddressPoolSpec `json:"spec"`
	// Status says how much of the pool is in use.
	// +optional
	Status IPAddressPoolStatus `json:"status,omitzero"`
}

// IPAddressPoolSpec lists a pool's addresses and who may have them.
//
// +kubebuilder:validation:XValidation:rule="(has(self.addresses) && size(self.addresses) > 0) != has(self.nodeAddresses)",message="set exactly one of addresses and nodeAddresses"
type IPAddressPoolSpec struct {
	// Addresses are CIDRs, first-last ranges or single addresses, of either family.
	// They may not overlap another pool's.
	// +optional
	Addresses []string `json:"addresses,omitempty"`
	// NodeAddresses serves on the nodes' own addresses, in place of addresses.
	// Such a pool is used only by Services that ask for it by name.
	// +optional
	NodeAddresses *NodeAddresses `json:"nodeAddresses,omitempty"`
	// AutoAssign, when false, keeps the pool for Services that ask for it or for
	// one of its addresses. True by default.
	// +optional
	AutoAssign *bool `json:"autoAssign,omitempty"`
	// AvoidBuggyIPs skips IPv4 addresses that end in .0 or .255.
	// +optional
	AvoidBuggyIPs bool `json:"avoidBuggyIPs,omitempty"`
	// Probe, when false, gives addresses out without asking by ARP or NDP whether a host has
	// them: for a network that answers for every address. True by default.
	// +optional
	Probe *bool `json:"probe,omitempty"`
	// ServiceAllocation limits the pool to some Services, and ranks it.
	// +optional
	ServiceAllocation *ServiceAllocation `json:"serviceAllocation,omitempty"`
	// ReservedPorts are never handed out. Entries are written as in the ports
	// annotation, such as "25/tcp" or "6000-6063/tcp+udp".
	// +optional
	ReservedPorts []string `json:"reservedPorts,omitempty"`
	// AutoPorts is the range that "auto" draws from. "20000-29999" by default.
	// +optional
	AutoPorts string `json:"autoPorts,omitempty"`
	// ShareAcrossNamespaces lets a sharing key reach across namespaces.
	// +optional
	ShareAcrossNamespaces bool `json:"shareAcrossNamespaces,omitempty"`
	// Gateways are where packets from the pool's addresses go to leave their subnet: at most
	// one address of each family.
	// +optional
	// +kubebuilder:validation:MaxItems=2
	Gateways []string `json:"gateways,omitempty"`
	// ReplyViaAnnouncer sends all packets from an address through the node that announces it:
	// for a network that lets only that node send from the address.
	// +optional
	ReplyViaAnnouncer bool `json:"replyViaAnnouncer,omitempty"`
	// AllowEgress, when false, keeps the pool from Services that ask for egress. True by default.
	// +optional
	AllowEgress *bool `json:"allowEgress,omitempty"`
}

// NodeAddresses selects addresses that the nodes already have.
type NodeAddresses struct {
	// Type is the kind of node address to serve on. InternalIP by default.
	// +optional
	// +kubebuilder:validation:Enum=InternalIP;ExternalIP
	Type corev1.NodeAddressType `json:"type,omitempty"`
	// NodeSelectors picks the nodes that match any of them. Empty means all.
	// +optional
	NodeSelectors []metav1.LabelSelector `json:"nodeSelectors,omitempty"`
}

// ServiceAllocation limits a pool to some Services, and ranks it.
type ServiceAllocation struct {
	// Priority ranks the pool: the lowest positive number is tried first, and 0 last.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Priority int `json:"priority,omitempty"`
	// Namespaces may use the pool.
	// +optional
	Namespaces []string `json:"namespaces,omitempty"`
	// NamespaceSelectors adds the namespaces that match any of them.
	// +optional
	NamespaceSelectors []metav1.LabelSelector `json:"namespaceSelectors,omitempty"`
	// ServiceSelectors limits the pool to Services that match any of them.
	// +optional
	ServiceSelectors []metav1.LabelSelector `json:"serviceSelectors,omitempty"`
}

// IPAddressPoolStatus says how much of a pool is in use.
type IPAddressPoolStatus struct {
	ConfigStatus `json:",inline"`

	// AssignedIPv4 is the number of IPv4 addresses that Services hold.
	// +optional
	AssignedIPv4 int64 `json:"assignedIPv4"`
	// AssignedIPv6 is the number of IPv6 addresses that Services hold.
	// +optional
	AssignedIPv6 int64 `json:"assignedIPv6"`
	// AvailableIPv4 is the number of free IPv4 addresses.
	// +optional
	AvailableIPv4 int64 `json:"availableIPv4"`
	// AvailableIPv6 is the number of free IPv6 addresses, up to the largest int64.
	// +optional
	AvailableIPv6 int64 `json:"availableIPv6"`
}
