package ebpf

import (
	"maps"
	"slices"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/owners"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
)

// steerReports let a pod's node learn that datagrams are lost on their way to it. The entry node cannot
// know, since it sees no answers, so after each reading it says for which Services it has steered some.
type steerReports struct {
	// steered has each row's packets at the last reading.
	steered map[programs.TrafficKey]uint64
	// untold has, by node, the Services that it has yet to be told of.
	untold map[string]map[uint64]bool
	heard  map[uint64]dataplane.SteerReport
}

// noteSteered takes a reading of the rows of steered datagrams.
func (k *kernel) noteSteered(rows map[programs.TrafficKey]uint64) {
	h := &k.steerReports
	for key, packets := range rows {
		s := k.services[key.Service]
		if s == nil || packets == h.steered[key] {
			continue
		}
		if pod, ok := s.endpoint(programs.Addr(key.Pod)); ok {
			if h.untold[pod.Node] == nil {
				h.untold[pod.Node] = map[uint64]bool{}
			}
			h.untold[pod.Node][key.Service] = true
		}
	}
	h.steered = rows
}

func (g *background) tellSteerReports() {
	g.mu.Lock()
	untold := maps.Clone(g.k.steerReports.untold)
	clear(g.k.steerReports.untold)
	g.mu.Unlock()
	for node, services := range untold {
		g.peers.send(owners.SteerReports(slices.Collect(maps.Keys(services))), func(name string, _ *peer) bool { return name == node })
	}
}

func (g *background) hearSteerReports(from string, services []uint64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, id := range services {
		if s, heard := g.k.services[id], g.k.steerReports.heard; s != nil {
			heard[id] = dataplane.SteerReport{Service: s.name, From: from, Count: heard[id].Count + 1}
		}
	}
}

func (k *kernel) heardSteerReports() []dataplane.SteerReport {
	maps.DeleteFunc(k.steerReports.heard, func(id uint64, _ dataplane.SteerReport) bool { return k.services[id] == nil })
	return slices.Collect(maps.Values(k.steerReports.heard))
}
