package basics

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestBadEditLeavesTheLastGoodPlanServing(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2)
	l.AddPod("sip-0", l.Nodes[0])
	l.Apply(sip("sip", "lan", rtp))
	addresses := waitDualStack(t, l, "sip")
	serving := func() {
		t.Helper()
		l.WaitCondition("sip", "Accepted", false, "InvalidAnnotation", "2000:2050/udp")
		if now := l.Addresses("sip"); !slices.Equal(now, addresses) {
			t.Fatalf("the addresses went from %v to %v", addresses, now)
		}
		for _, address := range addresses {
			l.LAN.WaitAnswer(lab.TCP, address, 5060)
			wantUnchanged(t, l.LAN, lab.UDP, address, "sip-0", 5060, 16384, 32767)
			l.LAN.NoAnswer(lab.UDP, address, 2000, 40000)
		}
	}

	l.Annotate("sip", "lb-controller.dev/ports", "40000-40010/udp, 2000:2050/udp")
	serving()

	// With the kernels emptied too, only the stored plan can bring the rules back.
	l.Controller.Stop()
	for _, node := range l.Nodes {
		node.Speaker.Stop()
		node.FlushRuleset()
	}
	l.StartOurs()
	waitLeading(l)
	serving()

	l.Annotate("sip", "lb-controller.dev/ports", "40000-40010/udp")
	l.WaitReady("sip")
	l.LAN.WaitAnswer(lab.UDP, addresses[0], 40000)
	l.LAN.WaitNoAnswer(lab.UDP, addresses[0], 16384)
}

// waitLeading waits until the controller acts, which it shows by refusing a new Service.
func waitLeading(l *lab.Lab) {
	l.Apply(sip("canary", "lan", "nonsense"))
	l.WaitCondition("canary", "Accepted", false, "")
}

func TestControllerRestartWritesOnlyItsLease(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2 + "---" + lab.BGP)
	l.Apply("{apiVersion: lb-controller.dev/v1beta1, kind: IPAddressPool, metadata: {name: one}, spec: {addresses: [192.0.2.250/32], autoAssign: false}}")
	held := map[string][]netip.Addr{}
	for i, pool := range []string{"lan", "routed", "lan"} {
		name := fmt.Sprint("sip", i)
		l.AddPod(name, l.Nodes[i])
		l.Apply(sip(name, pool, rtp))
		held[name] = waitDualStack(t, l, name)
	}
	// z holds the only address of its pool while a, which is listed first, waits for it.
	l.Apply(sip("z", "one", rtp))
	l.WaitCondition("z", "Announced", false, "NoAdvertisement")
	held["z"] = l.Addresses("z")
	l.Apply(sip("a", "one", rtp))
	l.WaitCondition("a", "Allocated", false, "PoolExhausted")
	held["a"] = nil
	l.Apply(sip("refused", "lan", "nonsense"))
	l.WaitCondition("refused", "Accepted", false, "")
	waitQuiet(l)

	writes, before := l.RecordWrites(), leader(l)
	l.Controller.Restart()
	l.WaitOurs()
	l.Eventually(func() error {
		if now := leader(l); now == "" || now == before {
			return fmt.Errorf("the Lease is held by %q", now)
		}
		return nil
	})
	l.Consistently(3*time.Second, func() error {
		if others := writes().Except("leases"); len(others) > 0 {
			return fmt.Errorf("the restart wrote %v", others)
		}
		return nil
	})
	waitLeading(l)
	for name, addresses := range held {
		if now := l.Addresses(name); !slices.Equal(now, addresses) {
			t.Errorf("%s went from %v to %v", name, addresses, now)
		}
	}
}

// leader tells one term of office from the next. It is empty while the Lease is free.
func leader(l *lab.Lab) string {
	lease, err := lab.Get[coordinationv1.Lease](l, "leases", lab.Namespace+"/lb-controller")
	if err != nil || lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "" {
		return ""
	}
	return fmt.Sprint(*lease.Spec.HolderIdentity, " since ", lease.Spec.AcquireTime)
}

func TestLogsAreQuietAtRest(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	l.Apply(lab.BGP)
	l.ApplyFiles("examples/sip.yaml")
	l.AddPod("sip-0", l.Nodes[0])
	l.WaitReady("sip")
	waitQuiet(l)

	daemons := []*lab.Process{l.Controller, l.Nodes[0].Speaker, l.Nodes[1].Speaker}
	l.Eventually(func() error {
		before := map[*lab.Process]string{}
		for _, daemon := range daemons {
			before[daemon] = daemon.Log()
		}
		time.Sleep(11 * time.Second) // Past the renewal of Leases and the rescan of interfaces.
		for daemon, log := range before {
			if added := daemon.Log()[len(log):]; added != "" {
				return fmt.Errorf("at rest %s logs:\n%s", daemon.Name, added)
			}
		}
		return nil
	})
}

// On a busy machine a node may report for itself after all, so Services are made until one is seen that needed no such report.
func TestTheAnnouncerReportsForThePodsNodes(t *testing.T) {
	l := lab.Start(t, lab.Options{Proxy: lab.NoProxy})
	l.Apply(lab.Layer2)
	for i, node := range l.Nodes {
		l.AddPod(fmt.Sprint("dns-", i), node)
	}
	made := 0
	l.Eventually(func() error {
		made++
		name, writes := fmt.Sprint("dns", made), l.RecordWrites()
		l.Applyf(`{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {lb-controller.dev/forwarding: direct}},
  spec: {type: LoadBalancer, selector: {app: dns}, ports: [{port: 53, protocol: UDP}]}}`, name)
		l.WaitReady(name)
		if reports := writes().To("speakers"); len(reports) != 1 {
			return fmt.Errorf("%s is Ready after the reports %v, want one", name, reports)
		}
		return nil
	})
}

// waitQuiet waits until nothing but Leases has been written for a while.
func waitQuiet(l *lab.Lab) {
	l.Eventually(func() error {
		writes := l.RecordWrites()
		time.Sleep(2500 * time.Millisecond)
		if others := writes().Except("leases"); len(others) > 0 {
			return fmt.Errorf("at rest there are writes: %v", others)
		}
		return nil
	})
}

func TestEndOfAServiceFreesAllThatItHeld(t *testing.T) {
	l := lab.Start(t, lab.Options{})
	l.Apply(lab.Layer2 + "---" + lab.BGP)
	l.AddPod("sip-0", l.Nodes[0])
	l.AddPod("heir-0", l.Nodes[1])
	ends := map[string]func(){
		"deleting": func() {
			l.Delete("services", "sip")
			l.WaitGone("services", "sip")
			l.WaitGone("loadbalancers", "default.sip")
		},
		// It stays ranged, so its ClusterIP is still served.
		"changing the type": func() { l.Patch("services", "sip", "spec: {type: ClusterIP}") },
	}
	for _, pool := range []string{"lan", "routed"} {
		for how, end := range ends {
			t.Logf("%s, in pool %s", how, pool)
			l.Apply(sip("sip", pool, rtp))
			l.WaitCondition("sip", "Announced", true, "")
			addresses := waitDualStack(t, l, "sip")
			flow := l.Outside.FromPort(4000)
			for _, address := range addresses {
				flow.WaitAnswer(lab.UDP, address, 20000)
			}

			end()
			for _, address := range addresses {
				waitForgotten(l, address)
				flow.WaitNoAnswer(lab.UDP, address, 20000) // The flow that conntrack knows stops too.
			}

			l.Apply(sip("heir", pool, rtp))
			l.Annotate("heir", "lb-controller.dev/addresses", addresses[0].String()+","+addresses[1].String())
			l.Eventually(func() error {
				if got, err := flow.Probe(lab.UDP, addresses[0], 20000); err != nil || got.Pod != "heir-0" {
					return fmt.Errorf("the next holder of %s: %+v, %w", addresses[0], got, err)
				}
				return nil
			})
			if err := l.DeleteAll("services"); err != nil {
				t.Fatal(err)
			}
			l.WaitGone("loadbalancers", "default.sip")
			l.WaitGone("loadbalancers", "default.heir")
		}
	}
}
