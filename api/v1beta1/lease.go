package v1beta1

// SpeakerLeasePrefix and a node's name make the name of its speaker's Lease.
const SpeakerLeasePrefix = "speaker-"
