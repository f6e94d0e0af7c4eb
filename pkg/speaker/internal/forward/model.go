package forward

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/forward/ruleset"
)

// model turns changes of the inputs into changes of elements. It touches no kernel.
type model struct {
	facts
	plans     map[string]*plan
	addresses map[netip.Addr]*address
	numbers   numbers
	self      []ruleset.Element
	// shared counts the addresses that need each of the elements that several may.
	shared map[ruleset.Element]int
	// onNode and conflicted name the plans that use this node's addresses, and those that the host is in the way of.
	onNode, conflicted map[string]bool
	sockets            []HostPort

	// What has changed since the last settle. A nil Service is deleted.
	services                  map[string]*Service
	touched, hostsChanged     map[netip.Addr]bool
	nodesChanged, heldChanged bool
}

func newModel(node string) *model {
	return &model{
		facts: facts{name: node, nodes: map[string]*cluster.Node{}, pods: map[string]*Pod{}, podsAt: map[netip.Addr][]*Pod{}},
		plans: map[string]*plan{}, addresses: map[netip.Addr]*address{}, numbers: numbers{}, shared: map[ruleset.Element]int{},
		onNode: map[string]bool{}, conflicted: map[string]bool{},
		services: map[string]*Service{}, touched: map[netip.Addr]bool{}, hostsChanged: map[netip.Addr]bool{}, nodesChanged: true,
	}
}

// SetService adds or replaces the Service of that LoadBalancer's name.
func (m *model) SetService(service Service) {
	// A speaker that has just started has not won its election yet, and must not disturb a call.
	service.Announcing = service.Announcing || service.LoadBalancer.Status.Node == m.name
	name := service.LoadBalancer.Name
	if p := m.plans[name]; p != nil && p.equal(&service) {
		if _, waiting := m.services[name]; !waiting {
			p.Service = service // The same, and the old objects can be freed.
			return
		}
	}
	m.services[name] = &service
}

// DeleteService removes the Service of the LoadBalancer with that name.
func (m *model) DeleteService(name string) { m.services[name] = nil }

// SetNode adds or replaces a node of the cluster, this one included. A nil node removes it.
func (m *model) SetNode(name string, node *cluster.Node) {
	old := m.nodes[name]
	m.nodesChanged = m.nodesChanged || old == nil || node == nil || !slices.Equal(old.PodCIDRs, node.PodCIDRs) ||
		!slices.Equal(old.Internal, node.Internal) || !slices.Equal(old.External, node.External)
	if node == nil {
		delete(m.nodes, name)
	} else {
		m.nodes[name] = node
	}
	if name == m.name && m.nodesChanged {
		for name, p := range m.plans {
			if p.spec().Delivery == v1beta1.DeliveryNodePorts {
				m.replan(name)
			}
		}
	}
}

// SetPod adds or replaces a Pod of this node. A nil pod removes it.
func (m *model) SetPod(name string, pod *Pod) {
	old := m.pods[name]
	if old.equal(pod) {
		return
	}
	delete(m.pods, name)
	if old != nil {
		m.notePod(old, func(pods []*Pod) []*Pod { return slices.DeleteFunc(pods, func(p *Pod) bool { return p == old }) })
	}
	if pod != nil {
		m.pods[name] = pod
		m.notePod(pod, func(pods []*Pod) []*Pod { return append(pods, pod) })
	}
}

func (m *model) notePod(pod *Pod, update func([]*Pod) []*Pod) {
	m.heldChanged = m.heldChanged || len(pod.HostPorts) > 0
	for _, addr := range pod.IPs {
		wasHost := m.isHost(addr)
		if m.podsAt[addr] = update(m.podsAt[addr]); len(m.podsAt[addr]) == 0 {
			delete(m.podsAt, addr)
		}
		if m.isHost(addr) != wasHost {
			m.hostsChanged[addr] = true
		}
		m.touched[addr] = true
	}
}

// SetClusterCIDRs gives the Service CIDRs, and any pod CIDRs that the Nodes do not list.
func (m *model) SetClusterCIDRs(cidrs []netip.Prefix) {
	if !slices.Equal(m.clusterCIDRs, cidrs) {
		m.clusterCIDRs, m.nodesChanged = slices.Clone(cidrs), true
	}
}

func (m *model) setSockets(sockets []HostPort) {
	if !slices.Equal(m.sockets, sockets) {
		m.sockets, m.heldChanged = sockets, true
	}
}

// needsSockets reports whether a plan, made or about to be, uses this node's addresses.
func (m *model) needsSockets() bool {
	for _, service := range m.services {
		if service != nil && service.usesNode() {
			return true
		}
	}
	return len(m.onNode) > 0
}

func (m *model) changed() bool {
	return len(m.services) > 0 || len(m.touched) > 0 || m.nodesChanged || m.heldChanged
}

// replan has a plan made again from the same Service, unless a newer one is waiting.
func (m *model) replan(name string) {
	if _, waiting := m.services[name]; !waiting {
		m.services[name] = &m.plans[name].Service
	}
}

// delta counts how often each element is to be added, less how often removed. A nil delta counts nothing.
type delta map[ruleset.Element]int

func (d delta) add(e ruleset.Element, step int) {
	if d == nil {
		return
	}
	if d[e] += step; d[e] == 0 {
		delete(d, e)
	}
}

func (d delta) addPlan(p *plan, step int) {
	if d != nil {
		p.render(func(e ruleset.Element) { d.add(e, step) })
	}
}

// replace swaps a list of elements for another.
func (m *model) replace(old *[]ruleset.Element, next []ruleset.Element, d delta) {
	for _, e := range next {
		if e.Shared() {
			m.shared[e]++
		}
		if m.shared[e] <= 1 {
			d.add(e, 1)
		}
	}
	for _, e := range *old {
		if m.shared[e] > 1 {
			m.shared[e]--
			continue
		}
		delete(m.shared, e)
		d.add(e, -1)
	}
	*old = next
}

// settle works the changes in and counts their effect in d. It returns the addresses whose flows
// may have become wrong, and whether the inside of the cluster changed.
func (m *model) settle(d delta) (suspects map[netip.Addr]bool, insideChanged bool) {
	insideChanged = m.settleNodes(d)
	m.settleHosts()
	m.settleHeld()
	suspects = map[netip.Addr]bool{}
	// In order, so that groups whose numbers collide get the same ones after a restart.
	for _, name := range slices.Sorted(maps.Keys(m.services)) {
		m.settleService(name, m.services[name], d, suspects)
	}
	for addr := range m.touched {
		m.settleAddress(addr, d, suspects)
	}
	// New maps, because ranging over one that was once large stays slow.
	m.services, m.touched = map[string]*Service{}, map[netip.Addr]bool{}
	return suspects, insideChanged
}

func (m *model) settleNodes(d delta) (insideChanged bool) {
	if !m.nodesChanged {
		return false
	}
	hosts, inside := m.survey()
	for _, pair := range [][2]map[netip.Addr]bool{{hosts, m.hosts}, {m.hosts, hosts}} {
		for addr := range pair[0] {
			if !pair[1][addr] {
				m.hostsChanged[addr], m.touched[addr] = true, true
			}
		}
	}
	insideChanged = m.inside == nil || !m.inside.Equal(inside)
	m.hosts, m.inside, m.nodesChanged = hosts, inside, false
	m.replace(&m.self, m.selfElements(), d)
	return insideChanged
}

// settleHosts finds the plans with an endpoint that has turned out to be, or not to be, hostNetwork.
func (m *model) settleHosts() {
	if len(m.hostsChanged) == 0 {
		return
	}
	for name, p := range m.plans {
		for _, slice := range p.Slices {
			if slices.ContainsFunc(slice.Endpoints, func(e cluster.Endpoint) bool { return m.hostsChanged[e.IP] }) {
				m.replan(name)
			}
		}
	}
	clear(m.hostsChanged)
}

// settleHeld finds the plans with a port that the host has taken or given up.
func (m *model) settleHeld() {
	if !m.heldChanged {
		return
	}
	held := m.heldPorts(m.sockets)
	var flipped []uint16
	for _, pair := range [][2][]HostPort{{held, m.held}, {m.held, held}} {
		for _, port := range pair[0] {
			if _, same := slices.BinarySearchFunc(pair[1], port, compareHostPorts); !same {
				flipped = append(flipped, port.Port)
			}
		}
	}
	m.held, m.heldChanged = held, false
	for name := range m.onNode {
		for _, l := range m.plans[name].spec().Listeners {
			first := l.Port
			if m.plans[name].spec().Delivery == v1beta1.DeliveryNodePorts {
				first = l.NodePort
			}
			if slices.ContainsFunc(flipped, ports.Range{First: first, Last: first + (l.EndPort - l.Port)}.Contains) {
				m.replan(name)
			}
		}
	}
}

func (m *model) settleService(name string, service *Service, d delta, suspects map[netip.Addr]bool) {
	old := m.plans[name]
	var next *plan
	if service != nil {
		next = newPlan(*service, &m.facts)
	}
	m.numbers.assign(old, next)
	delete(m.plans, name)
	delete(m.onNode, name)
	delete(m.conflicted, name)
	before := len(d)
	if old != nil {
		d.addPlan(old, -1)
		for addr := range old.addresses {
			a := m.addresses[addr]
			if i, found := slices.BinarySearchFunc(a.plans, old, compareAge); found {
				a.plans = slices.Delete(a.plans, i, i+1)
			}
			m.touched[addr] = true
		}
	}
	if next == nil {
		return
	}
	d.addPlan(next, 1)
	m.plans[name] = next
	if next.usesNode() {
		m.onNode[name] = true
	}
	if !next.conflicts.Empty() {
		m.conflicted[name] = true
	}
	for addr := range next.addresses {
		a := m.address(addr)
		if i, found := slices.BinarySearchFunc(a.plans, next, compareAge); !found {
			a.plans = slices.Insert(a.plans, i, next)
		}
		m.touched[addr] = true
	}
	// Only a ranged Service's flows depend on where it is announced.
	if len(d) != before || old != nil && next.spec().Ranged && next.Announcing && !old.Announcing {
		for _, f := range next.fronts {
			suspects[f.addr] = true
		}
	}
}

func (m *model) address(addr netip.Addr) *address {
	if m.addresses[addr] == nil {
		m.addresses[addr] = &address{}
	}
	return m.addresses[addr]
}

func (m *model) settleAddress(addr netip.Addr, d delta, suspects map[netip.Addr]bool) {
	a := m.address(addr)
	before, hadClaims := len(d), len(a.plans) > 0 || len(a.elements) > 1
	m.replace(&a.elements, m.holdingsOf(addr, a.plans).render(), d)
	// A Pod that no Service names has one element, and no flow of ours.
	if len(d) != before && hadClaims {
		suspects[addr] = true
	}
	if len(a.plans) == 0 && len(a.elements) == 0 {
		delete(m.addresses, addr)
	}
}

// render passes on the elements that are this plan's alone.
func (p *plan) render(emit func(ruleset.Element)) {
	for _, g := range p.groups {
		g.render(emit)
	}
}

// elements yields all that the kernel should hold.
func (m *model) elements(yield func(ruleset.Element) bool) {
	more := true
	emit := func(e ruleset.Element) { more = more && yield(e) }
	for _, p := range m.plans {
		p.render(emit)
	}
	for _, a := range m.addresses {
		for _, e := range a.elements {
			if !e.Shared() {
				emit(e)
			}
		}
	}
	for e := range m.shared {
		emit(e)
	}
	for _, e := range m.self {
		emit(e)
	}
}
