package v1beta1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// AdvertisementScope says which addresses an advertisement covers, and from which nodes.
type AdvertisementScope struct {
	// IPAddressPools names the pools to announce. With no names and no selectors, all are.
	// +optional
	IPAddressPools []string `json:"ipAddressPools,omitempty"`
	// IPAddressPoolSelectors adds the pools that match any of them.
	// +optional
	IPAddressPoolSelectors []metav1.LabelSelector `json:"ipAddressPoolSelectors,omitempty"`
	// NodeSelectors limits announcing to nodes that match any of them. Empty means all.
	// +optional
	NodeSelectors []metav1.LabelSelector `json:"nodeSelectors,omitempty"`
	// ServiceSelectors limits announcing to Services that match any of them. Empty means all.
	// +optional
	ServiceSelectors []metav1.LabelSelector `json:"serviceSelectors,omitempty"`
}

// L2Advertisement has one node answer ARP and NDP for each address that it covers.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=lb-controller
// +kubebuilder:printcolumn:name="Pools",type=string,JSONPath=`.spec.ipAddressPools`
// +kubebuilder:printcolumn:name="Interfaces",type=string,JSONPath=`.spec.interfaces`
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type L2Advertisement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says what to announce. Empty means every pool, from every node.
	// +optional
	Spec L2AdvertisementSpec `json:"spec,omitzero"`
	// Status says whether the advertisement is in use.
	// +optional
	Status ConfigStatus `json:"status,omitzero"`
}

// L2AdvertisementSpec says what to announce by ARP and NDP, and where.
type L2AdvertisementSpec struct {
	AdvertisementScope `json:",inline"`

	// Interfaces names the interfaces to answer on. Empty means all.
	// +optional
	Interfaces []string `json:"interfaces,omitempty"`
	// PreferredNodeSelectors ranks the eligible nodes: the highest sum of weights wins.
	// +optional
	PreferredNodeSelectors []PreferredNodeSelector `json:"preferredNodeSelectors,omitempty"`
}

// PreferredNodeSelector adds weight to the nodes that it matches.
type PreferredNodeSelector struct {
	// Weight is added to each matching node's score.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=100
	Weight int32 `json:"weight"`
	// Preference selects the nodes.
	Preference metav1.LabelSelector `json:"preference"`
}

// BGPAdvertisement sends routes for the addresses that it covers to BGP peers.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=lb-controller
// +kubebuilder:printcolumn:name="Pools",type=string,JSONPath=`.spec.ipAddressPools`
// +kubebuilder:printcolumn:name="Peers",type=string,JSONPath=`.spec.peers`
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type BGPAdvertisement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says what to announce. Empty means every pool, from every node, to every peer.
	// +optional
	Spec BGPAdvertisementSpec `json:"spec,omitzero"`
	// Status says whether the advertisement is in use.
	// +optional
	Status ConfigStatus `json:"status,omitzero"`
}

// BGPAdvertisementSpec says what to announce by BGP, to whom, and with which attributes.
//
// +kubebuilder:validation:XValidation:rule="!has(self.serviceSelectors) || size(self.serviceSelectors) == 0 || ((!has(self.aggregationLength) || self.aggregationLength == 32) && (!has(self.aggregationLengthV6) || self.aggregationLengthV6 == 128))",message="serviceSelectors cannot be combined with aggregation: drop one of them"
type BGPAdvertisementSpec struct {
	AdvertisementScope `json:",inline"`

	// AggregationLength is the prefix length of IPv4 routes. 32 by default.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=32
	AggregationLength *int32 `json:"aggregationLength,omitempty"`
	// AggregationLengthV6 is the prefix length of IPv6 routes. 128 by default.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=128
	AggregationLengthV6 *int32 `json:"aggregationLengthV6,omitempty"`
	// LocalPref is the LOCAL_PREF that iBGP peers get.
	// +optional
	// +kubebuilder:validation:Format=int64
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4294967295
	LocalPref uint32 `json:"localPref,omitempty"`
	// Communities are attached to the routes: "a:b", "large:a:b:c", or a name from a Community. At most 128.
	// +optional
	Communities []string `json:"communities,omitempty"`
	// Peers names the BGPPeers to announce to. Empty means all.
	// +optional
	Peers []string `json:"peers,omitempty"`
}
