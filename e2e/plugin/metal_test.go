package plugin

import (
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

func TestMetalTakesOverFromTheController(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Proxy: lab.NoProxy})
	sip := func(name string) {
		l.Applyf(`
apiVersion: v1
kind: Service
metadata: {name: %s, annotations: {lb-controller.dev/ports: 16384-32767/udp}}
spec: {type: LoadBalancer, selector: {app: sip}, ports: [%s]}`, name, sipPorts)
	}
	l.Apply(lab.Layer2)
	l.AddPod("sip-0", l.Nodes[1])

	t.Log("Beside a controller that leads, the plugin writes nothing.")
	sip("old")
	old := l.WaitReady("old")[0]
	writes := l.RecordWrites()
	plugin := l.Process(l.Control, "plugin", "")
	asPlugin(l, plugin, "provider: metal\n", "--metrics-address=:7960")
	plugin.Start()
	l.Eventually(func() error {
		_, err := lab.HTTPGet(l.Control, 7960, "/readyz")
		return err
	})
	sip("second")
	l.WaitReady("second")
	if made := writes().By("plugin"); len(made) > 0 {
		t.Errorf("the plugin wrote %v", made)
	}

	t.Log("When the controller stops, the plugin serves under the same Lease, and moves nothing.")
	l.Controller.Stop()
	sip("new")
	fresh := l.WaitReady("new")[0]
	l.LAN.Answers(lab.UDP, fresh, 20000)
	l.LAN.Answers(lab.UDP, old, 20000)
	if now := l.Addresses("old")[0]; now != old {
		t.Errorf("old moved from %s to %s", old, now)
	}
	if metrics, err := lab.HTTPGet(l.Control, 7960, "/metrics"); err != nil || !strings.Contains(metrics, "lb_controller_") {
		t.Errorf("the plugin has none of our metrics: %v", err)
	}

	t.Log("On SIGTERM it gives the Lease up.")
	plugin.Stop()
	lease, err := lab.Get[coordinationv1.Lease](l, "leases", lab.Namespace+"/lb-controller")
	if err != nil {
		t.Fatal(err)
	}
	if holder := lease.Spec.HolderIdentity; holder != nil && *holder != "" {
		t.Errorf("%s still holds the Lease", *holder)
	}
}

func TestUpstreamElectionUsesALeaseOfItsOwn(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 1, Proxy: lab.NoProxy, Manual: true})
	writes := l.RecordWrites()
	asPlugin(l, l.Controller, "provider: metal\n", "--leader-elect")
	l.StartOurs()
	l.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, ports: [{port: 80}]}}`)
	l.WaitCondition("web", "Allocated", false, "NoPool")
	if _, err := lab.Get[coordinationv1.Lease](l, "leases", "kube-system/"+command); err != nil {
		t.Error(err)
	}
	for _, write := range writes().By("plugin") {
		if write.Name == "cloud-controller-manager" {
			t.Errorf("the plugin contends with the cloud's own manager: %s", write)
		}
	}
}

func TestBadConfigEndsThePluginWithTheCause(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 1, Proxy: lab.NoProxy, Manual: true})
	asPlugin(l, l.Controller, "provider: aws\nclusterName: lab\naws: {regoin: us-east-1}\n")
	l.Controller.MayExit = true
	l.Controller.Start()
	if code, log := l.Controller.Wait(), l.Controller.Log(); code != 1 || !strings.Contains(log, `cloud.yaml: aws: unknown field "regoin". The fields are`) {
		t.Errorf("exit code %d with %s", code, log)
	}
}
