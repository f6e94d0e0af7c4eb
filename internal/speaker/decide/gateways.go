package decide

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
)

const reasonGatewayLost = "GatewayLost"

// gatewayPeriod is how often a node asks each gateway whether it is there. A router gets about 100 questions a second at most.
func gatewayPeriod(speakers int) time.Duration { return time.Second * time.Duration(1+speakers/100) }

// gateways follows which nodes have lost which gateways.
type gateways struct {
	// named are those of the pools in use, and own those that this node finds lost.
	named []netip.Addr
	own   []cluster.Gateway
	// lost is what elections go by, for each node. It takes in the reports at due, unless that is zero.
	lost     map[string][]cluster.Gateway
	reported bool
	due      time.Time
}

func (g *gateways) note(node string, lost []cluster.Gateway) {
	g.reported = g.reported || !slices.Equal(lost, g.lost[node])
}

// settle reports whether lost has changed. When a router fails or returns, the nodes notice it one after another
// within a period. So the first report waits for the rest, or addresses would move to the slowest node and back.
func (g *gateways) settle(t *turn, speakers map[string]*cluster.Speaker, atOnce bool) bool {
	if !g.reported {
		return false
	}
	if g.due.IsZero() {
		g.due = t.now.Add(gatewayPeriod(len(speakers)) + time.Second)
	}
	if !atOnce && !t.reached(g.due) {
		return false
	}
	g.lost, g.reported, g.due = map[string][]cluster.Gateway{}, false, time.Time{}
	for name, speaker := range speakers {
		g.lost[name] = speaker.LostGateways
	}
	return true
}

// faults names the Services that enter at this node though it has lost their pool's gateway, since no other node could take them.
func (g *gateways) faults(self string, all *services) (faults []v1beta1.Fault) {
	if !slices.ContainsFunc(g.lost[self], func(lost cluster.Gateway) bool { return all.gateways[lost.IP] > 0 }) {
		return nil
	}
	for name, s := range all.byName {
		for _, lost := range g.lost[self] {
			if slices.ContainsFunc(s.sets, func(set addressSet) bool {
				return set.isEntry() && slices.ContainsFunc(set.addresses, func(a balancer.Address) bool { return a.Gateway == lost.IP })
			}) {
				faults = append(faults, v1beta1.Fault{
					Reason: reasonGatewayLost, LoadBalancer: name,
					Message: fmt.Sprintf("The gateway %s does not answer on %s, so clients beyond that network get no replies from here. "+
						"Check the router, and the pool's spec.gateways.", lost.IP, lost.Link),
				})
			}
		}
	}
	slices.SortStableFunc(faults, func(a, b v1beta1.Fault) int { return strings.Compare(a.LoadBalancer, b.LoadBalancer) })
	return faults[:min(len(faults), MaxFaults/2)]
}
