package azure

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	network "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// balancer is one of the two shared balancers, as one pass sees it.
type balancer struct {
	*pass
	name string
	turn turn
	// inUse is false for a balancer that should have nothing of the Service.
	inUse bool
	// known is the balancer as this pass last read it.
	known *network.LoadBalancer
}

// read gives the balancer, or a new one, which has no ETag.
func (b *balancer) read(ctx context.Context) (*network.LoadBalancer, error) {
	var lb *network.LoadBalancer
	err := settled(ctx, "load balancer "+b.name, func() (*network.ProvisioningState, error) {
		response, err := b.balancers.Get(ctx, b.ResourceGroup, b.name, nil)
		lb = &response.LoadBalancer
		return cloud.Value(lb.Properties).ProvisioningState, err
	})
	if cloud.Is(err, cloud.Missing) {
		lb, err = &network.LoadBalancer{
			Location: &b.Location, Tags: map[string]*string{cloud.ClusterTag: &b.ClusterName},
			SKU: &network.LoadBalancerSKU{Name: new(network.LoadBalancerSKUNameStandard)},
		}, nil
	}
	if err == nil && lb.Properties == nil {
		lb.Properties = &network.LoadBalancerPropertiesFormat{}
	}
	return lb, err
}

// edit writes the balancer if change alters it. Only then does it wait its turn.
func (b *balancer) edit(ctx context.Context, change func(*network.LoadBalancer) bool) (err error) {
	if b.known == nil {
		if b.known, err = b.read(ctx); err != nil {
			return err
		}
	}
	needsWrite := func() bool { return change(b.known) || b.inUse && failed(b.known.Properties.ProvisioningState) }
	if !needsWrite() {
		return nil
	}
	return b.turn.edit(ctx, func() (err error) {
		if b.known, err = b.read(ctx); err != nil || !needsWrite() {
			return err
		}
		if b.abandoned() {
			poller, err := b.balancers.BeginDelete(unchanged(ctx, b.known.Etag), b.ResourceGroup, b.name, nil)
			_, err = await(ctx, "delete load balancer "+b.name, poller, err)
			return cloud.Gone(err)
		}
		poller, err := b.balancers.BeginCreateOrUpdate(unchanged(ctx, b.known.Etag), b.ResourceGroup, b.name, *b.known, nil)
		response, err := await(ctx, "update load balancer "+b.name, poller, err)
		b.known = &response.LoadBalancer
		return err
	})
}

// abandoned reports whether the balancer is one that this cluster made, and nobody uses.
func (b *balancer) abandoned() bool {
	properties := b.known.Properties
	return cloud.Value(b.known.Tags[cloud.ClusterTag]) == b.ClusterName &&
		len(properties.FrontendIPConfigurations)+len(properties.BackendAddressPools)+len(properties.Probes) == 0
}

// prepare adds the frontends and the pools, and so learns the internal addresses. It opens no port.
func (b *balancer) prepare(ctx context.Context) error {
	if !b.inUse {
		return nil
	}
	err := b.edit(ctx, func(lb *network.LoadBalancer) bool {
		b.nameInternalFronts(lb)
		return b.mergeEnds(lb.Properties, func(string) bool { return false })
	})
	if err != nil {
		if b.goal.Request.Internal && len(b.goal.Request.Addresses) > 0 {
			return cloud.Advise(err, "Ask for a free address of subnet "+b.Subnet)
		}
		return err
	}
	for _, frontend := range b.known.Properties.FrontendIPConfigurations {
		if f, found := cloud.Find(b.fronts, func(f *front) bool { return f.name == frontendName(frontend) }); found && f.publicID == nil {
			f.ip = privateIP(frontend)
		}
	}
	if f, found := cloud.Find(b.fronts, func(f *front) bool { return !f.ip.IsValid() }); found {
		return &cloud.Error{Action: "use frontend " + f.name, Message: "it has no address yet", Cause: cloud.Busy}
	}
	return cloud.Each(b.goal.Families(), func(family capabilities.Family) error { return b.syncPool(ctx, family) })
}

// nameInternalFronts keeps a part on the frontend that it has, unless it asks for another address.
func (b *balancer) nameInternalFronts(lb *network.LoadBalancer) {
	if !b.goal.Request.Internal {
		return
	}
	for _, f := range b.fronts {
		requested := b.goal.RequestedFor(f.part)
		f.name = b.nameAfter(f, requested.String())
		existing, found := cloud.Find(lb.Properties.FrontendIPConfigurations, func(frontend *network.FrontendIPConfiguration) bool {
			return strings.HasPrefix(frontendName(frontend), f.stem) && (!requested.IsValid() || privateIP(frontend) == requested)
		})
		if found {
			f.name = frontendName(existing)
		}
	}
}

// finish sets the rules, and takes out all else that the Service has.
func (b *balancer) finish(ctx context.Context) error {
	return b.edit(ctx, func(lb *network.LoadBalancer) bool {
		var rules []*network.LoadBalancingRule
		var probes []*network.Probe
		if b.inUse {
			rules, probes = b.rules(), []*network.Probe{b.probe()}
		}
		ends := b.mergeEnds(lb.Properties, b.owns)
		probe := merge(&lb.Properties.Probes, probes, func(probe *network.Probe) string { return cloud.Value(probe.Name) }, b.owns, sameProbe)
		return merge(&lb.Properties.LoadBalancingRules, rules, func(rule *network.LoadBalancingRule) string { return cloud.Value(rule.Name) }, b.owns, sameRule) ||
			ends || probe
	})
}

// mergeEnds merges the frontends and the pools.
func (b *balancer) mergeEnds(lb *network.LoadBalancerPropertiesFormat, drop func(string) bool) bool {
	var frontends []*network.FrontendIPConfiguration
	var pools []*network.BackendAddressPool
	if b.inUse {
		frontends = cloud.Map(b.fronts, b.frontend)
		pools = cloud.Map(b.goal.Families(), func(family capabilities.Family) *network.BackendAddressPool {
			return &network.BackendAddressPool{Name: new(b.poolName(family))}
		})
	}
	changed := merge(&lb.FrontendIPConfigurations, frontends, frontendName, drop, func(want, have *network.FrontendIPConfiguration) bool {
		return sameID(cloud.Value(want.Properties.PublicIPAddress).ID, cloud.Value(cloud.Value(have.Properties).PublicIPAddress).ID) &&
			(!privateIP(want).IsValid() || privateIP(want) == privateIP(have))
	})
	return merge(&lb.BackendAddressPools, pools, poolName, drop, func(_, _ *network.BackendAddressPool) bool { return true }) || changed
}

func frontendName(frontend *network.FrontendIPConfiguration) string {
	return cloud.Value(frontend.Name)
}
func poolName(pool *network.BackendAddressPool) string { return cloud.Value(pool.Name) }

func privateIP(frontend *network.FrontendIPConfiguration) netip.Addr {
	return cloud.ParseAddr(cloud.Value(cloud.Value(frontend.Properties).PrivateIPAddress))
}

func (b *balancer) frontend(f *front) *network.FrontendIPConfiguration {
	properties := &network.FrontendIPConfigurationPropertiesFormat{}
	if f.publicID != nil {
		properties.PublicIPAddress = &network.PublicIPAddress{ID: f.publicID}
	} else {
		properties.Subnet = &network.Subnet{ID: new(b.id(b.NetworkResourceGroup, "virtualNetworks", b.VirtualNetwork, "subnets", b.Subnet))}
		properties.PrivateIPAllocationMethod = new(network.IPAllocationMethodDynamic)
		if requested := b.goal.RequestedFor(f.part); requested.IsValid() {
			properties.PrivateIPAllocationMethod, properties.PrivateIPAddress = new(network.IPAllocationMethodStatic), new(requested.String())
		}
	}
	return &network.FrontendIPConfiguration{Name: new(f.name), Properties: properties}
}

func (b *balancer) poolName(family capabilities.Family) string {
	return b.prefix + "nodes-" + strings.ToLower(string(family))
}

// syncPool sets a pool's members. Those given by address can be set only through the pool's own API.
func (b *balancer) syncPool(ctx context.Context, family capabilities.Family) error {
	name, want := b.poolName(family), cloud.Map(b.nodes[family], netip.Addr.String)
	inLine := func(pool *network.BackendAddressPool) bool {
		return pool != nil && cloud.SameSet(want, cloud.Map(cloud.Value(pool.Properties).LoadBalancerBackendAddresses, func(member *network.LoadBalancerBackendAddress) string {
			return cloud.ParseAddr(cloud.Value(cloud.Value(member.Properties).IPAddress)).String()
		}))
	}
	if pool, _ := cloud.Find(b.known.Properties.BackendAddressPools, func(pool *network.BackendAddressPool) bool { return poolName(pool) == name }); inLine(pool) {
		return nil
	}
	virtualNetwork := &network.SubResource{ID: new(b.id(b.NetworkResourceGroup, "virtualNetworks", b.VirtualNetwork))}
	members := []*network.LoadBalancerBackendAddress{}
	for _, ip := range b.nodes[family] {
		members = append(members, &network.LoadBalancerBackendAddress{
			Name:       new(strings.ReplaceAll(ip.StringExpanded(), ":", "-")),
			Properties: &network.LoadBalancerBackendAddressPropertiesFormat{IPAddress: new(ip.String()), VirtualNetwork: virtualNetwork},
		})
	}
	// The pool is the Service's alone, but writing it is an operation on the balancer.
	return b.turn.edit(ctx, func() error {
		pool := network.BackendAddressPool{Properties: &network.BackendAddressPoolPropertiesFormat{LoadBalancerBackendAddresses: members}}
		poller, err := b.pools.BeginCreateOrUpdate(ctx, b.ResourceGroup, b.name, name, pool, nil)
		_, err = await(ctx, fmt.Sprintf("put %d nodes in pool %s", len(members), name), poller, err)
		return err
	})
}
