package forwarding

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// Pod is a Pod on this node that has not finished.
type Pod struct {
	Namespace string
	// Name and Labels tell whose pod it is before any EndpointSlice does.
	Name        string
	Labels      map[string]string
	IPs         []netip.Addr
	HostNetwork bool
	HostPorts   []HostPort
	// AwaitsSandbox is true while the kubelet makes the pod's network, which may then have other IPs.
	AwaitsSandbox bool
}

// HostPort is a port that a host process or a hostPort has bound.
type HostPort struct {
	// IP is the address that it is bound on. The zero Addr means every address, and an unspecified
	// one every address of its family.
	IP       netip.Addr
	Protocol ports.Protocol
	Port     uint16
}

// Compare orders by port.
func (p HostPort) Compare(other HostPort) int {
	return cmp.Or(cmp.Compare(p.Port, other.Port), cmp.Compare(p.Protocol, other.Protocol), p.IP.Compare(other.IP))
}

// neverOutside are the addresses that do not leave a link.
var neverOutside = []netip.Prefix{
	netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("224.0.0.0/4"),
	netip.MustParsePrefix("::/127"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff00::/8"),
}

// node is what this node knows besides the Services.
type node struct {
	name         string
	nodes        map[string]*cluster.Node
	pods         map[string]*Pod
	clusterCIDRs []netip.Prefix
	// podsAt lists the Pods that have an address. One may be reused before the old Pod is gone.
	podsAt     map[netip.Addr][]*Pod
	onLinks    map[netip.Addr]bool
	sockets    []HostPort
	socketsErr error
	// lost are the other nodes that seem dead.
	lost map[string]bool

	// survey works these out from the above.
	hosts  map[netip.Addr]bool
	inside *netipx.IPSet
	// hostPorts are the sockets and the Pods' hostPorts, sorted.
	hostPorts []HostPort
}

// isHost reports whether an address is a node's own, as a hostNetwork pod's is.
func (n *node) isHost(addr netip.Addr) bool {
	return n.hosts[addr] || slices.ContainsFunc(n.podsAt[addr], func(p *Pod) bool { return p.HostNetwork })
}

// podAt gives the newest Pod on this node that has an address of its own, or nil.
func (n *node) podAt(addr netip.Addr) *Pod {
	pods := n.podsAt[addr]
	if len(pods) == 0 || n.isHost(addr) {
		return nil
	}
	return pods[len(pods)-1]
}

func (n *node) ownAddresses() []netip.Addr {
	if own := n.nodes[n.name]; own != nil {
		return slices.Concat(own.Internal, own.External)
	}
	return nil
}

// isOwn reports whether the host's sockets can be reached at an address.
func (n *node) isOwn(addr netip.Addr) bool {
	return n.onLinks[addr] || slices.Contains(n.ownAddresses(), addr)
}

func (n *node) zone() string {
	if own := n.nodes[n.name]; own != nil {
		return own.Zone()
	}
	return ""
}

// survey works out the nodes' addresses, and all that is inside the cluster.
func (n *node) survey() *dataplane.Cluster {
	c := &dataplane.Cluster{Node: n.name, Nodes: make(map[string][]netip.Addr, len(n.nodes))}
	n.hosts = map[netip.Addr]bool{}
	prefixes := slices.Concat(neverOutside, n.clusterCIDRs)
	for name, other := range n.nodes {
		prefixes, c.Nodes[name] = append(prefixes, other.PodCIDRs...), slices.Concat(other.Internal, other.External)
		for _, addr := range c.Nodes[name] {
			prefixes, n.hosts[addr] = append(prefixes, netip.PrefixFrom(addr, addr.BitLen())), true
		}
	}
	n.inside = setOf(prefixes)
	c.Inside = n.inside
	return c
}

// listHostPorts brings hostPorts up to date, and gives those that came or went.
func (n *node) listHostPorts() []HostPort {
	before, now := map[HostPort]bool{}, map[HostPort]bool{}
	add := func(set map[HostPort]bool, list []HostPort) {
		for _, port := range list {
			set[port] = true
		}
	}
	add(before, n.hostPorts)
	add(now, n.sockets)
	for _, pod := range n.pods {
		add(now, pod.HostPorts)
	}
	n.hostPorts = slices.SortedFunc(maps.Keys(now), HostPort.Compare)
	return inOnlyOne(before, now)
}

// boundOn gives, in order, the ports of a span that the host has bound on an address.
func (n *node) boundOn(addr netip.Addr, span ports.Span) (bound []uint16) {
	first, _ := slices.BinarySearchFunc(n.hostPorts, span.First, func(p HostPort, port uint16) int { return cmp.Compare(p.Port, port) })
	for _, p := range n.hostPorts[first:] {
		if p.Port > span.Last {
			break
		}
		if p.Protocol == span.Protocol && (!p.IP.IsValid() || p.IP == addr || p.IP.IsUnspecified() && p.IP.Is6() == addr.Is6()) {
			bound = append(bound, p.Port)
		}
	}
	return bound
}

// setOf is nil for no prefixes. It leaves out those that are invalid, so a list of sources errs towards closed.
func setOf(prefixes []netip.Prefix) *netipx.IPSet {
	if len(prefixes) == 0 {
		return nil
	}
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix.Masked())
	}
	set, _ := builder.IPSet() // The error names what was left out.
	return set
}

// inOnlyOne gives what is in one of two sets and not in the other.
func inOnlyOne[K comparable](a, b map[K]bool) (keys []K) {
	for _, pair := range [][2]map[K]bool{{a, b}, {b, a}} {
		for key := range pair[0] {
			if !pair[1][key] {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// put sets an entry, or deletes it if the value is nil.
func put[V any](all map[string]*V, name string, value *V) {
	if all[name] = value; value == nil {
		delete(all, name)
	}
}
