package ebpf

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// service is what the maps hold of one direct Service.
type service struct {
	name   string
	state  *dataplane.Service
	egress bool
	sets   map[uint64]*podSet
}

// podSet is one entry of the map pod_sets.
type podSet struct {
	podSetSpec
	outside, inside, local, beforeLoss *table
}

// podSetSpec is what a podSet is made from.
type podSetSpec struct {
	// all has the pods of every node. here has those that clients who enter at this node may be given.
	all, here *dataplane.PodSet
	// port names the listener, with ownPorts. The pods then differ on its number.
	port     string
	ownPorts bool
	// outer is false for a set that only a ClusterIP leads to.
	outer bool
}

// isDirect is also true on a ClusterIP, where the programs serve only the pods whose packets skip netfilter.
func isDirect(r *dataplane.Route) bool { return r.Pods != nil && r.Pods.Direct }

// planFor gives a direct route's set. The ID does not change with the traffic policy.
func planFor(r *dataplane.Route) (id uint64, plan podSetSpec) {
	plan = podSetSpec{all: r.Pods, here: r.Pods, outer: r.Direct}
	if r.Inside != nil {
		plan.all = r.Inside
	}
	name := []string{r.Service, strconv.FormatBool(plan.all.IPv6), plan.all.Name}
	if plan.ownPorts = r.InSpec && plan.all.PodPorts[r.Name] != nil; plan.ownPorts {
		plan.port, name = r.Name, append(name, r.Name)
	}
	return idOf(name...), plan
}

// sameEverywhere reports whether every entry node gives a new client the same pod.
func (s *podSet) sameEverywhere() bool { return s.all == s.here && !s.all.Hinted }

// routesByService sorts the direct routes of addresses, once each, since many Services may share one.
type routesByService map[*dataplane.Address]map[string][]*dataplane.Route

func (index routesByService) of(address *dataplane.Address) map[string][]*dataplane.Route {
	if index[address] == nil && address != nil {
		index[address] = map[string][]*dataplane.Route{}
		for r := range address.Routes.Each {
			if isDirect(r) {
				index[address][r.Service] = append(index[address][r.Service], r)
			}
		}
	}
	return index[address]
}

func plansOf(name string, state *dataplane.State, index routesByService) (plans map[uint64]podSetSpec, egress bool) {
	plans = map[uint64]podSetSpec{}
	if state.Services[name] == nil {
		return plans, false
	}
	for _, ip := range state.Services[name].Addresses {
		address := state.Addresses[ip]
		if address == nil {
			continue
		}
		egress = egress || slices.ContainsFunc(address.Egress, func(run dataplane.EgressPorts) bool { return run.Service == name })
		for _, r := range index.of(address)[name] {
			if id, plan := planFor(r); r.Direct || plans[id].all == nil {
				plans[id] = plan
			}
		}
	}
	return plans, egress
}

// setService writes a Service's pods and source ranges. With force it does so even if the Service is as
// it was. It reports whether flows of this node's pods may be affected.
func (c *config) setService(name string, state *dataplane.State, index routesByService, force bool) (affectsLocalPods bool) {
	id := idOf(name)
	plans, egress := plansOf(name, state, index)
	old := c.services[id]
	if old == nil && len(plans) == 0 && !egress || !force && old.is(state.Services[name], egress, plans) {
		return false
	}
	s := &service{name: name, state: state.Services[name], egress: egress, sets: map[uint64]*podSet{}}
	sets, pods, sources := map[uint64]programs.PodSet{}, map[programs.PodKey]programs.Pod{}, map[programs.SourceKey]uint8{}
	for setID, plan := range plans {
		set := c.newPodSet(plan, state.Cluster.Node)
		s.sets[setID], sets[setID] = set, set.entry(egress)
		for _, e := range plan.all.Endpoints {
			pods[programs.PodKey{PodSet: setID, Pod: e.IP.As16()}] = plan.pod(e, state.Cluster)
		}
		c.hosted.add(setID, set, +1)
		affectsLocalPods = c.countLocalEndpoints(set, state, +1) || affectsLocalPods
	}
	if len(plans) > 0 && s.state.Sources != nil {
		for _, prefix := range prefixesOf(s.state.Sources) {
			sources[programs.NewSourceKey(id, prefix)] = 1
		}
	}
	c.pods.set(name, pods)
	c.podSets.set(name, sets)
	c.sources.set(name, sources)
	if c.services[id] = s; len(plans) == 0 && !egress {
		delete(c.services, id)
	}
	if old != nil {
		for setID, set := range old.sets {
			c.hosted.add(setID, set, -1)
			affectsLocalPods = c.countLocalEndpoints(set, state, -1) || affectsLocalPods
			for _, t := range []*table{set.outside, set.inside, set.local, set.beforeLoss} {
				c.releaseTable(t)
			}
		}
	}
	return affectsLocalPods
}

func (c *config) countLocalEndpoints(set *podSet, state *dataplane.State, step int) (found bool) {
	for _, ip := range addressesOf(set.all, func(e dataplane.Endpoint) bool { return e.Node == state.Cluster.Node }) {
		if c.localEndpoints[ip] += step; c.localEndpoints[ip] == 0 {
			delete(c.localEndpoints, ip)
		}
		c.setLocalPod(ip, state.Pods[ip])
		found = true
	}
	return found
}

func (s *service) is(state *dataplane.Service, egress bool, plans map[uint64]podSetSpec) bool {
	if s == nil || s.state != state || s.egress != egress || len(s.sets) != len(plans) {
		return false
	}
	for id, plan := range plans {
		if set := s.sets[id]; set == nil || set.podSetSpec != plan {
			return false
		}
	}
	return true
}

func addressesOf(set *dataplane.PodSet, matches func(dataplane.Endpoint) bool) (pods []netip.Addr) {
	for _, e := range set.Endpoints {
		if matches(e) {
			pods = append(pods, e.IP)
		}
	}
	return pods
}

func (c *config) newPodSet(plan podSetSpec, node string) *podSet {
	chosen := func(e dataplane.Endpoint) bool { return e.Chosen }
	// A node that has steered a packet here saw a ready pod, even if this one does not yet.
	var local []netip.Addr
	for _, fit := range []func(dataplane.Endpoint) bool{chosen, func(e dataplane.Endpoint) bool { return e.Serving }, nil} {
		if local == nil {
			local = addressesOf(plan.all, func(e dataplane.Endpoint) bool { return e.Node == node && (fit == nil || fit(e)) })
		}
	}
	set := &podSet{plan, c.useTable(addressesOf(plan.here, chosen)), c.useTable(addressesOf(plan.all, chosen)), c.useTable(local), nil}
	if set.sameEverywhere() && slices.ContainsFunc(plan.all.Endpoints, func(e dataplane.Endpoint) bool { return e.Displaced }) {
		set.beforeLoss = c.useTable(addressesOf(plan.all, func(e dataplane.Endpoint) bool { return e.Chosen || e.Displaced }))
	}
	return set
}

func (s *podSet) entry(egress bool) programs.PodSet {
	entry := programs.PodSet{
		Outside: s.outside.reference(), Inside: s.inside.reference(), Local: s.local.reference(), BeforeLoss: s.beforeLoss.reference(), Affinity: uint64(s.all.Affinity),
	}
	if len(s.all.Endpoints) == 1 {
		entry.Flags |= programs.PodSetSole
	}
	if egress {
		entry.Flags |= programs.PodSetEgress
	}
	return entry
}

func (p podSetSpec) pod(e dataplane.Endpoint, cluster *dataplane.Cluster) programs.Pod {
	pod := programs.Pod{Node: nodeAddress(cluster, e.Node, e.IP)}
	if p.ownPorts {
		pod.Port = p.all.PodPorts[p.port][e.IP]
	}
	if e.Node == cluster.Node {
		pod.Flags |= programs.PodLocal
	}
	if e.Serving {
		pod.Flags |= programs.PodServing
	}
	if e.Lost {
		pod.Flags |= programs.PodLost
	}
	return pod
}

// nodeAddress gives a node's first address in the family of another, or none.
func nodeAddress(cluster *dataplane.Cluster, node string, family netip.Addr) [16]byte {
	for _, addr := range cluster.Nodes[node] {
		if addr.Is6() == family.Is6() {
			return addr.As16()
		}
	}
	return [16]byte{}
}

func (s *service) endpoint(pod netip.Addr) (dataplane.Endpoint, bool) {
	for _, set := range s.sets {
		if e, ok := set.all.Endpoint(pod); ok {
			return e, true
		}
	}
	return dataplane.Endpoint{}, false
}

func (s *service) has(pod netip.Addr) bool {
	_, ok := s.endpoint(pod)
	return ok
}
