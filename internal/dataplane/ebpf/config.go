package ebpf

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/cilium/ebpf"
	"go4.org/netipx"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// patience is how long a connection that no pod's node has claimed is kept from being reset.
const patience = 2 * time.Second

// wholeNode owns the entries that belong to no Service.
type wholeNode struct{}

// config is the maps that tell the programs what to do.
type config struct {
	maps map[string]*ebpf.Map
	// written is what the kernel has of the settings.
	settings, written programs.Settings

	uplinks    entries[wholeNode, uint32, programs.Uplink]
	inside     entries[wholeNode, programs.PrefixKey, uint8]
	nodes      entries[wholeNode, [16]byte, programs.Node]
	nodeMACs   entries[wholeNode, programs.MACKey, uint8]
	localPods  entries[netip.Addr, [16]byte, programs.LocalPod]
	pods       entries[string, programs.PodKey, programs.Pod]
	chunks     entries[uint64, programs.ChunkKey, programs.Chunk]
	podSets    entries[string, uint64, programs.PodSet]
	sources    entries[string, programs.SourceKey, uint8]
	addresses  entries[netip.Addr, [16]byte, programs.Address]
	listeners  entries[netip.Addr, programs.PortKey, programs.Listener]
	identities entries[netip.Addr, programs.PortKey, programs.Identity]
	// stages has them all, each before those that point to it.
	stages []entry[string, stage]

	services map[uint64]*service
	tables   map[uint64]*table
	// localEndpoints counts the sets that have an endpoint on this node, which need not be a Pod that the speaker knows.
	localEndpoints map[netip.Addr]int
	hosted         hosted
	// retired tables stay until the next change, for the packets that are reading them.
	retired []*table
}

// openConfig reads what the maps hold.
func openConfig(maps map[string]*ebpf.Map) (*config, error) {
	c := &config{maps: maps, services: map[uint64]*service{}, tables: map[uint64]*table{}, localEndpoints: map[netip.Addr]int{}, hosted: hosted{}}
	c.stages = []entry[string, stage]{
		{"uplinks", &c.uplinks}, {"inside", &c.inside}, {"nodes", &c.nodes}, {"node_macs", &c.nodeMACs}, {"local_pods", &c.localPods},
		{"pods", &c.pods}, {"chunks", &c.chunks}, {"pod_sets", &c.podSets}, {"sources", &c.sources},
		{"addresses", &c.addresses}, {"listeners", &c.listeners}, {"identities", &c.identities},
	}
	for _, s := range c.stages {
		if err := s.value.inherit(maps[s.key]); err != nil {
			return nil, err
		}
	}
	if err := maps["settings"].Lookup(uint32(0), &c.settings); err != nil {
		return nil, fmt.Errorf("reading the programs' settings: %w", err)
	}
	c.written = c.settings
	c.settings.Patience, c.settings.TunnelPort = uint64(patience), Port
	return c, nil
}

// flush writes before it deletes, so that a packet meets the old configuration or the new, and never a gap.
func (c *config) flush() error {
	backward := slices.Clone(c.stages)
	slices.Reverse(backward)
	dirty := c.settings != c.written
	for _, pass := range []struct {
		stages []entry[string, stage]
		step   func(stage) (bool, error)
	}{{c.stages, stage.put}, {backward, stage.prune}, {c.stages, stage.put}} { // Pruning may have made room.
		for _, s := range pass.stages {
			changed, err := pass.step(s.value)
			if dirty = dirty || changed; err != nil {
				_ = c.newGeneration() // The first error says enough.
				return err
			}
		}
	}
	if !dirty {
		return nil
	}
	return c.newGeneration()
}

// newGeneration has the programs check each flow against the maps again.
func (c *config) newGeneration() error {
	c.settings.Generation++
	if err := c.maps["settings"].Put(uint32(0), &c.settings); err != nil {
		return fmt.Errorf("writing the programs' settings: %w", err)
	}
	c.written = c.settings
	return nil
}

// setInside tells the programs what is inside the cluster.
func (c *config) setInside(cluster *dataplane.Cluster) {
	inside := map[programs.PrefixKey]uint8{}
	for _, prefix := range prefixesOf(cluster.Inside) {
		inside[programs.NewPrefixKey(prefix)] = 1
	}
	c.inside.set(wholeNode{}, inside)
	c.settings.AwaitsEgressPod = 0
	if cluster.AwaitsEgressPod {
		c.settings.AwaitsEgressPod = 1
	}
}

// prefixesOf keeps an IPv6 prefix such as ::/0 from covering the IPv4 addresses, which the maps keep in mapped form.
func prefixesOf(set *netipx.IPSet) []netip.Prefix {
	var builder netipx.IPSetBuilder
	builder.AddSet(set)
	builder.RemovePrefix(netip.MustParsePrefix("::ffff:0:0/96"))
	set, _ = builder.IPSet() // It has been given nothing invalid.
	return set.Prefixes()
}

// idOf numbers a thing by its name, so that every node and every run of a speaker agree.
func idOf(name ...string) uint64 {
	sum := sha256.Sum256([]byte(strings.Join(name, "\x00")))
	return max(binary.BigEndian.Uint64(sum[:]), 1)
}
