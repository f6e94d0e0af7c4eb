package decide

import "time"

// RejoinPatience is how long a returning node waits for the API server. After that it
// goes by what it knows, since failover must work without one.
const RejoinPatience = 3 * time.Second

// join is how far the node is from taking part in elections. It joins when it starts, and
// again after it was cut off: it learns who is alive, puts its rules in place, publishes
// its interfaces, and only then lets itself be elected.
type join struct {
	// asking is true while a returning node waits to hear whether its pins have moved. The watches
	// may take seconds to resume, and until then it would take back an address that has.
	asking bool
	// informed is true once it knows that and who is alive. started is set for good by the first join.
	informed, joined, started bool
	deadline                  time.Time
}

func (j *join) restart(now time.Time) {
	*j = join{asking: true, started: true, deadline: now.Add(RejoinPatience)}
}

// finish reports whether the join ends now. The others then stop calling this node unreachable. A report
// from its time apart must be gone by then, or the controller would give it their pins.
func (j *join) finish(t *turn, published bool) bool {
	if j.joined || !published && (!j.started || !t.reached(j.deadline)) {
		return false
	}
	j.joined, j.started = true, true
	return true
}
