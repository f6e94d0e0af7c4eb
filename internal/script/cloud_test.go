package script

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// cloudTime is how long a call to the cloud takes.
const cloudTime = 200 * time.Millisecond

// cloudProfiles has each cloud's public and internal profile.
var cloudProfiles = map[string][2]string{
	"gcp": {"gcp-external", "gcp-internal"}, "aws": {"aws-nlb", "aws-nlb"}, "azure": {"azure-public", "azure-internal"},
}

// cloud is a provider that builds just what it is asked for. Each front end has one address of each family.
type cloud struct {
	c         *cluster
	profiles  [2]string
	down      bool
	frontEnds map[key]*frontEnd
	built     int
}

type frontEnd struct {
	providers.Balancer
	number    int
	addresses []netip.Addr
}

var errCloudDown = errors.New("the cloud answers 503 Service Unavailable")

func (p *cloud) Profile(internal bool) string {
	if internal {
		return p.profiles[1]
	}
	return p.profiles[0]
}

func (p *cloud) Ensure(_ context.Context, b providers.Balancer) (result providers.Result, err error) {
	if p.down {
		return result, errCloudDown
	}
	f := p.frontEnds[key(b.Service)]
	if f == nil || f.Request.Internal != b.Request.Internal {
		p.built++
		f = &frontEnd{number: p.built}
		p.frontEnds[key(b.Service)] = f
	}
	f.Balancer, f.addresses = b, nil
	for _, family := range b.Request.Families {
		format := "203.0.113.%d"
		if family == capabilities.IPv6 {
			format = "2001:db8:3::%d"
		} else if b.Request.Internal {
			format = "10.128.0.%d"
		}
		ip := netip.MustParseAddr(fmt.Sprintf(format, f.number))
		f.addresses, result.Addresses = append(f.addresses, ip), append(result.Addresses, providers.Address{IP: ip})
	}
	healthy := p.healthy(f)
	for _, target := range b.Nodes {
		result.Targets = append(result.Targets, providers.Target{Node: target.Name, Healthy: slices.Contains(healthy, p.c.node(target.Name))})
	}
	return result, nil
}

func (p *cloud) Delete(_ context.Context, service providers.ServiceName) error {
	if p.down {
		return errCloudDown
	}
	delete(p.frontEnds, key(service))
	return nil
}

// healthy lists the nodes that pass a front end's health check.
func (p *cloud) healthy(f *frontEnd) (nodes []*node) {
	for _, target := range f.Nodes {
		n := p.c.node(target.Name)
		if n.unplugged || !n.running().runs() || n.speaker.checks.Node != nil {
			continue
		}
		if check := n.speaker.checks.Plans[balancer.NameOf(key(f.Service))]; check != nil && check.Err == nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// frontEndAt gives nil for an address that is not the cloud's.
func (p *cloud) frontEndAt(ip netip.Addr) *frontEnd {
	for _, f := range p.frontEnds {
		if slices.Contains(f.addresses, ip) {
			return f
		}
	}
	return nil
}
