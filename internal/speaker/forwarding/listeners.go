package forwarding

import (
	"cmp"
	"slices"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// listenersOn gives a plan's listeners as a kind of address has them, in their order of precedence.
// It leaves out any that make no sense, since no stored plan is trusted to be whole.
func listenersOn(kind addressKind, plan *balancer.Plan) (out []ports.Listener) {
	for _, l := range plan.Listeners {
		if l.Target = cmp.Or(l.Target, l.First); kind == nodePortAddress {
			l.Span = balancer.Moved(l.Span, l.NodePort)
		}
		switch {
		case l.First == 0 || l.First > l.Last || !l.InSpec && int(l.Target)+podWidth(l) > 1<<16:
			continue
		case l.Protocol == ports.All && (kind == exclusiveAddress || kind == clusterIP):
			l.Target, l.InSpec, l.PerPod = l.First, false, 0
		case l.Protocol != ports.TCP && l.Protocol != ports.UDP && l.Protocol != ports.SCTP:
			continue
		case l.InSpec:
			l.Last, l.PerPod = l.First, 0
		}
		out = append(out, l)
	}
	rank := func(l ports.Listener) int {
		return slices.Index([]bool{l.InSpec, l.Len() == 1, isRange(l), true}, true)
	}
	slices.SortStableFunc(out, func(a, b ports.Listener) int { return rank(a) - rank(b) })
	return out
}

func isRange(l ports.Listener) bool { return l.Protocol != ports.All && l.Len() > 1 }

// podWidth is how many ports of the pods a listener leads to.
func podWidth(l ports.Listener) int {
	if l.SameTarget && l.PerPod > 0 {
		return int(l.PerPod)
	}
	return l.Len()
}

// partOf cuts a listener down to some of its ports.
func partOf(l ports.Listener, first, last int) ports.Listener {
	l.Target += uint16(first) - l.First
	l.Range = ports.Range{First: uint16(first), Last: uint16(last)}
	return l
}
