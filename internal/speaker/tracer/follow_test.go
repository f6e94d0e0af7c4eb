package tracer

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/trace"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func TestAProbeIsAimedOnlyAtTheService(t *testing.T) {
	ip := netip.MustParseAddr
	for name, test := range map[string]struct {
		edit func(*v1beta1.Probe, *balancer.Plan)
		want string
	}{
		"a listener":               {func(*v1beta1.Probe, *balancer.Plan) {}, "192.0.2.200:20001 [30001] watched [10.0.1.2 10.0.2.2] unwatched [10.0.3.2]"},
		"another port":             {func(p *v1beta1.Probe, _ *balancer.Plan) { p.Port = 22 }, "no listener on port 22"},
		"another protocol":         {func(p *v1beta1.Probe, _ *balancer.Plan) { p.Protocol = "TCP" }, "no listener"},
		"the node's address":       {func(p *v1beta1.Probe, _ *balancer.Plan) { p.Address = "192.0.2.11" }, "not an address of the Service"},
		"a client of IPv6":         {func(p *v1beta1.Probe, _ *balancer.Plan) { p.Client = "2001:db8::7" }, "not an address of the Service"},
		"a group for a client":     {func(p *v1beta1.Probe, _ *balancer.Plan) { p.Client = "224.0.0.1" }, "no client's address"},
		"direct, a node unguarded": {func(_ *v1beta1.Probe, plan *balancer.Plan) { plan.Forwarding = v1beta1.ForwardingDirect }, "node-3 has a pod"},
		"behind a cloud that remaps": {func(p *v1beta1.Probe, plan *balancer.Plan) {
			p.Address, plan.Delivery = "192.0.2.11", v1beta1.DeliveryNodePorts
		}, "192.0.2.11:31001 [30001]"},
	} {
		plan := &balancer.Plan{
			Delivery: v1beta1.DeliveryAnnounced, Forwarding: v1beta1.ForwardingNAT, Addresses: []balancer.Address{{IP: ip("192.0.2.200")}},
			Listeners: []ports.Listener{{Span: ports.Span{Protocol: ports.UDP, Range: ports.Range{First: 20000, Last: 20009}}, Target: 30000, NodePort: 31000}},
		}
		subject := &trace.Subject{Stored: &balancer.Stored{Plan: plan}, Slices: []*cluster.Slice{{Endpoints: []cluster.Endpoint{
			{IP: ip("10.0.1.2"), Node: "node-1", Pod: "web", Ready: true}, {IP: ip("10.0.2.2"), Node: "node-2", Pod: "web", Ready: true},
			{IP: ip("10.0.3.2"), Node: "node-3", Pod: "web", Ready: true}, {IP: ip("203.0.113.9"), Ready: true}, {IP: ip("203.0.113.10"), Node: "node-2", Ready: true},
		}}}}
		asked := &v1beta1.Probe{Protocol: "UDP", Client: "198.51.100.7", ClientPort: 300, Address: "192.0.2.200", Port: 20001, Token: 1}
		test.edit(asked, plan)
		p, route, err := aim(v1beta1.TraceSpec{Node: "node-1", Probe: asked, Send: true}, subject, &cluster.Node{Internal: []netip.Addr{ip("192.0.2.11")}}, []string{"node-1", "node-2"})
		got := fmt.Sprint(p.To, " ", route.PodPorts, " watched ", route.Watched, " unwatched ", route.Unwatched)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
