package gcp

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

const (
	maxPortsPerRule            = 5
	maxRulesPerInternalAddress = 10
)

func (p *pass) checkParts(context.Context) error {
	return cloud.Each(p.goal.Plan.Parts, func(part capabilities.Part) error {
		_, err := p.match(part)
		return err
	})
}

// match says a part's listeners in the one way that a forwarding rule can.
func (p *pass) match(part capabilities.Part) (*compute.ForwardingRule, error) {
	if slices.ContainsFunc(part.Listeners, cloud.IsAll) {
		return &compute.ForwardingRule{IPProtocol: "L3_DEFAULT", AllPorts: true}, nil
	}
	spans := ports.NewSet(part.Listeners...).Spans()
	count := 0
	for _, span := range spans {
		count += span.Len()
	}
	if count > 0 && !slices.ContainsFunc(spans, func(span ports.Span) bool { return span.Protocol != spans[0].Protocol }) {
		rule := &compute.ForwardingRule{IPProtocol: string(spans[0].Protocol)}
		switch {
		case count == 65535:
			rule.AllPorts = true
			return rule, nil
		case count <= maxPortsPerRule:
			rule.Ports = cloud.Map(p.goal.Ports(part), func(port cloud.Port) string { return strconv.Itoa(int(port.Number)) })
			return rule, nil
		case len(spans) == 1 && !p.goal.Request.Internal:
			rule.PortRange = spans[0].Range.String()
			return rule, nil
		}
	}
	return nil, fmt.Errorf("no forwarding rule can carry %v: it takes one protocol with %d ports, all ports or, if external, one range. Check the profile's overrides",
		part.Listeners, maxPortsPerRule)
}

func (p *pass) syncRules(ctx context.Context) error {
	want, labels := map[string]*compute.ForwardingRule{}, map[string]string{}
	for _, f := range p.fronts {
		for _, part := range p.goal.Parts(f.family) {
			rule, err := p.match(part)
			if err != nil {
				return err
			}
			// A rule cannot be edited, so its name stands for all of it.
			rule.Name = p.goal.Owner.Name("rule", f.prefix.String(), p.scheme(), rule.IPProtocol, strings.Join(rule.Ports, ","), rule.PortRange)
			rule.Description, rule.LoadBalancingScheme = p.goal.Owner.Mark(), p.scheme()
			rule.IPAddress = p.regionalPath("addresses", f.name)
			rule.BackendService = p.regionalPath("backendServices", p.backendServiceName())
			if f.family == capabilities.IPv6 {
				rule.IpVersion, rule.Subnetwork = "IPV6", p.subnetworkPath()
			}
			if p.goal.Request.Internal {
				rule.Network, rule.Subnetwork = p.networkPath(), p.subnetworkPath()
			}
			want[rule.Name], labels[rule.Name] = rule, fmt.Sprint(part.Listeners)
		}
	}
	have := cloud.Index(p.have.rules, func(rule *compute.ForwardingRule) string { return rule.Name })
	p.surplus.rules = cloud.Except(have, want)
	crowded := p.goal.Request.Internal && len(want)+len(p.surplus.rules) > maxRulesPerInternalAddress
	return cloud.Each(cloud.Except(want, have), func(rule *compute.ForwardingRule) error {
		if err := p.makeRoom(ctx, rule, crowded); err != nil {
			return err
		}
		return write(ctx, p, "create the forwarding rule for "+labels[rule.Name], p.api.ForwardingRules.Insert(p.Project, p.Region, rule))
	})
}

// makeRoom removes the old rules that stand in a new one's way, and no sooner than
// it must: their ports are down until it exists. Rules on one address cannot share a port.
func (p *pass) makeRoom(ctx context.Context, rule *compute.ForwardingRule, crowded bool) error {
	f, _ := cloud.Find(p.fronts, func(f front) bool { return p.regionalPath("addresses", f.name) == rule.IPAddress })
	inTheWay := func(old *compute.ForwardingRule) bool {
		ip, _, _ := strings.Cut(old.IPAddress, "/")
		return cloud.ParseAddr(ip) == f.prefix.Addr() && (crowded || !carried(old).Intersect(carried(rule)).Empty())
	}
	doomed := cloud.Filter(p.surplus.rules, inTheWay)
	p.surplus.rules = slices.DeleteFunc(p.surplus.rules, inTheWay)
	return p.removeRules(ctx, doomed)
}

// carried gives the ports that a rule claims. One of L3_DEFAULT claims none: it takes what the others leave.
func carried(rule *compute.ForwardingRule) ports.Set {
	if rule.IPProtocol == "L3_DEFAULT" {
		return ports.Set{}
	}
	ranges := append([]string{rule.PortRange}, rule.Ports...)
	if rule.AllPorts {
		ranges = []string{"1-65535"}
	}
	var spans []ports.Span
	for _, text := range ranges {
		if parsed, err := ports.ParseRange(text); err == nil {
			spans = append(spans, ports.Span{Protocol: ports.Protocol(rule.IPProtocol), Range: parsed})
		}
	}
	return ports.NewSet(spans...)
}

func (p *pass) removeRules(ctx context.Context, rules []*compute.ForwardingRule) error {
	return cloud.Each(rules, func(rule *compute.ForwardingRule) error {
		return remove(ctx, p, "forwarding rule "+rule.Name, p.api.ForwardingRules.Delete(p.Project, p.Region, rule.Name))
	})
}
