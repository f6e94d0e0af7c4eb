package source

import (
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/balancer"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/election"
	"github.com/lb-controller/lb-controller/pkg/providers"
)

const (
	// gossipPatience outlasts the moment in which two starting speakers have not met yet.
	gossipPatience = 10 * time.Second
	// expiryRetry is how soon an expired Lease that is still there is deleted again.
	expiryRetry = 15 * time.Second
)

// Nodes is the nodes, and what their speakers have reported.
type Nodes struct {
	ByName  map[string]*cluster.Node
	Reports map[string]*v1beta1.SpeakerStatus
	// Progress indexes the reports' entries by Service, then by node.
	Progress map[agenda.Key]map[string]*v1beta1.Progress
	// Faults are those of live nodes, by LoadBalancer. The empty name has those of whole nodes.
	Faults map[string][]Fault
	// View is a new pointer after each change that may concern any Service.
	*View

	agenda *agenda.Agenda
	log    *slog.Logger
	leases map[string]lease
	// deafSince is when each pair of live nodes began to call each other unreachable.
	deafSince    map[[2]string]time.Time
	expiry, deaf agenda.Timer
}

// lease is a speaker's Lease. It expires by our own clock, so nodes' clocks do not matter.
type lease struct {
	version string
	expires time.Time
}

// View is what all Services need to know of the nodes, worked out once.
type View struct {
	// All has every node, sorted by name. Running names the live ones, and Failing has those of them that cannot serve.
	All, Failing []election.Node
	Running      []string
	// Deaf lists the pairs of nodes between which gossip is blocked.
	Deaf   []string
	Owners election.Owners
	// Targets are the nodes that a cloud sends traffic to.
	Targets []providers.Node
}

// Fault is a fault and the node that reported it.
type Fault struct {
	Node string
	v1beta1.Fault
}

func newNodes(a *agenda.Agenda, log *slog.Logger) *Nodes {
	return &Nodes{
		ByName: map[string]*cluster.Node{}, Reports: map[string]*v1beta1.SpeakerStatus{}, Progress: map[agenda.Key]map[string]*v1beta1.Progress{},
		View: &View{}, agenda: a, log: log, leases: map[string]lease{},
	}
}

// Live reports whether a node's report counts. An expired Lease is deleted, and only
// that ends it: so a new leader knows the dead at once, and blames nobody for an outage.
func (n *Nodes) Live(node string) bool {
	_, leased := n.leases[node]
	return leased && n.Reports[node] != nil && n.ByName[node] != nil
}

// Failed reports whether a live node says that it cannot serve.
func (n *Nodes) Failed(node string) bool { return n.Live(node) && cluster.HasFailed(n.Reports[node]) }

// LostTo reports whether witness cannot hear node, while node has no such complaint:
// the mark of a node that died with its Lease still fresh.
func (n *Nodes) LostTo(witness, node string) bool {
	return n.cannotHear(witness, node) && !n.cannotHear(node, witness)
}

func (n *Nodes) cannotHear(node, other string) bool {
	return n.Live(node) && slices.Contains(n.Reports[node].Unreachable, other)
}

// apply reports whether the View has changed.
func (n *Nodes) apply(changes Changes) bool {
	changed := n.agenda.Fired(&n.deaf)
	for key, node := range changes.Nodes {
		changed = changed || !node.Equal(n.ByName[key.Name])
		if n.ByName[key.Name] = node; node == nil {
			delete(n.ByName, key.Name)
		}
	}
	for key, l := range changes.Leases {
		node := strings.TrimPrefix(key.Name, v1beta1.SpeakerLeasePrefix)
		_, known := n.leases[node]
		changed = changed || known != (l != nil)
		if delete(n.leases, node); l != nil {
			n.extendLease(node, l.ResourceVersion, time.Duration(ptr.Deref(l.Spec.LeaseDurationSeconds, 0))*time.Second)
		}
	}
	faultsChanged := false
	for key, speaker := range changes.Speakers {
		before := ptr.Deref(n.Reports[key.Name], v1beta1.SpeakerStatus{}).Faults
		changed = n.observeReport(key.Name, speaker) || changed
		if speaker != nil && !slices.Equal(before, speaker.Status.Faults) {
			faultsChanged = true
			for _, fault := range slices.Concat(before, speaker.Status.Faults) {
				n.agenda.Review(balancer.ServiceOf(fault.LoadBalancer))
			}
		}
	}
	if n.agenda.Fired(&n.expiry) {
		n.expireLeases()
	}
	if changed {
		n.View = n.view()
	}
	if changed || faultsChanged {
		n.Faults = map[string][]Fault{}
		for _, node := range n.Running {
			for _, fault := range n.Reports[node].Faults {
				n.Faults[fault.LoadBalancer] = append(n.Faults[fault.LoadBalancer], Fault{node, fault})
			}
		}
	}
	return changed
}

func (n *Nodes) extendLease(node, version string, by time.Duration) {
	n.leases[node] = lease{version, n.agenda.Now.Add(by)}
	n.agenda.Set(&n.expiry, n.leases[node].expires)
}

func (n *Nodes) expireLeases() {
	for _, node := range slices.Sorted(maps.Keys(n.leases)) {
		l := n.leases[node]
		if n.agenda.Now.Before(l.expires) {
			n.agenda.Set(&n.expiry, l.expires)
			continue
		}
		n.extendLease(node, l.version, expiryRetry)
		n.agenda.Send(&agenda.Write{
			Verb: agenda.Delete, Object: &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: v1beta1.SpeakerLeasePrefix + node, ResourceVersion: l.version}},
			Done: func(_ runtime.Object, err error) {
				n.log.Info("a speaker's Lease expired", "node", node, "removed", err == nil)
			},
		})
	}
}

// observeReport marks the Services that a report has news of, and returns true if its news may concern any Service.
func (n *Nodes) observeReport(node string, speaker *v1beta1.Speaker) bool {
	old := n.Reports[node]
	if delete(n.Reports, node); speaker != nil {
		n.Reports[node] = new(speaker.Status)
	}
	before, after := ptr.Deref(old, v1beta1.SpeakerStatus{}), ptr.Deref(n.Reports[node], v1beta1.SpeakerStatus{})
	for _, progress := range before.Progress {
		key := balancer.ServiceOf(progress.LoadBalancer)
		if delete(n.Progress[key], node); len(n.Progress[key]) == 0 {
			delete(n.Progress, key)
		}
	}
	for i, progress := range after.Progress {
		key := balancer.ServiceOf(progress.LoadBalancer)
		if n.Progress[key] == nil {
			n.Progress[key] = map[string]*v1beta1.Progress{}
		}
		n.Progress[key][node] = &after.Progress[i]
		n.agenda.Review(key)
	}
	return (old == nil) != (speaker == nil) || !reflect.DeepEqual(ofWholeNode(before), ofWholeNode(after))
}

// ofWholeNode leaves out of a report what is about single Services, or only for other speakers.
func ofWholeNode(report v1beta1.SpeakerStatus) v1beta1.SpeakerStatus {
	faults := report.Faults
	report.Progress, report.Layer2Addresses, report.Answers, report.Faults = nil, 0, v1beta1.AnswerReport{}, nil
	for _, fault := range faults {
		if fault.LoadBalancer == "" {
			report.Faults = append(report.Faults, fault)
		}
	}
	return report
}

func (n *Nodes) view() *View {
	view := &View{Owners: election.OwnersOf(n.ByName)}
	onlyControlPlanes := cluster.OnlyControlPlanes(n.ByName, n.Reports)
	for _, name := range slices.Sorted(maps.Keys(n.ByName)) {
		node, report := n.ByName[name], n.Reports[name]
		voter := election.Node{Name: name, Labels: node.Labels, NetworkUnavailable: node.NetworkUnavailable}
		if n.Live(name) {
			voter.Live, voter.IgnoresExcludeLabel = !node.Leaving, report.IgnoresExcludeLabel || onlyControlPlanes
			voter.Interfaces = cluster.LinksOf(report.Interfaces)
			if voter.Failed = n.Failed(name); voter.Failed {
				view.Failing = append(view.Failing, voter)
			}
			view.Running = append(view.Running, name)
		}
		view.All = append(view.All, voter)
		if !node.Leaving && (!node.Excluded() || onlyControlPlanes && report != nil) {
			view.Targets = append(view.Targets, providers.Node{Name: name, ProviderID: node.ProviderID, Region: node.Region(), Zone: node.Zone(), Addresses: node.Internal})
		}
	}
	view.Deaf = n.findDeaf(view.Running)
	return view
}

func (n *Nodes) findDeaf(running []string) (deaf []string) {
	before := n.deafSince
	n.deafSince = map[[2]string]time.Time{}
	for _, node := range running {
		for _, other := range n.Reports[node].Unreachable {
			if node > other || !n.cannotHear(other, node) {
				continue
			}
			since, known := before[[2]string{node, other}]
			if !known && !n.agenda.Starting {
				since = n.agenda.Now
			}
			n.deafSince[[2]string{node, other}] = since
			if due := since.Add(gossipPatience); n.agenda.Now.Before(due) {
				n.agenda.Set(&n.deaf, due)
			} else {
				deaf = append(deaf, node+" and "+other)
			}
		}
	}
	slices.Sort(deaf)
	return deaf
}
