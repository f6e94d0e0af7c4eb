package ebpf

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// batchSize is how many entries one system call reads.
const batchSize = 1024

// reader goes through a map in batches. Entries may come and go meanwhile.
type reader[K, V any] struct {
	cursor ebpf.MapBatchCursor
	keys   [batchSize]K
	values [batchSize]V
}

func (r *reader[K, V]) next(m *ebpf.Map, visit func(*K, *V)) (more bool, err error) {
	n, err := m.BatchLookup(&r.cursor, r.keys[:], r.values[:], nil)
	for i := range n {
		visit(&r.keys[i], &r.values[i])
	}
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return false, nil
	} else if err != nil {
		return false, fmt.Errorf("reading the eBPF map %v: %w", m, err)
	}
	return true, nil
}

func readAll[K, V any](m *ebpf.Map, visit func(*K, *V)) (err error) {
	for r, more := new(reader[K, V]), true; more; {
		more, err = r.next(m, visit)
	}
	return err
}

func deleteKey[K any](m *ebpf.Map, key *K) error {
	if err := m.Delete(key); !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	return nil
}

func isFull(err error) bool { return errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ENOSPC) }

// entries keeps a map in line with what its owners want, at a cost that follows the change. No two
// owners want one key.
type entries[O, K, V comparable] struct {
	m       *ebpf.Map
	byOwner map[O][]entry[K, V]
	// inherited is what an earlier speaker left, and no owner has asked for yet.
	inherited map[K]V
	// puts and deletes wait for the kernel. What fails stays in them.
	puts    map[K]entry[O, V]
	deletes map[K]bool
}

type entry[K, V any] struct {
	key   K
	value V
}

// stage is entries of any type.
type stage interface {
	inherit(*ebpf.Map) error
	put() (changed bool, err error)
	prune() (changed bool, err error)
}

func (e *entries[O, K, V]) inherit(m *ebpf.Map) error {
	*e = entries[O, K, V]{m: m, byOwner: map[O][]entry[K, V]{}, inherited: map[K]V{}, puts: map[K]entry[O, V]{}, deletes: map[K]bool{}}
	return readAll(m, func(key *K, value *V) { e.inherited[*key] = *value })
}

// set replaces an owner's entries. It uses wanted up.
func (e *entries[O, K, V]) set(owner O, wanted map[K]V) {
	old := e.byOwner[owner]
	delete(e.byOwner, owner)
	if len(wanted) > 0 {
		list := make([]entry[K, V], 0, len(wanted))
		for key, value := range wanted {
			list = append(list, entry[K, V]{key, value})
		}
		e.byOwner[owner] = list
	}
	for _, had := range old {
		if value, ok := wanted[had.key]; !ok {
			delete(e.puts, had.key)
			e.deletes[had.key] = true
		} else if value == had.value {
			delete(wanted, had.key)
		}
	}
	for key, value := range wanted {
		if had, ok := e.inherited[key]; !ok || had != value {
			e.puts[key] = entry[O, V]{owner, value}
		}
		delete(e.inherited, key)
		delete(e.deletes, key)
	}
}

// put writes what is new. A full map is no error: unplaced says who is affected.
func (e *entries[O, K, V]) put() (changed bool, err error) {
	for key, pending := range e.puts {
		if err := e.m.Put(&key, &pending.value); err == nil {
			delete(e.puts, key)
			changed = true
		} else if !isFull(err) {
			return changed, fmt.Errorf("writing to the eBPF map %v: %w", e.m, err)
		}
	}
	if changed && len(e.puts) == 0 {
		e.puts = map[K]entry[O, V]{} // A Go map never shrinks.
	}
	return changed, nil
}

// prune deletes what nobody wants.
func (e *entries[O, K, V]) prune() (changed bool, err error) {
	for key := range e.inherited {
		e.deletes[key] = true
	}
	e.inherited = nil
	for key := range e.deletes {
		if err := deleteKey(e.m, &key); err != nil {
			return true, fmt.Errorf("deleting from the eBPF map %v: %w", e.m, err)
		}
	}
	if changed = len(e.deletes) > 0; changed {
		e.deletes = map[K]bool{}
	}
	return changed, nil
}

// unplaced yields the owner of each entry that found no room.
func (e *entries[O, K, V]) unplaced(yield func(O) bool) {
	for _, pending := range e.puts {
		if !yield(pending.key) {
			return
		}
	}
}
