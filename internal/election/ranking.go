package election

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"

	"github.com/lb-controller/lb-controller/internal/cluster"
)

// candidate is an eligible node, with what it is ranked by.
type candidate struct {
	name string
	// lacks names a Service that needs a pod on the node and has none, which puts the node out.
	lacks string
	merits
	hash [sha256.Size]byte
}

type merits struct {
	// offSubnet counts the addresses whose subnet the node is not on, and stranded those whose gateway it lacks.
	offSubnet, stranded int
	// serving is true if a Service, ranged or with an address for each pod, has a serving pod on the node.
	serving, pinned bool
	// staying counts those Services that have one that is not terminating.
	staying, weight int
}

// rank orders the candidates for Services that are sorted oldest first.
//
// A ranged Service is pinned to status.node, which announced it last. The pin comes after "has a serving
// pod" and before everything that a new pod or a returning node could change. So a pinned node keeps the
// address until its last pod has drained, and then gives way to any node that has one.
func rank(services []Service, candidates []candidate) []string {
	// key is the oldest Service's first address, whether or not it is announced now.
	var pin, key string
	// A move only saves a direct Service a hop, which is not worth another's connections.
	moveCuts := slices.ContainsFunc(services, func(s Service) bool { return !s.Direct() })
	for _, s := range services {
		if key == "" && len(s.Addresses) > 0 {
			key = s.Addresses[0].IP.String()
		}
		if s.Ranged && !s.AddressPerPod {
			pin = cmp.Or(pin, s.Status.Node)
		}
		if (s.Ranged || s.AddressPerPod) && len(s.Addresses) > 0 && (!moveCuts || !s.Direct()) {
			for i := range candidates {
				candidates[i].countPods(&s)
			}
		}
	}
	for i := range candidates {
		candidates[i].pinned, candidates[i].hash = candidates[i].name == pin, hash(candidates[i].name, key)
	}
	return inOrder(candidates)
}

// inOrder is most of an election's work in a large cluster, where nearly all candidates differ only in their hash.
func inOrder(candidates []candidate) []string {
	order := make([]*candidate, len(candidates))
	for i := range candidates {
		order[i] = &candidates[i]
	}
	slices.SortFunc(order, func(a, b *candidate) int {
		if a.merits == b.merits {
			return bytes.Compare(a.hash[:], b.hash[:])
		}
		return cmp.Or(
			cmp.Compare(a.offSubnet, b.offSubnet),
			cmp.Compare(a.stranded, b.stranded),
			trueFirst(a.serving, b.serving),
			trueFirst(a.pinned, b.pinned),
			cmp.Compare(b.staying, a.staying),
			cmp.Compare(b.weight, a.weight),
		)
	})
	names := slices.Grow([]string(nil), len(order))
	for _, c := range order {
		names = append(names, c.name)
	}
	return names
}

func (c *candidate) countPods(s *Service) {
	here := func(e cluster.Endpoint) bool { return e.Node == c.name && s.leadsTo(s.Addresses[0], e) }
	c.serving = c.serving || s.Slices.Serving(here)
	if s.Slices.Serving(func(e cluster.Endpoint) bool { return here(e) && !e.Terminating }) {
		c.staying++
	}
}

// hash gives MetalLB's order, so that a migration leaves each address on its node.
func hash(node, key string) [sha256.Size]byte {
	text := make([]byte, 0, 128)
	return sha256.Sum256(append(append(append(text, node...), '#'), key...))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// Witnesses orders the live nodes by a hash of a LoadBalancer's name. The first
// confirms a plan in which no node has a role.
func Witnesses(name string, nodes []Node) []string {
	candidates := make([]candidate, 0, len(nodes))
	for i := range nodes {
		if nodes[i].Live {
			candidates = append(candidates, candidate{name: nodes[i].Name, hash: hash(nodes[i].Name, name)})
		}
	}
	return inOrder(candidates)
}
