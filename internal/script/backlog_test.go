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
	lines = append(lines, "service sip ports=10000-10099/udp", "pod sip node-1", "start controller", "check")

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
	if len(ahead) != services || !slices.Equal(behind, []string{"sip"}) {
		t.Errorf("%d statuses were written ahead of their LoadBalancer's and these after it: %v; want %d, and the one with a pin", len(ahead), behind, services)
	}
}
