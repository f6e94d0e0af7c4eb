package azure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	network "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// Lower numbers are left to the operator, whose rules there come first.
const (
	firstPriority = 500
	lastPriority  = 4096
)

// securityRules guard one frontend, in this order. The last closes what the
// default rules would open to the whole virtual network. Probes need none: they
// go to the node's own address, and a default rule admits them.
func (p *pass) securityRules(f *front) (rules []*network.SecurityRule) {
	add := func(suffix string, access network.SecurityRuleAccess, protocol network.SecurityRuleProtocol, sources, ranges []string) {
		properties := &network.SecurityRulePropertiesFormat{
			Description: new(p.goal.Service.String()), Direction: new(network.SecurityRuleDirectionInbound), Access: &access, Protocol: &protocol,
			SourcePortRange: new("*"), DestinationAddressPrefix: new(f.ip.String()),
		}
		properties.SourceAddressPrefix, properties.SourceAddressPrefixes = oneOrMany(sources)
		properties.DestinationPortRange, properties.DestinationPortRanges = oneOrMany(ranges)
		rules = append(rules, &network.SecurityRule{Name: new(f.name + "-" + suffix), Properties: properties})
	}
	const allow, deny = network.SecurityRuleAccessAllow, network.SecurityRuleAccessDeny
	const tcp, udp, anyProtocol = network.SecurityRuleProtocolTCP, network.SecurityRuleProtocolUDP, network.SecurityRuleProtocolAsterisk
	star, sources, asked := []string{"*"}, p.goal.Sources(f.part.Family), p.goal.Asked()
	if slices.Contains(sources, cloud.Everyone(f.part.Family)) {
		sources = star
	} else if len(sources) == 0 {
		asked = nil
	}
	if slices.ContainsFunc(asked, cloud.IsAll) {
		add("all", allow, anyProtocol, sources, star)
	}
	if ranges := cloud.RangesOf(asked, ports.TCP); len(ranges) > 0 {
		add("tcp", allow, tcp, sources, ranges)
	}
	if ranges := cloud.RangesOf(asked, ports.UDP); len(ranges) > 0 {
		add("udp", allow, udp, sources, ranges)
	}
	if ranges := cloud.RangesOf(asked, ports.SCTP); len(ranges) > 0 {
		// SCTP can only be said as "any protocol", so the other two are shut first.
		add("not-tcp", deny, tcp, star, star)
		add("not-udp", deny, udp, star, star)
		add("sctp", allow, anyProtocol, sources, ranges)
	}
	add("rest", deny, anyProtocol, star, star)
	return rules
}

// oneOrMany fills one of a pair of fields. Only the first takes "*".
func oneOrMany(values []string) (*string, []*string) {
	if len(values) == 1 {
		return &values[0], nil
	}
	return nil, cloud.Map(values, func(value string) *string { return &value })
}

// effect is what a rule matches and does, in whichever fields it says so.
func effect(rule *network.SecurityRule) string {
	either := func(one *string, many []*string) []string {
		values := cloud.Filter(cloud.Map(append([]*string{one}, many...), cloud.Value), func(value string) bool { return value != "" })
		slices.Sort(values)
		return values
	}
	r := cloud.Value(rule.Properties)
	return strings.ToLower(fmt.Sprintln(ruleName(rule), cloud.Value(r.Direction), cloud.Value(r.Access), cloud.Value(r.Protocol),
		either(r.SourceAddressPrefix, r.SourceAddressPrefixes), either(r.SourcePortRange, r.SourcePortRanges),
		either(r.DestinationAddressPrefix, r.DestinationAddressPrefixes), either(r.DestinationPortRange, r.DestinationPortRanges)))
}

func ruleName(rule *network.SecurityRule) string { return cloud.Value(rule.Name) }
func priorityOf(rule *network.SecurityRule) int32 {
	return cloud.Value(cloud.Value(rule.Properties).Priority)
}

func (f *front) guardedBy(rule *network.SecurityRule) bool {
	return strings.HasPrefix(ruleName(rule), f.name+"-")
}

// guard sets the rules of the frontends that stay.
func (p *pass) guard(ctx context.Context) error {
	if p.goal.Empty() {
		return nil
	}
	return p.editSecurityGroup(ctx, func(group *network.SecurityGroupPropertiesFormat) (changed bool, err error) {
		for _, f := range p.fronts {
			want, have := p.securityRules(f), cloud.Filter(group.SecurityRules, f.guardedBy)
			slices.SortFunc(have, func(a, b *network.SecurityRule) int { return cmp.Compare(priorityOf(a), priorityOf(b)) })
			if slices.Equal(cloud.Map(want, effect), cloud.Map(have, effect)) {
				continue
			}
			others := slices.DeleteFunc(group.SecurityRules, f.guardedBy)
			if !prioritize(want, others) {
				return false, fmt.Errorf("security group %s has no priorities left from %d to %d. Remove rules from it", p.SecurityGroup, firstPriority, lastPriority)
			}
			group.SecurityRules, changed = append(others, want...), true
		}
		return changed || failed(group.ProvisioningState), nil
	})
}

// unguard takes out the rules of frontends that are gone.
func (p *pass) unguard(ctx context.Context) error {
	return cloud.Gone(p.editSecurityGroup(ctx, func(group *network.SecurityGroupPropertiesFormat) (bool, error) {
		before := len(group.SecurityRules)
		group.SecurityRules = slices.DeleteFunc(group.SecurityRules, func(rule *network.SecurityRule) bool {
			return p.owns(ruleName(rule)) && !slices.ContainsFunc(p.fronts, func(f *front) bool { return f.guardedBy(rule) })
		})
		return len(group.SecurityRules) < before, nil
	}))
}

// prioritize gives the rules the lowest free priorities, in order.
func prioritize(rules, others []*network.SecurityRule) bool {
	taken := map[int32]bool{}
	for _, other := range others {
		taken[priorityOf(other)] = true
	}
	next := int32(firstPriority)
	for _, rule := range rules {
		for taken[next] {
			next++
		}
		rule.Properties.Priority, taken[next] = new(next), true
	}
	return next <= lastPriority
}

// editSecurityGroup writes the group if change alters it. Only then does it wait its turn.
func (p *pass) editSecurityGroup(ctx context.Context, change func(*network.SecurityGroupPropertiesFormat) (bool, error)) error {
	var group network.SecurityGroup
	read := func() (changed bool, err error) {
		err = settled(ctx, "security group "+p.SecurityGroup, func() (*network.ProvisioningState, error) {
			response, err := p.securityGroups.Get(ctx, p.SecurityGroupResourceGroup, p.SecurityGroup, nil)
			group = response.SecurityGroup
			return cloud.Value(group.Properties).ProvisioningState, err
		})
		if err != nil {
			return false, err
		}
		group.Properties = cmp.Or(group.Properties, &network.SecurityGroupPropertiesFormat{})
		return change(group.Properties)
	}
	if changed, err := read(); !changed {
		return err
	}
	return p.firewall.edit(ctx, func() error {
		if changed, err := read(); !changed {
			return err
		}
		poller, err := p.securityGroups.BeginCreateOrUpdate(unchanged(ctx, group.Etag), p.SecurityGroupResourceGroup, p.SecurityGroup, group, nil)
		_, err = await(ctx, "update security group "+p.SecurityGroup, poller, err)
		return err
	})
}
