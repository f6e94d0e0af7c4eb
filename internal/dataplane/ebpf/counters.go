package ebpf

import (
	"errors"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// shortageLasts is how long a Service counts as out of egress ports after a flow found none.
const shortageLasts = 30 * time.Second

// Count implements dataplane.Counter, with the inner back end's rows.
func (b *Backend) Count() (counters dataplane.Counters, err error) {
	if inner, ok := b.inner.(dataplane.Counter); ok {
		if counters, err = inner.Count(); err != nil {
			return counters, err
		}
	}
	b.mu.Lock()
	k := b.loader.kernel
	b.mu.Unlock()
	steered := map[programs.TrafficKey]uint64{}
	err = errors.Join(
		scan(b, k, "traffic", func(key *programs.TrafficKey, row *programs.Traffic) {
			if s := k.services[key.Service]; s != nil {
				counters.Traffic = append(counters.Traffic, trafficRow(s.name, key, row))
			}
			if key.Steered != 0 && key.Datagrams != 0 {
				steered[*key] = row.PacketsIn
			}
		}),
		scan(b, k, "drops", func(key *programs.DropKey, packets *uint64) {
			if s := k.services[key.Service]; s != nil {
				counters.Drops = append(counters.Drops, dataplane.Drop{Service: s.name, Reason: dataplane.DropReason(programs.DropReasons[key.Reason]), Packets: *packets})
			}
		}),
		b.with(k, func() error {
			k.noteSteered(steered)
			counters.SteerReports = k.heardSteerReports()
			return nil
		}))
	if errors.Is(err, errUnloaded) {
		err = nil
	}
	return counters, err
}

func trafficRow(service string, key *programs.TrafficKey, row *programs.Traffic) dataplane.Traffic {
	t := dataplane.Traffic{
		TrafficKey: dataplane.TrafficKey{Service: service, Pod: programs.Addr(key.Pod), UDP: key.Datagrams != 0, Steered: key.Steered != 0},
		Counts: dataplane.Counts{
			In: dataplane.Volume{Packets: row.PacketsIn, Bytes: row.BytesIn}, Out: dataplane.Volume{Packets: row.PacketsOut, Bytes: row.BytesOut},
			Connections: row.Connections, Refusals: row.Refusals, Answers: row.Answers, Repeats: row.Repeats,
		},
	}
	if !t.UDP && !t.Steered {
		t.FollowUps = row.PacketsIn - min(row.PacketsIn, row.Connections+row.Repeats)
	}
	return t
}

// scan visits a map's entries under the lock, which it lets go of between batches.
func scan[K, V any](b *Backend, k *kernel, name string, visit func(*K, *V)) (err error) {
	if k == nil {
		return errUnloaded
	}
	for r, more := new(reader[K, V]), true; more && err == nil; {
		err = b.with(k, func() (err error) {
			more, err = r.next(k.maps[name], visit)
			return err
		})
	}
	return err
}

// dropOldRows deletes the counters of Services and pods that are gone.
func (b *Backend) dropOldRows(k *kernel) error {
	return errors.Join(
		scan(b, k, "traffic", func(key *programs.TrafficKey, _ *programs.Traffic) {
			if s, pod := k.services[key.Service], programs.Addr(key.Pod); s == nil || pod.IsValid() && !s.has(pod) && b.state.Pods[pod] == nil {
				_ = deleteKey(k.maps["traffic"], key) // The next round tries again.
			}
		}),
		scan(b, k, "drops", func(key *programs.DropKey, _ *uint64) {
			if key.Service != 0 && k.services[key.Service] == nil {
				_ = deleteKey(k.maps["drops"], key)
			}
		}))
}

// shortage follows a Service's count of egress flows that found no port.
type shortage struct {
	count   uint64
	grew    time.Time
	lasting bool
}

// checkEgressPorts reports whether a Service has run out of ports, or recovered.
func (k *kernel) checkEgressPorts(now time.Time) (changed bool) {
	current := map[uint64]shortage{}
	for _, entries := range k.localPods.byOwner {
		id := entries[0].value.EgressService
		if _, done := current[id]; id == 0 || done {
			continue
		}
		var count uint64
		_ = k.maps["drops"].Lookup(&programs.DropKey{Service: id, Reason: programs.DropEgressPorts}, &count) // With no row it is 0.
		s, known := k.exhausted[id]
		if known && count > s.count {
			s.grew = now
		}
		s.count, s.lasting = count, now.Sub(s.grew) < shortageLasts
		current[id], changed = s, changed || s.lasting != k.exhausted[id].lasting
	}
	k.exhausted = current
	return changed
}
