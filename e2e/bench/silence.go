package main

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

// streamRate gives a silence to the millisecond.
const streamRate = 1000

// waitFlowing waits until a stream has had some more answers.
func waitFlowing(t lab.T, stream *lab.Stream) {
	before := stream.Report().Answered
	waitUntil(t, "the stream is answered", 10*time.Millisecond, func() bool { return stream.Report().Answered > before+streamRate/10 })
}

func createInMode(t lab.T, l *lab.Lab, service *corev1.Service, mode string) netip.Addr {
	service.Annotations[v1beta1.AnnotationForwarding] = mode
	must(t, create(l, service))
	return l.WaitReady(service.Name)[0]
}

// kill pulls a node's cable, and returns what brings it back as after a reboot.
func kill(l *lab.Lab, node *lab.Node) (boot func()) {
	node.Unplug()
	return func() {
		node.Speaker.Kill()
		node.Plug()
		l.StartAPIServer()
		node.Speaker.Start()
		l.WaitOurs()
	}
}

// silence measures the longest gap in a stream of each mode, when its entry node dies and when its pod's does.
func silence(t lab.T) {
	l := startLab(t, ours{}, lab.Options{Nodes: 4, Proxy: lab.NoProxy, Programs: []string{"conntrack"}})
	entry := l.Nodes[0]
	l.Apply(announceByARP)
	l.Patch("l2advertisements", "wide", "{spec: {nodeSelectors: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-1, node-2]}]}]}}")
	l.StartOurs()
	l.Controller.MayExit = true // When it has lost its Lease.
	first := l.AddPod("sip-0", l.Nodes[2])
	l.AddPod("sip-1", l.Nodes[3])
	modes, addresses := []string{"direct", "nat"}, map[string]netip.Addr{}
	for _, mode := range modes {
		addresses[mode] = createInMode(t, l, mixedService(mode, "sip"), mode)
	}

	// measure has both streams begin on one pod.
	measure := func(work string, before func(), fault func(*lab.Pod) (cure func())) {
		samples := map[string][]float64{}
		for range *runs {
			for _, address := range addresses {
				l.WaitAnswerer(address, l.NodesExcept(entry)...)
			}
			waitQuiet(t, l, time.Second)
			time.Sleep(settleTime)
			before()
			streams := map[string]*lab.Stream{}
			for mode, address := range addresses {
				waitUntil(t, "a stream has the first pod", 0, func() bool {
					if streams[mode] != nil {
						streams[mode].Stop()
					}
					streams[mode] = l.LAN.Stream(lab.UDP, address, sipPort, streamRate)
					waitFlowing(t, streams[mode])
					return streams[mode].Report().Last.Pod == first.Name
				})
			}
			cure := fault(first)
			for _, mode := range modes {
				waitFlowing(t, streams[mode])
			}
			for mode, stream := range streams {
				samples[mode] = append(samples[mode], milliseconds(stream.Report().LongestGap))
			}
			for _, stream := range streams {
				stream.Stop()
			}
			cure()
		}
		for _, mode := range modes {
			record(work, mode, "ms", samples[mode]...)
		}
	}
	entryDies := func(*lab.Pod) func() { return kill(l, entry) }
	podsNodeDies := func(pod *lab.Pod) func() { return kill(l, pod.Node) }
	var delisted []float64
	podGoes := func(pod *lab.Pod) func() {
		delisted = append(delisted, milliseconds(timeRemoval(t, l, pod, len(modes))))
		return func() { first = l.AddPod(pod.Name, pod.Node) }
	}
	measure("Silence when the entry node dies", func() {}, entryDies)
	measure("Silence when the pod's node dies", func() {}, podsNodeDies)
	measureRemoval := func(work string, before func()) {
		delisted = nil
		measure(work, before, podGoes)
		record(work, "floor: the EndpointSlices have dropped it", "ms", delisted...)
	}
	measureRemoval("Silence when the pod is removed", func() {})
	fill := func() { fillConntrack(t, l) }
	beside := fmt.Sprintf(", beside %d conntrack entries", unrelatedFlows*len(l.Nodes))
	measure("Silence when the entry node dies"+beside, fill, entryDies)
	measure("Silence when the pod's node dies"+beside, fill, podsNodeDies)
	measureRemoval("Silence when the pod is removed"+beside, fill)
	for _, node := range l.Nodes {
		node.Run(t, "conntrack", "-F")
	}
	measure("Silence when the pod's node dies, with the API server down", l.StopAPIServer, podsNodeDies)
}

// timeRemoval removes a pod, and waits until so many EndpointSlices have dropped it.
func timeRemoval(t lab.T, l *lab.Lab, pod *lab.Pod, listing int) time.Duration {
	changes, err := l.Kube.DiscoveryV1().EndpointSlices("default").Watch(context.Background(), metav1.ListOptions{ResourceVersion: "0", TimeoutSeconds: new(int64(60))})
	must(t, err)
	defer changes.Stop()
	started, dropped := time.Now(), make(chan time.Duration, 1)
	go func() {
		defer close(dropped)
		without := map[string]bool{}
		for change := range changes.ResultChan() {
			slice, ok := change.Object.(*discoveryv1.EndpointSlice)
			if ok && change.Type == watch.Modified && !slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return e.Addresses[0] == pod.V4.String() }) {
				without[slice.Name] = true
			}
			if len(without) == listing {
				dropped <- time.Since(started)
				return
			}
		}
	}()
	pod.Remove()
	took, ok := <-dropped
	if !ok {
		t.Fatalf("an EndpointSlice still lists %s", pod.Name)
	}
	return took
}

// unrelatedFlows is about the most that a namespace may have, unless the machine's nf_conntrack_max is raised.
// The kernel keeps those of all namespaces in one table.
const unrelatedFlows = 250_000

// fillConntrack has the nodes track flows to a closed port of their own, unless they still do.
func fillConntrack(t lab.T, l *lab.Lab) {
	for _, node := range l.Nodes {
		isFull := func() bool {
			count, err := strconv.Atoi(strings.TrimSpace(node.Run(t, "conntrack", "-C")))
			must(t, err)
			return count >= unrelatedFlows
		}
		if isFull() {
			continue
		}
		node.Sysctl(t, "net.netfilter.nf_conntrack_udp_timeout=600")
		frames := make([][]byte, unrelatedFlows+turn)
		for i := range frames {
			frames[i] = frame(node.MAC, netip.AddrPortFrom(l.LAN.From(i).V4, uint16(10000+i/lab.Sources)), netip.AddrPortFrom(node.V4, 9))
		}
		if sendAll(t, l, frames); !isFull() {
			t.Fatalf("%s has under %d conntrack entries", node.Name, unrelatedFlows)
		}
	}
}

// equalPaths times how long a router without BFD goes on using a node that has died, or whose speaker is frozen.
func equalPaths(t lab.T) {
	l := startLab(t, ours{}, lab.Options{Nodes: 4, Proxy: lab.NoProxy})
	victim := l.Nodes[0]
	l.Apply(announceByBGP)
	l.StartOurs()
	l.AddPod("sip-0", l.Nodes[1])
	address := createInMode(t, l, mixedService("sip", "sip"), "direct")
	measure := func(work string, fault, cure func()) {
		var samples []float64
		for range *runs {
			l.Router.WaitNextHops(address, len(l.Nodes))
			time.Sleep(settleTime)
			started := time.Now()
			fault()
			waitUntil(t, "the router avoids the node", 5*time.Millisecond, func() bool { return !slices.Contains(l.Router.NextHops(address), victim) })
			samples = append(samples, milliseconds(time.Since(started)))
			cure()
		}
		record(work, "direct", "ms", samples...)
	}
	measure("Equal paths with no BFD, until the router avoids a dead node", victim.Silence, l.Heal)
	measure("The same for a frozen speaker", victim.Speaker.Freeze, victim.Speaker.Thaw)
}
