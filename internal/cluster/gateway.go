package cluster

import (
	"net/netip"

	"github.com/lb-controller/lb-controller/api/v1beta1"
)

// Gateway is a router on one of a node's links.
type Gateway struct {
	Link string
	IP   netip.Addr
}

func lostGateways(reported []v1beta1.Interface) (lost []Gateway) {
	for _, link := range reported {
		for _, text := range link.LostGateways {
			if ip, err := netip.ParseAddr(text); err == nil {
				lost = append(lost, Gateway{link.Name, ip})
			}
		}
	}
	return lost
}
