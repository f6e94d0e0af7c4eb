package ebpf

import (
	"cmp"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// A connection that no node has claimed may be reset only once every node that might have it has had its say.

// hosted sums up the pods that outside clients reach, by node.
type hosted map[string]hostedPods

type hostedPods struct {
	all, usable int
	// basis sums up where the hash sends the connections of their sets. A node's claims are the exceptions to that.
	basis uint64
}

func (h hosted) add(id uint64, set *podSet, step int) {
	if !set.outer {
		return
	}
	if set.sameEverywhere() {
		id *= cmp.Or(set.beforeLoss, set.outside).reference().Id | 1
	}
	if set.all.Affinity > 0 {
		id = ^id
	}
	for _, e := range set.all.Endpoints {
		pods := h[e.Node]
		pods.all, pods.basis = pods.all+step, pods.basis+uint64(step)*id
		if e.Usable {
			pods.usable += step
		}
		if h[e.Node] = pods; pods.all == 0 {
			delete(h, e.Node)
		}
	}
}

// informed gives the time until which no node can have had a claim to make that this one lacks. A node that
// is not heard may just be cut off, so it is given up only once Kubernetes too says that none of its pods serves.
func (p *peers) informed(absent map[string]absence, h hosted, now time.Time) time.Time {
	until := now
	for name, pods := range h {
		peer := p.byName[name]
		if peer == nil || p.key == nil || absent[name] == noPrograms {
			continue
		}
		if peer.basis == pods.basis {
			peer.agreed = peer.complete
		}
		givenUp := pods.usable == 0 && now.Sub(cmp.Or(peer.agreed, peer.greeted, now)) > silentAfter
		if nextHello := peer.agreed.Add(p.interval()); nextHello.Before(until) && !givenUp {
			until = nextHello
		}
	}
	return until
}

// writeInformed needs the lock, and must follow the notices. No flow need be checked again for it.
func (g *background) writeInformed() error {
	k, now := g.k, programs.Now()
	behind := time.Since(g.peers.informed(g.absent, k.hosted, time.Now()))
	k.written.Informed = now - min(now, uint64(behind))
	k.settings.Informed = k.written.Informed
	return k.maps["settings"].Put(uint32(0), &k.written)
}
