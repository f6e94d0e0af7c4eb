package health

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/service"
)

// checkAddresses is checkAnnounced for any plan. With egress an address is announced even while no pod serves,
// and with one for each pod, that of a pod which is away need not be.
func (s subject) checkAddresses(a *agenda.Agenda, holders func(netip.Addr) []agenda.Key) service.Check {
	if !s.Egress && !s.AddressPerPod {
		return s.checkAnnounced(a, holders)
	}
	stored, plan := *s.Stored, *s.Plan
	s.Stored, stored.Plan = &stored, &plan
	if s.Egress {
		stored.Status.Nodes = slices.Clone(stored.Status.Nodes)
		for i := range stored.Status.Nodes {
			stored.Status.Nodes[i].Idle = nil
		}
	}
	serving := map[int]bool{}
	for _, pod := range s.cluster.Pods(s.service.Key, cluster.Endpoint.Usable) {
		if ordinal, numbered := pod.Ordinal(); numbered || !s.AddressPerPod {
			serving[ordinal] = true
		}
	}
	served := slices.DeleteFunc(slices.Clone(s.Addresses), func(address balancer.Address) bool {
		return len(serving) == 0 || s.AddressPerPod && !serving[address.Ordinal]
	})
	if len(served) > 0 {
		plan.Addresses = served
	}
	switch check := s.checkAnnounced(a, holders); {
	case !check.OK || len(served) > 0 || len(s.Listeners) == 0:
		return check
	case len(s.slices) == 0 && a.Before(s.service.Key, s.service.SlicesDueBy):
		return unannounced
	}
	return service.Fail(string(election.NoEndpoints),
		"No pod is ready, so nothing answers on its ports, and its address serves egress alone. Check the Service's selector, and that its pods are ready.")
}

// PodAddresses is the value of the annotation from which a pod learns its own node's addresses. It is empty where any of a Service's will do.
func (h *Health) PodAddresses(of *source.Service) string {
	if of.Stored == nil || of.Stored.NodePool == nil || !of.Stored.Ranged && !of.Stored.ExternalLocal {
		return ""
	}
	s, pods := h.subject(of), service.PodAddresses{}
	selected := s.selectedNodes()
	for _, pod := range s.cluster.Pods(of.Key, func(e cluster.Endpoint) bool { return e.Pod != "" }) {
		pods[pod.Pod] = nil
		if _, inPool := slices.BinarySearch(selected, pod.Node); inPool {
			pods[pod.Pod] = s.addressesOn(pod.Node)
		}
	}
	return pods.String()
}
