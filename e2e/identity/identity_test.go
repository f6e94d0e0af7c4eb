// Package identity tests what pods have of their own outside the cluster: the address that they
// send from, the network that their replies take, and ports and addresses for each of them.
package identity

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { lab.Main(m) }

var protocols = []lab.Protocol{lab.TCP, lab.UDP}

func applyExamples(l *lab.Lab, names ...string) {
	for _, name := range names {
		l.ApplyFiles("examples/" + name + ".yaml")
	}
}

// expose applies a dual-stack Service for the pods "name-N". spec adds fields to it, or replaces them.
func expose(l *lab.Lab, name, annotations, spec string) {
	if !strings.Contains(spec, "selector:") {
		spec += ", selector: {app: " + name + "}"
	}
	l.Applyf(`{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}}, spec: {type: LoadBalancer, ipFamilyPolicy: RequireDualStack, %s}}`,
		name, strings.ReplaceAll(annotations, "~", "lb-controller.dev/"), spec)
}

// allocated waits for so many addresses of a Service, which come before its pods do.
func allocated(l *lab.Lab, service string, count int) (addresses []netip.Addr) {
	l.Eventually(func() error {
		if addresses = l.Addresses(service); len(addresses) != count {
			return fmt.Errorf("%s has %v; want %d addresses", service, addresses, count)
		}
		return nil
	})
	return addresses
}

// waitReaches waits until a port answers, and then it must be that pod at that port, and see the client.
func waitReaches(t *testing.T, client lab.Client, protocol lab.Protocol, address netip.Addr, port uint16, pod string, podPort uint16) {
	t.Helper()
	got := client.WaitAnswer(protocol, address, port)
	if got.Pod != pod || got.Port != podPort || got.Source.Addr() != client.AddrFor(address) {
		t.Errorf("%s %s: got %+v; want %s at %d, from %s", protocol, netip.AddrPortFrom(address, port), got, pod, podPort, client.AddrFor(address))
	}
}

// waitHeardOf waits until a pod's node knows that it has egress. The lab starts a pod far sooner than a kubelet could.
func waitHeardOf(t *testing.T, pod *lab.Pod) {
	t.Helper()
	testenv.Eventually(t, lab.Patience, func() error {
		if pod.Node.Members("egress-pods")[pod.V4] == 0 {
			return fmt.Errorf("%s has not heard of %s", pod.Node, pod.Name)
		}
		return nil
	})
}

// waitSendsFrom waits until a pod's calls to a partner are answered, and then they must come from the addresses.
func waitSendsFrom(t *testing.T, pod *lab.Pod, partner lab.Client, addresses []netip.Addr) {
	t.Helper()
	waitHeardOf(t, pod)
	for _, address := range addresses {
		for _, protocol := range protocols {
			if got := pod.WaitAnswer(protocol, partner.AddrFor(address), 25).Source.Addr(); got != address {
				t.Errorf("%s of %s on %s came from %s; want %s", protocol, pod.Name, pod.Node, got, address)
			}
		}
	}
}

// watchSources returns a check that all which has reached a host since came from the addresses. It leaves out the host's own link.
func watchSources(t *testing.T, host lab.Client, addresses []netip.Addr) func() error {
	host.RunInput(t, fmt.Sprintf(`
table inet watch {
	set v4 { type ipv4_addr; flags dynamic; }
	set v6 { type ipv6_addr; flags dynamic; }
	chain prerouting {
		type filter hook prerouting priority raw;
		# A node refuses in its own name a packet for the Service that finds no ready pod.
		icmp type destination-unreachable @th,192,32 0x%x accept
		icmpv6 type destination-unreachable @th,256,128 0x%x accept
		ip saddr != { %s, %s } add @v4 { ip saddr }
		ip6 saddr != { %s, %s, fe80::/10, :: } add @v6 { ip6 saddr }
	}
}`, addresses[0].AsSlice(), addresses[1].AsSlice(), addresses[0], lab.OutsideNet.V4, addresses[1], lab.OutsideNet.V6), "nft", "-f", "-")
	return func() error {
		if sets := host.Run(t, "nft", "list", "sets", "inet"); strings.Contains(sets, "elements") {
			return fmt.Errorf("packets came from other addresses than %v:\n%s", addresses, sets)
		}
		return nil
	}
}

func ask(t *testing.T, when string, flows []*lab.Flow) {
	t.Helper()
	for _, flow := range flows {
		if _, err := flow.Ask(); err != nil {
			t.Fatalf("%s, the %s flow from %s broke: %v", when, flow.LocalAddr().Network(), flow.LocalAddr(), err)
		}
	}
}
