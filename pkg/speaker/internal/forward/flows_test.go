package forward

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/testenv"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/forward/ruleset"
)

// startEarly sends on a flow that nobody serves yet, until the entry node has an entry for it.
func (r *rig) startEarly(f family, n int, port uint16) net.Conn {
	r.t.Helper()
	conn := r.client(f, n).connect(r.t, "udp", vip.at(f, port))
	_, err := exchange(conn, 1, silence/4)
	equal(r.t, "served early", err == nil, false)
	testenv.Eventually(r.t, patience, func() error {
		if len(r.entry.flows(r.t, outsider(n)[f])) == 0 {
			return fmt.Errorf("client %d has no conntrack entry", n)
		}
		return nil
	})
	return conn
}

func (r *rig) restart(i int) {
	r.agents[i].stop()
	r.start(i)
}

func TestSenderStartsBeforeTheService(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a1", 20000)
		r.apply()
		stream := r.startEarly(f, 1, 20000)
		r.apply(newService("rtp", nat, "16384-32767/udp", "a1"))
		equal(t, "the pod", askOn(t, stream).pod, "a1")
	})
}

func TestStreamFollowsThePods(t *testing.T) {
	for name, away := range map[string]bool{"running": false, "while the speaker is down": true} {
		t.Run(name, func(t *testing.T) {
			eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
				r.serve("a1 a2", 53, 54)
				s := newService("dns", mode, "spec:53/udp", "a1")
				r.apply(s)
				stream := r.client(f, 1).connect(t, "udp", vip.at(f, 53))
				change := func(edit func()) (answer, error) {
					if away {
						r.restart(0)
					}
					edit()
					r.apply()
					if len(r.services) == 0 || s.pods == "" {
						return exchange(stream, 1, silence)
					}
					return exchange(stream, 1, patience)
				}
				for _, step := range []struct {
					edit func()
					want string
				}{
					{func() {}, "a1:53"},
					{func() { s.pods = "a1? a2" }, "a2:53"},
					{func() { s.namedPorts[0].Number = 54 }, "a2:54"},
					{func() { s.pods = "" }, ":0"},
					{func() { s.pods = "a1" }, "a1:54"},
					{func() { r.remove(s) }, ":0"},
				} {
					s.namedPorts = slices.Clone(s.namedPorts) // The Forwarders keep the old ones.
					a, err := change(step.edit)
					if got := fmt.Sprint(a.pod, ":", a.port); got != step.want {
						t.Fatalf("the stream reaches %s (%v), want %s", got, err, step.want)
					}
				}
			})
		})
	}
}

// kube-proxy deletes UDP entries in the NodePort range.
func TestStreamComesBackTheSame(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a1 a2", 30000)
		r.apply(newService("rtp", nat, "16384-32767/udp", "a1 a2"))
		before := map[net.Conn]answer{}
		for n := 1; n <= 10; n++ {
			stream := client{r.outside, outsider(n).at(f, uint16(4000+n))}.connect(t, "udp", vip.at(f, 30000))
			before[stream] = askOn(t, stream)
		}
		r.entry.Run(t, "conntrack", "-F")
		for stream, want := range before {
			equal(t, "the answer", askOn(t, stream), want)
		}
	})
}

func TestTCPFinishesOnAPodThatIsNoLongerReady(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a1 a2", 80)
		s := newService("web", nat, "spec:80/tcp+udp", "a2")
		r.apply(s)
		conn := r.client(f, 1).connect(t, "tcp", vip.at(f, 80))
		s.pods = "a1 a2?"
		r.apply()
		equal(t, "the pod", askOn(t, conn).pod, "a2")
	})
}

func TestOnlyWrongFlowsAreDeleted(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a1 b1 a2", 53, 5353)
		r.outside.serve(t, 7)
		s := newService("dns", nat, "53-54/udp", "a1")
		r.apply(s, newService("sharer", nat, "spec:5353/udp", "a1"), newService("other", nat, "spec:53/udp", "a1").at(otherVIP))
		r.client(f, 1).ask(t, "udp", vip.at(f, 53))
		r.client(f, 1).ask(t, "udp", vip.at(f, 5353))
		r.client(f, 1).ask(t, "udp", otherVIP.at(f, 53))
		for port := range uint16(200) {
			r.seenAs(r.pods["a1"], f, 4000+port)
		}
		s.pods = "b1"
		r.apply()
		left := r.entry.flows(t, outsider(1)[f])
		equal(t, "entries left", len(left), 202)
		onAddress := r.entry.flows(t, vip[f])
		equal(t, "only the sharer's is left on the address", len(onAddress) == 1 && strings.Contains(onAddress[0], "dport=5353 "), true)
	})
}

func TestRestartDisturbsNothing(t *testing.T) {
	eachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.serve("a1 a2", 20000, 20001)
		s := newService("rtp", mode, "spec:5060->5080/udp 16384-32767/tcp+udp", "a2")
		s.SourceRanges = []string{"198.51.100.0/24", "2001:db8:c::/64"}
		r.apply(s)
		before := r.podsOf(f, 1, 20, 20000)
		s.pods = "a1 a2"
		r.apply()

		stream := r.client(f, 1).connect(t, "udp", vip.at(f, 20000))
		first, stop, failure := askOn(t, stream), make(chan struct{}), make(chan error, 1)
		go func() {
			defer close(failure)
			for {
				if a, err := exchange(stream, 1, patience); err != nil || a != first {
					failure <- fmt.Errorf("the stream got %v, %w; want %v", a, err, first)
					return
				}
				select {
				case <-stop:
					return
				default:
				}
			}
		}()
		for i := range r.nodes {
			r.restart(i)
		}
		r.apply()
		close(stop)
		must(t, <-failure)
		sameClients(t, "after the restart", r.podsOf(f, 1, 20, 20001), before)
		removed, err := r.agents[0].rules.Sync(r.agents[0].elements, r.agents[0].inside)
		equal(t, "elements that read back differently", fmt.Sprint(len(removed), err), "0 <nil>")
	})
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
			eachFamily(t, func(t *testing.T, r *rig, f family) {
				r.serve("a1", 20000)
				r.apply(newService("rtp", nat, "16384-32767/udp", "a1"))
				if command == "flush ruleset" {
					r.entry.RunInput(t, command+cniRules, "nft", "-f", "-")
				} else {
					r.entry.Run(t, "nft", fmt.Sprintf(command, []string{"ip", "ip6"}[f]))
				}
				stream := r.client(f, 1).connect(t, "udp", vip.at(f, 20000))
				if _, err := exchange(stream, 1, silence/4); err == nil {
					t.Fatal("the command broke nothing")
				}
				<-r.agents[0].woken
				must(t, r.agents[0].Apply())
				r.await(0, "the flow that began in the gap", func() bool {
					_, err := exchange(stream, 1, silence)
					return err == nil
				})
			})
		})
	}
}

// failing fails one transaction, before or after the kernel has it.
type failing struct {
	kernel
	after bool
}

func (k failing) Apply(change ruleset.Change) error {
	if k.after {
		_ = k.kernel.Apply(change)
	}
	return unix.ENOBUFS
}

func TestFailedTransactionIsReadBack(t *testing.T) {
	for name, after := range map[string]bool{"lost": false, "applied": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.serve("a1 a2", 20000)
			s := newService("rtp", nat, "16384-32767/udp", "a1")
			r.apply(s)
			stream := r.client(0, 1).connect(t, "udp", vip.at(0, 20000))
			askOn(t, stream)
			r.agents[0].changes, s.pods = failing{r.agents[0].rules, after}, "a2"
			r.apply()
			equal(t, "the pod", askOn(t, stream).pod, "a2")
		})
	}
}

func TestCleanup(t *testing.T) {
	eachFamily(t, func(t *testing.T, r *rig, f family) {
		r.serve("a1", 20000)
		r.outside.serve(t, 7)
		before := r.entry.Run(t, "nft", "list", "ruleset")
		r.apply(newService("rtp", nat, "16384-32767/tcp+udp", "a1"))
		r.client(f, 1).ask(t, "udp", vip.at(f, 20000))
		askOn(t, r.client(f, 1).connect(t, "tcp", vip.at(f, 20000)))
		r.seenAs(r.pods["a1"], f, 20001)
		r.seenAs(r.pods["b1"], f, 20001)
		r.agents[0].stop()
		for range 2 {
			must(t, r.entry.Do(Cleanup))
		}
		equal(t, "the ruleset", r.entry.Run(t, "nft", "list", "ruleset"), before)
		equal(t, "entries of the address", fmt.Sprint(r.entry.flows(t, vip[f])), "[]")
		equal(t, "entries of another pod", len(r.entry.flows(t, r.pods["b1"].addrs[f])), 1)
	})
}

func TestDeletingLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.apply()
	before := r.entry.Run(t, "nft", "list", "ruleset")
	s := newService("sip", direct, "spec:5060->5080/tcp+udp 16384-32767/udp", "a1 a2")
	s.SourceRanges, s.ExternalLocal, s.PortsPerPod = []string{"198.51.100.0/24"}, true, 100
	r.apply(s)
	r.remove(s)
	withoutCounters := func(s string) string { return s[strings.Index(s, "set addresses"):strings.Index(s, "table ip6")] }
	equal(t, "the table", withoutCounters(r.entry.Run(t, "nft", "list", "ruleset")), withoutCounters(before))
}
