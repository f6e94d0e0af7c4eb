package dataplane

import (
	"net/netip"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

// ProbePorts are the source ports of a trace's probes, which no real client picks. A packet from one goes
// where any other of that client would, but its pod is neither remembered for the client nor refreshed.
var ProbePorts = ports.Range{First: 288, Last: 307}

// Counter is a back end that counts.
type Counter interface {
	// Count reads the kernel. It may be called from any goroutine, and its cost follows the number of rows.
	Count() (Counters, error)
}

// Counters are running totals. A row that is all zero is best left out, rows with one key are added up,
// and a row may go or start again from zero at any time. Each Service is a key of State.Services.
type Counters struct {
	Traffic      []Traffic
	Drops        []Drop
	Passages     []Passage
	SteerReports []SteerReport
}

// Traffic is what clients and one pod have sent each other through a Service, in one protocol.
//
// Only the node that translates a packet counts it: the entry node in nat and proxy, the pod's node in direct.
// So over all nodes, and leaving out the Steered rows, a packet counts once.
type Traffic struct {
	TrafficKey
	Counts
}

// TrafficKey says whose a row of Traffic is.
type TrafficKey struct {
	Service string
	// Pod is the zero Addr if it is not known.
	Pod netip.Addr
	// UDP is false for protocols in which every connection gets an answer.
	UDP bool
	// Steered rows count what the entry node hands to the pod's node. They have only In, Connections (each TCP SYN)
	// and Answers (the client's next packet, which it sends only once it has been answered).
	Steered bool
}

// Counts are the figures of a row of Traffic.
type Counts struct {
	// In is counted once a packet has its pod, ahead of anyone's firewall. Out is counted after it in direct, and before it in nat.
	In, Out Volume
	// Connections are the flows that clients began. A first packet that is sent again may count again.
	Connections uint64
	// Refusals are the pod's TCP resets, and ICMP errors that say "unreachable". Answers are its other packets to clients that have sent any.
	Answers, Refusals uint64
	// Repeats are the SYNs that clients sent again although the pod had answered, and the ICMP errors about its answers.
	// FollowUps are the clients' packets that are neither those nor Connections. Both are 0 in rows of UDP and in Steered ones.
	Repeats, FollowUps uint64
}

// Volume is a number of packets, and their bytes from the IP header on.
type Volume struct{ Packets, Bytes uint64 }

// DropReason is why a back end ended a packet. It is the value of a metric's label.
type DropReason string

// The reasons that any back end may have. One may add its own.
const (
	DropSourceRange DropReason = "source_range" // The client is not among the Service's Sources.
	DropNoEndpoint  DropReason = "no_endpoint"  // No pod serves, or with the Local policy none on this node.
	DropNotProxied  DropReason = "not_proxied"  // The cluster's own proxy has let the packet pass.
)

// Drop counts the packets for a Service's listeners that this node dropped or refused on purpose. They are not in In.
type Drop struct {
	Service string
	Reason  DropReason
	Packets uint64
}

// Passage counts the first packets of flows that entered this node's netfilter on their way to a Service's pod,
// and those that came out of it. It is how a firewall shows when the Service is not one that answers.
type Passage struct {
	Service       string
	Entered, Left uint64
}

// SteerReport counts how often other nodes have said that they steered datagrams to a Service's pods on this one.
type SteerReport struct {
	Service string
	// From is the last node that said so.
	From  string
	Count uint64
}

// CountingBackend is what a speaker runs.
type CountingBackend interface {
	Backend
	Counter
}
