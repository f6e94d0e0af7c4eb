package forward

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/testenv"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/forward/ruleset"
)

// podsOf asks from the clients first to last, each on a new flow.
func (r *rig) podsOf(f family, first, last int, port uint16) map[int]string {
	r.t.Helper()
	pods := map[int]string{}
	for n := first; n <= last; n++ {
		pods[n] = r.client(f, n).ask(r.t, "udp", vip.at(f, port)).pod
	}
	return pods
}

func count(pods map[int]string, name string) (n int) {
	for _, pod := range pods {
		if pod == name {
			n++
		}
	}
	return n
}

func sameClients(t *testing.T, when string, got, want map[int]string) {
	t.Helper()
	equal(t, "the clients' pods "+when, fmt.Sprint(got), fmt.Sprint(want))
}

func (r *rig) forgetClients() {
	r.entry.Run(r.t, "nft", "flush map ip lb-controller clients; flush map ip6 lb-controller clients")
}

func TestOneClientOnePod(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2 a3", 21, 30000, 30001, 30002)
		r.apply(newService("ftp", mode, "spec:21/tcp 30000-30999/tcp+udp", "a1 a2 a3"))
		pods := r.podsOf(f, 1, 30, 30000)
		for _, pod := range []string{"a1", "a2", "a3"} {
			equal(t, pod+" has clients", count(pods, pod) > 0, true)
		}
		for n, pod := range pods {
			r.client(f, n).reaches(t, "tcp", vip.at(f, 21), pod, 21)
		}
		r.enterAt(1)
		sameClients(t, "through another node", r.podsOf(f, 1, 30, 30001), pods)
	})
}

func TestScaleUpAndDrain(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2 a3", 30000, 30001, 30002, 30003, 30004)
		s := newService("sip", mode, "30000-30999/udp", "a1")
		r.apply(s)
		early := r.podsOf(f, 1, 10, 30000)
		s.pods = "a1 a2"
		r.apply()
		sameClients(t, "after a second pod came", r.podsOf(f, 1, 10, 30001), early)
		r.forgetClients()
		before := r.podsOf(f, 1, 90, 30002)

		s.pods = "a1 a2 a3"
		r.apply()
		r.entry.Run(t, "conntrack", "-F")
		sameClients(t, "after a third pod came", r.podsOf(f, 1, 90, 30000), before)

		s.pods = "a1- a2 a3"
		r.apply()
		sameClients(t, "while a1 drains", r.podsOf(f, 1, 90, 30001), before)
		equal(t, "new clients of the draining pod", count(r.podsOf(f, 100, 130, 30001), "a1"), 0)

		s.pods = "a2 a3"
		r.apply()
		after := r.podsOf(f, 1, 90, 30003)
		for n, pod := range before {
			if after[n] == "a1" || pod == "a2" && after[n] != pod {
				t.Errorf("client %d went from %s to %s when a1 had gone", n, pod, after[n])
			}
		}
		s.pods = "a1 a2 a3"
		r.apply()
		sameClients(t, "after a1's address came back", r.podsOf(f, 1, 90, 30004), after)
	})
}

func TestOnlyDrainingPodsStillServe(t *testing.T) {
	r := newRig(t)
	r.serve("a1 a2", 53)
	r.apply(newService("dns", nat, "spec:53/tcp+udp", "a1- a2?"))
	equal(t, "clients of a1", count(r.podsOf(0, 1, 10, 53), "a1"), 10)
}

func TestALongFlowKeepsItsClientInMemory(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a2", 30000)
		r.apply(newService("sip", nat, "30000-30999/tcp+udp", "a2"))
		for _, protocol := range []string{"udp", "tcp"} {
			conn := r.client(f, 5).connect(t, protocol, vip.at(f, 30000))
			askOn(t, conn)
			r.forgetClients()
			testenv.Eventually(t, patience, func() error {
				askOn(t, conn)
				if memory := r.entry.Run(t, "nft", "list", "map", []string{"ip", "ip6"}[f], "lb-controller", "clients"); !strings.Contains(memory, outsider(5)[f].String()) {
					return fmt.Errorf("%s traffic did not refresh the memory:\n%s", protocol, memory)
				}
				return nil
			})
		}
	})
}

func TestTheHashServesWhenMemoryIsFull(t *testing.T) {
	r := newRig(t)
	r.serve("a1 a2", 30000, 30001)
	r.apply(newService("sip", nat, "30000-30999/udp", "a1 a2"))
	// Filling the real size would take seconds.
	r.entry.RunInput(t, `add map ip lb-controller clients { type classid . ipv4_addr : ipv4_addr; size 4; flags dynamic,timeout; }`, "nft", "-f", "-")
	sameClients(t, "on another port", r.podsOf(0, 1, 30, 30001), r.podsOf(0, 1, 30, 30000))
	equal(t, "clients remembered", strings.Count(r.entry.Run(t, "nft", "list", "map", "ip", "lb-controller", "clients"), "expires"), 4)
}

func TestSessionAffinity(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a1 a2 a3", 53)
		s := newService("dns", nat, "spec:53/tcp+udp", "a1 a2 a3")
		for seconds, want := range map[int32]int{0: 3, 10800: 1} {
			s.AffinitySeconds = seconds
			r.apply(s)
			pods := map[string]bool{}
			for range 60 {
				pods[r.client(f, 1).ask(t, "tcp", vip.at(f, 53)).pod] = true
			}
			equal(t, fmt.Sprintf("pods that one client met with an affinity of %d s", seconds), len(pods), want)
		}
	})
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
		expected += ruleset.HashBuckets / float64(len(pods))
	})
	if ratio := moved / expected; ratio < 0.85 || ratio > 1.15 {
		t.Errorf("%.2f times 1/n of the buckets moved", ratio)
	}
}
