package openstack

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// pass is one Ensure or Delete.
type pass struct {
	*driver
	goal  cloud.Goal
	nodes map[capabilities.Family][]netip.Addr
	// spareBalancers and spareIPs are the Service's, and no part has claimed them. What is left of them goes.
	spareBalancers []loadbalancers.LoadBalancer
	spareIPs       []floatingips.FloatingIP
}

func (p *pass) converge(ctx context.Context) (addresses []providers.Address, err error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	if err := p.discover(ctx); err != nil {
		return nil, err
	}
	closeNodePorts, err := p.openNodePorts(ctx)
	if err != nil {
		return nil, err
	}
	for _, family := range p.goal.Families() {
		for _, part := range p.goal.Parts(family) {
			ip, err := p.syncPart(ctx, part)
			if err != nil {
				return nil, err
			}
			addresses = append(addresses, p.goal.Address(part, ip))
		}
	}
	err = cloud.Steps(
		func() error { return p.releaseIPs(ctx) },
		func() error {
			return cloud.Each(p.spareBalancers, func(lb loadbalancers.LoadBalancer) error { return (&balancer{pass: p, LoadBalancer: lb}).remove(ctx) })
		},
		closeNodePorts)
	if err != nil {
		return nil, err
	}
	return addresses, nil
}

func (c Config) subnet(family capabilities.Family) (id, field string) {
	if family == capabilities.IPv6 {
		return c.IPv6Subnet, "ipv6Subnet"
	}
	return c.Subnet, "subnet"
}

func (p *pass) check() (err error) {
	p.nodes = map[capabilities.Family][]netip.Addr{}
	for _, family := range p.goal.Families() {
		if id, field := p.subnet(family); id == "" {
			return fmt.Errorf("there is no subnet for an %s load balancer. Set %s in the cloud config, or take %[1]s out of the Service's ipFamilies", family, field)
		}
		if p.nodes[family], err = p.goal.NodeAddresses(family); err != nil {
			return err
		}
	}
	span, found := cloud.Find(p.goal.Asked(), func(span ports.Span) bool { return span.Protocol != ports.TCP })
	if found && p.Provider == ovn && p.goal.Request.Local {
		return fmt.Errorf("OVN cannot tell which nodes have a pod for %s, since it cannot probe the healthCheckNodePort. Set externalTrafficPolicy to Cluster", span)
	}
	return nil
}

func (p *pass) tags() []string {
	return []string{cloud.ClusterTag + "=" + p.ClusterName, cloud.ServiceTag + "=" + p.goal.Service.String()}
}

func (p *pass) discover(ctx context.Context) error {
	// An API that does not know a filter ignores it, so each is applied again here.
	tags := p.tags()
	balancers, err := list(ctx, "load balancers", loadbalancers.List(p.octavia, loadbalancers.ListOpts{Tags: tags}), loadbalancers.ExtractLoadBalancers)
	if err != nil {
		return err
	}
	p.spareBalancers = cloud.Filter(balancers, func(lb loadbalancers.LoadBalancer) bool {
		return slices.Contains(lb.Tags, tags[0]) && slices.Contains(lb.Tags, tags[1]) && lb.ProvisioningStatus != deleted
	})
	mark := p.goal.Owner.Mark()
	p.spareIPs, err = p.listIPs(ctx, floatingips.ListOpts{Description: mark}, func(ip floatingips.FloatingIP) bool { return ip.Description == mark })
	if p.FloatingNetwork == "" {
		return cloud.Gone(err) // A cloud of provider networks may have no floating IPs at all.
	}
	return err
}

func (p *pass) floats(part capabilities.Part) bool {
	return p.FloatingNetwork != "" && part.Family == capabilities.IPv4 && !p.goal.Request.Internal
}

func (p *pass) syncPart(ctx context.Context, part capabilities.Part) (netip.Addr, error) {
	b, err := p.claimBalancer(ctx, part)
	if err != nil {
		return netip.Addr{}, err
	}
	vip := cloud.ParseAddr(b.VipAddress)
	// A Service that turns internal must not serve its new ports in public first.
	if p.goal.Request.Internal && part.Family == capabilities.IPv4 {
		if err := b.detachIPs(ctx); err != nil {
			return vip, err
		}
	}
	if err := b.syncListeners(ctx); err != nil || !p.floats(part) {
		return vip, err
	}
	return b.attachIP(ctx)
}

// claimBalancer finds or makes a part's balancer. Its address cannot be changed, so asking for another takes a new one.
func (p *pass) claimBalancer(ctx context.Context, part capabilities.Part) (*balancer, error) {
	var vip netip.Addr
	if !p.floats(part) {
		vip = p.goal.RequestedFor(part)
	}
	// Octavia's names need not be unique, so this one can say what it is.
	name := p.goal.Owner.Prefix() + strings.ToLower(string(part.Family)) + "-" + strconv.Itoa(part.Index)
	b := &balancer{pass: p, part: part}
	i := slices.IndexFunc(p.spareBalancers, func(lb loadbalancers.LoadBalancer) bool {
		address := cloud.ParseAddr(lb.VipAddress)
		// One that an operator renamed is still the Service's, and has its address.
		renamed := !strings.HasPrefix(lb.Name, p.goal.Owner.Prefix()) && cloud.FamilyOf(address) == part.Family
		return (lb.Name == name || renamed) && (!vip.IsValid() || address == vip) && lb.ProvisioningStatus != pendingDelete
	})
	if i >= 0 {
		b.LoadBalancer = p.spareBalancers[i]
		p.spareBalancers = slices.Delete(p.spareBalancers, i, i+1)
		return b, b.resume(ctx, name)
	}
	subnet, _ := p.subnet(part.Family)
	options := loadbalancers.CreateOpts{Name: name, Description: p.goal.Owner.Mark(), Tags: p.tags(), Provider: p.Provider, VipSubnetID: subnet}
	if vip.IsValid() {
		options.VipAddress = vip.String()
	}
	created, err := extract("create a load balancer", loadbalancers.Create(ctx, p.octavia, options))
	if err != nil {
		if vip.IsValid() {
			err = cloud.Advise(err, "Ask for a free address of subnet "+subnet)
		}
		return nil, err
	}
	b.LoadBalancer = *created
	return b, b.resume(ctx, name)
}
