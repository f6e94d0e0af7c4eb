package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

const (
	// sameEvent is how close together deaths count as one. Both sides of a partition then count alike.
	sameEvent = time.Second
	// slowestVerdict is how long, beyond the restart hold, a frozen speaker can take to be Down.
	slowestVerdict = 15 * time.Second
	// routersHold stands for a hold time that is left to the router. It is BIRD's default, and above FRR's.
	routersHold = 4 * time.Minute
	// fewServices can all be given new rules without delaying a failover.
	fewServices = 256
)

// deaths keeps traffic away from dead nodes before Kubernetes and the routers know of them.
type deaths struct {
	// step is how far this node lowers the MED of its equal paths, so that routers prefer them to a dead node's.
	// Each burst of deaths reserves three steps, and last is the highest reserved.
	// nodes are those that have died since step was zero, the latest at diedAt.
	step, last int
	nodes      []string
	diedAt     time.Time
	// unsettled is true until sameEvent after that. outbid is then set on the larger side, until it is taken.
	unsettled, outbid bool
	// cleared is what last was when it fell to zero, at clearedAt.
	cleared   int
	clearedAt time.Time
	// gone are the nodes whose pods get no new clients.
	gone map[string]bool
}

// recent notes the lost nodes, and returns step. That only rises, until they are all back or their sessions have
// timed out. Then it falls to zero. So a living node never sends a worse MED than a dead one did.
//
// Of a burst's three steps the first is taken at once, and the second leaves behind a node that died just after taking the first.
// Only the larger side takes the third, since a node that hears nobody may still be heard by the router.
func (d *deaths) recent(t *turn, m *membership, lost []string) int {
	for _, name := range lost {
		if m.peers[name].State != gossip.Down {
			continue
		}
		if d.step == 0 && t.now.Sub(d.clearedAt) < t.RestartHold+slowestVerdict {
			d.last = d.cleared // The node may have stopped before its own step fell.
		}
		if t.now.Sub(d.diedAt) >= sameEvent || d.step == 0 {
			d.step, d.last = d.last+1, d.last+3
		}
		if d.diedAt, d.unsettled = t.now, true; !slices.Contains(d.nodes, name) {
			d.nodes = append(d.nodes, name)
		}
	}
	if d.unsettled && t.reached(d.diedAt.Add(sameEvent)) {
		if d.step, d.unsettled, d.outbid = d.last, false, !m.view.Apart; m.view.Apart {
			d.step--
		}
	}
	var hold time.Duration
	for i := range m.Config.Peers {
		if peer := &m.Config.Peers[i]; peer.KeepsDeadRoutes() {
			hold = max(hold, cmp.Or(peer.Hold, routersHold))
		}
	}
	// Graceful restart has a router keep the routes for the restart hold after that.
	if hold == 0 || !slices.ContainsFunc(d.nodes, func(name string) bool { return !m.live(name) }) || t.reached(d.diedAt.Add(hold+t.RestartHold+5*time.Second)) {
		if d.step > 0 {
			d.cleared, d.clearedAt = d.last, t.now
		}
		d.step, d.last, d.nodes, d.unsettled = 0, 0, nil, false
	}
	return d.step
}

// findGone notes the nodes from which nothing answers. Where nothing is announced gossip decides nothing, and its port may be closed.
func (d *deaths) findGone(m *membership) {
	d.gone = map[string]bool{}
	for name, peer := range m.peers {
		if peer.Gone && m.announces() {
			d.gone[name] = true
		}
	}
}
