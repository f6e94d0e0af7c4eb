package decide

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// membership is what is known of the nodes, from their Node objects, their Speaker objects and gossip.
type membership struct {
	*turn
	nodes    map[string]*cluster.Node
	speakers map[string]*cluster.Speaker
	// unlisted has the speakers whose object has gone. They count until they fall silent.
	unlisted map[string]bool
	view     *gossip.View
	// peers is view's, except that it ignores deaths seen while this node had no link.
	peers map[string]gossip.Peer
	// links and linkAddresses are this node's, and nodeAddresses those that its Node last listed.
	links                        []cluster.Link
	linkAddresses, nodeAddresses []netip.Addr
	unplugged                    bool
	gateways                     gateways

	// stale is set when the rest must be worked out again, and reelect when any election may then differ.
	stale, reelect bool
	// The Electorate has the nodes that run a speaker and can serve.
	election.Electorate
	eligibilities map[string]eligibility
	// restarting indexes the Held ones, and standsInFor names those for which this node answers ARP and NDP.
	restarting  []int
	standsInFor map[string]bool
	// suspects have just fallen silent, and shuttingDown are about to stop. Both lose the addresses that can move without
	// cutting a connection. None can while there are noPrograms, the nodes that cannot run eBPF.
	suspects, shuttingDown []string
	noPrograms             map[string]bool
}

// eligibility is all that elections make of a live node, so that other changes to it cost none.
type eligibility struct {
	facts string
	// exclusions counts the reasons that put it out of every election.
	exclusions int
}

func newMembership(t *turn) *membership {
	return &membership{
		turn: t, nodes: map[string]*cluster.Node{}, speakers: map[string]*cluster.Speaker{}, unlisted: map[string]bool{},
		view: &gossip.View{}, eligibilities: map[string]eligibility{}, noPrograms: map[string]bool{},
	}
}

// own is this node's Node, or nil.
func (m *membership) own() *cluster.Node { return m.nodes[m.Node] }

// live reports whether a node forwards, as far as this one knows.
func (m *membership) live(name string) bool {
	state := m.peers[name].State
	return name == m.Node || state != gossip.Unknown && state != gossip.Down
}

// failed is never true of this node. It elects as if it were well, and so is ready for when it is.
func (m *membership) failed(name string) bool {
	if speaker := m.speakers[name]; speaker != nil && m.peers[name].State == gossip.Blocked {
		return speaker.Failed
	}
	return m.peers[name].Failed
}

// announces reports whether the cluster has any advertisement.
func (m *membership) announces() bool { return len(m.Config.Layer2)+len(m.Config.BGP) > 0 }

func (m *membership) allProbed() bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(m.peers)), func(peer gossip.Peer) bool { return peer.State == gossip.Unknown })
}

// index is this node's place among all the Nodes, by name. It is the same on both sides of a partition.
func (m *membership) index() int { return slices.Index(slices.Sorted(maps.Keys(m.nodes)), m.Node) }

// self is what this node's Speaker object should say.
func (m *membership) self(failed bool) *cluster.Speaker {
	self := &cluster.Speaker{IgnoresExcludeLabel: m.IgnoreExcludeLabel, Links: m.links, LostGateways: m.gateways.own, Failed: failed}
	// A Node has no address until its cloud provider has seen it.
	if addresses := slices.Concat(m.nodeAddresses, m.linkAddresses); len(addresses) > 0 {
		self.Gossip = netip.AddrPortFrom(addresses[0], gossip.Port)
	}
	return self
}

func (m *membership) isPublished(failed bool) bool { return m.self(failed).Equal(m.speakers[m.Node]) }

func (m *membership) read(events Events) *Setup {
	if events.Config != m.Config || events.Pins != nil {
		m.Config, m.stale, m.reelect = events.Config, true, true
	}
	for key, node := range events.Nodes {
		old := m.nodes[key.Name]
		if node.Equal(old) {
			continue
		}
		if m.nodes[key.Name], m.stale = node, true; node == nil {
			delete(m.nodes, key.Name)
			m.eligibilities[key.Name] = eligibility{} // It counts as lost even if it was dead, since its own addresses are free now.
		} else if key.Name == m.Node || old == nil || !slices.Equal(old.Internal, node.Internal) || !slices.Equal(old.External, node.External) {
			m.reelect = true
		}
	}
	for key, speaker := range events.Speakers {
		allHadPrograms := len(m.noPrograms) == 0
		if delete(m.noPrograms, key.Name); speaker != nil && speaker.NoPrograms {
			m.noPrograms[key.Name] = true
		}
		if allHadPrograms != (len(m.noPrograms) == 0) {
			m.stale, m.reelect = true, true
		}
		if speaker == nil {
			m.unlisted[key.Name] = true
		} else if delete(m.unlisted, key.Name); !speaker.Equal(m.speakers[key.Name]) {
			m.speakers[key.Name], m.stale = speaker, true
			m.gateways.note(key.Name, speaker.LostGateways)
		}
	}
	for name := range m.unlisted {
		if !m.live(name) {
			delete(m.speakers, name)
			delete(m.unlisted, name)
			m.stale = true
		}
	}
	if !m.stale {
		return nil
	}
	if m.Owners = election.OwnersOf(m.nodes); m.own() != nil {
		m.nodeAddresses = slices.Concat(m.own().Internal, m.own().External)
	}
	setup := &Setup{Gossip: map[string]netip.AddrPort{}, Recheck: events.Pins != nil, Addresses: m.nodeAddresses}
	for name, speaker := range m.speakers {
		if m.nodes[name] != nil && speaker.Gossip.IsValid() {
			setup.Gossip[name] = speaker.Gossip
		}
	}
	setup.Gateways = GatewayWatch{Named: m.gateways.named, Defaults: len(m.Config.Layer2) > 0, Period: gatewayPeriod(len(m.speakers))}
	for _, advertisement := range m.Config.Layer2 {
		setup.Interfaces = append(setup.Interfaces, advertisement.Interfaces...)
	}
	return setup
}

// setLinks reports whether they have changed.
func (m *membership) setLinks(links []cluster.Link, addresses []netip.Addr) bool {
	if m.linkAddresses = addresses; slices.EqualFunc(links, m.links, cluster.Link.Equal) {
		return false
	}
	m.links, m.unplugged = links, len(links) == 0
	return true
}

// setView reports whether another node may have missed, or contradicted, this one's announcements.
func (m *membership) setView(view *gossip.View) (misled bool) {
	if view == m.view {
		return false
	}
	misled, peers := view.Disowned != m.view.Disowned, maps.Clone(view.Peers)
	for name, peer := range view.Peers {
		before := m.peers[name]
		// One that cannot serve gives way only to an announcement.
		misled = misled || peer.Failed && peer.State == gossip.Up && (before.State != gossip.Up || !before.Failed)
		if (peer.State == gossip.Down || peer.Suspect) && m.unplugged && m.live(name) {
			// The fault is ours. Taking over would only mislead routers when the link is back.
			peers[name] = before
		} else if peer.Failed != before.Failed || peer.State != before.State && (before.State != gossip.Unknown || peer.State != gossip.Up) {
			m.Log.Info("another node's state changed", "node", name, "from", before.State.String(), "to", peer.State.String(), "canServe", !peer.Failed)
		}
	}
	m.stale = m.stale || !maps.Equal(peers, m.peers)
	m.view, m.peers = view, peers
	return misled
}

// recount brings the Electorate up to date. It returns the nodes that have dropped out, and whether anything else has changed.
func (m *membership) recount() (lost []string, changed bool) {
	if !take(&m.stale) {
		return nil, false
	}
	before, onlyControlPlanes := m.eligibilities, cluster.OnlyControlPlanes(m.nodes, m.speakers)
	m.Nodes, m.restarting, m.suspects, m.shuttingDown, m.eligibilities = nil, nil, nil, nil, map[string]eligibility{}
	for _, name := range slices.Sorted(maps.Keys(m.nodes)) {
		// Its own Speaker object counts too, once there is one: to agree with the others matters more than to be ahead.
		node, speaker := m.nodes[name], m.speakers[name]
		if speaker == nil && name == m.Node {
			speaker = m.self(false)
		}
		if speaker == nil || !m.live(name) {
			continue
		}
		candidate := election.Node{
			Name: name, Labels: node.Labels, NetworkUnavailable: node.NetworkUnavailable, Live: !node.Leaving && !m.failed(name),
			IgnoresExcludeLabel: speaker.IgnoresExcludeLabel || onlyControlPlanes, Interfaces: speaker.Links, LostGateways: m.gateways.lost[name],
		}
		now := m.eligibilityOf(&candidate, node)
		if old, known := before[name]; known && now.exclusions > old.exclusions {
			lost = append(lost, name)
		} else if now != old {
			changed = true
		}
		delete(before, name)
		if m.eligibilities[name] = now; !candidate.Live {
			continue
		}
		if m.peers[name].State == gossip.Held {
			m.restarting = append(m.restarting, len(m.Nodes))
		}
		if m.peers[name].Suspect && len(m.noPrograms) == 0 {
			m.suspects = append(m.suspects, name)
		}
		if node.ShuttingDown {
			m.shuttingDown = append(m.shuttingDown, name)
		}
		m.Nodes = append(m.Nodes, candidate)
	}
	m.standsInFor = map[string]bool{}
	for _, i := range m.restarting {
		m.standsInFor[m.Nodes[i].Name] = m.standIn(&m.Nodes[i]) == m.Node
	}
	return slices.AppendSeq(lost, maps.Keys(before)), take(&m.reelect) || changed
}

func (m *membership) eligibilityOf(candidate *election.Node, node *cluster.Node) (s eligibility) {
	facts := []bool{node.Leaving, m.failed(node.Name), node.NetworkUnavailable, node.Excluded()}
	for _, barred := range facts {
		if barred {
			s.exclusions++
		}
	}
	for _, advertisement := range m.Config.Layer2 {
		facts = append(facts, advertisement.Nodes.Matches(node.Labels))
		for _, preference := range advertisement.Preferred {
			facts = append(facts, preference.Nodes.Matches(labels.Set(node.Labels)))
		}
	}
	for _, advertisement := range m.Config.BGP {
		facts = append(facts, advertisement.Nodes.Matches(node.Labels))
	}
	for _, peer := range m.Config.Peers {
		facts = append(facts, peer.Nodes.Matches(node.Labels))
	}
	s.facts = fmt.Sprint(facts, node.ShuttingDown, m.peers[node.Name].State, candidate.IgnoresExcludeLabel, candidate.Interfaces, candidate.LostGateways)
	return s
}

// standIn picks the running speaker that shares the most subnets with a Held node.
func (m *membership) standIn(absent *election.Node) string {
	best, most := "", -1
	for _, name := range election.Witnesses(absent.Name, m.Nodes) {
		if m.peers[name].State == gossip.Held || m.speakers[name] == nil {
			continue
		}
		shared := 0
		for _, theirs := range absent.Interfaces {
			onOneLink := 0
			for _, own := range m.speakers[name].Links {
				onOneLink = max(onOneLink, theirs.SharedSubnets(own))
			}
			shared += onOneLink
		}
		if shared > most {
			best, most = name, shared
		}
	}
	return best
}
