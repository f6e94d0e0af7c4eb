// Package trace asks nodes what they see of a Service, through Trace objects, and makes sense of their answers.
//
// Follow sends one probe (follow.go), and finds the first step that fails (verdict.go). Traffic asks for the current rates.
package trace

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Subject is a Service's plan and endpoints, read afresh. The command and each node read their own.
type Subject struct {
	*balancer.Stored
	// Home is the controller's namespace.
	Home   string
	Slices []*cluster.Slice
}

// ReadSubject looks for a LoadBalancer in the client's namespace, or else in all. It gives nil if there is none.
func ReadSubject(ctx context.Context, client *kube.Client, name string) (*Subject, error) {
	plans, err := client.LoadBalancers.List(ctx, named(name))
	if err != nil {
		return nil, fmt.Errorf("reading the Service's plan: %w", err)
	}
	if len(plans.Items) == 0 {
		return nil, nil
	}
	s := &Subject{Stored: balancer.Read(&plans.Items[0]), Home: plans.Items[0].Namespace}
	key := s.Service.Key
	list, err := client.EndpointSlices(key.Namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + key.Name})
	if err != nil {
		return nil, fmt.Errorf("reading the Service's endpoints: %w", err)
	}
	for i := range list.Items {
		slice, _ := cluster.SlimSlice(&list.Items[i])
		s.Slices = append(s.Slices, slice)
	}
	return s, nil
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// Endpoints lists those of an address's family.
func (s *Subject) Endpoints(family netip.Addr) (all []cluster.Endpoint) {
	for _, slice := range s.Slices {
		for _, e := range slice.Endpoints {
			if e.IP.Is4() == family.Is4() {
				all = append(all, e)
			}
		}
	}
	return all
}

// podNodes lists the nodes of the endpoints, in order.
func podNodes(endpoints []cluster.Endpoint) (nodes []string) {
	for _, e := range endpoints {
		if e.Node != "" {
			nodes = append(nodes, e.Node)
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

// Listener finds the one that serves a port. An entry of spec.ports goes before a range.
func (s *Subject) Listener(protocol ports.Protocol, port uint16) (found ports.Listener, ok bool) {
	for _, l := range s.Listeners {
		if (l.Protocol == protocol || l.Protocol == ports.All) && l.Contains(port) && (!ok || l.Len() < found.Len() || l.InSpec) {
			found, ok = l, true
		}
	}
	return found, ok
}

// PodPorts lists the pods' ports for one of a listener's. Pods may differ on a named port.
func (s *Subject) PodPorts(l ports.Listener, port uint16) (numbers []uint16) {
	if !l.InSpec {
		offset := port - l.First
		if l.SameTarget && l.PerPod > 0 {
			offset %= l.PerPod
		}
		return []uint16{l.Target + offset}
	}
	for _, slice := range s.Slices {
		if number, ok := slice.Port(l.Name); ok && !slices.Contains(numbers, number) {
			numbers = append(numbers, number)
		}
	}
	return numbers
}
