package balancer

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// MaxOrdinals is the most pods of one Service that get an address of their own.
const MaxOrdinals = 256

// ByClient reports whether each client keeps to one pod. Otherwise each connection gets a pod on its own.
func (p *Plan) ByClient() bool {
	return p.Affinity == v1beta1.AffinityClient || p.Affinity == "" && (p.Ranged || p.AffinitySeconds > 0)
}

// EgressPortsOf gives the source ports from which a node sends for the plan's pods.
func (p *Plan) EgressPortsOf(node string) (ports.Range, bool) {
	i := slices.IndexFunc(p.EgressPorts, func(own ports.NodeRange) bool { return own.Node == node })
	if i < 0 {
		return ports.Range{}, false
	}
	return p.EgressPorts[i].Range, true
}

// Ordinals is the number of pods that have an address of their own. The plan may be nil.
func (p *Plan) Ordinals() int {
	if p == nil || !p.AddressPerPod || len(p.Addresses) == 0 {
		return 0
	}
	return p.Addresses[len(p.Addresses)-1].Ordinal + 1
}

// IPsOf lists the addresses of one StatefulSet ordinal, in a plan with AddressPerPod.
func (p *Plan) IPsOf(ordinal int) []netip.Addr {
	return p.ips(func(a Address) bool { return a.Ordinal == ordinal })
}

// HasGateway reports whether the pool of one of the addresses names a gateway for it.
func (p *Plan) HasGateway() bool {
	return slices.ContainsFunc(p.Addresses, func(a Address) bool { return a.Gateway.IsValid() })
}

// defaultPerPod is the slice width of a listener that stores none of its own.
func defaultPerPod(l ports.Listener, portsPerPod int) uint16 {
	if l.InSpec || l.Len() <= 1 {
		return 0
	}
	return uint16(portsPerPod)
}
