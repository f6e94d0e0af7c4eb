package ebpf

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/cilium/ebpf/ringbuf"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/uplinks"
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
	relays      relays
	// sweepDue is set when the hash may have lost flows of this node's pods.
	sweepDue bool
	// exhausted has, by Service, the egress flows that have lately found no port.
	exhausted map[uint64]shortage
	handovers handovers
}

// programsRun is false too if no uplink takes both programs.
func (b *Backend) programsRun() bool {
	return b.kernel != nil && slices.ContainsFunc(b.network.uplinks, func(u uplinks.Uplink) bool {
		return b.kernel.unhooked[hooks.Point{Link: u.Index, Direction: hooks.Ingress}] == nil &&
			b.kernel.unhooked[hooks.Point{Link: u.Index, Direction: hooks.Egress}] == nil
	})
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
	start := time.Now()
	b.cleared = false
	loaded, err := b.hooks.Load(programs.Spec, "lbc_in", "lbc_out")
	if err != nil {
		return err
	}
	k := &kernel{familiar: map[string]bool{}, exhausted: map[uint64]shortage{}, sweepDue: true, flowEntries: loaded["flows"].MaxEntries()}
	k.handovers = handovers{untold: map[string]map[uint64]bool{}, heard: map[uint64]dataplane.Handover{}}
	if k.config, err = openConfig(loaded); err != nil {
		return err
	}
	if k.strays, err = ringbuf.NewReader(loaded["strays"]); err != nil {
		return fmt.Errorf("opening the ring of new flows: %w", err)
	}
	k.relays = k.inheritRelays()
	clear(b.absent)
	for name, addresses := range b.state.Cluster.Nodes {
		k.familiar[name] = slices.ContainsFunc(addresses, func(addr netip.Addr) bool {
			_, ok := k.nodes.inherited[addr.As16()]
			return ok
		})
		if !k.familiar[name] && len(k.nodes.inherited) > 0 && b.key != nil {
			b.absent[name] = noPrograms
		}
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
