package cloud

import (
	"cmp"
	"fmt"
	"net/netip"
	"testing"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/service"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func TestNarrow(t *testing.T) {
	udp := func(first, last uint16) ports.Span {
		return ports.Span{Protocol: ports.UDP, Range: ports.Range{First: first, Last: last}}
	}
	// 1000-1099/udp for 10.0.0.0/8, on two balancers.
	served := func() balancer.Plan {
		return balancer.Plan{
			Delivery: v1beta1.DeliveryNodePorts, SourceRanges: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
			Listeners: []ports.Listener{{Span: udp(1000, 1099), Target: 2000, NodePort: 11000}},
			Parts:     []capabilities.Part{{Listeners: []ports.Span{udp(1000, 1049)}}, {Index: 1, Listeners: []ports.Span{udp(1050, 1099)}}},
		}
	}
	const whole = "1000-1099>11000>2000"
	for name, c := range map[string]struct {
		span     ports.Span
		sources  string
		edit     func(*service.Spec)
		accepted bool
		want     string
	}{
		"more ports":             {span: udp(1, 5000), want: whole + " [10.0.0.0/8] same"},
		"more clients":           {sources: "0.0.0.0/0", want: whole + " [0.0.0.0/0] same"},
		"fewer clients":          {sources: "10.1.0.0/16", want: whole + " [10.1.0.0/16] narrower"},
		"fewer ports":            {span: udp(1010, 1060), want: "1010-1060>11010>2010 [10.0.0.0/8] narrower"},
		"other ports":            {span: udp(1, 9), accepted: true, want: "closed"},
		"a balancer less":        {span: udp(1000, 1009), want: "closed"},
		"the same, but accepted": {span: udp(1000, 1009), accepted: true, want: whole + " [10.0.0.0/8] same"},
		"unreadable ports":       {span: udp(1, 1), edit: func(s *service.Spec) { s.PortsUnreadable = true }, want: whole + " [10.0.0.0/8] same"},
		"internal":               {edit: func(s *service.Spec) { s.Request.Internal = true }, want: "closed"},
		"a security group":       {edit: func(s *service.Spec) { s.Request.Unenforced.Setting = "groups" }, want: "closed"},
	} {
		asked := service.Spec{Request: capabilities.Request{
			Listeners:    []capabilities.Listener{{Span: cmp.Or(c.span, udp(1000, 1099))}},
			SourceRanges: []netip.Prefix{netip.MustParsePrefix(cmp.Or(c.sources, "10.0.0.0/8"))},
		}}
		if c.edit != nil {
			c.edit(&asked)
		}
		plan, isNarrower := narrow(served(), asked, !c.accepted)
		l := plan.Listeners[0]
		got := fmt.Sprintf("%d-%d>%d>%d %s %s", l.First, l.Last, l.NodePort, l.Target, plan.SourceRanges, map[bool]string{false: "same", true: "narrower"}[isNarrower])
		if plan.Closed && isNarrower {
			got = "closed"
		}
		if got != c.want || len(plan.Parts) != 2 {
			t.Errorf("%s: got %s in %d parts, want %s", name, got, len(plan.Parts), c.want)
		}
		if _, again := narrow(plan, asked, !c.accepted); again {
			t.Errorf("%s: narrowing never ends", name)
		}
	}
}
