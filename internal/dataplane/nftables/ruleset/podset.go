package ruleset

import (
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane"
)

// PodSet numbers the pods behind some listeners. While the rules work on a packet they keep that number
// in the packet's priority field, because a map's result cannot be the next map's key
// without making the ruleset unlistable. The top bits are flags, and 0 is no set.
type PodSet uint32

// The flags of a PodSet.
const (
	// Direct sets have their source rewritten by a program on the uplink, which also takes their outside clients.
	Direct PodSet = 1 << 31
	// Ranged sets send a member that calls its own Service to itself.
	Ranged PodSet = 1 << 30
	// Sliced sets are one pod's share of a range.
	Sliced PodSet = 1 << 29

	affinityShift        = 27
	affinityMask  PodSet = 3 << affinityShift

	// NumberMask covers the bits that are not flags.
	NumberMask PodSet = 1<<affinityShift - 1
)

// affinities are the times for which a silent client can be remembered. A rule's timeout is a constant.
var affinities = [...]time.Duration{30 * time.Minute, 3 * time.Hour, 24 * time.Hour}

// Affinity gives the flag of a set that hashes clients and remembers them for at least d.
func Affinity(d time.Duration) PodSet {
	class, _ := slices.BinarySearch(affinities[:len(affinities)-1], d)
	return PodSet(class+1) << affinityShift
}

// hashSeed must stay, or an upgrade moves clients.
const hashSeed = 0x6c622d63

// FirstRandomBucket numbers the first of that many buckets. The rules try each count in turn, and find
// only the one whose buckets a set has.
func FirstRandomBucket(count int) int {
	return 1000 * (1 + slices.Index(dataplane.RandomBucketCounts[:], count))
}
