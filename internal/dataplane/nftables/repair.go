package nftables

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/conntrack"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/internal/dataplane/pace"
)

// repair brings conntrack in line in the background, so that no change waits for a large table.
type repair struct {
	flows *conntrack.Table
	// due says that a sweep is, and changed that pending may give something else.
	due, changed chan struct{}

	mu sync.Mutex
	// addresses and removed wait for the next sweep. sweeping and sweepingRemoved are those of the one under way, or nil.
	addresses, sweeping      map[netip.Addr]bool
	removed, sweepingRemoved []ruleset.Element
	err                      error
}

func newRepair(flows *conntrack.Table) *repair {
	return &repair{flows: flows, due: make(chan struct{}, 1), changed: make(chan struct{}, 1), addresses: map[netip.Addr]bool{}}
}

func (r *repair) add(addresses []netip.Addr, removed []ruleset.Element) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, addr := range addresses {
		r.addresses[addr] = true
	}
	if r.removed = append(r.removed, removed...); len(addresses)+len(removed) > 0 {
		signal(r.due)
		signal(r.changed)
	}
}

// pending is what no sweep has finished with.
func (r *repair) pending() suspects {
	r.mu.Lock()
	addresses, removed := maps.Clone(r.addresses), slices.Concat(r.sweepingRemoved, r.removed)
	maps.Copy(addresses, r.sweeping)
	r.mu.Unlock()
	return suspectsOf(addresses, removed)
}

func (r *repair) status() (settled bool, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.addresses)+len(r.removed) == 0 && r.sweeping == nil, r.err
}

func (r *repair) awaits(addr netip.Addr) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.addresses[addr] || r.sweeping[addr]
}

func (r *repair) run(ctx context.Context, sweep func(suspects) (judged bool, err error), done func()) {
	rest := pace.Rest{Credit: time.Second, Longest: 500 * time.Millisecond}
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.due:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest.Left(time.Now())):
		}
		start := time.Now()
		if r.once(sweep) {
			rest.Worked(time.Now(), time.Since(start))
		} else {
			rest.Worked(time.Now(), rest.Longest) // A failure earns the longest rest.
		}
		done()
	}
}

// once reports whether a sweep did its work. If not, the work waits for the next.
func (r *repair) once(sweep func(suspects) (bool, error)) bool {
	r.mu.Lock()
	addresses, removed := r.addresses, r.removed
	r.addresses, r.removed, r.sweeping, r.sweepingRemoved = map[netip.Addr]bool{}, nil, addresses, removed
	r.mu.Unlock()
	var err error
	judged := true
	if s := suspectsOf(addresses, removed); len(s.addresses) > 0 {
		judged, err = sweep(s)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err, r.sweeping, r.sweepingRemoved = err, nil, nil; err == nil && judged {
		signal(r.changed)
		return true
	}
	maps.Copy(r.addresses, addresses)
	r.removed = append(r.removed, removed...)
	signal(r.due)
	return false
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
