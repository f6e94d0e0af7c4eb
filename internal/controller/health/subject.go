package health

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/printable"
)

const reasonPortConflict = "PortConflict"

// subject is one stored plan, with all that it is judged by. This file has the questions that the checks share.
type subject struct {
	*balancer.Stored
	service *source.Service
	cluster *source.Cluster
	nodes   *source.Nodes
	config  *config.Config
	slices  cluster.Slices
}

// neededNodes are the live nodes without whose rules the plan does not work, sorted.
func (s subject) neededNodes() (needed []string) {
	if s.NodePool != nil {
		needed = s.selectedNodes()
	} else if s.NeedsPodNodes() {
		for _, pod := range s.cluster.Pods(s.service.Key, cluster.Endpoint.Usable) {
			needed = append(needed, pod.Node)
		}
		slices.Sort(needed)
	}
	return slices.DeleteFunc(slices.Compact(needed), func(node string) bool { return !s.nodes.Live(node) })
}

// selectedNodes are the nodes of the plan's node pool that have an address to serve on, sorted.
func (s subject) selectedNodes() (selected []string) {
	selectors, err := config.NewSelectors(s.NodePool.NodeSelectors)
	for _, node := range s.nodes.All {
		if err == nil && !s.nodes.ByName[node.Name].Leaving && selectors.Matches(node.Labels) && len(s.addressesOn(node.Name)) > 0 {
			selected = append(selected, node.Name)
		}
	}
	return selected
}

func (s subject) addressesOn(node string) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(s.nodes.ByName[node].Addresses(s.NodePool.Type)), func(ip netip.Addr) bool { return !s.ServesFamily(ip) })
}

func (s subject) forwarders() []string {
	return nodesWith(s.Status.Nodes, func(role v1beta1.Role) bool { return role.Forwards })
}

func nodesWith(roles []v1beta1.NodeRole, has func(v1beta1.Role) bool) (nodes []string) {
	for _, role := range roles {
		if has(role.Role) {
			nodes = append(nodes, role.Node)
		}
	}
	return nodes
}

// allAmong reports whether each needed node is present, or dead in the eyes of one that is.
func (s subject) allAmong(needed, present []string) bool {
	return !slices.ContainsFunc(needed, func(node string) bool { return !slices.Contains(present, node) && !s.lostToAny(present, node) })
}

func (s subject) lostToAny(witnesses []string, node string) bool {
	return slices.ContainsFunc(witnesses, func(witness string) bool { return s.nodes.LostTo(witness, node) })
}

// candidacy is the plan as the election sees it.
func (s subject) candidacy() election.Service { return election.ServiceOf(s.Stored, s.slices) }

func (s subject) elect(nodes []election.Node, sharers ...election.Service) (layer2, bgp election.Result) {
	electorate := election.Electorate{Config: s.config, Nodes: nodes, Owners: s.nodes.Owners}
	return electorate.Layer2(sharers...), electorate.BGP(sharers...)
}

// refusals are the faults of the nodes whose kernels do not take the plan.
func (s subject) refusals() []source.Fault { return s.failuresOf(s.Name, everyNode) }

// failuresAmong lists the failures of the nodes that are out of an election for no other cause.
func (s subject) failuresAmong(layer2, bgp election.Result) []source.Fault {
	return s.failuresOf("", func(node string) bool {
		failed := election.Exclusion{Node: node, Why: election.Failed}
		return slices.Contains(layer2.Out, failed) || slices.Contains(bgp.Out, failed)
	})
}

// failuresOf lists the NodeFailed faults of one LoadBalancer, or of whole nodes for the empty name.
func (s subject) failuresOf(name string, ofNode func(string) bool) []source.Fault {
	return slices.DeleteFunc(slices.Clone(s.nodes.Faults[name]), func(f source.Fault) bool { return f.Reason != cluster.ReasonNodeFailed || !ofNode(f.Node) })
}

func everyNode(string) bool { return true }

func describeFaults(faults []source.Fault) string {
	return printable.Abridge(byText("On %s: %s.", faults, func(f source.Fault) (string, string) { return f.Node, strings.TrimSuffix(f.Message, ".") }), 4, " ")
}

// byText describes each distinct text once, with the nodes that it is true of.
func byText[T any](format string, items []T, of func(T) (node, text string)) (lines []string) {
	nodes := map[string][]string{}
	for _, item := range items {
		node, text := of(item)
		nodes[text] = append(nodes[text], node)
	}
	for _, text := range slices.Sorted(maps.Keys(nodes)) {
		lines = append(lines, fmt.Sprintf(format, printable.Abridge(slices.Compact(nodes[text]), 8, ", "), text))
	}
	return lines
}
