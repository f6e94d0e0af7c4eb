// Package programs holds the two eBPF programs of direct mode, and the Go form of their maps.
//
// The C is in c/. Its config.h and state.h are the contract: they say what each map and field means, and
// who writes it. docs/direct.md follows a packet through the programs.
package programs

import "github.com/cilium/ebpf"

// Spec gives the programs and their maps, ready to load into Objects. LbcIn belongs on the ingress of every
// uplink and LbcOut on its egress, ahead of any other program. Both pass a packet on with TC_ACT_UNSPEC.
func Spec() (*ebpf.CollectionSpec, error) { return loadBpf() }

// Objects is what a loaded Spec consists of.
type Objects = bpfObjects

// Maps are the maps among the Objects.
type Maps = bpfMaps

// Settings and the rest are the keys and values of the maps in config.h.
//
//nolint:revive // The header describes each.
type (
	Settings  = bpfSettings
	Address   = bpfAddress
	PortKey   = bpfPortKey
	Listener  = bpfListener
	SourceKey = bpfSourceKey
	Table     = bpfTable
	ChunkKey  = bpfChunkKey
	Chunk     = bpfChunk
	PodSet    = bpfPodSet
	PodKey    = bpfPodKey
	Pod       = bpfPod
	LocalPod  = bpfLocalPod
	Identity  = bpfIdentity
	PrefixKey = bpfPrefixKey
	Node      = bpfNode
	MACKey    = bpfMacKey
	Uplink    = bpfUplink
	FlowKey   = bpfFlowKey
	ClientKey = bpfClientKey
)

// Flow and the rest are the keys and values of the maps in state.h.
//
//nolint:revive // The header describes each.
type (
	Flow       = bpfFlow
	Client     = bpfClient
	Stray      = bpfStray
	TrafficKey = bpfTrafficKey
	Traffic    = bpfTraffic
	DropKey    = bpfDropKey
	DropReason = bpfDropReason
)

// The values of the enums in config.h.
const (
	WayRouted          = bpfWayWAY_ROUTED
	WayGateway         = bpfWayWAY_GATEWAY
	WayAnnouncer       = bpfWayWAY_ANNOUNCER
	AddressInsideOnly  = bpfAddressFlagsADDRESS_INSIDE_ONLY
	AddressWrapped     = bpfAddressFlagsADDRESS_WRAPPED
	ListenerRestricted = bpfListenerFlagsLISTENER_RESTRICTED
	ListenerEgress     = bpfListenerFlagsLISTENER_EGRESS
	PodSetSole         = bpfPodSetFlagsPOD_SET_SOLE
	PodSetEgress       = bpfPodSetFlagsPOD_SET_EGRESS
	PodLocal           = bpfPodFlagsPOD_LOCAL
	PodServing         = bpfPodFlagsPOD_SERVING
	PodLost            = bpfPodFlagsPOD_LOST
	SideOuter          = bpfSideSIDE_OUTER
	SidePod            = bpfSideSIDE_POD
)

// The values of the enums in state.h.
const (
	FlowLocal        = bpfFlowKindFLOW_LOCAL
	FlowSteered      = bpfFlowKindFLOW_STEERED
	FlowWaiting      = bpfFlowKindFLOW_WAITING
	FlowForeign      = bpfFlowKindFLOW_FOREIGN
	FlowByPod        = bpfFlowFlagsFLOW_BY_POD
	FlowAnswered     = bpfFlowFlagsFLOW_ANSWERED
	FlowRemoteClosed = bpfFlowFlagsFLOW_REMOTE_CLOSED
	FlowPodClosed    = bpfFlowFlagsFLOW_POD_CLOSED
	FlowEgress       = bpfFlowFlagsFLOW_EGRESS
	FlowInside       = bpfFlowFlagsFLOW_INSIDE
	FlowAffinity     = bpfFlowFlagsFLOW_AFFINITY
)

// DropEgressPorts counts the flows that found no free port in their node's run.
const DropEgressPorts = bpfDropReasonDROP_EGRESS_PORTS

// DropsOfNoService are the reasons for which a packet is dropped before its Service is known.
var DropsOfNoService = []DropReason{bpfDropReasonDROP_NOT_FROM_NODE, bpfDropReasonDROP_MALFORMED, bpfDropReasonDROP_UNKNOWN_POD}

// DropReasons names each reason as a metric's label does.
var DropReasons = map[DropReason]string{
	bpfDropReasonDROP_SOURCE_RANGE:       "source_range",
	bpfDropReasonDROP_NO_ENDPOINT:        "no_endpoint",
	bpfDropReasonDROP_UNKNOWN_CONNECTION: "unknown_connection",
	bpfDropReasonDROP_EGRESS_PORTS:       "egress_ports_exhausted",
	bpfDropReasonDROP_EGRESS_PROTOCOL:    "egress_protocol",
	bpfDropReasonDROP_PORT_CLASH:         "port_clash",
	bpfDropReasonDROP_TOO_BIG:            "too_big",
	bpfDropReasonDROP_NO_ROUTE:           "no_route",
	bpfDropReasonDROP_HOP_LIMIT:          "hop_limit",
	bpfDropReasonDROP_NOT_FROM_NODE:      "not_from_node",
	bpfDropReasonDROP_MALFORMED:          "malformed",
	bpfDropReasonDROP_UNKNOWN_POD:        "unknown_pod",
	bpfDropReasonDROP_KERNEL:             "kernel",
}
