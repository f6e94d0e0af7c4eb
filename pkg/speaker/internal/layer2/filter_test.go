package layer2

import (
	"math/rand/v2"
	"net/netip"
	"testing"

	"golang.org/x/net/bpf"
)

func TestSievePassesEveryOwnAnnouncementAndNoNeighbouringOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for first, filter := range map[string]func(*sieve) []bpf.Instruction{"198.18.0.1": (*sieve).arpFilter, "2001:db8::ff00": (*sieve).ndpFilter} {
		for _, oneIn := range []int{1, 2, 20, 500, 1 << 30} {
			var s sieve
			own := map[netip.Addr]bool{}
			for ip := netip.MustParseAddr(first); len(own) < 1024; ip = ip.Next() {
				if own[ip] = random.IntN(oneIn) == 0; own[ip] {
					s.add(ip)
				}
			}
			machine, err := bpf.NewVM(append(filter(&s), bpf.RetConstant{Val: maxPacket}))
			if err != nil {
				t.Fatal(err)
			}
			for ip, want := range own {
				if taken, err := machine.Run(announcement(ip, MAC{2, 0, 0, 0, 0, 1}, false).payload); err != nil || (taken > 0) != want {
					t.Fatalf("with one address in %d, %s gave %d, %v; want it taken: %t", oneIn, ip, taken, err, want)
				}
			}
		}
	}
}
