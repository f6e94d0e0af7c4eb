package election

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lb-controller/lb-controller/internal/config"
)

type layer2 []config.Layer2Advertisement

func (l layer2) count() int                { return len(l) }
func (l layer2) scope(a int) *config.Scope { return &l[a].Scope }

func (layer2) carries(int, netip.Addr) bool { return true }
func (layer2) native() bool                 { return true }

func (l layer2) fit(a int, node *Node, ip netip.Addr) (Why, bool) {
	listed, why := l[a].Interfaces, NoInterface
	if len(listed) == 0 {
		why = eligible
	}
	for _, link := range node.Interfaces {
		if len(listed) > 0 && !slices.Contains(listed, link.Name) {
			continue
		}
		why = eligible
		if link.SubnetOf(ip).IsValid() {
			return eligible, true
		}
	}
	return why, false
}

func (l layer2) weight(a int, node *Node) int {
	sum := 0
	for _, preference := range l[a].Preferred {
		if preference.Nodes.Matches(labels.Set(node.Labels)) {
			sum += preference.Weight
		}
	}
	return sum
}

type bgp struct{ cfg *config.Config }

func (b bgp) count() int                { return len(b.cfg.BGP) }
func (b bgp) scope(a int) *config.Scope { return &b.cfg.BGP[a].Scope }
func (b bgp) weight(int, *Node) int     { return 0 }
func (bgp) native() bool                { return false }

func (b bgp) fit(a int, node *Node, ip netip.Addr) (Why, bool) {
	for i := range b.cfg.Peers {
		if sendsTo(&b.cfg.BGP[a], &b.cfg.Peers[i], node.Labels, ip) {
			return eligible, true
		}
	}
	return NoPeer, false
}

func (b bgp) carries(a int, ip netip.Addr) bool {
	return slices.ContainsFunc(b.cfg.Peers, func(peer config.Peer) bool { return takes(&b.cfg.BGP[a], &peer, ip) })
}

// takes reports whether a peer is meant to get an advertisement's route for ip.
func takes(advertisement *config.BGPAdvertisement, peer *config.Peer, ip netip.Addr) bool {
	return (ip.Is4() && peer.IPv4 || ip.Is6() && peer.IPv6) &&
		(len(advertisement.Peers) == 0 || slices.Contains(advertisement.Peers, peer.Name))
}

func sendsTo(advertisement *config.BGPAdvertisement, peer *config.Peer, nodeLabels map[string]string, ip netip.Addr) bool {
	return takes(advertisement, peer, ip) && peer.Nodes.Matches(nodeLabels)
}

// applying lists the advertisements that have a node announce ip.
func (e Electorate) applying(services []Service, p protocol, nodeLabels map[string]string, ip netip.Addr) []int {
	var found []int
	demands, _ := e.demands(services, p)
	for _, d := range demands {
		for _, a := range d.advertisements {
			if d.IP == ip && p.scope(a).Nodes.Matches(nodeLabels) {
				found = append(found, a)
			}
		}
	}
	return found
}

// Interfaces names the interfaces on which a node answers for ip. Nil means all.
func (e Electorate) Interfaces(services []Service, nodeLabels map[string]string, ip netip.Addr) (names []string) {
	for _, a := range e.applying(services, layer2(e.Config.Layer2), nodeLabels, ip) {
		if len(e.Config.Layer2[a].Interfaces) == 0 {
			return nil
		}
		names = append(names, e.Config.Layer2[a].Interfaces...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Peers names the BGP peers to which a node sends ip, in the configuration's order.
func (e Electorate) Peers(services []Service, nodeLabels map[string]string, ip netip.Addr) (names []string) {
	advertisements := e.applying(services, bgp{e.Config}, nodeLabels, ip)
	for _, peer := range e.Config.Peers {
		if slices.ContainsFunc(advertisements, func(a int) bool { return sendsTo(&e.Config.BGP[a], &peer, nodeLabels, ip) }) {
			names = append(names, peer.Name)
		}
	}
	return names
}
