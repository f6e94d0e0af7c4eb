package cluster

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// SliceSelector leaves out the slices that no load balancer can use.
const SliceSelector = discoveryv1.LabelServiceName + ",!" + corev1.IsHeadlessService

// Slice is what we need of an EndpointSlice. It is never changed once made.
type Slice struct {
	Name    string
	Service string
	// Ports are sorted by name.
	Ports     []Port
	Endpoints []Endpoint
}

// Port is the number that a Service port's name stands for on a slice's pods.
type Port struct {
	Name   string
	Number uint16
}

// Endpoint is one address of one backend.
type Endpoint struct {
	IP   netip.Addr
	Node string
	// Pod is the name of the Pod that the slice says this is, in the Service's
	// namespace. Whoever may write EndpointSlices can forge it.
	Pod string
	// Ready endpoints take new clients. Serving ones, which may be Terminating, keep theirs.
	Ready, Serving, Terminating bool
	// ForNodes and ForZones are where the endpoint is preferred, by the Service's trafficDistribution.
	ForNodes, ForZones Hint
}

// Hint is a list of names, each followed by a space. It is a string so that Endpoints can be compared.
type Hint string

// Has reports whether the list has a name.
func (h Hint) Has(name string) bool {
	for listed := range strings.FieldsSeq(string(h)) {
		if listed == name {
			return true
		}
	}
	return false
}

func hintOf[T discoveryv1.ForNode | discoveryv1.ForZone](places []T) Hint {
	var names string
	for _, place := range places {
		names += discoveryv1.ForZone(place).Name + " "
	}
	return Hint(intern(names))
}

// Usable reports whether the endpoint can answer.
func (e Endpoint) Usable() bool { return e.Ready || e.Serving }

// Ordinal is the pod's StatefulSet ordinal: the number that ends its name.
func (e Endpoint) Ordinal() (int, bool) {
	dash := strings.LastIndexByte(e.Pod, '-')
	ordinal, err := strconv.ParseUint(e.Pod[dash+1:], 10, 31)
	return int(ordinal), dash >= 0 && err == nil
}

// Port gives the pods' port for the Service port of that name.
func (s *Slice) Port(name string) (uint16, bool) {
	i, ok := slices.BinarySearchFunc(s.Ports, name, func(port Port, name string) int { return strings.Compare(port.Name, name) })
	if !ok {
		return 0, false
	}
	return s.Ports[i].Number, true
}

// SlimSlice reduces an EndpointSlice, for a kube.Feed. A slice with no endpoints counts as absent.
func SlimSlice(slice *discoveryv1.EndpointSlice) (*Slice, bool) {
	slim := &Slice{
		Name: slice.Name, Service: slice.Labels[discoveryv1.LabelServiceName],
		Ports: make([]Port, 0, len(slice.Ports)), Endpoints: make([]Endpoint, 0, len(slice.Endpoints)),
	}
	for _, port := range slice.Ports {
		if number := ptr.Deref(port.Port, 0); number > 0 && number <= 65535 {
			slim.Ports = append(slim.Ports, Port{Name: intern(ptr.Deref(port.Name, "")), Number: uint16(number)})
		}
	}
	slices.SortStableFunc(slim.Ports, func(a, b Port) int { return strings.Compare(a.Name, b.Name) })
	for _, endpoint := range slice.Endpoints {
		if len(endpoint.Addresses) == 0 {
			continue
		}
		ip, err := netip.ParseAddr(endpoint.Addresses[0])
		if err != nil {
			continue
		}
		ready := ptr.Deref(endpoint.Conditions.Ready, true)
		one := Endpoint{
			IP: ip.Unmap(), Node: intern(ptr.Deref(endpoint.NodeName, "")), Ready: ready,
			Serving: ptr.Deref(endpoint.Conditions.Serving, ready), Terminating: ptr.Deref(endpoint.Conditions.Terminating, false),
		}
		if ref := endpoint.TargetRef; ref != nil && ref.Kind == "Pod" && (ref.Namespace == "" || ref.Namespace == slice.Namespace) {
			one.Pod = ref.Name
		}
		if hints := endpoint.Hints; hints != nil {
			one.ForNodes, one.ForZones = hintOf(hints.ForNodes), hintOf(hints.ForZones)
		}
		slim.Endpoints = append(slim.Endpoints, one)
	}
	return slim, slim.Service != "" && len(slim.Endpoints) > 0
}

func intern(s string) string { return unique.Make(s).Value() }

// Slices are one Service's, sorted by name.
type Slices []*Slice

// Serving reports whether some usable endpoint matches. Nil matches all.
func (all Slices) Serving(matches func(Endpoint) bool) bool {
	return slices.ContainsFunc(all, func(s *Slice) bool {
		return slices.ContainsFunc(s.Endpoints, func(e Endpoint) bool { return e.Usable() && (matches == nil || matches(e)) })
	})
}

// Endpoints indexes slices by their Service. The zero value is empty.
type Endpoints struct {
	byName    map[types.NamespacedName]*Slice
	byService map[types.NamespacedName]Slices
}

// Set takes a slice, or nil when it has gone, and calls touched with each Service that this concerns.
func (e *Endpoints) Set(key types.NamespacedName, slice *Slice, touched func(service types.NamespacedName)) {
	if e.byName == nil {
		e.byName, e.byService = map[types.NamespacedName]*Slice{}, map[types.NamespacedName]Slices{}
	}
	if old := e.byName[key]; old != nil {
		service := types.NamespacedName{Namespace: key.Namespace, Name: old.Service}
		delete(e.byName, key)
		if e.byService[service] = slices.DeleteFunc(slices.Clone(e.byService[service]), func(s *Slice) bool { return s == old }); len(e.byService[service]) == 0 {
			delete(e.byService, service)
		}
		touched(service)
	}
	if slice != nil {
		service := types.NamespacedName{Namespace: key.Namespace, Name: slice.Service}
		list := append(slices.Clone(e.byService[service]), slice)
		slices.SortFunc(list, func(a, b *Slice) int { return strings.Compare(a.Name, b.Name) })
		e.byName[key], e.byService[service] = slice, list
		touched(service)
	}
}

// Of returns a Service's slices. Later changes leave the result as it is.
func (e *Endpoints) Of(service types.NamespacedName) Slices { return e.byService[service] }
