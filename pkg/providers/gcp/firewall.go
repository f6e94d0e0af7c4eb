package gcp

import (
	"context"
	"net/netip"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// Both come before the default priority of 1000, so that a network's own rules,
// such as ssh from anywhere, do not open the Service's address.
const (
	allowPriority = 900
	denyPriority  = 901
)

// probers are where Google's health checks come from.
var probers = map[capabilities.Family][]string{
	capabilities.IPv4: {"35.191.0.0/16", "130.211.0.0/22", "209.85.152.0/22", "209.85.204.0/22"},
	capabilities.IPv6: {"2600:1901:8001::/48", "2600:2d00:1:b029::/64"},
}

// firewalls guard one address. Probes are sent to that address too.
func (p *pass) firewalls(f front) []*compute.Firewall {
	rule := func(kind string, priority int64, sources []string) *compute.Firewall {
		return &compute.Firewall{
			Name: p.goal.Owner.Name(kind, f.prefix.String()), Description: p.goal.Owner.Mark(),
			Network: p.networkPath(), Direction: "INGRESS", Priority: priority, TargetTags: p.NodeTags,
			SourceRanges: sources, DestinationRanges: []string{f.prefix.String()},
		}
	}
	probe := rule("probe", allowPriority, probers[f.family])
	probe.Allowed = allowed([]ports.Span{cloud.Single(ports.TCP, p.goal.HealthCheck.Port)})
	deny := rule("deny", denyPriority, []string{cloud.Everyone(f.family)})
	deny.Denied = []*compute.FirewallDenied{{IPProtocol: "all"}}
	sources := p.goal.Sources(f.family)
	if len(sources) == 0 {
		// To the API, no sources means all of them.
		return []*compute.Firewall{probe, deny}
	}
	allow := rule("allow", allowPriority, sources)
	allow.Allowed = allowed(p.goal.Asked())
	return []*compute.Firewall{probe, deny, allow}
}

func allowed(spans []ports.Span) (list []*compute.FirewallAllowed) {
	if _, all := cloud.Find(spans, cloud.IsAll); all {
		return []*compute.FirewallAllowed{{IPProtocol: "all"}}
	}
	for _, protocol := range []ports.Protocol{ports.TCP, ports.UDP, ports.SCTP} {
		if ranges := cloud.RangesOf(spans, protocol); len(ranges) > 0 {
			list = append(list, &compute.FirewallAllowed{IPProtocol: strings.ToLower(string(protocol)), Ports: ranges})
		}
	}
	return list
}

func (p *pass) syncFirewalls(ctx context.Context) (err error) {
	var want []*compute.Firewall
	for _, f := range p.fronts {
		want = append(want, p.firewalls(f)...)
	}
	name := func(firewall *compute.Firewall) string { return firewall.Name }
	p.surplus.firewalls, err = cloud.Sync(cloud.Index(want, name), cloud.Index(p.have.firewalls, name),
		func(want *compute.Firewall) error {
			return write(ctx, p, "create firewall rule "+want.Name, p.api.Firewalls.Insert(p.NetworkProject, want))
		},
		func(want, have *compute.Firewall) error {
			if cloud.SameSet(effect(want), effect(have)) && want.Priority == have.Priority && !have.Disabled {
				return nil
			}
			want.LogConfig = have.LogConfig
			return write(ctx, p, "update firewall rule "+want.Name, p.api.Firewalls.Update(p.NetworkProject, want.Name, want))
		})
	return err
}

// effect lists what a firewall rule matches and does, whatever order and spelling the API gives it back in.
func effect(firewall *compute.Firewall) (facts []string) {
	add := func(label string, values ...string) {
		for _, value := range values {
			if prefix, err := netip.ParsePrefix(value); err == nil {
				value = prefix.String()
			}
			facts = append(facts, label+" "+value)
		}
	}
	add("from", firewall.SourceRanges...)
	add("from tag", firewall.SourceTags...)
	add("from account", firewall.SourceServiceAccounts...)
	add("to", firewall.DestinationRanges...)
	add("to tag", firewall.TargetTags...)
	add("to account", firewall.TargetServiceAccounts...)
	for _, entry := range firewall.Allowed {
		add("allow", entry.IPProtocol)
		add("allow "+entry.IPProtocol, entry.Ports...)
	}
	for _, entry := range firewall.Denied {
		add("deny", entry.IPProtocol)
		add("deny "+entry.IPProtocol, entry.Ports...)
	}
	return facts
}
