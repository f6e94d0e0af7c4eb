package pools_test

import (
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestRangesAndAPlainServiceShareAnAddress(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2})
	l.Apply(lab.Layer2)
	vip := service{key: "web", sharingKey: "k"}.serve(l)
	a := service{key: "a", port: 1000, ports: "1000-1999/udp", sharingKey: "k"}.serve(l)
	b := service{key: "bb", port: 2000, ports: "2000-2999/udp", sharingKey: "k"}.serve(l)
	if a != vip || b != vip {
		t.Fatalf("the sharers have %s, %s and %s", vip, a, b)
	}
	for port, pod := range map[uint16]string{1000: "a", 1999: "a", 2000: "bb", 2999: "bb"} {
		reaches(t, l, lab.UDP, vip, port, pod)
	}
	comesToReach(l, lab.TCP, vip, 80, "web")
	l.LAN.NoAnswer(lab.UDP, vip, 999, 3000)

	l.Delete("services", "a")
	l.LAN.WaitNoAnswer(lab.UDP, vip, 1000)
	reaches(t, l, lab.UDP, vip, 2000, "bb")
	reaches(t, l, lab.TCP, vip, 80, "web")
}

func TestSharerIsNotReadyBeforeItsPodIsInTheRules(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(lab.Layer2)
	vip := service{key: "first", ports: "1000-1999/udp", sharingKey: "k"}.serve(l)
	service{key: "second", port: 81, ports: "2000-2999/udp", sharingKey: "k"}.apply(l)
	l.WaitCondition("second", "Programmed", true, "")

	speaker := l.WaitAnswerer(vip).Speaker
	speaker.Freeze()
	l.AddPod("second", l.Nodes[0])
	l.WaitCondition("second", "Ready", false, "Pending")
	speaker.Thaw()
	l.WaitReady("second")
	reaches(t, l, lab.UDP, vip, 2000, "second")
}

func TestHolderKeepsServingThroughClashes(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(lab.Layer2)
	vip := service{key: "holder", ports: "10000-20000/udp", sharingKey: "k"}.serve(l)
	service{key: "sharer", port: 81, ports: "30000-30099/udp", sharingKey: "k"}.serve(l)
	call := l.LAN.Stream(lab.UDP, vip, 15000, 50)

	l.AddPod("late", l.Nodes[0])
	service{key: "late", port: 82, ports: "15000/udp", sharingKey: "k", addresses: vip.String()}.apply(l)
	l.WaitCondition("late", "Allocated", false, "PortConflict", "15000/udp", "10000-20000/udp", "default/holder")
	service{key: "whole", ports: "all", addresses: vip.String()}.apply(l)
	l.WaitCondition("whole", "Allocated", false, "AddressInUse", "default/holder", "10000-20000/udp")
	l.Delete("services", "whole")

	l.Annotate("sharer", v1beta1.AnnotationPorts, "19000-30099/udp")
	l.WaitCondition("sharer", "Allocated", false, "PortConflict", "default/holder")
	restartsQuietly(l)
	reaches(t, l, lab.UDP, vip, 19000, "holder")
	reaches(t, l, lab.UDP, vip, 30000, "sharer")
	lostNothing(t, call, "holder")

	l.Annotate("holder", v1beta1.AnnotationPorts, "10000-14999/udp")
	l.WaitReady("late")
	l.WaitReady("sharer")
	comesToReach(l, lab.UDP, vip, 15000, "late")
	comesToReach(l, lab.UDP, vip, 19000, "sharer")
}
