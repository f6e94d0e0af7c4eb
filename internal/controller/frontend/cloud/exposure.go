package cloud

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const reasonClosed = "Closed"

// exposure sees that a cloud's balancer never stays more open than its Service asks. An edit that narrows
// access goes in two steps: first the last good plan is cut down to what the edit allows, and only once the
// cloud has done that does the new plan follow. So whether the edit is rejected, or fails at the
// cloud, or the controller restarts, what is stored is a plan that can be carried out and is safe.
type exposure struct {
	// narrowed is true once the cloud has carried out the stored plan that is Narrowed.
	narrowed bool
	// next is the plan that waits for that, and closedBy why the stored one is Closed.
	next     *balancer.Plan
	closedBy string
}

// limitExposure returns the plan to store. next is the Service's new plan, or old if its edit is refused.
func (e *exposure) limitExposure(old, next *balancer.Plan, asked service.Spec) *balancer.Plan {
	narrowed, isNarrower := narrow(*old, asked, next == old)
	e.closedBy, e.next = closingSetting(old, asked), nil
	// Until the cloud has made the internal balancer, the public one may still be there.
	if replacing := old.Internal && !e.narrowed; old.Closed && (replacing || next != old) {
		narrowed.Closed = true
	}
	if e.narrowed = e.narrowed && !isNarrower; next == old {
		return &narrowed
	}
	if next.Internal && narrowed.Closed && (!old.Internal || !e.narrowed) {
		// Both balancers may share a firewall, so the new one opens only once the old one is gone.
		next.Closed, next.Narrowed = true, true
	}
	if narrowed.Narrowed && !e.narrowed {
		e.next = next
		return &narrowed
	}
	e.narrowed, e.closedBy = false, closingSetting(next, asked)
	return next
}

// narrow cuts a plan down to what a Service asks for, and says whether that takes any access away.
func narrow(plan balancer.Plan, asked service.Spec, refused bool) (narrowed balancer.Plan, isNarrower bool) {
	before, request := plan, asked.Request
	plan.Closed = closingSetting(&plan, asked) != ""
	plan.CloudOptions.GlobalAccess = plan.CloudOptions.GlobalAccess && request.Options.GlobalAccess
	if !plan.Closed {
		plan.SourceRanges = request.SourceRanges
		// Ports that cannot be dropped by themselves are left to an accepted edit, which interrupts no others.
		if wanted := balancer.PortsOf(request.Listeners); !asked.PortsUnreadable && !dropPorts(&plan, wanted) {
			plan.Closed = refused || plan.Ports().Intersect(wanted).Empty()
		}
	}
	isNarrower = plan.Closed && !before.Closed || plan.CloudOptions.GlobalAccess != before.CloudOptions.GlobalAccess ||
		!plan.Closed && !request.Admits(clientsOf(&before)) || !slices.Equal(plan.Listeners, before.Listeners)
	plan.Narrowed = plan.Narrowed || isNarrower
	return plan, isNarrower
}

// closingSetting describes what the Service asks for that no source ranges of this plan can give, if anything.
func closingSetting(plan *balancer.Plan, asked service.Spec) string {
	switch unenforced := asked.Request.Unenforced; {
	case unenforced.Setting != "" && (!unenforced.PublicOnly || !plan.Internal):
		return "limits its clients by " + unenforced.Setting + ", which cannot be honoured"
	case asked.Request.Internal && !plan.Internal:
		return "asks for an internal one"
	}
	return ""
}

func clientsOf(plan *balancer.Plan) []netip.Prefix {
	if len(plan.SourceRanges) > 0 {
		return plan.SourceRanges
	}
	everyone := []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	return slices.DeleteFunc(everyone, func(all netip.Prefix) bool { return !plan.ServesFamily(all.Addr()) })
}

// dropPorts takes the ports that are not asked for out of a plan. Where that
// would cost an address, it changes nothing and returns false.
func dropPorts(plan *balancer.Plan, asked ports.Set) bool {
	if plan.Ports().Subtract(asked).Empty() {
		return true
	}
	var listeners []ports.Listener
	for _, whole := range plan.Listeners {
		for _, span := range ports.NewSet(whole.Span).Intersect(asked).Spans() {
			listeners = append(listeners, pieceOf(whole, span))
		}
	}
	// Slices for pods are counted from a range's first port, so such a range cannot be cut.
	if len(listeners) == 0 || plan.PortsPerPod > 0 {
		return false
	}
	parts := slices.Clone(plan.Parts)
	// A passthrough's parts may be wider than its listeners, and changing one would interrupt it.
	if plan.Delivery == v1beta1.DeliveryNodePorts {
		for i, part := range parts {
			if parts[i].Listeners = ports.NewSet(part.Listeners...).Intersect(asked).Spans(); len(parts[i].Listeners) == 0 {
				return false
			}
		}
	}
	plan.Listeners, plan.Parts = listeners, parts
	return true
}

// pieceOf gives the part of a listener that lies in span, leading where it did.
func pieceOf(listener ports.Listener, span ports.Span) ports.Listener {
	offset := span.First - listener.First
	if listener.Span = span; listener.Target != 0 {
		listener.Target += offset
	}
	if listener.NodePort != 0 {
		listener.NodePort += offset
	}
	return listener
}

// closedCheck describes the Programmed condition of a plan that lets nobody in, or is about to.
func (e *exposure) closedCheck() service.Check {
	switch {
	case e.next != nil || !e.narrowed && e.closedBy == "":
		return service.Fail(service.ReasonPending, "Waiting for the cloud to close the load balancer, before it is changed.")
	case !e.narrowed:
		return service.Fail(service.ReasonPending, "Waiting for the cloud to close the load balancer, because the Service "+e.closedBy+".")
	}
	return service.Fail(reasonClosed, "The load balancer keeps its address and lets nobody in, because the Service "+
		cmp.Or(e.closedBy, "no longer has its ports")+". Mend what the other conditions name, or undo the edit.")
}

// riskNote says, before a cloud's error, where that leaves an edit that narrows access.
func (e *exposure) riskNote(plan *balancer.Plan) string {
	switch {
	case !plan.Narrowed || e.narrowed:
		return ""
	case plan.Closed && plan.Internal && e.closedBy == "":
		return "The internal load balancer is not made yet, and a public one that is left is closed: "
	}
	return "The load balancer may still let in more than the Service now asks for: "
}
