package core

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
)

// run replaces a Service's pods, which are on the fixture's node and not ready.
func (f *fixture) run(name string, pods ...string) {
	slice := &cluster.Slice{Name: name, Service: name}
	for i, pod := range pods {
		slice.Endpoints = append(slice.Endpoints, cluster.Endpoint{IP: netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + i)}), Node: theNode.Name, Pod: pod})
	}
	f.changes.Slices = map[agenda.Key]*cluster.Slice{keyOf(name): slice}
	f.store(name)
}

func (f *fixture) warns(name, reason string) bool {
	return slices.ContainsFunc(f.entry(name).Warnings, func(p service.Problem) bool { return p.Reason == reason })
}

func TestAServiceKeepsItsModeWhenTheDefaultChanges(t *testing.T) {
	const ranged = "annotations: {lb-controller.dev/ports: 1000-1999/udp}"
	before := newFixture(t, "192.0.2.1-192.0.2.9")
	before.apply("old", 80, ranged)
	before.apply("named", 80, "annotations: {lb-controller.dev/ports: 1000-1999/udp, lb-controller.dev/forwarding: nat}")
	before.store("old", "named")

	f := newFixture(t, "192.0.2.1-192.0.2.9")
	f.cluster.DefaultForwarding = ""
	f.restore(before)
	f.apply("old", 81, ranged, "192.0.2.1")
	f.apply("named", 80, ranged, "192.0.2.2")
	f.apply("new", 80, ranged)
	f.step()
	for name, want := range map[string]v1beta1.Forwarding{"old": "nat", "named": "direct", "new": "direct"} {
		if plan := f.entry(name).Plan; plan.Forwarding != want || plan.ForwardingDefaulted != plan.Direct() {
			t.Errorf("%s has %s, by default: %t", name, plan.Forwarding, plan.ForwardingDefaulted)
		}
	}
}

func TestAddressesFollowTheOrdinalsAndStay(t *testing.T) {
	const perPod = `annotations: {lb-controller.dev/address-per-pod: "true"}`
	has := func(f *fixture, want string) {
		t.Helper()
		if got := fmt.Sprint(printable.Strings(f.entry("game").Plan.Addresses)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	f := newFixture(t, "192.0.2.1-192.0.2.3")
	f.apply("game", 80, perPod)
	f.run("game", "game-1", "game-6f9c-24567")
	has(f, "[192.0.2.1 192.0.2.2]")
	f.run("game", "game-3")
	if has(f, "[192.0.2.1 192.0.2.2 192.0.2.3]"); !f.warns("game", "PoolExhausted") {
		t.Errorf("the warnings are %v", f.entry("game").Warnings)
	}

	restarted := newFixture(t, "192.0.2.1-192.0.2.3")
	restarted.restore(f)
	restarted.apply("game", 80, perPod)
	restarted.run("game", "game-0")
	has(restarted, "[192.0.2.1 192.0.2.2 192.0.2.3]")

	fromStatus := newFixture(t, "192.0.2.1-192.0.2.3")
	fromStatus.apply("game", 80, perPod, "192.0.2.3", "192.0.2.1")
	fromStatus.step()
	has(fromStatus, "[192.0.2.3 192.0.2.1]")
}

func TestEgressPortsFollowNodesAndSharers(t *testing.T) {
	const egress = `annotations: {lb-controller.dev/egress: "true", lb-controller.dev/sharing-key: k}`
	f := newFixture(t, "192.0.2.1")
	f.apply("mail", 25, egress)
	f.apply("trunk", 5060, egress)
	f.store("mail", "trunk")
	mail, _ := f.entry("mail").Plan.EgressPortsOf("node")
	if trunk, _ := f.entry("trunk").Plan.EgressPortsOf("node"); mail.Len() < 1000 || trunk.Len() < 1000 || trunk.Last >= mail.First {
		t.Fatalf("the node has %s and %s", mail, trunk)
	}

	f.changes.Nodes[agenda.Key{Name: "another"}] = &cluster.Node{Name: "another"}
	f.run("mail", "mail-0")
	if got := f.entry("trunk").Plan.EgressPorts; len(got) != 2 {
		t.Errorf("two nodes have %v", got)
	}
	if got, _ := f.entry("mail").Plan.EgressPortsOf("node"); got != mail {
		t.Errorf("the node's ports were %s, and are %s", mail, got)
	}

	f.apply("media", 443, "annotations: {lb-controller.dev/ports: all/udp, lb-controller.dev/sharing-key: k}")
	f.store("media", "mail", "trunk")
	if e := f.entry("mail"); len(e.Plan.EgressPorts) > 0 || e.Allocated.Reason != "EgressPortsExhausted" {
		t.Errorf("beside a listener on every port it has %v: %+v", e.Plan.EgressPorts, e.Allocated)
	}
	f.changes.Services[keyOf("media")] = nil
	f.store("media", "mail")
	if e := f.entry("mail"); len(e.Plan.EgressPorts) == 0 || e.Allocated.Reason != "" {
		t.Errorf("afterwards it has %v: %+v", e.Plan.EgressPorts, e.Allocated)
	}
}

func TestPlansFollowTheirPool(t *testing.T) {
	f := newFixture(t, "192.0.2.1-192.0.2.9")
	f.apply("web", 80, "")
	f.apply("mail", 25, `annotations: {lb-controller.dev/egress: "true"}`)
	f.store("web", "mail")
	f.objects = f.objects[1:]
	f.configure(config.KindPool, "lan", "addresses: [192.0.2.1-192.0.2.9], gateways: [192.0.2.254], replyViaAnnouncer: true, allowEgress: false")
	f.store("web", "mail")
	if web := f.entry("web").Plan; !web.Direct() || web.Addresses[0].Gateway.String() != "192.0.2.254" || !web.Addresses[0].ReplyViaAnnouncer {
		t.Errorf("web has %s and %+v", web.Forwarding, web.Addresses)
	}
	if mail := f.entry("mail"); mail.Plan.Egress || len(mail.Plan.Listeners) == 0 || mail.Allocated.Reason != "EgressNotAllowed" {
		t.Errorf("mail has %+v: %+v", mail.Plan, mail.Allocated)
	}
}
