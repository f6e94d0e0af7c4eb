package service

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
)

const plain, mixed, ranged = "ports: [{port: 53}]", "ports: [{port: 53}, {port: 53, protocol: UDP}]", "~ports: 1-9/tcp"

// planIn makes an announced plan. "direct?" is direct by default, and "nat!" is nat by name.
func planIn(mode string) *balancer.Plan {
	if mode == "" {
		return nil
	}
	plan := &balancer.Plan{Delivery: v1beta1.DeliveryAnnounced, SharingKey: "k", Forwarding: v1beta1.Forwarding(strings.TrimRight(mode, "?!"))}
	if plan.ForwardingDefaulted = strings.HasSuffix(mode, "?"); strings.HasSuffix(mode, "!") {
		plan.RequestedForwarding = plan.Forwarding
	}
	return plan
}

func spellMode[Mode ~string](mode Mode, defaulted bool) string {
	if defaulted {
		return string(mode) + "?"
	}
	return string(mode)
}

func TestDefaultForwarding(t *testing.T) {
	for _, c := range []struct{ annotations, spec, had, want string }{
		// The modes are those under the defaults "", nat, direct and proxy.
		{"", plain, "", "proxy nat direct? proxy"},
		{"", mixed, "", "direct? nat direct? proxy"},
		{ranged, plain, "", "direct? nat direct? direct?"},
		{"~pool: nodes", plain, "", "nat nat nat nat"},
		{ranged, "type: ClusterIP", "", "nat nat nat nat"},
		{"~forwarding: Proxy", mixed, "", "proxy proxy proxy proxy"},
		{`~egress: "true"`, plain, "nat", "direct direct direct direct"},
		{ranged + `, ~ecmp: "true"`, plain, "", "direct direct direct direct"},
		{`~address-per-pod: "true"`, plain, "", "direct? nat direct? direct?"},
		{"~affinity: client", plain, "", "direct? nat direct? direct?"},
		{"~affinity: flow", plain, "", "proxy nat direct? proxy"},
		{"~affinity: client", plain + ", sessionAffinity: ClientIP", "", "proxy nat direct? proxy"},
		{ranged, plain, "nat", "nat nat direct? nat"},
		{"", mixed, "nat", "nat nat direct? proxy"},
		{ranged, plain, "nat!", "direct? nat direct? direct?"},
		{ranged, plain, "proxy", "direct? nat direct? direct?"},
	} {
		var got []string
		for _, preferred := range []capabilities.Forwarding{"", capabilities.NAT, capabilities.Direct, capabilities.Proxy} {
			spec, _ := Read(parse(t, c.annotations, c.spec), Options{
				DefaultForwarding: preferred, Previous: planIn(c.had), IsNodePool: func(pool string) bool { return pool == "nodes" },
			})
			got = append(got, spellMode(spec.Request.Forwarding, spec.Request.ForwardingDefaulted))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAdoptedServiceKeepsItsConnectionsInConntrack(t *testing.T) {
	adopted := parse(t, "", mixed)
	adopted.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
	if spec, _ := Read(adopted, Options{}); spec.Request.Forwarding != capabilities.NAT {
		t.Errorf("got %s", spec.Request.Forwarding)
	}
}

func TestFitForwarding(t *testing.T) {
	for _, c := range []struct {
		read, had             string
		gateway, besideRanged bool
		want                  string
	}{
		{read: "proxy", want: "proxy"},
		{read: "proxy", gateway: true, want: "direct?"},
		{read: "nat", had: "nat", gateway: true, want: "direct?"},
		{read: "nat!", gateway: true, want: "nat"},
		{read: "proxy", besideRanged: true, want: "direct?"},
		{read: "proxy!", besideRanged: true, want: "nat"},
		{read: "proxy", had: "proxy", besideRanged: true, want: "nat"},
		{read: "proxy", had: "nat", want: "nat"},
		{read: "proxy", had: "direct?", want: "direct?"},
		{read: "proxy!", had: "direct?", want: "proxy"},
	} {
		plan := planIn(c.read)
		if c.gateway {
			plan.Addresses = []balancer.Address{{Gateway: netip.MustParseAddr("192.0.2.1")}}
		}
		FitForwarding(plan, parse(t, "", plain), Options{Previous: planIn(c.had)}, c.besideRanged)
		if got := spellMode(plan.Forwarding, plan.ForwardingDefaulted); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
