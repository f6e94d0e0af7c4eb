package bgp

import (
	"fmt"

	"github.com/vishvananda/netlink"
)

// vrf is a VRF device. The zero value is the default VRF.
type vrf struct {
	name  string
	index int
}

// findVRF finds a peer's VRF. The link that the peer names, if any, must be in it.
func findVRF(name, link string) (vrf, error) {
	if name == "" {
		return vrfOfLink(link), nil
	}
	device, err := netlink.LinkByName(name)
	if err != nil || device.Type() != "vrf" {
		return vrf{}, fmt.Errorf("this node has no VRF %q: create it, check the name, or narrow nodeSelectors", name)
	}
	found := vrf{name, device.Attrs().Index}
	if link != "" && vrfOfLink(link) != found {
		return vrf{}, fmt.Errorf("this node has no interface %q in VRF %s: make it a member, or remove vrf", link, name)
	}
	return found, nil
}

func vrfOfLink(name string) vrf {
	if name == "" {
		return vrf{}
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return vrf{}
	}
	return vrfOf(link.Attrs().Index)
}

// vrfOf gives the VRF that a device is, or is a member of. A socket that is bound to no device has the index 0.
func vrfOf(index int) vrf {
	for range 2 {
		if index == 0 {
			break
		}
		link, err := netlink.LinkByIndex(index)
		if err != nil {
			break
		}
		if link.Type() == "vrf" {
			return vrf{link.Attrs().Name, index}
		}
		index = link.Attrs().MasterIndex
	}
	return vrf{}
}

// device is what a path's sockets are to be bound to. A link-local address binds them to its link by itself.
func (p path) device() string {
	if p.remote.Zone() != "" {
		return ""
	}
	return p.vrf.name
}
