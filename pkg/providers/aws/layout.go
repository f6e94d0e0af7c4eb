package aws

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// An instance counts once for each target group that it is in.
const (
	maxTargetsPerZone     = 500
	maxTargetsPerBalancer = 3000
)

// layout is one balancer as it should be.
type layout struct {
	index int
	// name is also that of its security group.
	name      string
	scheme    types.LoadBalancerSchemeEnum
	subnets   []string
	ipType    types.IpAddressType
	parts     []capabilities.Part
	listeners []listener
	instances []string
}

type listener struct {
	port, nodePort uint16
	protocol       types.ProtocolEnum
	// targets is the family in which nodes are reached, and group the target group's name.
	targets types.TargetGroupIpAddressTypeEnum
	group   string
}

// needsSourceNAT reports whether the balancer carries UDP to IPv6 targets.
func (l layout) needsSourceNAT() bool {
	return l.ipType == types.IpAddressTypeDualstack &&
		slices.ContainsFunc(l.listeners, func(listener listener) bool { return listener.protocol != types.ProtocolEnumTcp })
}

// layouts turns the goal into balancers, or says why it cannot, before anything is written.
func (c Config) layouts(goal cloud.Goal) ([]layout, error) {
	if goal.Empty() {
		return nil, nil
	}
	if len(goal.Request.Addresses) > 0 {
		return nil, fmt.Errorf("address %s cannot be asked for: a Network Load Balancer has one in each zone. Ask for none, and use its hostname", goal.Request.Addresses[0])
	}
	scheme, subnets, field := types.LoadBalancerSchemeEnumInternetFacing, c.Subnets, "subnets"
	if goal.Request.Internal {
		scheme, subnets, field = types.LoadBalancerSchemeEnumInternal, c.InternalSubnets, "internalSubnets"
	}
	if len(subnets) == 0 {
		return nil, fmt.Errorf("there is no subnet for an %s load balancer. Set %s in the cloud config, or change the internal annotation", scheme, field)
	}
	parts := map[int][]capabilities.Part{}
	for _, part := range goal.Plan.Parts {
		parts[part.Index] = append(parts[part.Index], part)
	}
	var layouts []layout
	for _, index := range slices.Sorted(maps.Keys(parts)) {
		l := layout{
			index: index, name: goal.Owner.Name("nlb", string(scheme), strconv.Itoa(index)),
			scheme: scheme, subnets: subnets, parts: parts[index], ipType: types.IpAddressTypeIpv4,
		}
		if l.has(capabilities.IPv6) {
			l.ipType = types.IpAddressTypeDualstack
		}
		if err := errors.Join(l.addListeners(goal), l.addInstances(goal)); err != nil {
			return nil, err
		}
		layouts = append(layouts, l)
	}
	return layouts, nil
}

func (l layout) has(family capabilities.Family) bool {
	return slices.ContainsFunc(l.parts, func(part capabilities.Part) bool { return part.Family == family })
}

func (l *layout) addListeners(goal cloud.Goal) error {
	byPort := map[uint16]listener{}
	for _, part := range l.parts {
		for _, port := range goal.Ports(part) {
			next := listener{port: port.Number, nodePort: port.NodePort, protocol: types.ProtocolEnum(port.Protocol)}
			if twin, found := byPort[port.Number]; found && twin.protocol != next.protocol {
				if twin.nodePort != next.nodePort {
					return fmt.Errorf("port %d has node ports %d and %d, but a TCP_UDP listener has only one. Give its TCP and UDP entries the same nodePort",
						port.Number, twin.nodePort, next.nodePort)
				}
				next.protocol = types.ProtocolEnumTcpUdp
			}
			byPort[port.Number] = next
		}
	}
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		next := byPort[port]
		next.targets = types.TargetGroupIpAddressTypeEnumIpv4
		if l.has(capabilities.IPv6) && (next.protocol != types.ProtocolEnumTcp || !l.has(capabilities.IPv4)) {
			next.targets = types.TargetGroupIpAddressTypeEnumIpv6
		}
		next.group = goal.Owner.Name("tg", l.name, fmt.Sprint(next.port, next.nodePort), string(next.protocol), string(next.targets))
		l.listeners = append(l.listeners, next)
	}
	return nil
}

var providerID = regexp.MustCompile(`^aws://.*/(i-[0-9a-f]+)$`)

func (l *layout) addInstances(goal cloud.Goal) error {
	type instance struct{ zone, id string }
	all, err := cloud.Backends(goal.Nodes, "a providerID such as aws:///zone/i-0123abcd", func(node providers.Node) (instance, bool) {
		match := providerID.FindStringSubmatch(node.ProviderID)
		if match == nil {
			return instance{}, false
		}
		return instance{node.Zone, match[1]}, true
	})
	zones := map[string][]string{}
	for _, instance := range all {
		zones[instance.zone] = append(zones[instance.zone], instance.id)
	}
	for _, ids := range zones {
		limit := min(maxTargetsPerZone, maxTargetsPerBalancer/len(zones)) / max(len(l.listeners), 1)
		l.instances = append(l.instances, cloud.Subset(goal, ids, max(limit, 1), func(id string) string { return id })...)
	}
	return err
}
