package gcp

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

// front is the address of one family.
type front struct {
	family capabilities.Family
	name   string
	// prefix starts with the Service's address. An IPv6 rule takes a whole /96.
	prefix netip.Prefix
}

// syncAddresses reserves the addresses, so that they outlast the rules, which cannot be edited.
func (p *pass) syncAddresses(ctx context.Context) error {
	p.surplus.addresses = slices.Clone(p.have.addresses)
	for _, family := range p.goal.Families() {
		address, err := p.address(ctx, family)
		if err != nil {
			return err
		}
		ip := cloud.ParseAddr(address.Address)
		if !ip.IsValid() {
			return &cloud.Error{Action: "use address " + address.Name, Message: "it is still " + address.Status, Cause: cloud.Busy}
		}
		bits := ip.BitLen()
		if address.PrefixLength > 0 {
			bits = int(address.PrefixLength)
		}
		p.fronts = append(p.fronts, front{family, address.Name, netip.PrefixFrom(ip, bits)})
		p.surplus.addresses = slices.DeleteFunc(p.surplus.addresses, func(other *compute.Address) bool { return other.Name == address.Name })
	}
	return nil
}

func (p *pass) address(ctx context.Context, family capabilities.Family) (*compute.Address, error) {
	requested := p.goal.Requested(family)
	own, found := cloud.Find(p.have.addresses, func(address *compute.Address) bool {
		ip := cloud.ParseAddr(address.Address)
		return address.AddressType == p.scheme() && (address.IpVersion == "IPV6") == (family == capabilities.IPv6) &&
			(!requested.IsValid() || ip == requested)
	})
	if found {
		return own, nil
	}
	if requested.IsValid() {
		if reserved, err := p.reservedByUser(ctx, requested); reserved != nil || err != nil {
			return reserved, err
		}
	}
	return p.reserve(ctx, family, requested)
}

// reservedByUser finds an address that was reserved for the Service. It has to be
// free: the Service's firewall rules would cut off whoever else has it.
func (p *pass) reservedByUser(ctx context.Context, ip netip.Addr) (*compute.Address, error) {
	// The API has its own way to spell IPv6, so the match is made here.
	all, err := list(ctx, "addresses", p.api.Addresses.List(p.Project, p.Region),
		func(page *compute.AddressList) ([]*compute.Address, string) { return page.Items, page.NextPageToken })
	address, found := cloud.Find(all, func(address *compute.Address) bool {
		return cloud.ParseAddr(address.Address) == ip && (address.AddressType != "INTERNAL" || relative(address.Subnetwork) == p.subnetworkPath())
	})
	if err != nil || !found {
		return nil, err
	}
	isOurs := func(user string) bool { return strings.HasPrefix(path.Base(user), p.goal.Owner.Prefix()) }
	switch {
	case address.AddressType != p.scheme():
		return nil, fmt.Errorf("address %s is %s, and this load balancer is %s. Ask for another, or change the internal annotation", ip, address.AddressType, p.scheme())
	case cloud.Marked(address.Description):
		return nil, fmt.Errorf("address %s belongs to another Service (%s). Ask for another", ip, address.Description)
	case len(address.Users) > 0 && !slices.ContainsFunc(address.Users, isOurs):
		return nil, fmt.Errorf("address %s is in use by %s. Free it, or ask for another", ip, relative(address.Users[0]))
	}
	return address, nil
}

func (p *pass) reserve(ctx context.Context, family capabilities.Family, requested netip.Addr) (*compute.Address, error) {
	address := &compute.Address{
		Name:        p.goal.Owner.Name("ip", p.scheme(), string(family), requested.String()),
		Description: p.goal.Owner.Mark(),
		AddressType: p.scheme(),
	}
	if family == capabilities.IPv6 {
		address.IpVersion, address.Subnetwork = "IPV6", p.subnetworkPath()
	}
	if p.goal.Request.Internal {
		address.Purpose, address.Subnetwork = "SHARED_LOADBALANCER_VIP", p.subnetworkPath()
	} else if family == capabilities.IPv6 {
		address.Ipv6EndpointType = "NETLB"
	}
	action, cure := "reserve an "+string(family)+" address", "Check that subnetwork "+p.Subnetwork+" has free addresses of that family and access type"
	if requested.IsValid() {
		if !p.goal.Request.Internal {
			return nil, fmt.Errorf("address %s is not reserved in project %s, region %s. Reserve it there, or ask for no address", requested, p.Project, p.Region)
		}
		address.Address = requested.String()
		action, cure = "reserve address "+address.Address, "Ask for a free address of subnetwork "+p.Subnetwork
	}
	if err := write(ctx, p, action, p.api.Addresses.Insert(p.Project, p.Region, address)); err != nil {
		if cloud.Is(err, cloud.Taken) {
			return nil, err
		}
		return nil, cloud.Advise(err, cure)
	}
	name := address.Name
	err := try(ctx, "read address "+name, func() (err error) {
		address, err = p.api.Addresses.Get(p.Project, p.Region, name).Context(ctx).Do()
		return err
	})
	return address, err
}
