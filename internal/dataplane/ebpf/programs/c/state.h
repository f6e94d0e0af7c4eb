// The maps that the programs write. config.h says how addresses, numbers and times are kept.
#pragma once

#include "config.h"

enum flow_kind : __u8 {
	// The pod is on this node. The flow has an entry for each side, and each one's twin is the other's key.
	FLOW_LOCAL,
	// The pod is elsewhere: twin.local is the pod, and twin.remote its node.
	FLOW_STEERED,
	// A connection that nobody here saw begin. It is dropped until settings.patience has passed.
	FLOW_WAITING,
	// A connection that reached a local pod by other means, or one that was left to nftables. It is left alone.
	FLOW_FOREIGN,
};

enum flow_flags : __u16 {
	FLOW_BY_POD = 1, // the pod sent the first packet
	FLOW_ANSWERED = 2,
	FLOW_REMOTE_CLOSED = 4, // by FIN. A reset closes both ends.
	FLOW_POD_CLOSED = 8,
	FLOW_WITNESSED = 16,  // this node saw it begin, so no notice knows better
	FLOW_EGRESS = 32,     // its outer port is from the node's run. It needs no notice.
	FLOW_INSIDE = 64,     // the client is a pod, which the server sees by a stand-in address
	FLOW_AFFINITY = 128,  // its client is remembered
	FLOW_INTRODUCE = 256, // its first packets leave by the announcer
	FLOW_WRAPPED = 512,   // it began by the tunnel
};

struct flow {
	struct flow_key twin;
	__u64 service;
	__u64 pod_set; // 0 with FLOW_EGRESS
	__u64 seen;    // the last packet on this side
	__u64 born;
	__u32 generation;
	__u32 link; // if not 0, the link by which its packets must enter the stack
	enum flow_flags flags;
	enum flow_kind kind;
	__u8 packets; // counted only until it is established
};

// Established flows, all FLOW_LOCAL. Nothing evicts them: the programs take out those that close, and the
// speaker those that have been silent on both sides, or whose pod is gone. Delete both entries.
SPARSE_MAP(flows, HASH, struct flow_key, struct flow, 262144);

// All other flows, and established ones that found no room. They need no sweeping. An entry counts for nothing
// if flows has its key, or once it has been silent for RECENT_TIMEOUT (BY_POD_TIMEOUT if the pod began it).
// But a TCP or SCTP connection stays until it is evicted, unless it is FLOW_LOCAL and closed or unanswered.
MAP(recent_flows, LRU_HASH, struct flow_key, struct flow, 65536, 0);

#define RECENT_TIMEOUT (30 * SECOND)
#define BY_POD_TIMEOUT (180 * SECOND)

struct client {
	ip_address pod;
	__u64 seen; // the last new flow
};

// Clients of this node's pods that have had an established flow. The speaker deletes one when neither it
// nor any of its flows has been seen for the set's affinity.
SPARSE_MAP(clients, HASH, struct client_key, struct client, 131072);

// All other clients, with pods on any node. An entry counts for the set's affinity.
MAP(recent_clients, LRU_HASH, struct client_key, struct client, 16384, 0);

// A flow that has just begun here, though the hash may send its packets elsewhere: a pod spoke first, or two
// nodes' tables differ. The speaker sends notices at once. When the ring is full, its next sweep does.
struct stray {
	struct flow_key key; // the outer one
	__u64 service;
	__u64 pod_set;
	ip_address pod;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 16);
	__type(value, struct stray);
} strays SEC(".maps");

// A row is made by its first packet. The speaker deletes those whose Service or pod is gone.
struct traffic_key {
	__u64 service;
	ip_address pod;
	__u8 datagrams; // neither TCP nor SCTP
	__u8 steered;   // counted by the entry node, for a pod elsewhere: nothing goes out
	__u8 zero[6];
};

// Bytes are counted from the IP header on.
struct traffic {
	__u64 packets_in, bytes_in, packets_out, bytes_out;
	__u64 connections; // each SYN or INIT but the repeats, and other flows that clients began with a pod here
	__u64 repeats;     // the SYNs and INITs that came again although the pod had answered, and ICMP errors about its answers
	__u64 refusals;    // resets and "unreachable" errors, which are among packets_out
	__u64 answers;     // the rest of packets_out, but egress and what nobody has replied to; when steered, the handshakes that clients completed
};
SPARSE_MAP(traffic, HASH, struct traffic_key, struct traffic, 65536);

enum drop_reason : __u64 {
	DROP_SOURCE_RANGE = 1,
	DROP_NO_ENDPOINT,        // steered here, where the set has no pod
	DROP_UNKNOWN_CONNECTION, // see FLOW_WAITING
	DROP_EGRESS_PORTS,       // the node's run has no free port for that peer
	DROP_PORT_CLASH,         // no client port is free on the pod's side
	DROP_TOO_BIG,            // the sender is told, where ICMP allows that
	DROP_NO_ROUTE,
	DROP_HOP_LIMIT,
	DROP_NOT_FROM_NODE, // a wrapped packet from another host
	DROP_MALFORMED,     // a wrapped packet that holds nothing for this node
	DROP_KERNEL,        // the kernel would not change the packet, or had no memory
	DROP_UNKNOWN_POD,   // see settings.awaits_egress_pod
	DROP_EGRESS_PROTOCOL,
};

struct drop_key {
	__u64 service; // 0 if the packet is no one Service's
	enum drop_reason reason;
};
SPARSE_MAP(drops, HASH, struct drop_key, __u64, 16384);

// The rest is of no concern to the speaker.

struct fragment_key {
	ip_address remote, local;
	__u32 id;
	__u8 protocol;
	enum side side;
	__u16 number; // in early_fragments, from 1
};

// What became of a datagram's first fragment, which alone has the ports. FLOW_FOREIGN if it was not taken.
// FLOW_WAITING if it has yet to come: packets then counts the others, which wait in early_fragments.
MAP(fragments, LRU_HASH, struct fragment_key, struct flow, 4096, 0);

struct early_fragment {
	__u32 length;
	__u8 bytes[1500];
};
MAP(early_fragments, LRU_HASH, struct fragment_key, struct early_fragment, 512, 0);

// What routers have said of the paths to other nodes.
struct path {
	__u64 learned;
	__u32 mtu;
};
MAP(paths, LRU_HASH, ip_address, struct path, 1024, 0);
