package azure

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	network "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/lb-controller/lb-controller/pkg/providers/internal/cloud"
)

func tagsOf(tags map[string]*string) map[string]string {
	plain := map[string]string{}
	for key, value := range tags {
		plain[key] = cloud.Value(value)
	}
	return plain
}

func ipOf(address *network.PublicIPAddress) netip.Addr {
	return cloud.ParseAddr(cloud.Value(cloud.Value(address.Properties).IPAddress))
}

// syncAddresses gives each public frontend its address, and with that its name.
func (p *pass) syncAddresses(ctx context.Context) error {
	var all []*network.PublicIPAddress
	for pager := p.addresses.NewListPager(p.ResourceGroup, nil); pager.More(); {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return explain("list the public addresses of "+p.ResourceGroup, err)
		}
		all = append(all, page.Value...)
	}
	p.staleAddresses = cloud.Filter(all, func(address *network.PublicIPAddress) bool { return p.goal.Owner.Owns(tagsOf(address.Tags)) })
	if p.goal.Request.Internal {
		return nil
	}
	return cloud.Each(p.fronts, func(f *front) error {
		var address *network.PublicIPAddress
		var err error
		if requested := p.goal.RequestedFor(f.part); requested.IsValid() {
			address, err = p.requestedAddress(all, requested)
		} else {
			address, err = p.ownAddress(ctx, all, f)
		}
		if err != nil {
			return err
		}
		f.ip, f.publicID, f.name = ipOf(address), address.ID, p.nameAfter(f, ipOf(address).String())
		p.staleAddresses = slices.DeleteFunc(p.staleAddresses, func(stale *network.PublicIPAddress) bool { return stale == address })
		return nil
	})
}

// requestedAddress has to be free: the Service's security rules would cut off whoever else has it.
func (p *pass) requestedAddress(all []*network.PublicIPAddress, ip netip.Addr) (*network.PublicIPAddress, error) {
	address, found := cloud.Find(all, func(address *network.PublicIPAddress) bool { return ipOf(address) == ip })
	if !found {
		return nil, fmt.Errorf("resource group %s has no public address %s. Make a static one of the Standard SKU there, or ask for no address", p.ResourceGroup, ip)
	}
	tags, user := tagsOf(address.Tags), cloud.Value(cloud.Value(address.Properties.IPConfiguration).ID)
	switch {
	case tags[cloud.ServiceTag] != "" && !p.goal.Owner.Owns(tags):
		return nil, fmt.Errorf("address %s belongs to Service %s of cluster %s. Ask for another", ip, tags[cloud.ServiceTag], tags[cloud.ClusterTag])
	case user != "" && !p.owns(path.Base(user)):
		return nil, fmt.Errorf("address %s is in use by %s. Free it, or ask for another", ip, user)
	}
	return address, nil
}

func (p *pass) ownAddress(ctx context.Context, all []*network.PublicIPAddress, f *front) (*network.PublicIPAddress, error) {
	name := f.stem + "ip"
	address, found := cloud.Find(all, func(address *network.PublicIPAddress) bool { return strings.EqualFold(cloud.Value(address.Name), name) })
	switch {
	case !found:
		address = &network.PublicIPAddress{
			Location: &p.Location,
			Tags:     map[string]*string{cloud.ClusterTag: &p.ClusterName, cloud.ServiceTag: new(p.goal.Service.String())},
			SKU:      &network.PublicIPAddressSKU{Name: new(network.PublicIPAddressSKUNameStandard)},
			Properties: &network.PublicIPAddressPropertiesFormat{
				PublicIPAllocationMethod: new(network.IPAllocationMethodStatic), PublicIPAddressVersion: new(network.IPVersion(f.part.Family)),
			},
		}
	case !p.goal.Owner.Owns(tagsOf(address.Tags)):
		return nil, &cloud.Error{Action: "create public address " + name, Message: "one of that name exists, without this Service's tags", Cause: cloud.Taken}
	case ipOf(address).IsValid() && !failed(address.Properties.ProvisioningState):
		return address, nil
	}
	poller, err := p.addresses.BeginCreateOrUpdate(ctx, p.ResourceGroup, name, *address, nil)
	created, err := await(ctx, "create public address "+name, poller, err)
	if err != nil {
		return nil, err
	}
	if *address = created.PublicIPAddress; !ipOf(address).IsValid() {
		return nil, &cloud.Error{Action: "use public address " + name, Message: "it has no address yet", Cause: cloud.Busy}
	}
	return address, nil
}

func (p *pass) releaseAddresses(ctx context.Context) error {
	return cloud.Each(p.staleAddresses, func(address *network.PublicIPAddress) error {
		poller, err := p.addresses.BeginDelete(ctx, p.ResourceGroup, *address.Name, nil)
		_, err = await(ctx, "delete public address "+*address.Name, poller, err)
		return cloud.Advise(cloud.Gone(err), "If something else was made to use it, remove that first")
	})
}
