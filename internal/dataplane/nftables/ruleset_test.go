package nftables

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func TestRulesetIsListable(t *testing.T) {
	r := driver.NewRig(t)
	s := newService("sip", direct, "spec:5060->5080/tcp+udp 16384-32767/udp 100-101->200-201/tcp", "a1 a2")
	s.SourceRanges, s.ExternalLocal = prefixes("198.51.100.0/24", "2001:db8:c::/64"), true
	r.Apply(s)
	r.Serve("a1", 20000)
	r.Client(0, 1).Ask(t, "udp", vip.At(0, 20000))
	listing := r.Entry.Run(t, "nft", "list", "ruleset")
	if !strings.Contains(listing, " . 16384-32767") || strings.Contains(listing, "Error") {
		t.Errorf("nft list ruleset gave:\n%s", listing)
	}
	r.Entry.Run(t, "nft", "--json", "list", "ruleset")
}

func TestWidthCostsNothing(t *testing.T) {
	r := driver.NewRig(t)
	size := func(listeners string) int {
		r.Apply(newService("s", nat, listeners, "a1 a2"))
		listing := r.Entry.Run(t, "nft", "list", "table", "ip", "lb-controller")
		return strings.Count(listing, "\n") + strings.Count(listing, ",")
	}
	equal(t, "the ruleset's size for 50,000 ports", size("10000-59999/udp"), size("10000-10009/udp"))
}

func TestDeletingLeavesNothing(t *testing.T) {
	r := driver.NewRig(t)
	r.Apply()
	before := r.Entry.Run(t, "nft", "list", "ruleset")
	s := newService("sip", direct, "spec:5060->5080/tcp+udp 16384-32767/udp", "a1 a2")
	s.SourceRanges, s.ExternalLocal, s.PortsPerPod = prefixes("198.51.100.0/24"), true, 100
	r.Apply(s)
	r.Remove(s)
	withoutCounters := func(s string) string { return s[strings.Index(s, "\tset "):strings.Index(s, "table ip6")] }
	equal(t, "the table", withoutCounters(r.Entry.Run(t, "nft", "list", "ruleset")), withoutCounters(before))
}

func TestOnlyNeededHooksAreThere(t *testing.T) {
	r := driver.NewRig(t)
	hooks := func() int {
		return strings.Count(r.Entry.Run(t, "nft", "list", "table", "ip", "lb-controller"), "type filter hook")
	}
	s := newService("sip", nat, "5060/udp", "a1")
	r.Apply(s)
	equal(t, "the filter hooks", hooks(), 2)
	s.SourceRanges = prefixes("198.51.100.0/24")
	r.Apply(s)
	equal(t, "the filter hooks with source ranges", hooks(), 3)
	r.Restart(0)
	r.Apply(s)
	equal(t, "the filter hooks after a restart", hooks(), 3)
}

func TestTamperingIsUndone(t *testing.T) {
	for _, command := range []string{
		"flush ruleset",
		"flush table %s lb-controller",
		"flush map %s lb-controller listener-spans",
		"add table %s lb-controller { flags dormant; }",
		"delete table %[1]s lb-controller; add table %[1]s lb-controller; add set %[1]s lb-controller members { type mark; }",
		"add chain %[1]s lb-controller old { type filter hook forward priority 0; policy drop; }; flush map %[1]s lb-controller defaults",
	} {
		t.Run(strings.Fields(command)[0]+" "+strings.Fields(command)[1], func(t *testing.T) {
			driver.EachFamily(t, func(t *testing.T, r *rig, f family) {
				r.Serve("a1", 20000)
				r.Apply(newService("rtp", nat, "16384-32767/udp", "a1"))
				if command == "flush ruleset" {
					r.Entry.RunInput(t, command+dataplanetest.CNIRules, "nft", "-f", "-")
				} else {
					r.Entry.Run(t, "nft", fmt.Sprintf(command, []string{"ip", "ip6"}[f]))
				}
				stream := r.Client(f, 1).Connect(t, "udp", vip.At(f, 20000))
				if _, err := exchange(stream, 1, silence/4); err == nil {
					t.Fatal("the command broke nothing")
				}
				<-r.Agents[0].Woken
				must(t, r.Agents[0].Apply())
				r.Await(0, "the flow that began in the gap", func() bool {
					_, err := exchange(stream, 1, silence)
					return err == nil
				})
			})
		})
	}
}

func TestTamperingIsStillHeardAfterALargeChange(t *testing.T) {
	r := driver.NewRig(t)
	r.Serve("a1", 20000)
	r.Apply()
	r.Apply(newService("rtp", nat, "10000-11000->20000-21000/udp", "a1"))
	equal(t, "the change was taken for another program's", backendOf(r.Agents[0]).tampered.Load(), false)
	r.Entry.Run(t, "nft", "flush map ip lb-controller defaults")
	r.Await(0, "the repair", func() bool {
		_, err := r.Client(0, 1).Try("udp", vip.At(0, 10000), silence)
		return err == nil
	})
}

func TestFailedTransactionIsReadBack(t *testing.T) {
	for name, after := range map[string]bool{"lost": false, "applied": true} {
		t.Run(name, func(t *testing.T) {
			r := driver.NewRig(t)
			r.Serve("a1 a2", 20000)
			s := newService("rtp", nat, "16384-32767/udp", "a1")
			r.Apply(s)
			stream := r.Client(0, 1).Connect(t, "udp", vip.At(0, 20000))
			askOn(t, stream)
			b := backendOf(r.Agents[0])
			b.commit = func(change ruleset.Change) error {
				if after {
					must(t, b.rules.Apply(change))
				}
				return unix.ENOBUFS
			}
			s.Pods = "a2"
			r.Apply()
			equal(t, "the pod", askOn(t, stream).Pod, "a2")
		})
	}
}

func TestBlocksCoverARangeExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		edge := rapid.OneOf(rapid.Uint16Min(1), rapid.SampledFrom([]uint16{1, 16384, 32767, 65535}))
		a, b := edge.Draw(t, "a"), edge.Draw(t, "b")
		want := ports.Range{First: min(a, b), Last: max(a, b)}
		next, blocks := int(want.First), 0
		for _, e := range ruleset.Listener(vip[1], ports.Span{Protocol: ports.UDP, Range: want}, ruleset.Blocks, 1) {
			if addr, m, ok := e.AsListener(); ok {
				if addr != vip[1] || m.Protocol != ports.UDP || int(m.First) != next {
					t.Fatalf("%v has the block %v after port %d", want, m, next-1)
				}
				next, blocks = int(m.Last)+1, blocks+1
			}
		}
		if next != int(want.Last)+1 || blocks != cluster.CountBlocks(want) {
			t.Fatalf("%v has %d blocks, up to port %d", want, blocks, next-1)
		}
	})
}

// The programs may be off their hook for a moment, and any pod but the connection's own would reset it.
func TestADirectConnectionIsNotTakenUpMidway(t *testing.T) {
	driver.EachFamily(t, func(t *testing.T, r *rig, f family) {
		r.Serve("a1", 80)
		r.Apply(newService("web", direct, "spec:80/tcp", "a1"))
		conn := r.Client(f, 1).Connect(t, "tcp", vip.At(f, 80))
		askOn(t, conn)
		a := r.Agents[0]
		withPrograms := *a.State.Cluster
		withPrograms.Programs = true
		must(t, a.Backend.Apply(dataplane.Change{Cluster: &withPrograms}))
		must(t, a.Apply())
		if got, err := exchange(conn, 1, silence); !os.IsTimeout(err) {
			t.Errorf("the connection got %v, %v; want silence", got, err)
		}
		r.Client(f, 2).Reaches(t, "tcp", vip.At(f, 80), "a1", 80)
	})
}
