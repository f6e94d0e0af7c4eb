package decide

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// followMembers queues the elections that a change among the nodes calls for.
func (c *Core) followMembers() {
	m := c.members
	m.stale = m.gateways.settle(c.turn, m.speakers, !c.join.started) || m.stale
	stale, suspects := m.stale, m.suspects
	lost, changed := m.recount()
	if !slices.Equal(suspects, m.suspects) {
		c.queue.suspect(c.services, m.suspects)
	}
	dead := lost
	if !c.join.started && len(m.Nodes) == 1 {
		// No other node can have left behind the routes of one that died while this speaker was away.
		dead = slices.DeleteFunc(slices.Sorted(maps.Keys(m.peers)), func(name string) bool { return !m.peers[name].Gone || slices.Contains(c.deaths.nodes, name) })
	}
	if c.announcer.routes.SetDeaths(c.deaths.recent(c.turn, m, dead)); take(&c.deaths.outbid) {
		c.announcer.routes.Outbid()
	}
	c.avoidGone(stale, len(lost) > 0)
	if len(lost) == 0 && !changed {
		return
	}
	c.announcer.routes.NodeIndex = m.index()
	c.queue.lose(c.services, lost)
	if len(lost) > 0 && len(c.services.pinnedTo(c.Node)) > 0 {
		c.reporter.defend = true
	}
	if changed {
		c.queue.everything(c.services, c.now)
	} else {
		// Those elections change no winner here, and can wait until the addresses have moved.
		c.queue.everything(c.services, c.now.Add(time.Second))
	}
}

// avoidGone keeps new clients from the pods of dead nodes. That changes the rules of every Service with
// a pod there, so in a large cluster it waits for the turn after the one that moves the addresses.
func (c *Core) avoidGone(changed, failingOver bool) {
	if changed {
		c.deaths.findGone(c.members)
	}
	if failingOver && len(c.services.byName) > fewServices {
		c.wakeAt(c.now)
	} else {
		c.Forwarding.SetLostNodes(c.deaths.gone)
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
	entries := make([]map[netip.Addr]forwarding.Entry, len(sharers))
	for index := 0; ; index++ {
		voting := slices.DeleteFunc(slices.Clone(sharers), func(s *service) bool { return index >= len(s.sets) })
		if len(voting) == 0 {
			break
		}
		p := holdElections(c.members, voting, index, c.Forwarding.Steers)
		for i, s := range sharers {
			if index < len(s.sets) {
				c.passOn(p, s, &s.sets[index])
				p.record(s, &s.sets[index])
				entries[i] = c.replies.addEntries(entries[i], p, s, &s.sets[index])
			}
		}
	}
	for i, s := range sharers {
		c.queue.done(s.Name)
		c.services.touched[s.Name] = true
		c.rules.want(s, forwarding.Service{
			Plan: s.Plan, Slices: s.slices, NodeAddresses: nodeAddresses(s, c.members.own()), Entries: entries[i],
			// A speaker that is still joining may not have won its election yet, and must not disturb a call.
			Announcing: slices.ContainsFunc(s.sets, func(set addressSet) bool { return set.isEntry() }) || !c.join.joined && s.Status.Node == c.Node,
		})
	}
}

// passOn gives the elections to the announcer, once for each address however many share it.
func (c *Core) passOn(p *elections, s *service, set *addressSet) {
	for _, address := range set.addresses {
		if c.services.on[address.IP][0] != s {
			continue
		}
		c.announcer.claim(p, address.IP, set.layer2Winner)
		c.announcer.route(p, address)
		if c.rules.outage.declared {
			c.announcer.handOver(p, address.IP, c.join.started)
		}
	}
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
