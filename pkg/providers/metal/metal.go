// Package metal gives Services addresses and ports from pools.
package metal

import (
	"cmp"
	"context"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// Provider is the bare metal provider. It never blocks, and like its allocator it
// belongs to one goroutine. Its errors are of type *allocator.Error.
type Provider struct{ pools *allocator.Allocator }

var _ providers.Provider = (*Provider)(nil)

// New returns a Provider that draws on the allocator's pools.
func New(pools *allocator.Allocator) *Provider { return &Provider{pools} }

// Profile is "metal".
func (*Provider) Profile(bool) string { return "metal" }

// Ensure gives the Service what it had, or else what it now asks for.
func (p *Provider) Ensure(_ context.Context, balancer providers.Balancer) (providers.Result, error) {
	claim := claimOf(balancer)
	grant, err := p.pools.Assign(claim)
	if err != nil {
		return providers.Result{}, err
	}
	result := providers.Result{NodePool: grant.NodePool, Warning: grant.Warning}
	for _, address := range grant.Addresses {
		result.Addresses = append(result.Addresses, providers.Address{IP: address.Addr, Pool: address.Pool, Ordinal: address.Ordinal})
	}
	if grant.Shortfall != nil {
		result.Shortfall = grant.Shortfall
	}
	if len(claim.Auto) > 0 {
		result.AutoPorts = make(map[uint16]uint16, len(claim.Auto))
		for _, block := range claim.Auto {
			result.AutoPorts[block.First] = grant.AutoPorts[block.Key] + (block.First - block.Key)
		}
	}
	return result, nil
}

// Exchange lets Services that Ensure refused trade addresses. It returns the indexes of those
// that have moved, for which Ensure now succeeds.
func (p *Provider) Exchange(refused []providers.Balancer) []int {
	claims := make([]allocator.Claim, len(refused))
	for i, balancer := range refused {
		claims[i] = claimOf(balancer)
	}
	return p.pools.Exchange(claims)
}

// Adopt records a Result that was given earlier. Adopt every one before the first Ensure.
// Addresses that are all among the balancer's Inherited ones stay, whoever else has them.
func (p *Provider) Adopt(balancer providers.Balancer, result providers.Result) error {
	claim := claimOf(balancer)
	grant := allocator.Grant{NodePool: result.NodePool, AutoPorts: map[uint16]uint16{}}
	grant.InService = true
	for _, address := range result.Addresses {
		grant.Addresses = append(grant.Addresses, allocator.Address{Addr: address.IP, Pool: address.Pool, Ordinal: address.Ordinal})
		grant.InService = grant.InService &&
			slices.ContainsFunc(balancer.Inherited, func(inherited providers.Address) bool { return inherited.IP == address.IP })
	}
	for _, block := range claim.Auto {
		if block.First == block.Key {
			grant.AutoPorts[block.Key] = result.AutoPorts[block.Key]
		}
	}
	return p.pools.Adopt(claim, grant)
}

// Delete frees what the Service holds.
func (p *Provider) Delete(_ context.Context, service providers.ServiceName) error {
	p.pools.Release(service.String())
	return nil
}

func claimOf(balancer providers.Balancer) allocator.Claim {
	request, placement := balancer.Request, balancer.Placement
	claim := allocator.Claim{
		Owner: balancer.Service.String(), Namespace: balancer.Service.Namespace,
		NamespaceLabels: placement.NamespaceLabels, Labels: placement.Labels,
		Local: request.Local, Selector: placement.Selector, OptionalFamilies: request.OptionalFamilies,
		Pool: placement.Pool, Addresses: request.Addresses, SharingKey: placement.SharingKey,
		Auto: blocksOf(request.Listeners), Egress: request.Egress, Pods: request.Pods,
	}
	for _, family := range balancer.Plan.Families {
		claim.Families = append(claim.Families, allocator.Family(family))
	}
	var fixed []ports.Span
	for _, listener := range request.Listeners {
		if !listener.Auto {
			fixed = append(fixed, listener.Span)
		}
	}
	claim.Ports = ports.NewSet(fixed...)
	return claim
}

// blocksOf gives auto listeners whose numbers overlap one pick, whatever their
// protocols, so that a port is the same outside on TCP and on UDP.
func blocksOf(listeners []capabilities.Listener) []allocator.Block {
	var blocks []allocator.Block
	for _, listener := range listeners {
		if listener.Auto {
			blocks = append(blocks, allocator.Block{Span: listener.Span})
		}
	}
	slices.SortStableFunc(blocks, func(a, b allocator.Block) int { return cmp.Compare(a.First, b.First) })
	var run ports.Range
	for i := range blocks {
		if blocks[i].First > run.Last {
			run.First = blocks[i].First
		}
		run.Last = max(run.Last, blocks[i].Last)
		blocks[i].Key = run.First
	}
	return blocks
}
