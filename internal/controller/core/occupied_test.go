package core

import (
	"slices"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
)

const hostMAC = "02:00:00:00:00:01"

// findsHosts answers the node's question.
func (f *fixture) findsHosts(ips ...string) {
	f.probe = f.probe.DeepCopy()
	f.probe.ResourceVersion, f.probe.Status = f.nextVersion(), v1beta1.AddressProbeStatus{ObservedGeneration: f.probe.Generation}
	for _, ip := range ips {
		f.probe.Status.Hosts = append(f.probe.Status.Hosts, v1beta1.Host{IP: ip, HardwareAddress: hostMAC})
	}
	f.changes.Probes = map[agenda.Key]*v1beta1.AddressProbe{theNode: f.probe}
	f.step()
}

func TestRefusedMoveToAHostsAddressStaysRefusedWhileNoSpeakerRuns(t *testing.T) {
	f := newFixture(t, "192.0.2.10-192.0.2.19")
	f.apply("a", 80, "", "192.0.2.10")
	f.store("a")
	f.startSpeaker("192.0.2.0/24")
	f.apply("a", 80, asksFor("192.0.2.11"), "192.0.2.10")
	f.findsHosts("192.0.2.11")
	f.has("a", "192.0.2.10")

	f.changes.Leases = map[agenda.Key]*coordinationv1.Lease{{Name: "speaker-node"}: nil}
	f.step()
	f.has("a", "192.0.2.10")
}

func TestSharersThatAskForAHostsAddressBothLetGo(t *testing.T) {
	f := newFixture(t, "192.0.2.10-192.0.2.19")
	const asks = "annotations: {lb-controller.dev/addresses: 192.0.2.10, lb-controller.dev/sharing-key: k}"
	f.apply("a", 80, asks)
	f.apply("b", 81, asks)
	f.store("a", "b")
	f.has("b", "192.0.2.10")
	f.startSpeaker("192.0.2.0/24")
	f.findsHosts("192.0.2.10")

	// Their LoadBalancers are deleted one after the other.
	f.store("a", "b")
	for _, name := range []string{"a", "b"} {
		if e := f.entry(name); e.Plan != nil || !strings.Contains(e.Allocated.Message, hostMAC) {
			t.Errorf("%s has the plan %+v, and is told %+v", name, e.Plan, e.Allocated)
		}
	}
}

func TestLateStatusWriteDoesNotHandBackAHostsAddress(t *testing.T) {
	f := newFixture(t, "192.0.2.10-192.0.2.19")
	f.apply("a", 80, "")
	f.store("a")
	f.startSpeaker("192.0.2.0/24")
	f.findsHosts("192.0.2.10")

	f.apply("a", 80, "", "192.0.2.10")
	f.store("a")
	f.apply("a", 80, "")
	f.wait(time.Minute)
	f.store("a")
	f.has("a", "192.0.2.11")
}

func TestAdoptedAddressFailsOnceItIsKnownToBeABroadcast(t *testing.T) {
	f := newFixture(t, "192.0.2.0/24")
	f.apply("a", 80, "", "192.0.2.255")
	if f.store("a"); f.entry("a").Allocated.Reason != "" {
		t.Fatalf("on a guess it is told %+v", f.entry("a").Allocated)
	}
	if f.startSpeaker("192.0.2.0/24"); !strings.Contains(f.entry("a").Allocated.Message, "broadcast") {
		t.Errorf("it is told %+v", f.entry("a").Allocated)
	}
}

func TestAdoptedAddressServesWhileTheRequestForAnotherIsRefused(t *testing.T) {
	f := newFixture(t, "192.0.2.10-192.0.2.19")
	f.apply("a", 80, "", "192.0.2.10").Spec.LoadBalancerIP = "198.51.100.1"
	f.store("a")
	if f.has("a", "192.0.2.10"); !strings.Contains(f.entry("a").Allocated.Message, "198.51.100.1") {
		t.Errorf("it is told %+v", f.entry("a").Allocated)
	}
}

func TestProbingEndsOnALinkThatAnswersForEveryAddress(t *testing.T) {
	f := newFixture(t, "10.0.0.0/16")
	f.startSpeaker("10.0.0.0/16")
	var last []string
	for range 2 * v1beta1.MaxProbedAddresses / len(f.probe.Spec.Addresses) {
		asked := slices.Sorted(slices.Values(f.probe.Spec.Addresses))
		if slices.Equal(asked, last) {
			return
		}
		f.findsHosts(asked...)
		f.wait(time.Second)
		last = asked
	}
	t.Error("the question keeps changing")
}
