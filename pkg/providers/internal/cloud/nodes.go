package cloud

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// Backends names the nodes as the cloud knows them. It leaves out a node that
// identify cannot name, such as a virtual one, and fails only when none is left.
func Backends[T any](nodes []providers.Node, needs string, identify func(providers.Node) (T, bool)) ([]T, error) {
	var backends []T
	for _, node := range nodes {
		if backend, ok := identify(node); ok {
			backends = append(backends, backend)
		}
	}
	if len(backends) == 0 && len(nodes) > 0 {
		return nil, fmt.Errorf("none of the %d nodes (such as %s) has %s. Check that the cloud's own controller manager has initialized them",
			len(nodes), nodes[0].Name, needs)
	}
	return backends, nil
}

// NodeAddresses gives one address of the family for each node.
func (g Goal) NodeAddresses(family capabilities.Family) ([]netip.Addr, error) {
	addresses, err := Backends(g.Nodes, "an internal "+string(family)+" address", func(node providers.Node) (netip.Addr, bool) {
		return Find(node.Addresses, func(address netip.Addr) bool { return FamilyOf(address) == family })
	})
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), err
}

// Subset picks at most limit backends for a cloud that takes no more. The pick
// differs by Service, and a node that comes or goes changes one entry at most.
// Under the Local policy any node may hold the only pod, so none is left out.
func Subset[T any](goal Goal, backends []T, limit int, name func(T) string) []T {
	if len(backends) <= limit || goal.Request.Local {
		return backends
	}
	rank := make(map[string]string, len(backends))
	for _, backend := range backends {
		rank[name(backend)] = digest(14, goal.Service.String(), name(backend))
	}
	return slices.SortedFunc(slices.Values(backends), func(a, b T) int { return cmp.Compare(rank[name(a)], rank[name(b)]) })[:limit]
}

// Roster adds instances to a balancer. A cloud refuses a whole batch for one
// instance that has stopped, and that must not keep the others out.
type Roster struct {
	// Refused tells that error from the rest.
	Refused func(error) bool
	// Serving counts the instances that are in. The caller adds those that already were.
	Serving int
	refused []string
	refusal error
}

// Add adds instances, size at a time. One that was refused is not tried again.
func (r *Roster) Add(instances []string, size int, add func([]string) error) error {
	instances = Filter(instances, func(instance string) bool { return !slices.Contains(r.refused, instance) })
	for batch := range slices.Chunk(instances, size) {
		switch err := add(batch); {
		case err == nil:
			r.Serving += len(batch)
		case !r.Refused(err):
			return err
		case len(batch) == 1:
			slog.Warn("leaving a node out of a load balancer", "instance", batch[0], "error", err)
			r.refused, r.refusal = append(r.refused, batch[0]), err
		default:
			if err := r.Add(batch, (len(batch)+1)/2, add); err != nil {
				return err
			}
		}
	}
	return nil
}

// Err is the last refusal, if no instance serves.
func (r *Roster) Err() error {
	if r.Serving > 0 {
		return nil
	}
	return r.refusal
}
