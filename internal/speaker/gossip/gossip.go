// Package gossip has what one speaker knows of the others from probing them. The probing is in
// pkg/speaker/internal/liveness.
package gossip

import "k8s.io/apimachinery/pkg/types"

// Port is where a speaker hears the others, by UDP.
const Port = 7956

// State is what this node thinks of another.
type State byte

const (
	// Unknown has not been probed to an end yet.
	Unknown State = iota
	// Up has a speaker that answers, with its rules in place.
	Up
	// Held has a kernel that still forwards while its speaker restarts. It keeps its
	// addresses for a bounded time, the restart hold, and takes no more.
	Held
	// Blocked has a speaker that runs, by its Lease, but whose gossip does not arrive.
	Blocked
	// Down is dead, cut off, or has outlasted the restart hold.
	Down
)

// String names the state.
func (s State) String() string {
	return [...]string{"Unknown", "Up", "Held", "Blocked", "Down"}[s]
}

// Peer is what is known of another node.
type Peer struct {
	State State
	// Restarting is true for a Held node that said so itself.
	Restarting bool
	// Failed is true for a node that says that it cannot serve.
	Failed bool
	// Renewing is true for a silent node that still renews its Lease.
	Renewing bool
	// Gone is true while not even its kernel answers. A node that only lacks its speaker is Down, and its pods still serve.
	Gone bool
	// Suspect is true for an Up node that has just fallen silent, kernel and all. It is soon Down, or heard again.
	Suspect bool
}

// View is what this node knows at one moment. It is never changed once made.
type View struct {
	Peers map[string]Peer
	// Joining is true until this node has said that it can be elected, and again whenever it is
	// found to have been cut off or stalled. It must not announce then.
	Joining bool
	// Apart is true while it may be this node, and not the others, that is cut off.
	Apart bool
	// Disowned grows whenever a peer turns out to have taken this node for dead, or to have suspected it.
	Disowned int
}

// Receipt says that a node with pods of a plan has one generation in its kernel.
type Receipt struct {
	// Node is the other end: the announcer of one that is sent, and the sender of one that has come.
	Node, LoadBalancer string
	UID                types.UID
	Generation         int64
}
