package aws

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// rule is one inbound rule of a security group.
type rule struct {
	protocol string
	from, to int32
	// peer is a prefix, or the ID of a security group or of a prefix list.
	peer string
}

func (r rule) key() string { return fmt.Sprint(r) }

func rulesFor(spans []ports.Span, peers ...string) (rules []rule) {
	for _, span := range ports.NewSet(spans...).Spans() {
		for _, peer := range peers {
			rules = append(rules, rule{strings.ToLower(string(span.Protocol)), int32(span.First), int32(span.Last), peer})
		}
	}
	return rules
}

func rulesOf(group types.SecurityGroup) (rules []rule) {
	for _, permission := range group.IpPermissions {
		add := func(peer *string) {
			rules = append(rules, rule{cloud.Value(permission.IpProtocol), cloud.Value(permission.FromPort), cloud.Value(permission.ToPort), cloud.Value(peer)})
		}
		for _, peer := range permission.IpRanges {
			add(peer.CidrIp)
		}
		for _, peer := range permission.Ipv6Ranges {
			add(peer.CidrIpv6)
		}
		for _, peer := range permission.UserIdGroupPairs {
			add(peer.GroupId)
		}
		for _, peer := range permission.PrefixListIds {
			add(peer.PrefixListId)
		}
	}
	return rules
}

func (r rule) permission() types.IpPermission {
	permission := types.IpPermission{IpProtocol: &r.protocol}
	if r.protocol != "-1" {
		permission.FromPort, permission.ToPort = &r.from, &r.to
	}
	switch {
	case strings.HasPrefix(r.peer, "sg-"):
		permission.UserIdGroupPairs = []types.UserIdGroupPair{{GroupId: &r.peer}}
	case strings.HasPrefix(r.peer, "pl-"):
		permission.PrefixListIds = []types.PrefixListId{{PrefixListId: &r.peer}}
	case strings.Contains(r.peer, ":"):
		permission.Ipv6Ranges = []types.Ipv6Range{{CidrIpv6: &r.peer}}
	default:
		permission.IpRanges = []types.IpRange{{CidrIp: &r.peer}}
	}
	return permission
}

func (p *pass) listSecurityGroups(ctx context.Context, filters map[string]string) ([]types.SecurityGroup, error) {
	input := &ec2.DescribeSecurityGroupsInput{}
	for name, value := range filters {
		input.Filters = append(input.Filters, types.Filter{Name: &name, Values: []string{value}})
	}
	return list(ctx, "security groups", ec2.NewDescribeSecurityGroupsPaginator(p.ec2, input),
		func(page *ec2.DescribeSecurityGroupsOutput) []types.SecurityGroup { return page.SecurityGroups })
}

func (p *pass) discoverSecurityGroups(ctx context.Context) error {
	groups, err := p.listSecurityGroups(ctx, map[string]string{
		"vpc-id": p.VPC, "tag:" + cloud.ClusterTag: p.ClusterName, "tag:" + cloud.ServiceTag: p.goal.Service.String(),
	})
	if err != nil {
		return err
	}
	p.securityGroups = cloud.Index(groups, func(group types.SecurityGroup) string { return cloud.Value(group.GroupName) })
	nodeGroups, err := p.listSecurityGroups(ctx, map[string]string{"vpc-id": p.VPC, "group-id": p.NodeSecurityGroup})
	if err != nil {
		return err
	}
	if len(nodeGroups) == 0 && !p.goal.Empty() {
		return fmt.Errorf("%s has no security group %s. Correct vpc or nodeSecurityGroup in the cloud config", p.VPC, p.NodeSecurityGroup)
	}
	ids := cloud.Index(groups, func(group types.SecurityGroup) string { return cloud.Value(group.GroupId) })
	for _, group := range nodeGroups {
		p.nodeRules = cloud.Filter(rulesOf(group), func(r rule) bool { _, ours := ids[r.peer]; return ours })
	}
	return nil
}

// syncSecurityGroups lets clients reach each balancer's listeners, and each balancer its node ports.
func (p *pass) syncSecurityGroups(ctx context.Context, layouts []layout) (err error) {
	var nodeRules []rule
	for _, l := range layouts {
		group, err := p.securityGroup(ctx, l.name)
		if err != nil {
			return err
		}
		var clientRules []rule
		nodePorts := []ports.Span{cloud.Single(ports.TCP, p.goal.HealthCheck.Port)}
		for _, part := range l.parts {
			clientRules = append(clientRules, rulesFor(part.Listeners, p.goal.Sources(part.Family)...)...)
			nodePorts = append(nodePorts, cloud.Map(p.goal.Ports(part), cloud.Port.NodeSpan)...)
		}
		nodeRules = append(nodeRules, rulesFor(nodePorts, *group.GroupId)...)
		stale, err := p.authorize(ctx, *group.GroupId, clientRules, rulesOf(group))
		if err != nil {
			return err
		}
		if err := p.revoke(ctx, *group.GroupId, stale); err != nil {
			return err
		}
	}
	p.staleNodeRules, err = p.authorize(ctx, p.NodeSecurityGroup, nodeRules, p.nodeRules)
	return err
}

func (p *pass) securityGroup(ctx context.Context, name string) (types.SecurityGroup, error) {
	if group, found := p.securityGroups[name]; found {
		return group, nil
	}
	tags := types.TagSpecification{ResourceType: types.ResourceTypeSecurityGroup}
	for key, value := range p.goal.Owner.Tags() {
		tags.Tags = append(tags.Tags, types.Tag{Key: &key, Value: &value})
	}
	created, err := call(ctx, "create security group "+name, p.ec2.CreateSecurityGroup, &ec2.CreateSecurityGroupInput{
		GroupName: &name, Description: new(p.goal.Owner.Mark()), VpcId: &p.VPC, TagSpecifications: []types.TagSpecification{tags},
	})
	if err != nil {
		return types.SecurityGroup{}, err
	}
	p.securityGroups[name] = types.SecurityGroup{GroupId: created.GroupId}
	return p.securityGroups[name], nil
}

// authorize adds the missing rules, and returns the stale ones. Those go first only where the quota has no room for both.
func (p *pass) authorize(ctx context.Context, group string, want, have []rule) ([]rule, error) {
	wanted, had := cloud.Index(want, rule.key), cloud.Index(have, rule.key)
	missing, stale := cloud.Except(wanted, had), cloud.Except(had, wanted)
	if len(missing) == 0 {
		return stale, nil
	}
	add := func() error {
		_, err := write(ctx, fmt.Sprintf("have %d rules in security group %s", len(want), group), p.ec2.AuthorizeSecurityGroupIngress,
			&ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: cloud.Map(missing, rule.permission)})
		return err
	}
	err := add()
	if cloud.Is(err, cloud.Quota) && len(stale) >= len(missing) {
		return nil, cloud.Steps(func() error { return p.revoke(ctx, group, stale) }, add)
	}
	return stale, err
}

func (p *pass) revoke(ctx context.Context, group string, rules []rule) error {
	if len(rules) == 0 {
		return nil
	}
	_, err := call(ctx, "close ports in security group "+group, p.ec2.RevokeSecurityGroupIngress,
		&ec2.RevokeSecurityGroupIngressInput{GroupId: &group, IpPermissions: cloud.Map(rules, rule.permission)})
	// One rule that is gone fails them all, so the rest must be looked for again.
	return cloud.Advise(err, "This will be retried")
}
