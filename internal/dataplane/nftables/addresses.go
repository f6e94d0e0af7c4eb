package nftables

import (
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// elements gathers each element once.
type elements struct {
	list []ruleset.Element
	seen map[ruleset.Element]bool
}

func (l *elements) add(more ...ruleset.Element) {
	for _, e := range more {
		if !l.seen[e] {
			l.seen[e], l.list = true, append(l.list, e)
		}
	}
}

// addressElements is for an address as a Service's, and as a pod's.
func (t *tables) addressElements(addr netip.Addr) []ruleset.Element {
	out := elements{seen: map[ruleset.Element]bool{}}
	if address := t.Addresses[addr]; address != nil {
		t.addAddress(&out, addr, address)
	}
	if pod := t.Pods[addr]; pod != nil {
		t.addPod(&out, addr, pod)
	}
	return out.list
}

func (t *tables) addAddress(out *elements, addr netip.Addr, address *dataplane.Address) {
	if out.add(ruleset.Address(addr)); address.Exclusive {
		out.add(ruleset.PoolAddress(addr))
	}
	if address.Exclusive && isShared(address) {
		out.add(ruleset.SharedAddress(addr))
	}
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
		id, sources := t.numbers.of(r.Service, r.Pods), ruleset.SourceList(t.numbers.service(r.Service))
		if out.add(ruleset.Listener(addr, r.Span, form, id)...); r.Direct {
			out.add(ruleset.Stateless(addr))
		}
		if r.Inside != nil {
			inside := t.numbers.of(r.Service, r.Inside)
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
	if pod.Local {
		out.add(ruleset.LocalPod(addr))
	}
	if pod.Egress != nil {
		if out.add(ruleset.Egress(addr)); !t.Cluster.Programs || !pod.Egress.Address.IsValid() {
			out.add(ruleset.Blocked(addr))
		}
	}
	shifts := map[*dataplane.PodSet]bool{}
	for r, form := range withForms(pod.Identities) {
		id := t.numbers.of(r.Service, r.Pods)
		out.add(ruleset.Identity(addr, r.Span, form, id)...)
		if out.add(ruleset.SourceAddress(addr, id, r.Address)); pod.Local {
			if out.add(ruleset.Identified(addr)); r.Pods.Direct {
				out.add(ruleset.Stateless(addr))
			}
		}
		if _, known := shifts[r.Pods]; !known {
			shifts[r.Pods] = slices.ContainsFunc(r.Pods.Listeners, isShiftedRange)
		}
		// A port that keeps its number must say so too, if a shifted range may lie over it.
		if form == ruleset.OnePort && (r.Target != r.First || shifts[r.Pods]) {
			out.add(ruleset.SourcePort(addr, r.Protocol, r.First, r.Target))
		}
	}
	for _, r := range pod.Slices {
		out.add(append(ruleset.Slice(r.Address, addr, r.Range), ruleset.Stateless(addr))...)
	}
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
