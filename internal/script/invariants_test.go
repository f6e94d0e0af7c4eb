package script

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// This file has the invariants of a cluster at rest, in which nothing is broken. Its pools on the LAN
// must be announced by layer 2, and the others by BGP, from every node.

// expectAnnotation, if a Service has it, is what its condition Accepted must be.
const expectAnnotation = "example.com/accepted"

// served is one of our Services, with all that the invariants ask about it.
type served struct {
	*corev1.Service
	// plan may be nil. pods are those that serve, which may be terminating.
	plan *balancer.Plan
	pods []*corev1.Pod
}

func (s served) is(condition string) bool {
	return meta.IsStatusConditionTrue(s.Status.Conditions, condition)
}

func podsOn(n *node, pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return pod.Spec.NodeName != n.name })
}

// check lets the cluster come to rest, and holds it to the invariants. What each Service then has is promised to it.
func (c *cluster) check() error {
	if err := c.settle(); err != nil {
		return err
	}
	var all []served
	for _, service := range list[*corev1.Service](c.api) {
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer && (service.Spec.LoadBalancerClass == nil || *service.Spec.LoadBalancerClass == "lb-controller.dev/lb") {
			all = append(all, served{service, c.planOf(keyOf(service)), slices.DeleteFunc(c.podsOf(service), func(pod *corev1.Pod) bool { return !isServing(pod) })})
		}
	}
	for _, n := range c.nodes {
		n.connections = nil
	}
	for _, invariant := range []struct {
		name  string
		check func([]served) error
	}{
		{"status is true", c.statusIsTrue}, {"routes are right", c.routesAreRight}, {"one node answers", c.oneNodeAnswers},
		{"packets pass", c.packetsPass}, {"egress has its address", c.egressHasItsAddress}, {"no rule outlives its plan", c.noRuleOutlives},
	} {
		if err := invariant.check(all); err != nil {
			return violation{invariant.name, err.Error()}
		}
	}
	for _, s := range all {
		if s.is(v1beta1.ConditionReady) {
			c.promises[keyOf(s.Service)] = promise{s.plan.IPs(), picked(s.plan), true}
		}
	}
	return nil
}

func (c *cluster) statusIsTrue(all []served) error {
	for _, lb := range list[*v1beta1.LoadBalancer](c.api) {
		if service := get[*corev1.Service](c.api, balancer.ServiceOf(lb.Name)); service == nil || service.UID != lb.Spec.Service.UID {
			return fmt.Errorf("the LoadBalancer %s outlives its Service", lb.Name)
		}
	}
	for _, s := range all {
		ready, granted := meta.FindStatusCondition(s.Status.Conditions, v1beta1.ConditionReady), s.is(v1beta1.ConditionAccepted) && s.is(v1beta1.ConditionAllocated)
		var recorded []string
		if s.plan != nil {
			for _, address := range s.plan.Addresses {
				recorded = append(recorded, address.String())
			}
		}
		var wrong string
		switch expected := s.Annotations[expectAnnotation]; {
		case ready == nil || ready.Reason == "Pending" || ready.Message == "":
			wrong = "it does not say why it is not ready"
		case expected != "" && expected != fmt.Sprint(s.is(v1beta1.ConditionAccepted)):
			wrong = "Accepted is wrong"
		// Where nothing is announced, a Service with no pod says so in Degraded.
		case granted && s.plan != nil && !s.plan.Announced() && len(s.pods) == 0 && s.is(v1beta1.ConditionDegraded):
			continue
		case s.is(v1beta1.ConditionReady) != (granted && len(s.pods) > 0):
			wrong = "Ready is wrong"
		case (s.plan == nil || s.plan.NodePool == nil) && !slices.Equal(addressesOf(s.Service), recorded):
			wrong = fmt.Sprintf("its status has %v, and its LoadBalancer %v", addressesOf(s.Service), recorded)
		case granted && (s.plan == nil || s.plan.Ranged != (s.Annotations[v1beta1.AnnotationPorts] != "")):
			wrong = "its LoadBalancer is out of date"
		case granted && s.Annotations[v1beta1.AnnotationPool] != "" && s.plan.RequestedPool != s.Annotations[v1beta1.AnnotationPool]:
			wrong = "its LoadBalancer is of another pool"
		default:
			continue
		}
		return fmt.Errorf("%s: %s:%s", short(keyOf(s.Service)), wrong, formatConditions(s.Status.Conditions))
	}
	return nil
}

// announced lists, by address, the Services on it, if one of them has a pod or egress.
func announced(all []served) map[netip.Addr][]served {
	sharers := map[netip.Addr][]served{}
	for _, s := range all {
		if s.plan != nil && s.plan.Announced() {
			for _, ip := range s.plan.IPs() {
				sharers[ip] = append(sharers[ip], s)
			}
		}
	}
	maps.DeleteFunc(sharers, func(_ netip.Addr, on []served) bool {
		return !slices.ContainsFunc(on, func(s served) bool { return len(s.pods) > 0 || s.plan.Egress })
	})
	return sharers
}

func (c *cluster) routesAreRight(all []served) error {
	sharers := announced(all)
	for _, ip := range sortedAddrs(sharers) {
		if onLAN(ip) {
			continue
		}
		hops, eligible := c.nextHops(ip), slices.Clone(c.nodes)
		for _, s := range sharers[ip] {
			// With the policy Local a node needs a pod. One whose pod is terminating may stay while that serves.
			eligible = slices.DeleteFunc(eligible, func(n *node) bool {
				leaving := len(podsOn(n, takingNewClients(s.pods))) == 0
				return s.plan.ExternalLocal && len(s.pods) > 0 && (len(podsOn(n, s.pods)) == 0 || leaving && !slices.Contains(hops, n))
			})
		}
		want := len(eligible)
		for _, s := range all {
			// A ranged Service has its sharers enter at one node too. It may do so on their other addresses, and while it has no pod.
			here := slices.ContainsFunc(sharers[ip], func(sharer served) bool { return sharer.Service == s.Service })
			shares := here || s.plan != nil && s.plan.SharingKey != "" && s.plan.SharingKey == sharers[ip][0].plan.SharingKey
			if shares && s.plan.Ranged && !s.plan.ECMP && (here && len(s.pods) > 0 || len(hops) == 1) {
				want = 1
			}
		}
		if len(hops) != want || slices.ContainsFunc(hops, func(n *node) bool { return !slices.Contains(eligible, n) }) {
			return fmt.Errorf("the router sends %s to %v; want %d of %v", ip, hops, want, eligible)
		}
	}
	for prefix, paths := range c.routes() {
		if !slices.ContainsFunc(sortedAddrs(sharers), prefix.Contains) {
			return fmt.Errorf("%s sends a route for %s, which nothing serves", paths[0].node, prefix)
		}
	}
	return nil
}

func (c *cluster) oneNodeAnswers(all []served) error {
	sharers := announced(all)
	for _, ip := range slices.Concat(sortedAddrs(sharers), c.claimed()) {
		want := 0
		if onLAN(ip) && sharers[ip] != nil {
			want = 1
		}
		if answers := c.answersFor(ip); len(answers) != want || want == 1 && answers[0].from != answers[0].to {
			return fmt.Errorf("%v answer for %s; want %d", answers, ip, want)
		}
	}
	return nil
}

// packetsPass holds a Ready Service to what it asks for, and any other with a plan and a pod to its last good plan.
func (c *cluster) packetsPass(all []served) error {
	for _, s := range all {
		if s.plan == nil || len(s.pods) == 0 {
			continue
		}
		var spans []ports.Span
		for _, l := range s.plan.Listeners {
			spans = append(spans, l.Span)
		}
		if s.is(v1beta1.ConditionReady) {
			asked, _ := ports.Parse(s.Annotations[v1beta1.AnnotationPorts]) // A Ready Service's ports are well formed, if it has any.
			for _, entry := range asked {
				if !entry.Auto {
					spans = append(spans, entry.Span)
				}
			}
		}
		addresses := balancer.ParseAddrs(addressesOf(s.Service))
		if len(addresses) == 0 {
			return fmt.Errorf("%s has a plan and a pod, and shows no address", s.Name)
		}
		for _, ip := range addresses {
			// With the policy Local, a node's own address serves only while the node has a pod.
			if i := slices.IndexFunc(c.nodes, func(n *node) bool { return slices.Contains(n.addresses, ip) }); i >= 0 && s.plan.ExternalLocal && len(podsOn(c.nodes[i], s.pods)) == 0 {
				continue
			}
			for _, span := range spans {
				if span.Protocol == ports.All {
					span.Protocol = ports.UDP
				}
				for _, port := range slices.Compact([]uint16{span.First, span.Last}) {
					if err := c.passes(s, fromClient(span.Protocol, ip, port)); err != nil {
						return fmt.Errorf("%s: %w", short(keyOf(s.Service)), err)
					}
				}
			}
		}
	}
	return nil
}

// passes also opens the connections that must last, in direct mode.
func (c *cluster) passes(s served, p packet) error {
	arrivals, err := c.send(p)
	for _, a := range arrivals {
		pods := s.pods
		if s.plan.ExternalLocal {
			pods = podsOn(a.entry, pods)
		}
		if !slices.Contains(takingNewClients(pods), a.pod) {
			return fmt.Errorf("%s reaches %s, which should take no new client", p, a.pod.Name)
		}
		if home := c.node(a.pod.Spec.NodeName); s.plan.Direct() {
			home.connections = append(home.connections, directConnection{c.asDelivered(home, p), keyOf(s.Service), keyOf(a.pod), a.pod.UID, podAddress(a.pod, p.from)})
		}
	}
	return err
}

// egressHasItsAddress holds for pods that are not ready too. Every node must know whose an answer is, by its port.
func (c *cluster) egressHasItsAddress(all []served) error {
	for _, s := range all {
		if s.plan == nil || !s.plan.Egress {
			continue
		}
		for _, pod := range c.podsOf(s.Service) {
			for _, ip := range s.plan.IPs() {
				home := c.node(pod.Spec.NodeName)
				local := home.kernel.Pods[podAddress(pod, ip)]
				if local == nil || local.Egress == nil || local.Egress.Address != ip || local.Egress.Ports.First == 0 {
					return fmt.Errorf("%s does not send from %s", pod.Name, ip)
				}
				for _, n := range c.nodes {
					want := dataplane.EgressPorts{Service: local.Egress.Service, Node: home.name, Range: local.Egress.Ports}
					known := n.kernel.Addresses[ip]
					if known == nil || !slices.Contains(known.Egress, want) {
						return fmt.Errorf("%s does not know that %s of %s is for %s", n, want.Range, ip, home)
					}
					if slices.ContainsFunc(known.Egress, func(o dataplane.EgressPorts) bool {
						return o.Node != home.name && o.First <= want.Last && want.First <= o.Last
					}) {
						return fmt.Errorf("another node than %s sends from %s of %s too: %v", home, want.Range, ip, known.Egress)
					}
				}
			}
		}
	}
	return nil
}

// podAddress is a pod's address in the family of another.
func podAddress(pod *corev1.Pod, other netip.Addr) netip.Addr {
	return ofFamily(balancer.ParseAddrs([]string{pod.Status.PodIPs[0].IP, pod.Status.PodIPs[1].IP}), other)
}

func (c *cluster) noRuleOutlives([]served) error {
	for _, n := range c.nodes {
		for name := range n.kernel.Services {
			if c.planOf(balancer.ServiceOf(name)) == nil {
				return fmt.Errorf("%s still has the Service %s", n, name)
			}
		}
		for ip, address := range n.kernel.Addresses {
			for route := range address.Routes.Each {
				plan := c.planOf(balancer.ServiceOf(route.Service))
				if plan == nil || !slices.Contains(slices.Concat(plan.IPs(), plan.ClusterIPs, n.addresses), ip) {
					return fmt.Errorf("%s still has rules for %s of %s", n, ip, route.Service)
				}
			}
		}
	}
	return nil
}
