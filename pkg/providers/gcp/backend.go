package gcp

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

const (
	// maxInstances is what an internal balancer takes, and plenty to spread an external one's load.
	maxInstances     = 250
	endpointsPerCall = 500
)

var providerID = regexp.MustCompile(`^gce://[^/]+/([^/]+)/([^/]+)$`)

func (p *pass) inRegion(zone string) bool { return strings.HasPrefix(zone, p.Region+"-") }

func (p *pass) pickInstances(context.Context) error {
	type instance struct{ zone, name string }
	all, err := cloud.Backends(p.goal.Nodes, "a providerID such as gce://project/"+p.Region+"-b/name", func(node providers.Node) (instance, bool) {
		match := providerID.FindStringSubmatch(node.ProviderID)
		if match == nil {
			return instance{}, false
		}
		return instance{match[1], match[2]}, p.inRegion(match[1])
	})
	if p.goal.Request.Internal && p.goal.Request.Local && len(all) > maxInstances {
		return fmt.Errorf("an internal load balancer takes %d nodes, and with externalTrafficPolicy Local it needs all %d. "+
			"Set it to Cluster, or label the nodes without pods node.kubernetes.io/exclude-from-external-load-balancers", maxInstances, len(all))
	}
	p.instances = map[string][]string{}
	for _, picked := range cloud.Subset(p.goal, all, maxInstances, func(i instance) string { return i.name }) {
		p.instances[picked.zone] = append(p.instances[picked.zone], picked.name)
	}
	return err
}

func (p *pass) syncHealthCheck(ctx context.Context) (err error) {
	want := map[string]*compute.HealthCheck{}
	if name := p.goal.Owner.Name("check"); !p.goal.Empty() {
		want[name] = &compute.HealthCheck{
			Name: name, Description: p.goal.Owner.Mark(), Type: "HTTP",
			CheckIntervalSec: 3, TimeoutSec: 2, HealthyThreshold: 1, UnhealthyThreshold: 2,
			HttpHealthCheck: &compute.HTTPHealthCheck{Port: int64(p.goal.HealthCheck.Port), RequestPath: p.goal.HealthCheck.Path},
		}
	}
	p.surplus.checks, err = cloud.Sync(want, cloud.Index(p.have.checks, func(check *compute.HealthCheck) string { return check.Name }),
		func(want *compute.HealthCheck) error {
			return write(ctx, p, "create health check "+want.Name, p.api.RegionHealthChecks.Insert(p.Project, p.Region, want))
		},
		func(want, have *compute.HealthCheck) error {
			if probe := have.HttpHealthCheck; probe != nil && probe.Port == want.HttpHealthCheck.Port && probe.RequestPath == want.HttpHealthCheck.RequestPath {
				return nil
			}
			return write(ctx, p, "update health check "+want.Name, p.api.RegionHealthChecks.Update(p.Project, p.Region, want.Name, want))
		})
	return err
}

func (p *pass) groupName() string { return p.goal.Owner.Name("nodes") }

// syncGroups keeps a network endpoint group in each zone that has nodes.
func (p *pass) syncGroups(ctx context.Context) (err error) {
	want := cloud.Index(slices.Collect(maps.Keys(p.instances)), func(zone string) string { return zone })
	roster := &cloud.Roster{Refused: func(err error) bool { return cloud.Is(err, cloud.Missing, cloud.Unknown) }}
	p.surplus.groups, err = cloud.Sync(want, cloud.Index(p.have.groups, func(group *compute.NetworkEndpointGroup) string { return path.Base(group.Zone) }),
		func(zone string) error {
			err := write(ctx, p, "create a network endpoint group in "+zone, p.api.NetworkEndpointGroups.Insert(p.Project, zone, &compute.NetworkEndpointGroup{
				Name: p.groupName(), Description: p.goal.Owner.Mark(),
				NetworkEndpointType: "GCE_VM_IP", Network: p.networkPath(), Subnetwork: p.subnetworkPath(),
			}))
			if err != nil {
				return err
			}
			return p.syncEndpoints(ctx, zone, nil, roster)
		},
		func(zone string, group *compute.NetworkEndpointGroup) error {
			call := p.api.NetworkEndpointGroups.ListNetworkEndpoints(p.Project, zone, group.Name, &compute.NetworkEndpointGroupsListEndpointsRequest{})
			have, err := list(ctx, "the endpoints in "+zone, call, func(page *compute.NetworkEndpointGroupsListNetworkEndpoints) ([]*compute.NetworkEndpoint, string) {
				return cloud.Map(page.Items, func(item *compute.NetworkEndpointWithHealthStatus) *compute.NetworkEndpoint {
					return item.NetworkEndpoint
				}), page.NextPageToken
			})
			if err != nil {
				return err
			}
			return p.syncEndpoints(ctx, zone, have, roster)
		})
	if err != nil {
		return err
	}
	return roster.Err()
}

func (p *pass) syncEndpoints(ctx context.Context, zone string, endpoints []*compute.NetworkEndpoint, roster *cloud.Roster) error {
	want := cloud.Index(p.instances[zone], func(name string) string { return name })
	have := cloud.Index(endpoints, func(endpoint *compute.NetworkEndpoint) string { return path.Base(endpoint.Instance) })
	for batch := range slices.Chunk(cloud.Except(have, want), endpointsPerCall) {
		request := &compute.NetworkEndpointGroupsDetachEndpointsRequest{NetworkEndpoints: batch}
		if err := write(ctx, p, "detach nodes in "+zone, p.api.NetworkEndpointGroups.DetachNetworkEndpoints(p.Project, zone, p.groupName(), request)); err != nil {
			return err
		}
	}
	missing := cloud.Except(want, have)
	roster.Serving += len(want) - len(missing)
	return roster.Add(missing, endpointsPerCall, func(names []string) error {
		request := &compute.NetworkEndpointGroupsAttachEndpointsRequest{
			NetworkEndpoints: cloud.Map(names, func(name string) *compute.NetworkEndpoint { return &compute.NetworkEndpoint{Instance: name} }),
		}
		return write(ctx, p, "attach nodes in "+zone, p.api.NetworkEndpointGroups.AttachNetworkEndpoints(p.Project, zone, p.groupName(), request))
	})
}

func (p *pass) backendServiceName() string { return p.goal.Owner.Name("be", p.scheme()) }

// backendService has no protocol of its own, so that a client's TCP and UDP meet one node.
func (p *pass) backendService() *compute.BackendService {
	service := &compute.BackendService{
		Name: p.backendServiceName(), Description: p.goal.Owner.Mark(),
		LoadBalancingScheme: p.scheme(), Protocol: "UNSPECIFIED", SessionAffinity: "NONE",
		HealthChecks: []string{p.regionalPath("healthChecks", p.goal.Owner.Name("check"))},
	}
	if p.goal.Sticky() {
		service.SessionAffinity = "CLIENT_IP"
	}
	if p.goal.Request.Internal {
		service.Network = p.networkPath()
	}
	for _, zone := range slices.Sorted(maps.Keys(p.instances)) {
		service.Backends = append(service.Backends, &compute.Backend{
			Group: "projects/" + p.Project + "/zones/" + zone + "/networkEndpointGroups/" + p.groupName(), BalancingMode: "CONNECTION",
		})
	}
	return service
}

func (p *pass) syncBackendService(ctx context.Context) (err error) {
	want := map[string]*compute.BackendService{}
	if !p.goal.Empty() {
		want[p.backendServiceName()] = p.backendService()
	}
	group := func(backend *compute.Backend) string { return relative(backend.Group) }
	p.surplus.backends, err = cloud.Sync(want, cloud.Index(p.have.backends, func(service *compute.BackendService) string { return service.Name }),
		func(want *compute.BackendService) error {
			return write(ctx, p, "create backend service "+want.Name, p.api.RegionBackendServices.Insert(p.Project, p.Region, want))
		},
		func(want, have *compute.BackendService) error {
			if have.SessionAffinity == want.SessionAffinity && cloud.SameSet(cloud.Map(have.HealthChecks, relative), want.HealthChecks) &&
				cloud.SameSet(cloud.Map(have.Backends, group), cloud.Map(want.Backends, group)) {
				return nil
			}
			// What was read goes back with its fingerprint, and with whatever else an operator has set, such as logging.
			have.SessionAffinity, have.HealthChecks, have.Backends = want.SessionAffinity, want.HealthChecks, want.Backends
			return write(ctx, p, "update backend service "+have.Name, p.api.RegionBackendServices.Update(p.Project, p.Region, have.Name, have))
		})
	return err
}
