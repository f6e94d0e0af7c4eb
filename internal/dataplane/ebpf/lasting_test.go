package ebpf

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

const allPods = "a1 b1 a2 b2 a3 b3"

// reboot has a node lose all that it knew.
func (r rig) reboot(i int) {
	r.Agents[i].Stop()
	must(r.t, r.Wipe(i))
	r.Restart(i)
	r.Apply()
}

func TestAConnectionLastsAsLongAsItsPod(t *testing.T) {
	for _, kind := range []string{"by flow", "by client", "Local"} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t)
			r.Serve(allPods, 1000, 1001)
			s := direct("1000-1999/tcp+udp", "a2 b2")
			if s.ExternalLocal = kind == "Local"; kind == "by flow" {
				s.Affinity = v1beta1.AffinityFlow
			}
			r.EnterAt(1)
			r.Apply(s)
			c, clients := r.call(calls{}, 1, 8, 1000), 8
			for _, step := range []struct {
				name, pods string
				entry      int
			}{
				{"a scale-up and a failover", "a2 b2 a3", 2},
				{"unreadiness", "a2? b2 a3 b3", 1},
				{"a drain", "a2 b2- a3 b3", 2},
				{"a larger table", allPods, 0},
				{"a drain of all but one", "a1- b1- a2- b2- a3 b3-", 2},
			} {
				s.Pods = step.pods
				r.Apply()
				c.last(t, step.name+", at the same entry")
				r.awaitNotices()
				if step.entry == 0 {
					r.reboot(0) // It has no connection of its own yet.
					r.awaitNotices()
				}
				r.EnterAt(step.entry)
				c.last(t, step.name)
				r.call(c, clients+1, clients+4, 1000)
				clients += 4
			}
			for i := range r.Nodes {
				r.Restart(i)
				c.last(t, "a speaker's end")
				r.Apply()
				c.last(t, "a speaker's start")
			}
			r.awaitNotices()
			for i := range r.Nodes {
				r.EnterAt(i)
				c.last(t, "a rehash")
			}
		})
	}
}

func TestAClientKeepsItsPodOnEveryPort(t *testing.T) {
	r := newRig(t)
	r.Serve(allPods, 1000, 1001, 1002, 1003)
	s := direct("1000-1999/udp", "a2 b2")
	r.Apply(s)
	before := [2]map[int]string{r.PodsOf(0, 1, 30, 1000), r.PodsOf(1, 1, 30, 1000)}
	for i, pods := range []string{"a2 b2 a3", allPods, "a2- b2- a1"} {
		s.Pods = pods
		r.Apply()
		r.awaitNotices()
		r.EnterAt([]int{2, 1, 0}[i])
		for f := range family(2) {
			dataplanetest.SameClients(t, "with "+pods, r.PodsOf(f, 1, 30, 1001+uint16(i)), before[f])
		}
	}
}

func TestAConnectionIsNotResetBeforeItsNoticeArrives(t *testing.T) {
	// Each changes the pods in such a way that node3 gets no notice from node2, until the cure.
	for name, change := range map[string]func(rig, *dataplanetest.Service) (cure func()){
		"the pod's node is not heard": func(r rig, _ *dataplanetest.Service) func() {
			r.nft(r.Nodes[2], "inet deaf", "chain in { type filter hook input priority 0; udp dport %d drop; }", Port)
			r.Apply()
			return func() { r.Nodes[2].Run(r.t, "nft", "flush table inet deaf") }
		},
		"it has missed the change": func(r rig, s *dataplanetest.Service) func() {
			r.Agents[2].SetService(s.On(r.Nodes[2].Name, r.Entry.Name))
			must(r.t, r.Agents[2].Apply())
			return func() { r.Apply() }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.Serve("a2 a3", 80)
			s := direct("spec:80/tcp+udp", "a2")
			r.Apply(s)
			c := r.connect(1, 4, 80)
			r.EnterAt(2)
			s.Pods = "a2- a3"
			cure := change(r, s)
			for conn := range c {
				_, err := conn.Write([]byte{0})
				must(t, err)
			}
			r.eventually(func() error {
				if waiting := r.waitingFor(2, patience); waiting < len(c) {
					return fmt.Errorf("%d of %d connections have waited for over %v", waiting, len(c), patience)
				}
				return nil
			})
			must(t, r.dropped(2, "unknown_connection"))
			cure()
			for conn, first := range c {
				must(t, conn.SetDeadline(time.Now().Add(dataplanetest.Patience)))
				var pod string
				_, err := fmt.Fscan(conn, &pod)
				must(t, err)
				equal(t, "the pod", pod, first.Pod)
			}
		})
	}
}

// waitingFor counts the unknown connections of which a packet has been held back after so long.
func (r rig) waitingFor(i int, least time.Duration) (count int) {
	must(r.t, scan(r.backend(i), r.kernel(i), "recent_flows", func(_ *programs.FlowKey, flow *programs.Flow) {
		if flow.Kind == programs.FlowWaiting && time.Duration(flow.Seen-flow.Born) > least {
			count++
		}
	}))
	return count
}

func (r rig) dropped(i int, reason string) (err error) {
	found := false
	must(r.t, scan(r.backend(i), r.kernel(i), "drops", func(key *programs.DropKey, _ *uint64) { found = found || programs.DropReasons[key.Reason] == reason }))
	if !found {
		return fmt.Errorf("node%d has dropped nothing for the reason %s", i+1, reason)
	}
	return nil
}

func TestAnEntryNodeThatIsWronglyTakenForDeadKeepsItsConnections(t *testing.T) {
	r := newRig(t)
	r.Serve("a1 a2 a3", 80)
	r.Apply(direct("spec:80/tcp+udp", "a1 a2 a3"))
	setLost := func(lost map[string]bool) {
		for _, a := range r.Agents[1:] {
			a.SetLostNodes(lost)
		}
		r.Apply()
	}
	before := r.connect(1, 12, 80)
	setLost(map[string]bool{"node1": true})
	r.EnterAt(1)
	before.last(t, "a wrong verdict")
	during := r.connect(13, 24, 80)
	r.awaitNotices()
	r.EnterAt(2)
	during.last(t, "another move")
	setLost(nil)
	r.awaitNotices()
	maps.Copy(before, during)
	before.last(t, "the node's return")
}

func TestAConnectionWhosePodIsGoneIsReset(t *testing.T) {
	r := newRig(t)
	r.Serve("a1 a2 a3", 80)
	s := direct("spec:80/tcp", "a2")
	// With several pods left, each node must first have heard from the others.
	for _, left := range []string{"a3", "a1 a3"} {
		s.Pods = "a2"
		r.Apply(s)
		conn := r.Client(0, 1).Connect(t, "tcp", vip.At(0, 80))
		dataplanetest.AskOn(t, conn)
		s.Pods = left
		r.Apply()
		if _, err := dataplanetest.Exchange(conn, 1, dataplanetest.Patience); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("with %s left: got %v, want a reset", left, err)
		}
	}
}

func TestSilentFlowsAndClientsExpire(t *testing.T) {
	r := newRig(t)
	r.Serve("a1", 1000)
	s := direct("1000-1999/tcp+udp", "a1")
	r.Apply(s)
	r.call(calls{}, 1, 1, 1000).last(t, "nothing")
	s.Pods = "a1- a2"
	r.Apply()
	r.awaitNotices()
	equal(t, "the notices", len(r.notices(1)), 2)
	for _, want := range []struct {
		after          time.Duration
		flows, clients int
	}{{time.Minute, 4, 2}, {4 * time.Minute, 2, 2}, {time.Hour, 2, 0}, {6 * 24 * time.Hour, 0, 0}} {
		r.sweepLater(0, want.after)
		left := r.sweepLater(0, 0)
		equal(t, fmt.Sprint("flows after ", want.after), left.flows, want.flows)
		equal(t, fmt.Sprint("clients after ", want.after), len(left.clients), want.clients)
	}
}

func TestNoticesGoWithTheirConnections(t *testing.T) {
	r := newRig(t)
	r.Serve("a1", 80)
	s := direct("spec:80/tcp", "a1")
	r.Apply(s)
	conn := r.Client(0, 1).Connect(t, "tcp", vip.At(0, 80))
	dataplanetest.AskOn(t, conn)
	equal(t, "the claims while the hash is right", len(r.sweepLater(0, 0).claims), 0)
	s.Pods = "a1- a2"
	r.Apply()
	r.awaitNotices()
	equal(t, "the notices", len(r.notices(2)), 1)
	conn.Close()
	r.eventually(func() error {
		if left := r.notices(2); len(left) > 0 {
			return fmt.Errorf("%d notices are left", len(left))
		}
		return nil
	})
}

func TestAFloodEvictsNoConnection(t *testing.T) {
	r := newRig(t)
	r.Serve("a1 a2 a3", 1000)
	s := direct("1000-1999/tcp+udp 10000-39999/udp", "a1 a2")
	s.Affinity = v1beta1.AffinityFlow
	r.Apply(s)
	c := r.call(calls{}, 1, 6, 1000)
	c.last(t, "nothing")
	s.Pods = "a1 a2- a3"
	r.Apply()
	r.awaitNotices()
	for _, node := range r.Nodes {
		r.nft(node, "ip sink", "chain in { type filter hook prerouting priority -400; udp sport 9 counter drop; }")
	}
	for n := range 2 {
		conn, err := r.Outside.ListenPacket("udp4", dataplanetest.Outsider(100+n).At(0, 9).String())
		must(t, err)
		defer conn.Close()
		for port := uint16(10000); port < 40000; port++ {
			_, _ = conn.WriteTo(nil, net.UDPAddrFromAddrPort(vip.At(0, port))) // The counters say how many arrived.
		}
	}
	// A flow takes two entries on its pod's node, and one on the entry node.
	here, _ := r.counted(r.Nodes[0], "ip sink")
	there, _ := r.counted(r.Nodes[2], "ip sink")
	if size := int(r.kernel(0).maps["recent_flows"].MaxEntries()); 2*here+there < size*5/4 {
		t.Fatalf("%d and %d flows do not flush %d entries", here, there, size)
	}
	c.last(t, "a flood")
	s.Pods = "a1- a2- a3"
	r.Apply()
	if claims := len(r.sweepLater(0, 0).claims); claims > maxRecent+len(c) {
		t.Errorf("the flood makes %d claims", claims)
	}
}

func TestRestartsOnClsactAndWithoutBPFFS(t *testing.T) {
	for name, change := range map[string]func(*hooks.Options){
		"clsact":   func(o *hooks.Options) { o.Clsact = true },
		"no bpffs": func(o *hooks.Options) { o.Mounts = nil },
	} {
		t.Run(name, func(t *testing.T) {
			r := rig{driverWith(func(_ string, options *Options) { change(options.hooks) }).NewRig(t), t}
			r.Serve("a1 a2 a3", 80)
			s := direct("spec:80/tcp+udp", "a1 a2")
			r.Apply(s)
			c := r.call(calls{}, 1, 4, 80)
			s.Pods = "a1- a2- a3"
			for i := range r.Nodes {
				r.Restart(i)
				r.Apply()
				c.last(t, "a restart")
			}
		})
	}
}

// TestOtherProtocolsKeepTheirPodAcrossARouter has raw sockets at both ends, since the kernel may have no SCTP.
func TestOtherProtocolsKeepTheirPodAcrossARouter(t *testing.T) {
	const experimental = 253 // RFC 3692
	r := newRig(t)
	r.routeApart()
	r.passInvalid() // The chunks are empty, and have no checksum.
	s := direct("all", "a2")
	r.Apply(s)
	// An SCTP header and one chunk's. Only the initiation has no verification tag.
	packet := func(from, to uint16, chunk byte) []byte {
		return []byte{byte(from >> 8), byte(from), byte(to >> 8), byte(to), 7: chunk - 1, 11: 0, chunk, 0, 0, 4}
	}
	exchange := func(chunk byte) {
		for f := range family(2) {
			for _, protocol := range []int{syscall.IPPROTO_SCTP, experimental} {
				atPod, atClient := r.Pods["a2"].ListenRaw(t, f, protocol), r.Outside.ListenRaw(t, f, protocol)
				r.Outside.SendRaw(t, protocol, vip[f], packet(4000, 5000, chunk))
				what := fmt.Sprintf("the source of chunk %d in protocol %d", chunk, protocol)
				equal(t, what, senderTo(t, atPod), r.Outside.Addrs[f].String())
				r.Pods["a2"].SendRaw(t, protocol, r.Outside.Addrs[f], packet(5000, 4000, chunk+1))
				equal(t, what+", in the answer", senderTo(t, atClient), vip[f].String())
			}
		}
	}
	const initiation, cookie, heartbeat = 1, 10, 4
	exchange(initiation)
	exchange(cookie)
	s.Pods = "a2? a3"
	r.Apply()
	r.awaitNotices()
	r.EnterAt(2)
	exchange(heartbeat)
}

func senderTo(t *testing.T, conn net.PacketConn) string {
	t.Helper()
	must(t, conn.SetReadDeadline(time.Now().Add(dataplanetest.Patience)))
	_, from, err := conn.ReadFrom(make([]byte, 100))
	if err != nil {
		return err.Error()
	}
	return from.String()
}
