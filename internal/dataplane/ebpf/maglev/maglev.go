// Package maglev fills the lookup tables of Google's Maglev (Eisenbud and others, NSDI 2016). Each
// pod gets an equal share of the slots, and the table depends on the pods alone, so every node has the same.
package maglev

import (
	"hash/fnv"
	"net/netip"
)

// slotsPerPod keeps the shares within a fourteenth of fair, since they differ by one slot at most.
const slotsPerPod = 14

// sizes are primes. They are far apart because a change of size moves nearly every slot.
var sizes = []int{59, 503, 4093, 32749, 131071}

// Size gives the number of slots for a number of pods.
func Size(pods int) int {
	if pods <= 1 {
		return pods
	}
	for _, size := range sizes {
		if size >= pods*slotsPerPod {
			return size
		}
	}
	return sizes[len(sizes)-1]
}

// Table gives each slot's pod, as an index into pods, which must be sorted and at most 65,536.
func Table(pods []netip.Addr) []uint16 {
	size := Size(len(pods))
	table := make([]uint16, size)
	if size <= 1 {
		return table
	}
	type walk struct{ at, step int }
	walks := make([]walk, len(pods))
	for i, pod := range pods {
		h := hash(pod)
		walks[i] = walk{at: int(h >> 32 % uint64(size)), step: int(uint64(uint32(h))%uint64(size-1)) + 1}
	}
	taken := make([]bool, size)
	for turn := range size {
		i := turn % len(pods)
		w := &walks[i]
		for taken[w.at] {
			if w.at += w.step; w.at >= size {
				w.at -= size
			}
		}
		table[w.at], taken[w.at] = uint16(i), true
	}
	return table
}

// hash is FNV with SplitMix64's finalizer, since pods' addresses differ in few bits.
func hash(pod netip.Addr) uint64 {
	h := fnv.New64a()
	h.Write(pod.AsSlice())
	x := h.Sum64()
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
