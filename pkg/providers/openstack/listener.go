package openstack

import (
	"context"
	"net/netip"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// nobody stands for no sources at all, since an empty list means everyone.
var nobody = map[capabilities.Family]string{capabilities.IPv4: "0.0.0.0/32", capabilities.IPv6: "::/128"}

// allowedCIDRs is empty with OVN, which has none, but keeps the client's address for the nodes' security group to judge.
func (b *balancer) allowedCIDRs() []string {
	if b.Config.Provider == ovn || len(b.goal.Request.SourceRanges) == 0 {
		return []string{}
	}
	if sources := b.goal.Sources(b.part.Family); len(sources) > 0 {
		return sources
	}
	return []string{nobody[b.part.Family]}
}

func listenerKey(listener listeners.Listener) string {
	return cloud.Single(ports.Protocol(listener.Protocol), uint16(listener.ProtocolPort)).String()
}

func (b *balancer) children(ctx context.Context) ([]listeners.Listener, []pools.Pool, error) {
	allListeners, err := list(ctx, "listeners", listeners.List(b.octavia, listeners.ListOpts{LoadbalancerID: b.ID}), listeners.ExtractListeners)
	if err != nil {
		return nil, nil, err
	}
	allPools, err := list(ctx, "pools", pools.List(b.octavia, pools.ListOpts{LoadbalancerID: b.ID}), pools.ExtractPools)
	// What is left here may be deleted, so the filter is not taken on trust.
	return cloud.Filter(allListeners, func(listener listeners.Listener) bool {
			return slices.Contains(listener.Loadbalancers, listeners.LoadBalancerID{ID: b.ID})
		}), cloud.Filter(allPools, func(pool pools.Pool) bool {
			return slices.Contains(pool.Loadbalancers, pools.LoadBalancerID{ID: b.ID})
		}), err
}

func (b *balancer) syncListeners(ctx context.Context) error {
	haveListeners, havePools, err := b.children(ctx)
	if err != nil {
		return err
	}
	want, have := cloud.Index(b.goal.Ports(b.part), cloud.Port.String), cloud.Index(haveListeners, listenerKey)
	byName := cloud.Index(havePools, func(pool pools.Pool) string { return pool.Name })
	return cloud.Steps(func() error {
		// The surplus goes first, to free its quota.
		return cloud.Each(cloud.Except(have, want), func(listener listeners.Listener) error {
			return b.deleted(ctx, "listener "+listenerKey(listener), listeners.Delete(ctx, b.octavia, listener.ID).Err)
		})
	}, func() error {
		return cloud.Each(havePools, func(pool pools.Pool) error {
			if _, wanted := want[pool.Name]; wanted && byName[pool.Name].ID == pool.ID {
				return nil
			}
			return b.deleted(ctx, "pool "+pool.Name, pools.Delete(ctx, b.octavia, pool.ID).Err)
		})
	}, func() error {
		_, err := cloud.Sync(want, have,
			func(port cloud.Port) error { return b.createListener(ctx, port, byName[port.String()]) },
			func(port cloud.Port, listener listeners.Listener) error {
				return b.updateListener(ctx, port, listener, byName[port.String()])
			})
		return err
	})
}

func (b *balancer) createListener(ctx context.Context, port cloud.Port, pool pools.Pool) error {
	poolID, err := b.syncPool(ctx, port, pool)
	if err != nil {
		return err
	}
	_, err = extract("create listener "+port.String(), listeners.Create(ctx, b.octavia, listeners.CreateOpts{
		LoadbalancerID: b.ID, Name: port.String(), Protocol: listeners.Protocol(port.Protocol), ProtocolPort: int(port.Number),
		DefaultPoolID: poolID, AllowedCIDRs: b.allowedCIDRs(),
	}))
	return b.applied(ctx, err)
}

func (b *balancer) updateListener(ctx context.Context, port cloud.Port, have listeners.Listener, pool pools.Pool) error {
	poolID, err := b.syncPool(ctx, port, pool)
	if err != nil {
		return err
	}
	options := listeners.UpdateOpts{DefaultPoolID: &poolID, AdminStateUp: new(true)}
	if cidrs := b.allowedCIDRs(); !cloud.SameSet(cidrs, cloud.Map(have.AllowedCIDRs, canonical)) {
		options.AllowedCIDRs = &cidrs
	} else if have.DefaultPoolID == poolID && have.AdminStateUp && have.ProvisioningStatus != broken {
		return nil
	}
	return b.updated(ctx, "listener "+port.String(), listeners.Update(ctx, b.octavia, have.ID, options).Err)
}

// canonical spells a prefix as Go does.
func canonical(cidr string) string {
	if prefix, err := netip.ParsePrefix(cidr); err == nil {
		return prefix.String()
	}
	return cidr
}
