package fakecloud

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	awsListenersPerBalancer = 50
	awsTargetsPerZone       = 500
)

var awsName = regexp.MustCompile(`^[A-Za-z0-9]([-A-Za-z0-9]{0,30}[A-Za-z0-9])?$`)

type awsBalancer struct {
	ARN, Name, DNSName, Scheme, IPType, SourceNAT, State string
	Subnets, SecurityGroups                              []string
	Tags                                                 map[string]string
}

type awsTargetGroup struct {
	ARN, Name, Protocol, IPType, ProbePath string
	Port, ProbePort                        int
	Sticky                                 bool
	Targets, draining                      []awsTarget
	Tags                                   map[string]string
}

type awsTarget struct {
	ID   string
	Port int
}

type awsListener struct {
	ARN, Balancer, Protocol, TargetGroup string
	Port                                 int
}

func (b *awsBalancer) render() string {
	return leaf("LoadBalancerArn", b.ARN) + leaf("LoadBalancerName", b.Name) + leaf("DNSName", b.DNSName) + leaf("Scheme", b.Scheme) +
		leaf("IpAddressType", b.IPType) + leaf("EnablePrefixForIpv6SourceNat", b.SourceNAT) + element("State", leaf("Code", b.State)) +
		elements("SecurityGroups", "member", b.SecurityGroups, func(id string) string { return id }) +
		elements("AvailabilityZones", "member", b.Subnets, func(id string) string { return leaf("SubnetId", id) })
}

func (g *awsTargetGroup) render() string {
	return leaf("TargetGroupArn", g.ARN) + leaf("TargetGroupName", g.Name) + leaf("Protocol", g.Protocol) + leaf("Port", g.Port) + leaf("IpAddressType", g.IPType) +
		leaf("HealthCheckProtocol", "HTTP") + leaf("HealthCheckPort", g.ProbePort) + leaf("HealthCheckPath", g.ProbePath)
}

func (l *awsListener) render() string {
	return leaf("ListenerArn", l.ARN) + leaf("Protocol", l.Protocol) + leaf("Port", l.Port) +
		element("DefaultActions", element("member", leaf("Type", "forward"), leaf("TargetGroupArn", l.TargetGroup)))
}

func (a *aws) arn(kind string) string {
	return fmt.Sprintf("arn:aws:elasticloadbalancing:eu-west-1:123456789012:%s/%06x", kind, a.next())
}

func (a *aws) listenersOf(balancer string) []*awsListener {
	return where(sorted(a.listeners), func(l *awsListener) bool { return l.Balancer == balancer })
}

type awsResource interface {
	id() string
	render() string
}

func (b *awsBalancer) id() string    { return b.ARN }
func (g *awsTargetGroup) id() string { return g.ARN }
func (l *awsListener) id() string    { return l.ARN }

func describe[T awsResource](a *aws, q query, name string, items []T) string {
	items, next := page(a.world, items, T.id, q.Get("Marker"))
	return elements(name, "member", items, T.render) + leaf("NextMarker", next)
}

func renderPairs(name string, pairs map[string]string) string {
	return elements(name, "member", slices.Sorted(maps.Keys(pairs)), func(key string) string { return leaf("Key", key) + leaf("Value", pairs[key]) })
}

func (a *aws) serveELB(action string, q query) (string, *refusal) {
	switch {
	case q.Has("TargetGroupArn"):
		return a.serveTargetGroup(action, q)
	case q.Has("LoadBalancerArn"):
		return a.serveBalancer(action, q)
	case q.Has("ListenerArn") && a.listeners[q.Get("ListenerArn")] == nil:
		return "", awsRefusal("ListenerNotFound", "One or more listeners not found")
	}
	switch action {
	case "DescribeLoadBalancers":
		arns := q.values("LoadBalancerArns.member", "")
		found := where(sorted(a.balancers), func(b *awsBalancer) bool { return len(arns) == 0 || slices.Contains(arns, b.ARN) })
		if len(found) < len(arns) {
			return "", awsRefusal("LoadBalancerNotFound", "One or more load balancers not found")
		}
		return describe(a, q, "LoadBalancers", found), nil
	case "DescribeTargetGroups":
		return describe(a, q, "TargetGroups", sorted(a.targetGroups)), nil
	case "DescribeTags":
		arns := q.values("ResourceArns.member", "")
		if len(arns) > 20 {
			return "", awsRefusal("ValidationError", "Cannot have more than 20 resources described")
		}
		return elements("TagDescriptions", "member", arns, func(arn string) string {
			if balancer := a.balancers[arn]; balancer != nil {
				return leaf("ResourceArn", arn) + renderPairs("Tags", balancer.Tags)
			}
			return leaf("ResourceArn", arn) + renderPairs("Tags", cmp.Or(a.targetGroups[arn], &awsTargetGroup{}).Tags)
		}), nil
	case "CreateLoadBalancer":
		return a.createBalancer(q)
	case "CreateTargetGroup":
		return a.createTargetGroup(q)
	case "ModifyListener":
		return a.storeListener(*a.listeners[q.Get("ListenerArn")], q)
	case "DeleteListener":
		delete(a.listeners, q.Get("ListenerArn"))
		return "", nil
	}
	return "", awsRefusal("InvalidAction", "%s is not known", action)
}

func (a *aws) createBalancer(q query) (string, *refusal) {
	b := &awsBalancer{
		ARN: a.arn("loadbalancer"), Name: q.Get("Name"), Scheme: q.Get("Scheme"), IPType: q.Get("IpAddressType"), State: "provisioning",
		SourceNAT: cmp.Or(q.Get("EnablePrefixForIpv6SourceNat"), "off"), Tags: q.pairs("Tags.member"),
		Subnets: q.values("Subnets.member", ""), SecurityGroups: q.values("SecurityGroups.member", ""),
	}
	if !awsName.MatchString(b.Name) || strings.HasPrefix(b.Name, "internal-") || q.Get("Type") != "network" {
		return "", awsRefusal("ValidationError", "The name or the type is not valid")
	}
	if failure := a.checkBalancer(b); failure != nil {
		return "", failure
	}
	// Asking twice for the same gives the first.
	if twin := find(sorted(a.balancers), func(other *awsBalancer) bool { return other.Name == b.Name }); twin != nil {
		if twin.Scheme != b.Scheme || twin.IPType != b.IPType {
			return "", awsRefusal("DuplicateLoadBalancerName", "A load balancer with the same name exists, but with different settings")
		}
		b = twin
	}
	b.DNSName = cmp.Or(b.DNSName, fmt.Sprintf("%s-%d.elb.example", b.Name, a.next()))
	a.balancers[b.ARN] = b
	a.later(func() { b.State = "active" })
	return element("LoadBalancers", element("member", b.render())), nil
}

func (a *aws) checkBalancer(b *awsBalancer) *refusal {
	wanted := choose(b.Scheme == "internal", "subnet-private-", "subnet-public-")
	switch {
	case len(b.Subnets) == 0 || slices.ContainsFunc(b.Subnets, func(id string) bool { return !strings.HasPrefix(id, wanted) }):
		return awsRefusal("InvalidSubnet", "The subnets do not suit the scheme")
	case len(b.SecurityGroups) == 0 || slices.ContainsFunc(b.SecurityGroups, func(id string) bool { return a.securityGroups[id] == nil }):
		return awsRefusal("InvalidSecurityGroup", "One or more security groups are invalid")
	case b.SourceNAT == "on" && b.IPType != "dualstack":
		return awsRefusal("InvalidConfigurationRequest", "Source NAT prefixes need a dualstack load balancer")
	}
	for _, listener := range a.listenersOf(b.ARN) {
		if failure := a.checkListener(b, listener); failure != nil {
			return failure
		}
	}
	return nil
}

func (a *aws) serveBalancer(action string, q query) (string, *refusal) {
	stored := a.balancers[q.Get("LoadBalancerArn")]
	if stored == nil {
		return "", choose(action == "DeleteLoadBalancer", nil, awsRefusal("LoadBalancerNotFound", "One or more load balancers not found"))
	}
	b := *stored
	switch action {
	case "DescribeListeners":
		return describe(a, q, "Listeners", a.listenersOf(b.ARN)), nil
	case "CreateListener":
		listener := awsListener{ARN: a.arn("listener"), Balancer: b.ARN, Port: q.number("Port")}
		others := a.listenersOf(b.ARN)
		if twin := find(others, func(l *awsListener) bool { return l.Port == listener.Port }); twin != nil {
			if twin.Protocol != q.Get("Protocol") || twin.TargetGroup != q.Get("DefaultActions.member.1.TargetGroupArn") {
				return "", awsRefusal("DuplicateListener", "A listener already exists on this port")
			}
			listener = *twin
		} else if len(others) >= awsListenersPerBalancer {
			return "", awsRefusal("TooManyListeners", "The load balancer has reached its limit of listeners")
		}
		return a.storeListener(listener, q)
	case "DeleteLoadBalancer":
		a.leaving[b.ARN] = slices.Clone(b.SecurityGroups)
		for _, listener := range a.listenersOf(b.ARN) {
			a.leaving[b.ARN] = append(a.leaving[b.ARN], listener.TargetGroup)
			delete(a.listeners, listener.ARN)
		}
		delete(a.balancers, b.ARN)
		a.later(func() { delete(a.leaving, b.ARN) })
		return "", nil
	case "SetSecurityGroups":
		b.SecurityGroups = q.values("SecurityGroups.member", "")
	case "SetIpAddressType":
		b.IPType = q.Get("IpAddressType")
	case "SetSubnets":
		b.Subnets, b.SourceNAT = q.values("Subnets.member", ""), cmp.Or(q.Get("EnablePrefixForIpv6SourceNat"), b.SourceNAT)
	default:
		return "", awsRefusal("InvalidAction", "%s is not known", action)
	}
	failure := a.checkBalancer(&b)
	if failure == nil {
		*stored = b
	}
	return "", failure
}

func (a *aws) checkListener(b *awsBalancer, l *awsListener) *refusal {
	group := a.targetGroups[l.TargetGroup]
	switch {
	case group == nil:
		return awsRefusal("TargetGroupNotFound", "Target group not found")
	case group.Protocol != l.Protocol:
		return awsRefusal("IncompatibleProtocols", "The listener and the target group have incompatible protocols")
	case group.IPType == "ipv6" && b.IPType != "dualstack":
		return awsRefusal("InvalidConfigurationRequest", "An IPv6 target group needs a dualstack load balancer")
	case l.Protocol != "TCP" && b.IPType == "dualstack" && (b.SourceNAT != "on" || group.IPType != "ipv6"):
		return awsRefusal("InvalidConfigurationRequest", "UDP on a dualstack load balancer needs source NAT prefixes and an IPv6 target group")
	case find(sorted(a.listeners), func(other *awsListener) bool { return other.TargetGroup == l.TargetGroup && other.Balancer != b.ARN }) != nil:
		return awsRefusal("TargetGroupAssociationLimit", "A target group cannot be associated with more than one load balancer")
	}
	return nil
}

func (a *aws) storeListener(l awsListener, q query) (string, *refusal) {
	l.Protocol, l.TargetGroup = cmp.Or(q.Get("Protocol"), l.Protocol), q.Get("DefaultActions.member.1.TargetGroupArn")
	if failure := a.checkListener(a.balancers[l.Balancer], &l); failure != nil {
		return "", failure
	}
	if failure := a.checkTargets(append(where(a.listenersOf(l.Balancer), func(other *awsListener) bool { return other.ARN != l.ARN }), &l)); failure != nil {
		return "", failure
	}
	a.listeners[l.ARN] = &l
	return element("Listeners", element("member", l.render())), nil
}

// checkTargets counts an instance once for each of a balancer's listeners that leads to it.
func (a *aws) checkTargets(listeners []*awsListener) *refusal {
	zoneOf, targets := map[string]string{}, map[string]int{}
	for _, n := range a.nodes {
		zoneOf[instanceID(n)] = n.zone
	}
	for _, listener := range listeners {
		for _, target := range a.targetGroups[listener.TargetGroup].Targets {
			if targets[zoneOf[target.ID]]++; targets[zoneOf[target.ID]] > awsTargetsPerZone {
				return awsRefusal("TooManyTargets", "The quota of %d targets per zone is reached", awsTargetsPerZone)
			}
		}
	}
	return nil
}

func (a *aws) createTargetGroup(q query) (string, *refusal) {
	g := &awsTargetGroup{
		ARN: a.arn("targetgroup"), Name: q.Get("Name"), Protocol: q.Get("Protocol"), Port: q.number("Port"), IPType: cmp.Or(q.Get("IpAddressType"), "ipv4"),
		ProbePort: q.number("HealthCheckPort"), ProbePath: q.Get("HealthCheckPath"), Tags: q.pairs("Tags.member"),
	}
	if !awsName.MatchString(g.Name) || !slices.Contains([]string{"TCP", "UDP", "TCP_UDP"}, g.Protocol) || g.Port < 1 ||
		q.Get("VpcId") != awsVPC || q.Get("TargetType") != "instance" || q.Get("HealthCheckProtocol") != "HTTP" {
		return "", awsRefusal("ValidationError", "The target group is not valid")
	}
	if twin := find(sorted(a.targetGroups), func(other *awsTargetGroup) bool { return other.Name == g.Name }); twin != nil {
		if twin.Protocol != g.Protocol || twin.Port != g.Port || twin.ProbePort != g.ProbePort {
			return "", awsRefusal("DuplicateTargetGroupName", "A target group with the same name exists, but with different settings")
		}
		g = twin
	}
	a.targetGroups[g.ARN] = g
	return element("TargetGroups", element("member", g.render())), nil
}

func (a *aws) serveTargetGroup(action string, q query) (string, *refusal) {
	g := a.targetGroups[q.Get("TargetGroupArn")]
	if g == nil {
		return "", choose(action == "DeleteTargetGroup", nil, awsRefusal("TargetGroupNotFound", "Target group not found"))
	}
	var named []awsTarget
	for _, item := range q.items("Targets.member", ".Id") {
		named = append(named, awsTarget{q.Get(item + ".Id"), cmp.Or(q.number(item+".Port"), g.Port)})
	}
	unnamed := func(target awsTarget) bool { return !slices.Contains(named, target) }
	switch action {
	case "DescribeTargetGroupAttributes":
		return renderPairs("Attributes", map[string]string{"stickiness.enabled": strconv.FormatBool(g.Sticky)}), nil
	case "DescribeTargetHealth":
		return elements("TargetHealthDescriptions", "member", slices.Concat(g.Targets, g.draining), func(target awsTarget) string {
			return element("Target", leaf("Id", target.ID), leaf("Port", target.Port)) +
				element("TargetHealth", leaf("State", choose(slices.Contains(g.draining, target), "draining", "healthy")))
		}), nil
	case "ModifyTargetGroupAttributes":
		g.Sticky = q.pairs("Attributes.member")["stickiness.enabled"] == "true"
	case "ModifyTargetGroup":
		g.ProbePort, g.ProbePath = q.number("HealthCheckPort"), q.Get("HealthCheckPath")
	case "RegisterTargets":
		if i := slices.IndexFunc(named, func(target awsTarget) bool { return a.instance(target.ID) == nil }); i >= 0 {
			return "", awsRefusal("InvalidTarget", "The following targets are not in a running state and cannot be registered: '%s'", named[i].ID)
		}
		before := g.Targets
		g.Targets = append(where(g.Targets, unnamed), named...)
		if user := find(sorted(a.listeners), func(l *awsListener) bool { return l.TargetGroup == g.ARN }); user != nil {
			if failure := a.checkTargets(a.listenersOf(user.Balancer)); failure != nil {
				g.Targets = before
				return "", failure
			}
		}
		g.draining = where(g.draining, unnamed)
	case "DeregisterTargets":
		g.Targets, g.draining = where(g.Targets, unnamed), append(where(g.draining, unnamed), named...)
	case "DeleteTargetGroup":
		if a.held(g.ARN) {
			return "", awsRefusal("ResourceInUse", "Target group '%s' is currently in use by a listener or a rule", g.ARN)
		}
		delete(a.targetGroups, g.ARN)
	default:
		return "", awsRefusal("InvalidAction", "%s is not known", action)
	}
	return "", nil
}
