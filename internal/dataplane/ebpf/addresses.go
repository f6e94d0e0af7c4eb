package ebpf

import (
	"cmp"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// servesDirectly reports whether the programs take an address's packets from outside.
func servesDirectly(address *dataplane.Address) bool {
	for r := range address.Routes.Each {
		if r.Direct {
			return true
		}
	}
	return len(address.Egress) > 0
}

// claimPorts gives a value the blocks of a span that nothing has yet.
func claimPorts[V any](blocks map[programs.PortKey]V, ip netip.Addr, protocol uint8, r ports.Range, value V) {
	for _, key := range programs.PortKeys(ip, protocol, r.First, r.Last) {
		if _, taken := blocks[key]; !taken {
			blocks[key] = value
		}
	}
}

// setAddress writes an address's listeners, and the way by which its packets leave.
func (c *config) setAddress(ip netip.Addr, state *dataplane.State, way programs.Address) {
	address := state.Addresses[ip]
	listeners := listenersOf(ip, address, state.Cluster)
	entry := map[[16]byte]programs.Address{}
	if len(listeners) > 0 && !servesDirectly(address) {
		way.Flags |= programs.AddressInsideOnly
	}
	if len(listeners) > 0 || way.Way != programs.WayRouted {
		entry[ip.As16()] = way
	}
	c.addresses.set(ip, entry)
	c.listeners.set(ip, listeners)
}

func listenersOf(ip netip.Addr, address *dataplane.Address, cluster *dataplane.Cluster) map[programs.PortKey]programs.Listener {
	if address == nil {
		return nil
	}
	listeners, direct := map[programs.PortKey]programs.Listener{}, len(address.Egress) > 0
	// A listener with no pod set leaves its ports to the stack, even inside a direct range.
	var toStack programs.Listener
	for port := range address.HealthChecks {
		claimPorts(listeners, ip, unix.IPPROTO_TCP, ports.Range{First: port, Last: port}, toStack)
	}
	for r := range address.Routes.Each {
		listener := toStack
		if isDirect(r) && (r.Direct || !address.Exclusive) {
			direct, listener = true, programs.Listener{Service: idOf(r.Service), Shift: r.Target - r.First}
			if listener.PodSet, _ = planFor(r); r.Restricted {
				listener.Flags = programs.ListenerRestricted
			}
		}
		claimPorts(listeners, ip, dataplane.ProtocolNumber(r.Protocol), r.Range, listener)
	}
	if !direct {
		return nil
	}
	ping := uint8(unix.IPPROTO_ICMP)
	if ip.Is6() {
		ping = unix.IPPROTO_ICMPV6
	}
	for _, run := range address.Egress {
		listener := programs.Listener{Service: idOf(run.Service), Flags: programs.ListenerEgress}
		if run.Node != cluster.Node {
			listener.Node = nodeAddress(cluster, run.Node, ip)
		}
		for _, protocol := range []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_SCTP, ping} {
			claimPorts(listeners, ip, protocol, run.Range, listener)
		}
	}
	return listeners
}

// setPod writes from which address a local pod sends.
func (c *config) setPod(ip netip.Addr, pod *dataplane.Pod) {
	identities := map[programs.PortKey]programs.Identity{}
	if pod != nil {
		for r := range pod.Identities.Each {
			if r.Direct {
				identity := programs.Identity{Address: r.Address.As16(), Shift: r.Target - r.First}
				claimPorts(identities, ip, dataplane.ProtocolNumber(r.Protocol), r.Range, identity)
			}
		}
	}
	c.identities.set(ip, identities)
	c.setLocalPod(ip, pod)
}

// setLocalPod lists a pod for as long as it is one of this node's, or a set says so.
func (c *config) setLocalPod(ip netip.Addr, pod *dataplane.Pod) {
	entry := map[[16]byte]programs.LocalPod{}
	if pod != nil && pod.Egress != nil {
		// With no address it has no ports either, and any placeholder makes the programs drop its packets.
		local := programs.LocalPod{EgressService: idOf(pod.Egress.Service), EgressAddress: cmp.Or(pod.Egress.Address, ip).As16()}
		if run := pod.Egress.Ports; run != (ports.Range{}) {
			local.FirstPort, local.Ports = run.First, uint16(run.Len())
		}
		entry[ip.As16()] = local
	} else if pod != nil || c.localEndpoints[ip] > 0 {
		entry[ip.As16()] = programs.LocalPod{}
	}
	c.localPods.set(ip, entry)
}
