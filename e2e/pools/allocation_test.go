package pools_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/e2e/lab"
)

const rtp = "10000-10099/udp"

func TestPoolEditsMoveNoService(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(announceAll)
	applyPool(l, "p", "addresses: [192.0.2.210]")
	applyPool(l, "spare", "addresses: [192.0.2.240-192.0.2.249]")
	vip := service{key: "pbx", ports: rtp, pool: "p"}.serve(l)
	call := l.LAN.Stream(lab.UDP, vip, 10000, 50)

	applyPool(l, "p", "addresses: [192.0.2.200-192.0.2.219]")
	if first := (service{key: "widened", ports: rtp, pool: "p"}).serve(l); first != addr("192.0.2.200") {
		t.Fatalf("the widened pool gave %s", first)
	}
	applyPool(l, "p", "addresses: [192.0.2.200-192.0.2.209]")
	applyPool(l, "split", "addresses: [192.0.2.210-192.0.2.219]")
	l.WaitCondition("pbx", "Allocated", true, "", vip.String(), "pool split")
	restartsQuietly(l)

	applyPool(l, "renamed", "addresses: [192.0.2.210-192.0.2.219]")
	l.WaitObjectCondition("ipaddresspools", "renamed", "Accepted", false, "", "pool split")
	l.Delete("ipaddresspools", "split")
	l.WaitCondition("pbx", "Allocated", true, "", vip.String(), "pool renamed")

	l.Delete("ipaddresspools", "renamed")
	l.WaitCondition("pbx", "Degraded", true, "PoolRemoved", vip.String())
	reaches(t, l, lab.UDP, service{key: "other", ports: rtp, pool: "spare"}.serve(l), 10000, "other")
	l.WaitAnswerer(vip)
	lostNothing(t, call, "pbx")

	l.Annotate("pbx", v1beta1.AnnotationPool, "spare")
	l.Eventually(has(l, "pbx", addr("192.0.2.241")))
	comesToReach(l, lab.UDP, addr("192.0.2.241"), 10000, "pbx")
}

func TestOneNameIsNotOneService(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(lab.Layer2)
	applyNamespace(l, "tenant")
	mine := service{key: "pbx", ports: rtp}.serve(l)
	theirs := service{key: "tenant/pbx", ports: "20000/udp"}.serve(l)
	if mine == theirs {
		t.Fatalf("both have %s", mine)
	}
	l.LAN.NoAnswer(lab.UDP, theirs, 10000)

	l.Delete("services", "pbx")
	service{key: "pbx", ports: "30000/udp", addresses: "192.0.2.222"}.apply(l)
	comesToReach(l, lab.UDP, addr("192.0.2.222"), 30000, "pbx")
	l.LAN.WaitNoAnswer(lab.UDP, mine, 10000)
	l.LAN.NoAnswer(lab.UDP, addr("192.0.2.222"), 10000)
	reaches(t, l, lab.UDP, theirs, 20000, "pbx")
}

func TestPoolSpellings(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(announceAll)
	applyPool(l, "placeholder", `addresses: ["${LB_RANGE}"]`)
	applyPool(l, "typed", "addresses: [192.0.2.200, 192.0.2.201-192.0.2.201, 192.0.2.202 - 192.0.2.203, 192.0.2.209/30]")
	l.WaitObjectCondition("ipaddresspools", "placeholder", "Accepted", false, "", "${LB_RANGE}", "unsubstituted")
	l.WaitObjectCondition("ipaddresspools", "typed", "Degraded", true, "", "192.0.2.208/30")
	for _, last := range []int{200, 201, 203, 208} {
		s := service{key: fmt.Sprint("at", last), ports: rtp, addresses: fmt.Sprint("192.0.2.", last)}
		reaches(t, l, lab.UDP, s.serve(l), 10000, s.key)
	}

	applyPool(l, "typed", "addresses: [typo]")
	l.WaitObjectCondition("ipaddresspools", "typed", "Accepted", false, "", `"typo"`, "last good version")
	reaches(t, l, lab.UDP, service{key: "next", ports: rtp}.serve(l), 10000, "next")
}

func TestNoWriteLoopWithAnotherController(t *testing.T) {
	l := lab.Start(t, small)
	l.Apply(lab.Layer2)
	vip := service{key: "pbx", ports: rtp}.serve(l)
	writes := l.RecordWrites()
	for end := time.Now().Add(3 * time.Second); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if has(l, "pbx", vip)() == nil {
			l.Patch("services", "pbx", "{status: {loadBalancer: {ingress: [{ip: 203.0.113.99}]}}}", "status")
		}
	}
	if answers := writes().By("controller").To("services"); len(answers) > 12 {
		t.Errorf("the controller wrote the Service %d times in three seconds", len(answers))
	}
	l.Eventually(func() error {
		if has(l, "pbx", vip)() == nil && len(l.Service("pbx").Status.Conditions) == 5 {
			l.Patch("services", "pbx", "{status: {loadBalancer: {ingress: [{ip: 203.0.113.99}]}}}", "status")
			return fmt.Errorf("the contest is not reported")
		}
		return has(l, "pbx", vip)()
	})
	l.WaitCondition("pbx", "Degraded", true, "StatusContested")
	reaches(t, l, lab.UDP, vip, 10000, "pbx")
}
