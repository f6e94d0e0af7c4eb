package ccm_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	cloudprovider "k8s.io/cloud-provider"
	fakecloud "k8s.io/cloud-provider/fake"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ccm"
)

// guarded is an existing plugin with its load balancer wrapped.
type guarded struct {
	cloudprovider.Interface
	balancer cloudprovider.LoadBalancer
}

// guard is what the plugin's Initialize would do, with a client from its ControllerClientBuilder.
func (g *guarded) guard(client kubernetes.Interface) {
	profile, err := capabilities.Builtin().Profile("hetzner")
	if err != nil {
		log.Fatal(err)
	}
	own, _ := g.Interface.LoadBalancer()
	g.balancer = ccm.Guard(own, profile, client.CoreV1())
}

func (g *guarded) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return g.balancer, true }

func ExampleGuard() {
	ctx := context.Background()
	dns := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "dns"},
		Spec: corev1.ServiceSpec{
			Type:  corev1.ServiceTypeLoadBalancer,
			Ports: []corev1.ServicePort{{Name: "tcp", Port: 53, Protocol: "TCP"}, {Name: "udp", Port: 53, Protocol: "UDP"}},
		},
	}
	client := fake.NewSimpleClientset(dns)
	cloud := &guarded{Interface: &fakecloud.Cloud{}}
	cloud.guard(client)

	// The service controller makes this call.
	balancer, _ := cloud.LoadBalancer()
	if _, err := balancer.EnsureLoadBalancer(ctx, "cluster", dns, nil); err != nil {
		fmt.Printf("%.64s\n", err)
	}

	dns, err := client.CoreV1().Services("default").Get(ctx, "dns", metav1.GetOptions{})
	if err != nil {
		log.Fatal(err)
	}
	accepted := dns.Status.Conditions[0]
	fmt.Println(accepted.Type, accepted.Status, accepted.Reason)
	// Output:
	// ProtocolNotSupported: 53/udp needs UDP; hetzner carries only TCP
	// Accepted False ProtocolNotSupported
}
