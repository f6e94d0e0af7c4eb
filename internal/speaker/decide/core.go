// Package decide is all that a speaker decides: what its node forwards, announces and reports.
// It has no client, socket, goroutine or clock.
//
// A turn is these calls, in order. The caller carries out each result before it makes the next.
//
//	Read      the cluster's changed objects   -> whom to gossip with, and where to listen
//	Elect     gossip's view, the node's links -> what to stop answering for at once
//	Forward   and then Applied, until nil     -> the change to the data plane
//	Announce                                  -> layer 2, BGP and health checks, for what is forwarded
//	Report    what came of all that           -> the Speaker object, and when the next turn is due
package decide

import (
	"cmp"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
)

// Options are a Core's settings.
type Options struct {
	Node               string
	IgnoreExcludeLabel bool
	// ChecksProxy is true if the caller makes the Report's ProxyChecks. Without it no role waits for the cluster's proxy.
	ChecksProxy bool
	// RestartHold is how long routers keep a node's routes over a graceful restart.
	RestartHold time.Duration
	Log         *slog.Logger
	// Progress, if set, is called often in a long turn, for a watchdog.
	Progress func()
}

// Core is one node's decisions. It belongs to one goroutine, and changes nothing that it is given.
type Core struct {
	// Forwarding may be told of the host's sockets and addresses between Elect and Forward.
	Forwarding *forwarding.Resolver

	*turn
	members   *membership
	services  *services
	queue     queue
	join      join
	deaths    deaths
	replies   replies
	rules     *rules
	announcer *announcer
	roles     *roles
	reporter  reporter
}

// New makes the Core of a speaker that has just started.
func New(options Options) *Core {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	if options.Progress == nil {
		options.Progress = func() {}
	}
	t := &turn{Options: options}
	c := &Core{Forwarding: forwarding.New(options.Node), turn: t, members: newMembership(t), services: newServices(), queue: newQueue()}
	c.replies.members = c.members
	c.rules = newRules(t, c.services, c.Forwarding)
	c.announcer = newAnnouncer(t, c.services, c.members)
	c.roles = newRoles(t, c.services, c.members, c.announcer, c.rules)
	return c
}

// Read takes what has changed in the cluster. The first call must have all of it. The result is nil if it is as before.
func (c *Core) Read(events Events) *Setup {
	c.Forwarding.SetClusterCIDRs(events.ClusterCIDRs)
	for key, node := range events.Nodes {
		c.Forwarding.SetNode(key.Name, node)
	}
	for key, pod := range events.Pods {
		c.Forwarding.SetPod(key.String(), pod)
	}
	for key, stored := range events.LoadBalancers {
		if stored == nil {
			c.rules.forget(key.Name)
		}
		c.queue.urgent[key.Name] = true
		for _, left := range c.services.set(key.Name, stored) {
			if others := c.services.on[left.IP]; len(others) > 0 {
				c.queue.urgent[others[0].Name] = true
			} else {
				c.announcer.dropClaim(left.IP)
				c.announcer.dropRoute(left.IP)
			}
		}
	}
	for key, slice := range events.Slices {
		c.services.setSlice(key, slice, c.queue.urgent)
	}
	for key, speaker := range events.Speakers {
		if key.Name == c.Node && speaker == nil {
			c.reporter.written = false
		} else if key.Name == c.Node {
			c.announcer.routes.Recall(speaker.Sessions)
		}
	}
	if events.Pins != nil {
		c.services.unpin(c.Node, events.Pins)
		c.join.asking = false
	}
	if named := slices.SortedFunc(maps.Keys(c.services.gateways), netip.Addr.Compare); !slices.Equal(named, c.members.gateways.named) {
		c.members.gateways.named, c.members.stale = named, true
	}
	setup := c.members.read(events)
	if own := c.members.own(); setup != nil && own != nil {
		c.announcer.routes.Configure(c.members.Config, own.Labels, setup.Addresses)
	}
	return setup
}

// Elect holds the elections that are due. What this node loses it gives up now, and what it wins waits for Announce.
func (c *Core) Elect(now time.Time, local Local) (result Elected) {
	c.now, c.next = now, time.Time{}
	if c.members.gateways.own = local.LostGateways; c.members.setLinks(local.Links, local.Addresses) {
		c.services.touchAll()
	}
	c.reporter.observe(now, local, c.members.view)
	rejoin := local.View != c.members.view && local.View.Joining && c.join.joined
	c.announcer.repeat = c.members.setView(local.View) || c.announcer.repeat
	if rejoin {
		c.Log.Info("this node was cut off or stalled, and joins anew")
		c.join.restart(now)
		c.reporter.written, c.reporter.notBefore = false, time.Time{}
		result.Rejoin, result.Pinned = true, c.services.pinnedTo(c.Node)
	}
	c.followMembers()
	if c.join.informed = c.join.joined || !c.join.asking && !local.ProbingGateways && c.members.allProbed(); c.join.informed {
		if c.rules.declareOutage() {
			c.queue.everything(c.services, now)
		}
		c.rules.retryRefused(c.queue.urgent)
		result.Elections = c.electDue()
	}
	result.Withdrawn, result.Failovers = take(&c.announcer.withdrawn), take(&c.announcer.failovers)
	return result
}

// Forward gives the change to make to the data plane, which may be empty. It is nil while a joining node
// does not know who is alive, since the first change removes whatever it lacks.
func (c *Core) Forward() *Attempt {
	if !c.join.informed {
		return nil
	}
	return &Attempt{Change: c.Forwarding.Resolve()}
}

// Applied takes the outcome of an Attempt. It gives another while it searches for a plan that the kernel refuses.
func (c *Core) Applied(now time.Time, err error) *Attempt {
	c.now = now
	if c.Progress(); c.rules.applied(err) {
		return &Attempt{Change: c.Forwarding.Resolve(), Retry: true}
	}
	return nil
}

// Announce says what to tell the network. Nothing new is announced before its rules are in place.
func (c *Core) Announce() (result Announcements) {
	var touched map[string]bool
	outage := &c.rules.outage
	if c.join.informed {
		published := c.reporter.isCurrent() && c.members.isPublished(outage.declared)
		if result.Joined = (outage.err == nil || outage.declared) && c.join.finish(c.turn, published); result.Joined {
			c.Log.Info("joined", "loadBalancers", len(c.services.byName), "nodes", len(c.members.Nodes))
			for _, name := range c.services.pinnedTo(c.Node) {
				c.queue.urgent[name] = true
			}
			c.services.touchAll()
		}
		if outage.err == nil {
			c.announcer.release()
		}
		if outage.err == nil && take(&outage.declared) {
			c.queue.everything(c.services, c.now)
		}
		result.Layer2, result.Repeat = drain(&c.announcer.claims), take(&c.announcer.repeat)
		touched = drain(&c.services.touched)
		maps.Copy(c.roles.due, touched)
	}
	result.HealthChecks = healthChecks(touched, c.services, c.rules, c.members.own())
	if result.Started, result.Failure = c.join.started, outage.failure(); result.Started {
		result.BGP = c.announcer.routes.Flush()
		c.wakeAt(c.announcer.routes.NextFlush())
	}
	return result
}

// Report ends a turn. A role is reported only once the Outcome shows that it is real.
func (c *Core) Report(now time.Time, outcome Outcome) (result Report) {
	if c.now = now; c.replies.observe(outcome) {
		c.queue.everything(c.services, now)
	}
	if c.roles.observe(outcome); c.join.joined {
		c.roles.review(c.queue.urgent)
	}
	result.Layer2Addresses = c.announcer.count(c.rules.outage.declared, outcome.Answers)
	if c.rules.attempted {
		result.Node, result.Speakers = c.members.own(), len(c.members.speakers)
	}
	if result.Node != nil && c.reporter.mayWrite(c.turn) {
		result.Status = c.reporter.write(c.status(result.Layer2Addresses, outcome), c.roles, c.join.joined)
	}
	if c.join.informed {
		c.queue.schedule(c.turn)
	}
	result.Next, result.ProxyChecks, result.Receipts = c.next, drain(&c.roles.proxy.changed), take(&c.roles.receipts.outbox)
	return result
}
