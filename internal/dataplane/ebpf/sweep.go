package ebpf

import (
	"errors"
	"net/netip"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/owners"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// How long an established flow may be silent.
const (
	connectionTimeout = 5 * 24 * time.Hour
	// crowdedTimeout holds while the map is nearly full. It outlasts the usual TCP keepalive.
	crowdedTimeout    = 135 * time.Minute
	halfClosedTimeout = 5 * time.Minute
	datagramTimeout   = 3 * time.Minute
	// orphanTimeout is for a flow whose pod is gone. An endpoint may be missing for a moment, between two slices.
	orphanTimeout = 30 * time.Second
)

const (
	// maxClaims bounds what one node asks the others to remember.
	maxClaims = 131072
	// maxRecent bounds the flows, and the clients, that are looked at before they are established. So a flood
	// neither crowds out the others' claims nor is passed on to every node.
	maxRecent = 4096
)

// sweep is one pass over the flows and clients of this node's pods. It deletes those that have expired,
// and claims those that another node would not send here.
type sweep struct {
	*Backend
	k       *kernel
	ledger  *owners.Ledger
	now     uint64
	crowded bool

	sets map[*dataplane.Route]*podSet
	// clients has each remembered client, and active when its flows were last seen.
	clients map[programs.ClientKey]programs.Client
	active  map[programs.ClientKey]uint64
	claims  map[owners.Claim]bool
	// basis is that of this node's pods when the sweep began.
	basis uint64
	// flows counts the established ones, and recent the others.
	flows, recent int
	// unsettled is true if new flows may need a claim, with no change of a table.
	unsettled bool
}

func (s *sweep) run() error {
	s.sets, s.claims = map[*dataplane.Route]*podSet{}, map[owners.Claim]bool{}
	s.clients, s.active = map[programs.ClientKey]programs.Client{}, map[programs.ClientKey]uint64{}
	noteClient := func(key *programs.ClientKey, client *programs.Client) {
		if len(s.clients) < maxRecent && s.isLocal(programs.Addr(client.Pod)) {
			s.clients[*key] = *client
		}
	}
	err := errors.Join(
		s.with(s.k, func() error {
			s.basis = s.k.hosted[s.state.Cluster.Node].basis
			return nil
		}),
		scan(s.Backend, s.k, "recent_clients", noteClient),
		scan(s.Backend, s.k, "clients", func(key *programs.ClientKey, client *programs.Client) { s.clients[*key] = *client }),
		scan(s.Backend, s.k, "flows", s.visitEstablished),
		scan(s.Backend, s.k, "recent_flows", s.visitRecent))
	if err != nil {
		return err
	}
	return s.with(s.k, func() error {
		for key, client := range s.clients {
			s.judgeClient(key, client)
		}
		for _, service := range s.k.services {
			for _, set := range service.sets {
				s.unsettled = s.unsettled || set.local != nil && (!set.sameEverywhere() || set.beforeLoss != nil)
			}
		}
		return nil
	})
}

func (s *sweep) age(seen uint64) time.Duration { return time.Duration(s.now - min(seen, s.now)) }

func (s *sweep) claim(key owners.Key, pod [16]byte) {
	if len(s.claims) < maxClaims {
		s.claims[owners.Claim{Key: key, Pod: pod}] = true
	}
}

// setOf goes by the State, since an idle flow's own note of its set may be out of date.
func (s *sweep) setOf(outer *programs.FlowKey) *podSet {
	address := s.state.Addresses[programs.Addr(outer.Local)]
	if address == nil {
		return nil
	}
	route := address.Routes.Find(dataplane.ProtocolOf(outer.Protocol), outer.LocalPort)
	set, known := s.sets[route]
	if !known && route != nil && isDirect(route) {
		if service := s.k.services[idOf(route.Service)]; service != nil {
			id, _ := planFor(route)
			set = service.sets[id]
		}
		s.sets[route] = set
	}
	return set
}

func isConnection(key *programs.FlowKey) bool {
	return key.Protocol == unix.IPPROTO_TCP || key.Protocol == unix.IPPROTO_SCTP
}

func (s *sweep) timeout(key *programs.FlowKey, flow *programs.Flow) time.Duration {
	pod := key.Local
	if key.Side == programs.SideOuter {
		pod = flow.Twin.Local
	}
	_, podIsHere := s.k.localPods.byOwner[programs.Addr(pod)]
	switch {
	case !podIsHere || s.k.services[flow.Service] == nil:
		return orphanTimeout
	case !isConnection(key):
		return datagramTimeout
	case flow.Flags&(programs.FlowRemoteClosed|programs.FlowPodClosed) != 0:
		return halfClosedTimeout
	case s.crowded:
		return crowdedTimeout
	}
	return connectionTimeout
}

func (s *sweep) visitEstablished(key *programs.FlowKey, flow *programs.Flow) {
	if timeout := s.timeout(key, flow); s.age(flow.Seen) > timeout {
		flows := s.k.maps["flows"]
		var twin programs.Flow
		paired := flows.Lookup(&flow.Twin, &twin) == nil && twin.Twin == *key
		if !paired || s.age(twin.Seen) > timeout {
			if _ = deleteKey(flows, key); paired { // The next sweep tries again.
				_ = deleteKey(flows, &flow.Twin)
			}
			return
		}
	}
	if key.Side == programs.SideOuter {
		s.flows++
	}
	s.visit(key, flow)
}

func (s *sweep) visitRecent(key *programs.FlowKey, flow *programs.Flow) {
	timeout := programs.RecentTimeout
	if flow.Flags&programs.FlowByPod != 0 {
		timeout = programs.ByPodTimeout
	} else if isConnection(key) && !s.crowded {
		return // It is a handshake or over, or part of a flood.
	}
	if flow.Kind == programs.FlowLocal && key.Side == programs.SideOuter && s.age(flow.Seen) < timeout && (s.recent < maxRecent || s.crowded) {
		s.recent++
		s.visit(key, flow)
	}
}

// visit takes either entry of a live flow.
func (s *sweep) visit(key *programs.FlowKey, flow *programs.Flow) {
	outer, pod := key, flow.Twin.Local
	if key.Side != programs.SideOuter {
		outer, pod = &flow.Twin, key.Local
	}
	set := s.setOf(outer)
	if set == nil || flow.Flags&(programs.FlowEgress|programs.FlowInside) != 0 || isProbe(outer) {
		return
	}
	endpoint, ok := set.all.Endpoint(programs.Addr(pod))
	if !ok {
		return
	}
	hash := programs.FlowHash(*outer)
	if set.all.Affinity > 0 {
		clientKey := programs.ClientKey{Service: flow.Service, Client: outer.Remote}
		client, remembered := s.clients[clientKey]
		if remembered && client.Pod == pod {
			s.active[clientKey] = max(s.active[clientKey], flow.Seen)
		}
		if _, disputed := s.ledger.Owner(clientName(clientKey)); disputed {
			s.claim(flowName(*outer), pod)
			return
		}
		if remembered && client.Pod == pod && endpoint.Serving {
			return // The client's claim covers it.
		}
		hash = programs.ClientHash(outer.Remote)
	}
	if !s.hashLeadsHere(set, hash) {
		s.claim(flowName(*outer), pod)
	}
}

func isProbe(outer *programs.FlowKey) bool { return dataplane.ProbePorts.Contains(outer.RemotePort) }

// hashLeadsHere asks only for the node, which knows the pod itself.
func (s *sweep) hashLeadsHere(set *podSet, hash uint32) bool {
	return set.sameEverywhere() && s.isLocal(set.outside.pick(hash)) && (set.beforeLoss == nil || s.isLocal(set.beforeLoss.pick(hash)))
}

func (s *sweep) isLocal(pod netip.Addr) bool { return s.k.localEndpoints[pod] > 0 }

func (s *sweep) judgeClient(key programs.ClientKey, client programs.Client) {
	var affinity time.Duration
	var serving, lost bool
	if service := s.k.services[key.Service]; service != nil {
		for _, set := range service.sets {
			if e, ok := set.all.Endpoint(programs.Addr(client.Pod)); ok && set.all.Affinity > 0 && set.outer {
				affinity, serving = max(affinity, set.all.Affinity), serving || e.Serving
				lost = lost || !s.hashLeadsHere(set, programs.ClientHash(key.Client))
			}
		}
	}
	// The rival node must learn of the dispute too, so that it claims the client's flows one by one.
	_, disputed := s.ledger.Owner(clientName(key))
	lastFlow, hasFlows := s.active[key]
	switch silence := s.age(max(client.Seen, lastFlow)); {
	// A client of a pod that does not serve gets another, and must not be pulled back later.
	case silence > affinity && silence > orphanTimeout, affinity > 0 && !serving && !hasFlows:
		for _, name := range []string{"clients", "recent_clients"} {
			var current programs.Client
			if s.k.maps[name].Lookup(&key, &current) == nil && current.Pod == client.Pod && current.Seen <= client.Seen {
				_ = deleteKey(s.k.maps[name], &key) // The next sweep tries again.
			}
		}
		return
	case serving && (lost || disputed && hasFlows):
		s.claim(clientName(key), client.Pod)
	}
	// The silence counts from the end of the client's last flow, which is forgotten sooner.
	if s.age(client.Seen)-s.age(lastFlow) > time.Minute && hasFlows {
		_ = s.k.maps["clients"].Update(&key, &programs.Client{Pod: client.Pod, Seen: lastFlow}, ebpf.UpdateExist)
	}
}
