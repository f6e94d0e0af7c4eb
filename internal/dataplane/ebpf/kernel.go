package ebpf

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
)

// kernel is the loaded programs. Its maps may be used only under the Backend's lock.
type kernel struct {
	*config
	strays *ringbuf.Reader
	// flowEntries is the size of the map flows.
	flowEntries uint32
	// previousPeers are the nodes that the previous speaker steered to.
	previousPeers map[string]bool
	// attached is true once the maps are filled, and the programs may run.
	attached bool
	// unhooked has the error of each link that refuses the programs.
	unhooked    map[hooks.Point]error
	unreachable unreachable
	relays      relays
	// sweepDue is set when the hash may have lost flows of this node's pods.
	sweepDue bool
	// exhausted has, by Service, the egress flows that have lately found no port.
	exhausted    map[uint64]shortage
	steerReports steerReports
}

func openKernel(loaded map[string]*ebpf.Map) (k *kernel, err error) {
	k = &kernel{
		previousPeers: map[string]bool{}, exhausted: map[uint64]shortage{}, sweepDue: true, flowEntries: loaded["flows"].MaxEntries(),
		steerReports: steerReports{untold: map[string]map[uint64]bool{}, heard: map[uint64]dataplane.SteerReport{}},
	}
	if k.config, err = openConfig(loaded); err != nil {
		return nil, err
	}
	if k.strays, err = ringbuf.NewReader(loaded["strays"]); err != nil {
		return nil, fmt.Errorf("opening the ring of new flows: %w", err)
	}
	k.relays = k.inheritRelays()
	return k, nil
}

// inheritPeers gives the nodes that the previous speaker did not steer to, if a hello can tell later that they run the programs.
func (k *kernel) inheritPeers(cluster *dataplane.Cluster, hearsHellos bool) map[string]absence {
	absent := map[string]absence{}
	for name, addresses := range cluster.Nodes {
		k.previousPeers[name] = slices.ContainsFunc(addresses, func(addr netip.Addr) bool {
			_, ok := k.nodes.inherited[addr.As16()]
			return ok
		})
		if !k.previousPeers[name] && len(k.nodes.inherited) > 0 && hearsHellos {
			absent[name] = noPrograms
		}
	}
	return absent
}

// errUnloaded ends background work on programs that have gone meanwhile.
var errUnloaded = errors.New("the programs have been unloaded")

// with runs f under the lock, if these programs are still the loaded ones.
func (b *Backend) with(k *kernel, f func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if k == nil || b.loader.kernel != k {
		return errUnloaded
	}
	return f()
}
