package capabilities

// The reasons for a Reject.
const (
	// ReasonInvalidAnnotation is for settings that cannot work together.
	ReasonInvalidAnnotation = "InvalidAnnotation"
	// ReasonProtocolNotSupported is for a protocol, or the whole address, that the provider cannot carry.
	ReasonProtocolNotSupported = "ProtocolNotSupported"
	// ReasonMixedProtocolNotSupported is for protocols that it cannot carry together.
	ReasonMixedProtocolNotSupported = "MixedProtocolNotSupported"
	// ReasonTooManyListeners is for more ports than all the parts together can hold.
	ReasonTooManyListeners = "TooManyListeners"
	// ReasonSplitNotAllowed is for a plan with several addresses that the Service has not agreed to.
	ReasonSplitNotAllowed = "SplitNotAllowed"
	// ReasonDuplicateTargetPort is for two ports with one targetPort, where they cannot be told apart.
	ReasonDuplicateTargetPort = "DuplicateTargetPort"
	// ReasonSourceRangesNotSupported is for source ranges that the provider cannot enforce.
	ReasonSourceRangesNotSupported = "SourceRangesNotSupported"
	// ReasonPortReserved is for a port that the provider keeps for itself.
	ReasonPortReserved = "PortReserved"
	// ReasonIPFamilyNotSupported is for IP families that the provider cannot serve.
	ReasonIPFamilyNotSupported = "IPFamilyNotSupported"
	// ReasonAffinityNotSupported is for session affinity that the provider cannot keep.
	ReasonAffinityNotSupported = "AffinityNotSupported"
	// ReasonTLSNotSupported is for a cloud's annotation that asks for TLS termination.
	ReasonTLSNotSupported = "TLSNotSupported"
	// ReasonFeatureNotSupported is for any other setting that the provider lacks.
	ReasonFeatureNotSupported = "FeatureNotSupported"
)

// refusal is a Reject before it is worded. Most are never worded, because they
// only rule a profile out as an alternative.
type refusal struct {
	reason string
	// words gives a sentence for the cause, and the cure. Neither has its full stop.
	words func() (cause, cure string)
}
