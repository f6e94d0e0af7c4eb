package storm_test

import (
	"fmt"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// The pools are small, so that they run out.
const pools = `
{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: lan}, spec: {addresses: [192.0.2.200-192.0.2.204]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: routed}, spec: {addresses: [203.0.113.10-203.0.113.14]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: between}, spec: {addresses: [192.0.2.230/32]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: L2Advertisement, metadata: {name: lan}, spec: {ipAddressPools: [lan, spare, between]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BGPAdvertisement, metadata: {name: routed}, spec: {ipAddressPools: [routed]}}
---
{apiVersion: lb-controller.dev/v1beta1, kind: BGPPeer, metadata: {name: router}, spec: {peerAddress: 192.0.2.1, peerASN: 64512, myASN: 64513}}`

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
	local, fenced                      bool
	pods                               []*lab.Pod
	// address and picked are what it was last seen to hold, until it asks for something else.
	address, picked string
}

func (w *workload) client(l *lab.Lab) lab.Client {
	if w.pool == "routed" {
		return l.Outside
	}
	return l.LAN
}

func (s *storm) create(w *workload) {
	policy := "Cluster"
	if w.local {
		policy = "Local"
	}
	s.logf("create %+v", *w)
	s.Applyf(`{apiVersion: v1, kind: Service, metadata: {name: %s, labels: {fenced: "%[12]t"}, annotations: {%[2]s: %q, %s: %q, %s: %q, %s: %q}},
  spec: {type: LoadBalancer, externalTrafficPolicy: %s, selector: {app: %[1]s}, ports: [{port: %[11]d}]}}`,
		w.name, v1beta1.AnnotationPool, w.pool, v1beta1.AnnotationSharingKey, w.sharingKey,
		v1beta1.AnnotationForwarding, w.forwarding, v1beta1.AnnotationPorts, w.ports.text, policy, w.port, w.fenced)
	s.services[w.name] = w
}

func (s *storm) createRandom(name string) {
	w := &workload{
		name: name, pool: pick(s, []string{"lan", "routed", "spare"}), sharingKey: pick(s, []string{"", "shared"}),
		forwarding: pick(s, []string{"", "", "direct"}), port: uint16(8000 + s.random.IntN(5)), ports: pick(s, portChoices),
	}
	w.local = w.sharingKey == "" && s.random.IntN(4) == 0
	s.create(w)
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

func (s *storm) remove(w *workload) {
	s.logf("delete %s", w.name)
	s.Delete("services", w.name)
	for _, pod := range w.pods {
		pod.Remove()
	}
	delete(s.services, w.name)
}

func (s *storm) changeSome(count int) {
	for range count {
		name := fmt.Sprint("s", s.random.IntN(serviceNames))
		switch w, roll := s.services[name], s.random.IntN(12); {
		case roll == 0:
			s.changeSparePool()
		case w == nil:
			s.createRandom(name)
		case roll <= 2:
			s.remove(w)
		case roll == 3:
			s.remove(w)
			s.createRandom(name)
		case roll <= 6:
			w.ports, w.picked = pick(s, portChoices), ""
			s.logf("set the ports of %s to %q", name, w.ports.text)
			s.Annotate(name, v1beta1.AnnotationPorts, w.ports.text)
		case roll == 7:
			w.pool, w.address, w.picked = pick(s, []string{"lan", "routed", "spare"}), "", ""
			s.logf("move %s to pool %s", name, w.pool)
			s.Annotate(name, v1beta1.AnnotationPool, w.pool)
		case roll <= 9 && len(w.pods) > 0 || len(w.pods) == 3:
			i := s.random.IntN(len(w.pods))
			s.logf("remove pod %s", w.pods[i].Name)
			w.pods[i].Remove()
			w.pods = slices.Delete(w.pods, i, i+1)
		default:
			s.addPod(w, pick(s, s.Nodes))
		}
	}
}

// changeSparePool makes, moves, spoils and deletes a pool under its Services' feet.
func (s *storm) changeSparePool() {
	if s.sparePool = !s.sparePool || s.random.IntN(3) > 0; !s.sparePool {
		s.logf("delete pool spare")
		s.Delete("ipaddresspools", "spare")
		return
	}
	addresses := pick(s, []string{"192.0.2.210-192.0.2.212", "192.0.2.212-192.0.2.215", "192.0.2.208/29", "192.0.2.215-192.0.2.210"})
	s.logf("set pool spare to %s", addresses)
	s.Applyf("{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: spare}, spec: {addresses: [%s]}}", addresses)
}
