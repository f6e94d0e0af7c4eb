package programs

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The tables are smaller than in the product, so that they are soon full.
const (
	recentFlows      = 8192
	establishedFlows = 512
)

// One copy of the programs serves every test, since loading takes longer than any of them.
var loaded = sync.OnceValues(func() (*Objects, error) {
	spec, err := Spec()
	if err != nil {
		return nil, err
	}
	spec.Maps["recent_flows"].MaxEntries = recentFlows
	spec.Maps["flows"].MaxEntries = establishedFlows
	objects := new(Objects)
	return objects, spec.LoadAndAssign(objects, nil)
})

// hosts are those of one IP family. The node has two uplinks: eth0 with the default route, and eth1.
type hosts struct {
	self, neighbour, router, far, client, service netip.Addr
	pod, otherPod, neighbourPod, farPod           netip.Addr
	secondService, secondGateway, secondHost      netip.Addr // on eth1
	standIn                                       netip.Addr
	pods, second, clients                         netip.Prefix
}

func newHosts(lan, second, outside, pods string, bits int, standIn string) hosts {
	ip := func(prefix, host string) netip.Addr { return netip.MustParseAddr(prefix + host) }
	pod := func(node, host int) netip.Addr { return netip.MustParseAddr(fmt.Sprintf(pods, node, host)) }
	return hosts{
		self: ip(lan, "11"), neighbour: ip(lan, "12"), router: ip(lan, "1"), service: ip(lan, "100"),
		secondService: ip(second, "100"), secondGateway: ip(second, "1"), secondHost: ip(second, "7"),
		far: ip(outside, "200"), client: ip(outside, "5"), standIn: ip(standIn, ""),
		pod: pod(1, 2), otherPod: pod(1, 3), neighbourPod: pod(2, 2), farPod: pod(3, 2),
		pods:    netip.PrefixFrom(pod(0, 0), pick(bits == 24, 16, 48)),
		second:  netip.PrefixFrom(ip(second, "0"), bits),
		clients: netip.PrefixFrom(ip(outside, "0"), bits),
	}
}

var families = []hosts{
	newHosts("192.0.2.", "198.51.100.", "203.0.113.", "10.244.%d.%d", 24, "192.0.0.8"),
	newHosts("2001:db8:1::", "2001:db8:2::", "2001:db8:3::", "fd00:10:244:%d::%d", 64, "100:0:0:1::1"),
}

var (
	ownMAC       = [6]byte{2, 0, 0, 0, 0, 0x11}
	neighbourMAC = [6]byte{2, 0, 0, 0, 0, 0x12}
	routerMAC    = [6]byte{2, 0, 0, 0, 0, 0x01}
)

// The one Service of most tests, and its set of pods.
const (
	serviceID = 0x1122334455667788
	setID     = 7
)

// node plays the speaker's part: it fills the maps.
type node struct {
	*Objects
	hosts
	t        testing.TB
	settings Settings
	set      PodSet
	tables   uint64
	sender   [6]byte // of the frames that arrive
}

func inBothFamilies(t *testing.T, test func(n *node)) {
	for i, name := range []string{"IPv4", "IPv6"} {
		t.Run(name, func(t *testing.T) { test(newNode(t, families[i])) })
	}
}

func newNode(t testing.TB, h hosts) *node {
	testenv.Require(t)
	objects, err := loaded()
	must(t, err)
	n := &node{Objects: objects, hosts: h, t: t, sender: routerMAC}
	n.settings = Settings{TunnelPort: tunnelPort, Patience: uint64(2 * time.Second)}
	for _, field := range reflect.ValueOf(objects.bpfMaps).Fields() {
		if m := field.Interface().(*ebpf.Map); m.Type() == ebpf.Hash || m.Type() == ebpf.LRUHash || m.Type() == ebpf.LPMTrie {
			n.empty(m)
		}
	}
	n.put(n.Addresses, h.service.As16(), Address{})
	n.put(n.NodeMacs, MACKey{Mac: neighbourMAC}, uint8(1))
	n.put(n.Nodes, h.self.As16(), Node{Self: 1})
	n.put(n.Nodes, h.neighbour.As16(), Node{Source: h.self.As16(), Link: 1})
	n.put(n.Nodes, h.far.As16(), Node{Source: h.self.As16()})
	n.put(n.Inside, NewPrefixKey(h.pods), uint8(1))
	return n
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n *node) put(m *ebpf.Map, key, value any) {
	n.t.Helper()
	must(n.t, m.Put(key, value))
	n.settle()
}

func (n *node) remove(m *ebpf.Map, key any) {
	n.t.Helper()
	must(n.t, m.Delete(key))
	n.settle()
}

func (n *node) empty(m *ebpf.Map) {
	var keys [][]byte
	for key, value, all := new([]byte), new([]byte), m.Iterate(); all.Next(key, value); {
		keys = append(keys, slices.Clone(*key))
	}
	for _, key := range keys {
		must(n.t, m.Delete(key))
	}
}

func (n *node) settle() {
	n.settings.Generation++
	must(n.t, n.Settings.Put(uint32(0), n.settings))
}

// listen opens ports of an address, which lead to the pods' from target on.
func (n *node) listen(address netip.Addr, protocol uint8, first, last, target uint16, flags bpfListenerFlags) {
	for _, key := range PortKeys(address, protocol, first, last) {
		n.put(n.Listeners, key, Listener{Service: serviceID, PodSet: setID, Shift: target - first, Flags: flags})
	}
}

// serve leads port 80 of every protocol to 8080, where the local pods have the Service's identity.
func (n *node) serve(ready ...netip.Addr) {
	for _, protocol := range []uint8{tcp, udp, sctp} {
		n.listen(n.service, protocol, 80, 80, 8080, 0)
		for _, pod := range []netip.Addr{n.pod, n.otherPod} {
			n.put(n.Identities, PortKeys(pod, protocol, 8080, 8080)[0], Identity{Address: n.service.As16(), Shift: 80 - 8080 + 1<<16})
		}
	}
	n.choose(ready...)
}

func (n *node) isLocal(pod netip.Addr) bool { return pod == n.pod || pod == n.otherPod }

func (n *node) addPod(pod netip.Addr, flags bpfPodFlags) {
	value := Pod{Flags: flags, Node: pick(pod == n.farPod, n.far, n.neighbour).As16()}
	if n.isLocal(pod) {
		value = Pod{Flags: flags | PodLocal}
		if err := n.LocalPods.Update(pod.As16(), LocalPod{}, ebpf.UpdateNoExist); !errors.Is(err, ebpf.ErrKeyExist) {
			must(n.t, err)
		}
	}
	n.put(n.Pods, PodKey{PodSet: setID, Pod: pod.As16()}, value)
}

func (n *node) removePod(pod netip.Addr) { n.remove(n.Pods, PodKey{PodSet: setID, Pod: pod.As16()}) }

// choose gives new clients to these pods, a slot each. The other pods stay as they are.
func (n *node) choose(ready ...netip.Addr) {
	for _, pod := range ready {
		n.addPod(pod, PodServing)
	}
	n.set.Outside = n.table(ready)
	n.set.Inside = n.set.Outside
	n.set.Local = n.table(slices.DeleteFunc(slices.Clone(ready), func(pod netip.Addr) bool { return !n.isLocal(pod) }))
	n.put(n.PodSets, uint64(setID), n.set)
}

func (n *node) table(slots []netip.Addr) Table {
	n.tables++
	for first := 0; first < len(slots); first += ChunkSlots {
		var chunk Chunk
		for i, pod := range slots[first:min(first+ChunkSlots, len(slots))] {
			chunk.Pods[i] = pod.As16()
		}
		n.put(n.Chunks, ChunkKey{Table: n.tables, Index: uint64(first / ChunkSlots)}, chunk)
	}
	return Table{Id: n.tables, Slots: uint32(len(slots))}
}

// request is the first packet of a flow from a port of the client's to the Service's 80.
func (n *node) request(protocol uint8, port uint16) packet {
	return packet{protocol: protocol, from: at(n.client, port), to: at(n.service, 80), flags: syn, payload: []byte("an odd length")}
}

// wait makes every flow and client older.
func (n *node) wait(d time.Duration) {
	for _, m := range []*ebpf.Map{n.Flows, n.RecentFlows} {
		for key, flow := range entries[FlowKey, Flow](n, m) {
			flow.Seen, flow.Born = flow.Seen-uint64(d), flow.Born-uint64(d)
			must(n.t, m.Put(key, flow))
		}
	}
	for key, client := range entries[ClientKey, Client](n, n.RecentClients) {
		client.Seen -= uint64(d)
		must(n.t, n.RecentClients.Put(key, client))
	}
}

func entries[K comparable, V any](n *node, m *ebpf.Map) map[K]V {
	all, iterator := map[K]V{}, m.Iterate()
	for key, value := new(K), new(V); iterator.Next(key, value); {
		all[*key] = *value
	}
	must(n.t, iterator.Err())
	return all
}

// The verdicts of tc.
const (
	passed     = -1
	dropped    = 2
	stolen     = 4
	redirected = 7
)

// checkRunningSum has the kernel act as a card that sums up what it receives, and fail a run that leaves that sum wrong.
// Kernels before 6.11 cannot.
var checkRunningSum = sync.OnceValue(func() uint32 {
	objects, _ := loaded()
	_, err := objects.LbcIn.Run(&ebpf.RunOptions{Data: make([]byte, 64), Flags: unix.BPF_F_TEST_SKB_CHECKSUM_COMPLETE})
	return pick[uint32](err == nil, unix.BPF_F_TEST_SKB_CHECKSUM_COMPLETE, 0)
})

func run(program *ebpf.Program, frame []byte, flags uint32) (verdict int32, after []byte, err error) {
	options := ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame)+512), Flags: flags}
	result, err := program.Run(&options)
	return int32(result), options.DataOut, err
}

func (n *node) run(program *ebpf.Program, p packet) (verdict int32, after []byte) {
	n.t.Helper()
	// Nothing reads the sum of a datagram that has no checksum.
	verdict, after, err := run(program, p.frame(n.sender, [6]byte{}), pick(p.noChecksum && p.to.Port() != tunnelPort, 0, checkRunningSum()))
	must(n.t, err)
	return verdict, after[ethernetSize:]
}

func (n *node) check(program *ebpf.Program, sent packet, verdict int32, want packet) {
	n.t.Helper()
	if got, after := n.run(program, sent); got != verdict || !bytes.Equal(after, want.bytes()) {
		n.t.Fatalf("protocol %d from %v to %v: verdict %d, want %d and %v to %v; drops %v\n got %x\nwant %x",
			sent.protocol, sent.from, sent.to, got, verdict, want.from, want.to, n.drops(), after, want.bytes())
	}
}

func (n *node) in(sent, want packet)  { n.t.Helper(); n.check(n.LbcIn, sent, passed, want) }
func (n *node) out(sent, want packet) { n.t.Helper(); n.check(n.LbcOut, sent, passed, want) }
func (n *node) steers(sent packet)    { n.t.Helper(); n.check(n.LbcIn, sent, redirected, sent.hop()) }

func (n *node) reaches(sent packet, pod netip.Addr) {
	n.t.Helper()
	n.in(sent, sent.toward(at(pod, 8080)))
}

// connect takes a flow through its handshake with a local pod.
func (n *node) connect(first packet, pod netip.Addr) {
	n.t.Helper()
	n.reaches(first, pod)
	n.out(first.toward(at(pod, 8080)).reply(), first.reply())
	n.reaches(first.flagged(ack), pod)
}

func (n *node) dropsFor(reason string, program *ebpf.Program, sent packet) {
	n.t.Helper()
	before := n.drops()[reason]
	if verdict, _ := n.run(program, sent); verdict != dropped || n.drops()[reason] != before+1 {
		n.t.Fatalf("%v to %v: verdict %d with drops %v, want one more for %s", sent.from, sent.to, verdict, n.drops(), reason)
	}
}

func (n *node) drops() map[string]uint64 {
	byReason := map[string]uint64{}
	for key, packets := range entries[DropKey, uint64](n, n.Drops) {
		byReason[DropReasons[key.Reason]] += packets
	}
	return byReason
}

// sourcePort gives the port with which a packet leaves a program.
func (n *node) sourcePort(program *ebpf.Program, sent packet) uint16 {
	n.t.Helper()
	_, after := n.run(program, sent)
	return be.Uint16(after[len(after)-len(sent.segment())+pick(sent.protocol == ping, 4, 0):])
}

func equal[T any](n *node, got, want T) {
	n.t.Helper()
	if !reflect.DeepEqual(got, want) {
		n.t.Fatalf("got %+v\nwant %+v", got, want)
	}
}
