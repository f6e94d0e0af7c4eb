package controller

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/metal"
)

func newMetal() *metal.Provider {
	pools := allocator.New()
	pools.SetPools([]allocator.Pool{
		{Name: "lan", Ranges: []allocator.Range{{First: netip.MustParseAddr("192.0.2.10"), Last: netip.MustParseAddr("192.0.2.19")}}},
		{Name: "nodes", NodeAddresses: true},
	})
	return metal.New(pools)
}

func drawService(t *rapid.T, name string) *corev1.Service {
	entries := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{
		"auto->8000/tcp", "auto->7995-8004/udp", "auto->9000/tcp+udp", "1000-1999->5000-5999/tcp", "8000/sctp",
	}), 0, 4, rapid.ID).Draw(t, "ports")
	s := &corev1.Service{Spec: corev1.ServiceSpec{
		Type:  corev1.ServiceTypeLoadBalancer,
		Ports: []corev1.ServicePort{{Port: 8000, Protocol: rapid.SampledFrom([]corev1.Protocol{"TCP", "UDP"}).Draw(t, "protocol")}},
	}}
	s.Name, s.Annotations = name, map[string]string{
		v1beta1.AnnotationPorts:      strings.Join(entries, ","),
		v1beta1.AnnotationPool:       rapid.SampledFrom([]string{"", "lan", "nodes"}).Draw(t, "pool"),
		v1beta1.AnnotationSharingKey: rapid.SampledFrom([]string{"", "k"}).Draw(t, "key"),
	}
	return s
}

// planOn is the controller's way from a Service to its stored spec, or nil if it is refused.
func planOn(t *rapid.T, provider *metal.Provider, s *corev1.Service) *v1beta1.LoadBalancerSpec {
	spec, refusal := service.Read(s, service.Options{})
	if refusal != nil {
		t.Fatal(refusal)
	}
	balancer := providers.Balancer{
		Service: providers.ServiceName{Name: s.Name}, Request: spec.Request, Plan: capabilities.Plan{Families: spec.Request.Families},
		Placement: providers.Placement{Pool: spec.Pool, SharingKey: spec.SharingKey},
	}
	result, err := provider.Ensure(t.Context(), balancer)
	if err != nil {
		return nil
	}
	plan := newSpec(s, balancer, "metal")
	applyGrant(plan, result)
	return plan
}

func TestStoredPlansHoldAllThatARestartNeeds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, after := newMetal(), newMetal()
		var services []*corev1.Service
		var plans []*v1beta1.LoadBalancerSpec
		for i := range 6 {
			s := drawService(t, fmt.Sprint("s", i))
			if plan := planOn(t, before, s); plan != nil {
				services, plans = append(services, s), append(plans, plan)
			}
		}
		for _, plan := range rapid.Permutation(plans).Draw(t, "order") {
			var stored v1beta1.LoadBalancerSpec
			if text, err := json.Marshal(plan); err != nil || json.Unmarshal(text, &stored) != nil {
				t.Fatal("the plan cannot be stored")
			}
			balancer, result, _ := holdingsOf(&stored)
			if err := after.Adopt(balancer, result); err != nil {
				t.Fatal(err)
			}
		}
		for i, s := range services {
			if diff := cmp.Diff(plans[i], planOn(t, after, s)); diff != "" {
				t.Fatalf("%s after a restart: %s", s.Name, diff)
			}
		}
	})
}
