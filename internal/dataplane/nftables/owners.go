package nftables

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

// owners tells whose a packet is from its Service address, its pod and its protocol, which is all that most counters have.
type owners struct {
	// sole is set if the address has one Service.
	sole string
	// byPod is "" for a pod of several. It is nil if one of several Services has the whole address, or is the
	// cluster's proxy's, whose pods are not known.
	byPod map[podProtocol]string
}

type podProtocol struct {
	pod      netip.Addr
	protocol ports.Protocol
}

// ownersOn takes an address, which may be nil.
func ownersOn(address *dataplane.Address) (o owners) {
	if address == nil {
		return o
	}
	several := false
	for r := range address.Routes.Each {
		o.sole = cmp.Or(o.sole, r.Service)
		several = several || r.Service != o.sole
	}
	if !several {
		return o
	}
	type setProtocol struct {
		set      *dataplane.PodSet
		protocol ports.Protocol
	}
	byPod, seen := map[podProtocol]string{}, map[setProtocol]bool{}
	for r := range address.Routes.Each {
		set := cmp.Or(r.Inside, r.Pods)
		if set == nil || r.Protocol == ports.All {
			return owners{}
		}
		for i := 0; i < len(set.Endpoints) && !seen[setProtocol{set, r.Protocol}]; i++ {
			key := podProtocol{set.Endpoints[i].IP, r.Protocol}
			if owner, known := byPod[key]; !known {
				byPod[key] = r.Service
			} else if owner != r.Service {
				byPod[key] = ""
			}
		}
		seen[setProtocol{set, r.Protocol}] = true
	}
	return owners{byPod: byPod}
}

// of is "" if the listener has to tell.
func (o owners) of(c ruleset.Counter) string {
	return cmp.Or(o.sole, o.byPod[podProtocol{c.Pod, dataplane.ProtocolOf(c.Protocol)}])
}

// elements has the rules count by listener where they must.
func (o owners) elements(addr netip.Addr) (out []ruleset.Element) {
	if o.sole == "" && o.byPod == nil {
		return []ruleset.Element{ruleset.SharedAddress(addr)}
	}
	for key, owner := range o.byPod {
		if owner == "" {
			out = append(out, ruleset.SharedPod(addr, key.pod, key.protocol))
		}
	}
	return out
}

// listenerOf names the Service that has a counter's address and port, or is "".
func (t *tables) listenerOf(c ruleset.Counter) string {
	if address := t.Addresses[c.Address]; address != nil {
		if r := address.Routes.Find(dataplane.ProtocolOf(c.Protocol), c.Port); r != nil {
			return r.Service
		}
	}
	return ""
}

// ownersOf names the Services that a counter with no Service address is about. Only a pod can be several Services'.
func (t *tables) ownersOf(c ruleset.Counter) []string {
	if name, ok := t.numbers.owners[c.PodSet&ruleset.NumberMask]; ok {
		return []string{name}
	}
	if pod := t.Pods[c.Pod]; pod != nil && c.PodSet == 0 {
		return directServicesOf(pod)
	}
	return nil
}

// directServicesOf stops at two.
func directServicesOf(pod *dataplane.Pod) (names []string) {
	for r := range pod.Identities.Each {
		if r.Direct && len(names) < 2 && !slices.Contains(names, r.Service) {
			names = append(names, r.Service)
		}
	}
	return names
}
