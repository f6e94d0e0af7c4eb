package aws

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

const (
	targetsPerCall = 100
	stickinessKey  = "stickiness.enabled"
)

// targetGroup is what can change in a target group.
type targetGroup struct {
	types.TargetGroup
	sticky  bool
	targets []types.TargetDescription
}

// syncTargetGroup returns the ARN of a listener's target group.
func (p *pass) syncTargetGroup(ctx context.Context, want listener, instances []string, roster *cloud.Roster) (string, error) {
	var group targetGroup
	var err error
	if existing, found := p.targetGroups[want.group]; found {
		group, err = p.readTargetGroup(ctx, existing)
	} else {
		group, err = p.createTargetGroup(ctx, want)
	}
	if err != nil {
		return "", err
	}
	return *group.TargetGroupArn, cloud.Steps(
		func() error { return p.syncProbe(ctx, group) },
		func() error { return p.syncStickiness(ctx, group) },
		func() error { return p.syncTargets(ctx, group, want, instances, roster) })
}

func (p *pass) probePort() *string { return new(strconv.Itoa(int(p.goal.HealthCheck.Port))) }

func (p *pass) createTargetGroup(ctx context.Context, want listener) (targetGroup, error) {
	if err := p.checkFree("target group", want.group); err != nil {
		return targetGroup{}, err
	}
	action := fmt.Sprintf("create the target group of port %d", want.port)
	created, err := call(ctx, action, p.elb.CreateTargetGroup, &elb.CreateTargetGroupInput{
		Name: &want.group, VpcId: &p.VPC, TargetType: types.TargetTypeEnumInstance, IpAddressType: want.targets,
		Protocol: want.protocol, Port: new(int32(want.nodePort)), Tags: p.tags(),
		HealthCheckProtocol: types.ProtocolEnumHttp, HealthCheckPort: p.probePort(), HealthCheckPath: &p.goal.HealthCheck.Path,
		HealthCheckIntervalSeconds: new(int32(10)), HealthyThresholdCount: new(int32(2)), UnhealthyThresholdCount: new(int32(2)),
	})
	if err != nil {
		return targetGroup{}, err
	}
	if len(created.TargetGroups) == 0 {
		return targetGroup{}, &cloud.Error{Action: action, Message: "the answer names none", Cause: cloud.Unavailable}
	}
	return targetGroup{TargetGroup: created.TargetGroups[0]}, nil
}

func (p *pass) readTargetGroup(ctx context.Context, existing types.TargetGroup) (targetGroup, error) {
	group, action := targetGroup{TargetGroup: existing}, "read target group "+*existing.TargetGroupName
	attributes, err := call(ctx, action, p.elb.DescribeTargetGroupAttributes, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: group.TargetGroupArn})
	if err != nil {
		return group, err
	}
	group.sticky = slices.ContainsFunc(attributes.Attributes, func(attribute types.TargetGroupAttribute) bool {
		return cloud.Value(attribute.Key) == stickinessKey && cloud.Value(attribute.Value) == "true"
	})
	health, err := call(ctx, action, p.elb.DescribeTargetHealth, &elb.DescribeTargetHealthInput{TargetGroupArn: group.TargetGroupArn})
	if err != nil {
		return group, err
	}
	for _, description := range health.TargetHealthDescriptions {
		// A target stays listed for minutes after it was deregistered.
		if cloud.Value(description.TargetHealth).State != types.TargetHealthStateEnumDraining {
			group.targets = append(group.targets, cloud.Value(description.Target))
		}
	}
	return group, nil
}

func (p *pass) syncProbe(ctx context.Context, group targetGroup) error {
	if group.HealthCheckProtocol == types.ProtocolEnumHttp && cloud.Value(group.HealthCheckPort) == *p.probePort() &&
		cloud.Value(group.HealthCheckPath) == p.goal.HealthCheck.Path {
		return nil
	}
	_, err := write(ctx, "set the health check of "+*group.TargetGroupName, p.elb.ModifyTargetGroup, &elb.ModifyTargetGroupInput{
		TargetGroupArn: group.TargetGroupArn, HealthCheckProtocol: types.ProtocolEnumHttp, HealthCheckPort: p.probePort(), HealthCheckPath: &p.goal.HealthCheck.Path,
	})
	return err
}

func (p *pass) syncStickiness(ctx context.Context, group targetGroup) error {
	if group.sticky == p.goal.Request.Affinity {
		return nil
	}
	_, err := write(ctx, "set the stickiness of "+*group.TargetGroupName, p.elb.ModifyTargetGroupAttributes, &elb.ModifyTargetGroupAttributesInput{
		TargetGroupArn: group.TargetGroupArn,
		Attributes: []types.TargetGroupAttribute{
			{Key: new(stickinessKey), Value: new(strconv.FormatBool(p.goal.Request.Affinity))},
			{Key: new("stickiness.type"), Value: new("source_ip")},
		},
	})
	return err
}

func (p *pass) syncTargets(ctx context.Context, group targetGroup, want listener, instances []string, roster *cloud.Roster) error {
	target := func(id string) types.TargetDescription {
		return types.TargetDescription{Id: &id, Port: new(int32(want.nodePort))}
	}
	key := func(target types.TargetDescription) string {
		return fmt.Sprint(cloud.Value(target.Id), ":", cloud.Value(target.Port))
	}
	wanted, had := cloud.Index(instances, func(id string) string { return key(target(id)) }), cloud.Index(group.targets, key)
	for batch := range slices.Chunk(cloud.Except(had, wanted), targetsPerCall) {
		_, err := call(ctx, fmt.Sprintf("deregister nodes from port %d", want.port), p.elb.DeregisterTargets,
			&elb.DeregisterTargetsInput{TargetGroupArn: group.TargetGroupArn, Targets: batch})
		if err != nil {
			return err
		}
	}
	missing := cloud.Except(wanted, had)
	roster.Serving += len(wanted) - len(missing)
	return roster.Add(missing, targetsPerCall, func(ids []string) error {
		_, err := write(ctx, fmt.Sprintf("register %d nodes for port %d", len(wanted), want.port), p.elb.RegisterTargets,
			&elb.RegisterTargetsInput{TargetGroupArn: group.TargetGroupArn, Targets: cloud.Map(ids, target)})
		return cloud.Advise(err, "The nodes must be running instances of "+p.VPC+" and, for IPv6, have a primary IPv6 address")
	})
}
