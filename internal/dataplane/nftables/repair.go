package nftables

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/conntrack"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/internal/dataplane/pace"
)

// repair brings conntrack in line in the background, so that no change waits for a large table.
type repair struct {
	flows *conntrack.Table
	due   chan struct{}

	mu sync.Mutex
	// addresses and removed wait for the next sweep. sweeping are the addresses of the one under way, or nil.
	addresses, sweeping map[netip.Addr]bool
	removed             []ruleset.Element
	err                 error
}

func newRepair(flows *conntrack.Table) *repair {
	return &repair{flows: flows, due: make(chan struct{}, 1), addresses: map[netip.Addr]bool{}}
}

func (r *repair) add(addresses []netip.Addr, removed []ruleset.Element) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, addr := range addresses {
		r.addresses[addr] = true
	}
	if r.removed = append(r.removed, removed...); len(addresses)+len(removed) > 0 {
		signal(r.due)
	}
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
	r.addresses, r.removed, r.sweeping = map[netip.Addr]bool{}, nil, addresses
	r.mu.Unlock()
	var err error
	judged := true
	if s := suspectsOf(addresses, removed); len(s.addresses) > 0 {
		judged, err = sweep(s)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err, r.sweeping = err, nil; err == nil && judged {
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
