package dataplanetest

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// startEarly sends on a flow that nobody serves yet, until the entry node has an entry for it.
func (r *Rig) startEarly(f Family, n int, port uint16) net.Conn {
	r.t.Helper()
	conn := r.Client(f, n).Connect(r.t, "udp", VIP.At(f, port))
	_, err := Exchange(conn, 1, Silence/4)
	Equal(r.t, "served early", err == nil, false)
	testenv.Eventually(r.t, Patience, func() error {
		if len(r.Entry.Flows(r.t, Outsider(n)[f])) == 0 {
			return fmt.Errorf("client %d has no conntrack entry", n)
		}
		return nil
	})
	return conn
}

func (b behaviour) SenderStartsBeforeTheService(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a1", 20000)
		r.Apply()
		stream := r.startEarly(f, 1, 20000)
		r.Apply(NewService("rtp", nat, "16384-32767/udp", "a1"))
		Equal(t, "the pod", AskOn(t, stream).Pod, "a1")
	})
}

func (b behaviour) StreamFollowsThePods(t *testing.T) {
	for name, away := range map[string]bool{"running": false, "while the speaker is down": true} {
		t.Run(name, func(t *testing.T) {
			b.driver.EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
				r.Serve("a1 a2", 53, 54)
				s := NewService("dns", mode, "spec:53/udp", "a1")
				r.Apply(s)
				stream := r.Client(f, 1).Connect(t, "udp", VIP.At(f, 53))
				change := func(edit func()) (Answer, error) {
					if away {
						r.Restart(0)
					}
					edit()
					r.Apply()
					if len(r.services) == 0 || s.Pods == "" {
						return Exchange(stream, 1, Silence)
					}
					return Exchange(stream, 1, Patience)
				}
				for _, step := range []struct {
					edit func()
					want string
				}{
					{func() {}, "a1:53"},
					{func() { s.Pods = "a1? a2" }, map[bool]string{false: "a2:53", true: "a1:53"}[b.driver.Programs]},
					{func() { s.Pods = "a2" }, "a2:53"},
					{func() { s.NamedPorts[0].Number = 54 }, "a2:54"},
					{func() { s.Pods = "" }, ":0"},
					{func() { s.Pods = "a1" }, "a1:54"},
					{func() { r.Remove(s) }, ":0"},
				} {
					a, err := change(step.edit)
					if got := fmt.Sprint(a.Pod, ":", a.Port); got != step.want {
						t.Fatalf("the stream reaches %s (%v), want %s", got, err, step.want)
					}
				}
			})
		})
	}
}

// kube-proxy deletes UDP entries in the NodePort range.
func (b behaviour) StreamComesBackTheSame(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a1 a2", 30000)
		r.Apply(NewService("rtp", nat, "16384-32767/udp", "a1 a2"))
		before := map[net.Conn]Answer{}
		for n := 1; n <= 10; n++ {
			stream := Client{r.Outside, Outsider(n).At(f, uint16(4000+n))}.Connect(t, "udp", VIP.At(f, 30000))
			before[stream] = AskOn(t, stream)
		}
		r.Entry.Run(t, "conntrack", "-F")
		for stream, want := range before {
			Equal(t, "the answer", AskOn(t, stream), want)
		}
	})
}

func (b behaviour) TCPFinishesOnAPodThatIsNoLongerReady(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a1 a2", 80)
		s := NewService("web", nat, "spec:80/tcp+udp", "a2")
		r.Apply(s)
		conn := r.Client(f, 1).Connect(t, "tcp", VIP.At(f, 80))
		s.Pods = "a1 a2?"
		r.Apply()
		Equal(t, "the pod", AskOn(t, conn).Pod, "a2")
	})
}

func (b behaviour) OnlyWrongFlowsAreDeleted(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a1 b1 a2", 53, 5353)
		r.Outside.Serve(t, 7)
		s := NewService("dns", nat, "53-54/udp", "a1")
		r.Apply(s, NewService("sharer", nat, "spec:5353/udp", "a1"), NewService("other", nat, "spec:53/udp", "a1").At(OtherVIP))
		r.Client(f, 1).Ask(t, "udp", VIP.At(f, 53))
		r.Client(f, 1).Ask(t, "udp", VIP.At(f, 5353))
		r.Client(f, 1).Ask(t, "udp", OtherVIP.At(f, 53))
		for port := range uint16(200) {
			r.SeenAs(r.Pods["a1"], f, 4000+port)
		}
		s.Pods = "b1"
		r.Apply()
		left := r.Entry.Flows(t, Outsider(1)[f])
		Equal(t, "entries left", len(left), 202)
		onAddress := r.Entry.Flows(t, VIP[f])
		Equal(t, "only the sharer's is left on the address", len(onAddress) == 1 && strings.Contains(onAddress[0], "dport=5353 "), true)
	})
}

func (b behaviour) RestartDisturbsNothing(t *testing.T) {
	b.threeNodes().EachMode(t, func(t *testing.T, r *Rig, f Family, mode v1beta1.Forwarding) {
		r.Serve("a1 a2", 20000, 20001)
		s := NewService("rtp", mode, "spec:5060->5080/udp 16384-32767/tcp+udp", "a2")
		s.SourceRanges = Prefixes("198.51.100.0/24", "2001:db8:c::/64")
		r.Apply(s)
		before := r.PodsOf(f, 1, 20, 20000)
		s.Pods = "a1 a2"
		r.Apply()

		stream := r.Client(f, 1).Connect(t, "udp", VIP.At(f, 20000))
		first, stop, failure := AskOn(t, stream), make(chan struct{}), make(chan error, 1)
		go func() {
			defer close(failure)
			for {
				if a, err := Exchange(stream, 1, Patience); err != nil || a != first {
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
		for i := range r.Nodes {
			r.Restart(i)
		}
		r.Apply()
		close(stop)
		Must(t, <-failure)
		SameClients(t, "after the restart", r.PodsOf(f, 1, 20, 20001), before)
	})
}

func (b behaviour) Cleanup(t *testing.T) {
	b.driver.EachFamily(t, func(t *testing.T, r *Rig, f Family) {
		r.Serve("a1", 20000)
		r.Outside.Serve(t, 7)
		before := r.Entry.Run(t, "nft", "list", "ruleset")
		r.Apply(NewService("rtp", nat, "16384-32767/tcp+udp", "a1"))
		r.Client(f, 1).Ask(t, "udp", VIP.At(f, 20000))
		AskOn(t, r.Client(f, 1).Connect(t, "tcp", VIP.At(f, 20000)))
		r.SeenAs(r.Pods["a1"], f, 20001)
		r.SeenAs(r.Pods["b1"], f, 20001)
		r.Agents[0].Stop()
		for range 2 {
			Must(t, r.Entry.Do(func() error { return b.driver.Cleanup(r.Entry.Name) }))
		}
		Equal(t, "the ruleset", r.Entry.Run(t, "nft", "list", "ruleset"), before)
		Equal(t, "entries of the address", fmt.Sprint(r.Entry.Flows(t, VIP[f])), "[]")
		Equal(t, "entries of another pod", len(r.Entry.Flows(t, r.Pods["b1"].Addrs[f])), 1)
	})
}
