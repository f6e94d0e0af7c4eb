package v1beta1

// LoadBalancerClass is the spec.loadBalancerClass that lb-controller serves by default.
const LoadBalancerClass = "lb-controller.dev/lb"

// Annotations on a Service.
const (
	// AnnotationPorts lists listeners beyond spec.ports, such as "16384-32767/udp".
	AnnotationPorts = "lb-controller.dev/ports"
	// AnnotationPool names the pool to allocate from.
	AnnotationPool = "lb-controller.dev/pool"
	// AnnotationAddresses asks for addresses: a comma-separated list, at most one per family, or with address-per-pod one per pod and family.
	AnnotationAddresses = "lb-controller.dev/addresses"
	// AnnotationSharingKey lets Services with the same key share an address.
	AnnotationSharingKey = "lb-controller.dev/sharing-key"
	// AnnotationForwarding is "nat", "direct" or "proxy".
	AnnotationForwarding = "lb-controller.dev/forwarding"
	// AnnotationPortsPerPod gives slice i of each range to StatefulSet ordinal i: one size, or several such as "1000/udp, 1/tcp".
	AnnotationPortsPerPod = "lb-controller.dev/ports-per-pod"
	// AnnotationAddressPerPod gives each StatefulSet ordinal an address of its own: "true", or a number of pods.
	AnnotationAddressPerPod = "lb-controller.dev/address-per-pod"
	// AnnotationAffinity is "client" to keep each client on one pod, or "flow" to pick one for each connection.
	AnnotationAffinity = "lb-controller.dev/affinity"
	// AnnotationEgress, when "true", sends all that the pods send out of the cluster from the Service's address. "only" also closes its ports.
	AnnotationEgress = "lb-controller.dev/egress"
	// AnnotationECMP, when "true", announces a ranged Service from every eligible node.
	AnnotationECMP = "lb-controller.dev/ecmp"
	// AnnotationAllowSplit, when "true", lets a split yield more than one address.
	AnnotationAllowSplit = "lb-controller.dev/allow-split"
	// AnnotationInternal, when "true", asks for the cloud's internal load balancer.
	AnnotationInternal = "lb-controller.dev/internal"
	// AnnotationAssignedPorts is output: what each "auto" entry became.
	AnnotationAssignedPorts = "lb-controller.dev/assigned-ports"
	// AnnotationPodAddresses is output, on node addresses: those of each pod's own node.
	AnnotationPodAddresses = "lb-controller.dev/pod-addresses"
)

// Condition types on a Service.
const (
	// ConditionAccepted is true when the provider can carry the Service.
	ConditionAccepted = "Accepted"
	// ConditionAllocated is true when the Service holds its addresses and ports.
	ConditionAllocated = "Allocated"
	// ConditionProgrammed is true when nodes, or the cloud, carry its listeners.
	ConditionProgrammed = "Programmed"
	// ConditionAnnounced is true when a node answers for it, or a peer has its route.
	ConditionAnnounced = "Announced"
	// ConditionReady is true when the four above are.
	ConditionReady = "Ready"
	// ConditionDegraded is present, and true, while something needs attention
	// that does not stop the object from working.
	ConditionDegraded = "Degraded"
)
