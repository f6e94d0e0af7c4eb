package pools_test

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// picked reads a Service's first pick from its annotation, and checks that its status has it too.
func picked(t *testing.T, l *lab.Lab, key string) ports.Entry {
	t.Helper()
	s := l.Service(key)
	entries, err := ports.Parse(s.Annotations[v1beta1.AnnotationAssignedPorts])
	if err != nil || len(entries) == 0 {
		t.Fatalf("the assigned ports of %s are %v, %v", key, entries, err)
	}
	want := corev1.PortStatus{Port: int32(entries[0].First), Protocol: corev1.Protocol(entries[0].Protocol)}
	if got := s.Status.LoadBalancer.Ingress[0].Ports; !slices.Contains(got, want) {
		t.Fatalf("the status of %s has ports %v, without %v", key, got, want)
	}
	return entries[0]
}

func TestFiftyCopiesShareOneAddress(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(announceAll)
	applyPool(l, "one", "addresses: [192.0.2.200], autoPorts: 21000-21049")
	vip := addr("192.0.2.200")
	instance := func(i int) service {
		return service{key: fmt.Sprint("copy", i), port: 8000, ports: "auto->8000/tcp", sharingKey: "game", spec: "allocateLoadBalancerNodePorts: false"}
	}
	for i := range 50 {
		l.AddPod(instance(i).apply(l).key, l.Nodes[i%2])
	}
	picks := map[string]uint16{}
	for i := range 50 {
		key := instance(i).key
		l.WaitReady(key)
		picks[key] = picked(t, l, key).First
		if answer := reaches(t, l, lab.TCP, vip, picks[key], key); answer.Port != 8000 {
			t.Fatalf("%s was reached on port %d", key, answer.Port)
		}
	}
	l.LAN.NoAnswer(lab.TCP, vip, 8000, 20999, 21050)

	late := instance(50).apply(l).key
	l.AddPod(late, l.Nodes[0])
	l.WaitCondition(late, "Allocated", false, "PoolExhausted", "auto->8000/tcp", "21000-21049")
	restartsQuietly(l)
	l.Delete("services", "copy7")
	l.WaitReady(late)
	comesToReach(l, lab.TCP, vip, picks["copy7"], late)
	delete(picks, "copy7")
	for key, port := range picks {
		reaches(t, l, lab.TCP, vip, port, key)
	}
}

func TestFreeBlockIsTheSameOnEveryNodeAndOutlastsEdits(t *testing.T) {
	l := lab.Start(t, small)
	applyPool(l, "nodes", "nodeAddresses: {}")
	service{key: "first", pool: "nodes", ports: "auto->7000-7009/udp"}.serve(l)
	service{key: "game", port: 81, pool: "nodes", ports: "auto->7000-7009/udp"}.serve(l)
	block := picked(t, l, "game")
	l.Delete("services", "first")
	l.WaitGone("loadbalancers", "default.first")

	l.Controller.Stop()
	l.Annotate("game", v1beta1.AnnotationPorts, "auto->7000-7009/udp, 9000/tcp")
	l.Controller.Start()
	for _, node := range l.Nodes {
		comesToReach(l, lab.TCP, node.V4, 9000, "game")
		first, last := reaches(t, l, lab.UDP, node.V4, block.First, "game"), reaches(t, l, lab.UDP, node.V4, block.Last, "game")
		if first.Port != 7000 || last.Port != 7009 {
			t.Errorf("%s leads to %d-%d", block.Span, first.Port, last.Port)
		}
		l.LAN.NoAnswer(lab.UDP, node.V4, block.First-1, block.Last+1, 7000)
	}
	if now := picked(t, l, "game"); now != block {
		t.Errorf("the block moved from %s to %s", block, now)
	}
}
