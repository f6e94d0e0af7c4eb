package ebpf

import (
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/maglev"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// table gives new clients their pods. All sets with the same pods share one, and nil has no pod.
type table struct {
	id    uint64
	pods  []netip.Addr
	slots []uint16
	users int
}

func (t *table) reference() programs.Table {
	if t == nil {
		return programs.Table{}
	}
	return programs.Table{Id: t.id, Slots: uint32(len(t.slots))}
}

func (t *table) pick(hash uint32) netip.Addr {
	if t == nil {
		return netip.Addr{}
	}
	return t.pods[t.slots[hash%uint32(len(t.slots))]]
}

// useTable finds or makes the table of some pods, which are sorted.
func (c *config) useTable(pods []netip.Addr) *table {
	if len(pods) == 0 {
		return nil
	}
	// Tenants choose their endpoints' addresses, so a weak hash would let one take another's table.
	content := binary.BigEndian.AppendUint32(nil, uint32(maglev.Size(len(pods))))
	for _, pod := range pods {
		content = append(content, pod.AsSlice()...)
	}
	sum := sha256.Sum256(content)
	id := max(binary.BigEndian.Uint64(sum[:]), 1)
	if c.tables[id] == nil {
		t := &table{id: id, pods: pods, slots: maglev.Table(pods)}
		chunks := map[programs.ChunkKey]programs.Chunk{}
		for slots := range slices.Chunk(t.slots, programs.ChunkSlots) {
			var chunk programs.Chunk
			for i, pod := range slots {
				chunk.Pods[i] = pods[pod].As16()
			}
			chunks[programs.ChunkKey{Table: id, Index: uint64(len(chunks))}] = chunk
		}
		c.chunks.set(id, chunks)
		c.tables[id] = t
	}
	c.tables[id].users++
	return c.tables[id]
}

func (c *config) releaseTable(t *table) {
	if t == nil {
		return
	}
	if t.users--; t.users == 0 {
		c.retired = append(c.retired, t)
	}
}

// dropRetiredTables must follow a flush.
func (c *config) dropRetiredTables() {
	for _, t := range c.retired {
		if t.users == 0 {
			delete(c.tables, t.id)
			c.chunks.set(t.id, nil)
		}
	}
	c.retired = nil
}
