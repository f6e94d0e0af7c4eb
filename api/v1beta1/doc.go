// Package v1beta1 holds the objects of the lb-controller.dev API group, and the
// names that lb-controller reads and writes on Services.
//
// Administrators write IPAddressPool, L2Advertisement, BGPAdvertisement, BGPPeer,
// BFDProfile and Community, which have MetalLB's field names and meanings.
// The controller writes LoadBalancer and AddressProbe, and each node writes its own Speaker.
// The commands ask nodes through Traces. All of them live in the controller's namespace.
//
// +kubebuilder:object:generate=true
// +groupName=lb-controller.dev
package v1beta1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the group and version of every object in this package.
var GroupVersion = schema.GroupVersion{Group: "lb-controller.dev", Version: "v1beta1"}

// AddToScheme registers this package's objects.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&IPAddressPool{}, &IPAddressPoolList{},
		&L2Advertisement{}, &L2AdvertisementList{},
		&BGPAdvertisement{}, &BGPAdvertisementList{},
		&BGPPeer{}, &BGPPeerList{},
		&BFDProfile{}, &BFDProfileList{},
		&Community{}, &CommunityList{},
		&LoadBalancer{}, &LoadBalancerList{},
		&Speaker{}, &SpeakerList{},
		&AddressProbe{}, &AddressProbeList{},
		&Trace{}, &TraceList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// ConfigStatus says whether a configuration object is in use.
type ConfigStatus struct {
	// Conditions holds Accepted and, when part of the object is not honoured, Degraded.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
