package metal

import (
	"fmt"
	"slices"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/frontend"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const reasonEgressPortsExhausted = "EgressPortsExhausted"

// followEgress gives the nodes their source ports, even while an edit is rejected: pods move all the same.
func (m *Metal) followEgress(o frontend.Order, placed *frontend.Placement) {
	plan := placed.Plan
	m.replanEgressBeside(o, plan)
	if plan.EgressPorts = nil; !plan.Egress {
		delete(m.withEgress, o.Key)
		return
	}
	m.withEgress[o.Key] = true
	claim := allocator.EgressClaim{Owner: o.Key.String(), Others: m.othersEgressPorts(o, plan)}
	if o.Last != nil {
		claim.Held = o.Last.EgressPorts
	}
	for _, node := range m.cluster.Nodes.All {
		claim.Nodes = append(claim.Nodes, node.Name)
	}
	// Whoever may write EndpointSlices could name any number of nodes that do not exist.
	for _, pod := range m.cluster.Pods(o.Key, func(e cluster.Endpoint) bool { return m.cluster.Nodes.ByName[e.Node] != nil }) {
		claim.WithPods = append(claim.WithPods, pod.Node)
	}
	slices.Sort(claim.WithPods)
	claim.WithPods = slices.Compact(claim.WithPods)
	plan.EgressPorts = m.ledger.Pools.EgressPorts(claim)

	without := slices.DeleteFunc(slices.Clone(claim.WithPods), func(node string) bool { _, has := plan.EgressPortsOf(node); return has })
	if len(without) == 0 {
		return
	}
	m.ledger.Wait(o.Key)
	shortage := service.Problem{Reason: reasonEgressPortsExhausted, Message: fmt.Sprintf(
		"No port of its address is left for the pods on %s to send from, so their outbound packets are dropped. "+
			"Narrow the ranges on that address or the pool's reservedPorts, or give the Service an address of its own.", printable.Abridge(without, 8, ", "))}
	if placed.Warnings = append(placed.Warnings, shortage); len(without) == len(claim.WithPods) && placed.Refusal.Reason == "" {
		placed.Refusal = service.Check{Problem: shortage}
	}
}

// replanEgressBeside has the Services that share an address make way for this one's listeners.
func (m *Metal) replanEgressBeside(o frontend.Order, plan *balancer.Plan) {
	if plan.SharingKey == "" || o.Last != nil && slices.Equal(o.Last.IPs(), plan.IPs()) && o.Last.Ports().Equal(plan.Ports()) {
		return
	}
	for _, ip := range plan.IPs() {
		for _, key := range m.ledger.Holders(ip) {
			if key != o.Key && m.withEgress[key] {
				m.agenda.Replan(key)
			}
		}
	}
}

// othersEgressPorts has the sharers' stored ports too, which nodes use until the next plan is stored.
func (m *Metal) othersEgressPorts(o frontend.Order, plan *balancer.Plan) (others []ports.NodeRange) {
	seen := map[ports.NodeRange]bool{}
	add := func(sharer *balancer.Plan) {
		for _, own := range sharer.EgressPorts {
			if !seen[own] {
				seen[own], others = true, append(others, own)
			}
		}
	}
	for _, ip := range plan.IPs() {
		for _, key := range m.ledger.Holders(ip) {
			if next := m.cluster.PlanOf(key); key != o.Key && next != nil {
				add(next)
			}
			if s := m.cluster.Services[key]; key != o.Key && s != nil && s.Stored != nil {
				add(s.Stored.Plan)
			}
		}
	}
	return others
}

// replanEgress follows a change of the nodes.
func (m *Metal) replanEgress() {
	for key := range m.withEgress {
		if m.cluster.PlanOf(key) == nil {
			delete(m.withEgress, key)
		} else {
			m.agenda.Replan(key)
		}
	}
}
