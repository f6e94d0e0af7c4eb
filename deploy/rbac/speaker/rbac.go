// Package speaker holds the markers from which the speaker's roles are generated.
// "own" stands for the namespace of the install.
//
// Where traffic goes:
// +kubebuilder:rbac:groups="",resources=nodes;pods,verbs=list;watch
// +kubebuilder:rbac:groups=networking.k8s.io,resources=servicecidrs,verbs=list;watch
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=list;watch
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=loadbalancers,verbs=get;list;watch
//
// What is inside the cluster. Services are listed only where there is no ServiceCIDR API, but for default/kubernetes:
// +kubebuilder:rbac:groups="",resources=services,verbs=list;watch
// +kubebuilder:rbac:groups=crd.projectcalico.org;projectcalico.org,resources=ippools;blockaffinities,verbs=list;watch
// +kubebuilder:rbac:groups=cilium.io,resources=ciliumnodes,verbs=list;watch
//
// The configuration that the controller accepted, and the gossip key:
// +kubebuilder:rbac:namespace=own,groups="",resources=secrets,verbs=list;watch
//
// Its report and its Lease. The chart's admission policy narrows the writes to the node's own:
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=speakers,verbs=get;list;watch;create;update
// +kubebuilder:rbac:namespace=own,groups=coordination.k8s.io,resources=leases,verbs=get;create;update
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=addressprobes,verbs=list;watch
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=addressprobes/status,verbs=update
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=traces,verbs=list;watch;delete
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=traces/status,verbs=update
package speaker
