package maglev

import (
	"math"
	"math/big"
	"net/netip"
	"testing"
)

func pods(n int) (out []netip.Addr) {
	for addr := netip.MustParseAddr("10.244.0.1"); len(out) < n; addr = addr.Next() {
		out = append(out, addr)
	}
	return out
}

func TestSizesArePrime(t *testing.T) {
	for _, size := range sizes {
		if !big.NewInt(int64(size)).ProbablyPrime(0) {
			t.Errorf("%d is not prime, so a pod's walk may miss the free slots", size)
		}
	}
}

func TestEveryPodGetsItsShare(t *testing.T) {
	for _, n := range []int{1, 2, 3, 4, 5, 35, 36, 292, 293, 1000, 2339, 2340, 5000} {
		table, counts := Table(pods(n)), make([]int, n)
		for _, pod := range table {
			counts[pod]++
		}
		for pod, count := range counts {
			if share := float64(count*n) / float64(len(table)); math.Abs(share-1) > 1.0/14 {
				t.Fatalf("pod %d of %d has %.2f of a fair share", pod, n, share)
			}
		}
	}
}

func TestANewPodMovesFewSlots(t *testing.T) {
	for _, n := range []int{2, 5, 11, 50, 1000} {
		before, after, moved := Table(pods(n)), Table(pods(n+1)), 0
		for slot := range before {
			if after[slot] != before[slot] && int(after[slot]) != n {
				moved++
			}
		}
		if moved*100 > 8*len(before) {
			t.Errorf("pod %d moved %d of %d slots between the others", n+1, moved, len(before))
		}
	}
}
