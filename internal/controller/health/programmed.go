package health

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
)

// A true condition names no node, so that a failover rewrites no Service.
var programmed = service.Pass(v1beta1.ConditionProgrammed, "Its listeners are in place.")

func (s subject) confirm() v1beta1.LoadBalancerStatus {
	roles := map[string]v1beta1.Role{}
	for _, recorded := range s.Status.Nodes {
		roles[recorded.Node] = recorded.Role
	}
	var confirmers, forwarders []string
	for node, progress := range s.nodes.Progress[s.service.Key] {
		if progress.UID == s.UID && s.nodes.Live(node) {
			if roles[node] = progress.Role; progress.Generation >= s.Generation {
				confirmers, forwarders = append(confirmers, node), append(forwarders, progress.Forwarders...)
			}
		}
	}
	// A report outlasts its news. So what it says of other nodes counts only until the generation is confirmed, and never against their own word.
	for _, node := range forwarders {
		if s.Status.ProgrammedGeneration < s.Generation && !slices.Contains(confirmers, node) {
			roles[node], confirmers = v1beta1.Role{Forwards: true}, append(confirmers, node)
		}
	}
	maps.DeleteFunc(roles, func(node string, _ v1beta1.Role) bool { return !s.nodes.Live(node) })
	var wellLayer2, wellBGP bool
	for node, role := range roles {
		if !s.nodes.Failed(node) {
			wellLayer2, wellBGP = wellLayer2 || len(role.Layer2) > 0, wellBGP || len(role.BGP) > 0
		}
	}
	status, needed := v1beta1.LoadBalancerStatus{ProgrammedGeneration: s.Status.ProgrammedGeneration}, s.neededNodes()
	for _, node := range slices.Sorted(maps.Keys(roles)) {
		// A failed node loses what a well one has taken over. A stuck speaker cannot say so itself.
		role := roles[node]
		if wellLayer2 && s.nodes.Failed(node) {
			role.Layer2 = nil
		}
		if wellBGP && s.nodes.Failed(node) {
			role.BGP = nil
		}
		// In a backlog every node tires of waiting for another to report a route. One is enough, and the rest would cost a second write.
		if len(s.Status.Nodes) == 0 && !s.Ranged && !s.AddressPerPod && len(role.Idle) == 0 && slices.ContainsFunc(status.Nodes, func(other v1beta1.NodeRole) bool {
			return slices.Equal(other.BGP, role.BGP) && len(other.Idle) == 0
		}) {
			role.BGP = nil
		}
		if role.Forwards || len(role.Layer2)+len(role.BGP) > 0 {
			status.Nodes, needed = append(status.Nodes, v1beta1.NodeRole{Node: node, Role: role}), append(needed, node)
		}
	}
	if status.Node = s.announcer(status.Nodes); len(confirmers) > 0 && s.allAmong(needed, confirmers) {
		status.ProgrammedGeneration = s.Generation
	}
	return status
}

// isComplete reports whether a status has the reports of all the nodes that the plan needs.
func (s subject) isComplete(status v1beta1.LoadBalancerStatus) bool {
	forwarders := nodesWith(status.Nodes, func(role v1beta1.Role) bool { return role.Forwards })
	return status.ProgrammedGeneration == s.Generation && (!s.Announced() || status.Node != "") && s.allAmong(s.neededNodes(), forwarders)
}

// announcer names the node that announces. For a ranged Service that is the pin,
// so it stays put unless another node has really taken over.
func (s subject) announcer(roles []v1beta1.NodeRole) string {
	claimants := nodesWith(roles, func(role v1beta1.Role) bool { return len(role.Layer2) > 0 })
	if len(claimants) == 0 {
		claimants = nodesWith(roles, func(role v1beta1.Role) bool { return len(role.BGP) > 0 })
	}
	heard := slices.DeleteFunc(slices.Clone(claimants), func(node string) bool { return s.lostToAny(claimants, node) })
	switch {
	case slices.Contains(heard, s.Status.Node), len(heard) == 0 && s.Ranged && s.Announced():
		return s.Status.Node
	case len(heard) > 0:
		return heard[0]
	}
	return ""
}

func (s subject) checkProgrammed() service.Check {
	failures, conflicts := s.failures(), s.ownFaults(reasonPortConflict)
	switch {
	case len(s.nodes.Running) == 0:
		return service.Fail(string(election.NoEligibleNode), fmt.Sprintf(
			"No node has a running speaker. Start the speakers with --namespace %s, and see whether their Pods are running.", s.cluster.Namespace))
	case len(failures) > 0:
		return service.Fail(cluster.ReasonNodeFailed, describeFaults(failures))
	case len(conflicts) > 0:
		return service.Fail(reasonPortConflict, fmt.Sprintf(
			"A host process or a hostPort holds %s. It is left alone there, and the rest is served. Stop the holder, choose another port, or narrow the pool's nodeSelectors.",
			printable.Abridge(byText("%[2]s on %[1]s", conflicts, func(f source.Fault) (string, string) { return f.Node, f.Ports }), 8, "; ")))
	case s.NodePool != nil && len(s.neededNodes()) == 0:
		return service.Fail(string(election.NoEligibleNode), fmt.Sprintf(
			"Pool %s selects no node that has a running speaker and an address of its type in the Service's families. Widen its nodeSelectors, or change its type.", s.NodePool.Name))
	case s.Status.ProgrammedGeneration != s.Generation:
		return service.Fail(service.ReasonPending, "Waiting for the nodes to apply the plan.")
	}
	return programmed
}

// failures lists those that stop the plan: its own, and those of the nodes that it cannot do without.
func (s subject) failures() []source.Fault {
	if len(s.nodes.Failing) == 0 {
		return s.refusals()
	}
	needed := s.neededNodes()
	for _, role := range s.Status.Nodes {
		if !s.nodes.Failed(role.Node) {
			continue
		}
		// An announcer that a well node is about to replace is not needed.
		layer2, bgp := s.elect(s.nodes.All, s.candidacy())
		if role.Forwards || len(role.Layer2) > 0 && layer2.Winner() == "" || len(role.Layer2) == 0 && bgp.Winner() == "" {
			needed = append(needed, role.Node)
		}
	}
	return append(s.refusals(), s.failuresOf("", func(node string) bool {
		return len(s.nodes.Failing) == len(s.nodes.Running) || slices.Contains(needed, node)
	})...)
}
