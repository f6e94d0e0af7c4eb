package health

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/service"
)

const reasonSessionDown = "SessionDown"

var (
	announced     = service.Pass(v1beta1.ConditionAnnounced, "Its addresses are announced.")
	unannounced   = service.Fail(service.ReasonPending, "Waiting for a node to announce it.")
	notApplicable = service.Pass(service.ReasonNotApplicable, "Its addresses need no announcing.")
	noPod         = service.Fail(string(election.NoEndpoints), "No pod is ready, so nothing answers. Check the Service's selector, and that its pods are ready.")
)

// checkAnnounced passes on a node's report alone. The election is run here only to say why there is none.
func (s subject) checkAnnounced(a *agenda.Agenda, holders func(netip.Addr) []agenda.Key) service.Check {
	passed, waiting := announced, false
	var checks []service.Check
	if s.Announced() {
		for _, address := range s.Addresses {
			checks = append(checks, s.checkAddress(address))
		}
	} else if passed = notApplicable; s.lacksPods() {
		checks = append(checks, noPod)
	}
	for _, check := range checks {
		switch {
		case check == unannounced:
			waiting = true
		case check.Reason == string(election.NoEndpoints) && len(s.slices) == 0 && a.Before(s.service.Key, s.service.SlicesDueBy):
			return unannounced // A new Service is spared the false alarm that it has no pods.
		case !check.OK:
			return check
		}
	}
	if waiting {
		return s.whyUnannounced(holders)
	}
	// In direct mode answers pass through the pod's node, so that node must be ready too.
	if !s.service.Condition(v1beta1.ConditionAnnounced).OK {
		needed := slices.DeleteFunc(s.neededNodes(), func(node string) bool { return s.nodes.LostTo(s.Status.Node, node) })
		if !s.allAmong(needed, s.forwarders()) {
			return service.Fail(service.ReasonPending, "Waiting for the pods' nodes to apply the plan.")
		}
		idle := nodesWith(s.Status.Nodes, func(role v1beta1.Role) bool { return len(role.Idle) > 0 })
		awaited := func(node string) bool { return slices.Contains(needed, node) && !s.lostToAny(needed, node) }
		if s.NodePool != nil && s.slices.Serving(nil) && slices.ContainsFunc(idle, awaited) {
			return service.Fail(service.ReasonPending, "Waiting for the pool's nodes to learn of its pods.")
		}
	}
	return passed
}

// lacksPods is false where others may bring the backends: a Gateway's Service has no selector and no endpoints.
func (s subject) lacksPods() bool {
	return !s.slices.Serving(nil) && !s.Egress && (!s.Proxied() || len(s.service.Object.Spec.Selector) > 0)
}

// awaitsWithdrawal reports whether a node still vouches for what has lost its pods or its advertisement.
// Were the Service told now, that stale report would make it Ready the moment they are back, ahead of the node.
func (s subject) awaitsWithdrawal(reason string) bool {
	// A node pool's nodes keep their role without pods.
	if s.NodePool != nil || reason != string(election.NoEndpoints) && reason != string(election.NoAdvertisement) {
		return false
	}
	return !s.slices.Serving(nil) && len(s.forwarders()) > 0 || slices.ContainsFunc(s.Addresses, func(address balancer.Address) bool {
		return len(s.claimants(address.IP)) > 0 && !s.checkAddress(address).OK
	})
}

// claimants are the nodes that say that they announce ip, with a pod of this Service behind it.
func (s subject) claimants(ip netip.Addr) []string {
	text := ip.String()
	return nodesWith(s.Status.Nodes, func(role v1beta1.Role) bool {
		return (slices.Contains(role.Layer2, text) || slices.Contains(role.BGP, text)) && !slices.Contains(role.Idle, text)
	})
}

func (s subject) checkAddress(address balancer.Address) service.Check {
	// If a node reports it, check only that the report is not for another Service on the address. That needs no nodes.
	candidate := election.Service{Stored: s.Stored, Addresses: []balancer.Address{address}, Slices: s.slices}
	claimed, nodes := len(slices.DeleteFunc(s.claimants(address.IP), s.nodes.Failed)) > 0, s.nodes.All
	if claimed {
		nodes = nil
	}
	switch layer2, bgp := s.elect(nodes, candidate); {
	case layer2.Reason == election.NoAdvertisement && bgp.Reason == election.NoAdvertisement:
		return service.Fail(string(election.NoAdvertisement), fmt.Sprintf(
			"No L2Advertisement or BGPAdvertisement covers %s of pool %q for this Service. Create one in namespace %s; an empty one covers every pool.",
			address.IP, address.Pool, s.cluster.Namespace))
	case layer2.Reason == election.NoEndpoints || bgp.Reason == election.NoEndpoints:
		return service.Fail(string(election.NoEndpoints), fmt.Sprintf(
			"No ready pod has an %s address, so %s is not announced. Check the Service's selector, and that its pods are ready.", service.FamilyOf(address.IP), address.IP))
	case claimed:
		return announced
	case layer2.Winner() == "" && bgp.Winner() == "":
		return s.noEligibleNode(address.IP.String(), layer2, bgp)
	case layer2.Winner() == "":
		return s.checkSessions(candidate, address.IP, bgp.Ranked)
	}
	return unannounced
}

// whyUnannounced is for addresses that each have their eligible nodes. It may be that no node suits all
// the addresses and Services that must have one winner, or that the nodes' kernels do not take the plan.
func (s subject) whyUnannounced(holders func(netip.Addr) []agenda.Key) service.Check {
	var sharers []election.Service
	var names []string
	for _, ip := range s.IPs() {
		for _, key := range holders(ip) {
			if sharer := s.cluster.Services[key]; sharer.Stored != nil && !slices.Contains(names, key.String()) {
				sharers, names = append(sharers, election.ServiceOf(sharer.Stored, s.cluster.Endpoints.Of(key))), append(names, key.String())
			}
		}
	}
	if layer2, bgp := s.elect(s.nodes.All, sharers...); len(sharers) > 0 && layer2.Winner() == "" && bgp.Winner() == "" {
		return s.noEligibleNode("all the addresses of "+printable.Abridge(names, 4, " and "), layer2, bgp)
	}
	if refusals := s.refusals(); len(refusals) > 0 {
		return service.Fail(cluster.ReasonNodeFailed, describeFaults(refusals))
	}
	return unannounced
}

func (s subject) noEligibleNode(what string, layer2, bgp election.Result) service.Check {
	if failures := s.failuresAmong(layer2, bgp); len(failures) > 0 {
		return service.Fail(cluster.ReasonNodeFailed, fmt.Sprintf("Every node that may announce %s has failed. %s", what, describeFaults(failures)))
	}
	why := byText("%s: %s", slices.Concat(layer2.Out, bgp.Out), func(out election.Exclusion) (string, string) {
		if out.Why == election.NoLocalEndpoint {
			return out.Node, fmt.Sprintf("has no serving pod of %s, whose externalTrafficPolicy is Local", balancer.ServiceOf(out.Service))
		}
		return out.Node, out.Why.String()
	})
	return service.Fail(string(election.NoEligibleNode), fmt.Sprintf("No node may announce %s. %s. Mend that for one node.", what, strings.Join(why, "; ")))
}

// checkSessions fails if all the sessions that would carry an address are down.
// It leaves out their states, which change with every attempt to connect.
func (s subject) checkSessions(candidate election.Service, ip netip.Addr, nodes []string) service.Check {
	var down [][2]string
	for _, node := range slices.Sorted(slices.Values(nodes)) {
		for _, peer := range (election.Electorate{Config: s.config, Owners: s.nodes.Owners}).Peers([]election.Service{candidate}, s.nodes.ByName[node].Labels, ip) {
			if slices.ContainsFunc(s.nodes.Reports[node].Sessions, func(session v1beta1.Session) bool {
				return session.Peer == peer && session.State == v1beta1.SessionEstablished
			}) {
				return unannounced
			}
			down = append(down, [2]string{node, peer})
		}
	}
	if len(down) == 0 {
		return unannounced
	}
	return service.Fail(reasonSessionDown, fmt.Sprintf(
		"No BGP session that carries %s is up: %s. Check the router's side, and the BGPPeer's address, ASNs and password; its status has each node's last error.",
		ip, printable.Abridge(byText("BGPPeer %[2]s is down on %[1]s", down, func(d [2]string) (string, string) { return d[0], d[1] }), 4, "; ")))
}
