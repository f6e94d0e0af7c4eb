package ports

// Listener is a run of outside ports, and where they lead.
type Listener struct {
	Span
	// Target is the pod's port for First. It is 0 while TargetName is unresolved.
	Target uint16
	// TargetName is a named targetPort.
	TargetName string
	// InSpec marks a spec.ports entry, and Name is then its name.
	InSpec bool
	Name   string
	// Auto means that the outside ports are yet to be picked. Span then holds the
	// ports that the "auto" entry names.
	Auto bool
	// NodePort is where a remapping cloud delivers First, or 0.
	NodePort uint16
	// PerPod, when set, gives slice i of so many ports to StatefulSet ordinal i.
	PerPod uint16
	// SameTarget leads every slice to the same pod ports, from Target on.
	SameTarget bool
}
