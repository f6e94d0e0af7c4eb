package storm_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// The pools are small, so that they run out. Only two of the nodes are on the network of "dmz".
var pools = strings.ReplaceAll(`
{API, kind: IPAddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.200-192.0.2.204, "2001:db8:1::200-2001:db8:1::203"]}}
---
{API, kind: IPAddressPool, metadata: {name: routed}, spec: {addresses: [203.0.113.10-203.0.113.14, "2001:db8:3::10-2001:db8:3::13"]}}
---
{API, kind: IPAddressPool, metadata: {name: between}, spec: {addresses: [192.0.2.230/32]}}
---
{API, kind: IPAddressPool, metadata: {name: nodes}, spec: {nodeAddresses: {}}}
---
{API, kind: IPAddressPool, metadata: {name: dmz},
 spec: {addresses: [172.20.0.200-172.20.0.202, "2001:db8:4::200-2001:db8:4::201"], gateways: [172.20.0.1, "2001:db8:4::1"]}}
---
{API, kind: L2Advertisement, metadata: {name: lan}, spec: {ipAddressPools: [lan, spare, between]}}
---
{API, kind: L2Advertisement, metadata: {name: dmz}, spec: {ipAddressPools: [dmz], interfaces: [eth1]}}
---
{API, kind: BGPAdvertisement, metadata: {name: routed}, spec: {ipAddressPools: [routed]}}
---
{API, kind: BGPPeer, metadata: {name: router}, spec: {peerAddress: 192.0.2.1, peerASN: 64512, myASN: 64513, dualStackAddressFamily: true}}`,
	"API,", "apiVersion: lb-controller.dev/v1beta1,")

const serviceNames = 14

// portChoice is a value of the ports annotation, and the first port of its UDP range, if it has a fixed one.
type portChoice struct {
	text    string
	first   uint16
	invalid bool
}

var portChoices = []portChoice{
	{}, {"10000-19999/udp", 10000, false}, {"15000-15999/udp", 15000, false}, {"40000-49999/udp", 40000, false},
	{"auto->7000-7009/udp", 0, false}, {"2000:2050", 0, true},
}

// workload is what the storm has asked for under one name.
type workload struct {
	name, pool, sharingKey, forwarding string
	port                               uint16
	ports                              portChoice
	dual, local, egress, fenced        bool
	// pods are ready, and unready have failed their probes.
	pods, unready []*lab.Pod
	// addresses and picked are what it was last seen to hold, until it asks for something else.
	addresses []string
	picked    string
	// calls are open connections in direct mode.
	calls []call
}

// reconcile gives up whatever the rest of a request rules out, so that only invalid ports get a Service refused.
func (w *workload) reconcile() {
	if w.pool == "nodes" {
		w.forwarding, w.egress = "", false
	}
	if w.pool == "dmz" {
		w.local = false
	}
	if w.forwarding != "direct" && (w.pool == "dmz" || w.egress) || w.forwarding == "proxy" && w.ports.text != "" {
		w.forwarding = ""
	}
}

func (s *storm) apply(w *workload) {
	w.reconcile()
	// Any edit may change a mode that is left to the default.
	if w.forwarding != "direct" {
		w.hangUp(nil)
	}
	s.logf("apply %+v", *w)
	annotations := fmt.Sprintf("~pool: %q, ~sharing-key: %q, ~forwarding: %q, ~ports: %q", w.pool, w.sharingKey, w.forwarding, w.ports.text)
	if w.egress {
		annotations += `, ~egress: "true"`
	}
	s.Applyf(`{apiVersion: v1, kind: Service, metadata: {name: %s, labels: {fenced: "%t"}, annotations: {%s}},
  spec: {type: LoadBalancer, externalTrafficPolicy: %s, ipFamilyPolicy: %s, selector: {app: %[1]s}, ports: [{port: %[6]d}]}}`,
		w.name, w.fenced, strings.ReplaceAll(annotations, "~", "lb-controller.dev/"),
		map[bool]string{false: "Cluster", true: "Local"}[w.local], map[bool]string{false: "SingleStack", true: "PreferDualStack"}[w.dual], w.port)
	s.services[w.name] = w
}

func (s *storm) pickPool() string {
	if s.released {
		return pick(s, []string{"lan", "routed", "spare", "nodes"})
	}
	return pick(s, []string{"lan", "lan", "routed", "routed", "spare", "nodes", "dmz"})
}

func (s *storm) pickForwarding() string {
	return pick(s, []string{"", "nat", "direct", "direct", "proxy"})
}

func (s *storm) createRandom(name string) {
	w := &workload{
		name: name, pool: s.pickPool(), sharingKey: pick(s, []string{"", "shared"}), forwarding: s.pickForwarding(),
		port: uint16(8000 + s.random.IntN(5)), ports: pick(s, portChoices), dual: s.random.IntN(3) > 0, egress: s.random.IntN(5) == 0 && !s.released,
	}
	w.local = w.sharingKey == "" && s.random.IntN(4) == 0
	s.apply(w)
	if s.random.IntN(5) > 0 {
		s.addPod(w, pick(s, s.Nodes))
	}
}

func (s *storm) addPod(w *workload, node *lab.Node) {
	s.pods++
	name := fmt.Sprint(w.name, "-", s.pods)
	s.logf("add pod %s on %s", name, node)
	w.pods = append(w.pods, s.AddPod(name, node))
}

func (s *storm) takePod(from *[]*lab.Pod) *lab.Pod {
	i := s.random.IntN(len(*from))
	pod := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return pod
}

func (s *storm) remove(w *workload) {
	s.logf("delete %s", w.name)
	w.hangUp(nil)
	s.Delete("services", w.name)
	for _, pod := range slices.Concat(w.pods, w.unready) {
		pod.Remove()
	}
	delete(s.services, w.name)
}

func (s *storm) changeSome(count int) {
	for range count {
		name := fmt.Sprint("s", s.random.IntN(serviceNames))
		switch w, roll := s.services[name], s.random.IntN(16); {
		case roll == 0:
			s.changeSparePool()
		case roll == 1 && !s.released: // The release stored no last good version.
			s.changePeer()
		case w == nil:
			s.createRandom(name)
		case roll <= 3:
			s.remove(w)
		case roll == 4:
			s.remove(w)
			s.createRandom(name)
		case roll <= 7:
			w.ports, w.picked = pick(s, portChoices), ""
			s.apply(w)
		case roll == 8:
			w.hangUp(nil)
			w.pool, w.addresses, w.picked = s.pickPool(), nil, ""
			s.apply(w)
		case roll == 9:
			w.forwarding = s.pickForwarding()
			s.apply(w)
		default:
			s.changePods(w)
		}
	}
}

func (s *storm) changePods(w *workload) {
	switch roll := s.random.IntN(4); {
	case roll == 0 && len(w.unready) > 0:
		pod := s.takePod(&w.unready)
		s.logf("pod %s is ready again", pod.Name)
		pod.SetReady(true)
		w.pods = append(w.pods, pod)
	case roll == 1 && len(w.pods) > 0:
		pod := s.takePod(&w.pods)
		s.logf("pod %s is not ready", pod.Name)
		pod.SetReady(false)
		w.unready = append(w.unready, pod)
	case roll == 2 && len(w.pods) > 0 || len(w.pods) >= 3:
		pod := s.takePod(&w.pods)
		s.logf("remove pod %s", pod.Name)
		w.hangUp(pod)
		pod.Remove()
	default:
		s.addPod(w, pick(s, s.Nodes))
	}
}

// changeSparePool makes, moves, spoils and deletes a pool under its Services' feet.
func (s *storm) changeSparePool() {
	if s.sparePool = !s.sparePool || s.random.IntN(3) > 0; !s.sparePool {
		s.logf("delete pool spare")
		s.Delete("ipaddresspools", "spare")
		return
	}
	addresses := pick(s, []string{"192.0.2.210-192.0.2.212", `192.0.2.212-192.0.2.215, "2001:db8:1::210/126"`, "192.0.2.208/29", "192.0.2.215-192.0.2.210"})
	s.logf("set pool spare to %s", addresses)
	s.Applyf("{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: spare}, spec: {addresses: [%s]}}", addresses)
}

// changePeer spoils the only BGP peer, or mends it. Its last good version serves meanwhile.
func (s *storm) changePeer() {
	holdTime := pick(s, []string{"2s", "null"})
	s.logf("set the peer's hold time to %s", holdTime)
	s.Patch("bgppeers", "router", "{spec: {holdTime: "+holdTime+"}}")
}
