// Package forwarding turns plans, endpoints, nodes and pods into the dataplane.State of one node.
// It touches no kernel, and the cost of a change follows its size.
//
// Each Service is resolved alone: its addresses and routes (service.go), its endpoints
// (endpoints.go, size.go), and the pods behind each listener (podsets.go). Where Services then meet on
// one address or on one pod, the older wins (contention.go).
package forwarding

import (
	"cmp"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
)

// Resolver keeps one node's State. Its setters only take note, and keep what they are given.
type Resolver struct {
	node     *node
	services map[string]*resolved
	// claimants lists, for a Service's address or a pod's, the Services that want ports of it, the oldest first.
	claimants map[netip.Addr][]*resolved
	// onNode are the Services that use this node's own addresses, and faulty those that have a fault.
	onNode, faulty map[string]*resolved
	// egress lists, by namespace, the Services whose pods send everything from their address, the oldest first.
	egress map[string][]*resolved
	// cluster is as last given out.
	cluster *dataplane.Cluster
	// identified are the local pods that send from a Service's address.
	identified map[netip.Addr]bool

	// What has changed since the last Resolve. A nil Service is deleted.
	pending map[string]*Service
	touched map[netip.Addr]bool
	// rehosted are the addresses that have turned out to be, or not to be, a node's.
	rehosted                                    map[netip.Addr]bool
	clusterChanged, hostPortsStale, podsChanged bool
}

// New makes the Resolver of the node with that name.
func New(name string) *Resolver {
	return &Resolver{
		node:     &node{name: name, nodes: map[string]*cluster.Node{}, pods: map[string]*Pod{}, podsAt: map[netip.Addr][]*Pod{}},
		services: map[string]*resolved{}, claimants: map[netip.Addr][]*resolved{},
		onNode: map[string]*resolved{}, faulty: map[string]*resolved{}, identified: map[netip.Addr]bool{}, egress: map[string][]*resolved{},
		pending: map[string]*Service{}, touched: map[netip.Addr]bool{}, rehosted: map[netip.Addr]bool{}, clusterChanged: true,
	}
}

// SetService adds or replaces a Service.
func (r *Resolver) SetService(service Service) {
	name := balancer.NameOf(service.Plan.Service.Key)
	if _, waiting := r.pending[name]; !waiting && r.services[name] != nil && reflect.DeepEqual(r.services[name].Service, service) {
		r.services[name].Service = service // The same, and the old objects can be freed.
		return
	}
	r.pending[name] = &service
}

// DeleteService removes the Service of the LoadBalancer with that name.
func (r *Resolver) DeleteService(name string) { r.pending[name] = nil }

// Steers reports whether, as last resolved, a Service's outside traffic needs no state on its entry node.
func (r *Resolver) Steers(name string) bool {
	s := r.services[name]
	return s != nil && !slices.ContainsFunc(s.addresses, func(a *serviceAddress) bool {
		return a.kind != clusterIP && slices.ContainsFunc(a.routes, func(route dataplane.Route) bool { return !route.Direct })
	})
}

// SetNode adds or replaces a node of the cluster, this one included. A nil node removes it.
func (r *Resolver) SetNode(name string, node *cluster.Node) {
	old, zone := r.node.nodes[name], r.node.zone()
	moved := old == nil || node == nil || !slices.Equal(old.PodCIDRs, node.PodCIDRs) ||
		!slices.Equal(old.Internal, node.Internal) || !slices.Equal(old.External, node.External)
	r.clusterChanged = r.clusterChanged || moved
	put(r.node.nodes, name, node)
	if moved && name == r.node.name {
		r.redoIf(func(s *resolved) bool { return r.onNode[s.name] != nil || s.usesAddressOf(r.node) })
	}
	if zone != r.node.zone() {
		r.redoIf(func(s *resolved) bool {
			return s.hasEndpoint(func(e cluster.Endpoint) bool { return e.ForZones != "" })
		})
	}
}

// SetPod adds or replaces a Pod of this node. A nil pod removes it.
func (r *Resolver) SetPod(name string, pod *Pod) {
	old := r.node.pods[name]
	if reflect.DeepEqual(old, pod) {
		return
	}
	put(r.node.pods, name, pod)
	r.podsChanged = true
	r.indexPod(old, func(pods []*Pod) []*Pod { return slices.DeleteFunc(pods, func(p *Pod) bool { return p == old }) })
	r.indexPod(pod, func(pods []*Pod) []*Pod { return append(pods, pod) })
}

func (r *Resolver) indexPod(pod *Pod, update func([]*Pod) []*Pod) {
	if pod == nil {
		return
	}
	r.hostPortsStale = r.hostPortsStale || len(pod.HostPorts) > 0
	for _, addr := range pod.IPs {
		wasHost := r.node.isHost(addr)
		if r.node.podsAt[addr] = update(r.node.podsAt[addr]); len(r.node.podsAt[addr]) == 0 {
			delete(r.node.podsAt, addr)
		}
		if r.touched[addr] = true; r.node.isHost(addr) != wasHost {
			r.rehosted[addr] = true
		}
	}
}

// SetClusterCIDRs gives the Service CIDRs, and any pod CIDRs that the Nodes do not list.
func (r *Resolver) SetClusterCIDRs(cidrs []netip.Prefix) {
	if !slices.Equal(r.node.clusterCIDRs, cidrs) {
		r.node.clusterCIDRs, r.clusterChanged = slices.Clone(cidrs), true
	}
}

// SetLostNodes names the nodes that seem dead. Their pods get no new clients while a Service has others.
func (r *Resolver) SetLostNodes(lost map[string]bool) {
	if flipped := inOnlyOne(lost, r.node.lost); len(flipped) > 0 {
		r.redoIf(func(s *resolved) bool {
			return len(s.state.PodSets) > 0 && s.hasEndpoint(func(e cluster.Endpoint) bool { return lost[e.Node] != r.node.lost[e.Node] })
		})
		r.node.lost = maps.Clone(lost)
	}
}

// SetLinkAddresses gives the addresses of the node's interfaces, but for those that IPVS adds.
func (r *Resolver) SetLinkAddresses(now map[netip.Addr]bool) {
	for _, addr := range inOnlyOne(now, r.node.onLinks) {
		for _, s := range r.claimants[addr] {
			r.redo(s)
		}
	}
	r.node.onLinks = now
}

// SetSockets gives the ports on which the host's processes wait for clients, or why they are unknown.
func (r *Resolver) SetSockets(sockets []HostPort, err error) {
	if r.node.socketsErr = err; err == nil && !slices.Equal(r.node.sockets, sockets) {
		r.node.sockets, r.hostPortsStale = sockets, true
	}
}

// NeedsSockets reports whether a Service uses this node's own addresses, or is about to.
func (r *Resolver) NeedsSockets() bool {
	for _, service := range r.pending {
		if service != nil && service.usesAddressOf(r.node) {
			return true
		}
	}
	return len(r.onNode) > 0
}

// Changed reports whether Resolve has work.
func (r *Resolver) Changed() bool {
	return len(r.pending) > 0 || len(r.touched) > 0 || r.clusterChanged || r.hostPortsStale || r.podsChanged
}

// Resolve gives what has changed of the State since the last call. The first call gives all of it.
func (r *Resolver) Resolve() (change dataplane.Change) {
	if !r.Changed() {
		return change
	}
	change = dataplane.Change{
		Services: map[string]*dataplane.Service{}, Addresses: map[netip.Addr]*dataplane.Address{}, Pods: map[netip.Addr]*dataplane.Pod{},
		Cluster: r.resolveCluster(),
	}
	r.redoRehosted()
	r.redoHostPorts()
	for name, service := range r.pending {
		change.Services[name] = r.replace(name, service)
	}
	for addr := range r.touched {
		pod := resolvePod(addr, r.claimants[addr], r.egress, r.node)
		change.Addresses[addr], change.Pods[addr] = resolveAddress(addr, r.claimants[addr], r.node), pod
		if delete(r.identified, addr); pod != nil && (!pod.Identities.Empty() || pod.Egress != nil) {
			r.identified[addr] = true
		}
	}
	if awaits := awaitsEgressPod(r.egress, r.node); change.Cluster != nil || awaits != r.cluster.AwaitsEgressPod {
		r.cluster = new(*cmp.Or(change.Cluster, r.cluster))
		r.cluster.AwaitsEgressPod, change.Cluster = awaits, r.cluster
	}
	r.podsChanged = false
	// New maps, because ranging over one that was once large stays slow.
	r.pending, r.touched = map[string]*Service{}, map[netip.Addr]bool{}
	return change
}

func (r *Resolver) resolveCluster() *dataplane.Cluster {
	if !r.clusterChanged {
		return nil
	}
	hosts, inside := r.node.hosts, r.node.inside
	c := r.node.survey()
	for _, addr := range inOnlyOne(hosts, r.node.hosts) {
		r.rehosted[addr], r.touched[addr] = true, true
	}
	if r.clusterChanged = false; inside == nil || !inside.Equal(c.Inside) {
		r.redoIf(func(s *resolved) bool { return s.hasEndpoint(func(e cluster.Endpoint) bool { return e.Pod == "" }) })
	}
	return c
}

func (r *Resolver) redoRehosted() {
	if len(r.rehosted) > 0 {
		r.redoIf(func(s *resolved) bool {
			return s.hasEndpoint(func(e cluster.Endpoint) bool { return r.rehosted[e.IP] }) ||
				slices.ContainsFunc(s.Plan.Addresses, func(a balancer.Address) bool { return r.rehosted[a.IP] })
		})
		clear(r.rehosted)
	}
}

// redoHostPorts finds the Services with a port that the host has taken or given up.
func (r *Resolver) redoHostPorts() {
	if !r.hostPortsStale {
		return
	}
	r.hostPortsStale = false
	flipped := r.node.listHostPorts()
	for _, s := range r.onNode {
		for _, l := range s.Plan.Listeners {
			if s.Plan.Delivery == v1beta1.DeliveryNodePorts {
				l.Span = balancer.Moved(l.Span, l.NodePort)
			}
			if slices.ContainsFunc(flipped, func(p HostPort) bool { return l.Contains(p.Port) }) {
				r.redo(s)
			}
		}
	}
}

// redo has a Service resolved again, unless a newer one is waiting.
func (r *Resolver) redo(s *resolved) {
	if _, waiting := r.pending[s.name]; !waiting {
		r.pending[s.name] = &s.Service
	}
}

func (r *Resolver) redoIf(affected func(*resolved) bool) {
	for _, s := range r.services {
		if affected(s) {
			r.redo(s)
		}
	}
}

// replace resolves a Service, which may be nil, in place of the last one of that name.
func (r *Resolver) replace(name string, service *Service) *dataplane.Service {
	if old := r.services[name]; old != nil {
		r.index(old, withdraw)
	}
	delete(r.services, name)
	delete(r.onNode, name)
	delete(r.faulty, name)
	if service == nil {
		return nil
	}
	s := resolveService(name, *service, r.node)
	if r.services[name] = s; s.usesAddressOf(r.node) {
		r.onNode[name] = s
	}
	if len(s.faults()) > 0 {
		r.faulty[name] = s
	}
	r.index(s, enrol)
	return s.state
}

// index enrols a Service in the lists of those that contend, or withdraws it.
func (r *Resolver) index(s *resolved, update func([]*resolved, *resolved) []*resolved) {
	for _, addr := range s.claimed(r.node) {
		if r.claimants[addr], r.touched[addr] = update(r.claimants[addr], s), true; len(r.claimants[addr]) == 0 {
			delete(r.claimants, addr)
		}
	}
	if namespace := s.state.Namespace; s.Plan.Egress {
		if r.egress[namespace] = update(r.egress[namespace], s); len(r.egress[namespace]) == 0 {
			delete(r.egress, namespace)
		}
		for addr, pods := range r.node.podsAt {
			if pods[len(pods)-1].Namespace == namespace {
				r.touched[addr] = true
			}
		}
	}
}

// Faults lists what cannot be served as planned, as of the last Resolve: the whole node's first, then by LoadBalancer.
func (r *Resolver) Faults() (faults []v1beta1.Fault) {
	for _, pod := range slices.SortedFunc(maps.Keys(r.identified), netip.Addr.Compare) {
		if faults = unknownCIDRs(pod, r.claimants[pod], r.node); faults != nil {
			break
		}
	}
	if r.node.socketsErr != nil && len(r.onNode) > 0 {
		faults = append(faults, unknownSockets(r.node.socketsErr))
	}
	for _, name := range slices.Sorted(maps.Keys(r.faulty)) {
		faults = append(faults, r.faulty[name].faults()...)
	}
	return faults
}
