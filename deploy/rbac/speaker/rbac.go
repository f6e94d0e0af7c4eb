// Package speaker holds the markers from which the speaker's roles are generated.
// "own" stands for the namespace of the install.
//
// Where traffic goes:
// +kubebuilder:rbac:groups="",resources=nodes;pods,verbs=list;watch
// +kubebuilder:rbac:groups=networking.k8s.io,resources=servicecidrs,verbs=list;watch
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,verbs=list;watch
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=loadbalancers,verbs=get;list;watch
//
// Configuration. MetalLB's namespace may not exist, so it cannot hold a Role:
// +kubebuilder:rbac:groups=metallb.io,resources=ipaddresspools;l2advertisements;bgpadvertisements;bgppeers;bfdprofiles;communities,verbs=list;watch
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=ipaddresspools;l2advertisements;bgpadvertisements;bgppeers;bfdprofiles;communities,verbs=list;watch
//
// BGP passwords, and the gossip key:
// +kubebuilder:rbac:namespace=own,groups="",resources=secrets,verbs=list;watch
//
// Its report and its Lease. The chart's admission policy narrows the writes to the node's own:
// +kubebuilder:rbac:namespace=own,groups=lb-controller.dev,resources=speakers,verbs=get;list;watch;create;update
// +kubebuilder:rbac:namespace=own,groups=coordination.k8s.io,resources=leases,verbs=get;create;update
package speaker
