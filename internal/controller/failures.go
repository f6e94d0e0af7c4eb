package controller

import (
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/service"
)

// failed reports whether a live node says that it cannot serve.
func (c *controller) failed(node string) bool {
	return c.live(node) && cluster.HasFailed(c.speakers.reports[node])
}

// relieveFailed takes from failed nodes what a well one has taken over. A stuck speaker cannot say so itself.
func (c *controller) relieveFailed(roles map[string]v1beta1.Role) {
	var layer2, bgp bool
	for node, role := range roles {
		if c.live(node) && !c.failed(node) {
			layer2, bgp = layer2 || len(role.Layer2) > 0, bgp || len(role.BGP) > 0
		}
	}
	for node, role := range roles {
		if !c.failed(node) {
			continue
		}
		if layer2 {
			role.Layer2 = nil
		}
		if bgp {
			role.BGP = nil
		}
		roles[node] = role
	}
}

// failures lists the NodeFailed faults of one plan, or of whole nodes for the empty name.
func (c *controller) failures(plan string, ofNode func(string) bool) []nodeFault {
	return slices.DeleteFunc(slices.Clone(c.nodeView().faults[plan]), func(f nodeFault) bool { return f.Reason != reasonNodeFailed || !ofNode(f.node) })
}

func everyNode(string) bool { return true }

// failuresOf lists the failures that stop a plan: its own, and those of the nodes that it cannot do without.
func (c *controller) failuresOf(e *entry) []nodeFault {
	lb, view := e.stored, c.nodeView()
	own := c.failures(lb.Name, everyNode)
	if len(view.failed) == 0 {
		return own
	}
	needed := c.neededNodes(e)
	for _, role := range lb.Status.Nodes {
		// An announcer that a well node is about to replace is not needed.
		if c.failed(role.Node) && (role.Forwards || !c.hasWellCandidate(e, role.Role)) {
			needed = append(needed, role.Node)
		}
	}
	return append(own, c.failures("", func(node string) bool { return len(view.failed) == len(view.live) || slices.Contains(needed, node) })...)
}

func (c *controller) hasWellCandidate(e *entry, role v1beta1.Role) bool {
	group, nodes := []election.Service{c.candidacy(e)}, c.nodeView().electorate
	if len(role.Layer2) > 0 {
		return c.among(nodes).Layer2(group...).Winner() != ""
	}
	return c.among(nodes).BGP(group...).Winner() != ""
}

// failuresAmong lists the failures of the nodes that are out of an election for no other cause.
func (c *controller) failuresAmong(out []election.Exclusion) []nodeFault {
	return c.failures("", func(node string) bool {
		return slices.Contains(out, election.Exclusion{Node: node, Why: election.Failed})
	})
}

// checkRefused fails when nodes' kernels do not take a plan.
func (c *controller) checkRefused(lb *v1beta1.LoadBalancer) service.Check {
	if failures := c.failures(lb.Name, everyNode); len(failures) > 0 {
		return service.Fail(reasonNodeFailed, describeFaults(failures))
	}
	return service.Check{}
}

// failedCandidates describes the failed nodes at which a Service's traffic could otherwise enter, if any.
func (c *controller) failedCandidates(e *entry) string {
	failed := c.nodeView().failed
	if len(failed) == 0 {
		return ""
	}
	var failures []nodeFault
	if needsCloud(&e.stored.Spec) {
		failures = c.failures("", everyNode)
	} else {
		group := []election.Service{c.candidacy(e)}
		failures = c.failuresAmong(slices.Concat(c.among(failed).Layer2(group...).Out, c.among(failed).BGP(group...).Out))
	}
	if len(failures) == 0 {
		return ""
	}
	return "Traffic avoids the nodes that have failed, where it can. " + describeFaults(failures)
}
