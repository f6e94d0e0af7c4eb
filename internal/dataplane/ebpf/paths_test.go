package ebpf

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// routeApart puts the router between the nodes. It drops what has a source that does not belong on their
// side, and counts the wrapped packets.
func (r rig) routeApart() {
	for _, node := range r.Nodes {
		var add, remove []string
		for _, other := range r.Nodes {
			for f, addr := range other.Addrs {
				if route := fmt.Sprint(addr, " via ", r.Router.Addrs[f]); other != node {
					add, remove = append(add, "route add "+route), append(remove, "route del "+route)
				}
			}
		}
		node.IP(r.t, add...)
		r.t.Cleanup(func() { node.IP(r.t, append(remove, "route flush cache")...) })
	}
	r.nft(r.Router, "inet apart", `
		chain through {
			type filter hook forward priority 0
			iif eth0 ip saddr != { 192.0.2.0/24, 203.0.113.0/24 } drop
			iif eth0 ip6 saddr != { 2001:db8::/64, 2001:db8:f::/64 } drop
			udp dport %d @th,64,8 0x6c counter
		}
		chain out { type filter hook output priority 0; icmp type redirect drop; icmpv6 type nd-redirect drop; }`, Port)
}

// onlyTheEntrySends has the router drop a Service's packets from any other node, as a hoster does.
func (r rig) onlyTheEntrySends() {
	r.nft(r.Router, "inet guard", `chain in {
		type filter hook prerouting priority 0
		ether saddr != %[1]s ip saddr 203.0.113.0/24 drop
		ether saddr != %[1]s ip6 saddr 2001:db8:f::/64 drop
	}`, r.mac(r.Entry, "eth0"))
}

// offload turns checksum offload, segmentation and GRO on, on every link of the path.
func (r rig) offload() {
	testenv.Require(r.t, "ethtool")
	links := map[*host][]string{r.Outside: {"eth0"}, r.Router: {"eth0", "wan"}, r.Pods["a1"]: {"eth0"}, r.Pods["a2"]: {"eth0"}}
	for _, node := range r.Nodes {
		links[node] = []string{"eth0"}
	}
	set := func(state string) {
		for h, names := range links {
			for _, name := range names {
				h.Run(r.t, "ethtool", "-K", name, "tx", state, "rx", state, "tso", state, "gro", state)
			}
		}
	}
	set("on")
	r.t.Cleanup(func() { set("off") })
}

// transfer sends a megabyte each way, through a pod that echoes.
func (r rig) transfer(f family, port uint16) {
	r.t.Helper()
	conn := r.Client(f, 1).Connect(r.t, "tcp", vip.At(f, port))
	must(r.t, conn.SetDeadline(time.Now().Add(dataplanetest.Patience)))
	sent := make([]byte, 1<<20)
	for i := range sent {
		sent[i] = byte(i % 251)
	}
	go func() { _, _ = conn.Write(sent) }() // The read fails too.
	got := make([]byte, len(sent))
	if n, err := io.ReadFull(conn, got); err != nil || string(got) != string(sent) {
		r.t.Fatalf("%d bytes came back from %v: %v", n, conn.RemoteAddr(), err)
	}
}

func (r rig) echo(pod string, port uint16) {
	listener, err := r.Pods[pod].Listen("tcp", fmt.Sprint(":", port))
	must(r.t, err)
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, struct{ io.Reader }{conn})
			}()
		}
	}()
}

// carriesEverySize needs pod a2 to serve on 5080, behind 5060, and to echo on 7, behind 77.
func (r rig) carriesEverySize() {
	r.t.Helper()
	r.t.Cleanup(r.ForgetMTUs)
	for f := range family(2) {
		r.transfer(f, 77)
		conn := r.Client(f, 1).Connect(r.t, "udp", vip.At(f, 5060))
		full := 1500 - 8 - [2]int{20, 40}[f]
		for _, size := range []int{1, full - 60, full, full + 1, 3000, 8000} {
			// A datagram that is too big gets an ICMP error, and the next one is cut to size.
			testenv.Eventually(r.t, dataplanetest.Patience, func() error {
				answer, err := dataplanetest.Exchange(conn, size, dataplanetest.Silence)
				if err != nil || answer.Source.String() != conn.LocalAddr().String() {
					return fmt.Errorf("%d bytes from %v gave %v: %w", size, conn.LocalAddr(), answer, err)
				}
				return nil
			})
		}
	}
}

const sizedListeners = "spec:5060->5080/udp spec:77->7/tcp"

func TestEverySizeOnEveryPath(t *testing.T) {
	for _, path := range []string{"neighbours", "across a router", "across a narrow router", "back through the announcer"} {
		for _, offload := range []bool{false, true} {
			t.Run(fmt.Sprint(path, ", offload ", offload), func(t *testing.T) {
				r := newRig(t)
				r.Serve("a2", 5080)
				r.echo("a2", 7)
				s := direct(sizedListeners, "a2")
				if path != "neighbours" {
					r.routeApart()
				}
				switch path {
				case "across a narrow router":
					for _, addr := range r.Nodes[1].Addrs {
						r.Router.IP(t, fmt.Sprintf("route add %s dev eth0 mtu lock 1400", addr))
						t.Cleanup(func() { r.Router.IP(t, fmt.Sprintf("route del %s dev eth0", addr)) })
					}
				case "back through the announcer":
					s.Addresses[0].ReplyViaAnnouncer, s.Addresses[1].ReplyViaAnnouncer = true, true
					r.onlyTheEntrySends()
				}
				if offload {
					r.offload()
				}
				r.Apply(s)
				r.carriesEverySize()
				if path == "neighbours" {
					return
				}
				if wrapped, _ := r.counted(r.Router, "inet apart"); wrapped == 0 {
					t.Error("no wrapped packet crossed the router")
				}
			})
		}
	}
}

func TestRepliesThroughTheAnnouncerSurviveItsFailover(t *testing.T) {
	r := newRig(t)
	r.Serve("a2", 80)
	r.Outside.Serve(t, 7)
	s := direct("spec:80/tcp+udp 1000-1999/udp", "a2")
	s.Addresses[0].ReplyViaAnnouncer, s.Addresses[1].ReplyViaAnnouncer = true, true
	r.onlyTheEntrySends()
	r.Apply(s)
	c := r.call(calls{}, 1, 2, 80)
	for _, entry := range []int{2, 1, 0} {
		r.EnterAt(entry)
		r.Router.Run(t, "nft", "flush table inet guard")
		r.Router.RunInput(t, fmt.Sprintf("add rule inet guard in ether saddr != %[1]s ip saddr %[2]s drop\nadd rule inet guard in ether saddr != %[1]s ip6 saddr %[3]s drop",
			r.mac(r.Entry, "eth0"), vip[0], vip[1]), "nft", "-f", "-")
		c.last(t, "a failover")
		for f := range family(2) {
			port := 1000 + uint16(entry)
			equal(t, "the source of a pod that speaks first", r.SeenAs(r.Pods["a2"], f, port), vip.At(f, port))
		}
	}
	r.Restart(1)
	unelected := s.On("node2", "node1")
	unelected.Entries = nil
	r.Agents[1].SetService(unelected)
	must(t, r.Agents[1].Apply())
	c.last(t, "a restart, before the speaker knows who announces")
}

// wrappedDatagram is a UDP datagram for the IPv4 Service, as a node steers it.
func wrappedDatagram(client netip.Addr, port uint16) []byte {
	ip := append([]byte{0x45, 0, 0, 44, 0, 0, 0, 0, 64, 17, 0, 0}, append(client.AsSlice(), vip[0].AsSlice()...)...)
	sum := 0
	for i := 0; i < len(ip); i += 2 {
		sum += int(ip[i])<<8 | int(ip[i+1])
	}
	sum = ^(sum&0xffff + sum>>16)
	ip[10], ip[11] = byte(sum>>8), byte(sum)
	return append(append([]byte("lbc\x01"), ip...), append([]byte{0, 9, byte(port >> 8), byte(port), 0, 24, 0, 0}, make([]byte, 16)...)...)
}

func TestOnlyNodesMayWrap(t *testing.T) {
	r := newRig(t)
	r.Apply(direct("1000-1999/udp", "a2"))
	atPod, err := r.Pods["a2"].ListenPacket("udp4", ":1000")
	must(t, err)
	defer atPod.Close()
	for n, sender := range []*host{r.Router, r.Outside, r.Nodes[0]} {
		conn := sender.From(0, 0).Connect(t, "udp", r.Nodes[1].Addrs.At(0, Port))
		_, err := conn.Write(wrappedDatagram(dataplanetest.Outsider(n + 1)[0], 1000))
		must(t, err)
	}
	must(t, atPod.SetReadDeadline(time.Now().Add(dataplanetest.Patience)))
	_, from, err := atPod.ReadFrom(make([]byte, 100))
	must(t, err)
	equal(t, "the first client to arrive", from.(*net.UDPAddr).AddrPort().Addr(), dataplanetest.Outsider(3)[0])
	must(t, r.dropped(1, "not_from_node"))
	for _, reason := range programs.DropsOfNoService {
		name := programs.DropReasons[reason]
		equal(t, "the metric for "+name, r.backend(1).droppedOfNoService(reason), map[string]float64{"not_from_node": 2}[name])
	}
}

// skipNetfilter hands a pod's packets straight to the uplink, as Cilium's host routing does.
func (r rig) skipNetfilter(name string) {
	pod := r.Pods[name]
	r.nft(pod.Node, "netdev skip-"+name, `chain out {
		type filter hook ingress device to-%s priority 0
		ip daddr != 10.244.0.0/16 fwd ip to %s device eth0
		ip6 daddr != { fd00:244::/32, fe80::/10, ff00::/8 } fwd ip6 to %s device eth0
	}`, name, r.Router.Addrs[0], r.Router.Addrs[1])
}

func TestPodsWhosePacketsSkipNetfilter(t *testing.T) {
	r := newRig(t)
	r.Serve("a1 a2", 1000)
	r.Outside.Serve(t, 7)
	r.passInvalid() // conntrack sees half of each flow.
	for i := range r.Nodes {
		r.skipNetfilter(fmt.Sprint("a", i+1))
	}
	r.skipNetfilter("b1")
	s := direct("1000-1999/tcp+udp", "")
	s.ClusterIPs = dataplanetest.ClusterIP[:]
	for _, s.Pods = range []string{"a1", "a2"} {
		r.Apply(s)
		r.call(calls{}, 1, 1, 1000).last(t, "nothing")
		for f := range family(2) {
			port := 1500 + uint16(s.Pods[1])
			equal(t, "the source of a pod that speaks first", r.SeenAs(r.Pods[s.Pods], f, port), vip.At(f, port))
			for _, client := range []string{"b1", "a3"} {
				for _, address := range []dataplanetest.Dual{vip, dataplanetest.ClusterIP} {
					r.Pods[client].From(f, 0).Reaches(t, "tcp", address.At(f, 1000), s.Pods, 1000)
					r.Pods[client].From(f, 0).Reaches(t, "udp", address.At(f, 1000), s.Pods, 1000)
				}
			}
		}
	}
}
