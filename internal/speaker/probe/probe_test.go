package probe

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/testenv"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type addresses struct{ client, service, pod netip.Addr }

var families = map[string]addresses{
	"IPv4": {netip.MustParseAddr("192.0.2.100"), netip.MustParseAddr("192.0.2.200"), netip.MustParseAddr("10.244.1.2")},
	"IPv6": {netip.MustParseAddr("2001:db8::100"), netip.MustParseAddr("2001:db8::200"), netip.MustParseAddr("fd00::2")},
}

// rig is a client, a node and a pod. The node leads the Service's ports 80 and 81 to the pod, which listens on 80.
type rig struct {
	*testing.T
	client, node, pod *testenv.Namespace
	token             uint32
	guard             Guard
}

func newRig(t *testing.T) *rig {
	testenv.Require(t, "nft", "iptables", "conntrack")
	r := &rig{T: t, client: testenv.NewNamespace(t, "client"), node: testenv.NewNamespace(t, "node"), pod: testenv.NewNamespace(t, "pod")}
	testenv.Veth(t, r.client, "eth0", r.node, "eth0")
	testenv.Veth(t, r.pod, "eth0", r.node, "veth0")
	r.node.Sysctl(t, "net.ipv4.ip_forward=1", "net.ipv6.conf.all.forwarding=1", "net.ipv4.icmp_ratemask=0", "net.ipv6.icmp.ratelimit=0")
	r.client.IP(t, "addr add 192.0.2.100/24 dev eth0", "addr add 2001:db8::100/64 dev eth0")
	r.node.IP(t, "addr add 192.0.2.11/24 dev eth0", "addr add 2001:db8::11/64 dev eth0", "addr add 10.244.1.1/24 dev veth0", "addr add fd00::1/64 dev veth0")
	r.pod.IP(t, "addr add 10.244.1.2/24 dev eth0", "addr add fd00::2/64 dev eth0", "route add default via 10.244.1.1", "route add ::/0 via fd00::1")
	r.node.RunInput(t, `table inet proxy {
		chain services { ip daddr 192.0.2.200 th dport {80, 81} dnat ip to 10.244.1.2; ip6 daddr 2001:db8::200 th dport {80, 81} dnat ip6 to fd00::2; }
		chain prerouting { type nat hook prerouting priority -100; jump services; }
		chain output { type nat hook output priority -100; jump services; }
	}`, "nft", "-f", "-")
	// The client owns the Service's address too, so it also counts a probe that is sent on untranslated.
	r.client.IP(t, "addr add 192.0.2.200/24 dev eth0", "addr add 2001:db8::200/64 dev eth0")
	r.client.RunInput(t, `table netdev leaks { chain in { type filter hook ingress device "eth0" priority 0;
		meta l4proto {tcp, udp, icmp} counter; icmpv6 type {1, 2, 3, 4, 137} counter; }; }`, "nft", "-f", "-")
	t.Cleanup(func() {
		if counted := r.client.Run(t, "nft", "list", "ruleset"); strings.Count(counted, "packets 0 ") != 2 {
			t.Errorf("packets have left the node:\n%s", counted)
		}
	})
	for _, a := range families {
		at := netip.AddrPortFrom(a.pod, 80).String()
		listener, err := r.pod.Listen("tcp", at)
		r.must(err)
		socket, err := r.pod.ListenPacket("udp", at)
		r.must(err)
		t.Cleanup(func() { _, _ = listener.Close(), socket.Close() })
		go echo(socket)
	}
	return r
}

func echo(socket net.PacketConn) {
	for buffer := make([]byte, 100); ; {
		n, from, err := socket.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, _ = socket.WriteTo(buffer[:n], from)
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) probe(a addresses, protocol ports.Protocol, port uint16) (Probe, Route) {
	r.token += 0x01010101
	pods := []netip.Addr{a.pod}
	return Probe{protocol, netip.AddrPortFrom(a.client, 300), netip.AddrPortFrom(a.service, port), r.token}, Route{Watched: pods, Local: pods, PodPorts: []uint16{port}}
}

// expect sends a probe, and waits until each phrase is in some sighting or in the obstacle.
func (r *rig) expect(a addresses, protocol ports.Protocol, port uint16, phrases ...string) {
	r.Helper()
	var w *Watch
	r.must(r.node.Do(func() (err error) {
		if w, err = r.guard.Start(r.probe(a, protocol, port)); err != nil {
			return err
		}
		return w.Send()
	}))
	testenv.Eventually(r, 5*time.Second, func() error {
		return r.node.Do(func() error {
			text := w.Obstacle() + "\n"
			for _, s := range w.Sightings() {
				text += strings.Join(strings.Fields(fmt.Sprintln(s.Packet, s.Point, s.Interface, s.Table, s.Chain, s.Source, s.Destination)), " ") + "\n"
			}
			if slices.ContainsFunc(phrases, func(phrase string) bool { return !strings.Contains(text, phrase) }) {
				return fmt.Errorf("%s to port %d: want %q, have\n%s", protocol, port, phrases, text)
			}
			return nil
		})
	})
	r.must(r.node.Do(func() error { defer w.Close(); return w.HangUp() }))
}

func (r *rig) forAll(test func(a addresses, protocol ports.Protocol)) {
	for _, a := range families {
		test(a, ports.TCP)
		test(a, ports.UDP)
	}
}

func TestProbeIsFollowedAndNothingLeaves(t *testing.T) {
	r := newRig(t)
	r.forAll(func(a addresses, protocol ports.Protocol) {
		client, service, pod := netip.AddrPortFrom(a.client, 300), netip.AddrPortFrom(a.service, 80), netip.AddrPortFrom(a.pod, 80)
		r.expect(a, protocol, 80, fmt.Sprint("Probe Received eth0 ", client, " ", service), fmt.Sprint("Probe Sent veth0 ", client, " ", pod),
			fmt.Sprint("Answer Received veth0 ", pod, " ", client), fmt.Sprint("Answer Stopped ", service, " ", client))
		r.expect(a, protocol, 81, "Probe Sent veth0", "Refusal Received veth0", "Refusal Stopped")
		r.expect(a, protocol, 82, "Probe Stopped")
	})
	if entries := r.node.Run(t, "conntrack", "-L"); strings.Contains(entries, "sport=300") {
		t.Errorf("probes have left conntrack entries:\n%s", entries)
	}
	if sockets := r.pod.Run(t, "ss", "-Htn", "state", "syn-recv"); sockets != "" {
		t.Errorf("probes have left half-open connections:\n%s", sockets)
	}
}

func TestWhatStopsAProbeIsNamed(t *testing.T) {
	r, v4 := newRig(t), families["IPv4"]
	r.node.Run(t, "iptables", "-A", "FORWARD", "-p", "tcp", "-j", "REJECT")
	r.expect(v4, ports.TCP, 80, "Probe Dropped ip filter FORWARD")
	r.node.Run(t, "iptables", "-F")

	r.node.Run(t, "nft", "add table inet firewall { chain closed { type filter hook forward priority 0; policy drop; }; }")
	r.forAll(func(a addresses, protocol ports.Protocol) {
		r.expect(a, protocol, 80, "Probe Dropped inet firewall closed")
	})
	r.node.Run(t, "nft", "add rule inet firewall closed ct state new accept")
	r.forAll(func(a addresses, protocol ports.Protocol) {
		r.expect(a, protocol, 80, "Answer Dropped inet firewall closed")
	})
	r.node.Run(t, "nft", "delete table inet firewall")

	r.node.Sysctl(t, "net.ipv4.conf.eth0.rp_filter=1")
	r.node.IP(t, "route add 198.51.100.7 dev veth0")
	r.expect(addresses{netip.MustParseAddr("198.51.100.7"), v4.service, v4.pod}, ports.UDP, 80, "eth0/rp_filter")
	r.node.Sysctl(t, "net.ipv4.ip_forward=0", "net.ipv6.conf.all.forwarding=0")
	r.forAll(func(a addresses, protocol ports.Protocol) { r.expect(a, protocol, 80, "IP forwarding is off") })
}

func TestAnswerThatSkipsNetfilterIsStoppedToo(t *testing.T) {
	r := newRig(t)
	r.node.Run(t, "nft", `add table netdev cni { chain out { type filter hook ingress device "veth0" priority 0; meta l4proto {tcp, udp} fwd to "eth0"; }; }`)
	r.forAll(func(a addresses, protocol ports.Protocol) { r.expect(a, protocol, 80, "Answer Stopped") })
}

// Calico's and Cilium's programs redirect like this, and such a packet meets no netfilter hook at all.
func TestWhatTCRedirectsIsStoppedToo(t *testing.T) {
	for _, clsact := range []bool{false, true} {
		r := newRig(t)
		r.guard.egress.clsact = clsact
		r.forAll(func(a addresses, protocol ports.Protocol) { r.expect(a, protocol, 80, "Answer Stopped") }) // The neighbours become known.
		redirect := func(link string) {
			r.node.Run(t, "sh", "-ec", `tc qdisc replace dev $0 clsact
				for protocol in 1 6 17; do tc filter add dev $0 ingress protocol ip u32 match ip protocol $protocol 0xff action mirred egress redirect dev eth0; done
				for protocol in 6 17; do tc filter add dev $0 ingress protocol ipv6 u32 match ip6 protocol $protocol 0xff action mirred egress redirect dev eth0; done
				tc filter add dev $0 ingress protocol ipv6 u32 match ip6 protocol 58 0xff match u8 1 0xff at 40 action mirred egress redirect dev eth0`, link)
		}
		redirect("veth0")
		r.forAll(func(a addresses, protocol ports.Protocol) {
			r.expect(a, protocol, 80, "Answer Stopped")
			r.expect(a, protocol, 81, "Refusal Stopped")
		})
		redirect("eth0")
		r.forAll(func(a addresses, protocol ports.Protocol) { r.expect(a, protocol, 80, "Probe Stopped") })
	}
}

func TestAFilterInjectsWhereNoProgramCan(t *testing.T) {
	r := newRig(t)
	r.forAll(func(a addresses, protocol ports.Protocol) {
		p, route := r.probe(a, protocol, 80)
		var w *Watch
		r.must(r.node.Do(func() (err error) {
			if w, err = r.guard.Start(p, route); err != nil {
				return err
			}
			uplink, err := uplinkFor(p)
			return errors.Join(err, injectByFilter(layoutOf(a.pod), p.first(), uplink))
		}))
		testenv.Eventually(t, 5*time.Second, func() error {
			if _, ok := w.seen.find(v1beta1.PacketAnswer, v1beta1.PointStopped); !ok {
				return errors.New("no answer has come")
			}
			return nil
		})
		r.must(r.node.Do(func() error { defer w.Close(); return w.HangUp() }))
	})
}

func TestGuardOutlastsTheWatchAndSparesOtherPorts(t *testing.T) {
	r, v4 := newRig(t), families["IPv4"]
	r.forAll(func(a addresses, protocol ports.Protocol) { r.expect(a, protocol, 80, "Answer Stopped") })
	for port, passes := range map[uint16]bool{300: false, 301: true} {
		r.client.Run(t, "nft", `add table netdev spare { chain in { type filter hook ingress device "eth0" priority -1; udp dport 301 drop; }; }`)
		r.must(r.node.Do(func() error {
			conn, err := net.Dial("udp", netip.AddrPortFrom(v4.client, port).String())
			if err != nil {
				return err
			}
			defer conn.Close()
			if _, err := conn.Write([]byte("late")); (err == nil) != passes {
				t.Errorf("sending to port %d: %v", port, err)
			}
			return nil
		}))
	}
	saved := r.node.Run(t, "nft", "list", "ruleset")
	r.node.RunInput(t, "flush ruleset\n"+saved, "nft", "-f", "-")

	remove := func(want bool) {
		t.Helper()
		r.must(r.node.Do(func() error {
			gone, err := r.guard.RemoveIdle()
			if gone != want {
				t.Errorf("gone is %v", gone)
			}
			return err
		}))
	}
	remove(false)
	for _, family := range []string{"inet", "netdev"} {
		r.node.Run(t, "nft", fmt.Sprintf("flush set %[1]s %[2]s clients-32-300; flush set %[1]s %[2]s clients-128-300", family, guardTable))
	}
	r.must(r.node.Do(func() error { _, err := r.guard.egress.remove(true); return err }))
	remove(true)
	r.guard.egress.clsact = true // A tcx link goes with the speaker, but a filter stays.
	r.expect(v4, ports.UDP, 80, "Answer Stopped")
	r.must(r.node.Do(Cleanup))
	if left := r.node.Run(t, "nft", "list", "tables") + r.node.Run(t, "tc", "qdisc"); strings.Contains(left, guardTable) || strings.Contains(left, "clsact") {
		t.Errorf("left behind:\n%s", left)
	}
}

func TestARealFlowKeepsItsPort(t *testing.T) {
	r := newRig(t)
	r.node.Run(t, "conntrack", "-I", "-p", "udp", "-s", "192.0.2.100", "-d", "192.0.2.200", "--sport", "300", "--dport", "80", "-t", "60")
	err := r.node.Do(func() error { _, err := r.guard.Start(r.probe(families["IPv4"], ports.UDP, 80)); return err })
	if rules := r.node.Run(t, "nft", "list", "tables"); !errors.Is(err, ErrPortInUse) || strings.Contains(rules, guardTable) {
		t.Errorf("got %v, with\n%s", err, rules)
	}
}

func TestProxyIsAskedWithoutReachingAPod(t *testing.T) {
	r := newRig(t)
	r.pod.Run(t, "nft", "add table inet seen { chain in { type filter hook prerouting priority 0; meta l4proto {tcp, udp} counter; }; }")
	var questions []Question
	var want []bool
	for i := range 100 {
		r.forAll(func(a addresses, protocol ports.Protocol) {
			questions, want = append(questions, Question{protocol, a.client, netip.AddrPortFrom(a.service, uint16(i+1))}), append(want, i+1 == 80 || i+1 == 81)
		})
	}
	r.must(r.node.Do(func() error {
		test, err := OpenProxyTest()
		if err != nil {
			return err
		}
		defer test.Close()
		got, err := test.Forwards(questions)
		if !slices.Equal(got, want) {
			t.Errorf("got %v", got)
		}
		return err
	}))
	if seen := r.pod.Run(t, "nft", "list", "ruleset"); !strings.Contains(seen, "packets 0 ") {
		t.Errorf("the pod has seen a question:\n%s", seen)
	}
}
