package planner

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/controller/source"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

func TestAnUpgradeMovesNoCloudService(t *testing.T) {
	const beta = "service.beta.kubernetes.io/"
	for _, test := range []struct {
		profile, key, value string
		moves               bool
	}{
		{"aws-nlb", beta + "aws-load-balancer-eip-allocations", "eipalloc-1,eipalloc-2", true},
		{"azure-public", beta + "azure-pip-name", "web", true},
		{"azure-public", beta + "azure-load-balancer-ipv4", "192.0.2.9", true},
		{"azure-public", beta + "azure-load-balancer-ipv4", "192.0.2.1", false},
		{"gcp-external", "networking.gke.io/load-balancer-ip-addresses", "web", true},
		{"gcp-external", "cloud.google.com/network-tier", "Standard", true},
		{"gcp-external", "cloud.google.com/network-tier", "Premium", false},
	} {
		profile, err := capabilities.Builtin().Profile(test.profile)
		if err != nil {
			t.Fatal(err)
		}
		d := drafter{profiles: map[bool]capabilities.Profile{false: profile}}
		// As 0.1.0 stored it.
		plan := balancer.FromSpec(&v1beta1.LoadBalancerSpec{Delivery: v1beta1.DeliveryPassthrough, Addresses: []v1beta1.Address{{IP: "192.0.2.1"}}, HealthCheckPort: 10256})
		s := &source.Service{Object: &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Ports: []corev1.ServicePort{{Port: 80}}}}}
		s.Object.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
		replan := func(step, value string, ignored bool) {
			s.Object.Annotations = map[string]string{test.key: value}
			spec, _ := service.Read(s.Object, service.Options{Profile: profile, Stale: d.staleRequests(s, plan, false)})
			asks := len(spec.Request.Addresses) > 0 || !reflect.DeepEqual(spec.Request.Options, capabilities.Options{})
			if asks != (value != "" && !ignored) || (len(spec.Warnings) > 0) != ignored {
				t.Errorf("%s: %s, %s: it asks for %v and %+v, with the warnings %v", test.key, test.value, step, spec.Request.Addresses, spec.Request.Options, spec.Warnings)
			}
			plan.StaleRequests, plan.CloudAnnotationsRead = spec.Stale, true
		}
		replan("on the upgrade", test.value, test.moves)
		replan("later", test.value, test.moves)
		replan("removed", "", false)
		replan("added again", test.value, false)
	}
}
