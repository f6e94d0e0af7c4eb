package aws

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

const (
	pageSize    = 400
	tagsPerCall = 20
)

// pass is one Ensure or Delete.
type pass struct {
	Config
	ec2  *ec2.Client
	elb  *elb.Client
	goal cloud.Goal

	// What the Service has, by name.
	balancers      map[string]types.LoadBalancer
	targetGroups   map[string]types.TargetGroup
	securityGroups map[string]ec2types.SecurityGroup
	// nodeRules are its rules in the nodes' group, and staleNodeRules those to take out at the end.
	nodeRules, staleNodeRules []rule
	// usurped has the names that should be the Service's, but lack its tags.
	usurped map[string]bool
}

func (p *pass) converge(ctx context.Context) ([]providers.Address, error) {
	layouts, err := p.layouts(p.goal)
	if err != nil {
		return nil, err
	}
	steps := []func() error{
		func() error { return p.discoverSecurityGroups(ctx) },
		func() error { return p.discoverBalancers(ctx) },
		func() error { return p.syncSecurityGroups(ctx, layouts) },
		func() error { return cloud.Each(layouts, func(l layout) error { return p.syncBalancer(ctx, l) }) },
		// A replacement has to be up before the old one goes.
		func() error { return cloud.Each(layouts, func(l layout) error { return p.awaitBalancer(ctx, l.name) }) },
		func() error { return p.prune(ctx, layouts) },
	}
	if err := cloud.Steps(steps...); err != nil {
		return nil, err
	}
	return cloud.Map(layouts, func(l layout) providers.Address {
		address := providers.Address{Hostname: cloud.Value(p.balancers[l.name].DNSName)}
		if len(layouts) > 1 {
			address.Parts = []int{l.index}
		}
		return address
	}), nil
}

// discoverBalancers narrows by name and believes the tags: this API cannot filter on them.
func (p *pass) discoverBalancers(ctx context.Context) error {
	balancers, err := list(ctx, "load balancers", elb.NewDescribeLoadBalancersPaginator(p.elb, &elb.DescribeLoadBalancersInput{PageSize: new(int32(pageSize))}),
		func(page *elb.DescribeLoadBalancersOutput) []types.LoadBalancer { return page.LoadBalancers })
	if err != nil {
		return err
	}
	groups, err := list(ctx, "target groups", elb.NewDescribeTargetGroupsPaginator(p.elb, &elb.DescribeTargetGroupsInput{PageSize: new(int32(pageSize))}),
		func(page *elb.DescribeTargetGroupsOutput) []types.TargetGroup { return page.TargetGroups })
	if err != nil {
		return err
	}
	p.usurped = map[string]bool{}
	if p.balancers, err = owned(ctx, p, balancers, func(b types.LoadBalancer) (name, arn *string) { return b.LoadBalancerName, b.LoadBalancerArn }); err != nil {
		return err
	}
	p.targetGroups, err = owned(ctx, p, groups, func(g types.TargetGroup) (name, arn *string) { return g.TargetGroupName, g.TargetGroupArn })
	return err
}

func owned[T any](ctx context.Context, p *pass, all []T, identify func(T) (name, arn *string)) (map[string]T, error) {
	prefix, candidates := p.goal.Owner.Prefix(), map[string]T{}
	for _, item := range all {
		if name, arn := identify(item); strings.HasPrefix(cloud.Value(name), prefix) {
			candidates[cloud.Value(arn)] = item
		}
	}
	ours := map[string]T{}
	for arns := range slices.Chunk(slices.Sorted(maps.Keys(candidates)), tagsPerCall) {
		described, err := call(ctx, "read tags", p.elb.DescribeTags, &elb.DescribeTagsInput{ResourceArns: arns})
		if err != nil {
			return nil, err
		}
		for _, description := range described.TagDescriptions {
			tags := map[string]string{}
			for _, tag := range description.Tags {
				tags[cloud.Value(tag.Key)] = cloud.Value(tag.Value)
			}
			item := candidates[cloud.Value(description.ResourceArn)]
			if name, _ := identify(item); p.goal.Owner.Owns(tags) {
				ours[cloud.Value(name)] = item
			} else {
				p.usurped[cloud.Value(name)] = true
			}
		}
	}
	return ours, nil
}

// checkFree guards a creation, which would hand back another's resource of the same name and settings.
func (p *pass) checkFree(what, name string) error {
	if p.usurped[name] {
		return &cloud.Error{Action: "create " + what + " " + name, Message: "one of that name exists, without this Service's tags", Cause: cloud.Taken}
	}
	return nil
}

func (p *pass) tags() (tags []types.Tag) {
	for key, value := range p.goal.Owner.Tags() {
		tags = append(tags, types.Tag{Key: &key, Value: &value})
	}
	return tags
}

func (p *pass) prune(ctx context.Context, layouts []layout) error {
	keep := map[string]bool{}
	for _, l := range layouts {
		keep[l.name] = true
		for _, listener := range l.listeners {
			keep[listener.group] = true
		}
	}
	return cloud.Steps(func() error {
		return cloud.Each(cloud.Except(p.balancers, keep), func(balancer types.LoadBalancer) error { return p.removeBalancer(ctx, balancer) })
	}, func() error {
		return cloud.Each(cloud.Except(p.targetGroups, keep), func(group types.TargetGroup) error {
			return remove(ctx, "target group "+*group.TargetGroupName, p.elb.DeleteTargetGroup, &elb.DeleteTargetGroupInput{TargetGroupArn: group.TargetGroupArn})
		})
	}, func() error {
		return p.revoke(ctx, p.NodeSecurityGroup, p.staleNodeRules)
	}, func() error {
		return cloud.Each(cloud.Except(p.securityGroups, keep), func(group ec2types.SecurityGroup) error {
			return remove(ctx, "security group "+*group.GroupId, p.ec2.DeleteSecurityGroup, &ec2.DeleteSecurityGroupInput{GroupId: group.GroupId})
		})
	})
}
