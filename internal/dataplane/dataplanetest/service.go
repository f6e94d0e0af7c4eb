package dataplanetest

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	nat    = v1beta1.ForwardingNAT
	direct = v1beta1.ForwardingDirect
	proxy  = v1beta1.ForwardingProxy
)

// AddrsOf gives the addresses of a node, "node1" to "node3", or of a pod. Pods "a2" and "b2" are on node2.
// "c1" and "d1" are on node1's bridge, in the tests that make one.
func AddrsOf(name string) Dual {
	node := name[len(name)-1] - '0'
	switch letter := name[0]; letter {
	case 'n':
		return Pair("192.0.2.1%d", "2001:db8::1%d", node)
	case 'c', 'd':
		return Pair("10.244.%d.13%d", "fd00:244:%d::801%d", node, letter-'c')
	default:
		return Pair("10.244.%d.%d", "fd00:244:%d::%d", node, letter-'a'+2)
	}
}

// NodeOf gives the Node of that name.
func NodeOf(name string) *cluster.Node {
	addrs, subnet := AddrsOf(name), Pair("10.244.%s.0", "fd00:244:%s::", name[len(name)-1:])
	return &cluster.Node{Name: name, Internal: addrs[:], PodCIDRs: []netip.Prefix{netip.PrefixFrom(subnet[0], 24), netip.PrefixFrom(subnet[1], 64)}}
}

// NewResolver makes a node's Resolver, which knows the cluster and the node's pods. It needs no namespace.
func NewResolver(node string) *forwarding.Resolver {
	r := forwarding.New(node)
	r.SetClusterCIDRs(Prefixes("10.96.0.0/16", "fd00:96::/64"))
	for _, name := range []string{"node1", "node2", "node3"} {
		r.SetNode(name, NodeOf(name))
	}
	for _, letter := range []string{"a", "b"} {
		name := letter + node[len(node)-1:]
		addrs := AddrsOf(name)
		r.SetPod(name, &forwarding.Pod{Namespace: "app", Name: name, Labels: map[string]string{"pod": name}, IPs: addrs[:]})
	}
	return r
}

// Prefixes reads CIDRs as a stored plan is read: one that makes no sense is the zero Prefix.
func Prefixes(cidrs ...string) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(cidrs))
	for i, cidr := range cidrs {
		prefixes[i], _ = netip.ParsePrefix(cidr)
	}
	return prefixes
}

// Service is a plan with its endpoints, in a form that is short to write.
type Service struct {
	balancer.Plan
	// Pods lists the endpoints: "a1" is ready, "a1?" is not, "a1-" is terminating and serving; "node1" is hostNetwork.
	Pods string
	// PodPorts overrides, by pod, what the first port name stands for. 0 means that the pod has no such port.
	PodPorts   map[string]uint16
	NamedPorts []cluster.Port
}

var created atomic.Int64

// NewService makes a Service on VIP, younger than all before it. Listeners that start with "spec:" are
// spec.ports entries, and any other makes it ranged.
func NewService(name string, mode v1beta1.Forwarding, listeners, pods string) *Service {
	s := &Service{Pods: pods, Plan: balancer.Plan{
		Service:  balancer.Service{Key: types.NamespacedName{Namespace: "app", Name: name}, Created: time.Unix(created.Add(1), 0)},
		Delivery: v1beta1.DeliveryAnnounced, Forwarding: mode,
	}}
	for _, text := range strings.Fields(listeners) {
		text, inSpec := strings.CutPrefix(text, "spec:")
		entries, err := ports.Parse(text)
		if err != nil {
			panic(err)
		}
		for _, e := range entries {
			l := ports.Listener{Span: e.Span, Target: e.Target}
			if s.Ranged = s.Ranged || !inSpec; inSpec {
				l.InSpec, l.Name, l.Target = true, e.Span.String(), 0
				s.NamedPorts = append(s.NamedPorts, cluster.Port{Name: l.Name, Number: e.Target})
			}
			s.Listeners = append(s.Listeners, l)
		}
	}
	return s.At(VIP)
}

// At moves the Service to other addresses.
func (s *Service) At(addrs Dual) *Service {
	s.Addresses = []balancer.Address{{IP: addrs[0]}, {IP: addrs[1]}}
	return s
}

// WithEgress has a direct Service's pods send everything from its address. Node n has the ports from 40000 + 1000 n.
func (s *Service) WithEgress() *Service {
	s.Egress, s.EgressPorts = true, nil
	for n := uint16(1); n <= 3; n++ {
		s.EgressPorts = append(s.EgressPorts, ports.NodeRange{Node: fmt.Sprint("node", n), Range: ports.Range{First: 40000 + 1000*n, Last: 40999 + 1000*n}})
	}
	return s
}

// PerPod gives the first pod VIP, and the second OtherVIP.
func (s *Service) PerPod() *Service {
	s.AddressPerPod, s.Addresses = true, []balancer.Address{{IP: VIP[0]}, {IP: VIP[1]}, {IP: OtherVIP[0], Ordinal: 1}, {IP: OtherVIP[1], Ordinal: 1}}
	return s
}

// OnNodes moves a Service to the nodes' own addresses.
func OnNodes(s *Service) *Service {
	s.Delivery, s.Addresses = v1beta1.DeliveryNodeAddresses, nil
	return s
}

// Name is that of the Service's LoadBalancer.
func (s *Service) Name() string { return balancer.NameOf(s.Service.Key) }

// SortedPorts gives NamedPorts as an EndpointSlice has them.
func (s *Service) SortedPorts() []cluster.Port {
	return slices.SortedFunc(slices.Values(s.NamedPorts), func(a, b cluster.Port) int { return strings.Compare(a.Name, b.Name) })
}

// On gives the Service as one node's speaker would, while traffic enters at another or the same.
func (s *Service) On(node, entry string) forwarding.Service {
	out := forwarding.Service{Plan: new(s.Plan)}
	out.Plan.Listeners, out.Plan.Addresses = slices.Clone(s.Listeners), slices.Clone(s.Addresses)
	for i, l := range s.Listeners {
		if l.PerPod == 0 && !l.InSpec && l.Len() > 1 {
			out.Plan.Listeners[i].PerPod = uint16(min(s.PortsPerPod, 65535))
		}
	}
	if node != entry && s.Announced() {
		out.Entries = map[netip.Addr]forwarding.Entry{}
		for _, ip := range s.IPs() {
			out.Entries[ip] = forwarding.Entry{Node: entry}
		}
	}
	if addrs := AddrsOf(node); s.Delivery == v1beta1.DeliveryNodeAddresses {
		out.NodeAddresses = addrs[:]
	}
	for ordinal, listed := range strings.Fields(s.Pods) {
		name := strings.TrimRight(listed, "?-")
		slice := &cluster.Slice{Ports: s.SortedPorts()}
		if number, ok := s.PodPorts[name]; ok {
			if slice.Ports = nil; number != 0 {
				slice.Ports = []cluster.Port{{Name: s.NamedPorts[0].Name, Number: number}}
			}
		}
		for _, ip := range AddrsOf(name) {
			slice.Endpoints = append(slice.Endpoints, cluster.Endpoint{
				IP: ip, Node: "node" + name[len(name)-1:], Pod: fmt.Sprint(s.Service.Key.Name, "-", ordinal),
				Ready: listed == name, Serving: listed != name+"?", Terminating: listed == name+"-",
			})
		}
		out.Slices = append(out.Slices, slice)
		out.Announcing = out.Announcing || listed != name+"?" && node == entry && s.Announced()
	}
	return out
}
