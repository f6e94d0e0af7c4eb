package dataplanetest

import (
	"net/netip"
	"strings"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func drawList(t *rapid.T, label string, choices ...string) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(choices), 0, 4).Draw(t, label), " ")
}

// DrawService makes Services that contradict themselves and each other, as no controller would.
func DrawService(t *rapid.T, name string) *Service {
	s := NewService(name, rapid.SampledFrom([]v1beta1.Forwarding{nat, nat, direct, direct, proxy}).Draw(t, "mode"),
		drawList(t, "listeners", "all", "all/udp", "10-19/udp", "15-25/udp", "12-14->16-18/udp", "20-23->10-13/tcp+udp", "65530-65535/udp",
			"13/udp", "spec:13/udp", "spec:17->13/udp", "spec:21->9/tcp"),
		drawList(t, "pods", "a1", "a1?", "b1", "b1-", "a2", "a3?", "node1", "node2"))
	s.At(rapid.SampledFrom([]Dual{VIP, OtherVIP}).Draw(t, "address"))
	s.Delivery = rapid.SampledFrom([]v1beta1.Delivery{
		v1beta1.DeliveryAnnounced, v1beta1.DeliveryAnnounced, v1beta1.DeliveryNodeAddresses,
		v1beta1.DeliveryPassthrough, v1beta1.DeliveryNodePorts, v1beta1.DeliveryNone,
	}).Draw(t, "delivery")
	for i := range s.Listeners {
		s.Listeners[i].NodePort = rapid.SampledFrom([]uint16{0, 11, 20, 65534}).Draw(t, "nodePort")
	}
	s.ClusterIPs = ClusterIP[:1]
	s.ExternalLocal, s.InternalLocal = rapid.Bool().Draw(t, "external"), rapid.Bool().Draw(t, "internal")
	s.PortsPerPod = rapid.SampledFrom([]int{0, 0, 1, 3, 100000}).Draw(t, "perPod")
	s.SourceRanges = Prefixes(strings.Fields(drawList(t, "sources", "10.0.0.0/8", "10.1.0.0/16", "0.0.0.0/0", "::/0"))...)
	s.Affinity = rapid.SampledFrom([]v1beta1.Affinity{"", v1beta1.AffinityClient, v1beta1.AffinityFlow}).Draw(t, "affinity")
	switch rapid.IntRange(0, 4).Draw(t, "identity") {
	case 3:
		s.WithEgress().Service.Selector = map[string]string{"pod": "a1"}
	case 4:
		s.PerPod().PortsPerPod = 0
	}
	return s
}

// DrawChange makes a change to node1's inputs. It replaces any earlier change with the same key.
func DrawChange(t *rapid.T) (key string, change func(*forwarding.Resolver)) {
	name := rapid.SampledFrom([]string{"x", "y", "z"}).Draw(t, "name")
	switch rapid.IntRange(0, 9).Draw(t, "change") {
	case 0:
		return name, func(r *forwarding.Resolver) { r.DeleteService("app." + name) }
	case 1:
		addrs := AddrsOf("a1")
		pod := rapid.SampledFrom([]*forwarding.Pod{
			{Namespace: "app", Labels: map[string]string{"pod": "a1"}}, {Namespace: "app", Labels: map[string]string{"pod": "a1"}, IPs: addrs[:]},
			nil, {Namespace: "app", IPs: addrs[:]}, {Namespace: "other", IPs: addrs[:]}, {Namespace: "app", IPs: addrs[:], HostNetwork: true},
			{Namespace: "app", IPs: addrs[:], HostPorts: []forwarding.HostPort{{Protocol: ports.UDP, Port: 13}, {Protocol: ports.UDP, Port: 65535}}},
		}).Draw(t, "pod")
		return "a1", func(r *forwarding.Resolver) { r.SetPod("a1", pod) }
	case 2:
		name := rapid.SampledFrom([]string{"node1", "node2"}).Draw(t, "node")
		node := rapid.SampledFrom([]*cluster.Node{nil, NodeOf(name), {Internal: NodeOf(name).Internal[:1]}, {Internal: VIP[:]}}).Draw(t, "addresses")
		return name, func(r *forwarding.Resolver) { r.SetNode(name, node) }
	case 4:
		lost := map[string]bool{rapid.SampledFrom([]string{"node2", "node3"}).Draw(t, "lost"): true}
		return "lost", func(r *forwarding.Resolver) { r.SetLostNodes(lost) }
	case 3:
		onLinks := map[netip.Addr]bool{rapid.SampledFrom([]Dual{VIP, OtherVIP}).Draw(t, "link")[0]: true}
		return "links", func(r *forwarding.Resolver) { r.SetLinkAddresses(onLinks) }
	}
	service := DrawService(t, name).On("node1", rapid.SampledFrom([]string{"node1", "node2"}).Draw(t, "entry"))
	return name, func(r *forwarding.Resolver) { r.SetService(service) }
}
