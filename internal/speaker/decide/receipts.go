package decide

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

// Every node reads every report. So a node that only has pods of a new plan writes none: it sends the announcer
// a receipt, and that one's report names it. If the status does not follow, it reports after all.

const (
	// The announcer waits receiptWait for the receipts, and their senders receiptPatience for the status.
	receiptWait, receiptPatience = 100 * time.Millisecond, 500 * time.Millisecond
	// earlyReceiptLife is how long a receipt is kept for a plan that this node has not read yet.
	earlyReceiptLife = 10 * time.Second
	// maxReceiptsAtOnce keeps a turn's receipts from crowding the probes out of gossip's socket.
	maxReceiptsAtOnce = 256
	// maxForwarders is the bound of the Speaker's schema.
	maxForwarders = 16
)

// receipts are those of the generations that are not confirmed yet, by LoadBalancer.
type receipts struct {
	byName map[string]*exchange
	outbox []gossip.Receipt
	// awaited has the plans whose entries wait for some.
	awaited map[string]bool
	// nextPurge is when the exchanges that have ended are next dropped.
	nextPurge time.Time
}

// exchange is what has been sent and heard about one plan.
type exchange struct {
	heard     map[string]gossip.Receipt
	lastHeard time.Time
	// sent is this node's own receipt, or, with no Node, the generation for which it began to wait at since.
	sent  gossip.Receipt
	since time.Time
}

func newReceipts() receipts {
	return receipts{byName: map[string]*exchange{}, awaited: map[string]bool{}}
}

func (r *receipts) of(name string) *exchange {
	if r.byName[name] == nil {
		r.byName[name] = &exchange{heard: map[string]gossip.Receipt{}}
	}
	return r.byName[name]
}

func (r *roles) hear(heard []gossip.Receipt) {
	if !r.now.Before(r.receipts.nextPurge) {
		r.receipts.nextPurge = r.now.Add(earlyReceiptLife)
		maps.DeleteFunc(r.receipts.byName, func(name string, e *exchange) bool {
			s := r.services.byName[name]
			return (s == nil || s.confirmed()) && r.now.Sub(e.lastHeard) > earlyReceiptLife
		})
	}
	for _, receipt := range heard {
		e := r.receipts.of(receipt.LoadBalancer)
		e.heard[receipt.Node], e.lastHeard, r.due[receipt.LoadBalancer] = receipt, r.now, true
	}
}

// exchangeReceipts adds to the entry for a generation that is not confirmed, and reports whether it can wait.
func (r *roles) exchangeReceipts(s *service, entry *v1beta1.Progress) (waits bool) {
	announcer := cmp.Or(s.sets[0].layer2Winner, s.sets[0].bgpReporter, s.sets[0].bgpFirst)
	// With an address for each pod, their nodes have more to report.
	if announcer == "" || !s.NeedsPodNodes() || s.AddressPerPod {
		return false
	}
	senders, own := r.senders(s, announcer), gossip.Receipt{LoadBalancer: s.Name, UID: s.UID, Generation: s.Generation}
	if announcer == r.Node {
		return len(senders) > 0 && r.collect(s, own, senders, entry)
	}
	if !slices.Contains(senders, r.Node) || !sameRole(entry.Role, v1beta1.Role{Forwards: true}) || r.members.peers[announcer].State != gossip.Up {
		return false
	}
	e := r.receipts.of(s.Name)
	if own.Node = announcer; e.sent != own {
		if len(r.receipts.outbox) == maxReceiptsAtOnce {
			return false
		}
		e.sent, e.since, r.receipts.outbox = own, time.Time{}, append(r.receipts.outbox, own)
	}
	return !r.waited(s.Name, &e.since, receiptPatience+r.backlog(s))
}

// collect names the senders that have been heard, and reports whether others are still worth waiting for.
func (r *roles) collect(s *service, wanted gossip.Receipt, senders []string, entry *v1beta1.Progress) (waits bool) {
	e := r.receipts.of(s.Name)
	if e.sent != wanted {
		e.sent, e.since = wanted, time.Time{}
	}
	for _, wanted.Node = range senders {
		if e.heard[wanted.Node] == wanted {
			entry.Forwarders = append(entry.Forwarders, wanted.Node)
		}
	}
	if waits = len(entry.Forwarders) < len(senders) && !r.waited(s.Name, &e.since, receiptWait); waits {
		r.receipts.awaited[s.Name] = true
	}
	return waits
}

// senders are the nodes that owe the announcer a receipt.
func (r *roles) senders(s *service, announcer string) (nodes []string) {
	s.slices.Serving(func(e cluster.Endpoint) bool {
		if e.Node != announcer && (e.Node == r.Node || r.members.peers[e.Node].State == gossip.Up) {
			nodes = append(nodes, e.Node)
		}
		return false
	})
	slices.Sort(nodes)
	nodes = slices.Compact(nodes)
	return nodes[:min(len(nodes), maxForwarders)]
}
