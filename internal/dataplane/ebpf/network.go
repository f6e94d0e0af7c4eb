package ebpf

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/uplinks"
)

// network is the node's surroundings at one moment. It is never modified.
type network struct {
	uplinks  []uplinks.Uplink
	defaults []uplinks.Default
	// paths leads to the other nodes' addresses. It is nil while no Service is direct.
	paths map[netip.Addr]path
}

type path struct {
	uplinks.Path
	// mac is zero unless the node has been seen as a neighbour.
	mac [6]byte
	// behindRouter is also true where a router answers for the node, as in some clouds.
	behindRouter bool
}

// survey reads the parts of the network that the news may have changed, and the paths to new nodes.
func survey(finder *uplinks.Finder, cluster *dataplane.Cluster, old *network, news uplinks.News, withPaths bool) (n *network, err error) {
	if old == nil {
		old, news = &network{}, uplinks.Everything
	}
	n = &network{defaults: old.defaults}
	links, err := finder.Links()
	if err == nil && news&uplinks.DefaultRoutes != 0 {
		n.defaults, err = finder.Defaults()
	}
	if err == nil && withPaths {
		err = n.findPaths(finder, cluster, old.paths, news&(uplinks.Links|uplinks.Routes) != 0)
	}
	if err != nil {
		return nil, err
	}
	routed := map[int]bool{}
	for _, d := range n.defaults {
		routed[d.Link] = true
	}
	for _, p := range n.paths {
		routed[p.Link] = true
	}
	for i := range links {
		links[i].Routed = routed[links[i].Index]
	}
	n.uplinks = uplinks.Select(links, uplinks.Cluster{Own: cluster.Nodes[cluster.Node], Inside: cluster.Inside.Contains})
	if news&uplinks.DefaultRoutes == 0 && !reflect.DeepEqual(n.uplinks, old.uplinks) {
		// IPv4 routes go with their link or address, and the kernel does not say so.
		return survey(finder, cluster, old, uplinks.Everything, withPaths)
	}
	return n, nil
}

func (n *network) findPaths(finder *uplinks.Finder, cluster *dataplane.Cluster, old map[netip.Addr]path, afresh bool) error {
	macs, err := finder.MACs()
	if err != nil {
		return err
	}
	routers := map[[6]byte]bool{}
	for _, d := range n.defaults {
		if mac, ok := macs[uplinks.Neighbour{Link: d.Link, Addr: d.Gateway}]; ok {
			routers[mac] = true
		}
	}
	n.paths = map[netip.Addr]path{}
	for node, addresses := range cluster.Nodes {
		for _, addr := range addresses {
			p, known := old[addr]
			if !known || afresh {
				p.Path, known = finder.PathTo(addr)
			}
			if !known || node == cluster.Node {
				continue
			}
			// The kernel forgets an idle neighbour, which keeps its address all the same.
			if mac, ok := macs[uplinks.Neighbour{Link: p.Link, Addr: addr}]; ok {
				p.mac = mac
			}
			p.behindRouter = p.Gateway.IsValid() || routers[p.mac]
			n.paths[addr] = p
		}
	}
	return nil
}

func (n *network) uplink(index int) *uplinks.Uplink {
	if i := slices.IndexFunc(n.uplinks, func(u uplinks.Uplink) bool { return u.Index == index }); i >= 0 {
		return &n.uplinks[i]
	}
	return nil
}

// reaches reports whether the programs can hand a packet to a node's address.
func (n *network) reaches(node netip.Addr) bool { return n.uplink(n.paths[node].Link) != nil }

// lacksMAC reports whether a neighbouring node has yet to be seen.
func (n *network) lacksMAC() bool {
	for _, p := range n.paths {
		if !p.behindRouter && p.mac == [6]byte{} {
			return true
		}
	}
	return false
}

// points lists where the programs belong. Ingress comes first, since the other program relies on it.
func (n *network) points() (points []hooks.Point) {
	for _, u := range n.uplinks {
		for _, port := range u.Ports {
			points = append(points, hooks.Point{Link: port.Index, Direction: hooks.Ingress})
		}
		points = append(points, hooks.Point{Link: u.Index, Direction: hooks.Ingress}, hooks.Point{Link: u.Index, Direction: hooks.Egress})
	}
	return points
}

func (n *network) linkName(index int) string {
	for _, u := range n.uplinks {
		for _, link := range append([]uplinks.Link{u.Link}, u.Ports...) {
			if link.Index == index {
				return link.Name
			}
		}
	}
	return "a former uplink"
}

// setNetwork writes the links, and the nodes but for those that run no programs.
func (c *config) setNetwork(n *network, cluster *dataplane.Cluster, absent map[string]absence) {
	links := map[uint32]programs.Uplink{}
	for _, u := range n.uplinks {
		for _, link := range append([]uplinks.Link{u.Link}, u.Ports...) {
			links[uint32(link.Index)] = programs.Uplink{Mtu: uint32(u.MTU), Mac: [6]byte(u.MAC)}
		}
	}
	c.uplinks.set(wholeNode{}, links)
	if c.settings.Multihomed = 0; len(n.uplinks) > 1 {
		c.settings.Multihomed = 1
	}
	nodes, macs := map[[16]byte]programs.Node{}, map[programs.MACKey]uint8{}
	for name, addresses := range cluster.Nodes {
		for _, addr := range addresses {
			if absent[name] == noPrograms || !n.reaches(addr) {
				continue
			}
			p := n.paths[addr]
			// The other node takes wrapped packets only from addresses that it knows.
			node := programs.Node{Source: nodeAddress(cluster, cluster.Node, addr)}
			if slices.Contains(cluster.Nodes[cluster.Node], p.Source) {
				node.Source = p.Source.As16()
			}
			if absent[name] == silent {
				node.Silent = 1
			}
			if !p.behindRouter {
				if node.Link = uint32(p.Link); p.mac != [6]byte{} {
					macs[programs.MACKey{Mac: p.mac}] = 1
				}
			}
			nodes[addr.As16()] = node
		}
	}
	for _, addr := range cluster.Nodes[cluster.Node] {
		nodes[addr.As16()] = programs.Node{Source: addr.As16(), Self: 1}
	}
	c.nodes.set(wholeNode{}, nodes)
	c.nodeMACs.set(wholeNode{}, macs)
}
