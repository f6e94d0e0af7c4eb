package nftables

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

type elements []ruleset.Element

func (l *elements) add(more ...ruleset.Element) { *l = append(*l, more...) }

// addressElements is for an address as a Service's, and as a pod's.
func (t *tables) addressElements(addr netip.Addr) []ruleset.Element {
	var out elements
	if address := t.Addresses[addr]; address != nil {
		t.addAddress(&out, addr, address)
	}
	if pod := t.Pods[addr]; pod != nil {
		t.addPod(&out, addr, pod)
	}
	seen := make(map[ruleset.Element]bool, len(out))
	return slices.DeleteFunc(out, func(e ruleset.Element) (repeated bool) {
		repeated, seen[e] = seen[e], true
		return repeated
	})
}

func (t *tables) addAddress(out *elements, addr netip.Addr, address *dataplane.Address) {
	if out.add(ruleset.Address(addr)); address.Exclusive {
		out.add(ruleset.PoolAddress(addr))
	}
	out.add(ownersOn(address).elements(addr)...)
	if address.Virtual {
		out.add(ruleset.Virtual(addr)...)
	}
	for port, probers := range address.HealthChecks {
		for _, from := range probers.Ranges() {
			if from.From().Is6() == addr.Is6() {
				out.add(ruleset.Probe(addr, port, from))
			}
		}
	}
	for r, form := range withForms(address.Routes) {
		if r.Pods == nil {
			out.add(ruleset.Proxied(addr, r.Protocol, r.First, t.numbers.service(r.Service))...)
			continue
		}
		id, sources := t.numberOf(r.Service, r.Pods), ruleset.SourceList(t.numbers.service(r.Service))
		out.add(ruleset.Listener(addr, r.Span, form, id)...)
		if r.Restricted {
			out.add(ruleset.RestrictedAddress(addr))
		}
		if r.Inside != nil {
			inside := t.numberOf(r.Service, r.Inside)
			if out.add(ruleset.InsidePodSet(addr, id, inside)...); r.Restricted {
				out.add(ruleset.Restricted(addr, inside, sources))
			}
		}
		if r.Inside != nil && !r.Pods.Serves() && r.Inside.Serves() {
			// Another node serves, and the router is about to learn that: drop, do not refuse.
			out.add(ruleset.Restricted(addr, id, ruleset.Nobody|sources))
		} else if r.Restricted {
			out.add(ruleset.Restricted(addr, id, sources))
		}
	}
}

func (t *tables) addPod(out *elements, addr netip.Addr, pod *dataplane.Pod) {
	out.add(ruleset.LocalPod(addr))
	if pod.Egress != nil {
		if out.add(ruleset.Egress(addr)); !t.Cluster.Programs || !pod.Egress.Address.IsValid() {
			out.add(ruleset.Blocked(addr))
		}
	}
	if len(directServicesOf(pod)) > 1 {
		out.add(ruleset.SharedDirectPod(addr))
	}
	shifts := map[*dataplane.PodSet]bool{}
	for r, form := range withForms(pod.Identities) {
		if !isAnswered(r, &t.State) {
			continue
		}
		id := t.numberOf(r.Service, r.Pods)
		if out.add(append(ruleset.Identity(addr, r.Span, form, id), ruleset.Identified(addr))...); id&ruleset.Direct != 0 {
			continue
		}
		out.add(ruleset.SourceAddress(addr, id, r.Address))
		if _, known := shifts[r.Pods]; !known {
			shifts[r.Pods] = slices.ContainsFunc(r.Pods.Listeners, isShiftedRange)
		}
		// A port that keeps its number must say so too, if a shifted range may lie over it.
		if form == ruleset.OnePort && (r.Target != r.First || shifts[r.Pods]) {
			out.add(ruleset.SourcePort(addr, r.Protocol, r.First, r.Target))
		}
	}
	for _, r := range pod.Slices {
		out.add(ruleset.Slice(r.Address, addr, r.Range)...)
	}
}

// isAnswered reports whether an identity is of use. A node that serves a direct Service as nat gets
// answers only while it announces. Before any pod serves, nobody does, and media may go out all the same.
func isAnswered(identity *dataplane.Route, state *dataplane.State) bool {
	return !identity.Direct || state.Cluster.Programs || state.Services[identity.Service].Announcing || !identity.Pods.Serves()
}

// withForms yields the routes, and how each is kept. The oldest range of a protocol is the shared one, so that no
// newcomer moves it from one map to another. It is never a slice, or each pod would add a span.
func withForms(routes dataplane.Routes) func(yield func(*dataplane.Route, ruleset.Form) bool) {
	oldest := map[ports.Protocol]*dataplane.Route{}
	for _, r := range routes.Ranges {
		if other := oldest[r.Protocol]; !r.Pods.Slice && (other == nil || r.Rank < other.Rank) {
			oldest[r.Protocol] = r
		}
	}
	return func(yield func(*dataplane.Route, ruleset.Form) bool) {
		for i, r := range slices.Collect(routes.Each) {
			form := ruleset.Blocks
			if i < len(routes.Ports) {
				form = ruleset.OnePort
			} else if r == oldest[r.Protocol] {
				form = ruleset.SharedRange
			}
			if !yield(r, form) {
				return
			}
		}
	}
}

// nodeElements also picks the address of each family that answers pings. An ExternalIP may be on no interface.
func nodeElements(c *dataplane.Cluster) (out []ruleset.Element) {
	if c.AwaitsEgressPod {
		out = ruleset.AwaitingPod()
	}
	own := c.Nodes[c.Node]
	for _, inFamily := range []func(netip.Addr) bool{netip.Addr.Is4, netip.Addr.Is6} {
		if i := slices.IndexFunc(own, inFamily); i >= 0 {
			out = append(out, ruleset.Self(own[i])...)
		}
	}
	return out
}
