package script

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
)

func TestInABacklogServicesAreReadyBeforeTheRestIsWritten(t *testing.T) {
	const services = 100
	lines := []string{"cluster", "apply bgp.yaml", "settle", "sigterm controller"}
	for i := range services {
		lines = append(lines, fmt.Sprintf("service s%d forwarding=direct", i), fmt.Sprintf("pod s%d node-1", i))
	}
	lines = append(lines, "service sip forwarding=direct ports=10000-10099/udp", "pod sip node-1", "service dns forwarding=nat", "pod dns node-1", "start controller", "check")

	// Each has the Services whose own status was written before their LoadBalancer's, or after it.
	var ahead, behind []string
	recorded := map[string]bool{}
	_, _, err := play(lines, onWrites(func(w *agenda.Write) {
		switch object := w.Object.(type) {
		case *v1beta1.LoadBalancer:
			recorded[object.Spec.Service.Name] = w.Verb == agenda.UpdateStatus
		case *corev1.Service:
			if recorded[object.Name] {
				behind = append(behind, object.Name)
			} else {
				ahead = append(ahead, object.Name)
			}
		}
	}))
	if err != nil {
		t.Fatal(err)
	}
	if slices.Sort(behind); len(ahead) != services || !slices.Equal(behind, []string{"dns", "sip"}) {
		t.Errorf("%d statuses were written ahead of their LoadBalancer's and these after it: %v; want %d, and those that a move would harm", len(ahead), behind, services)
	}
}

func TestEntriesThatAreStuckHoldUpNoEdit(t *testing.T) {
	lines := []string{
		"cluster", "apply layer2.yaml", "patch L2Advertisement lan 'spec: {nodeSelectors: [{matchLabels: {kubernetes.io/hostname: node-1}}]}'",
		"service web forwarding=direct", "pod web node-1", "service dns forwarding=direct", "pod dns node-1",
		"settle", "delay-watch node-2 LoadBalancer 1m",
	}
	for i := range 20 {
		lines = append(lines, fmt.Sprintf("service s%d forwarding=direct", i), fmt.Sprintf("pod s%d node-2", i))
	}
	lines = append(lines, "sleep 10s")
	for _, name := range []string{"web", "dns"} {
		lines = append(lines, "annotate "+name+" affinity=client", "always 1500ms condition "+name+" Ready=True")
	}
	if _, _, err := play(lines, tampering{}); err != nil {
		t.Error(err)
	}
}
