package nftables

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// everyKind is Services that between them put elements in all the sets.
func everyKind(mode v1beta1.Forwarding) []*service {
	sip := newService("sip", mode, "spec:5060->5080/tcp+udp 16384-32767/udp 40000-40100/udp 100-101->200-201/tcp", "a1 a2")
	sip.SourceRanges, sip.ExternalLocal = prefixes("198.51.100.0/23", "2001:db8:c::/63"), true
	sip.PodPorts = map[string]uint16{"a2": 5090}
	sliced := newService("sliced", mode, "50000-50999/udp", "b1 b2")
	sliced.PortsPerPod = 100
	vm := newService("vm", mode, "all", "b1").At(pair("203.0.113.12", "2001:db8:f::12"))
	vm.Delivery, vm.HealthCheckPort, vm.HealthCheckSources = v1beta1.DeliveryPassthrough, 10256, prefixes("35.191.0.0/16", "2600:2d00:1:b029::/64")
	return []*service{
		sip, sliced, vm, onNodes(newService("host", nat, "7000-7001/udp", "a1")),
		newService("dns", nat, "spec:53/tcp+udp", "a1 a2").At(otherVIP), newService("web", proxy, "spec:80/tcp", "a1").At(otherVIP),
	}
}

func TestSavedRulesetLoadsAndDoesNothing(t *testing.T) {
	driver.EachMode(t, func(t *testing.T, r *rig, f family, mode v1beta1.Forwarding) {
		r.Serve("a1", 20000, 7000)
		r.Outside.Serve(t, 7)
		r.Apply(everyKind(mode)...)
		pod, c := r.Pods["a1"], r.Client(f, 1)
		c.Reaches(t, "udp", vip.At(f, 20000), "a1", 20000)
		equal(t, "the pod's source", r.SeenAs(pod, f, 20001), vip.At(f, 20001))
		saved := r.Entry.Run(t, "nft", "list", "ruleset")

		r.Restart(0)
		must(t, r.Wipe(0))
		r.Entry.RunInput(t, "flush ruleset\n"+saved, "nft", "-f", "-")
		equal(t, "the node has its own table", strings.Contains(r.Entry.Run(t, "nft", "list", "tables"), "inet cni"), true)

		// With no speaker, the addresses may be another controller's by now, and the pods another tenant's.
		r.Entry.Serve(t, 7000, 20000, 22)
		for _, addr := range []dual{vip, otherVIP} {
			r.Entry.IP(t, fmt.Sprintf("route add local %s dev lo", addr[f]))
		}
		c = r.Client(f, 2)
		c.Reaches(t, "udp", r.Entry.Addrs.At(f, 7000), "node1", 7000)
		c.Reaches(t, "tcp", vip.At(f, 22), "node1", 22)
		c.IsRefused(t, "tcp", otherVIP.At(f, 53))
		c.IsRefused(t, "tcp", vip.At(f, 5060))
		for _, addr := range []dual{vip, otherVIP} {
			r.Entry.IP(t, fmt.Sprintf("route del local %s dev lo", addr[f]))
		}
		equal(t, "the pod's source under the copy", r.SeenAs(pod, f, 20002).Addr(), r.Entry.Addrs[f])

		r.Apply()
		r.Client(f, 3).Reaches(t, "udp", vip.At(f, 20000), "a1", 20000)
		equal(t, "the pod's source once a speaker runs", r.SeenAs(pod, f, 20002), vip.At(f, 20002))
	})
}

func TestReloadedRulesetIsRepaired(t *testing.T) {
	r := driver.NewRig(t)
	r.Serve("a1", 20000)
	r.Apply(everyKind(direct)...)
	r.Entry.RunInput(t, "flush ruleset\n"+r.Entry.Run(t, "nft", "list", "ruleset"), "nft", "-f", "-")
	r.Await(0, "the repair", func() bool {
		_, err := r.Client(0, 1).Try("udp", vip.At(0, 20000), silence)
		return err == nil
	})
}

func TestIPTablesSaveLeavesUsOut(t *testing.T) {
	r := driver.NewRig(t)
	testenv.Require(t, "iptables-nft", "iptables-nft-save", "iptables-nft-restore")
	r.Serve("a1", 20000)
	r.Apply(everyKind(nat)...)
	r.Entry.Run(t, "iptables-nft", "-A", "INPUT", "-p", "tcp", "--dport", "23", "-j", "DROP")
	defer r.Entry.Run(t, "nft", "delete", "table", "ip", "filter")
	saved := r.Entry.Run(t, "iptables-nft-save")
	if strings.Contains(saved, "lb-controller") || !strings.Contains(saved, "--dport 23") {
		t.Errorf("iptables-save gave:\n%s", saved)
	}
	r.Entry.RunInput(t, saved, "iptables-nft-restore")
	r.Client(0, 1).Reaches(t, "udp", vip.At(0, 20000), "a1", 20000)
}
