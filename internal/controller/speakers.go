package controller

import (
	"context"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

// gossipPatience outlasts the moment in which two starting speakers have not met yet.
const gossipPatience = 10 * time.Second

// speakers is what the nodes have reported.
type speakers struct {
	reports map[string]*v1beta1.SpeakerStatus
	leases  map[string]lease
	// progress indexes the reports' entries by Service, then by node.
	progress map[kube.Key]map[string]*v1beta1.Progress
	// deafSince is when each pair of live nodes began to call each other unreachable.
	deafSince map[[2]string]time.Time
}

func newSpeakers() speakers {
	return speakers{
		reports: map[string]*v1beta1.SpeakerStatus{}, leases: map[string]lease{},
		progress: map[kube.Key]map[string]*v1beta1.Progress{},
	}
}

// lease is a speaker's Lease. It expires by our own clock, so nodes' clocks do not matter.
type lease struct {
	version string
	expires time.Time
}

func slimLease(l *coordinationv1.Lease) lease {
	duration := time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0)) * time.Second
	return lease{l.ResourceVersion, time.Now().Add(duration)}
}

// live reports whether a node's report counts. An expired Lease is deleted, and only
// that ends it: so a new leader knows the dead at once, and blames nobody for an outage.
func (c *controller) live(node string) bool {
	_, leased := c.speakers.leases[node]
	return leased && c.speakers.reports[node] != nil && c.nodes[node] != nil
}

func (c *controller) expireLeases() {
	for node, l := range c.speakers.leases {
		if time.Now().Before(l.expires) || c.fence() != nil {
			continue
		}
		c.speakers.leases[node] = lease{l.version, time.Now().Add(writeTimeout)}
		c.workers.Go(func() {
			ctx, cancel := context.WithTimeout(c.ctx, writeTimeout)
			defer cancel()
			err := c.Client.CoordinationV1().Leases(c.Client.Namespace).Delete(ctx, kube.SpeakerLeasePrefix+node,
				metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &l.version}})
			c.Log.Info("a speaker's Lease expired", "node", node, "removed", err == nil)
		})
	}
}

func (c *controller) ingestSpeakers(starting bool) {
	changed := false
	for key, change := range c.inputs.leases.Drain() {
		node := strings.TrimPrefix(key.Name, kube.SpeakerLeasePrefix)
		_, known := c.speakers.leases[node]
		changed = changed || known == change.Deleted
		if c.speakers.leases[node] = change.Value; change.Deleted {
			delete(c.speakers.leases, node)
		}
	}
	for key, change := range c.inputs.speakers.Drain() {
		changed = c.observeReport(key.Name, change.Value) || changed
	}
	if changed {
		c.findDeafPairs(starting)
		c.nodesChanged()
	}
}

// observeReport touches the entries that a report has news of, and returns true if
// its news may concern any Service.
func (c *controller) observeReport(node string, report *v1beta1.SpeakerStatus) bool {
	old := c.speakers.reports[node]
	if c.speakers.reports[node] = report; report == nil {
		delete(c.speakers.reports, node)
	}
	before, after := ptr.Deref(old, v1beta1.SpeakerStatus{}), ptr.Deref(report, v1beta1.SpeakerStatus{})

	for _, progress := range before.Progress {
		key := keyOfLoadBalancer(progress.LoadBalancer)
		if delete(c.speakers.progress[key], node); len(c.speakers.progress[key]) == 0 {
			delete(c.speakers.progress, key)
		}
	}
	for i, progress := range after.Progress {
		key := keyOfLoadBalancer(progress.LoadBalancer)
		if c.speakers.progress[key] == nil {
			c.speakers.progress[key] = map[string]*v1beta1.Progress{}
		}
		c.speakers.progress[key][node] = &after.Progress[i]
		c.touchKey(key)
	}

	before.Progress, before.Layer2Addresses = nil, 0
	after.Progress, after.Layer2Addresses = nil, 0
	return (old == nil) != (report == nil) || !reflect.DeepEqual(before, after)
}

// lostTo reports whether witness cannot hear node, while node has no such complaint:
// the mark of a node that died with its Lease still fresh.
func (c *controller) lostTo(witness, node string) bool {
	return c.cannotHear(witness, node) && !c.cannotHear(node, witness)
}

func (c *controller) cannotHear(node, other string) bool {
	return c.live(node) && slices.Contains(c.speakers.reports[node].Unreachable, other)
}

func (c *controller) findDeafPairs(starting bool) {
	pairs := map[[2]string]time.Time{}
	for node, report := range c.speakers.reports {
		for _, other := range report.Unreachable {
			if pair := [2]string{node, other}; node < other && c.cannotHear(node, other) && c.cannotHear(other, node) {
				since, known := c.speakers.deafSince[pair]
				if !known && !starting {
					since = time.Now()
					c.after(gossipPatience, c.nodesChanged)
				}
				pairs[pair] = since
			}
		}
	}
	c.speakers.deafSince = pairs
}

// nodeView is what all Services need to know of the nodes, worked out once.
type nodeView struct {
	// electorate has every node, sorted by name, and live those whose reports count.
	electorate []election.Node
	live       []string
	// faults are those of live nodes, by LoadBalancer. The empty name has those of whole nodes.
	faults map[string][]nodeFault
	// deaf lists the pairs of nodes between which gossip is blocked.
	deaf []string
	// owns holds the nodes' own addresses.
	owns   map[netip.Addr]bool
	owners election.Owners
	// failed has the live nodes that cannot serve.
	failed []election.Node
	// targets are the nodes that a cloud sends traffic to.
	targets             []providers.Node
	answersHealthChecks bool
}

type nodeFault struct {
	node string
	v1beta1.Fault
}

func (c *controller) nodeView() *nodeView {
	if c.view != nil {
		return c.view
	}
	view := &nodeView{faults: map[string][]nodeFault{}, owns: map[netip.Addr]bool{}, owners: election.OwnersOf(c.nodes)}
	onlyControlPlanes := cluster.OnlyControlPlanes(c.nodes, c.speakers.reports)
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		node := c.nodes[name]
		voter := election.Node{Name: name, Labels: node.Labels, NetworkUnavailable: node.NetworkUnavailable}
		if report := c.speakers.reports[name]; c.live(name) {
			voter.Live, voter.IgnoresExcludeLabel = !node.Leaving, report.IgnoresExcludeLabel || onlyControlPlanes
			voter.Interfaces = cluster.LinksOf(report.Interfaces)
			if voter.Failed = c.failed(name); voter.Failed {
				view.failed = append(view.failed, voter)
			}
			view.live = append(view.live, name)
			for _, fault := range report.Faults {
				view.faults[fault.LoadBalancer] = append(view.faults[fault.LoadBalancer], nodeFault{name, fault})
			}
		}
		view.electorate = append(view.electorate, voter)
		for _, ip := range slices.Concat(node.Internal, node.External) {
			view.owns[ip] = true
		}
		if !node.Leaving && (!node.Excluded() || onlyControlPlanes && c.speakers.reports[name] != nil) {
			view.targets = append(view.targets, providers.Node{
				Name: name, ProviderID: node.ProviderID, Region: node.Region(), Zone: node.Zone(), Addresses: node.Internal,
			})
		}
	}
	for pair, since := range c.speakers.deafSince {
		if time.Since(since) >= gossipPatience {
			view.deaf = append(view.deaf, pair[0]+" and "+pair[1])
		}
	}
	slices.Sort(view.deaf)
	view.answersHealthChecks = c.speakersAnswer(view)
	c.view = view
	return view
}
