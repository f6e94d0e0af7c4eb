package forwarding

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/cluster"
)

// MaxEndpoints is the most that a Service uses of each IP family.
const MaxEndpoints = 5000

// endpoint is one address of a Service's pods, ready or not.
type endpoint struct {
	cluster.Endpoint
	hostNetwork bool
	// external is true for a host outside the cluster, whose packets pass no speaker's rules.
	external bool
	// slices are those that list it. Named ports can put a pod in several.
	slices []*cluster.Slice
}

func byAddress(a, b endpoint) int { return a.IP.Compare(b.IP) }

// port gives the pod's number for the Service port of that name, or 0 if it has none.
func (e endpoint) port(name string) uint16 {
	for _, slice := range e.slices {
		if number, ok := slice.Port(name); ok {
			return number
		}
	}
	return 0
}

// endpoints is a Service's endpoints in one family.
type endpoints struct {
	// list is sorted by address.
	list  []endpoint
	named map[string]namedPort
}

// namedPort is how the EndpointSlices have a port. The zero value is one that none has.
type namedPort struct {
	slices int
	// inAll is true if every slice has it, and varies if they give it several numbers.
	inAll, varies bool
	number        uint16
}

// endpointsOf reads one family's endpoints, and counts them. Those beyond MaxEndpoints it only counts.
func endpointsOf(from []*cluster.Slice, ipv6 bool, n *node) (all endpoints, listed int) {
	at := map[netip.Addr]int{}
	var used []*cluster.Slice
	for i, slice := range from {
		isUsed := false
		for _, listing := range slice.Endpoints {
			if listing.IP.Is6() != ipv6 || !listing.IP.IsGlobalUnicast() {
				continue
			}
			e := endpoint{Endpoint: listing, slices: from[i : i+1 : i+1]}
			e.hostNetwork, e.external = n.isHost(e.IP), e.Node == "" || e.Pod == "" && !n.inside.Contains(e.IP)
			j, known := at[e.IP]
			if known {
				e.slices = append(all.list[j].slices, slice)
				if first := all.list[j]; e.Ready && !first.Ready || e.Usable() && !first.Usable() {
					all.list[j] = e
				}
				all.list[j].slices, isUsed = e.slices, true
			} else if listed++; len(all.list) < MaxEndpoints {
				at[e.IP], all.list, isUsed = len(all.list), append(all.list, e), true
			}
		}
		if isUsed {
			used = append(used, slice)
		}
	}
	slices.SortFunc(all.list, byAddress)
	all.named = map[string]namedPort{}
	for _, slice := range used {
		for _, port := range slice.Ports {
			seen := all.named[port.Name]
			all.named[port.Name] = namedPort{
				slices: seen.slices + 1, inAll: seen.slices+1 == len(used),
				varies: seen.varies || seen.slices > 0 && seen.number != port.Number, number: port.Number,
			}
		}
	}
	return all, listed
}

// only gives the endpoints that pass a test.
func only(all []endpoint, keep func(endpoint) bool) []endpoint {
	return slices.DeleteFunc(slices.Clone(all), func(e endpoint) bool { return !keep(e) })
}

// preferred narrows the ready endpoints as kube-proxy does: to those hinted for this node, else for
// its zone. A kind of hint counts only if they all have one.
func preferred(ready []endpoint, n *node) (chosen []endpoint, hinted bool) {
	for _, kind := range []struct {
		place string
		hint  func(endpoint) cluster.Hint
	}{
		{n.name, func(e endpoint) cluster.Hint { return e.ForNodes }},
		{n.zone(), func(e endpoint) cluster.Hint { return e.ForZones }},
	} {
		if slices.ContainsFunc(ready, func(e endpoint) bool { return kind.hint(e) == "" }) {
			continue
		}
		hinted = true
		if here := only(ready, func(e endpoint) bool { return kind.hint(e).Has(kind.place) }); len(here) > 0 {
			return here, true
		}
	}
	return ready, hinted
}
