package script

import (
	"container/heap"
	"time"
)

// epoch is when every cluster begins.
var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// clock runs everything, one event at a time, and jumps over the time between them.
type clock struct {
	elapsed time.Duration
	events  eventQueue
	// scheduled counts events, so that those of one instant run in the order in which they were asked for.
	scheduled int
}

type event struct {
	at    time.Duration
	order int
	run   func()
}

func (c *clock) now() time.Time { return epoch.Add(c.elapsed) }

func (c *clock) after(delay time.Duration, run func()) {
	c.scheduled++
	heap.Push(&c.events, &event{c.elapsed + max(delay, 0), c.scheduled, run})
}

// advance lets time pass. It ends early once stop returns true.
func (c *clock) advance(duration time.Duration, stop func() bool) {
	end := c.elapsed + duration
	for len(c.events) > 0 && c.events[0].at <= end {
		next := heap.Pop(&c.events).(*event)
		c.elapsed = next.at
		if next.run(); stop() {
			return
		}
	}
	c.elapsed = end
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].order < q[j].order
}

func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
