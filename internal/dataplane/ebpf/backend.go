// Package ebpf is the back end for direct mode and for pools' gateways. It stands in front of another
// back end, which is told everything too and serves whatever the programs leave to the stack.
//
// A change goes through reconcile.go, which has loader.go load the programs once something needs them, into
// the maps of config.go: services.go, addresses.go, ways.go and network.go each write some. In background.go,
// sweep.go expires flows and finds those that the hash has lost, and exchange.go tells the other speakers of them.
package ebpf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
)

// Port is the UDP port of wrapped packets, and of what speakers tell each other of flows.
const Port = 7959

// defaultMounts has the chart's place for the bpffs first.
var defaultMounts = []string{"/run/lb-controller/bpffs", "/sys/fs/bpf"}

// Options configures a Backend.
type Options struct {
	// Key gives the speakers' shared secret, or nil while there is none. Only Apply calls it.
	Key func() []byte
	// Wake is called, from other goroutines, when Apply has work. It must not block.
	Wake       func()
	Log        *slog.Logger
	Registerer prometheus.Registerer
	// MayPrecede, if set, knows the programs that ours need not come before.
	MayPrecede func(ebpf.ProgramID) bool

	// hooks is for tests.
	hooks *hooks.Options
}

// Backend is a dataplane.CountingBackend.
type Backend struct {
	inner   dataplane.Backend
	options Options
	log     *slog.Logger
	metrics metrics
	socket  *net.UDPConn
	// poke makes Run look at the fields below, and at the watcher's news.
	poke chan struct{}
	// toldPrograms and blockingNewPods are the Cluster.Programs, and the forced AwaitsEgressPod, that inner was last given.
	toldPrograms, blockingNewPods bool
	faults                        []v1beta1.Fault

	mu     sync.Mutex
	closed bool
	state  dataplane.State
	key    []byte
	around surroundings
	loader loader
	// direct are the addresses that need the programs for their listeners.
	direct        map[netip.Addr]bool
	absent        map[string]absence
	absentChanged bool
	// stale is set by Run when Apply has work.
	stale   bool
	failure error
}

// New opens sockets in the calling thread's network namespace, and loads nothing. A node that cannot
// run the programs is no error: inner then serves direct Services as nat.
func New(options Options, inner dataplane.Backend) *Backend {
	b := &Backend{inner: inner, options: options, log: cmp.Or(options.Log, slog.Default()), poke: make(chan struct{}, 1), direct: map[netip.Addr]bool{}}
	b.metrics = b.newMetrics(options.Registerer)
	b.loader = loader{log: b.log, metrics: b.metrics}
	var hooksErr, socketErr error
	aroundErr := b.around.open(b.pokeRun)
	b.loader.hooks, hooksErr = hooks.Open(*cmp.Or(options.hooks, &hooks.Options{Mounts: defaultMounts, MayPrecede: options.MayPrecede}))
	b.socket, socketErr = listen()
	b.loader.unfit = errors.Join(aroundErr, hooksErr, socketErr)
	return b
}

func (b *Backend) pokeRun() {
	select {
	case b.poke <- struct{}{}:
	default:
	}
}

// Apply implements dataplane.Backend.
func (b *Backend) Apply(change dataplane.Change) error {
	change, err := b.apply(change, false, b.blockNewPods(change))
	return errors.Join(b.inner.Apply(change), err)
}

// Retry implements dataplane.Backend.
func (b *Backend) Retry(change dataplane.Change) error {
	change, err := b.apply(change, true, b.blockNewPods(change))
	return errors.Join(b.inner.Retry(change), err)
}

// blockNewPods precedes a load that egress waits for. The speaker hears of no pod during the load, so until
// its next turn the inner back end must keep unknown pods from sending with the node's address.
func (b *Backend) blockNewPods(change dataplane.Change) bool {
	if b.loader.kernel != nil || b.loader.err != nil || b.state.Cluster == nil {
		return false
	}
	for _, address := range change.Addresses {
		if address != nil && len(address.Egress) > 0 {
			change.Cluster = new(*cmp.Or(change.Cluster, b.state.Cluster))
			change.Cluster.AwaitsEgressPod = true
			_ = b.inner.Retry(change) // It is given the change again, and then reports any failure.
			return true
		}
	}
	return false
}

// apply does this back end's part, and gives the change for the inner one.
func (b *Backend) apply(change dataplane.Change, retry, blocking bool) (dataplane.Change, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.options.Key != nil {
		if key := b.options.Key(); !bytes.Equal(key, b.key) {
			b.key = slices.Clone(key)
			b.pokeRun()
		}
	}
	if change.Empty() && !b.stale && (!retry || b.failure == nil) {
		return change, b.failure
	}
	old := b.state.Cluster
	if b.state.Apply(change); b.state.Cluster == nil {
		return change, nil
	}
	b.failure, b.stale = b.reconcile(change, old), false
	d := diagnosis{surroundings: &b.around, state: &b.state, kernel: b.loader.kernel, noPrograms: b.loader.whyNotRunning(b.around.network)}
	b.faults = d.faults(b.direct)
	b.pokeRun()
	if running := b.loader.running(b.around.network); change.Cluster != nil || running != b.toldPrograms || blocking || b.blockingNewPods {
		change.Cluster = new(*b.state.Cluster)
		change.Cluster.Programs, b.toldPrograms = running, running
	}
	if b.blockingNewPods = blocking; blocking {
		change.Cluster.AwaitsEgressPod, b.stale = true, true
		b.options.Wake()
	}
	return change, b.failure
}

// Repairing implements dataplane.Backend. The programs check a flow again with its next packet.
func (b *Backend) Repairing(service string) bool { return b.inner.Repairing(service) }

// Settled implements dataplane.Backend.
func (b *Backend) Settled() bool { return b.inner.Settled() }

// Faults implements dataplane.Backend.
func (b *Backend) Faults() []v1beta1.Fault { return slices.Concat(b.inner.Faults(), b.faults) }

// Unavailable implements dataplane.Backend.
func (b *Backend) Unavailable() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.loader.whyNotRunning(b.around.network)
}

// Close implements dataplane.Backend, and closes the inner one.
func (b *Backend) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	b.closed = true
	b.loader.close()
	b.around.close()
	if b.socket != nil {
		b.socket.Close()
	}
	b.inner.Close()
}

// Cleanup removes the programs and their maps from the calling thread's network namespace.
func Cleanup() error { return cleanup(hooks.Options{Mounts: defaultMounts}) }

func cleanup(options hooks.Options) error {
	h, err := hooks.Open(options)
	if err != nil {
		return fmt.Errorf("%w; this needs the capabilities BPF and NET_ADMIN", err)
	}
	defer h.Close()
	return h.Remove()
}
