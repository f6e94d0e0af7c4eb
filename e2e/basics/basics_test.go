// Package basics tests the main path: a Service with a range and two protocols gets an address,
// is announced, answers, and says why when it does not.
package basics

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

// sip is a dual-stack Service for the pods "sip-N", with 5060 on both protocols and more ports.
func sip(name, pool, ports string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata:
  name: %s
  annotations: {lb-controller.dev/pool: %q, lb-controller.dev/ports: %q}
spec:
  type: LoadBalancer
  ipFamilyPolicy: PreferDualStack
  selector: {app: %[1]s}
  ports: [{name: sip-udp, port: 5060, protocol: UDP}, {name: sip-tcp, port: 5060, protocol: TCP}]
`, name, pool, ports)
}

const rtp = "16384-32767/udp"

// wantUnchanged sends one probe to each port, which must reach the pod on that same port.
func wantUnchanged(t *testing.T, client lab.Client, protocol lab.Protocol, address netip.Addr, pod string, ports ...uint16) {
	t.Helper()
	for _, port := range ports {
		if got := client.Answers(protocol, address, port); got.Pod != pod || got.Port != port {
			t.Errorf("%s to %s port %d reached %s port %d; want %s", protocol, address, port, got.Pod, got.Port, pod)
		}
	}
}

// waitDualStack waits until a Service is Ready with an address of each family.
func waitDualStack(t *testing.T, l *lab.Lab, service string) []netip.Addr {
	t.Helper()
	addresses := l.WaitReady(service)
	if len(addresses) != 2 || addresses[0].Is4() == addresses[1].Is4() {
		t.Fatalf("%s has the addresses %v; want one of each family", service, addresses)
	}
	return addresses
}
