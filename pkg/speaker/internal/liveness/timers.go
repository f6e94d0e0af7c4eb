package liveness

import (
	"math"
	"time"
)

// The defaults of the two settings.
const (
	DefaultFailoverTime = 300 * time.Millisecond
	DefaultRestartHold  = 30 * time.Second
)

const (
	// watchers is how many nodes ping each node at every beat.
	watchers = 2
	// maxWatched bounds the ring's stretch that one node watches when few in it are Up.
	maxWatched = 16
	// These count probes with no answer of any kind. After warnMisses a watcher warns everyone, and after
	// suspectMisses the node is Suspect. After alertMisses it alerts them, and after deadMisses the node is Down.
	// Counting probes, not time, means that a stall of our own is never mistaken for another's death.
	warnMisses, suspectMisses, alertMisses, deadMisses = 2, 4, 8, 17
	// quickPerBeat is how many quick probes take as long as a beat.
	quickPerBeat = 4
	// suspectKnocks is how many of those must be this node's own, at the kernel.
	suspectKnocks = 2
	// suspicionMemory is how long a node is told that it was suspected.
	suspicionMemory = time.Second
	// maxProbes bounds one step's work.
	maxProbes = 64

	// A speaker that is silent while its kernel answers is stalled or has crashed.
	// Others are alerted after silenceAlert. It is Held after silenceGrace, and Down
	// after silenceHold: time for the kubelet to start it again, or for its Lease to show
	// that only gossip is blocked.
	silenceAlert, silenceGrace, silenceHold = 500 * time.Millisecond, 2 * time.Second, 10 * time.Second
	// slowProbe paces the probes of a node that is in a known bad way.
	slowProbe = time.Second

	// smallCluster is the size up to which the failover time is as set.
	smallCluster = 32
	never        = time.Duration(math.MaxInt64)
)

type timers struct {
	// failover is about how long a death goes unnoticed: up to a beat, then deadMisses quick probes.
	failover, beat, quick time.Duration
}

// timersFor adds the setting once more for each tenfold growth beyond a small cluster,
// where there are more nodes to be wrong about and each alarm costs more.
func timersFor(setting time.Duration, nodes int) timers {
	failover := time.Duration(float64(setting) * (1 + max(0, math.Log10(float64(nodes)/smallCluster))))
	return timers{failover: failover, beat: failover / 5, quick: failover / 5 / quickPerBeat}
}
