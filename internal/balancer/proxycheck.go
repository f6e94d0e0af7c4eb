package balancer

import "net/netip"

// ProxyCheck asks whether the cluster's proxy forwards a plan on some of its addresses. It is never changed once made.
type ProxyCheck struct {
	Stored
	Addresses []netip.Addr
}
