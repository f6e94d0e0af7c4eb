package nftables

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func forgetClients(t *testing.T, r *rig) {
	r.Entry.Run(t, "nft", "flush map ip lb-controller clients; flush map ip6 lb-controller clients")
}

func TestALongFlowKeepsItsClientInMemory(t *testing.T) {
	driver.EachFamily(t, func(t *testing.T, r *rig, f family) {
		r.Serve("a2", 30000)
		r.Apply(newService("sip", nat, "30000-30999/tcp+udp", "a2"))
		for _, protocol := range []string{"udp", "tcp"} {
			conn := r.Client(f, 5).Connect(t, protocol, vip.At(f, 30000))
			askOn(t, conn)
			forgetClients(t, r)
			testenv.Eventually(t, patience, func() error {
				askOn(t, conn)
				if memory := r.Entry.Run(t, "nft", "list", "map", []string{"ip", "ip6"}[f], "lb-controller", "clients"); !strings.Contains(memory, outsider(5)[f].String()) {
					return fmt.Errorf("%s traffic did not refresh the memory:\n%s", protocol, memory)
				}
				return nil
			})
		}
	})
}

func TestTheHashServesWhenMemoryIsFull(t *testing.T) {
	r := driver.NewRig(t)
	r.Serve("a1 a2", 30000, 30001)
	r.Apply(newService("sip", nat, "30000-30999/udp", "a1 a2"))
	// Filling the real size would take seconds.
	r.Entry.RunInput(t, `add map ip lb-controller clients { type classid . ipv4_addr : ipv4_addr; size 4; flags dynamic,timeout; }`, "nft", "-f", "-")
	dataplanetest.SameClients(t, "on another port", r.PodsOf(0, 1, 30, 30001), r.PodsOf(0, 1, 30, 30000))
	equal(t, "clients remembered", strings.Count(r.Entry.Run(t, "nft", "list", "map", "ip", "lb-controller", "clients"), "expires"), 4)
}

func TestANewPodTakesOnlyItsShare(t *testing.T) {
	var moved, expected float64
	rapid.Check(t, func(t *rapid.T) {
		var pods []netip.Addr
		for _, n := range rapid.SliceOfNDistinct(rapid.Uint16(), 2, 20, rapid.ID).Draw(t, "pods") {
			pods = append(pods, netip.AddrFrom4([4]byte{10, 244, byte(n >> 8), byte(n)}))
		}
		added := len(pods) - 1
		before := rendezvous(pods[:added])
		for bucket, owner := range rendezvous(pods) {
			if owner == added {
				moved++
			} else if owner != before[bucket] {
				t.Fatalf("bucket %d moved between two old pods", bucket)
			}
		}
		expected += dataplane.HashBuckets / float64(len(pods))
	})
	if ratio := moved / expected; ratio < 0.85 || ratio > 1.15 {
		t.Errorf("%.2f times 1/n of the buckets moved", ratio)
	}
}
