package v1beta1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// BGPPeer is a router that nodes open BGP sessions to.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=lb-controller
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.spec.peerAddress`
// +kubebuilder:printcolumn:name="ASN",type=string,JSONPath=`.spec.peerASN`
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Nodes",type=integer,JSONPath=`.status.nodes`
// +kubebuilder:printcolumn:name="Established",type=integer,JSONPath=`.status.established`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type BGPPeer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec describes the router and the session.
	Spec BGPPeerSpec `json:"spec"`
	// Status sums up the nodes' sessions.
	// +optional
	Status BGPPeerStatus `json:"status,omitzero"`
}

// BGPPeerSpec describes a router and the session to it.
//
// +kubebuilder:validation:XValidation:rule="(has(self.peerASN) && self.peerASN != 0) != has(self.dynamicASN)",message="set exactly one of peerASN and dynamicASN"
// +kubebuilder:validation:XValidation:rule="has(self.peerAddress) != has(self.interface)",message="set exactly one of peerAddress and interface"
// +kubebuilder:validation:XValidation:rule="!has(self.password) || !has(self.passwordSecret) || !has(self.passwordSecret.name)",message="set only one of password and passwordSecret"
type BGPPeerSpec struct {
	// MyASN is the nodes' AS number.
	// +kubebuilder:validation:Format=int64
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=4294967295
	MyASN uint32 `json:"myASN"`
	// PeerASN is the router's AS number.
	// +optional
	// +kubebuilder:validation:Format=int64
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4294967295
	PeerASN uint32 `json:"peerASN,omitempty"`
	// DynamicASN, in place of peerASN, accepts our own AS ("internal") or any other ("external").
	// +optional
	// +kubebuilder:validation:Enum=internal;external
	DynamicASN string `json:"dynamicASN,omitempty"`
	// LocalASN replaces myASN on this session.
	// +optional
	// +kubebuilder:validation:Format=int64
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4294967295
	LocalASN uint32 `json:"localASN,omitempty"`
	// PeerAddress is the router's address.
	// +optional
	PeerAddress string `json:"peerAddress,omitempty"`
	// Interface, in place of peerAddress, peers with the link-local neighbour there (unnumbered BGP).
	// +optional
	Interface string `json:"interface,omitempty"`
	// SourceAddress is the local address to connect from.
	// +optional
	SourceAddress string `json:"sourceAddress,omitempty"`
	// PeerPort is the router's port. 179 by default.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16384
	PeerPort uint16 `json:"peerPort,omitempty"`
	// HoldTime is 0, or at least 3s. By default 90s, or three times keepaliveTime.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="write a duration such as 90s"
	HoldTime *metav1.Duration `json:"holdTime,omitempty"`
	// KeepaliveTime is a third of holdTime by default.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('0s')",message="write a duration such as 30s"
	KeepaliveTime *metav1.Duration `json:"keepaliveTime,omitempty"`
	// ConnectTime is the wait between attempts to connect, in whole seconds.
	// +optional
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s') && duration(self) <= duration('65535s')",message="write a duration from 1s to 65535s"
	ConnectTime *metav1.Duration `json:"connectTime,omitempty"`
	// RouterID is the nodes' BGP identifier. By default each node derives its own.
	// +optional
	RouterID string `json:"routerID,omitempty"`
	// NodeSelectors limits the session to nodes that match any of them. Empty means all.
	// +optional
	NodeSelectors []metav1.LabelSelector `json:"nodeSelectors,omitempty"`
	// Password is the TCP MD5 password. Prefer passwordSecret.
	// +optional
	Password string `json:"password,omitempty"`
	// PasswordSecret names a Secret in this namespace whose "password" key holds the TCP MD5 password.
	// +optional
	PasswordSecret corev1.SecretReference `json:"passwordSecret,omitzero"`
	// BFDProfile names a BFDProfile, and turns BFD on.
	// +optional
	BFDProfile string `json:"bfdProfile,omitempty"`
	// EnableGracefulRestart has the router keep a node's routes while its speaker restarts.
	// +optional
	EnableGracefulRestart bool `json:"enableGracefulRestart,omitempty"`
	// TakeOver connects as soon as the session of another daemon on the node ends, as in a migration.
	// By default that session is kept free while the daemon runs, and for two minutes more.
	// +optional
	TakeOver bool `json:"takeOver,omitempty"`
	// EBGPMultiHop makes BFD multihop on an eBGP session. BGP reaches a distant router without it.
	// +optional
	EBGPMultiHop bool `json:"ebgpMultiHop,omitempty"`
	// VRF names the nodes' VRF device in which the router is reached.
	// +optional
	VRF string `json:"vrf,omitempty"`
	// DisableMP is deprecated, and has no effect.
	// +optional
	DisableMP bool `json:"disableMP,omitempty"`
	// DualStackAddressFamily carries IPv4 and IPv6 routes on this one session.
	// +optional
	DualStackAddressFamily bool `json:"dualStackAddressFamily,omitempty"`
}

// BGPPeerStatus sums up the nodes' sessions to one router.
type BGPPeerStatus struct {
	ConfigStatus `json:",inline"`

	// Nodes is the number of running speakers that peer with this router.
	// +optional
	Nodes int32 `json:"nodes"`
	// Established is how many of them have their session up.
	// +optional
	Established int32 `json:"established"`
	// Sessions lists up to 32 sessions, those that are down first.
	// +optional
	// +kubebuilder:validation:MaxItems=32
	Sessions []NodeSession `json:"sessions,omitempty"`
}

// NodeSession is one node's session to a BGPPeer.
type NodeSession struct {
	// Node is the node's name.
	Node    string `json:"node"`
	Session `json:",inline"`
}

// BFDProfile holds the timers of BFD sessions.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=lb-controller
// +kubebuilder:printcolumn:name="Receive",type=integer,JSONPath=`.spec.receiveInterval`
// +kubebuilder:printcolumn:name="Transmit",type=integer,JSONPath=`.spec.transmitInterval`
// +kubebuilder:printcolumn:name="Multiplier",type=integer,JSONPath=`.spec.detectMultiplier`
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type BFDProfile struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec holds the timers.
	// +optional
	Spec BFDProfileSpec `json:"spec,omitzero"`
	// Status says whether the profile is in use.
	// +optional
	Status ConfigStatus `json:"status,omitzero"`
}

// BFDProfileSpec holds BFD timers, in milliseconds.
type BFDProfileSpec struct {
	// ReceiveInterval is the shortest interval at which a node takes packets. 300 ms by default.
	// +optional
	// +kubebuilder:validation:Minimum=10
	// +kubebuilder:validation:Maximum=60000
	ReceiveInterval *uint32 `json:"receiveInterval,omitempty"`
	// TransmitInterval is the shortest interval at which a node sends. 300 ms by default.
	// +optional
	// +kubebuilder:validation:Minimum=10
	// +kubebuilder:validation:Maximum=60000
	TransmitInterval *uint32 `json:"transmitInterval,omitempty"`
	// DetectMultiplier is how many missed packets end the session. 3 by default.
	// +optional
	// +kubebuilder:validation:Minimum=2
	// +kubebuilder:validation:Maximum=255
	DetectMultiplier *uint32 `json:"detectMultiplier,omitempty"`
	// EchoInterval is not honoured: there is no echo function.
	// +optional
	// +kubebuilder:validation:Minimum=10
	// +kubebuilder:validation:Maximum=60000
	EchoInterval *uint32 `json:"echoInterval,omitempty"`
	// EchoMode is not honoured: sessions run in asynchronous mode only.
	// +optional
	EchoMode *bool `json:"echoMode,omitempty"`
	// PassiveMode waits for the router to send first.
	// +optional
	PassiveMode *bool `json:"passiveMode,omitempty"`
	// MinimumTTL is the lowest TTL accepted on a multihop session.
	// +optional
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=254
	MinimumTTL *uint32 `json:"minimumTtl,omitempty"`
}

// Community gives names to BGP communities.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=lb-controller
// +kubebuilder:printcolumn:name="Accepted",type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type Community struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec lists the names.
	// +optional
	Spec CommunitySpec `json:"spec,omitzero"`
	// Status says whether the names are in use.
	// +optional
	Status ConfigStatus `json:"status,omitzero"`
}

// CommunitySpec lists named communities.
type CommunitySpec struct {
	// Communities are the names, each unique across all Community objects.
	// +optional
	Communities []CommunityAlias `json:"communities,omitempty"`
}

// CommunityAlias is a name for a BGP community.
type CommunityAlias struct {
	// Name is what a BGPAdvertisement may write in place of the value.
	Name string `json:"name"`
	// Value is "a:b" or "large:a:b:c".
	Value string `json:"value"`
}
