// Package status tells a user what serves where, and why not. It changes nothing that is served.
package status

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/internal/traffic"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Overview is the state of an installation. Its JSON form is what `-o json` prints.
type Overview struct {
	Pools    []Pool    `json:"pools"`
	Services []Service `json:"services"`
	Nodes    []Node    `json:"nodes"`
	// Problems concern the installation and its configuration. Services have their own.
	Problems []string `json:"problems,omitempty"`
	// Notes say what could not be read.
	Notes []string `json:"notes,omitempty"`
}

// Pool is a pool and its use.
type Pool struct {
	Name          string   `json:"name"`
	MetalLB       bool     `json:"metallb,omitempty"`
	Addresses     []string `json:"addresses,omitempty"`
	NodeAddresses string   `json:"nodeAddresses,omitempty"`
	Services      int      `json:"services"`
	AssignedIPv4  int64    `json:"assignedIPv4"`
	AssignedIPv6  int64    `json:"assignedIPv6"`
	AvailableIPv4 int64    `json:"availableIPv4"`
	AvailableIPv6 int64    `json:"availableIPv6"`
}

// Node is what one node's speaker reports.
type Node struct {
	Name string `json:"name"`
	// Stale is true when the speaker has stopped renewing its Lease.
	Stale           bool              `json:"stale,omitempty"`
	Version         string            `json:"version,omitempty"`
	Layer2Addresses int32             `json:"layer2Addresses"`
	Sessions        []v1beta1.Session `json:"sessions,omitempty"`
	Faults          []v1beta1.Fault   `json:"faults,omitempty"`
}

// Service is the state of one Service.
type Service struct {
	Namespace  string   `json:"namespace"`
	Name       string   `json:"name"`
	Addresses  []string `json:"addresses"`
	Pools      []string `json:"pools,omitempty"`
	Ports      []string `json:"ports"`
	Verdict    string   `json:"verdict,omitempty"`
	Forwarding string   `json:"forwarding,omitempty"`
	Node       string   `json:"node,omitempty"`
	Ready      bool     `json:"ready"`
	Reason     string   `json:"reason,omitempty"`
	// Problem is the first thing that is wrong, with its cure.
	Problem    string      `json:"problem,omitempty"`
	Conditions []Condition `json:"conditions"`
	// Pods, Traffic and Notes are filled only when one Service is asked for.
	Pods    []Pod    `json:"pods,omitempty"`
	Traffic *Traffic `json:"traffic,omitempty"`
	Notes   []string `json:"notes,omitempty"`

	// home is the namespace of its LoadBalancer, if that could be read.
	home string
}

// Condition is one step from Accepted to Ready.
type Condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// Pod is one backend of a Service.
type Pod struct {
	Name      string   `json:"name"`
	Addresses []string `json:"addresses"`
	Node      string   `json:"node,omitempty"`
	State     string   `json:"state"`
	// Ports are the pod's slices, under ports-per-pod.
	Ports []string `json:"ports,omitempty"`
}

var chain = []string{
	v1beta1.ConditionAccepted, v1beta1.ConditionAllocated, v1beta1.ConditionProgrammed,
	v1beta1.ConditionAnnounced, v1beta1.ConditionReady,
}

// describe sums up a Service. lb is nil when it has no plan, or the plan cannot be read.
func describe(svc *corev1.Service, lb *balancer.Stored) Service {
	ready := service.Current(svc.Status.Conditions, v1beta1.ConditionReady)
	s := Service{
		Namespace: svc.Namespace, Name: svc.Name, Addresses: append([]string{}, addressesOf(svc)...), Ports: portsOf(svc, lb),
		Ready: ready.OK, Reason: ready.Reason, Problem: firstProblem(svc), Conditions: []Condition{},
	}
	if svc.DeletionTimestamp != nil {
		s.Ready, s.Reason = false, "Terminating"
	}
	for _, kind := range append(slices.Clip(chain), v1beta1.ConditionDegraded) {
		if c := meta.FindStatusCondition(svc.Status.Conditions, kind); c != nil {
			s.Conditions = append(s.Conditions, Condition{c.Type, string(c.Status), c.Reason, c.Message})
		}
	}
	if accepted := service.Current(svc.Status.Conditions, v1beta1.ConditionAccepted); accepted.OK {
		s.Verdict = accepted.Reason
	} else if accepted.Reason != "" {
		s.Verdict = "Reject"
	}
	if lb != nil {
		s.Forwarding, s.Node, s.Pools = string(lb.Forwarding), lb.Status.Node, lb.Pools()
	}
	return s
}

// portsOf lists the outside ports that the plan serves, or else those that are asked for.
func portsOf(svc *corev1.Service, lb *balancer.Stored) []string {
	var spans []ports.Span
	words := []string{}
	if lb != nil {
		spans = lb.Ports().Spans()
	} else {
		picked, err := entriesOf(svc)
		for _, entry := range picked {
			spans = append(spans, entry.Span)
		}
		spec, _ := service.Read(svc, service.Options{})
		for _, l := range spec.Request.Listeners {
			if !l.Auto {
				spans = append(spans, l.Span)
			} else if err != nil {
				words = append(words, fmt.Sprintf("auto->%s", l.Span))
			}
		}
	}
	for _, span := range ports.NewSet(spans...).Spans() {
		words = append(words, span.String())
	}
	return words
}

// firstProblem is the first thing that is wrong with a Service, or "" when it is Ready and answers.
func firstProblem(svc *corev1.Service) string {
	if svc.DeletionTimestamp != nil {
		return terminating(svc)
	}
	if service.Current(svc.Status.Conditions, v1beta1.ConditionAccepted).Reason == "" {
		return unseen(svc)
	}
	for _, kind := range chain {
		if check := service.Current(svc.Status.Conditions, kind); !check.OK {
			return fmt.Sprintf("%s is false (%s): %s", kind, check.Reason, check.Message)
		}
	}
	if check := service.Current(svc.Status.Conditions, v1beta1.ConditionDegraded); check.OK && slices.Contains(outages, check.Reason) {
		return fmt.Sprintf("%s is true (%s): %s", v1beta1.ConditionDegraded, check.Reason, check.Message)
	}
	return ""
}

// outages are the reasons of Degraded under which no client is served.
var outages = []string{traffic.ReasonUnanswered, traffic.ReasonProxyNotForwarding}

func terminating(svc *corev1.Service) string {
	text := "The Service is being deleted, and waits for the finalizer " + strings.Join(svc.Finalizers, " and ") + ". "
	if !slices.Contains(svc.Finalizers, service.Finalizer) {
		return text + "That is not lb-controller's: see to the controller that set it, or remove it if that one is gone."
	}
	text += "lb-controller removes " + service.Finalizer + " once the cloud's load balancer is deleted."
	if check := service.Current(svc.Status.Conditions, v1beta1.ConditionProgrammed); !check.OK && check.Reason != service.ReasonPending {
		return strings.TrimSpace(text + " " + check.Message)
	}
	return text
}

func unseen(svc *corev1.Service) string {
	switch {
	case service.CloudFinalizer(svc) != "":
		return service.LeftToCloud(service.CloudFinalizer(svc))
	case service.Ours(svc, ""):
		return "The controller has not reported on this Service. Check that it runs, and that it takes this Service's class."
	case svc.Spec.Type != corev1.ServiceTypeLoadBalancer:
		return fmt.Sprintf("The Service is of type %s, with no port ranges, so lb-controller leaves it alone. Set type: LoadBalancer.", svc.Spec.Type)
	}
	return fmt.Sprintf("The Service has loadBalancerClass %q, and no lb-controller has taken it. Create it with no class, or with %s.",
		*svc.Spec.LoadBalancerClass, v1beta1.LoadBalancerClass)
}

// podsOf joins the families of each backend, and works out its slices.
func podsOf(svc *corev1.Service, all []discoveryv1.EndpointSlice) []Pod {
	entries, _ := entriesOf(svc)
	endpoints := map[string][]cluster.Endpoint{}
	for i := range all {
		slim, _ := cluster.SlimSlice(&all[i])
		for _, e := range slim.Endpoints {
			name := cmp.Or(e.Pod, e.IP.String())
			endpoints[name] = append(endpoints[name], e)
		}
	}
	var pods []Pod
	for name, same := range endpoints {
		slices.SortFunc(same, func(a, b cluster.Endpoint) int { return netip.Addr.Compare(a.IP, b.IP) })
		pod := Pod{Name: name, Node: same[0].Node, State: stateOf(same[0])}
		for _, e := range same {
			pod.Addresses = append(pod.Addresses, e.IP.String())
		}
		pod.Addresses = slices.Compact(pod.Addresses)
		for _, entry := range entries {
			if own, err := sliceOf(entry, name); err == nil && entry.PerPod > 0 {
				pod.Ports = append(pod.Ports, own.Span.String())
			}
		}
		pods = append(pods, pod)
	}
	// By length first, so that ordinal 10 follows 9.
	slices.SortFunc(pods, func(a, b Pod) int { return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name)) })
	return pods
}

func stateOf(e cluster.Endpoint) string {
	switch {
	case e.Terminating && e.Serving:
		return "Draining"
	case e.Terminating:
		return "Terminating"
	case e.Ready:
		return "Ready"
	}
	return "NotReady"
}
