package azure

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	network "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// pass is one Ensure or Delete.
type pass struct {
	*driver
	goal   cloud.Goal
	prefix string
	fronts []*front
	// nodes are the pools' members, by family.
	nodes map[capabilities.Family][]netip.Addr
	// staleAddresses are public addresses to release at the end.
	staleAddresses []*network.PublicIPAddress
}

// front is the frontend of one part.
type front struct {
	part capabilities.Part
	// stem starts its name, whichever address it has.
	stem string
	name string
	ip   netip.Addr
	// publicID is the ID of its public address, unless it is internal.
	publicID *string
}

func (p *pass) converge(ctx context.Context) ([]providers.Address, error) {
	if err := p.layOut(); err != nil {
		return nil, err
	}
	used := &balancer{pass: p, name: p.LoadBalancer, turn: p.public}
	unused := &balancer{pass: p, name: p.InternalLoadBalancer, turn: p.internal}
	if p.goal.Request.Internal {
		used, unused = unused, used
	}
	used.inUse = !p.goal.Empty()
	// An internal frontend has to exist for its address to be known, and the firewall
	// has to guard that address before HA ports open it, and for as long as they do.
	err := cloud.Steps(
		func() error { return p.syncAddresses(ctx) },
		func() error { return used.prepare(ctx) },
		func() error { return p.guard(ctx) },
		func() error { return unused.finish(ctx) }, // First, since the two balancers share the limit on rules.
		func() error { return used.finish(ctx) },
		func() error { return p.unguard(ctx) },
		func() error { return p.releaseAddresses(ctx) },
	)
	if err != nil {
		return nil, err
	}
	return cloud.Map(p.fronts, func(f *front) providers.Address { return p.goal.Address(f.part, f.ip) }), nil
}

func (p *pass) layOut() (err error) {
	p.nodes = map[capabilities.Family][]netip.Addr{}
	for _, family := range p.goal.Families() {
		if family == capabilities.IPv6 && p.goal.Request.Internal {
			return errors.New("an internal load balancer has no floating IP for IPv6. Make the Service IPv4, or public")
		}
		if p.nodes[family], err = p.goal.NodeAddresses(family); err != nil {
			return err
		}
		for _, part := range p.goal.Parts(family) {
			if slices.ContainsFunc(part.Listeners, cloud.IsAll) && !p.goal.Request.Internal {
				return errors.New("only an internal load balancer has HA ports. List the ports, or make the Service internal")
			}
			p.fronts = append(p.fronts, &front{part: part, stem: p.prefix + strings.ToLower(string(family)) + "-" + strconv.Itoa(part.Index) + "-"})
		}
	}
	return nil
}

// nameAfter names a frontend after its address, so that a new one can stand beside the old.
func (p *pass) nameAfter(f *front, address string) string {
	return p.goal.Owner.Name(strings.TrimSuffix(strings.TrimPrefix(f.stem, p.prefix), "-"), address)
}

func (p *pass) owns(name string) bool { return strings.HasPrefix(name, p.prefix) }
