package ruleset

import "time"

// Group names a set of pods that share listeners. While the rules work on a packet they keep its
// Group in the packet's priority field, because a map's result cannot be the next map's key
// without making the ruleset unlistable. The top bits are flags, and 0 is no group.
type Group uint32

// The flags of a Group.
const (
	// Direct groups are served statelessly to clients outside the cluster.
	Direct Group = 1 << 31
	// Ranged groups send a member that calls its own Service to itself.
	Ranged Group = 1 << 30
	// Sliced groups are one pod's share of a range.
	Sliced Group = 1 << 29

	memoryShift       = 27
	memoryMask  Group = 3 << memoryShift

	// NumberMask covers the bits that are not flags.
	NumberMask Group = 1<<memoryShift - 1
)

// memories are the times for which a silent client can be remembered. A rule's timeout is a constant.
var memories = [...]time.Duration{30 * time.Minute, 3 * time.Hour, 24 * time.Hour}

// Remembering gives the flag of a group that hashes clients and remembers them for at least d.
func Remembering(d time.Duration) Group {
	class := 0
	for class < len(memories)-1 && memories[class] < d {
		class++
	}
	return Group(class+1) << memoryShift
}

// Hashed reports whether the group picks by the client's address, rather than at random.
func (g Group) Hashed() bool { return g&memoryMask != 0 }

// HashBuckets is the number of buckets into which clients are hashed. Changing it, or the seed,
// moves clients during an upgrade.
const HashBuckets = 256

const hashSeed = 0x6c622d63

// Dice is a run of buckets of which the rules pick one at random.
type Dice struct{ First, Sides uint32 }

var dice = [...]Dice{{1000, 12}, {2000, 120}, {3000, 2400}}

// DiceFor gives the fewest buckets that spread new flows evenly, to within a tenth, over that many pods.
func DiceFor(pods int) Dice {
	for _, d := range dice {
		if int(d.Sides)%pods == 0 || pods*10 <= int(d.Sides) {
			return d
		}
	}
	return dice[len(dice)-1]
}
