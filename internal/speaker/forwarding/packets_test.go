package forwarding_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const nat, direct, proxy = v1beta1.ForwardingNAT, v1beta1.ForwardingDirect, v1beta1.ForwardingProxy

type service = dataplanetest.Service

// names gives the addresses that the tables speak of.
var names = func() map[string]netip.Addr {
	all := map[string]netip.Addr{"vip": dataplanetest.VIP[0], "vip2": dataplanetest.OtherVIP[0], "clusterIP": dataplanetest.ClusterIP[0], "client": dataplanetest.Outsider(1)[0]}
	for _, name := range strings.Fields("node1 node2 a1 b1 a2 b2 a3") {
		all[name] = dataplanetest.AddrsOf(name)[0]
	}
	return all
}()

func nameOf(addr netip.Addr, port uint16) string {
	for name, known := range names {
		if known == addr {
			return fmt.Sprint(name, ":", port)
		}
	}
	return netip.AddrPortFrom(addr, port).String()
}

// follow answers "UDP client vip 53" with where that ends up on node1, and "UDP a1 53" with the source of what a1 sends from that port.
func follow(state *dataplane.State, packet string) string {
	var protocol ports.Protocol
	var from, to string
	var port uint16
	if _, err := fmt.Sscan(packet, &protocol, &from, &to, &port); err != nil {
		_, _ = fmt.Sscan(to, &port)
		if source, ok := state.Identity(protocol, netip.AddrPortFrom(names[from], port), names["client"]); ok {
			return nameOf(source.Addr(), source.Port())
		}
		return "unchanged"
	}
	verdict, route, pods := state.Lookup(protocol, names[from], netip.AddrPortFrom(names[to], port))
	if verdict != dataplane.Forwarded {
		return string(verdict)
	}
	var chosen []string
	for _, e := range pods.Endpoints {
		if e.Chosen {
			chosen = append(chosen, nameOf(e.IP, pods.Port(route.Listener, e.IP, port)))
		}
	}
	return strings.Join(chosen, " ")
}

func TestWherePacketsEndUp(t *testing.T) {
	one := dataplanetest.NewService
	with := func(s *service, edit func(*service)) []*service { edit(s); return []*service{s} }
	for name, c := range map[string]struct {
		services []*service
		want     map[string]string
	}{
		"a port lies inside its own shifted range": {
			[]*service{one("s", nat, "100-199->200-299/udp spec:150->80/udp", "a1 a2")},
			map[string]string{"UDP client vip 199": "a1:299 a2:299", "UDP client vip 150": "a1:80 a2:80", "TCP client vip 150": "refused", "UDP client vip2 150": "ignored", "UDP a1 205": "vip:105", "UDP a1 80": "vip:150", "UDP b1 205": "unchanged"},
		},
		"the older Service has a contested port": {
			[]*service{one("z", nat, "100-199/udp", "a1"), one("a", nat, "150-299/udp spec:100/udp", "b1"), one("b", nat, "150-399/udp", "a1").At(dataplanetest.OtherVIP)},
			map[string]string{"UDP client vip 100": "a1:100", "UDP client vip 199": "a1:199", "UDP client vip 200": "b1:200", "UDP a1 199": "vip:199", "UDP a1 200": "vip2:200"},
		},
		"draining pods serve when no other does": {
			[]*service{one("s", nat, "spec:53/udp", "a1- a2?"), one("t", nat, "spec:54/udp", "a1- a2"), one("u", nat, "spec:55/udp", "a1?")},
			map[string]string{"UDP client vip 53": "a1:53", "UDP client vip 54": "a2:54", "UDP client vip 55": "refused"},
		},
		"a named port differs by pod": {
			with(one("s", nat, "spec:80->8080/tcp", "a1 a2 a3"), func(s *service) { s.PodPorts = map[string]uint16{"a2": 9090, "a3": 0} }),
			map[string]string{"TCP client vip 80": "a1:8080 a2:9090"},
		},
		"each ordinal has a slice": {
			with(one("s", nat, "spec:53/udp 100-349/udp", "a1 a2 a3"), func(s *service) { s.PortsPerPod = 100 }),
			map[string]string{"UDP client vip 53": "a1:53 a2:53 a3:53", "UDP client vip 199": "a1:199", "UDP client vip 200": "a2:200", "UDP client vip 300": "refused"},
		},
		"each range has slices of its own size": {
			with(one("s", nat, "1000-2999/udp 7881-7882/tcp 10000-10001/udp", "a2 a1"), func(s *service) {
				for i, l := range s.Listeners {
					s.Listeners[i].PerPod, s.Listeners[i].SameTarget = uint16(l.Len()/2), l.First == 10000
				}
			}),
			map[string]string{
				"UDP client vip 1999": "a2:1999", "UDP client vip 2000": "a1:2000", "TCP client vip 7882": "a1:7882",
				"UDP client vip 10000": "a2:10000", "UDP client vip 10001": "a1:10000", "UDP a1 10000": "vip:10001",
			},
		},
		"each ordinal has an address": {
			with(one("s", nat, "spec:53/udp 10-19/udp", "b1 a1 a2").PerPod(), func(s *service) { s.ClusterIPs = dataplanetest.ClusterIP[:] }),
			map[string]string{"UDP client vip 53": "b1:53", "UDP client vip2 10": "a1:10", "UDP b1 clusterIP 10": "a1:10 b1:10 a2:10", "UDP b1 10": "vip:10", "UDP a1 53": "vip2:53"},
		},
		"an ordinal's address waits for its pod": {
			[]*service{one("s", direct, "spec:53/udp", "b1").PerPod()},
			map[string]string{"UDP client vip2 53": "refused"},
		},
		"Local with no pod here": {
			with(one("s", nat, "10-19/udp", "a2"), func(s *service) {
				s.ExternalLocal, s.InternalLocal, s.ClusterIPs = true, true, dataplanetest.ClusterIP[:]
			}),
			map[string]string{"UDP client vip 10": "no local pod", "UDP b1 vip 10": "a2:10", "UDP b1 clusterIP 10": "ignored"},
		},
		"source ranges spare the ClusterIP": {
			with(one("s", nat, "10-19/udp", "a2"), func(s *service) {
				s.SourceRanges, s.ClusterIPs = dataplanetest.Prefixes("192.0.2.0/24", "nonsense"), dataplanetest.ClusterIP[:]
			}),
			map[string]string{"UDP client vip 10": "denied", "UDP node2 vip 10": "a2:10", "UDP b1 clusterIP 10": "a2:10"},
		},
		"a cloud's probes go to the node": {
			with(one("s", nat, "all", "a2"), func(s *service) {
				s.Delivery, s.HealthCheckPort, s.HealthCheckSources = v1beta1.DeliveryPassthrough, 10256, dataplanetest.Prefixes("198.51.100.0/24")
			}),
			map[string]string{"TCP client vip 10256": "health check", "TCP node2 vip 10256": "a2:10256"},
		},
		"the proxy keeps its listeners": {
			[]*service{one("s", proxy, "spec:80/tcp", "")},
			map[string]string{"TCP client vip 80": "proxied", "TCP client vip 22": "refused"},
		},
		"no hostNetwork pod gets every port": {
			[]*service{one("s", direct, "all", "node2 a2")},
			map[string]string{"TCP client vip 22": "a2:22"},
		},
		"a pod that is not ready keeps its own TCP": {
			[]*service{one("s", direct, "all", "a1?")},
			map[string]string{"UDP a1 5060": "vip:5060", "TCP a1 5060": "unchanged"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := dataplanetest.NewResolver("node1")
			for _, s := range c.services {
				r.SetService(s.On("node1", "node1"))
			}
			state := resolve(r)
			for packet, want := range c.want {
				dataplanetest.Equal(t, packet, follow(state, packet), want)
			}
		})
	}
}

func TestHints(t *testing.T) {
	r, s := dataplanetest.NewResolver("node1"), dataplanetest.NewService("s", nat, "spec:53/udp", "a1 a2").On("node1", "node1")
	s.Slices[0].Endpoints[0].ForZones, s.Slices[1].Endpoints[0].ForZones = "west ", "east "
	r.SetService(s)
	var state dataplane.State
	for zone, want := range map[string]string{"east": "a2:53", "west": "a1:53", "south": "a1:53 a2:53"} {
		node := dataplanetest.NodeOf("node1")
		node.Labels = map[string]string{corev1.LabelTopologyZone: zone}
		r.SetNode("node1", node)
		state.Apply(r.Resolve())
		dataplanetest.Equal(t, "the pods for "+zone, follow(&state, "UDP client vip 53"), want)
	}
}

func TestAForgedEndpointGetsNoIdentity(t *testing.T) {
	r, s := dataplanetest.NewResolver("node1"), dataplanetest.NewService("s", direct, "10-19/udp", "a1")
	s.Service.Key.Namespace = "other"
	r.SetService(s.On("node1", "node1"))
	dataplanetest.Equal(t, "the source", follow(resolve(r), "UDP a1 10"), "unchanged")
}

func TestPodsBeyondTheLimitAreLeftOutEvenly(t *testing.T) {
	r, s := forwarding.New("node1"), dataplanetest.NewService("s", nat, "1000-9999->2000-10999/udp", "").On("node1", "node1")
	s.Slices = []*cluster.Slice{{}}
	for i := range forwarding.MaxEndpoints + 1 {
		e := cluster.Endpoint{IP: netip.AddrFrom4([4]byte{10, 1, byte(i >> 8), byte(i)}), Node: fmt.Sprint("far", i/100), Pod: "p", Ready: i%10 != 0}
		s.Slices[0].Endpoints = append(s.Slices[0].Endpoints, e)
	}
	r.SetService(s)
	byNode := map[string]int{}
	for _, e := range resolve(r).Services["app.s"].PodSets[0].Endpoints {
		dataplanetest.Equal(t, "a pod that is used serves", e.Serving, true)
		byNode[e.Node]++
	}
	counts := slices.Sorted(maps.Values(byNode))
	if len(counts) != 50 || counts[49]-counts[0] > 1 || !strings.Contains(fmt.Sprint(r.Faults()), " of 5001 endpoints") {
		t.Errorf("the nodes have %v pods, and the faults are %v", counts, r.Faults())
	}
}

func TestPodsOfALostNodeGetNoClientsWhileOthersServe(t *testing.T) {
	r := dataplanetest.NewResolver("node1")
	r.SetService(dataplanetest.NewService("s", nat, "spec:53/udp", "a2 a3-").On("node1", "node1"))
	var state dataplane.State
	for lost, want := range map[string]string{"": "a2:53", "node2": "a3:53", "node3": "a2:53", "node2 node3": "a2:53"} {
		nodes := map[string]bool{}
		for _, name := range strings.Fields(lost) {
			nodes[name] = true
		}
		r.SetLostNodes(nodes)
		state.Apply(r.Resolve())
		dataplanetest.Equal(t, "the pods without "+lost, follow(&state, "UDP client vip 53"), want)
	}
}

func TestEgressHoldsFromBeforeAPodHasAnAddress(t *testing.T) {
	r, addrs := dataplanetest.NewResolver("node1"), dataplanetest.AddrsOf("c1")
	older, younger := dataplanetest.NewService("z", direct, "", "").WithEgress(), dataplanetest.NewService("a", direct, "", "b1?").At(dataplanetest.OtherVIP).WithEgress()
	labels := map[string]string{"app": "mail"}
	older.Service.Selector, younger.Service.Selector, older.Addresses = labels, labels, older.Addresses[:1]
	r.SetService(younger.On("node1", "node1"))
	r.SetService(older.On("node1", "node1"))
	var state dataplane.State
	check := func(when string, awaits bool, want map[netip.Addr]string) {
		t.Helper()
		state.Apply(r.Resolve())
		dataplanetest.Equal(t, "waiting "+when, state.Cluster.AwaitsEgressPod, awaits)
		for pod, want := range want {
			dataplanetest.Equal(t, fmt.Sprint("the egress of ", pod, " ", when), fmt.Sprint(state.Pods[pod].Egress), want)
		}
	}
	r.SetPod("stranger", &forwarding.Pod{Namespace: "other", Labels: labels})
	check("at first", false, map[netip.Addr]string{names["a1"]: "<nil>", names["b1"]: "&{app.a 203.0.113.11 41000-41999}"})
	r.SetPod("mail", &forwarding.Pod{Namespace: "app", Labels: labels})
	check("with a new pod", true, nil)
	r.SetPod("mail", &forwarding.Pod{Namespace: "app", Labels: labels, IPs: addrs[:]})
	check("once it has addresses", false, map[netip.Addr]string{addrs[0]: "&{app.z 203.0.113.10 41000-41999}", addrs[1]: "&{app.z invalid IP 0}"})
	r.SetPod("mail", &forwarding.Pod{Namespace: "app", Labels: labels, IPs: addrs[:], AwaitsSandbox: true})
	check("while its network is made anew", true, nil)
	r.SetPod("mail", &forwarding.Pod{Namespace: "app", Labels: labels, IPs: addrs[:]})
	r.DeleteService("app.z")
	check("without the older Service", false, map[netip.Addr]string{addrs[0]: "&{app.a 203.0.113.11 41000-41999}"})
}

func TestEgressComesBeforeAnotherAddressesIdentity(t *testing.T) {
	r, pod, outside := dataplanetest.NewResolver("node1"), netip.AddrPortFrom(names["a1"], 5060), dataplanetest.Outsider(1)[0]
	var state dataplane.State
	check := func(when string, want bool) {
		t.Helper()
		state.Apply(r.Resolve())
		_, has := state.Identity(ports.UDP, pod, outside)
		dataplanetest.Equal(t, "the port having an identity "+when, has, want)
	}
	r.SetService(dataplanetest.NewService("phones", direct, "spec:5060/udp", "a1").On("node1", "node1"))
	check("at first", true)
	r.SetService(dataplanetest.NewService("out", direct, "", "a1").At(dataplanetest.OtherVIP).WithEgress().On("node1", "node1"))
	check("beside egress", false)
	r.SetService(dataplanetest.NewService("out", direct, "", "a1").WithEgress().On("node1", "node1"))
	check("beside egress from the same address", true)
	r.DeleteService("app.out")
	check("afterwards", true)
}

func TestTheWayBack(t *testing.T) {
	for _, c := range []struct {
		entry        forwarding.Entry
		forced, want bool
	}{
		{forwarding.Entry{Node: "node2"}, false, false}, {forwarding.Entry{Node: "node2"}, true, true},
		{forwarding.Entry{Node: "node2", OnlyThere: true}, false, true}, {forwarding.Entry{}, true, false},
	} {
		r, s := dataplanetest.NewResolver("node1"), dataplanetest.NewService("s", direct, "spec:53/udp", "a1").On("node1", "node2")
		s.Entries[names["vip"]], s.Plan.Addresses[0].ReplyViaAnnouncer = c.entry, c.forced
		r.SetService(s)
		address := resolve(r).Addresses[names["vip"]]
		dataplanetest.Equal(t, fmt.Sprint(c), fmt.Sprint(address.Announcer, address.Guarded, address.ReplyViaAnnouncer), fmt.Sprint(c.entry.Node, c.forced, c.want))
	}
}
