package ebpf

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// loadPause is the time between attempts to load, which may have failed only for want of memory.
const loadPause = time.Minute

// kernel is the loaded programs. Its maps may be used only under the Backend's lock.
type kernel struct {
	*config
	strays *ringbuf.Reader
	// flowEntries is the size of the map flows.
	flowEntries uint32
	// familiar are the nodes that the previous speaker steered to.
	familiar map[string]bool
	// attached is true once the maps are filled, and the programs may run.
	attached bool
	// unhooked has the error of each link that refuses the programs.
	unhooked    map[hooks.Point]error
	unreachable unreachable
	// sweepDue is set when the hash may have lost flows of this node's pods.
	sweepDue bool
	// exhausted has, by Service, the egress flows that have lately found no port.
	exhausted map[uint64]shortage
}

// reconcile brings the kernel in line with the State, into which a change has been worked.
func (b *Backend) reconcile(change dataplane.Change, oldCluster *dataplane.Cluster) error {
	cluster, oldNetwork := b.state.Cluster, b.network
	for ip, address := range change.Addresses {
		mark(b.direct, ip, address != nil && servesDirectly(address))
	}
	surveyErr := b.updateNetwork(change.Cluster != nil)
	addresses := change.Addresses
	nodesMoved := oldCluster != nil && change.Cluster != nil && !maps.EqualFunc(oldCluster.Nodes, cluster.Nodes, slices.Equal)
	if nodesMoved || oldNetwork == nil || b.network != oldNetwork && !b.network.sameLinks(oldNetwork) {
		addresses = b.allAddresses(change)
	}
	b.findWays(addresses)

	wasLoaded := b.kernel != nil
	if err := b.loadOrUnload(surveyErr); b.kernel == nil {
		return err
	}
	k := b.kernel
	if !wasLoaded {
		change, addresses = dataplane.Change(b.state), b.state.Addresses
	}
	if b.failure == nil {
		k.dropRetiredTables()
	}
	if b.absentChanged || b.network != oldNetwork {
		change.Cluster, b.absentChanged = cluster, false
	}
	b.write(change, addresses, nodesMoved)
	if err := k.flush(); err != nil {
		return err
	}
	if !k.attached || b.network != oldNetwork {
		k.attached = true
		b.ensureHooks()
	}
	return nil
}

func mark[K comparable](set map[K]bool, key K, member bool) {
	if set[key] = true; !member {
		delete(set, key)
	}
}

// allAddresses includes those that a change has deleted.
func (b *Backend) allAddresses(change dataplane.Change) map[netip.Addr]*dataplane.Address {
	all := maps.Clone(b.state.Addresses)
	maps.Copy(all, change.Addresses)
	return all
}

func (n *network) sameLinks(other *network) bool {
	return reflect.DeepEqual(n.uplinks, other.uplinks) && slices.Equal(n.defaults, other.defaults)
}

// updateNetwork keeps the last view if there is no newer one.
func (b *Backend) updateNetwork(clusterChanged bool) error {
	if b.surveyed != nil {
		b.network, b.surveyed = b.surveyed, nil
	}
	withPaths := len(b.direct) > 0
	if b.finder == nil || b.network != nil && !clusterChanged && withPaths == (b.network.paths != nil) {
		return nil
	}
	var err error
	// A dump is interrupted when links change during it.
	for range 5 {
		var n *network
		if n, err = survey(b.finder, b.state.Cluster, b.network, 0, withPaths); err == nil {
			b.network = n
			return nil
		}
	}
	b.log.Warn("cannot read the node's links", "error", err)
	return err
}

func (b *Backend) findWays(addresses map[netip.Addr]*dataplane.Address) {
	if b.network == nil {
		return
	}
	for ip, address := range addresses {
		way, problem := b.network.wayOut(ip, address, b.state.Cluster)
		mark(b.routed, ip, way.Way == programs.WayGateway)
		if b.noGateway[ip] = problem; problem == "" {
			delete(b.noGateway, ip)
		}
	}
}

// write stages a change, and these addresses in place of its own.
func (b *Backend) write(change dataplane.Change, addresses map[netip.Addr]*dataplane.Address, nodesMoved bool) {
	k := b.kernel
	if change.Cluster != nil {
		k.setInside(change.Cluster)
		k.setNetwork(b.network, change.Cluster, b.absent)
		k.unreachable = b.network.unreachable(change.Cluster, b.absent)
	}
	b.writeServices(change.Services, addresses, nodesMoved)
	for ip, pod := range change.Pods {
		k.setPod(ip, pod)
	}
}

// writeServices also looks at those that share a changed address, since they may have gained ports.
func (b *Backend) writeServices(services map[string]*dataplane.Service, addresses map[netip.Addr]*dataplane.Address, nodesMoved bool) {
	k, index, names := b.kernel, routesByService{}, map[string]bool{}
	for name := range services {
		names[name] = true
	}
	for ip, address := range addresses {
		way, _ := b.network.wayOut(ip, address, b.state.Cluster)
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

func (b *Backend) needsPrograms() bool { return len(b.direct)+len(b.routed) > 0 }

// loadOrUnload fails only if programs that should go are left.
func (b *Backend) loadOrUnload(surveyErr error) error {
	switch {
	case !b.needsPrograms():
		b.loadErr = nil
	case b.kernel != nil:
		return nil
	case b.loadErr == nil || time.Since(b.loadFailed) >= loadPause:
		err := b.unfit
		if err == nil && b.network == nil {
			err = surveyErr
		}
		if err == nil {
			err = b.load()
		}
		if err != nil && b.loadErr == nil {
			b.log.Warn("cannot load the eBPF programs, so this node serves direct Services as nat", "error", err)
		}
		if b.loadErr, b.loadFailed = err, time.Now(); err == nil {
			return nil
		}
	}
	if b.forgetKernel(); b.cleared || b.hooks == nil {
		return nil
	}
	err := b.hooks.Remove()
	b.cleared = err == nil
	return err
}

func (b *Backend) load() error {
	spec, err := programs.Spec()
	if err != nil {
		return err
	}
	start := time.Now()
	b.cleared = false
	loaded, err := b.hooks.Load(spec, "lbc_in", "lbc_out")
	if err != nil {
		return err
	}
	k := &kernel{familiar: map[string]bool{}, exhausted: map[uint64]shortage{}, sweepDue: true, flowEntries: loaded["flows"].MaxEntries()}
	if k.config, err = openConfig(loaded); err != nil {
		return err
	}
	if k.strays, err = ringbuf.NewReader(loaded["strays"]); err != nil {
		return fmt.Errorf("opening the ring of new flows: %w", err)
	}
	clear(b.absent)
	for name, addresses := range b.state.Cluster.Nodes {
		k.familiar[name] = slices.ContainsFunc(addresses, func(addr netip.Addr) bool {
			_, ok := k.nodes.inherited[addr.As16()]
			return ok
		})
		mark(b.absent, name, !k.familiar[name] && len(k.nodes.inherited) > 0 && b.key != nil)
	}
	b.kernel = k
	b.metrics.loaded.Set(1)
	b.log.Info("loaded the eBPF programs", "hooks", b.hooks.Kind(), "took", time.Since(start).Round(time.Millisecond))
	if !b.hooks.Pinned() {
		b.log.Warn("no bpffs is mounted at /sys/fs/bpf, so a restart of this speaker will interrupt direct Services; mount one on the node")
	}
	return nil
}

// forgetKernel leaves the programs themselves to the hooks.
func (b *Backend) forgetKernel() {
	if b.kernel != nil {
		b.kernel.strays.Close()
		b.kernel = nil
		b.metrics.loaded.Set(0)
		b.metrics.flows.Set(0)
		b.metrics.notices.Set(0)
	}
}

// ensureHooks reports whether the links that refuse the programs are others than before.
func (b *Backend) ensureHooks() (changed bool) {
	k := b.kernel
	mended, failed := b.hooks.Ensure(b.network.points())
	for _, point := range mended {
		b.log.Warn("another program removed or overtook an eBPF hook; it is first again", "link", b.network.linkName(point.Link))
		b.metrics.restored.Inc()
	}
	for point, err := range failed {
		if k.unhooked[point] == nil {
			b.log.Warn("cannot attach an eBPF program", "link", b.network.linkName(point.Link), "error", err)
		}
	}
	changed = !maps.EqualFunc(k.unhooked, failed, func(_, _ error) bool { return true })
	k.unhooked = failed
	return changed
}

// errUnloaded ends background work on programs that have gone meanwhile.
var errUnloaded = errors.New("the programs have been unloaded")

// with runs f under the lock, if these programs are still the loaded ones.
func (b *Backend) with(k *kernel, f func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if k == nil || b.kernel != k {
		return errUnloaded
	}
	return f()
}
