package plugin

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/client-go/informers"
	cloudprovider "k8s.io/cloud-provider"
	servicecontroller "k8s.io/cloud-provider/controllers/service"
	stockfake "k8s.io/cloud-provider/fake"
	"k8s.io/component-base/featuregate"
	controllersmetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/lb-controller/lb-controller/e2e/lab"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ccm"
)

type guardedCloud struct {
	cloudprovider.Interface
	guarded cloudprovider.LoadBalancer
}

func (c guardedCloud) LoadBalancer() (cloudprovider.LoadBalancer, bool) { return c.guarded, true }

// The unit tests use a fake client, which validates no status and knows no finalizers.
func TestGuardOnARealAPIServer(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 1, Proxy: lab.NoProxy, Manual: true})
	profile, err := capabilities.Builtin().Profile("hetzner")
	if err != nil {
		t.Fatal(err)
	}
	theirs := &stockfake.Cloud{ExternalIP: []byte{203, 0, 113, 7}}
	factory := informers.NewSharedInformerFactory(l.Kube, 0)
	controller, err := servicecontroller.New(guardedCloud{theirs, ccm.Guard(theirs, profile, l.Kube.CoreV1())}, l.Kube,
		factory.Core().V1().Services(), factory.Core().V1().Nodes(), "lab", featuregate.NewFeatureGate())
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	factory.Start(ctx.Done())
	go controller.Run(ctx, 1, controllersmetrics.NewControllerManagerMetrics("lab"))

	const dns = `{apiVersion: v1, kind: Service, metadata: {name: dns}, spec: {type: LoadBalancer, ports: [%s]}}`
	l.Applyf(dns, `{name: tcp, port: 53}`)
	if addresses := l.WaitReady("dns"); len(addresses) != 1 {
		t.Errorf("dns is Ready with the addresses %v", addresses)
	}

	l.Applyf(dns, `{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}`)
	l.WaitCondition("dns", "Accepted", false, "ProtocolNotSupported", "53/udp")
	if list := l.Service("dns").Status.LoadBalancer.Ingress[0].Ports; len(list) != 2 || list[0].Error != nil || list[1].Error == nil {
		t.Errorf("the ports' status is %+v", list)
	}

	l.Patch("services", "dns", `{"spec": {"type": "ClusterIP"}}`)
	l.Eventually(func() error {
		if s := l.Service("dns"); len(s.Status.Conditions) > 0 || len(s.Finalizers) > 0 {
			return fmt.Errorf("left: %v %v", s.Status.Conditions, s.Finalizers)
		}
		return nil
	})
}
