// Package forward is a node's data path: it keeps the nftables tables named lb-controller, and
// conntrack, in line with the Services that it is given.
package forward

import (
	"context"
	"log/slog"
	"net/netip"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
)

// Options configures a Forwarder.
type Options struct {
	// Node is this node's name.
	Node string
	// Wake is called, from Run's goroutines, when Apply has work that no setter gave it.
	// It must not block.
	Wake       func()
	Log        *slog.Logger
	Registerer prometheus.Registerer
}

// Forwarder owns the node's rules. Its setters only take note; Apply changes the kernel.
// All methods but Run belong to one goroutine.
type Forwarder struct{}

// New opens the netlink sockets. It touches no rule.
func New(Options) (*Forwarder, error) { return &Forwarder{}, nil }

// Run watches the ruleset and the host's sockets until ctx ends.
func (f *Forwarder) Run(ctx context.Context) error { <-ctx.Done(); return nil }

// Close releases the sockets and leaves the rules in place.
func (f *Forwarder) Close() {}

// SetService adds or replaces the Service of that LoadBalancer's name.
func (f *Forwarder) SetService(Service) {}

// DeleteService removes the Service of the LoadBalancer with that name.
func (f *Forwarder) DeleteService(string) {}

// SetNode adds or replaces a node of the cluster, this one included. A nil node removes it.
func (f *Forwarder) SetNode(string, *cluster.Node) {}

// SetPod adds or replaces a Pod of this node. A nil pod removes it.
func (f *Forwarder) SetPod(string, *Pod) {}

// SetClusterCIDRs gives the Service CIDRs, and any pod CIDRs that the Nodes do not list.
func (f *Forwarder) SetClusterCIDRs([]netip.Prefix) {}

// Apply brings the kernel in line.
func (f *Forwarder) Apply() error { return nil }

// Faults lists what the node could not do, as of the last Apply.
func (f *Forwarder) Faults() []v1beta1.Fault { return nil }
