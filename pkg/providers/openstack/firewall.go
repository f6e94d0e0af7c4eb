package openstack

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// Neutron refuses a rule that differs from another in its description alone. So a
// rule counts as there whoever made it, and the one for the port that all Services
// of the Cluster policy probe belongs to the cluster, and goes with its last Service.

func wantKey(rule rules.CreateOpts) string {
	return fmt.Sprintf("%d-%d/%s from %s", rule.PortRangeMin, rule.PortRangeMax, rule.Protocol, rule.RemoteIPPrefix)
}

func haveKey(rule rules.SecGroupRule) string {
	remote := cmp.Or(canonical(rule.RemoteIPPrefix), rule.RemoteGroupID, rule.RemoteAddressGroupID, cloud.Everyone(capabilities.Family(rule.EtherType)))
	return wantKey(rules.CreateOpts{PortRangeMin: rule.PortRangeMin, PortRangeMax: rule.PortRangeMax, Protocol: rules.RuleProtocol(rule.Protocol), RemoteIPPrefix: remote})
}

func (p *pass) wantedRules(ctx context.Context) (map[string]rules.CreateOpts, error) {
	var want []rules.CreateOpts
	for _, family := range p.goal.Families() {
		add := func(description string, spans []ports.Span, sources []string) {
			for _, span := range ports.NewSet(spans...).Spans() {
				for _, source := range sources {
					want = append(want, rules.CreateOpts{
						SecGroupID: p.NodeSecurityGroup, Description: description, Direction: rules.DirIngress, EtherType: rules.RuleEtherType(family),
						Protocol: rules.RuleProtocol(strings.ToLower(string(span.Protocol))), PortRangeMin: int(span.First), PortRangeMax: int(span.Last), RemoteIPPrefix: source,
					})
				}
			}
		}
		var nodePorts []ports.Span
		for _, part := range p.goal.Parts(family) {
			nodePorts = append(nodePorts, cloud.Map(p.goal.Ports(part), cloud.Port.NodeSpan)...)
		}
		// OVN keeps the client's address, and its probes pass by security groups.
		if p.Provider == ovn {
			add(p.goal.Owner.Mark(), nodePorts, p.goal.Sources(family))
			continue
		}
		// An amphora speaks for its clients, from some address of the subnet.
		id, _ := p.subnet(family)
		subnet, err := extract("read subnet "+id, subnets.Get(ctx, p.neutron, id))
		if err != nil {
			return nil, err
		}
		amphorae, probeOwner := []string{canonical(subnet.CIDR)}, p.goal.Owner.ClusterMark()
		if p.goal.Request.Local {
			probeOwner = p.goal.Owner.Mark()
		}
		add(p.goal.Owner.Mark(), nodePorts, amphorae)
		add(probeOwner, []ports.Span{cloud.Single(ports.TCP, p.goal.HealthCheck.Port)}, amphorae)
	}
	return cloud.Index(want, wantKey), nil
}

func (p *pass) listRules(ctx context.Context) ([]rules.SecGroupRule, error) {
	all, err := list(ctx, "the rules of security group "+p.NodeSecurityGroup, rules.List(p.neutron, rules.ListOpts{SecGroupID: p.NodeSecurityGroup}), rules.ExtractRules)
	return cloud.Filter(all, func(rule rules.SecGroupRule) bool {
		return rule.SecGroupID == p.NodeSecurityGroup && rule.Direction == string(rules.DirIngress)
	}), err
}

// openNodePorts adds the missing rules. It returns the step that takes out the stale ones, once no pool uses them.
func (p *pass) openNodePorts(ctx context.Context) (closeStale func() error, err error) {
	want, err := p.wantedRules(ctx)
	if err != nil {
		return nil, err
	}
	p.nodeRules.Lock()
	defer p.nodeRules.Unlock()
	have, err := p.listRules(ctx)
	if err != nil {
		return nil, err
	}
	surplus, err := cloud.Sync(want, cloud.Index(have, haveKey), func(rule rules.CreateOpts) error {
		_, err := extract("open "+wantKey(rule)+" in security group "+p.NodeSecurityGroup, rules.Create(ctx, p.neutron, rule))
		return err
	}, nil)
	stale := cloud.Filter(surplus, func(rule rules.SecGroupRule) bool { return rule.Description == p.goal.Owner.Mark() })
	return func() error {
		if err := p.removeRules(ctx, stale); err != nil || !p.goal.Empty() {
			return err
		}
		return p.removeSharedRules(ctx)
	}, err
}

func (p *pass) removeSharedRules(ctx context.Context) error {
	p.nodeRules.Lock()
	defer p.nodeRules.Unlock()
	have, err := p.listRules(ctx)
	shared := p.goal.Owner.ClusterMark()
	if err != nil || slices.ContainsFunc(have, func(rule rules.SecGroupRule) bool { return strings.HasPrefix(rule.Description, shared+" ") }) {
		return err
	}
	return p.removeRules(ctx, cloud.Filter(have, func(rule rules.SecGroupRule) bool { return rule.Description == shared }))
}

func (p *pass) removeRules(ctx context.Context, doomed []rules.SecGroupRule) error {
	return cloud.Each(doomed, func(rule rules.SecGroupRule) error {
		return cloud.Gone(explain("close "+haveKey(rule)+" in security group "+p.NodeSecurityGroup, rules.Delete(ctx, p.neutron, rule.ID).Err))
	})
}
