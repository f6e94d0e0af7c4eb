package balancer

import (
	"cmp"
	"net/netip"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Stored is what a reader keeps of a LoadBalancer. It is never changed once made.
type Stored struct {
	Name       string
	UID        types.UID
	Generation int64
	*Plan
	Status v1beta1.LoadBalancerStatus
}

// Read reduces a LoadBalancer.
func Read(lb *v1beta1.LoadBalancer) *Stored {
	return &Stored{lb.Name, lb.UID, lb.Generation, FromSpec(&lb.Spec), lb.Status}
}

// OlderFirst orders plans that contend for something: the first wins.
func OlderFirst(a, b *Stored) int {
	return cmp.Or(a.Service.Created.Compare(b.Service.Created), cmp.Compare(a.Name, b.Name))
}

// FromSpec reads a plan. Spec gives back exactly what the controller stored.
func FromSpec(s *v1beta1.LoadBalancerSpec) *Plan {
	o := s.CloudOptions
	p := &Plan{
		Service: Service{
			types.NamespacedName{Namespace: intern(s.Service.Namespace), Name: s.Service.Name},
			s.Service.UID, s.Service.Created.Time, s.Service.Labels, s.Service.Selector,
		},
		Delivery: intern(s.Delivery), Forwarding: intern(s.Forwarding),
		Families:  each(s.Families, func(f corev1.IPFamily) capabilities.Family { return intern(capabilities.Family(f)) }),
		Addresses: each(s.Addresses, readAddress), NodePool: s.NodePool, ClusterIPs: ParseAddrs(s.ClusterIPs),
		SourceRanges: each(s.SourceRanges, parsePrefix),
		Ranged:       s.Ranged, ExternalLocal: s.ExternalLocal, InternalLocal: s.InternalLocal, ECMP: s.ECMP,
		AffinitySeconds: s.AffinitySeconds, PortsPerPod: int(s.PortsPerPod), Affinity: intern(s.Affinity),
		ForwardingDefaulted: s.ForwardingDefaulted, RequestedForwarding: intern(s.RequestedForwarding), AddressPerPod: s.AddressPerPod, Egress: s.Egress,
		EgressPorts: each(s.EgressPorts, func(e v1beta1.EgressPorts) ports.NodeRange {
			return ports.NodeRange{Node: intern(e.Node), Range: ports.Range{First: e.Port, Last: e.EndPort}}
		}),

		HealthCheckPort: s.HealthCheckPort, HealthCheckSources: each(s.HealthCheckSources, parsePrefix),
		Internal: s.Internal, Narrowed: s.Narrowed, Closed: s.Closed, Inherited: each(s.Inherited, readAddress),
		Parts: each(s.Parts, func(part v1beta1.Part) capabilities.Part {
			return capabilities.Part{Index: int(part.Index), Family: capabilities.Family(part.Family), Listeners: each(part.Listeners, readSpan)}
		}),
		CloudOptions: capabilities.Options{
			StaticAddresses: o.StaticAddresses, CrossZone: o.CrossZone, PreserveClientIP: o.PreserveClientIP, GlobalAccess: o.GlobalAccess,
			IdleTimeout: time.Duration(o.IdleTimeoutMilliseconds) * time.Millisecond, ProxyProtocol: int(o.ProxyProtocol), NetworkTier: o.NetworkTier,
		},

		Provider: intern(s.Provider), Verdict: intern(capabilities.Verdict(s.Verdict)), SharingKey: s.SharingKey, RequestedPool: s.RequestedPool,
		RequestedAddresses: ParseAddrs(s.RequestedAddresses), StaleRequests: s.StaleRequests, Installation: intern(s.Installation),
		CloudAnnotationsRead: s.CloudAnnotationsRead,
	}
	p.Listeners = each(s.Listeners, func(stored v1beta1.Listener) ports.Listener {
		l := ports.Listener{Span: readSpan(stored.PortRange), Target: stored.TargetPort, NodePort: stored.NodePort}
		if stored.ServicePort != nil {
			l.InSpec, l.Name = true, intern(*stored.ServicePort)
		}
		l.PerPod, l.SameTarget = cmp.Or(stored.PortsPerPod, defaultPerPod(l, p.PortsPerPod)), stored.SameTarget
		if stored.AutoFor != 0 {
			if p.AutoFor == nil {
				p.AutoFor = map[ports.Span]uint16{}
			}
			p.AutoFor[l.Span] = stored.AutoFor
		}
		return l
	})
	return p
}

// Spec gives the plan in its stored form.
func (p *Plan) Spec() v1beta1.LoadBalancerSpec {
	s, o := p.Service, p.CloudOptions
	return v1beta1.LoadBalancerSpec{
		Service: v1beta1.ServiceReference{
			Namespace: s.Key.Namespace, Name: s.Key.Name, UID: s.UID, Created: metav1.NewTime(s.Created), Labels: s.Labels, Selector: s.Selector,
		},
		Summary: p.summary(), Delivery: p.Delivery, Forwarding: p.Forwarding,
		Families:  each(p.Families, func(f capabilities.Family) corev1.IPFamily { return corev1.IPFamily(f) }),
		Addresses: each(p.Addresses, storeAddress), NodePool: p.NodePool, ClusterIPs: printable.Strings(p.ClusterIPs),
		Listeners: each(p.Listeners, func(l ports.Listener) v1beta1.Listener {
			stored := v1beta1.Listener{PortRange: storeSpan(l.Span), TargetPort: l.Target, AutoFor: p.AutoFor[l.Span], NodePort: l.NodePort}
			if l.InSpec {
				stored.ServicePort = &l.Name
			}
			if stored.SameTarget = l.SameTarget; l.PerPod != defaultPerPod(l, p.PortsPerPod) {
				stored.PortsPerPod = l.PerPod
			}
			return stored
		}),
		SourceRanges: printable.Strings(p.SourceRanges),
		Ranged:       p.Ranged, ExternalLocal: p.ExternalLocal, InternalLocal: p.InternalLocal, ECMP: p.ECMP,
		AffinitySeconds: p.AffinitySeconds, PortsPerPod: int32(p.PortsPerPod), Affinity: p.Affinity,
		ForwardingDefaulted: p.ForwardingDefaulted, RequestedForwarding: p.RequestedForwarding, AddressPerPod: p.AddressPerPod, Egress: p.Egress,
		EgressPorts: each(p.EgressPorts, func(e ports.NodeRange) v1beta1.EgressPorts {
			return v1beta1.EgressPorts{Node: e.Node, Port: e.First, EndPort: e.Last}
		}),

		HealthCheckPort: p.HealthCheckPort, HealthCheckSources: printable.Strings(p.HealthCheckSources),
		Internal: p.Internal, Narrowed: p.Narrowed, Closed: p.Closed, Inherited: each(p.Inherited, storeAddress),
		Parts: each(p.Parts, func(part capabilities.Part) v1beta1.Part {
			return v1beta1.Part{Index: int32(part.Index), Family: corev1.IPFamily(part.Family), Listeners: each(part.Listeners, storeSpan)}
		}),
		CloudOptions: v1beta1.CloudOptions{
			StaticAddresses: o.StaticAddresses, CrossZone: o.CrossZone, PreserveClientIP: o.PreserveClientIP, GlobalAccess: o.GlobalAccess,
			IdleTimeoutMilliseconds: o.IdleTimeout.Milliseconds(), ProxyProtocol: int32(o.ProxyProtocol), NetworkTier: o.NetworkTier,
		},

		Provider: p.Provider, Verdict: string(p.Verdict), SharingKey: p.SharingKey, RequestedPool: p.RequestedPool,
		RequestedAddresses: printable.Strings(p.RequestedAddresses), StaleRequests: p.StaleRequests, Installation: p.Installation,
		CloudAnnotationsRead: p.CloudAnnotationsRead,
	}
}

func (p *Plan) summary() v1beta1.Summary {
	addresses := printable.Strings(p.Addresses)
	switch {
	case p.NodePool != nil:
		addresses = []string{"nodes of " + p.NodePool.Name}
	case p.Delivery == v1beta1.DeliveryNone:
		addresses = printable.Strings(p.ClusterIPs)
	}
	return v1beta1.Summary{Addresses: printable.Abridge(addresses, 4, ","), Ports: printable.Abridge(printable.Strings(p.Ports().Spans()), 6, ",")}
}

func readAddress(a v1beta1.Address) Address {
	ip, _ := netip.ParseAddr(a.IP) // A hostname has none.
	gateway, _ := netip.ParseAddr(a.Gateway)
	return Address{
		ip, a.Hostname, intern(a.Pool), a.PoolLabels, a.Unprobed, a.Occupied, each(a.Parts, func(i int32) int { return int(i) }),
		gateway, a.ReplyViaAnnouncer, int(a.Ordinal),
	}
}

func storeAddress(a Address) v1beta1.Address {
	stored := v1beta1.Address{
		Hostname: a.Hostname, Pool: a.Pool, PoolLabels: a.PoolLabels, Unprobed: a.Unprobed, Occupied: a.Occupied,
		Parts: each(a.Parts, func(i int) int32 { return int32(i) }), ReplyViaAnnouncer: a.ReplyViaAnnouncer, Ordinal: int32(a.Ordinal),
	}
	if a.IP.IsValid() {
		stored.IP = a.IP.String()
	}
	if a.Gateway.IsValid() {
		stored.Gateway = a.Gateway.String()
	}
	return stored
}

func readSpan(r v1beta1.PortRange) ports.Span {
	return ports.Span{Protocol: intern(ports.Protocol(r.Protocol)), Range: ports.Range{First: r.Port, Last: r.EndPort}}
}

func storeSpan(span ports.Span) v1beta1.PortRange {
	return v1beta1.PortRange{Protocol: string(span.Protocol), Port: span.First, EndPort: span.Last}
}

// ParseAddrs reads a stored list of addresses, and leaves out what is none.
func ParseAddrs(texts []string) (ips []netip.Addr) {
	for _, text := range texts {
		if ip, err := netip.ParseAddr(text); err == nil {
			ips = append(ips, ip)
		}
	}
	return ips
}

func parsePrefix(text string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(text) // Dropping a bad one could leave none, which would admit everyone.
	return prefix
}

// intern lets thousands of plans share the strings that they have in common.
func intern[S ~string](s S) S { return unique.Make(s).Value() }
