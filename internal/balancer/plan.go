// Package balancer says what a stored LoadBalancer means. The controller writes a Plan, the speakers
// and the commands read it, and all of them ask it the same questions. It imports no client.
package balancer

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Plan is all that a node needs to serve one Service, but for its endpoints. It is a
// v1beta1.LoadBalancerSpec in parsed values, and fields of the same name are described there.
// A Plan is shared once made, so a change copies it, and any list or map that it changes.
type Plan struct {
	Service    Service
	Delivery   v1beta1.Delivery
	Forwarding v1beta1.Forwarding
	Families   []capabilities.Family
	Addresses  []Address
	NodePool   *v1beta1.NodePool
	ClusterIPs []netip.Addr
	// Listeners have their outside ports, so none is Auto. One that is InSpec has no Target:
	// its Name finds the pod's port in the EndpointSlices.
	Listeners []ports.Listener
	// AutoFor maps outside ports that were picked to the number that the Service wrote for the first.
	AutoFor map[ports.Span]uint16
	// SourceRanges admit every client when empty. An unreadable one is the zero Prefix, which admits none.
	SourceRanges                               []netip.Prefix
	Ranged, ExternalLocal, InternalLocal, ECMP bool
	Affinity                                   v1beta1.Affinity
	AffinitySeconds                            int32
	// PortsPerPod is already in the Listeners' PerPod, which is the one to read.
	PortsPerPod                                int
	ForwardingDefaulted, AddressPerPod, Egress bool
	EgressPorts                                []ports.NodeRange

	HealthCheckPort            uint16
	Internal, Narrowed, Closed bool
	HealthCheckSources         []netip.Prefix
	Parts                      []capabilities.Part
	CloudOptions               capabilities.Options
	Inherited                  []Address

	Provider                  string
	Verdict                   capabilities.Verdict
	SharingKey, RequestedPool string
	RequestedForwarding       v1beta1.Forwarding
	RequestedAddresses        []netip.Addr
	StaleRequests             map[string]string
	CloudAnnotationsRead      bool
	Installation              types.UID
}

// Service identifies the Service of a Plan.
type Service struct {
	Key              types.NamespacedName
	UID              types.UID
	Created          time.Time
	Labels, Selector map[string]string
}

// Address is one outside address: an IP, or else a cloud's hostname.
type Address struct {
	IP                 netip.Addr
	Hostname           string
	Pool               string
	PoolLabels         map[string]string
	Unprobed, Occupied bool
	Parts              []int
	Gateway            netip.Addr
	ReplyViaAnnouncer  bool
	Ordinal            int
}

// String gives the IP or the hostname.
func (a Address) String() string {
	if a.IP.IsValid() {
		return a.IP.String()
	}
	return a.Hostname
}

// NameOf is the name of a Service's LoadBalancer. Neither part can hold a dot.
func NameOf(service types.NamespacedName) string { return service.Namespace + "." + service.Name }

// ServiceOf is the reverse of NameOf.
func ServiceOf(name string) types.NamespacedName {
	namespace, service, _ := strings.Cut(name, ".")
	return types.NamespacedName{Namespace: namespace, Name: service}
}

// Announced reports whether nodes announce the addresses, by ARP, NDP or BGP.
func (p *Plan) Announced() bool { return p.Delivery == v1beta1.DeliveryAnnounced }

// OnCloud reports whether a cloud's balancer delivers the traffic. The plan may be nil.
func (p *Plan) OnCloud() bool {
	return p != nil && (p.Delivery == v1beta1.DeliveryPassthrough || p.Delivery == v1beta1.DeliveryNodePorts)
}

// Proxied reports whether the listeners are left to the cluster's own proxy.
func (p *Plan) Proxied() bool { return p.Forwarding == v1beta1.ForwardingProxy }

// Direct reports whether the plan asks for direct forwarding.
func (p *Plan) Direct() bool { return p.Forwarding == v1beta1.ForwardingDirect }

// NeedsPodNodes reports whether the plan works only once the nodes of its pods have applied it.
func (p *Plan) NeedsPodNodes() bool {
	return p.Delivery != v1beta1.DeliveryNodeAddresses && !p.Proxied() && (p.Direct() || !p.Announced())
}

// GivesIdentity reports whether the pods send from the outside address. direct says
// whether the plan is served in that mode, which a node may decline.
func (p *Plan) GivesIdentity(direct bool) bool {
	switch p.Delivery {
	case v1beta1.DeliveryAnnounced:
		return direct || p.Ranged || p.AddressPerPod
	case v1beta1.DeliveryPassthrough:
		return direct
	}
	return p.Delivery == v1beta1.DeliveryNodeAddresses && p.Ranged
}

// ServesFamily reports whether ip is of one of the plan's families.
func (p *Plan) ServesFamily(ip netip.Addr) bool {
	return slices.ContainsFunc(p.Families, func(family capabilities.Family) bool { return (family == capabilities.IPv4) == ip.Is4() })
}

// IPs lists the addresses that are no hostnames.
func (p *Plan) IPs() []netip.Addr { return p.ips(func(a Address) bool { return a.IP.IsValid() }) }

// Unprobed lists the addresses that no node has probed. No node serves a plan that has one. The plan may be nil.
func (p *Plan) Unprobed() []netip.Addr { return p.ips(func(a Address) bool { return a.Unprobed }) }

func (p *Plan) ips(wanted func(Address) bool) (ips []netip.Addr) {
	if p == nil {
		return nil
	}
	for _, address := range p.Addresses {
		if wanted(address) {
			ips = append(ips, address.IP)
		}
	}
	return ips
}

// Pools names the pools that the plan draws on.
func (p *Plan) Pools() (pools []string) {
	if p.NodePool != nil {
		return []string{p.NodePool.Name}
	}
	for _, address := range p.Addresses {
		if address.Pool != "" && !slices.Contains(pools, address.Pool) {
			pools = append(pools, address.Pool)
		}
	}
	return pools
}

// Ports are the outside ports of all listeners.
func (p *Plan) Ports() ports.Set { return PortsOf(p.Listeners) }

// PortsOf is the union of the listeners' outside ports.
func PortsOf(listeners []ports.Listener) ports.Set {
	return ports.NewSet(each(listeners, func(l ports.Listener) ports.Span { return l.Span })...)
}

// Moved gives a span of the same width that starts at first.
func Moved(span ports.Span, first uint16) ports.Span {
	span.Range = ports.Range{First: first, Last: first + (span.Last - span.First)}
	return span
}

// each converts a list. An empty one becomes nil, as it is after being stored.
func each[From, To any](list []From, convert func(From) To) []To {
	if len(list) == 0 {
		return nil
	}
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}
