package decide

import (
	"net/netip"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// followMembers queues the elections that a change among the nodes calls for.
func (c *Core) followMembers() {
	lost, changed := c.members.recount()
	if lost == 0 && !changed {
		return
	}
	c.announcer.routes.NodeIndex = c.members.index()
	c.queue.lose(c.services, lost)
	if lost > 0 && len(c.services.pinnedTo(c.Node)) > 0 {
		c.reporter.defend = true
	}
	if changed {
		c.queue.everything(c.services, c.now)
	} else {
		// Those elections change no winner here, and can wait until the addresses have moved.
		c.queue.everything(c.services, c.now.Add(time.Second))
	}
}

// electDue holds the urgent elections and some of the others, and returns how many.
func (c *Core) electDue() (count int) {
	for name := range c.queue.urgent {
		c.elect(name)
		count++
	}
	if count > 0 {
		c.queue.urgent = map[string]bool{} // A map that was once large stays slow to walk.
	}
	// About 10 ms of work. A joining node announces nothing until it has been through them all.
	limit := count + 8192/(len(c.members.Nodes)+16)
	for name := range c.queue.later {
		if c.join.joined && (count > limit || c.now.Before(c.queue.notBefore)) {
			break
		}
		c.elect(name)
		count++
	}
	return count
}

// elect holds the elections of a LoadBalancer and those that share its addresses, and passes on the result.
func (c *Core) elect(name string) {
	c.Progress()
	c.queue.done(name)
	sharers := c.services.sharers(name)
	if len(sharers) == 0 {
		return
	}
	poll := c.members.poll(sharers)
	for _, s := range sharers {
		c.queue.done(s.Name)
		c.services.touched[s.Name] = true
		for _, address := range s.announced {
			// Once for each address, however many share it.
			if c.services.on[address.IP][0] != s {
				continue
			}
			c.announcer.claim(poll, address.IP, s.layer2Winner)
			c.announcer.route(poll, address)
			if c.rules.outage.declared {
				c.announcer.handOver(poll, address.IP, c.join.started)
			}
		}
		s.covering = s.covering && s.bgpRank != 0 && poll.bgpRank > 0
		s.result, s.bgpReporter = poll.result, reporterOf(s, poll.bgp)
		c.rules.want(s, forwarding.Service{
			Plan: s.Plan, Slices: s.slices, NodeAddresses: nodeAddresses(s, c.members.own()),
			// A speaker that is still joining may not have won its election yet, and must not disturb a call.
			Announcing: s.isEntry() || !c.join.joined && s.Status.Node == c.Node,
		})
	}
}

// reporterOf finds the best-ranked node to which the status gives a BGP role.
func reporterOf(s *service, bgp election.Result) string {
	for _, node := range bgp.Ranked {
		if len(s.recorded(node).BGP) > 0 {
			return node
		}
	}
	return ""
}

// nodeAddresses lists a node's addresses in a Service's pool of node addresses.
func nodeAddresses(s *service, node *cluster.Node) []netip.Addr {
	if s.Delivery != v1beta1.DeliveryNodeAddresses || s.NodePool == nil || node == nil {
		return nil
	}
	// The controller has checked the selectors.
	if selectors, err := config.NewSelectors(s.NodePool.NodeSelectors); err != nil || !selectors.Matches(node.Labels) {
		return nil
	}
	return node.Addresses(s.NodePool.Type)
}
