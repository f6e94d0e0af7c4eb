package gcp

import (
	"context"
	"maps"
	"path"
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// pass is one Ensure or Delete.
type pass struct {
	Config
	api  *compute.Service
	goal cloud.Goal
	// have is what the Service had at the start, and surplus what it should lose.
	have, surplus inventory
	instances     map[string][]string // by zone
	fronts        []front
}

type inventory struct {
	addresses []*compute.Address
	checks    []*compute.HealthCheck
	groups    []*compute.NetworkEndpointGroup
	backends  []*compute.BackendService
	firewalls []*compute.Firewall
	rules     []*compute.ForwardingRule
}

func (p *pass) converge(ctx context.Context) ([]providers.Address, error) {
	// The firewall comes before the rules and goes after them, so that a widened rule is never unguarded.
	steps := []func(context.Context) error{
		p.checkParts, p.pickInstances, p.discover,
		p.syncAddresses, p.syncHealthCheck, p.syncGroups, p.syncBackendService, p.syncFirewalls, p.syncRules,
		p.prune,
	}
	if err := cloud.Each(steps, func(step func(context.Context) error) error { return step(ctx) }); err != nil {
		return nil, err
	}
	return cloud.Map(p.fronts, func(f front) providers.Address { return providers.Address{IP: f.prefix.Addr()} }), nil
}

func (p *pass) scheme() string {
	if p.goal.Request.Internal {
		return "INTERNAL"
	}
	return "EXTERNAL"
}

// discover lists by name, which the API can filter on, and believes the description.
func (p *pass) discover(ctx context.Context) error {
	filter, mark := "name eq "+p.goal.Owner.Prefix()+".*", p.goal.Owner.Mark()
	return cloud.Steps(func() (err error) {
		p.have.addresses, err = list(ctx, "addresses", p.api.Addresses.List(p.Project, p.Region).Filter(filter),
			func(page *compute.AddressList) ([]*compute.Address, string) {
				return cloud.Filter(page.Items, func(item *compute.Address) bool { return item.Description == mark }), page.NextPageToken
			})
		return err
	}, func() (err error) {
		p.have.checks, err = list(ctx, "health checks", p.api.RegionHealthChecks.List(p.Project, p.Region).Filter(filter),
			func(page *compute.HealthCheckList) ([]*compute.HealthCheck, string) {
				return cloud.Filter(page.Items, func(item *compute.HealthCheck) bool { return item.Description == mark }), page.NextPageToken
			})
		return err
	}, func() (err error) {
		p.have.groups, err = list(ctx, "network endpoint groups", p.api.NetworkEndpointGroups.AggregatedList(p.Project).Filter(filter),
			func(page *compute.NetworkEndpointGroupAggregatedList) (groups []*compute.NetworkEndpointGroup, next string) {
				for _, scope := range slices.Sorted(maps.Keys(page.Items)) {
					groups = append(groups, page.Items[scope].NetworkEndpointGroups...)
				}
				return cloud.Filter(groups, func(item *compute.NetworkEndpointGroup) bool {
					return item.Description == mark && p.inRegion(path.Base(item.Zone))
				}), page.NextPageToken
			})
		return err
	}, func() (err error) {
		p.have.backends, err = list(ctx, "backend services", p.api.RegionBackendServices.List(p.Project, p.Region).Filter(filter),
			func(page *compute.BackendServiceList) ([]*compute.BackendService, string) {
				return cloud.Filter(page.Items, func(item *compute.BackendService) bool { return item.Description == mark }), page.NextPageToken
			})
		return err
	}, func() (err error) {
		p.have.firewalls, err = list(ctx, "firewall rules", p.api.Firewalls.List(p.NetworkProject).Filter(filter),
			func(page *compute.FirewallList) ([]*compute.Firewall, string) {
				return cloud.Filter(page.Items, func(item *compute.Firewall) bool { return item.Description == mark }), page.NextPageToken
			})
		return err
	}, func() (err error) {
		p.have.rules, err = list(ctx, "forwarding rules", p.api.ForwardingRules.List(p.Project, p.Region).Filter(filter),
			func(page *compute.ForwardingRuleList) ([]*compute.ForwardingRule, string) {
				return cloud.Filter(page.Items, func(item *compute.ForwardingRule) bool { return item.Description == mark }), page.NextPageToken
			})
		return err
	})
}

func (p *pass) prune(ctx context.Context) error {
	return cloud.Steps(func() error {
		return p.removeRules(ctx, p.surplus.rules)
	}, func() error {
		return cloud.Each(p.surplus.firewalls, func(item *compute.Firewall) error {
			return remove(ctx, p, "firewall rule "+item.Name, p.api.Firewalls.Delete(p.NetworkProject, item.Name))
		})
	}, func() error {
		return cloud.Each(p.surplus.addresses, func(item *compute.Address) error {
			return remove(ctx, p, "address "+item.Name, p.api.Addresses.Delete(p.Project, p.Region, item.Name))
		})
	}, func() error {
		return cloud.Each(p.surplus.backends, func(item *compute.BackendService) error {
			return remove(ctx, p, "backend service "+item.Name, p.api.RegionBackendServices.Delete(p.Project, p.Region, item.Name))
		})
	}, func() error {
		return cloud.Each(p.surplus.checks, func(item *compute.HealthCheck) error {
			return remove(ctx, p, "health check "+item.Name, p.api.RegionHealthChecks.Delete(p.Project, p.Region, item.Name))
		})
	}, func() error {
		return cloud.Each(p.surplus.groups, func(item *compute.NetworkEndpointGroup) error {
			return remove(ctx, p, "network endpoint group "+item.Name, p.api.NetworkEndpointGroups.Delete(p.Project, path.Base(item.Zone), item.Name))
		})
	})
}
