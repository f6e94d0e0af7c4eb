package script

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/speaker/routes"
)

const (
	connectTime = 500 * time.Millisecond
	// startLimit is how long a new speaker waits for its sessions.
	startLimit = 10 * time.Second
	// demotionPrepend is what a failed node adds to its paths.
	demotionPrepend = 9
)

// router takes a session from any node, at either of its addresses, and uses all paths that are equally good.
type router struct {
	down   bool
	tables map[connection]*table
}

type connection struct {
	node *node
	to   netip.Addr
}

// table is what the router has from one session. It outlasts a silent node until it expires.
type table struct {
	internal bool
	paths    map[netip.Prefix]routes.Attributes
	expires  time.Duration
}

// path is one node's route to a prefix.
type path struct {
	routes.Attributes
	node     *node
	internal bool
}

// worse is BGP's order of preference, as far as the speakers use it.
func worse(a, b path) int {
	if a.internal {
		return cmp.Or(cmp.Compare(b.LocalPref, a.LocalPref), cmp.Compare(a.MED, b.MED))
	}
	return cmp.Or(cmp.Compare(a.Prepend, b.Prepend), cmp.Compare(a.MED, b.MED))
}

// routes has each prefix's paths, the best first.
func (c *cluster) routes() map[netip.Prefix][]path {
	all := map[netip.Prefix][]path{}
	for _, n := range c.nodes {
		for _, to := range routerAddresses {
			if t := c.router.tables[connection{n, to}]; t != nil && c.clock.elapsed < t.expires {
				for prefix, attributes := range t.paths {
					all[prefix] = append(all[prefix], path{attributes, n, t.internal})
				}
			}
		}
	}
	for _, paths := range all {
		slices.SortStableFunc(paths, worse)
	}
	return all
}

// nextHops gives the nodes that the router sends an address to, by its longest prefix.
func (c *cluster) nextHops(ip netip.Addr) (nodes []*node) {
	all := c.routes()
	for bits := ip.BitLen(); bits > 0 && nodes == nil; bits-- {
		prefix, _ := ip.Prefix(bits)
		for _, p := range all[prefix] {
			if worse(p, all[prefix][0]) == 0 && !slices.Contains(nodes, p.node) {
				nodes = append(nodes, p.node)
			}
		}
	}
	return nodes
}

// sessions are one speaker's.
type sessions struct {
	node    *node
	all     []*session
	demoted bool
	// began is when the first update came, if one has.
	began   *time.Duration
	changed []netip.Prefix
}

type session struct {
	peer   config.Peer
	wanted map[netip.Prefix]routes.Attributes
	unsent bool
	// table is the router's, while the session is established.
	table     *table
	idleSince time.Duration
}

func (s *sessions) apply(update *routes.Update) {
	now := s.node.c.clock.elapsed
	s.began = cmp.Or(s.began, &now)
	old := s.all
	s.all = nil
	for _, peer := range update.Peers {
		next := &session{wanted: map[netip.Prefix]routes.Attributes{}, idleSince: now}
		if i := slices.IndexFunc(old, func(o *session) bool { return o.peer.Name == peer.Name }); i >= 0 {
			next = old[i]
			if old = slices.Delete(old, i, i+1); next.peer.Address != peer.Address {
				s.close(next, false)
			}
		}
		for prefix, attributes := range update.Routes[peer.Name] {
			if delete(next.wanted, prefix); attributes != nil {
				next.wanted[prefix] = *attributes
			}
		}
		next.peer, next.unsent, s.all = peer, true, append(s.all, next)
	}
	for _, removed := range old {
		s.close(removed, false)
	}
}

func (s *sessions) demote(demoted bool) {
	for _, one := range s.all {
		one.unsent = one.unsent || demoted != s.demoted
	}
	s.demoted = demoted
}

// close ends a session. The router keeps the routes of a speaker that restarts gracefully.
func (s *sessions) close(one *session, restarting bool) {
	now := s.node.c.clock.elapsed
	if one.table == nil {
		return
	}
	if !s.node.unplugged && now < one.table.expires {
		if one.table.expires = now; restarting && one.peer.GracefulRestart {
			one.table.expires += restartHold
		}
	}
	s.changed = slices.AppendSeq(s.changed, maps.Keys(one.table.paths))
	one.table, one.idleSince = nil, now
}

// keepAlive connects, sends what is due, and notices a session's end. It reports whether there is news.
func (s *sessions) keepAlive() (news bool) {
	c := s.node.c
	for _, one := range s.all {
		at, now := connection{s.node, one.peer.Address}, c.clock.elapsed
		if one.table != nil && (c.router.tables[at] != one.table || now >= one.table.expires) {
			s.close(one, false)
			news = true
		}
		if c.router.down || s.node.unplugged || !slices.Contains(routerAddresses, at.to) || now < one.idleSince+connectTime {
			continue
		}
		if one.table == nil {
			one.table, one.unsent = &table{internal: one.peer.PeerASN == one.peer.LocalASN}, true
			c.router.tables[at] = one.table
		}
		if one.table.expires = now + one.peer.Hold; one.peer.BFD.Multiplier > 0 {
			one.table.expires = now + max(time.Duration(one.peer.BFD.Multiplier)*one.peer.BFD.Transmit, 2*gossipBeat)
		}
		if one.unsent {
			s.send(one)
			news = true
		}
	}
	return news
}

func (s *sessions) send(one *session) {
	before := one.table.paths
	one.table.paths, one.unsent = maps.Clone(one.wanted), false
	for prefix, a := range one.wanted {
		if _, had := before[prefix]; !had {
			s.changed = append(s.changed, prefix)
		}
		if s.demoted {
			a.LocalPref, a.Prepend, a.MED = 1, a.Prepend+demotionPrepend, cmp.Or(a.MED, math.MaxUint32-1)
			one.table.paths[prefix] = a
		}
	}
	for prefix := range before {
		if _, has := one.wanted[prefix]; !has {
			s.changed = append(s.changed, prefix)
		}
	}
}

func (s *sessions) sent(prefix netip.Prefix) bool {
	return slices.ContainsFunc(s.all, func(one *session) bool {
		if one.table == nil {
			return false
		}
		_, has := one.table.paths[prefix]
		return has
	})
}

func (s *sessions) starting() bool {
	return s.began == nil || s.node.c.clock.elapsed < *s.began+startLimit &&
		slices.ContainsFunc(s.all, func(one *session) bool { return one.table == nil && one.idleSince == *s.began })
}

func (s *sessions) states() (states []v1beta1.Session) {
	for _, one := range s.all {
		state := v1beta1.Session{Peer: one.peer.Name, State: "Active"}
		if one.table != nil {
			state.State = v1beta1.SessionEstablished
		}
		states = append(states, state)
	}
	return states
}
