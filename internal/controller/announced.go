package controller

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/service"
)

var unannounced = service.Fail(service.ReasonPending, "Waiting for a node to announce it.")

// checkAnnounced passes on a node's word alone. The election is run here only to say why there is none.
func (c *controller) checkAnnounced(e *entry) service.Check {
	lb := e.stored
	if lb.Spec.Delivery != v1beta1.DeliveryAnnounced {
		return service.Pass(service.ReasonNotApplicable, "Its addresses need no announcing.")
	}
	whole, waiting := c.candidacy(e), service.Check{}
	for _, address := range whole.Addresses {
		if check := c.checkAddress(lb, whole, address); check.Reason == service.ReasonPending {
			waiting = check
		} else if check.Reason == string(election.NoEndpoints) && c.awaitsFirstSlice(e) {
			return unannounced
		} else if !check.OK {
			return check
		}
	}
	if waiting.Reason != "" {
		return cmp.Or(c.checkSharers(whole), c.checkRefused(lb), waiting)
	}
	// In direct mode answers pass through the pod's node, so that node must be ready too.
	if !service.Current(e.service.Status.Conditions, v1beta1.ConditionAnnounced).OK {
		var ready []string
		for _, role := range lb.Status.Nodes {
			if role.Forwards {
				ready = append(ready, role.Node)
			}
		}
		if needed := c.neededNodes(e); slices.ContainsFunc(c.missing(needed, ready), func(node string) bool { return !c.lostTo(lb.Status.Node, node) }) {
			return service.Fail(service.ReasonPending, "Waiting for the pods' nodes to apply the plan.")
		}
	}
	return announced
}

// awaitsFirstSlice spares a new Service the false alarm that it has no pods.
func (c *controller) awaitsFirstSlice(e *entry) bool {
	wait := time.Until(e.slicesDueBy)
	if wait <= 0 || len(c.endpoints.Of(e.key)) > 0 {
		return false
	}
	c.after(wait, func() { c.touch(e) })
	return true
}

// isClaimed reports whether a node says that it announces ip, with a pod of this Service behind it.
func isClaimed(lb *v1beta1.LoadBalancer, ip netip.Addr) bool {
	text := ip.String()
	return slices.ContainsFunc(lb.Status.Nodes, func(role v1beta1.NodeRole) bool {
		return (slices.Contains(role.Layer2, text) || slices.Contains(role.BGP, text)) && !slices.Contains(role.Idle, text)
	})
}

// awaitsWithdrawal reports whether a node still vouches for what has lost its pods or its advertisement.
// Were the Service told now, that stale word would make it Ready the moment they are back, ahead of the node.
func (c *controller) awaitsWithdrawal(e *entry, reason string) bool {
	if reason != string(election.NoEndpoints) && reason != string(election.NoAdvertisement) {
		return false
	}
	lb, whole := e.stored, c.candidacy(e)
	if !whole.Slices.Serving(nil) && slices.ContainsFunc(lb.Status.Nodes, func(role v1beta1.NodeRole) bool { return role.Forwards }) {
		return true
	}
	return slices.ContainsFunc(whole.Addresses, func(address balancer.Address) bool {
		return isClaimed(lb, address.IP) && !c.checkAddress(lb, whole, address).OK
	})
}

func (c *controller) checkAddress(lb *v1beta1.LoadBalancer, whole election.Service, address balancer.Address) service.Check {
	claimed := isClaimed(lb, address.IP)
	if claimed && len(c.nodeView().failed) > 0 {
		well := &v1beta1.LoadBalancer{}
		well.Status.Nodes = slices.DeleteFunc(slices.Clone(lb.Status.Nodes), func(role v1beta1.NodeRole) bool { return c.failed(role.Node) })
		claimed = isClaimed(well, address.IP)
	}
	// With a claim it only remains to see that it is not a sharer's doing, which needs no nodes.
	var nodes []election.Node
	if !claimed {
		nodes = c.nodeView().electorate
	}
	whole.Addresses = []balancer.Address{address}
	group := []election.Service{whole}
	layer2, bgp := c.among(nodes).Layer2(group...), c.among(nodes).BGP(group...)

	switch {
	case layer2.Reason == election.NoAdvertisement && bgp.Reason == election.NoAdvertisement:
		return service.Fail(string(election.NoAdvertisement), fmt.Sprintf(
			"No L2Advertisement or BGPAdvertisement covers %s of pool %q for this Service. Create one in namespace %s; an empty one covers every pool.",
			address.IP, address.Pool, c.Client.Namespace))
	case layer2.Reason == election.NoEndpoints || bgp.Reason == election.NoEndpoints:
		return service.Fail(string(election.NoEndpoints), fmt.Sprintf(
			"No ready pod has an %s address, so %s is not announced. Check the Service's selector, and that its pods are ready.", service.FamilyOf(address.IP), address.IP))
	case claimed:
		return announced
	case layer2.Winner() == "" && bgp.Winner() == "":
		return c.noEligibleNode(address.IP.String(), layer2, bgp)
	case layer2.Winner() == "":
		if down := c.sessionsDown(group, address, bgp.Ranked); len(down) > 0 {
			return service.Fail(reasonSessionDown, fmt.Sprintf(
				"No BGP session that carries %s is up: %s. Check the router's side, and the BGPPeer's address, ASNs and password; its status has each node's last error.",
				address.IP, abridge(down, 4, "; ")))
		}
	}
	return unannounced
}

// candidacy is a stored plan as the election sees it.
func (c *controller) candidacy(e *entry) election.Service {
	return election.ServiceOf(balancer.Read(e.stored), c.endpoints.Of(e.key))
}

func (c *controller) among(nodes []election.Node) election.Electorate {
	return election.Electorate{Config: c.config, Nodes: nodes, Owners: c.nodeView().owners}
}

// checkSharers fails when each address has its eligible nodes, but no node suits all
// the addresses and Services that must have one winner.
func (c *controller) checkSharers(whole election.Service) service.Check {
	var group []election.Service
	var names []string
	for _, address := range whole.Addresses {
		for _, sharer := range c.holders(address.IP) {
			if name := sharer.key.String(); sharer.stored != nil && !slices.Contains(names, name) {
				group, names = append(group, c.candidacy(sharer)), append(names, name)
			}
		}
	}
	nodes := c.nodeView().electorate
	layer2, bgp := c.among(nodes).Layer2(group...), c.among(nodes).BGP(group...)
	if layer2.Winner() != "" || bgp.Winner() != "" || len(group) == 0 {
		return service.Check{}
	}
	return c.noEligibleNode("all the addresses of "+abridge(names, 4, " and "), layer2, bgp)
}

func (c *controller) noEligibleNode(what string, layer2, bgp election.Result) service.Check {
	out := slices.Concat(layer2.Out, bgp.Out)
	if failures := c.failuresAmong(out); len(failures) > 0 {
		return service.Fail(reasonNodeFailed, fmt.Sprintf("Every node that may announce %s has failed. %s", what, describeFaults(failures)))
	}
	why := byText("%s: %s", len(out), func(i int) (string, string) { return out[i].Node, describeExclusion(out[i]) })
	return service.Fail(string(election.NoEligibleNode), fmt.Sprintf("No node may announce %s. %s. Mend that for one node.", what, strings.Join(why, "; ")))
}

func describeExclusion(out election.Exclusion) string {
	if out.Why == election.NoLocalEndpoint {
		return fmt.Sprintf("has no serving pod of %s, whose externalTrafficPolicy is Local", keyOfLoadBalancer(out.Service))
	}
	return out.Why.String()
}

// sessionsDown lists the sessions that would carry an address, unless one of them is up.
// It leaves out their states, which change with every attempt to connect.
func (c *controller) sessionsDown(group []election.Service, address balancer.Address, nodes []string) []string {
	var down [][2]string
	for _, node := range slices.Sorted(slices.Values(nodes)) {
		for _, peer := range c.among(nil).Peers(group, c.nodes[node].Labels, address.IP) {
			if slices.ContainsFunc(c.speakers.reports[node].Sessions, func(s v1beta1.Session) bool {
				return s.Peer == peer && s.State == v1beta1.SessionEstablished
			}) {
				return nil
			}
			down = append(down, [2]string{node, peer})
		}
	}
	return byText("BGPPeer %[2]s is down on %[1]s", len(down), func(i int) (string, string) { return down[i][0], down[i][1] })
}
