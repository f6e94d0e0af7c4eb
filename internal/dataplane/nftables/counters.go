package nftables

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
)

const (
	// idleCounter is how long a counter may stand still before it is taken out of the kernel, and
	// idleRow how long until its figures are forgotten.
	idleCounter = 10 * time.Minute
	idleRow     = time.Hour
	// maxChanges bounds the counters that one reading adds, and those that it deletes. A change would wait for that.
	maxChanges = 500
)

// counters adds up what the kernel's counters gain. Those go by address or by number, so a gain is
// the Service's that has the address or the number when it is read.
type counters struct {
	mu   sync.Mutex
	last map[ruleset.Element]*reading
	rows map[dataplane.TrafficKey]*row
}

type reading struct {
	dataplane.Volume
	changed time.Time
}

// row has the totals of one pod of a Service. One with no pod also has the drops and passages.
type row struct {
	dataplane.Counts
	// requests and replies are the packets of the flows that clients began, the refusals too.
	requests, replies, entered, left uint64
	denied, noEndpoint, notProxied   uint64
	changed                          time.Time
}

// Count implements dataplane.Counter.
func (b *Backend) Count() (dataplane.Counters, error) { return b.countAt(time.Now()) }

func (b *Backend) countAt(now time.Time) (dataplane.Counters, error) {
	c := &b.counters
	c.mu.Lock()
	defer c.mu.Unlock()
	var gains []ruleset.Counter
	var stale, wanted []ruleset.Element
	active := map[ruleset.Element]bool{}
	err := b.rules.Counters(func(counter ruleset.Counter) {
		if e, _ := counter.Active(); e == counter.Element {
			active[e] = true
		}
		last := c.last[counter.Element]
		if last == nil {
			last = &reading{changed: now}
			c.last[counter.Element] = last
		}
		if counter.Packets == last.Packets {
			if now.Sub(last.changed) > idleCounter {
				stale, last.changed = append(stale, counter.Element), now
			} else if counter.Packets, counter.Bytes = 0, 0; counter.Pod.IsValid() && counter.PodSet == 0 {
				gains = append(gains, counter) // To see whether its address and pod still tell its Service.
			}
			return
		}
		gain := counter
		if counter.Packets > last.Packets && counter.Bytes > last.Bytes { // Else it has started again.
			gain.Packets, gain.Bytes = counter.Packets-last.Packets, counter.Bytes-last.Bytes
		}
		gains, *last = append(gains, gain), reading{dataplane.Volume{Packets: counter.Packets, Bytes: counter.Bytes}, now}
	})

	b.mu.Lock()
	defer b.mu.Unlock()
	byAddress := map[netip.Addr]owners{}
	for _, gain := range gains {
		names := b.tables.ownersOf(gain)
		if gain.Address.IsValid() {
			if _, known := byAddress[gain.Address]; !known {
				byAddress[gain.Address] = ownersOn(b.tables.Addresses[gain.Address])
			}
			names = []string{byAddress[gain.Address].of(gain)}
			if gain.Port != 0 {
				names[0] = b.tables.listenerOf(gain)
			}
		}
		if len(names) > 1 || slices.Contains(names, "") {
			stale = append(stale, gain.Element) // It keeps packets from being counted by their listener.
			continue
		}
		if e, ok := gain.Active(); ok && !active[e] && gain.Packets > 1 && len(active)+len(wanted) < ruleset.MaxActive {
			wanted = append(wanted, e)
		}
		if address := b.tables.Addresses[gain.Pod]; address != nil && address.Exclusive {
			gain.Pod = netip.Addr{} // The proxy has not told conntrack of its pod.
		}
		if len(names) == 1 && gain.Packets > 0 {
			c.add(now, names[0], gain)
		}
	}
	// Their table may be gone. If it is not, they are found again.
	stale, wanted = stale[:min(len(stale), maxChanges)], wanted[:min(len(wanted), maxChanges)]
	if b.rules.Apply(ruleset.Change{Remove: stale, Add: wanted}) == nil {
		for _, e := range stale {
			delete(c.last, e)
		}
	}
	maps.DeleteFunc(c.last, func(_ ruleset.Element, last *reading) bool { return now.Sub(last.changed) > idleRow })
	maps.DeleteFunc(c.rows, func(key dataplane.TrafficKey, r *row) bool {
		return b.tables.Services[key.Service] == nil || now.Sub(r.changed) > idleRow
	})
	return c.totals(), err
}

func (c *counters) add(now time.Time, service string, gain ruleset.Counter) {
	key := dataplane.TrafficKey{Service: service}
	if gain.Tally <= ruleset.Passed {
		// Other protocols than these two are not known to answer.
		key.Pod, key.UDP = gain.Pod, gain.Protocol != unix.IPPROTO_TCP && gain.Protocol != unix.IPPROTO_SCTP
	}
	r := c.rows[key]
	if r == nil {
		r = &row{}
		c.rows[key] = r
	}
	switch r.changed = now; gain.Tally {
	case ruleset.Inbound, ruleset.Outbound:
		volume := &r.In
		if gain.Reply == (gain.Tally == ruleset.Inbound) {
			volume = &r.Out
		}
		volume.Packets, volume.Bytes = volume.Packets+gain.Packets, volume.Bytes+gain.Bytes
		if gain.Reply && gain.Tally == ruleset.Inbound {
			r.replies += gain.Packets
		} else if gain.Tally == ruleset.Inbound {
			r.requests += gain.Packets
		}
	case ruleset.Refusals:
		r.Refusals += gain.Packets
	case ruleset.Repeats:
		r.Repeats += gain.Packets
	case ruleset.Begun:
		r.Connections, r.entered = r.Connections+gain.Packets, r.entered+gain.Packets
	case ruleset.DirectBegun:
		r.entered += gain.Packets
	case ruleset.Passed, ruleset.DirectPassed:
		r.left += gain.Packets
	case ruleset.Unproxied:
		r.notProxied += gain.Packets
	default:
		if gain.Tally == ruleset.Denied && ruleset.SourceList(gain.PodSet)&ruleset.Nobody == 0 {
			r.denied += gain.Packets
		} else {
			r.noEndpoint += gain.Packets
		}
	}
}

func (c *counters) totals() (out dataplane.Counters) {
	for key, r := range c.rows {
		// What is subtracted was read later, so a difference can only be too small.
		if r.Answers = max(r.Answers, r.replies-min(r.replies, r.Refusals)); !key.UDP {
			r.FollowUps = max(r.FollowUps, r.requests-min(r.requests, r.Connections+r.Repeats))
		}
		if r.Counts != (dataplane.Counts{}) {
			out.Traffic = append(out.Traffic, dataplane.Traffic{TrafficKey: key, Counts: r.Counts})
		}
		if r.entered+r.left > 0 {
			out.Passages = append(out.Passages, dataplane.Passage{Service: key.Service, Entered: r.entered, Left: r.left})
		}
		for _, drop := range []dataplane.Drop{
			{Reason: dataplane.DropSourceRange, Packets: r.denied}, {Reason: dataplane.DropNoEndpoint, Packets: r.noEndpoint},
			{Reason: dataplane.DropNotProxied, Packets: r.notProxied},
		} {
			if drop.Service = key.Service; drop.Packets > 0 {
				out.Drops = append(out.Drops, drop)
			}
		}
	}
	return out
}
