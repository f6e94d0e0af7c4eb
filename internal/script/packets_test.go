package script

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// packet is the first of a flow from outside the cluster.
type packet struct {
	protocol ports.Protocol
	from     netip.Addr
	to       netip.AddrPort
}

func (p packet) String() string { return fmt.Sprintf("%s to %s", p.protocol, p.to) }

func fromClient(protocol ports.Protocol, ip netip.Addr, port uint16) packet {
	return packet{protocol, ofFamily(clientAddresses, ip), netip.AddrPortFrom(ip, port)}
}

// arrival is one place where a packet may end up.
type arrival struct {
	entry *node
	pod   *corev1.Pod
	port  uint16
}

// send follows a packet down every way that a hash could pick. It fails if any of them loses it.
func (c *cluster) send(p packet) ([]arrival, error) {
	var entries []*node
	switch f, ip := c.cloud.frontEndAt(p.to.Addr()), p.to.Addr(); {
	case f != nil && f.Closed:
		return nil, fmt.Errorf("%s: the cloud's balancer is closed", p)
	case f != nil:
		entries = c.cloud.healthy(f)
	case onLAN(ip):
		entries = c.resolve(ip)
	default:
		entries = c.nextHops(ip)
	}
	if len(entries) == 0 {
		return nil, fmt.Errorf("%s: no node takes the address", p)
	}
	var arrivals []arrival
	for _, entry := range entries {
		some, err := c.enter(entry, c.asDelivered(entry, p))
		if err != nil {
			return nil, fmt.Errorf("%s: at %s, %w", p, entry, err)
		}
		arrivals = append(arrivals, some...)
	}
	return arrivals, nil
}

// asDelivered is a packet as it leaves a cloud that remaps ports.
func (c *cluster) asDelivered(entry *node, p packet) packet {
	if f := c.cloud.frontEndAt(p.to.Addr()); f != nil && !f.Plan.Passthrough {
		for _, l := range f.Request.Listeners {
			if l.Protocol == p.protocol && l.Contains(p.to.Port()) {
				p.to = netip.AddrPortFrom(ofFamily(entry.addresses, p.to.Addr()), l.NodePort+p.to.Port()-l.First)
				break
			}
		}
	}
	return p
}

func (c *cluster) enter(entry *node, p packet) (arrivals []arrival, err error) {
	if entry.unplugged {
		return nil, fmt.Errorf("which is off the network")
	}
	verdict, route, pods := entry.kernel.Lookup(p.protocol, p.from, p.to)
	if verdict == dataplane.Proxied || verdict == dataplane.Ignored {
		arrivals = c.proxy(entry, p)
	}
	if verdict == dataplane.Forwarded {
		for _, e := range pods.Endpoints {
			if !e.Chosen {
				continue
			}
			pod := c.podAt(e.IP)
			if pod == nil {
				return nil, fmt.Errorf("it goes to %s, which no pod has", e.IP)
			}
			if home := c.node(pod.Spec.NodeName); route.Direct && !servesPod(home, p, e.IP) {
				return nil, fmt.Errorf("it goes to %s, whose node %s has no rules for it", pod.Name, home)
			}
			arrivals = append(arrivals, arrival{entry, pod, pods.Port(route.Listener, e.IP, p.to.Port())})
		}
	}
	if len(arrivals) == 0 {
		return nil, fmt.Errorf("it is %s", verdict)
	}
	for _, a := range arrivals {
		if home := c.node(a.pod.Spec.NodeName); !entry.reaches(home) {
			return nil, fmt.Errorf("it goes to %s on %s, which is out of reach", a.pod.Name, home)
		}
	}
	return arrivals, nil
}

// servesPod reports whether a node would take a packet that is steered to one of its pods.
func servesPod(n *node, p packet, pod netip.Addr) bool {
	_, _, pods := n.kernel.Lookup(p.protocol, p.from, p.to)
	if pods == nil {
		return false
	}
	_, known := pods.Endpoint(pod)
	return known
}

func (c *cluster) podAt(ip netip.Addr) *corev1.Pod {
	address := corev1.PodIP{IP: ip.String()}
	for _, o := range c.api.objects["Pod"] {
		if pod := o.(*corev1.Pod); slices.Contains(pod.Status.PodIPs, address) {
			return pod
		}
	}
	return nil
}

// proxy is a kube-proxy that never lags.
func (c *cluster) proxy(entry *node, p packet) (arrivals []arrival) {
	for _, service := range list[*corev1.Service](c.api) {
		isVIP := slices.ContainsFunc(service.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) bool {
			return i.IP == p.to.Addr().String() && (i.IPMode == nil || *i.IPMode == corev1.LoadBalancerIPModeVIP)
		})
		for _, port := range service.Spec.Ports {
			onNodePort := slices.Contains(entry.addresses, p.to.Addr()) && port.NodePort == int32(p.to.Port())
			if string(port.Protocol) != string(p.protocol) || !onNodePort && (!isVIP || port.Port != int32(p.to.Port())) {
				continue
			}
			pods := c.podsOf(service)
			if service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
				pods = podsOn(entry, pods)
			}
			for _, pod := range takingNewClients(pods) {
				arrivals = append(arrivals, arrival{entry, pod, uint16(targetPort(port, pods))})
			}
		}
	}
	return arrivals
}

// takingNewClients picks the ready pods or, if there are none, those that terminate and still serve.
func takingNewClients(pods []*corev1.Pod) []*corev1.Pod {
	serving := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !isServing(pod) })
	if ready := slices.DeleteFunc(slices.Clone(serving), func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil }); len(ready) > 0 {
		return ready
	}
	return serving
}
