package trace

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	probe   = v1beta1.PacketProbe
	answer  = v1beta1.PacketAnswer
	refusal = v1beta1.PacketRefusal
)

// sighting is a v1beta1.Sighting with its node.
type sighting struct {
	v1beta1.Sighting
	node     string
	from, to netip.AddrPort
}

// verdict makes steps of what the nodes have seen.
type verdict struct {
	Request
	Result
	mode      v1beta1.Forwarding
	endpoints []cluster.Endpoint
	reports   reports
	seen      []sighting
	// pod is the endpoint that the probe was given, if that was seen, and podPort its port.
	pod     cluster.Endpoint
	podPort uint16
	// final is true if no later report can change the outcome.
	final bool
}

// judge continues a result with the steps that the probe has taken.
func judge(before Result, request Request, subject *Subject, reports reports) *verdict {
	v := &verdict{Request: request, Result: before, mode: subject.Forwarding, endpoints: subject.Endpoints(request.Client), reports: reports}
	v.Steps = slices.Clone(v.Steps)
	for _, node := range slices.Sorted(maps.Keys(reports)) {
		for _, s := range reports[node].Sightings {
			from, _ := netip.ParseAddrPort(s.Source)
			to, _ := netip.ParseAddrPort(s.Destination)
			v.seen = append(v.seen, sighting{s, node, from, to})
		}
	}
	for _, s := range v.seen {
		// On a node's address the probe is addressed to a hostNetwork pod's before any rule has chosen one.
		i := slices.IndexFunc(v.endpoints, func(e cluster.Endpoint) bool { return e.IP == s.to.Addr() })
		if s.Packet == probe && i >= 0 && (s.to.Addr() != v.Request.Address || s.Point == v1beta1.PointLocal) {
			v.pod, v.podPort = v.endpoints[i], s.to.Port()
			v.Pod, v.PodNode = cmp.Or(v.pod.Pod, v.pod.IP.String()), v.pod.Node
		}
	}
	v.GotThrough = v.entry() && v.steering() && v.podNode() && v.arrival() && v.answer()
	return v
}

// find gives the last sighting of a packet at one of the points, on a node or, for "", on any.
func (v *verdict) find(node string, packet v1beta1.PacketKind, points ...v1beta1.Point) (sighting, bool) {
	for _, s := range slices.Backward(v.seen) {
		if s.Packet == packet && cmp.Or(node, s.node) == s.node && (len(points) == 0 || slices.Contains(points, s.Point)) {
			return s, true
		}
	}
	return sighting{}, false
}

func (v *verdict) saw(node string, packet v1beta1.PacketKind, points ...v1beta1.Point) bool {
	_, ok := v.find(node, packet, points...)
	return ok
}

// next is the node after the entry node: the pod's, or one that has seen the probe. It is empty if none is known.
func (v *verdict) next() string {
	if i := slices.IndexFunc(v.seen, func(s sighting) bool { return s.Packet == probe && s.node != v.Node }); i >= 0 && v.PodNode == "" {
		return v.seen[i].node
	}
	return v.PodNode
}

func (v *verdict) entry() bool {
	received, ok := v.find(v.Node, probe, v1beta1.PointReceived)
	if !ok {
		return v.fail(stepEntryNode, v.Node, fmt.Sprintf("The probe did not arrive on the uplink of %s.", v.Node), "Check that the link is up, and look for tc filters on lo.")
	}
	leftUnchanged := v.mode == v1beta1.ForwardingDirect && !v.saw(v.Node, probe, v1beta1.PointRouting) && !v.saw(v.Node, refusal) && len(v.otherPodNodes()) > 0
	if v.Pod == "" && v.next() == "" && !v.saw("", answer) && (!leftUnchanged || v.saw(v.Node, probe, v1beta1.PointDropped)) {
		return v.unserved(stepEntryNode, v.Node)
	}
	return v.pass(stepEntryNode, v.Node, "%s received the probe on %s.", v.Node, received.Interface)
}

func (v *verdict) otherPodNodes() []string {
	return slices.DeleteFunc(podNodes(v.endpoints), func(node string) bool { return node == v.Node })
}

// unserved explains why a node gave the probe no pod.
func (v *verdict) unserved(step, node string) bool {
	cure := "Check that a ready pod has this port and, with externalTrafficPolicy: Local, runs on this node. Then read the speaker's log."
	if v.mode == v1beta1.ForwardingProxy {
		cure = "Check that a pod is ready, and that kube-proxy, or the CNI that replaces it, runs on this node."
	}
	dropped, isDropped := v.find(node, probe, v1beta1.PointDropped)
	stopped, isStopped := v.find(node, probe, v1beta1.PointStopped)
	switch {
	case isDropped && !servesServices(dropped):
		return v.dropped(step, dropped)
	case isDropped:
		v.dropped(step, dropped)
		last := &v.Steps[len(v.Steps)-1]
		last.Message, last.Cure = "No pod was chosen. "+last.Message, cure
		return false
	case isStopped && stopped.to.Addr() != v.Request.Address:
		v.final = true
		return v.fail(step, node, fmt.Sprintf("%s sends it to %s, which is no endpoint of the Service.", node, stopped.to), "Look for another DNAT rule, or a hostPort, on that port.")
	case isStopped || v.saw(node, refusal):
		v.final = true
		return v.fail(step, node, fmt.Sprintf("Nothing on %s gave the probe a pod.", node), cure)
	case v.reports[node].Obstacle != "":
		return v.fail(step, node, fmt.Sprintf("Nothing on %s gave the probe a pod, and it was not routed. %s", node, v.reports[node].Obstacle), cure)
	}
	return v.fail(step, node, fmt.Sprintf("The probe vanished on %s before it was seen to have a pod, where no nftables rule drops it.", node),
		"If the CNI works in eBPF, check the pods' NetworkPolicies. Else look at our own drops in `lb-controller status`, and at iptables-legacy. "+cure)
}

// servesServices reports whether the rule is the speaker's or kube-proxy's, which drop only what they have no pod for.
func servesServices(s sighting) bool {
	return strings.HasSuffix(s.Table, " lb-controller") || strings.HasSuffix(s.Table, " kube-proxy") || strings.HasSuffix(s.Chain, "-SERVICES") && strings.HasPrefix(s.Chain, "KUBE-")
}

// policyChains begin the names of the chains in which Calico, kube-router and Weave enforce NetworkPolicy.
var policyChains = []string{"cali-", "filter-cali-", "KUBE-NWPLCY", "KUBE-POD-FW", "WEAVE-NPC"}

func (v *verdict) dropped(step string, s sighting) bool {
	by, what := "the policy", "the probe"
	if s.Rule != 0 {
		by = fmt.Sprint("the rule with handle ", s.Rule)
	}
	if s.Packet != probe {
		what = "the answer"
	}
	cure := fmt.Sprintf("Let that chain accept %s from %s to %s. If it enforces a NetworkPolicy, change the policy.", v.Protocol, s.from.Addr(), s.to.Addr())
	if slices.ContainsFunc(policyChains, func(prefix string) bool { return strings.HasPrefix(s.Chain, prefix) }) {
		cure = fmt.Sprintf("That chain enforces NetworkPolicy. Let the pod's policies admit %s from %s to %s.", v.Protocol, s.from.Addr(), s.to)
	}
	if s.Packet == probe && s.from.Addr() != v.Request.Client {
		cure += " The source is the entry node's: with forwarding: direct, or externalTrafficPolicy: Local, it is the client's."
	}
	v.fail(step, s.node, fmt.Sprintf("On %s, %s of chain %s in table %s dropped %s.", s.node, by, s.Chain, s.Table, what), cure)
	v.Steps[len(v.Steps)-1].Table, v.Steps[len(v.Steps)-1].Chain, v.final = s.Table, s.Chain, true
	return false
}

// stuck explains why a probe that had its pod did not get out of a node.
func (v *verdict) stuck(step, node string) bool {
	if s, ok := v.find(node, probe, v1beta1.PointDropped); ok {
		return v.dropped(step, s)
	}
	last, _ := v.find(node, probe, v1beta1.PointRouting, v1beta1.PointForwarding, v1beta1.PointRouted)
	switch obstacle := v.reports[node].Obstacle; {
	case v.saw(node, probe, v1beta1.PointStopped):
		v.final = true
		return v.fail(step, node, fmt.Sprintf("%s chose %s, and the trace stopped there, since no speaker could have kept the answer in the cluster.", node, v.pod.IP),
			"Only a pod on a node with a running speaker can be traced.")
	case obstacle != "":
		cause, cure, _ := strings.Cut(obstacle, ". ")
		return v.fail(step, node, fmt.Sprintf("%s did not route the probe. %s.", node, cause), cure)
	case last.Point == v1beta1.PointRouted:
		return v.fail(step, node, fmt.Sprintf("The probe passed netfilter on %s, but went out on no interface.", node),
			"Check that the pod, or the next hop to it, is there and answers ARP or NDP. Where the CNI enforces NetworkPolicy in eBPF, check the policies.")
	case last.Point == "":
		return v.fail(step, node, fmt.Sprintf("An eBPF program on %s took the probe ahead of netfilter, and it was not seen to reach a pod.", node),
			"Check the pod's NetworkPolicies. A CNI that hands packets straight to the pod hides a UDP probe that gets no answer: try a TCP port.")
	}
	return v.fail(step, node, fmt.Sprintf("The probe vanished in netfilter on %s, where no nftables rule drops it.", node), "Check the FORWARD chain with iptables-legacy, and IPsec policies.")
}

func (v *verdict) steering() bool {
	next := v.next()
	sent, isSent := v.find(v.Node, probe, v1beta1.PointSent)
	_, watched := v.reports[next]
	switch {
	case next == v.Node:
		return v.pass(stepSteering, v.Node, "%s chose %s, which runs there.", v.Node, v.Pod)
	case next == "" && v.Pod == "" && v.saw("", answer):
		return v.pass(stepSteering, v.Node, "The cluster's proxy took it, and does not show where to.")
	case next == "" && v.Pod == "":
		return v.fail(stepSteering, v.Node, fmt.Sprintf("The probe was to go from %s to a pod's node (%s), and none received it.", v.Node, printable.Abridge(v.otherPodNodes(), 4, ", ")),
			"Let the network between the nodes carry packets that have the client's and the Service's addresses, and the speakers' tunnel. If the pod may be on the entry node and the CNI works in eBPF, check its NetworkPolicies. `lb-controller status` lists our own drops.")
	case v.saw(next, probe) && next != "", !watched && (isSent || v.saw("", answer)):
		how := "with the client's address"
		if s, ok := v.find(next, probe); ok && s.from.Addr() != v.Request.Client || isSent && sent.from.Addr() != v.Request.Client {
			how = "from its own address"
		}
		return v.pass(stepSteering, v.Node, "%s sent it on to %s, %s.", v.Node, next, how)
	case isSent:
		return v.fail(stepSteering, v.Node, fmt.Sprintf("The probe left %s by %s for %s, and did not arrive on %s.", v.Node, sent.Interface, v.Pod, next),
			"Check the pod network between the two nodes: routes, the CNI's tunnel, and firewalls on the way.")
	}
	return v.stuck(stepSteering, v.Node)
}

func (v *verdict) podNode() bool {
	node := v.next()
	_, watched := v.reports[node]
	cameBack := v.saw("", answer) || v.saw("", refusal)
	delivered := slices.ContainsFunc(v.seen, func(s sighting) bool {
		return s.node == node && s.Packet == probe && s.to.Addr() == v.pod.IP && (s.Point == v1beta1.PointSent || s.Point == v1beta1.PointLocal)
	})
	switch {
	case !watched && cameBack:
		return v.pass(stepPodNode, node, "No speaker could watch there, but something came back.")
	case !watched:
		return v.fail(stepPodNode, node, fmt.Sprintf("Nothing came back from %s, and no speaker there could watch the probe.", node), "Start the speaker on that node, and trace again.")
	case v.Pod == "" && !v.saw("", answer):
		return v.unserved(stepPodNode, node)
	case delivered && !v.saw(node, probe, v1beta1.PointDropped) || v.saw("", answer) || v.refusedByPod():
		return v.pass(stepPodNode, node, "%s passed it on to %s.", node, cmp.Or(v.Pod, "a pod"))
	}
	return v.stuck(stepPodNode, node)
}

func (v *verdict) refusedByPod() bool {
	return slices.ContainsFunc(v.seen, func(s sighting) bool { return s.Packet == refusal && s.from.Addr() == v.pod.IP })
}

func (v *verdict) arrival() bool {
	const listenCure = "Have the program listen on that port, on the pod's address or on all. Or correct the targetPort."
	pod, port := cmp.Or(v.Pod, "A pod"), Request{Port: cmp.Or(v.podPort, v.Request.Port), Protocol: v.Protocol}.portText()
	switch {
	case v.saw("", answer):
	case v.saw("", refusal):
		v.final = true
		return v.fail(stepPod, v.PodNode, fmt.Sprintf("%s on %s refused the probe: nothing listens on %s there.", pod, v.PodNode, port), listenCure)
	case v.Protocol == ports.TCP:
		return v.fail(stepPod, v.PodNode, fmt.Sprintf("%s on %s received the probe on %s, and did not answer.", pod, v.PodNode, port),
			"Check that the program accepts connections, and look for a firewall or a missing default route inside the pod.")
	case v.podRefuses():
		return v.fail(stepPod, v.PodNode, fmt.Sprintf("%s on %s received the probe on %s. It refuses the clients' datagrams, and has used up its ICMP errors on those.", pod, v.PodNode, port),
			listenCure)
	}
	return v.pass(stepPod, v.PodNode, "%s received it on %s.", pod, port)
}

// podRefuses goes by the nodes' counters, since a host sends only about one ICMP error a second to each client.
func (v *verdict) podRefuses() bool {
	for _, report := range v.reports {
		if slices.Contains(report.Refusing, v.pod.IP.String()) {
			return true
		}
	}
	return false
}

func (v *verdict) answer() bool {
	if s, ok := v.find("", answer, v1beta1.PointDropped); ok {
		return v.dropped(stepAnswer, s)
	}
	if !v.saw("", answer) {
		return v.pass(stepAnswer, "", "None came, and no ICMP error either. That is enough for UDP.")
	}
	s, ok := v.find("", answer, v1beta1.PointStopped)
	switch {
	case !ok:
		return v.fail(stepAnswer, v.PodNode, fmt.Sprintf("%s answered, but the answer was lost between %s and the way out.", v.Pod, v.PodNode),
			"Check the routes from that node to the client and to the entry node, its rp_filter, and the pod's egress NetworkPolicy.")
	case v.mode == v1beta1.ForwardingNAT && s.from.Addr() != v.Request.Address:
		v.final = true
		return v.fail(stepAnswer, s.node, fmt.Sprintf("The answer would leave %s from %s, not from the Service's address.", s.node, s.from.Addr()),
			"The pod's packets skip conntrack there, or return by another node. Use forwarding: direct.")
	}
	// The report of the pod's node may still be on its way.
	_, watched := v.reports[v.PodNode]
	v.final = v.Pod != "" && (!watched || v.saw(v.PodNode, probe))
	return v.pass(stepAnswer, s.node, "It came back as far as the way out of %s, where the trace stopped it.", s.node)
}
