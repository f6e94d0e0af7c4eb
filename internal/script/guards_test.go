package script

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
)

// This file has the invariants that hold at every moment, in every script.

// violation is an invariant that does not hold.
type violation struct{ invariant, detail string }

func (v violation) Error() string { return v.invariant + ": " + v.detail }

// promise is what a Service had at the last check. It lasts until the Service asks for something else.
type promise struct {
	addresses []netip.Addr
	picked    []uint16
	// unedited is true until the Service changes in any way.
	unedited bool
}

// directConnection is a connection from outside to a pod.
type directConnection struct {
	packet
	service key
	pod     key
	podUID  types.UID
	podIP   netip.Addr
}

func (c *cluster) guardInvariants() {
	c.api.observe("LoadBalancer", func(before, after object) {
		if c.client == "" {
			return
		}
		old, _ := before.(*v1beta1.LoadBalancer)
		lb, _ := after.(*v1beta1.LoadBalancer)
		if old != nil && lb != nil && old.Generation == lb.Generation {
			return
		}
		c.must(c.nothingMoves(balancer.ServiceOf(either(after, before).GetName()), lb))
		if lb != nil {
			c.must(c.portsHaveOneOwner(lb))
		}
	})
	c.api.observe("Service", func(before, after object) {
		old, _ := before.(*corev1.Service)
		service, _ := after.(*corev1.Service)
		switch {
		case c.client != "" && service != nil:
			c.must(c.statusFollowsRecord(old, service))
		case c.client == "" && old != nil:
			c.releasePromise(old, service)
		}
	})
}

func (c *cluster) releasePromise(old, service *corev1.Service) {
	k := keyOf(old)
	kept, promised := c.promises[k]
	if !promised {
		return
	}
	others := func(s *corev1.Service) map[string]string {
		annotations := maps.Clone(s.Annotations)
		for _, name := range []string{v1beta1.AnnotationPorts, v1beta1.AnnotationForwarding, expectAnnotation} {
			delete(annotations, name)
		}
		return annotations
	}
	kept.unedited = false
	if service == nil || service.DeletionTimestamp != nil || !maps.Equal(others(old), others(service)) ||
		old.Spec.Type != service.Spec.Type || old.Spec.LoadBalancerIP != service.Spec.LoadBalancerIP {
		kept = promise{}
	} else if old.Annotations[v1beta1.AnnotationPorts] != service.Annotations[v1beta1.AnnotationPorts] {
		kept.picked = nil
	}
	c.promises[k] = kept
}

func picked(plan *balancer.Plan) (firsts []uint16) {
	for span := range plan.AutoFor {
		firsts = append(firsts, span.First)
	}
	slices.Sort(firsts)
	return firsts
}

// nothingMoves takes nil for a LoadBalancer that was deleted.
func (c *cluster) nothingMoves(k key, lb *v1beta1.LoadBalancer) error {
	was, plan := c.promises[k], &balancer.Plan{}
	if lb != nil {
		plan = balancer.FromSpec(&lb.Spec)
	}
	lost := slices.ContainsFunc(was.addresses, func(ip netip.Addr) bool { return !slices.Contains(plan.IPs(), ip) })
	if lost || was.picked != nil && !slices.Equal(was.picked, picked(plan)) {
		return violation{"nothing moves", fmt.Sprintf("%s had %v %v and asked for nothing else, but has %v %v",
			short(k), was.addresses, was.picked, plan.IPs(), picked(plan))}
	}
	return nil
}

func (c *cluster) portsHaveOneOwner(lb *v1beta1.LoadBalancer) error {
	one := balancer.FromSpec(&lb.Spec)
	for _, stored := range list[*v1beta1.LoadBalancer](c.api) {
		if stored == lb {
			continue
		}
		other := balancer.FromSpec(&stored.Spec)
		i := slices.IndexFunc(one.IPs(), func(ip netip.Addr) bool { return slices.Contains(other.IPs(), ip) })
		if i < 0 && (one.NodePool == nil || !reflect.DeepEqual(one.NodePool, other.NodePool)) {
			continue
		}
		if i >= 0 && c.exchanges(one, other) {
			continue
		}
		if i >= 0 && (one.SharingKey == "" || one.SharingKey != other.SharingKey) && !c.statusHas(one.Service.Key, one.IPs()[i]) {
			return violation{"ports have one owner", fmt.Sprintf("%s was given %s of %s, with no key in common", lb.Name, one.IPs()[i], stored.Name)}
		}
		for _, a := range one.Listeners {
			for _, b := range other.Listeners {
				if a.Protocol == b.Protocol && a.First <= b.Last && b.First <= a.Last {
					return violation{"ports have one owner", fmt.Sprintf("%s of %s clashes with %s of %s", a.Span, lb.Name, b.Span, stored.Name)}
				}
			}
		}
	}
	return nil
}

// exchanges is true between the two writes in which two Services take each other's address.
func (c *cluster) exchanges(one, other *balancer.Plan) bool {
	service := get[*corev1.Service](c.api, other.Service.Key)
	if service == nil || len(one.RequestedAddresses) == 0 {
		return false
	}
	asked, err := netip.ParseAddr(service.Annotations[v1beta1.AnnotationAddresses])
	return err == nil && !slices.Contains(other.IPs(), asked) && !slices.Contains(one.IPs(), asked)
}

// statusHas is true of an address that is adopted, and not given out anew.
func (c *cluster) statusHas(k key, ip netip.Addr) bool {
	service := get[*corev1.Service](c.api, k)
	return service != nil && slices.Contains(addressesOf(service), ip.String())
}

func (c *cluster) planOf(k key) *balancer.Plan {
	if lb := get[*v1beta1.LoadBalancer](c.api, key{Namespace: ourNamespace, Name: balancer.NameOf(k)}); lb != nil {
		return balancer.FromSpec(&lb.Spec)
	}
	return nil
}

// statusFollowsRecord is what makes a crash between two writes safe.
func (c *cluster) statusFollowsRecord(old, service *corev1.Service) error {
	for _, address := range addressesOf(service) {
		if slices.Contains(addressesOf(old), address) {
			continue
		}
		if plan := c.planOf(keyOf(service)); plan == nil || plan.NodePool == nil && !slices.ContainsFunc(plan.Addresses, func(a balancer.Address) bool { return a.String() == address }) {
			return violation{"status follows the record", fmt.Sprintf("%s shows %s, which its LoadBalancer does not have", service.Name, address)}
		}
	}
	return nil
}

// connectionsLast holds a node's new State to the direct connections whose Services and pods are still there.
func (c *cluster) connectionsLast(n *node) error {
	for _, open := range n.connections {
		pod := get[*corev1.Pod](c.api, open.pod)
		if pod != nil && pod.UID == open.podUID && c.promises[open.service].unedited && !servesPod(n, open.packet, open.podIP) {
			return violation{"direct connections last", fmt.Sprintf("%s has dropped %s, whose pod %s is still there", n, open.packet, pod.Name)}
		}
	}
	return nil
}
