// Package traffic makes sense of one node's counters: totals that only grow, current rates, and a judgement of
// which Services' connections go unanswered. It takes readings and the time, and has no clock or socket.
package traffic

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
)

const (
	// period is the least time that a rate covers. It covers this period so far, and the one before.
	period = 2 * time.Second
	// maxPods bounds the pods in a v1beta1.NodeTraffic.
	maxPods = 256
)

// Ledger follows the counters of one node. The zero value is empty.
type Ledger struct {
	known  map[string]*dataplane.Service
	slices map[types.NamespacedName]*cluster.Slice
	// accounts has only the Services that have had traffic.
	accounts map[string]*account
	probes   map[string]probeCredit
	// started is the time of the first reading, latest that of the last, and periods those at which the last two periods began.
	started, latest time.Time
	periods         [2]time.Time
}

// account is one Service's part of the Ledger.
type account struct {
	rows    map[dataplane.TrafficKey]*row
	drops   map[dataplane.DropReason]*row
	passage row
	// steerReports are from the node handedBy, at the latest.
	steerReports row
	handedBy     string
	totals       Totals
	arrived      time.Time
	judgement
}

// row follows one row of the kernel's. A Drop's packets and a SteerReport's count are kept as In, and a Passage's as In and Out.
type row struct {
	// reading is being added up. last is the one before, and gained the difference.
	reading, last, gained dataplane.Counts
	// recent has what was gained in the two periods.
	recent [2]dataplane.Counts
	// missed counts the readings in a row that have lacked it.
	missed  int
	refused time.Time
}

// Totals are a Service's counts on this node since the first reading.
type Totals struct {
	In, Out     dataplane.Volume
	Connections uint64
	Dropped     map[dataplane.DropReason]uint64
}

// Apply takes the Services and EndpointSlices that have changed, with nil for one that has gone.
// The slices name the pods, since a State has none for a Service that the cluster's proxy serves.
func (l *Ledger) Apply(services map[string]*dataplane.Service, slices map[types.NamespacedName]*cluster.Slice) {
	if l.known == nil {
		l.known, l.accounts, l.slices = map[string]*dataplane.Service{}, map[string]*account{}, map[types.NamespacedName]*cluster.Slice{}
	}
	for key, slice := range slices {
		if l.slices[key] = slice; slice == nil {
			delete(l.slices, key)
		}
	}
	for name, service := range services {
		if l.known[name] = service; service == nil {
			delete(l.known, name)
			delete(l.accounts, name)
		}
	}
}

// probeCredit is what a trace's probe may add to the counters. It is no client's.
type probeCredit struct {
	until                time.Time
	packets, connections uint64
	answers, followUps   uint64
}

// discount takes the probes' answers, and the resets that follow those, out of what the rows have gained.
func (c *probeCredit) discount(rows map[dataplane.TrafficKey]*row) {
	spend := func(credit, gained *uint64) {
		spent := min(*credit, *gained)
		*credit, *gained = *credit-spent, *gained-spent
	}
	for key, r := range rows {
		if !key.Steered {
			spend(&c.answers, &r.gained.Answers)
			spend(&c.followUps, &r.gained.FollowUps)
		}
	}
}

// ExpectProbe keeps one probe from being taken for a client's arrival or attempt. The totals do count it.
func (l *Ledger) ExpectProbe(now time.Time, name string) {
	if l.probes == nil {
		l.probes = map[string]probeCredit{}
	}
	const packets = 2 // The probe, and the reset after it.
	credit := l.probes[name]
	l.probes[name] = probeCredit{now.Add(6 * time.Second), credit.packets + packets, credit.connections + 1, credit.answers + 1, credit.followUps + 1}
}

// Refusing lists the pods that have just refused datagrams of a Service that is blamed.
func (l *Ledger) Refusing(name string) (pods []netip.Addr) {
	a := l.accounts[name]
	if a == nil || a.fault.Reason == "" {
		return nil
	}
	const errorsApart = 2 * time.Second // A host sends each client about one a second.
	for key, r := range a.rows {
		if key.Pod.IsValid() && l.latest.Sub(r.refused) <= errorsApart {
			pods = append(pods, key.Pod)
		}
	}
	slices.SortFunc(pods, netip.Addr.Compare)
	return pods
}

// Observe takes a reading. The first only sets where counting starts.
func (l *Ledger) Observe(now time.Time, counters dataplane.Counters) {
	l.addUp(counters)
	first := l.started.IsZero()
	if first {
		l.started, l.periods = now, [2]time.Time{now, now}
	}
	// The period that ends is the one up to the last reading.
	turn := l.latest.Sub(l.periods[1]) >= period
	if turn {
		l.periods = [2]time.Time{l.periods[1], l.latest}
	}
	l.latest = now
	maps.DeleteFunc(l.probes, func(_ string, credit probeCredit) bool { return now.After(credit.until) })
	for name, a := range l.accounts {
		a.passage.advance(first, turn)
		a.steerReports.advance(first, turn)
		maps.DeleteFunc(a.drops, func(_ dataplane.DropReason, r *row) bool { return !r.advance(first, turn) })
		maps.DeleteFunc(a.rows, func(_ dataplane.TrafficKey, r *row) bool { return !r.advance(first, turn) })
		packets, connections := a.addToTotals()
		credit, probed := l.probes[name]
		onlyProbes := probed && packets <= credit.packets && connections <= credit.connections
		if onlyProbes {
			credit.packets, credit.connections = credit.packets-packets, credit.connections-connections
		} else if packets > 0 {
			a.arrived = now
		}
		if probed {
			credit.discount(a.rows)
			l.probes[name] = credit
		}
		a.weighSteerReports(now)
		a.weighRepeats(now)
		a.weigh(now, first, onlyProbes)
	}
}

func (l *Ledger) addUp(counters dataplane.Counters) {
	for _, t := range counters.Traffic {
		if a := l.account(t.Service); a != nil {
			add(&rowOf(a.rows, t.TrafficKey).reading, t.Counts)
		}
	}
	for _, d := range counters.Drops {
		if a := l.account(d.Service); a != nil {
			rowOf(a.drops, d.Reason).reading.In.Packets += d.Packets
		}
	}
	for _, p := range counters.Passages {
		if a := l.account(p.Service); a != nil {
			a.passage.reading.In.Packets += p.Entered
			a.passage.reading.Out.Packets += p.Left
		}
	}
	for _, h := range counters.SteerReports {
		if a := l.account(h.Service); a != nil {
			a.steerReports.reading.In.Packets, a.handedBy = h.Count, h.From
		}
	}
}

func (l *Ledger) account(name string) *account {
	if l.accounts[name] == nil && l.known[name] != nil {
		l.accounts[name] = &account{rows: map[dataplane.TrafficKey]*row{}}
		l.accounts[name].drops = map[dataplane.DropReason]*row{}
	}
	return l.accounts[name]
}

func rowOf[K comparable](rows map[K]*row, key K) *row {
	if rows[key] == nil {
		rows[key] = &row{}
	}
	return rows[key]
}

func figures(c *dataplane.Counts) [9]*uint64 {
	return [...]*uint64{&c.In.Packets, &c.In.Bytes, &c.Out.Packets, &c.Out.Bytes, &c.Connections, &c.Answers, &c.Refusals, &c.Repeats, &c.FollowUps}
}

func add(sum *dataplane.Counts, more dataplane.Counts) {
	for i, figure := range figures(sum) {
		*figure += *figures(&more)[i]
	}
}

// advance works out what the reading has gained, and reports whether the row is still worth keeping.
func (r *row) advance(first, turn bool) bool {
	if turn {
		r.recent = [2]dataplane.Counts{r.recent[1]}
	}
	now := r.reading
	r.reading, r.gained = dataplane.Counts{}, dataplane.Counts{}
	// A dump of a map that is changing can miss a row. If that is back the next time, it has not started again.
	if now == (dataplane.Counts{}) {
		if r.missed++; r.missed > 1 {
			r.last = now
		}
		return r.missed <= 1 || r.recent != [2]dataplane.Counts{}
	}
	if r.missed > 0 && now.In.Packets+now.Out.Packets < r.last.In.Packets+r.last.Out.Packets {
		r.last = dataplane.Counts{}
	}
	// A figure that falls may have lost only one of the rows that make it up, so it gains nothing.
	for i, gain := range figures(&r.gained) {
		if is, was := *figures(&now)[i], *figures(&r.last)[i]; is > was && !first {
			*gain = is - was
		}
	}
	r.last, r.missed = now, 0
	add(&r.recent[1], r.gained)
	return true
}

// addToTotals also gives what has just arrived, steered or dropped as it may be.
func (a *account) addToTotals() (packets, connections uint64) {
	for key, r := range a.rows {
		g, t := r.gained, &a.totals
		if packets, connections = packets+g.In.Packets, connections+g.Connections; !key.Steered {
			t.In.Packets, t.In.Bytes = t.In.Packets+g.In.Packets, t.In.Bytes+g.In.Bytes
			t.Out.Packets, t.Out.Bytes = t.Out.Packets+g.Out.Packets, t.Out.Bytes+g.Out.Bytes
			t.Connections += g.Connections
		}
	}
	for reason, r := range a.drops {
		if a.totals.Dropped == nil {
			a.totals.Dropped = map[dataplane.DropReason]uint64{}
		}
		a.totals.Dropped[reason] += r.gained.In.Packets
		packets += r.gained.In.Packets
	}
	return max(packets, a.passage.gained.In.Packets), connections
}

// Summary is what the metrics show of one Service.
type Summary struct {
	Namespace, Name string
	Totals
	// Unanswered is true while this node blames it.
	Unanswered bool
}

// Summaries lists the Services that have had traffic.
func (l *Ledger) Summaries() []Summary {
	all := make([]Summary, 0, len(l.accounts))
	for name, a := range l.accounts {
		s := Summary{l.known[name].Namespace, l.known[name].Name, a.totals, a.fault.Reason != ""}
		s.Dropped = maps.Clone(s.Dropped)
		all = append(all, s)
	}
	return all
}

// Recent gives a Service's counts of the last few seconds, up to the last reading.
func (l *Ledger) Recent(name string) *v1beta1.NodeTraffic {
	t := &v1beta1.NodeTraffic{
		Milliseconds: l.latest.Sub(l.periods[0]).Milliseconds(), WatchedMilliseconds: l.latest.Sub(l.started).Milliseconds(),
		Dropped: map[string]int64{}, Pods: map[string]v1beta1.TrafficCounts{},
	}
	a := cmp.Or(l.accounts[name], &account{})
	if !a.arrived.IsZero() {
		t.IdleMilliseconds = new(l.latest.Sub(a.arrived).Milliseconds())
	}
	pods := map[netip.Addr]v1beta1.TrafficCounts{}
	for key, r := range a.rows {
		if key.Steered {
			t.Steered = r.addRecent(t.Steered)
		} else if t.Served = r.addRecent(t.Served); key.Pod.IsValid() {
			pods[key.Pod] = r.addRecent(pods[key.Pod])
		}
	}
	busiest := slices.SortedFunc(maps.Keys(pods), func(a, b netip.Addr) int {
		return cmp.Or(cmp.Compare(pods[b].PacketsIn, pods[a].PacketsIn), a.Compare(b))
	})
	for _, pod := range busiest[:min(len(busiest), maxPods)] {
		t.Pods[pod.String()] = pods[pod]
	}
	for reason, r := range a.drops {
		if packets := r.addRecent(v1beta1.TrafficCounts{}).PacketsIn; packets > 0 {
			t.Dropped[string(reason)] = packets
		}
	}
	return t
}

func (r *row) addRecent(sum v1beta1.TrafficCounts) v1beta1.TrafficCounts {
	for _, c := range r.recent {
		sum.PacketsIn, sum.BytesIn = sum.PacketsIn+int64(c.In.Packets), sum.BytesIn+int64(c.In.Bytes)
		sum.PacketsOut, sum.BytesOut = sum.PacketsOut+int64(c.Out.Packets), sum.BytesOut+int64(c.Out.Bytes)
		sum.Connections += int64(c.Connections)
	}
	return sum
}
