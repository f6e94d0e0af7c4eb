package forward

import (
	"hash/fnv"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/forward/ruleset"
)

// backend is one endpoint address of a Service, ready or not.
type backend struct {
	cluster.Endpoint
	local, hostNetwork bool
	// slices are those that list it. Named ports can put a pod in several.
	slices []*cluster.Slice
}

// portFor gives the pod's port for one of a listener's, or 0 if the pod has none of that name.
func (b backend) portFor(l listener, port uint16) uint16 {
	if l.portName == nil {
		return l.target + (port - l.First)
	}
	for _, slice := range b.slices {
		if number, ok := slice.Port(*l.portName); ok {
			return number
		}
	}
	return 0
}

// backends gives the endpoints of one family, sorted by address.
func (p planner) backends(ipv6 bool) []backend {
	var all []backend
	for i, slice := range p.Slices {
		for _, e := range slice.Endpoints {
			if e.IP.Is6() == ipv6 && e.IP.IsGlobalUnicast() {
				all = append(all, backend{e, e.Node == p.facts.name, p.facts.isHost(e.IP), p.Slices[i : i+1 : i+1]})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b backend) int { return a.IP.Compare(b.IP) })
	merged := all[:0]
	for _, b := range all {
		if len(merged) == 0 || merged[len(merged)-1].IP != b.IP {
			merged = append(merged, b)
			continue
		}
		last := &merged[len(merged)-1]
		listing := append(last.slices, b.slices...)
		if b.Ready && !last.Ready || b.Usable() && !last.Usable() {
			*last = b
		}
		last.slices = listing
	}
	return merged
}

// share is a listener, or a slice of one, with the backends that can serve it.
type share struct {
	listener
	// name tells these backends from the Service's other sets of them. It is empty for all of them.
	name     string
	flags    ruleset.Group
	backends []backend
	// siblings are all the Service's backends.
	siblings []backend
}

func (p planner) shares(l listener, all []backend, flags ruleset.Group) []share {
	s := share{listener: l, flags: flags, backends: all, siblings: all}
	unfit := func(b backend) bool {
		everyPort := l.Len() == math.MaxUint16
		return b.portFor(l, l.First) == 0 || b.hostNetwork && everyPort
	}
	if slices.ContainsFunc(all, unfit) {
		s.name, s.backends = "pods", slices.DeleteFunc(slices.Clone(all), unfit)
		if l.portName != nil {
			s.name = "port " + *l.portName
		}
	}
	width := int(p.spec().PortsPerPod)
	if width <= 0 || l.Width != ruleset.PortRange {
		return []share{s}
	}
	owners := map[int]backend{}
	for _, b := range s.backends {
		if ordinal, ok := b.Ordinal(); ok && ordinal < l.Len()/width && !owners[ordinal].Ready {
			owners[ordinal] = b
		}
	}
	var out []share
	for ordinal, owner := range owners {
		first := int(l.First) + ordinal*width
		out = append(out, share{
			listener: l.part(ports.Range{First: uint16(first), Last: uint16(first + width - 1)}),
			name:     s.name + " slice " + strconv.Itoa(ordinal), flags: flags&ruleset.Direct | ruleset.Sliced,
			backends: []backend{owner}, siblings: all,
		})
	}
	slices.SortFunc(out, func(a, b share) int { return int(a.First) - int(b.First) })
	return out
}

// group is the backends that serve some of a Service's listeners, in one family.
type group struct {
	name string
	// id has only its flags until numbers.assign.
	id ruleset.Group
	// front is one of the addresses that lead here.
	front              netip.Addr
	backends, siblings []backend
	listeners          []listener
}

// group finds or makes the group for a share. A ClusterIP uses the outside address's, so that a
// client has the same pod on both.
func (p planner) group(f *front, s share, localOnly bool) *group {
	name := s.name
	if f.kind == nodePortFront {
		name += " node ports"
	}
	if localOnly {
		name += " local"
	}
	i := slices.IndexFunc(p.groups, func(g *group) bool { return g.name == name && g.front.Is6() == f.addr.Is6() })
	if i < 0 {
		g := &group{name: name, id: s.flags, front: f.addr, backends: s.backends, siblings: s.siblings}
		if localOnly {
			g.backends = slices.DeleteFunc(slices.Clone(g.backends), func(b backend) bool { return !b.local })
		}
		i, p.groups = len(p.groups), append(p.groups, g)
	}
	g := p.groups[i]
	if !slices.Contains(g.listeners, s.listener) {
		g.listeners = append(g.listeners, s.listener)
	}
	return g
}

func (g *group) serves() bool { return slices.ContainsFunc(g.backends, backend.Usable) }

func (g *group) backend(addr netip.Addr) (backend, bool) {
	i, ok := slices.BinarySearchFunc(g.backends, addr, func(b backend, addr netip.Addr) int { return b.IP.Compare(addr) })
	if !ok {
		return backend{}, false
	}
	return g.backends[i], true
}

// render passes on the group's elements.
func (g *group) render(emit func(ruleset.Element)) {
	var ready, draining []netip.Addr
	for _, b := range g.backends {
		switch {
		case b.Ready && !b.Terminating:
			ready = append(ready, b.IP)
		case b.Usable():
			draining = append(draining, b.IP)
		default:
			continue
		}
		emit(ruleset.Member(g.id, b.IP))
	}
	for _, b := range g.siblings {
		if b.local && !b.hostNetwork {
			emit(ruleset.Near(g.id, b.IP))
		}
	}
	if len(ready) == 0 {
		ready = draining
	}
	if len(ready) > 0 {
		g.renderBuckets(ready, emit)
		g.renderTargets(emit)
	}
}

func (g *group) renderBuckets(pods []netip.Addr, emit func(ruleset.Element)) {
	if len(pods) == 1 {
		emit(ruleset.Default(g.id, pods[0]))
		return
	}
	first, owners := uint32(0), []int(nil)
	if g.id.Hashed() {
		owners = rendezvous(pods)
	} else {
		emit(ruleset.Spread(g.id, pods[0]))
		dice := ruleset.DiceFor(len(pods))
		first, owners = dice.First, make([]int, dice.Sides)
		for i := range owners {
			owners[i] = i % len(pods)
		}
	}
	// The pod with the most buckets is the default, and needs none listed.
	counts := make([]int, len(pods))
	for _, owner := range owners {
		counts[owner]++
	}
	biggest := slices.Index(counts, slices.Max(counts))
	emit(ruleset.Default(g.id, pods[biggest]))
	for bucket, owner := range owners {
		if owner != biggest {
			emit(ruleset.Bucket(g.id, first+uint32(bucket), pods[owner]))
		}
	}
}

// rendezvous gives each bucket to the pod that scores highest for it. The result depends on the
// pods alone, so it is the same on every node, and a pod that comes or goes moves only its own buckets.
func rendezvous(pods []netip.Addr) []int {
	owners, best := make([]int, ruleset.HashBuckets), make([]uint64, ruleset.HashBuckets)
	for i, pod := range pods {
		seed := hash(string(pod.AsSlice()))
		for bucket := range owners {
			if score := mix(seed + uint64(bucket)*0x9e3779b97f4a7c15); score >= best[bucket] {
				owners[bucket], best[bucket] = i, score
			}
		}
	}
	return owners
}

func hash(s string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(s))
	return mix(h.Sum64())
}

// mix is the finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// renderTargets lists the ports whose number changes. Where listeners overlap the first counts.
func (g *group) renderTargets(emit func(ruleset.Element)) {
	type key struct {
		protocol uint8
		port     uint16
	}
	seen := map[key]bool{}
	for _, l := range g.listeners {
		if l.Width != ruleset.OnePort && l.target == l.First {
			continue
		}
		for offset := range l.Len() {
			port := l.First + uint16(offset)
			if seen[key{l.Protocol, port}] {
				continue
			}
			seen[key{l.Protocol, port}] = true
			common := g.backends[0].portFor(l, port)
			if l.portName == nil || !slices.ContainsFunc(g.backends, func(b backend) bool { return b.portFor(l, port) != common }) {
				if common != port {
					emit(ruleset.Target(g.front, g.id, l.Protocol, port, common))
				}
				continue
			}
			emit(ruleset.Target(g.front, g.id, l.Protocol, port, common))
			for _, b := range g.backends {
				emit(ruleset.PodTarget(g.id, b.IP, l.Protocol, port, b.portFor(l, port)))
			}
		}
	}
}

// numbers holds the group numbers in use.
type numbers map[ruleset.Group]bool

// assign numbers a plan's groups, and frees those of the plan that it replaces. Either may be nil.
// A number is a hash of the names, so that the clients' memory outlives the process.
func (n numbers) assign(old, next *plan) {
	type key struct {
		name string
		ipv6 bool
	}
	kept := map[key]ruleset.Group{}
	if old != nil {
		for _, g := range old.groups {
			kept[key{g.name, g.front.Is6()}] = g.id & ruleset.NumberMask
		}
	}
	if next != nil {
		for _, g := range next.groups {
			k := key{g.name, g.front.Is6()}
			number, ok := kept[k]
			delete(kept, k)
			for seed := hash(next.LoadBalancer.Name + "/" + g.name + strconv.FormatBool(k.ipv6)); !ok; seed = mix(seed + 1) {
				number = ruleset.Group(seed) & ruleset.NumberMask
				ok = number != 0 && !n[number]
			}
			n[number] = true
			g.id |= number
		}
	}
	for _, number := range kept {
		delete(n, number)
	}
}
