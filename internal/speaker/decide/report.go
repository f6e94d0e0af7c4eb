package decide

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/internal/version"
)

const (
	reasonGossipBlocked   = "GossipBlocked"
	reasonAddressConflict = "AddressConflict"
)

// The bounds of the Speaker's schema.
const (
	MaxProgress    = 512
	MaxFaults      = 128
	maxUnreachable = 64
	maxGateways    = 64
)

// A report with more than fewEntries that wait for the controller gets none for a new plan until backlogPause has passed.
const fewEntries, backlogPause = 16, 3 * time.Second

// minorityDelay lets the larger side of a partition report first, so that no pin moves to the smaller.
const minorityDelay = 2 * time.Second

// status is what the Speaker object should say, but for its Progress.
func (c *Core) status(layer2Addresses int, outcome Outcome) v1beta1.SpeakerStatus {
	status := c.members.self(false).Status()
	status.Version, status.AnswersHealthChecks, status.Layer2Addresses, status.Sessions = version.String(), true, int32(layer2Addresses), outcome.Sessions
	for _, session := range status.Sessions {
		if session.State == v1beta1.SessionEstablished {
			status.EstablishedSessions++
		}
	}
	// Nodes' addresses are never given out anyway, and with a routed pod network every new node would have all the others write.
	for _, hop := range c.reporter.gateways {
		if c.members.Owners[hop] == "" && len(status.Gateways) < maxGateways {
			status.Gateways = append(status.Gateways, hop.String())
		}
	}
	status.Answers, status.DirectUnavailable = outcome.AnswerReport, outcome.DirectUnavailable
	status.Faults = slices.Concat(c.rules.faults(), rivalFaults(outcome.Rivals, c.services), c.members.gateways.faults(c.Node, c.services))
	// A node that is joining accuses nobody. Where nothing is announced, gossip decides nothing, and nobody need open its port.
	if c.join.joined && c.members.announces() {
		addUnreachable(&status, c.members.peers)
	}
	status.Faults = slices.Concat(status.Faults, outcome.Faults, c.Forwarding.Faults())
	status.Faults = status.Faults[:min(len(status.Faults), MaxFaults)]
	if len(outcome.Rivals)+len(outcome.Faults) > 0 {
		c.wakeAt(c.now.Add(time.Second)) // No event says when those end.
	}
	return status
}

func rivalFaults(rivals []Rival, all *services) (faults []v1beta1.Fault) {
	const most = 16
	for _, rival := range rivals {
		for _, s := range all.on[rival.IP] {
			faults = append(faults, v1beta1.Fault{
				Reason: reasonAddressConflict, LoadBalancer: s.Name,
				Message: fmt.Sprintf("%s also claims %s. Take the address off that host, or out of the pool.", rival.MAC, rival.IP),
			})
		}
	}
	return faults[:min(len(faults), most)]
}

// addUnreachable names the nodes that cannot be heard. Those whose speakers run come first, and are a fault.
func addUnreachable(status *v1beta1.SpeakerStatus, peers map[string]gossip.Peer) {
	var running, rest []string
	for name, peer := range peers {
		if peer.State == gossip.Blocked || peer.State == gossip.Down && peer.Renewing {
			running = append(running, name)
		} else if peer.State == gossip.Down {
			rest = append(rest, name)
		}
	}
	slices.Sort(running)
	slices.Sort(rest)
	all := slices.Concat(running, rest)
	if status.Unreachable = all[:min(len(all), maxUnreachable)]; len(running) == 0 {
		return
	}
	const named = 5
	names := strings.Join(running[:min(len(running), named)], ", ")
	if len(running) > named {
		names += fmt.Sprintf(" and %d more", len(running)-named)
	}
	status.Faults = append(status.Faults, v1beta1.Fault{
		Reason:  reasonGossipBlocked,
		Message: fmt.Sprintf("The speaker runs on %s, but its gossip does not arrive. Allow UDP and TCP port %d between the nodes.", names, gossip.Port),
	})
}

// reporter decides when the Speaker object is written: when it lacks something, or says something untrue.
type reporter struct {
	// What was last handed out. facts is the status without the other two.
	facts       v1beta1.SpeakerStatus
	progress    map[string]v1beta1.Progress
	unreachable []string
	// written is false when the object may not say that, and writing true while it is on its way.
	written, writing bool
	// defend is set when a node has dropped out while this one has pins. That node may be
	// only cut off, and would get them if it alone called the other unreachable.
	defend    bool
	notBefore time.Time
	// lastWrite is when the last report was handed out.
	lastWrite time.Time
	gateways  []netip.Addr
}

func (r *reporter) observe(now time.Time, local Local, before *gossip.View) {
	r.writing, r.gateways = local.Writing, local.Gateways
	r.written = r.written && (local.Writing || !local.WriteFailed)
	if local.View.Apart && !before.Apart {
		r.notBefore = now.Add(minorityDelay)
	}
}

func (r *reporter) isCurrent() bool { return r.written && !r.writing }

func (r *reporter) mayWrite(t *turn) bool { return !r.writing && t.reached(r.notBefore) }

// write returns the status with its Progress, or nil if no write is due. A node that has not joined claims nothing.
func (r *reporter) write(status v1beta1.SpeakerStatus, roles *roles, joined bool) *v1beta1.SpeakerStatus {
	owed, unreachable := roles.owed, take(&status.Unreachable)
	if !joined {
		owed = nil
	}
	// A death alone is no cause to write: every node would. Whoever takes over says it then.
	accusationsDue := take(&r.defend) && len(unreachable) > len(r.unreachable) || len(within(r.unreachable, unreachable)) < len(r.unreachable)
	facts := r.facts
	// The count can go with a role that waits for conntrack, or for receipts.
	recounted := facts.Layer2Addresses != status.Layer2Addresses && len(roles.due)+len(roles.receipts.awaited) == 0
	facts.Layer2Addresses = status.Layer2Addresses
	if r.written && !accusationsDue && reflect.DeepEqual(status, facts) && !r.progressIsDue(owed, roles, joined, recounted) {
		return nil
	}
	r.facts, r.progress, r.unreachable, r.written = status, nextProgress(r.progress, owed), unreachable, true
	status.Unreachable, r.lastWrite, roles.pressing = unreachable, roles.now, roles.pressing && len(roles.owed) > len(r.progress)
	for _, name := range slices.Sorted(maps.Keys(r.progress)) {
		status.Progress = append(status.Progress, r.progress[name])
	}
	return &status
}

// progressIsDue reports whether a written entry is no longer true, or there is more
// to say and room for it. An entry that the status has caught up with causes no write.
func (r *reporter) progressIsDue(owed map[string]v1beta1.Progress, roles *roles, joined, recounted bool) bool {
	pending, added := 0, recounted
	for name, written := range r.progress {
		entry, isOwed := owed[name]
		if isOwed {
			pending++
		}
		s := roles.services.byName[name]
		if added = added || isOwed && !slices.Equal(entry.Forwarders, written.Forwarders); isOwed && (entry.UID != written.UID || entry.Generation != written.Generation) || s != nil && (!joined || !sameRole(s.role, written.Role)) {
			return true
		}
	}
	if !added && (len(owed) == pending || pending == MaxProgress) {
		return false
	}
	// A write repeats all that is pending. While the controller has much of that to copy, new plans can wait.
	return roles.pressing && (len(owed) <= MaxProgress || pending <= MaxProgress/2) ||
		pending <= max(fewEntries, len(r.progress)/4) || roles.reached(r.lastWrite.Add(backlogPause))
}

// nextProgress keeps the entries that are written and still owed, and fills up with others.
func nextProgress(written, owed map[string]v1beta1.Progress) map[string]v1beta1.Progress {
	next := make(map[string]v1beta1.Progress, min(len(owed), MaxProgress))
	for name := range written {
		if entry, ok := owed[name]; ok {
			next[name] = entry
		}
	}
	// In order, so that with a backlog all nodes report the same plans at a time, and each status is written once.
	for _, name := range slices.Sorted(maps.Keys(owed)) {
		if len(next) == MaxProgress {
			break
		}
		next[name] = owed[name]
	}
	return next
}
