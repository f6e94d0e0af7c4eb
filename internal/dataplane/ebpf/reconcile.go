package ebpf

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane"
)

// reconcile brings the kernel in line with the State, into which a change has been worked.
func (b *Backend) reconcile(change dataplane.Change, oldCluster *dataplane.Cluster) error {
	cluster, oldNetwork := b.state.Cluster, b.around.network
	for ip, address := range change.Addresses {
		mark(b.direct, ip, address != nil && servesDirectly(address))
	}
	surveyErr := b.around.update(cluster, change.Cluster != nil, len(b.direct) > 0)
	if surveyErr != nil {
		b.log.Warn("cannot read the node's links", "error", surveyErr)
	}
	if b.around.network != nil {
		surveyErr = nil // The last one will do.
	}
	addresses := change.Addresses
	if oldNetwork == nil || b.around.network != oldNetwork && !b.around.network.sameLinks(oldNetwork) {
		addresses = union(b.state.Addresses, addresses)
	}
	moved := b.addressesOfMovedNodes(oldCluster)
	addresses = union(addresses, moved)
	b.around.findWays(addresses, cluster)

	wasLoaded := b.loader.kernel != nil
	if err := b.loader.want(len(b.direct)+len(b.around.routed) > 0, surveyErr); b.loader.kernel == nil {
		return err
	}
	k := b.loader.kernel
	if !wasLoaded {
		b.absent = k.inheritPeers(cluster, b.key != nil)
		change, addresses = dataplane.Change(b.state), b.state.Addresses
	}
	if b.failure == nil {
		k.dropRetiredTables()
	}
	if b.absentChanged || b.around.network != oldNetwork {
		change.Cluster, b.absentChanged = cluster, false
	}
	b.write(change, union(addresses, k.relays.takeLapsed(&b.state)), len(moved) > 0)
	if len(change.Pods) > 0 {
		k.checkEgressPorts(time.Now()) // A new pod's drops count from here, and not from the next check.
	}
	if err := k.flush(); err != nil {
		return err
	}
	if !k.attached || b.around.network != oldNetwork {
		k.attached = true
		b.loader.attach(b.around.network)
	}
	return nil
}

func mark[K comparable](set map[K]bool, key K, member bool) {
	if set[key] = true; !member {
		delete(set, key)
	}
}

func union[K comparable, V any](a, b map[K]V) map[K]V {
	if len(b) == 0 {
		return a
	}
	both := maps.Clone(b)
	maps.Copy(both, a)
	return both
}

// addressesOfMovedNodes gives the Services' addresses whose entries name a node that has come, gone or been renumbered.
func (b *Backend) addressesOfMovedNodes(old *dataplane.Cluster) map[netip.Addr]*dataplane.Address {
	now := b.state.Cluster
	if old == nil || old == now || b.loader.kernel == nil {
		return nil
	}
	moved, found := map[string]bool{}, map[netip.Addr]*dataplane.Address{}
	for name := range union(old.Nodes, now.Nodes) {
		mark(moved, name, !slices.Equal(old.Nodes[name], now.Nodes[name]))
	}
	if len(moved) == 0 {
		return nil
	}
	for ip := range b.direct {
		address := b.state.Addresses[ip]
		if moved[address.Announcer] || slices.ContainsFunc(address.Egress, func(run dataplane.EgressPorts) bool { return moved[run.Node] }) {
			found[ip] = address
		}
	}
	for _, s := range b.loader.kernel.services {
		for _, set := range s.sets {
			if slices.ContainsFunc(set.all.Endpoints, func(e dataplane.Endpoint) bool { return moved[e.Node] }) {
				for _, ip := range s.state.Addresses {
					found[ip] = b.state.Addresses[ip]
				}
			}
		}
	}
	return found
}

func (n *network) sameLinks(other *network) bool {
	return reflect.DeepEqual(n.uplinks, other.uplinks) && slices.Equal(n.defaults, other.defaults)
}

// write stages a change, and these addresses in place of its own.
func (b *Backend) write(change dataplane.Change, addresses map[netip.Addr]*dataplane.Address, nodesMoved bool) {
	k := b.loader.kernel
	if change.Cluster != nil {
		k.setInside(change.Cluster)
		k.setNetwork(b.around.network, change.Cluster, b.absent)
		k.unreachable = b.around.network.unreachable(change.Cluster, b.absent)
	}
	b.writeServices(change.Services, addresses, nodesMoved)
	for ip, pod := range change.Pods {
		k.setPod(ip, pod)
	}
}

// writeServices also looks at those that share a changed address, since they may have gained ports.
func (b *Backend) writeServices(services map[string]*dataplane.Service, addresses map[netip.Addr]*dataplane.Address, nodesMoved bool) {
	k, index, names := b.loader.kernel, routesByService{}, map[string]bool{}
	for name := range services {
		names[name] = true
	}
	for ip, address := range addresses {
		way, _ := b.around.network.wayOut(ip, address, b.state.Cluster)
		k.relays.amend(ip, &way, &b.state)
		k.setAddress(ip, &b.state, way)
		if address != nil {
			for _, name := range servicesOn(address) {
				names[name] = true
			}
		}
	}
	for name := range names {
		k.sweepDue = k.setService(name, &b.state, index, nodesMoved) || k.sweepDue
	}
}

func servicesOn(address *dataplane.Address) (names []string) {
	for r := range address.Routes.Each {
		names = append(names, r.Service)
	}
	for _, run := range address.Egress {
		names = append(names, run.Service)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
