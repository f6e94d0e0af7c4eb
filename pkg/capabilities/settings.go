package capabilities

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// prefix starts the name of each of our annotations.
const prefix = "lb-controller.dev/"

// checkSettings refuses what cannot work on any provider.
func checkSettings(r *Request) *refusal {
	if i := slices.IndexFunc(r.Listeners, malformed); i >= 0 {
		return invalid(fmt.Sprintf("%q is not a run of ports", r.Listeners[i].Span), "Use TCP, UDP or SCTP, and ports from 1 to 65535 with the lower first")
	}
	if no := cmp.Or(checkEgress(r), checkAddressPerPod(r)); no != nil {
		return no
	}
	whole := slices.ContainsFunc(r.Listeners, func(l Listener) bool { return l.Protocol == ports.All })
	switch {
	case len(r.Listeners) == 0 && !r.Egress:
		return invalid("The Service has no ports", "Add one to spec.ports")
	case r.ECMP && r.Forwarding != Direct:
		return invalid(prefix+"ecmp needs direct forwarding, because any node must be able to take any packet of a connection",
			"Set "+prefix+"forwarding: direct, or drop ecmp")
	case r.Forwarding == Proxy && r.Ranged:
		return invalid(prefix+"forwarding: proxy cannot carry "+prefix+"ports, because the cluster's proxy knows only spec.ports",
			"Use nat or direct")
	case r.Forwarding == Proxy && r.AffinityMode != "" && (r.AffinityMode == ByClient) != r.Affinity:
		return invalid(fmt.Sprintf("%sforwarding: proxy cannot keep %[1]saffinity: %s, because the cluster's proxy goes by sessionAffinity alone", prefix, r.AffinityMode),
			"Make sessionAffinity agree, or drop one of the annotations")
	case r.Forwarding == Proxy && r.NodeAddresses:
		return invalid(prefix+"forwarding: proxy cannot serve on node addresses, where the cluster's proxy would capture the nodes' own ports", "Use nat")
	case r.Forwarding == Direct && r.NodeAddresses:
		return invalid(prefix+"forwarding: direct cannot serve on node addresses, because a pod's node cannot tell which address a client used",
			"Use nat, or a pool with addresses of its own")
	case whole && r.NodeAddresses:
		return invalid(`"all" cannot be served on node addresses, because it would capture ssh and the kubelet`,
			"List the ports, or use a pool with addresses of its own")
	case whole && r.Shared:
		return invalid(`"all" takes the whole address, so the address cannot be shared`, "Drop the sharing key, or list the ports")
	case whole && r.HostNetwork != "":
		return invalid(fmt.Sprintf(`"all" would open every port of a node, because %s uses hostNetwork`, r.HostNetwork),
			"Drop hostNetwork from the pod, or list the ports")
	case r.ClusterIPOnly && r.firstAuto() != nil:
		return invalid(fmt.Sprintf("%q picks from a pool, and a ClusterIP Service has none", spelling(*r.firstAuto())),
			"Name the port, or use type: LoadBalancer")
	}
	return checkSlices(r)
}

func malformed(l Listener) bool {
	return l.First == 0 || l.First > l.Last || !slices.Contains([]ports.Protocol{ports.TCP, ports.UDP, ports.SCTP, ports.All}, l.Protocol)
}

func invalid(cause, cure string) *refusal {
	return &refusal{ReasonInvalidAnnotation, func() (string, string) { return cause, cure }}
}

func checkSlices(r *Request) *refusal {
	sliced := false
	for _, l := range r.Listeners {
		switch width := r.sliceWidth(l); {
		case width == 0:
		case l.Protocol == ports.All:
			return invalid(prefix+`ports-per-pod cannot slice "all", which also has protocols without ports`, "Write a range, such as 49152-65535/udp")
		case l.Len() < width:
			return invalid(fmt.Sprintf("%sports-per-pod is %d, but %q has only %d ports", prefix, width, spelling(l), l.Len()),
				fmt.Sprintf(`Widen the range, or give it a size of its own, as in "%d, %s=1"`, width, l.Span))
		default:
			sliced = true
		}
	}
	if r.PortsPerPod > 0 && !sliced {
		return invalid(prefix+"ports-per-pod has no range to slice", "Add one to "+prefix+"ports, or drop ports-per-pod")
	}
	return nil
}

// route is a run of pod ports, or a named one, and the outside port of the first.
type route struct {
	ports.Span
	name    string
	outside int
	auto    bool
}

// checkTargets refuses two outside ports that lead to one pod port.
func checkTargets(r *Request, who, cure string) *refusal {
	routes := r.routes()
	slices.SortStableFunc(routes, func(a, b route) int {
		return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.name, b.name), cmp.Compare(a.First, b.First))
	})
	for i := 1; i < len(routes); i++ {
		a, b := routes[i-1], routes[i]
		if a.Protocol != b.Protocol || a.name != b.name || a.Last < b.First {
			continue
		}
		return &refusal{ReasonDuplicateTargetPort, func() (string, string) {
			return fmt.Sprintf("%s and %s both lead to targetPort %s, and %s cannot tell their replies apart",
				a.outsideOf(b.First), b.outsideOf(b.First), cmp.Or(b.name, fmt.Sprint(b.First)), who), cure
		}}
	}
	return nil
}

func (r route) outsideOf(target uint16) string {
	port := uint16(r.outside + int(target) - int(r.First))
	return spelling(Listener{Span: single(r.Protocol, port), Auto: r.auto, InSpec: true})
}

// routes lists where the outside ports lead. A spec.ports entry cuts a hole in a range around it.
func (r *Request) routes() []route {
	inSpec := map[bool][]ports.Span{}
	for _, l := range r.Listeners {
		if l.InSpec {
			inSpec[l.Auto] = append(inSpec[l.Auto], l.Span)
		}
	}
	holes := map[bool]ports.Set{false: ports.NewSet(inSpec[false]...), true: ports.NewSet(inSpec[true]...)}

	var routes []route
	for _, l := range r.Listeners {
		if l.Target == 0 && l.TargetName != "" {
			routes = append(routes, route{ports.Span{Protocol: l.Protocol}, l.TargetName, int(l.First), l.Auto})
			continue
		}
		if l.SameTarget {
			l, _ = l.Slice(0) // Each pod has only one slice.
		}
		pieces := []ports.Span{l.Span}
		if !l.InSpec {
			pieces = ports.NewSet(l.Span).Subtract(holes[l.Auto]).Spans()
		}
		shift := cmp.Or(l.Target, l.First) - l.First // wraps around when the target is lower
		for _, piece := range pieces {
			target := ports.Span{Protocol: piece.Protocol, Range: ports.Range{First: piece.First + shift, Last: piece.Last + shift}}
			routes = append(routes, route{target, "", int(piece.First), l.Auto})
		}
	}
	return routes
}

func (r *Request) firstAuto() *Listener {
	if i := slices.IndexFunc(r.Listeners, func(l Listener) bool { return l.Auto }); i >= 0 {
		return &r.Listeners[i]
	}
	return nil
}

// spelling is the listener in the annotation's grammar. A spec.ports entry shows only its outside port.
func spelling(l Listener) string {
	entry := ports.Entry{Span: l.Span, Target: l.Target, Auto: l.Auto, PerPod: l.PerPod, SameTarget: l.SameTarget}
	if l.InSpec || l.Target == 0 {
		entry.Target = l.First
	}
	return entry.String()
}
