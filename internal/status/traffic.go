package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/printable"
	"github.com/lb-controller/lb-controller/internal/trace"
)

// Traffic is what the nodes count for one Service.
type Traffic struct {
	// Summary says when a packet last arrived, or where to look if none has.
	Summary string `json:"summary"`
	// LastArrival is absent if no node has seen a packet since its speaker started.
	LastArrival time.Time `json:"lastArrival,omitzero"`
	// Nodes are those at which a packet has arrived. Their rates add up to the Service's.
	Nodes []NodeTraffic `json:"nodes"`
	Pods  []PodTraffic  `json:"pods"`
}

// Rates are per second, over the last few seconds.
type Rates struct {
	PacketsIn   float64 `json:"packetsInPerSecond"`
	BytesIn     float64 `json:"bytesInPerSecond"`
	PacketsOut  float64 `json:"packetsOutPerSecond"`
	BytesOut    float64 `json:"bytesOutPerSecond"`
	Connections float64 `json:"connectionsPerSecond"`
}

// NodeTraffic is one node's part.
type NodeTraffic struct {
	Name string `json:"name"`
	Rates
	// Steered are the packets that it hands to the pods' nodes, in whose rates they count.
	Steered     float64            `json:"steeredPacketsPerSecond"`
	Dropped     map[string]float64 `json:"droppedPacketsPerSecond,omitempty"`
	LastArrival time.Time          `json:"lastArrival,omitzero"`
}

// PodTraffic is one pod's part, through all nodes.
type PodTraffic struct {
	Name string `json:"name"`
	Node string `json:"node,omitempty"`
	Rates
}

// AddTraffic asks the nodes for a Service's traffic, or notes why it cannot.
func (r Reader) AddTraffic(ctx context.Context, s *Service) {
	if s.home == "" {
		return
	}
	likely := []string{s.Node}
	for _, pod := range s.Pods {
		likely = append(likely, pod.Node)
	}
	counts, unasked, err := trace.Traffic(ctx, r.Client, s.home, balancer.NameOf(kube.Key{Namespace: s.Namespace, Name: s.Name}), likely)
	switch {
	case apierrors.IsForbidden(err):
		s.Notes = append(s.Notes, "Traffic is not shown: you may not create Traces, or list them or Leases, in "+s.home+".")
	case err != nil:
		s.Notes = append(s.Notes, fmt.Sprintf("Traffic is not shown: %v.", err))
	default:
		s.setTraffic(time.Now(), counts, unasked)
	}
}

func (s *Service) setTraffic(now time.Time, counts map[string]*v1beta1.NodeTraffic, unasked int) {
	t := &Traffic{Nodes: []NodeTraffic{}, Pods: []PodTraffic{}}
	podAt := map[string]int{}
	for i, pod := range s.Pods {
		t.Pods = append(t.Pods, PodTraffic{Name: pod.Name, Node: pod.Node})
		for _, address := range pod.Addresses {
			podAt[address] = i
		}
	}
	var silent []string
	var lastNode string
	watched := time.Duration(math.MaxInt64)
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		c := counts[name]
		if c == nil {
			silent = append(silent, name)
			continue
		}
		watched = min(watched, time.Duration(c.WatchedMilliseconds)*time.Millisecond)
		perSecond := 1000 / float64(max(c.Milliseconds, 1))
		for address, pod := range c.Pods {
			if i, ok := podAt[address]; ok {
				t.Pods[i].add(pod, perSecond)
			}
		}
		node := NodeTraffic{Name: name, Steered: rate(c.Steered.PacketsIn, perSecond), Dropped: map[string]float64{}}
		node.add(c.Served, perSecond)
		for reason, packets := range c.Dropped {
			node.Dropped[reason] = rate(packets, perSecond)
		}
		if c.IdleMilliseconds != nil {
			if node.LastArrival = now.Add(-time.Duration(*c.IdleMilliseconds) * time.Millisecond).Truncate(time.Second); node.LastArrival.After(t.LastArrival) {
				t.LastArrival, lastNode = node.LastArrival, name
			}
		}
		if c.IdleMilliseconds != nil || node.PacketsOut > 0 {
			t.Nodes = append(t.Nodes, node)
		}
	}
	if len(silent) > 0 {
		s.Notes = append(s.Notes, "Traffic is not shown for "+printable.Abridge(silent, 8, ", ")+": no answer came from the speaker there.")
	}
	if unasked > 0 {
		s.Notes = append(s.Notes, fmt.Sprintf("Traffic is not shown for %d more nodes. The speakers' metrics cover them all.", unasked))
	}
	switch {
	case len(silent) == len(counts):
		return
	case lastNode != "":
		t.Summary = fmt.Sprintf("A packet last arrived %s ago, at %s.", now.Sub(t.LastArrival).Truncate(time.Second), lastNode)
	default:
		t.Summary = fmt.Sprintf("Nothing has arrived in the %s that the speakers have been counting.", watched.Round(time.Second))
		if s.Ready && len(silent)+unasked == 0 {
			t.Summary += " If clients are trying, look outside the cluster: at DNS, routers, firewalls, and the switch's or cloud's anti-spoofing."
		}
		if s.Forwarding == string(v1beta1.ForwardingProxy) {
			t.Summary += " Not counted is what an eBPF proxy serves, or kube-proxy drops for its source."
		}
	}
	s.Traffic = t
}

func rate(count int64, perSecond float64) float64 {
	return math.Round(float64(count)*perSecond*10) / 10
}

func (r *Rates) add(c v1beta1.TrafficCounts, perSecond float64) {
	r.PacketsIn, r.BytesIn = r.PacketsIn+rate(c.PacketsIn, perSecond), r.BytesIn+rate(c.BytesIn, perSecond)
	r.PacketsOut, r.BytesOut = r.PacketsOut+rate(c.PacketsOut, perSecond), r.BytesOut+rate(c.BytesOut, perSecond)
	r.Connections += rate(c.Connections, perSecond)
}

// figure keeps three digits or so.
func figure(value float64) string {
	for _, unit := range []string{"", "k", "M", "G"} {
		if value < 1000 || unit == "G" {
			return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + unit
		}
		value /= 1000
	}
	return ""
}

var rateHeadings = []string{"CONNECTIONS/S", "PACKETS/S IN", "OUT", "BYTES/S IN", "OUT"}

func (r Rates) cells() []string {
	return []string{figure(r.Connections), figure(r.PacketsIn), figure(r.PacketsOut), figure(r.BytesIn), figure(r.BytesOut)}
}

func (t *Traffic) addTo(p *page) {
	if t == nil {
		return
	}
	if p.list("Traffic", t.Summary); len(t.Nodes) == 0 {
		return
	}
	nodes := [][]string{slices.Concat([]string{"NODE"}, rateHeadings, []string{"STEERED/S", "DROPPED/S"})}
	for _, node := range t.Nodes {
		var dropped []string
		for _, reason := range slices.Sorted(maps.Keys(node.Dropped)) {
			dropped = append(dropped, figure(node.Dropped[reason])+" "+reason)
		}
		nodes = append(nodes, slices.Concat([]string{node.Name}, node.cells(), []string{figure(node.Steered), cmp.Or(strings.Join(dropped, ", "), "0")}))
	}
	p.section(nodes)
	pods := [][]string{append([]string{"POD"}, rateHeadings...)}
	for _, pod := range t.Pods {
		pods = append(pods, append([]string{pod.Name}, pod.cells()...))
	}
	p.section(pods)
}
