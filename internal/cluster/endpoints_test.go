package cluster

import (
	"net/netip"
	"slices"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

func TestSlimSlice(t *testing.T) {
	var slice discoveryv1.EndpointSlice
	if err := yaml.UnmarshalStrict([]byte(`
metadata: {namespace: voip, labels: {kubernetes.io/service-name: sip}}
ports: [{name: z, port: 1}, {name: m, port: 2}, {port: 5060}]
endpoints:
- {addresses: [10.0.0.1], nodeName: a, targetRef: {kind: Pod, namespace: voip, name: sip-12}, hints: {forNodes: [{name: a}], forZones: [{name: x}, {name: z}]}}
- {addresses: [10.0.0.2], conditions: {ready: false, serving: true, terminating: true}, targetRef: {kind: Pod, namespace: other, name: x}}
- {addresses: [10.0.0.3], conditions: {ready: false}}
- {addresses: [example.com]}`), &slice); err != nil {
		t.Fatal(err)
	}
	slim, _ := SlimSlice(&slice)
	want := []Endpoint{
		{IP: netip.MustParseAddr("10.0.0.1"), Node: "a", Pod: "sip-12", Ready: true, Serving: true, ForNodes: "a ", ForZones: "x z "},
		{IP: netip.MustParseAddr("10.0.0.2"), Serving: true, Terminating: true},
		{IP: netip.MustParseAddr("10.0.0.3")},
	}
	if port, _ := slim.Port(""); port != 5060 || !slices.Equal(slim.Endpoints, want) {
		t.Errorf("got %+v", slim)
	}
}

func TestOrdinal(t *testing.T) {
	for pod, want := range map[string]int{"sip-0": 0, "my-sip-12": 12, "sip": -1, "7": -1, "sip-7d9f": -1, "": -1} {
		got, numbered := Endpoint{Pod: pod}.Ordinal()
		if numbered != (want >= 0) || (numbered && got != want) {
			t.Errorf("%q: got %d, %v", pod, got, numbered)
		}
	}
}

func TestSliceThatChangesServiceTouchesBoth(t *testing.T) {
	var index Endpoints
	var touched []string
	apply := func(slice *Slice) {
		touched = nil
		index.Set(types.NamespacedName{Name: "s"}, slice, func(service types.NamespacedName) { touched = append(touched, service.Name) })
	}
	apply(&Slice{Name: "s", Service: "a"})
	apply(&Slice{Name: "s", Service: "b"})
	if !slices.Equal(touched, []string{"a", "b"}) || len(index.Of(types.NamespacedName{Name: "a"})) != 0 || len(index.Of(types.NamespacedName{Name: "b"})) != 1 {
		t.Errorf("touched %v, index %v", touched, index)
	}
	if apply(nil); len(index.byName)+len(index.byService) != 0 {
		t.Errorf("left behind: %v", index)
	}
}
