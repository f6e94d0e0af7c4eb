package health

import (
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
)

// The speakers' faults that do not fail a node. Each lands on the Services that it harms, and on no other.
const (
	reasonUnanswered          = "Unanswered"
	reasonProxyNotForwarding  = "ProxyNotForwarding"
	reasonDirectUnavailable   = "DirectUnavailable"
	reasonForwardingBlocked   = "ForwardingBlocked"
	reasonHealthCheckFailed   = "HealthCheckFailed"
	reasonInterfaceFailed     = "InterfaceFailed"
	reasonStrictARPNeeded     = "StrictARPNeeded"
	reasonClusterCIDRsUnknown = "ClusterCIDRsUnknown"
	reasonHostSocketsUnknown  = "HostSocketsUnknown"
)

// outage is about connections that keep arriving and get no answer.
func (s subject) outage() service.Problem {
	return problemOf(s.ownFaults(reasonUnanswered, reasonProxyNotForwarding))
}

// explain replaces a wait for the nodes with its cause, if a node has named one. It also fails a
// plan with egress where a node cannot give that, since the pods there can then send nothing.
func (s subject) explain(check service.Check) service.Check {
	var causes []source.Fault
	if check.Reason == service.ReasonPending {
		causes = s.ownFaults(reasonProxyNotForwarding)
	} else if check == programmed && s.Egress {
		causes = s.ownFaults(reasonDirectUnavailable)
	}
	if len(causes) == 0 {
		return check
	}
	return service.Check{Problem: problemOf(causes)}
}

func (s subject) ownFaults(reasons ...string) []source.Fault {
	return slices.DeleteFunc(slices.Clone(s.nodes.Faults[s.Name]), func(f source.Fault) bool { return !slices.Contains(reasons, f.Reason) })
}

// otherFaults is about those that no other check describes.
func (s subject) otherFaults() service.Problem {
	return problemOf(slices.DeleteFunc(slices.Concat(s.nodes.Faults[s.Name], s.nodes.Faults[""]), func(f source.Fault) bool {
		switch f.Reason {
		case cluster.ReasonNodeFailed, reasonPortConflict, reasonGossipBlocked, reasonUnanswered, reasonProxyNotForwarding:
			return true
		}
		return f.LoadBalancer == "" && !s.isHarmedBy(f)
	}))
}

// isHarmedBy judges a fault of a whole node.
func (s subject) isHarmedBy(f source.Fault) bool {
	hasRole := slices.Contains(nodesWith(s.Status.Nodes, func(v1beta1.Role) bool { return true }), f.Node)
	byLayer2 := nodesWith(s.Status.Nodes, func(role v1beta1.Role) bool { return len(role.Layer2) > 0 })
	hasPod := s.slices.Serving(func(pod cluster.Endpoint) bool { return pod.Node == f.Node })
	switch f.Reason {
	case reasonForwardingBlocked:
		return hasRole || hasPod
	case reasonHealthCheckFailed:
		return s.OnCloud() && s.HealthCheckPort == v1beta1.HealthPort && (hasPod || !s.ExternalLocal)
	case reasonInterfaceFailed:
		return slices.Contains(byLayer2, f.Node)
	case reasonStrictARPNeeded:
		// The node draws traffic that is meant for the announcer.
		return len(byLayer2) > 0 && slices.ContainsFunc(s.Addresses, func(a balancer.Address) bool { return a.IP.Is4() })
	case reasonClusterCIDRsUnknown:
		return hasPod && s.GivesIdentity(s.Direct())
	case reasonHostSocketsUnknown:
		return s.NodePool != nil && hasRole || s.Delivery == v1beta1.DeliveryNodePorts && !s.Proxied() ||
			slices.ContainsFunc(s.Addresses, func(a balancer.Address) bool { return s.nodes.Owners[a.IP] == f.Node })
	}
	return hasRole
}

func problemOf(faults []source.Fault) service.Problem {
	if len(faults) == 0 {
		return service.Problem{}
	}
	return service.Problem{Reason: faults[0].Reason, Message: describeFaults(faults)}
}
