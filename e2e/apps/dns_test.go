package apps

import (
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestDNSOnBothProtocols(t *testing.T) {
	l := lab.Start(t, lab.Options{Programs: []string{"dnsmasq", "dig"}})
	l.Apply(lab.Layer2)
	addresses := expose(l, "dns", "", "{name: udp, port: 53, protocol: UDP}, {name: tcp, port: 53}")
	pod := server(l, "dns-0", l.Nodes[2])
	l.Process(pod.Namespace, "dnsmasq", "dnsmasq", "-k", "-C", "/dev/null", "--no-resolv", "--no-hosts", "--pid-file=",
		"--log-facility=-", "--host-record=who.test,"+pod.V4.String()).Start()
	waitListening(t, l, pod, 53, 4)
	serve(l, "dns", pod)

	for _, address := range addresses {
		for _, client := range []lab.Client{l.LAN, l.Outside} {
			// +ignore keeps dig from trying TCP when it was told UDP.
			for _, transport := range []string{"+notcp", "+tcp"} {
				out := client.Run(t, "dig", "-r", "@"+address.String(), "who.test", "+short", "+tries=1", "+ignore", transport)
				if strings.TrimSpace(out) != pod.V4.String() {
					t.Errorf("dig %s at %s: %s", transport, address, out)
				}
			}
		}
	}
}
