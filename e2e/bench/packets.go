package main

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// path is one way from the LAN to a pod.
type path struct {
	subject string
	entry   *lab.Node
	pod     *lab.Pod
	target  netip.AddrPort
	// rival is the index of kube-proxy's path to a pod in the same place, or 0 if there is nothing to compare.
	rival int
}

// rtpPort lies inside rtpRange.
const rtpPort = 20000

// packets measures forwarding rates. A veth runs the whole path on the sender's core, so the rate
// is that of one core. Our nodes also have kube-proxy's rules, as they would in a cluster.
func packets(t lab.T) {
	l := startLab(t, ours{}, lab.Options{Nodes: 5, Programs: []string{"conntrack", "ping", "setpriv"}})
	ourNode, ourOther, proxyNode, proxyOther, plainNode := l.Nodes[0], l.Nodes[1], l.Nodes[2], l.Nodes[3], l.Nodes[4]
	l.Apply(announceByARP)
	l.Controller.Start()
	for _, speaker := range []*lab.Process{ourNode.Speaker, ourOther.Speaker} {
		// The chart's capabilities, with which the verifier adds barriers against speculation.
		speaker.Program, speaker.Args = "setpriv", slices.Concat([]string{"--bounding-set=-all,+net_admin,+net_raw,+bpf", speaker.Program}, speaker.Args)
		speaker.Start()
	}

	sink := func(name string, node *lab.Node) *lab.Pod {
		pod := l.StartPod(lab.PodSpec{Name: name, Node: node, Silent: true})
		pod.RunInput(t, "table ip sink { chain in { type filter hook prerouting priority raw; meta l4proto udp drop; }; }", "nft", "-f", "-")
		return pod
	}
	plain := sink("plain", plainNode)
	paths := []path{{subject: "plain routing", entry: plainNode, pod: plain, target: netip.AddrPortFrom(plain.V4, sipPort)}}
	const near, far = 1, 2
	for i, way := range []struct {
		subject, mode, ports string
		entry, node          *lab.Node
		rival                int
	}{
		{"kube-proxy", "proxy", "", proxyNode, proxyNode, 0},
		{"kube-proxy, far", "proxy", "", proxyNode, proxyOther, 0},
		{"nat", "nat", "", ourNode, ourNode, near},
		{"nat, ranged", "nat", rtpRange, ourNode, ourNode, near},
		{"direct", "direct", "", ourNode, ourNode, near},
		{"direct, ranged", "direct", rtpRange, ourNode, ourNode, near},
		{"direct, far", "direct", "", ourNode, ourOther, far},
		{"direct, ranged, far", "direct", rtpRange, ourNode, ourOther, far},
	} {
		name, port := fmt.Sprint("way", i), uint16(sipPort)
		p, service := path{subject: way.subject, entry: way.entry, pod: sink(name, way.node), rival: way.rival}, rangedService(name, name, way.ports)
		service.Annotations[v1beta1.AnnotationForwarding] = way.mode
		if way.mode == "proxy" && way.entry == way.node {
			// This spares kube-proxy its masquerading.
			service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
		}
		if way.ports != "" {
			port = rtpPort
		}
		must(t, create(l, service))
		l.WaitCondition(name, v1beta1.ConditionAllocated, true, "")
		p.target = netip.AddrPortFrom(l.Addresses(name)[0], port)
		waitUntil(t, p.subject+" forwards", 100*time.Millisecond, func() bool { return rates(t, l, []path{p}, 64, turn)[0] > 0 })
		paths = append(paths, p)
	}
	// What direct hands to the kernel, with nothing of ours: no program can make it quicker than this.
	bare := sink("bare", proxyNode)
	paths = append(paths, path{"to the pod's own address", proxyNode, bare, netip.AddrPortFrom(bare.V4, sipPort), near})
	// Their rules stay. With thousands of Services, kube-proxy would take the machine.
	for _, node := range l.Nodes {
		node.KubeProxy.Kill()
	}
	plainNode.FlushRuleset()

	compare(t, l, paths, "1 Service")
	if *manyServices == 0 {
		return
	}
	hastenCreation(l)
	createMany(t, l, ourNode, 0, *manyServices, func(name string) *corev1.Service { return rangedService(name, "sip", rtpRange) })
	waitQuiet(t, l, 3*time.Second)
	l.WaitReady(namespaceOf(*manyServices-1) + "/" + numbered(*manyServices-1))
	size := fmt.Sprint(*manyServices, " Services")
	compare(t, l, paths, size)
	scrape(t, l, ourNode, size)
}

// compare records each path's rates, and ours also as a share of kube-proxy's in the same run.
func compare(t lab.T, l *lab.Lab, paths []path, size string) {
	for _, work := range []struct {
		name         string
		flows, total int
	}{{"Packets a second", 64, 64000}, {"New flows a second", 16000, 16000}} {
		samples, shares := make([][]float64, len(paths)), make([][]float64, len(paths))
		for range 3 * *runs {
			measured := rates(t, l, paths, work.flows, work.total)
			for i, rate := range measured {
				samples[i], shares[i] = append(samples[i], rate/1000), append(shares[i], rate/measured[paths[i].rival])
			}
		}
		for i, p := range paths {
			record(fmt.Sprintf("%s, with %s", work.name, size), p.subject, "k/s", samples[i]...)
			if p.rival > 0 {
				record(fmt.Sprintf("%s, with %s, over kube-proxy's", work.name, size), p.subject, "times", shares[i]...)
			}
			if *profileDir != "" {
				profile(t, work.name+", "+size+", "+p.subject, thisProcess, func() {
					for range 3 {
						rates(t, l, []path{p}, work.flows, work.total)
					}
				})
			}
		}
	}
}

// scrape times /metrics once every Service has had a packet, and so has its series.
func scrape(t lab.T, l *lab.Lab, node *lab.Node, size string) {
	services, err := lab.List[corev1.Service](l, "services")
	must(t, err)
	var frames [][]byte
	for _, service := range services {
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			frames = append(frames, frame(node.MAC, netip.AddrPortFrom(l.LAN.V4, 9999), netip.AddrPortFrom(netip.MustParseAddr(ingress.IP), rtpPort)))
		}
	}
	sendAll(t, l, frames)
	var samples []float64
	for range 3 * *runs {
		started := time.Now()
		packets := node.SpeakerMetric("lb_controller_service_packets_total")
		if samples = append(samples, milliseconds(time.Since(started))); packets < float64(len(frames)) {
			t.Fatalf("%v packets are counted, of more than %d", packets, len(frames))
		}
		time.Sleep(time.Second) // Longer than the speaker would reuse a reading.
	}
	record("A scrape, with "+size, "lb-controller", "ms", samples...)
}

// lastFlow numbers the flows, so that no run's are known to anyone from an earlier run.
var lastFlow int

// turn is how many datagrams a path gets at a time. The machine's speed drifts, and all namespaces
// share one conntrack hash table, so short turns are what puts the paths on an equal footing.
const turn = 640

// rates sends datagrams on so many flows of each path, and returns how many its pod got each second.
// It goes by the median turn, which leaves out those that another process interrupted.
func rates(t lab.T, l *lab.Lab, paths []path, flows, total int) []float64 {
	for _, node := range l.Nodes {
		// The switch forgets a silent node, and then floods its frames to every port.
		node.Run(t, "ping", "-c", "1", l.LAN.V4.String())
		node.Run(t, "conntrack", "-F")
	}
	frames, before, took := make([][][]byte, len(paths)), make([]uint64, len(paths)), make([][]time.Duration, len(paths))
	for i, p := range paths {
		before[i] = received(t, p.pod)
		for flow := range flows {
			flow += lastFlow
			source := netip.AddrPortFrom(l.LAN.From(flow).V4, uint16(10000+flow/lab.Sources))
			frames[i] = append(frames[i], frame(p.entry.MAC, source, p.target))
		}
	}
	lastFlow += flows
	withRawSocket(t, l, func(fd int) error {
		for sent := 0; sent < total; sent += turn {
			for i := range paths {
				elapsed, err := blast(fd, frames[i], sent)
				if err != nil {
					return err
				}
				took[i] = append(took[i], elapsed)
			}
		}
		return nil
	})
	measured := make([]float64, len(paths))
	for i, p := range paths {
		// A few are the link's own chatter.
		if got := received(t, p.pod) - before[i]; got >= uint64(total)/2 {
			slices.Sort(took[i])
			measured[i] = float64(got) / float64(len(took[i])) / took[i][len(took[i])/2].Seconds()
		}
	}
	return measured
}

func received(t lab.T, pod *lab.Pod) (count uint64) {
	must(t, pod.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err == nil {
			count = link.Attrs().Statistics.RxPackets
		}
		return err
	}))
	return count
}
