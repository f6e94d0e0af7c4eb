package nftables

import (
	"hash/fnv"
	"slices"
	"strconv"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
)

// numbers names each pod set, and each Service, to the rules. A number is a hash of the names,
// so that the kernel's memory of clients outlives the process.
type numbers struct {
	byKey map[numberKey]ruleset.PodSet
	// owners has the Service of each number.
	owners map[ruleset.PodSet]string
}

type numberKey struct {
	service, name string
	ipv6          bool
}

// ownName is for the number of the Service itself, which also names its list of sources.
const ownName = "sources"

func newNumbers() numbers {
	return numbers{map[numberKey]ruleset.PodSet{}, map[ruleset.PodSet]string{}}
}

func keysOf(name string, s *dataplane.Service) (keys []numberKey) {
	if s == nil {
		return nil
	}
	for _, set := range s.PodSets {
		keys = append(keys, numberKey{name, set.Name, set.IPv6})
	}
	return append(keys, numberKey{service: name, name: ownName})
}

// assign numbers a Service's sets, and frees those that its last version alone had. Either may be nil.
func (n numbers) assign(name string, old, next *dataplane.Service) {
	wanted := map[numberKey]bool{}
	for _, key := range keysOf(name, next) {
		wanted[key] = true
		for seed := hash(name + "/" + key.name + strconv.FormatBool(key.ipv6)); n.byKey[key] == 0; seed = mix(seed + 1) {
			if number := ruleset.PodSet(seed) & ruleset.NumberMask; number != 0 && n.owners[number] == "" {
				n.byKey[key], n.owners[number] = number, name
			}
		}
	}
	for _, key := range slices.DeleteFunc(keysOf(name, old), func(key numberKey) bool { return wanted[key] }) {
		delete(n.owners, n.byKey[key])
		delete(n.byKey, key)
	}
}

func (n numbers) service(name string) ruleset.PodSet {
	return n.byKey[numberKey{service: name, name: ownName}]
}

// numberOf gives a set's number with its flags.
func (t *tables) numberOf(service string, set *dataplane.PodSet) ruleset.PodSet {
	flag := func(flag ruleset.PodSet, isSet bool) ruleset.PodSet {
		if isSet {
			return flag
		}
		return 0
	}
	return t.numbers.byKey[numberKey{service, set.Name, set.IPv6}] | flag(ruleset.Direct, set.Direct && t.Cluster.Programs) | flag(ruleset.Ranged, set.Ranged) |
		flag(ruleset.Sliced, set.Slice) | flag(ruleset.Affinity(set.Affinity), set.Affinity > 0)
}

func hash(s string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(s))
	return mix(h.Sum64())
}

// mix is the finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
