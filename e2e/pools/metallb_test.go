package pools_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/e2e/lab"
)

// installMetalLBKinds makes CRDs with no schema, so that objects can be as bad as they like.
func installMetalLBKinds(l *lab.Lab, peerVersion string) {
	applyNamespace(l, "metallb-system")
	var documents []string
	for kind, plural := range map[string]string{
		"IPAddressPool": "ipaddresspools", "L2Advertisement": "l2advertisements", "BGPAdvertisement": "bgpadvertisements",
		"BGPPeer": "bgppeers", "Community": "communities",
	} {
		version := "v1beta1"
		if kind == "BGPPeer" {
			version = peerVersion
		}
		documents = append(documents, fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.metallb.io}
spec:
  group: metallb.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions: [{name: %[3]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`,
			kind, plural, version))
	}
	l.Apply(strings.Join(documents, "\n---"))
}

func applyMetalLB(l *lab.Lab, version, kind, name, spec string) {
	l.Applyf(`{apiVersion: metallb.io/%s, kind: %s, metadata: {namespace: metallb-system, name: %s}, spec: {%s}}`, version, kind, name, spec)
}

func TestMetalLBObjectsAreReadInPlaceWhenTheyAppear(t *testing.T) {
	l := lab.Start(t, small)
	writes := l.RecordWrites()
	service{key: "pbx", ports: rtp}.apply(l)
	l.AddPod("pbx", l.Nodes[0])
	l.WaitCondition("pbx", "Allocated", false, "NoPool")

	installMetalLBKinds(l, "v1beta1")
	applyMetalLB(l, "v1beta1", "IPAddressPool", "undecodable", "addresses: 7")
	applyMetalLB(l, "v1beta1", "IPAddressPool", "routed", "addresses: [203.0.113.16/28]")
	applyMetalLB(l, "v1beta1", "BGPPeer", "router", "peerAddress: 192.0.2.1, peerASN: 64512, myASN: 64513, holdTime: 0s")
	applyMetalLB(l, "v1beta1", "Community", "names", `communities: [{name: gold, value: "64513:7"}]`)
	applyMetalLB(l, "v1beta1", "BGPAdvertisement", "routed", "communities: [gold]")
	l.Apply(`{apiVersion: metallb.io/v1beta1, kind: IPAddressPool, metadata: {namespace: default, name: elsewhere}, spec: {addresses: [203.0.113.1]}}`)
	vip := l.WaitReady("pbx")[0]
	if vip != addr("203.0.113.16") {
		t.Fatalf("the Service has %s", vip)
	}
	l.Outside.WaitAnswer(lab.UDP, vip, 10000)
	if route := l.Router.Ask("show route all for " + vip.String()); !strings.Contains(route, "(64513,7)") {
		t.Errorf("the route lacks its community:\n%s", route)
	}

	applyPool(l, "routed", "addresses: [203.0.113.16, 203.0.113.99]")
	l.WaitObjectCondition("ipaddresspools.lb-controller.dev", "routed", "Accepted", true, "")
	if next := (service{key: "next", ports: rtp}).serve(l); next != addr("203.0.113.99") {
		t.Errorf("our pool did not win over its namesake: got %s", next)
	}

	if out, err := l.CLI("status"); err != nil || !strings.Contains(out, "IPAddressPool undecodable (MetalLB's): spec.addresses") {
		t.Errorf("status does not name the bad object: %v\n%s", err, out)
	}
	for _, write := range writes() {
		if write.Namespace == "metallb-system" && write.Resource != "events" {
			t.Errorf("MetalLB's objects were written: %s", write)
		}
	}
}

func TestMigrationChangesNoAddress(t *testing.T) {
	l := lab.Start(t, lab.Options{Nodes: 2, Manual: true})
	installMetalLBKinds(l, "v1beta2")
	applyNamespace(l, "tenant")
	applyMetalLB(l, "v1beta1", "IPAddressPool", "lan", "addresses: [192.0.2.200-192.0.2.203]")
	applyMetalLB(l, "v1beta1", "IPAddressPool", "routed", "addresses: [203.0.113.16/28], autoAssign: false")
	applyMetalLB(l, "v1beta1", "L2Advertisement", "lan", "ipAddressPools: [lan]")
	applyMetalLB(l, "v1beta1", "BGPAdvertisement", "routed", "ipAddressPools: [routed]")
	applyMetalLB(l, "v1beta2", "BGPPeer", "router", "peerAddress: 192.0.2.1, peerASN: 64512, myASN: 64513, peerPort: 179, passwordSecret: {}")

	// The pending Service is the oldest and sorts first, and the lowest addresses are in use.
	services := []struct {
		service
		address string
	}{
		{service{key: "a-pending", port: 80}, ""},
		{service{key: "web", port: 80}, "192.0.2.200"},
		{service{key: "mail", port: 25, annotations: "metallb.universe.tf/allow-shared-ip: k"}, "192.0.2.201"},
		{service{key: "tenant/imap", port: 143, annotations: "metallb.io/allow-shared-ip: k"}, "192.0.2.201"},
		{service{key: "local", port: 80, spec: "externalTrafficPolicy: Local"}, "192.0.2.203"},
		{service{key: "far", port: 80, annotations: "metallb.io/address-pool: routed, metallb.io/ip-allocated-from-pool: routed"}, "203.0.113.23"},
	}
	for i, s := range services {
		l.AddPod(s.apply(l).key, l.Nodes[i%2])
		if s.address != "" {
			l.Patch("services", s.key, "{status: {loadBalancer: {ingress: [{ip: "+s.address+"}]}}}", "status")
		}
	}
	seen := watchAddresses(t, l)
	services[0].address = "192.0.2.202"
	allServe := func() {
		for _, s := range services {
			l.WaitReady(s.key)
			comesToReach(l, lab.TCP, addr(s.address), uint16(s.port), s.key[strings.Index(s.key, "/")+1:])
		}
	}
	l.StartOurs()
	allServe()

	// The second half: our own objects take the place of MetalLB's.
	// A session that came up later would move the connection to its node.
	l.Router.WaitNextHops(addr("203.0.113.23"), len(l.Nodes))
	call := l.Outside.Stream(lab.TCP, addr("203.0.113.23"), 80, 50)
	kinds := "ipaddresspools.metallb.io,l2advertisements.metallb.io,bgpadvertisements.metallb.io,bgppeers.metallb.io"
	ours, err := l.CLI("migrate", "-f", l.WriteFile("metallb.yaml", l.Kubectl("-n", "metallb-system", "get", kinds, "-o", "yaml")))
	if err != nil {
		t.Fatal(err, ours)
	}
	l.Apply(ours)
	l.WaitObjectCondition("bgppeers.lb-controller.dev", "router", "Accepted", true, "")
	l.Kubectl("-n", "metallb-system", "delete", kinds, "--all")
	restartsQuietly(l)
	allServe()
	lostNothing(t, call, "far")

	history := seen()
	for _, s := range services {
		if got := history[s.key]; len(got) != 1 || got[0] != addr(s.address) {
			t.Errorf("%s had the addresses %v, want only %s", s.key, got, s.address)
		}
	}
}

// watchAddresses records each address that a Service's status comes to hold. Losing one counts as the zero address.
func watchAddresses(t *testing.T, l *lab.Lab) (stop func() map[string][]netip.Addr) {
	history := map[string][]netip.Addr{}
	record := func(s *corev1.Service) {
		var now netip.Addr
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			now = addr(ingress.IP)
		}
		key := strings.TrimPrefix(s.Namespace+"/"+s.Name, "default/")
		if past := history[key]; len(past) == 0 && now.IsValid() || len(past) > 0 && past[len(past)-1] != now {
			history[key] = append(past, now)
		}
	}
	services := l.Kube.CoreV1().Services("")
	list, err := services.List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for i := range list.Items {
		record(&list.Items[i])
	}
	events, err := services.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		for event := range events.ResultChan() {
			if s, ok := event.Object.(*corev1.Service); ok {
				record(s)
			}
		}
	}()
	return func() map[string][]netip.Addr {
		select {
		case <-done:
			t.Error("the watch ended early")
		default:
		}
		events.Stop()
		<-done
		return history
	}
}
