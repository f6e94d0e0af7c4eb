package decide

import (
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

const (
	// sameEvent is how close together deaths count as one. Both sides of a partition then count alike.
	sameEvent = time.Second
	// slowestVerdict is how long, beyond the restart hold, a frozen speaker can take to be Down.
	slowestVerdict = 15 * time.Second
	// fewServices can all be given new rules without delaying a failover.
	fewServices = 256
)

// deaths keeps traffic away from dead nodes before Kubernetes and the routers know of them.
type deaths struct {
	// count is of the events since routers last had no dead node's routes. nodes died in them, the latest at last.
	count int
	nodes []string
	last  time.Time
	// cleared is the count that fell to zero at clearedAt.
	cleared   int
	clearedAt time.Time
	// gone are the nodes whose pods get no new clients.
	gone map[string]bool
}

// recent counts the deaths whose routes a router without BFD may still have. It falls only to zero, when all
// those nodes are back or their sessions have timed out, so that a living node never sends worse than a dead one did.
func (d *deaths) recent(t *turn, m *membership, lost []string) int {
	for _, name := range lost {
		if m.peers[name].State != gossip.Down {
			continue
		}
		if d.count == 0 && t.now.Sub(d.clearedAt) < t.RestartHold+slowestVerdict {
			// The node may have stopped before its own count fell.
			d.count = d.cleared + 1
		} else if t.now.Sub(d.last) >= sameEvent || d.count == 0 {
			d.count++
		}
		if d.last = t.now; !slices.Contains(d.nodes, name) {
			d.nodes = append(d.nodes, name)
		}
	}
	var hold time.Duration
	for i := range m.Config.Peers {
		if peer := &m.Config.Peers[i]; peer.BFD == (config.BFD{}) {
			hold = max(hold, peer.Hold)
		}
	}
	// Graceful restart has a router keep the routes for the restart hold after that.
	if hold == 0 || !slices.ContainsFunc(d.nodes, func(name string) bool { return !m.live(name) }) || t.reached(d.last.Add(hold+t.RestartHold+5*time.Second)) {
		if d.count > 0 {
			d.cleared, d.clearedAt = d.count, t.now
		}
		d.count, d.nodes = 0, nil
	}
	return d.count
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
