package script

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// history makes up a script from a seed: it changes everything at random while it breaks everything in turn.
type history struct {
	random *rand.Rand
	// lines are commands. Only the last argument of one may be quoted.
	lines    []string
	nodes    []string
	services map[string]*workload
	pools    []string
	pods     int
	hasSpare bool
}

// workload is what has been asked for under one name.
type workload struct {
	name, pool, sharingKey, forwarding, ports, families, policy, egress string
	port                                                                int
	pods                                                                []string
}

const (
	serviceNames = 8
	rounds       = 3
	badPorts     = "2000:2050"
)

var portChoices = []string{"", "10000-19999/udp", "15000-15999/udp", "40000-49999/udp", "auto->7000-7009/udp", badPorts}

func pick[T any](h *history, choices ...T) T { return choices[h.random.IntN(len(choices))] }

func (h *history) add(format string, args ...any) {
	h.lines = append(h.lines, fmt.Sprintf(format, args...))
}

func newHistory(seed uint64) []string {
	h := &history{random: rand.New(rand.NewPCG(seed, 1)), services: map[string]*workload{}, pools: []string{"lan", "routed", "spare", "nodes"}}
	for i := range pick(h, 2, 3, 3, 4) {
		h.nodes = append(h.nodes, fmt.Sprint("node-", i+1))
	}
	h.add("cluster -nodes %d -jitter %d", len(h.nodes), seed)
	h.add("start controller-2")
	h.add("apply simulation.yaml")
	if pick(h, false, true) {
		h.add("patch BGPPeer router 'spec: {enableGracefulRestart: true}'")
	}
	h.changeSome(12)
	h.add("check")
	for range rounds {
		h.round()
	}
	return h.lines
}

func (h *history) round() {
	h.changeSome(2)
	var cures []string
	apiIsUp := true
	for range pick(h, 1, 1, 2) {
		f := pick(h, faults...)
		node := pick(h, h.nodes...)
		h.lines = append(h.lines, strings.Split(strings.ReplaceAll(f.inflict, "NODE", node), "; ")...)
		cures = append(strings.Split(strings.ReplaceAll(f.cure, "NODE", node), "; "), cures...)
		apiIsUp = apiIsUp && f.inflict != "sigkill apiserver"
		h.pause()
	}
	if apiIsUp {
		h.changeSome(4)
	}
	// The longer times outlast a hold, a Lease and a BGP session.
	h.add("sleep %s", pick(h, "100ms", "1s", "3s", "12s", "45s", "100s"))
	for _, cure := range cures {
		h.add("%s", cure)
		h.pause()
	}
	h.changeSome(2)
	h.add("check")
}

func (h *history) pause() {
	if h.random.IntN(2) == 0 {
		h.add("sleep %s", pick(h, "2ms", "5ms", "10ms", "50ms", "400ms", "2s"))
	}
}

var faults = []struct{ inflict, cure string }{
	{"sigkill controllers", "start controllers"},
	{"sigterm controller", "start controller"},
	{"freeze controller", "thaw controller"},
	{"refuse-writes Service/status", "sigkill controllers; heal; start controllers"},
	{"refuse-writes LoadBalancer", "heal"},
	{"lose-requests", "heal"},
	{"delay-watch controller LoadBalancer 3s", "heal"},
	{"delay-watch controller Service 3s", "heal"},
	{"delay-watch NODE LoadBalancer 3s", "heal"},
	{"sigkill apiserver", "start apiserver"},
	{"sigkill router", "start router"},
	{"sigkill NODE", "start NODE"},
	{"sigterm NODE", "start NODE"},
	{"sigkill all", "start all"},
	{"freeze NODE", "thaw NODE"},
	{"crash NODE", "boot NODE"},
	{"unplug NODE", "plug NODE"},
	{"partition NODE", "heal"},
	{"block-gossip NODE", "heal"},
	{"lose-receipts", "heal"},
	{"refuse-rules NODE", "heal"},
}

func (h *history) changeSome(count int) {
	for range count {
		name := fmt.Sprint("s", h.random.IntN(serviceNames))
		switch w, roll := h.services[name], h.random.IntN(15); {
		case roll == 0:
			h.changeSparePool()
		case w == nil:
			h.create(name)
		case roll <= 2:
			h.remove(w)
		case roll == 3:
			h.remove(w)
			h.create(name)
		case roll <= 6:
			w.ports = pick(h, portChoices...)
			h.apply(w)
		case roll == 7:
			w.pool = pick(h, h.pools...)
			h.apply(w)
		case roll == 8:
			w.forwarding = pick(h, "", "nat", "direct", "proxy")
			h.apply(w)
		case roll <= 10 && len(w.pods) > 0:
			h.add("pod %s %s", pick(h, w.pods...), pick(h, "ready", "unready", "terminating"))
		case roll <= 12 && len(w.pods) > 0 || len(w.pods) == 3:
			i := h.random.IntN(len(w.pods))
			h.add("delete Pod %s", w.pods[i])
			w.pods = slices.Delete(w.pods, i, i+1)
		default:
			h.addPod(w)
		}
		h.pause()
	}
}

func (h *history) create(name string) {
	w := &workload{
		name: name, pool: pick(h, h.pools...), sharingKey: pick(h, "", "shared"), forwarding: pick(h, "", "", "nat", "direct"),
		port: 8000 + h.random.IntN(5), ports: pick(h, portChoices...), families: pick(h, "SingleStack", "PreferDualStack"),
	}
	if w.sharingKey == "" && h.random.IntN(3) == 0 {
		w.policy = "Local"
	}
	if h.random.IntN(5) == 0 {
		w.egress = "true"
	}
	h.services[name] = w
	if h.apply(w); h.random.IntN(5) > 0 {
		h.addPod(w)
	}
}

func (h *history) apply(w *workload) {
	// The modes that a Service's ports or pool rule out are refused too, in ways of their own.
	accepted := fmt.Sprint(w.ports != badPorts)
	if w.ports != badPorts && (w.forwarding == "proxy" || w.pool == "nodes" || w.egress != "" && w.forwarding == "nat") {
		accepted = ""
	}
	line := fmt.Sprintf("service %s spec.ports=%d/tcp spec.ipFamilyPolicy=%s spec.externalTrafficPolicy=%s", w.name, w.port, w.families, cmp.Or(w.policy, "Cluster"))
	for _, annotation := range [][2]string{{"pool", w.pool}, {"ports", w.ports}, {"sharing-key", w.sharingKey}, {"forwarding", w.forwarding}, {"egress", w.egress}, {expectAnnotation, accepted}} {
		if annotation[1] != "" {
			line += " " + annotation[0] + "=" + annotation[1]
		}
	}
	h.add("%s", line)
}

func (h *history) addPod(w *workload) {
	h.pods++
	w.pods = append(w.pods, fmt.Sprint(w.name, "-", h.pods))
	h.add("pod %s %s", w.pods[len(w.pods)-1], pick(h, h.nodes...))
}

func (h *history) remove(w *workload) {
	h.add("delete Service %s", w.name)
	for _, pod := range w.pods {
		h.add("delete Pod %s", pod)
	}
	delete(h.services, w.name)
}

// changeSparePool makes, moves, spoils and deletes a pool under its Services' feet.
func (h *history) changeSparePool() {
	if h.hasSpare = !h.hasSpare || h.random.IntN(3) > 0; !h.hasSpare {
		h.add("delete IPAddressPool spare")
		return
	}
	addresses := pick(h, "192.0.2.210-192.0.2.212", "192.0.2.212-192.0.2.215", "192.0.2.208/29", "192.0.2.215-192.0.2.210")
	h.add("apply IPAddressPool spare 'addresses: [%s]'", addresses)
}
