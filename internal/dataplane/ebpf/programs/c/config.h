// The maps that the speaker writes and the programs only read.
//
// An address is 16 bytes, IPv4 in its IPv4-mapped form, and all zero means none. Numbers are in
// the host's byte order, but for those in a trie's key. An ID is any 64-bit number other than 0:
// a hash of a name needs no bookkeeping. Times are nanoseconds of CLOCK_MONOTONIC.
#pragma once

#include "base.h"

struct settings {
	// How long a TCP or SCTP packet of an unknown connection is dropped before a pod may reset it.
	// A notice has that long to arrive.
	__u64 patience;
	// Until when the other nodes' notices are known to be complete. Patience runs by this clock, which a partition stops.
	__u64 informed;
	// A flow is checked against the maps of this file once in each generation. Add one after any change.
	__u32 generation;
	__u16 tunnel_port;
	// Set if there are several uplinks. A packet then enters the stack by the one that leads to its sender.
	__u8 multihomed;
	// Set while a pod of this node is to have egress and its address is not known. No unknown pod may then begin a flow
	// to the outside, which a CNI could give the node's address after us.
	__u8 awaits_egress_pod;
};
MAP(settings, ARRAY, __u32, struct settings, 1, 0);

// How packets from an address leave this node.
enum way : __u8 {
	WAY_ROUTED,
	WAY_GATEWAY,   // by link: straight to the hosts of the subnet, and to the gateway for the rest
	WAY_ANNOUNCER, // wrapped, to the announcer
};

enum address_flags : __u8 {
	ADDRESS_INSIDE_ONLY = 1, // a ClusterIP: only this node's pods are served
	ADDRESS_WRAPPED = 2,     // its packets are wrapped even for a node on the same subnet
};

// A Service's address. One with no listeners is here for its way out alone.
struct address {
	// Another node, at which the address's traffic enters. It is none if this node announces alone.
	// With any way, a pod's first packets to a new peer go by it, so that it knows where the answer belongs.
	ip_address announcer;
	ip_address gateway;
	ip_address subnet, subnet_mask;
	__u32 link;
	enum way way;
	enum address_flags flags;
};
SPARSE_MAP(addresses, HASH, ip_address, struct address, 65536);

// A block of ports. With 128 bits it is every protocol, also those that have no ports.
// The port of a ping is its ID.
struct port_key {
	__u32 bits;
	ip_address address;
	__u8 protocol;
	__u8 port[2];
	__u8 zero;
};

enum listener_flags : __u8 {
	LISTENER_RESTRICTED = 1, // only for the clients in sources
	// The ports are a node's for egress. Packets go to that node, or with none to flows that this node has.
	LISTENER_EGRESS = 2,
};

struct listener {
	__u64 service;
	__u64 pod_set;
	ip_address node; // only with LISTENER_EGRESS
	__u16 shift;     // is added to the port, modulo 65536, to give the pod's
	enum listener_flags flags;
};
SPARSE_MAP(listeners, LPM_TRIE, struct port_key, struct listener, 1 << 20);

// The clients that a Service admits. bits counts the 64 of the Service too.
struct source_key {
	__u32 bits;
	__u8 service[8]; // little-endian
	ip_address client;
};
SPARSE_MAP(sources, LPM_TRIE, struct source_key, __u8, 1 << 20);

// A table has a pod in each slot, and a new client gets the one at its hash modulo slots.
// Sets may share a table. To change one, write another and then point to that.
struct table {
	__u64 id;
	__u32 slots; // 0 if there is no pod to give
};

#define CHUNK_SLOTS 12 // An entry then just fits an allocation of 256 bytes.

struct chunk_key {
	__u64 table;
	__u64 index; // slot / CHUNK_SLOTS
};

struct chunk {
	ip_address pods[CHUNK_SLOTS];
};
SPARSE_MAP(chunks, HASH, struct chunk_key, struct chunk, 131072);

enum pod_set_flags : __u8 {
	POD_SET_SOLE = 1,   // it has one pod, so no other node can have its connections
	POD_SET_EGRESS = 2, // answers to what its pods send first pass the source ranges
};

// The pods behind some listeners, in one family.
struct pod_set {
	struct table outside; // for clients that enter here
	struct table inside;  // for this node's pods, where their packets skip netfilter
	// For a packet that another node has steered here, if the first table has a pod elsewhere for it.
	// That node saw a pod here as ready: so if none is, list those that serve, or else all.
	struct table local;
	struct table before_loss; // what outside would be if no pod were POD_LOST. It is empty while none is.
	__u64 affinity; // how long a silent client keeps its pod; with 0 each flow is hashed by itself
	enum pod_set_flags flags;
};
SPARSE_MAP(pod_sets, HASH, __u64, struct pod_set, 65536);

struct pod_key {
	__u64 pod_set;
	ip_address pod;
};

enum pod_flags : __u8 {
	POD_LOCAL = 1,
	POD_SERVING = 2, // it gets the new flows of clients that it has
	POD_LOST = 4,    // its node seems dead: it keeps only its TCP and SCTP connections
};

// A flow lasts for as long as its pod is here, ready or not. A set has all its pods, whatever the traffic policy.
struct pod {
	ip_address node; // in the pod's family
	__u16 port;      // if not 0, this overrides the listener's shift
	enum pod_flags flags;
};
SPARSE_MAP(pods, HASH, struct pod_key, struct pod, 131072);

// Every pod of this node that is in a set, or has an identity or egress.
struct local_pod {
	__u64 egress_service;
	ip_address egress_address;
	// The node's run of ports on that address. With none, what the pod sends is dropped.
	__u16 first_port, ports;
};
SPARSE_MAP(local_pods, HASH, ip_address, struct local_pod, 8192);

// By a local pod's address and port: what it sends first from there leaves from this address,
// and from the port plus shift. That must be a listener whose set has the pod.
struct identity {
	ip_address address;
	__u16 shift;
};
SPARSE_MAP(identities, LPM_TRIE, struct port_key, struct identity, 1 << 18);

// What is inside the cluster. Packets to it get no identity, no egress and no gateway.
struct prefix_key {
	__u32 bits;
	ip_address address;
};
SPARSE_MAP(inside, LPM_TRIE, struct prefix_key, __u8, 65536);

// Every address of every node that runs these programs, this one too. Wrapped packets are taken only
// from these. What is for a pod on any other node is left to the stack.
struct node {
	ip_address source; // this node's address, for packets that are wrapped for that one
	__u32 link;        // the link on which it is a neighbour, or 0 if a router lies between
	__u8 self;
	__u8 silent; // it may have lost its programs, so it keeps its flows and clients, and gets no new ones
};
SPARSE_MAP(nodes, HASH, ip_address, struct node, 16384);

// A frame from one of these was steered by a node, and is not steered again.
struct mac_key {
	__u8 mac[6];
};
SPARSE_MAP(node_macs, HASH, struct mac_key, __u8, 16384);

// Every link that has a program, by index. All have Ethernet headers. A bridge needs both programs,
// and each of its ports lbc_in alone, with the bridge's MAC here.
struct uplink {
	__u32 mtu;
	__u8 mac[6];
};
SPARSE_MAP(uplinks, HASH, __u32, struct uplink, 1024);

// A flow as one side of this node sees it. A ping has its ID as local_port.
enum side : __u8 {
	SIDE_OUTER, // local is the Service's address
	SIDE_POD,   // local is the pod's
};

struct flow_key {
	ip_address remote, local;
	__u16 remote_port, local_port;
	__u8 protocol;
	enum side side;
	__u16 zero;
} __attribute__((aligned(8)));

struct client_key {
	__u64 service;
	ip_address client;
};

// Notices name the pods, on other nodes, of flows and clients that the hash would send elsewhere.
// They outrank what this node has merely guessed. One whose pod is not in the set is ignored.
SPARSE_MAP(flow_notices, HASH, struct flow_key, ip_address, 131072);
SPARSE_MAP(client_notices, HASH, struct client_key, ip_address, 65536);
