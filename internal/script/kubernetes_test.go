package script

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// This file is what Kubernetes itself does in a dual-stack cluster: it completes Services, keeps
// their EndpointSlices, and collects what a deleted Node owned.

var serviceCIDRs = []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12"), netip.MustParsePrefix("fd00:10:96::/108")}

// nth counts on from a prefix's first address.
func nth(prefix netip.Prefix, n int) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for i := len(bytes) - 1; n > 0; i-- {
		n += int(bytes[i])
		bytes[i], n = byte(n), n>>8
	}
	ip, _ := netip.AddrFromSlice(bytes)
	return ip
}

// completeService sets the defaults, and allocates cluster addresses and node ports. before may be nil.
func (s *apiServer) completeService(before, service *corev1.Service) {
	spec, old := &service.Spec, cmp.Or(before, &corev1.Service{}).Spec
	spec.Type = cmp.Or(spec.Type, corev1.ServiceTypeClusterIP)
	spec.SessionAffinity = cmp.Or(spec.SessionAffinity, corev1.ServiceAffinityNone)
	spec.InternalTrafficPolicy = cmp.Or(spec.InternalTrafficPolicy, new(corev1.ServiceInternalTrafficPolicyCluster))
	spec.IPFamilyPolicy = cmp.Or(spec.IPFamilyPolicy, new(corev1.IPFamilyPolicySingleStack))
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	if len(spec.IPFamilies) == 1 && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack {
		other := map[corev1.IPFamily]corev1.IPFamily{corev1.IPv4Protocol: corev1.IPv6Protocol, corev1.IPv6Protocol: corev1.IPv4Protocol}
		spec.IPFamilies = append(spec.IPFamilies, other[spec.IPFamilies[0]])
	}
	spec.ClusterIPs = slices.Clone(old.ClusterIPs[:min(len(old.ClusterIPs), len(spec.IPFamilies))])
	for _, family := range spec.IPFamilies[len(spec.ClusterIPs):] {
		cidr := serviceCIDRs[0]
		if family == corev1.IPv6Protocol {
			cidr = serviceCIDRs[1]
		}
		s.allocated++
		spec.ClusterIPs = append(spec.ClusterIPs, nth(cidr, 9+s.allocated).String())
	}
	spec.ClusterIP = spec.ClusterIPs[0]

	nodePorts := spec.Type == corev1.ServiceTypeNodePort
	if spec.Type == corev1.ServiceTypeLoadBalancer {
		spec.ExternalTrafficPolicy = cmp.Or(spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
		spec.AllocateLoadBalancerNodePorts = cmp.Or(spec.AllocateLoadBalancerNodePorts, new(true))
		nodePorts = *spec.AllocateLoadBalancerNodePorts
	} else {
		spec.ExternalTrafficPolicy, spec.AllocateLoadBalancerNodePorts, spec.LoadBalancerClass = "", nil, nil
		service.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
	if spec.HealthCheckNodePort = 0; spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		spec.HealthCheckNodePort = s.nodePort(old.HealthCheckNodePort)
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
		port.TargetPort = cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))
		if j := slices.IndexFunc(old.Ports, func(p corev1.ServicePort) bool { return p.Name == port.Name }); j >= 0 {
			port.NodePort = cmp.Or(port.NodePort, old.Ports[j].NodePort)
		}
		if nodePorts {
			port.NodePort = s.nodePort(port.NodePort)
		} else {
			port.NodePort = 0
		}
	}
}

func (s *apiServer) nodePort(kept int32) int32 {
	if kept != 0 {
		return kept
	}
	s.allocated++
	return int32(30000 + s.allocated%2768)
}

// runKubernetes starts the controllers of Kubernetes. They lag as any other client does.
func (c *cluster) runKubernetes() {
	c.api.observe("Service", func(before, after object) {
		old, _ := before.(*corev1.Service)
		if now, _ := after.(*corev1.Service); old == nil || now == nil || !sameSpec(old, now) {
			c.soon(func() { c.syncSlices(keyOf(cmp.Or(now, old))) })
		}
	})
	c.api.observe("Pod", func(before, after object) {
		for _, service := range list[*corev1.Service](c.api) {
			if before != nil && selects(service, before) || after != nil && selects(service, after) {
				c.soon(func() { c.syncSlices(keyOf(service)) })
			}
		}
	})
	c.api.observe("Node", func(before, after object) {
		if after != nil {
			return
		}
		c.soon(func() {
			for _, o := range slices.Concat(c.api.list("Speaker"), c.api.list("Lease"), c.api.list("AddressProbe")) {
				if slices.ContainsFunc(o.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == before.GetUID() }) {
					c.must(c.api.delete(o))
				}
			}
		})
	})
}

// soon runs one of Kubernetes' own steps, once the API server is there.
func (c *cluster) soon(step func()) {
	c.clock.after(c.latency(), func() {
		if c.api.down {
			c.clock.after(requestTimeout/5, func() { c.soon(step) })
			return
		}
		step()
	})
}

func selects(service *corev1.Service, pod object) bool {
	return len(service.Spec.Selector) > 0 && service.Namespace == pod.GetNamespace() &&
		labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(pod.GetLabels()))
}

func (c *cluster) podsOf(service *corev1.Service) []*corev1.Pod {
	return slices.DeleteFunc(list[*corev1.Pod](c.api), func(pod *corev1.Pod) bool { return !selects(service, pod) })
}

func isServing(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// syncSlices keeps one slice for each family. Its pods must agree on their named ports.
func (c *cluster) syncSlices(k key) {
	service := get[*corev1.Service](c.api, k)
	for i, family := range []corev1.IPFamily{corev1.IPv4Protocol, corev1.IPv6Protocol} {
		slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressType(family), ObjectMeta: metav1.ObjectMeta{
			Namespace: k.Namespace, Name: k.Name + "-" + strings.ToLower(string(family)), Labels: map[string]string{discoveryv1.LabelServiceName: k.Name},
		}}
		if service == nil || len(service.Spec.Selector) == 0 || !slices.Contains(service.Spec.IPFamilies, family) {
			_ = c.api.delete(slice) // There may be none.
			continue
		}
		pods := c.podsOf(service)
		for _, port := range service.Spec.Ports {
			if number := targetPort(port, pods); number != 0 {
				slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &number})
			}
		}
		for _, pod := range pods {
			serving, terminating := isServing(pod), pod.DeletionTimestamp != nil
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
				Addresses: []string{pod.Status.PodIPs[i].IP}, NodeName: &pod.Spec.NodeName,
				TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
				Conditions: discoveryv1.EndpointConditions{
					Ready: new(serving && !terminating || service.Spec.PublishNotReadyAddresses), Serving: &serving, Terminating: &terminating,
				},
			})
		}
		if _, err := c.api.put(slice); err != nil {
			c.must(fmt.Errorf("writing the EndpointSlice of %s: %w", k, err))
		}
	}
}

func targetPort(port corev1.ServicePort, pods []*corev1.Pod) int32 {
	if port.TargetPort.Type == intstr.Int {
		return port.TargetPort.IntVal
	}
	for _, pod := range pods {
		for _, declared := range pod.Spec.Containers[0].Ports {
			if declared.Name == port.TargetPort.StrVal {
				return declared.ContainerPort
			}
		}
	}
	return 0
}
