package plan

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/internal/manifest"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// warnOfPods finds pods of the input that would go without the ports, the address or the egress that a Service promises them.
func (p *planner) warnOfPods(o manifest.Object, s *corev1.Service, request capabilities.Request) {
	what, room := "ports", ports.FewestSlices(request.Listeners)
	if request.AddressPerPod {
		what, room = "address", request.Pods
	}
	for _, w := range p.workloads.selectedBy(s) {
		switch {
		case room == 0:
		case w.ordinals == 0 && w.kind != "StatefulSet":
			p.warn(o, o.Position, fmt.Sprintf("The pods of %s have no ordinals, so they get no %s of their own. Use a StatefulSet.", w.name, what))
		case w.ordinals > room:
			p.warn(o, o.Position, fmt.Sprintf("%s has ordinals up to %d, and those from %d on get no %s of their own. Make room for them, or run fewer pods.",
				w.name, w.ordinals-1, room, what))
		}
		switch {
		case !request.Egress:
		case w.egress == "":
			w.egress = describe(o)
		case w.egress != describe(o):
			p.warn(o, o.Position, fmt.Sprintf("%s asks for egress for the pods of %s too. They send from the address of the older Service.", w.egress, w.name))
		}
	}
}
