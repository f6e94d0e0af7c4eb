// All that is known of the packet at hand.
//
// It is kept in a per-CPU map and not on the stack. Without CAP_PERFMON the kernel puts a fence after each first
// write to the stack, and follows even branches that it knows to be dead. What is in a map it does not try to know.
#pragma once

#include "state.h"

// A step returns GO_ON, or a verdict that ends the program.
#define GO_ON 0
#define PASS TC_ACT_UNSPEC

struct tuple {
	ip_address source, destination;
	__be16 source_port, destination_port;
} __attribute__((aligned(8)));

#define PORTS(tuple) (*(__be32 *)&(tuple)->source_port)

// An IP header and the ports behind it.
struct headers {
	struct tuple tuple;
	__u32 start, transport; // offsets in the frame
	__u32 length;           // as the IP header gives it
	__u32 fragment_id;
	__u8 protocol, hop_limit, traffic_class;
	bool fragment, later_fragment, may_fragment;
};

struct fragment_header {
	__u8 next, reserved;
	__be16 offset;
	__be32 id;
};

enum wrapping : __u8 {
	WRAP_NONE,
	WRAP_STEERED,   // a client's packet, for the pod's node
	WRAP_INSIDE,    // the same, from a pod
	WRAP_RETURN,    // a translated packet, for the announcer to send on
	WRAP_INTRODUCE, // the same, and the announcer is to steer the answers to the pod that is named
	WRAP_TAKEN,     // an introduction, sent back: another pod has those answers
};

// Follows the UDP header. The pod is there only with WRAP_INTRODUCE.
struct tunnel_header {
	__u8 magic[3];
	enum wrapping wrapping;
	ip_address pod;
};

#define QUOTED_BYTES 128

struct packet {
	// This part is cleared for each packet.
	struct {
		bool inbound;     // on its way to a pod
		bool at_egress;   // the program is lbc_out
		bool steered;     // another node chose this one: ask is_steered
		bool sender_known; // steered is settled
		bool wrapped;     // it came by the tunnel
		bool from_inside; // the client is a pod
		bool found;       // flow is from a map
		bool established; // that map is flows
		bool opened;      // a client began a flow with it
		bool denied;      // the source ranges do not admit its client
		bool error;       // an ICMP error: its flow is that of the packet that it quotes
		bool connection;  // TCP or SCTP
		bool begins;      // SYN or INIT
		bool refusal;     // a reset, or "unreachable"
		bool unsummed;    // UDP with no checksum
		__u8 tcp_flags;
		enum wrapping wrapping; // how it is to be sent
	} is;
	__u64 service;

	__u64 now, jiffies;
	struct settings settings;
	bool ipv6;
	__u8 protocol; // of its flow
	__u8 icmp_type;
	enum address_flags address_flags;
	struct mac_key sender __attribute__((aligned(2)));
	__u32 zero, index;
	__u32 header_length; // IP and transport
	__u32 reported_mtu;  // by an ICMP error, or 0
	struct headers ip, quoted;
	struct tuple tuple; // of its flow, in its direction
	struct tuple translated, translated_quote;

	struct flow_key key;
	struct flow flow, other;
	struct listener listener;
	struct pod_set set;
	struct pod_key pod_key;
	struct pod pod;
	struct local_pod local_pod;
	struct client_key client_key;
	__u32 spare_port;

	// Where it is sent.
	__u32 link, mtu;
	struct bpf_redir_neigh next_hop;
	ip_address node __attribute__((aligned(8))), own_address;

	struct early_fragment early;

	// Room for one step at a time.
	union {
		__u8 bytes[sizeof(struct ipv6hdr) + 8 + QUOTED_BYTES];
		__u16 halves[32];
		__u32 words[16];
		struct iphdr ipv4;
		struct ipv6hdr ipv6;
		struct fragment_header fragment;
		struct tunnel_header tunnel;
		struct bpf_fib_lookup route;
		struct port_key port_key;
		struct source_key source_key;
		struct prefix_key prefix_key;
		struct chunk_key chunk_key;
		struct pod_key pod_key;
		struct fragment_key fragment_key;
		struct client client;
		struct stray stray;
		struct path path;
		struct {
			struct traffic_key key;
			struct traffic zero;
		} traffic;
		struct {
			struct drop_key key;
			__u64 zero;
		} drop;
	} tmp;
};
MAP(scratch, PERCPU_ARRAY, __u32, struct packet, 1, 0);

#define CLEAR(x) __builtin_memset(&(x), 0, sizeof(x))

INLINE __u32 ip_header_size(struct packet *p)
{
	return p->ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr);
}

// frame_at points at so many bytes at a constant offset, if they lie in the head of the packet's buffer.
#define frame_at(skb, offset, size, pointer) \
	({ \
		void *data_ = (void *)(long)(skb)->data, *end_ = (void *)(long)(skb)->data_end; \
		asm volatile("" : "+r"(data_)); \
		(pointer) = data_ + (offset); \
		data_ + (offset) + (size) <= end_; \
	})

// is_steered looks at the sender's MAC only when it is first asked: most packets are for a local pod either way.
INLINE bool is_steered(struct packet *p)
{
	if (!p->is.sender_known) {
		p->is.sender_known = true;
		if (bpf_map_lookup_elem(&node_macs, &p->sender))
			p->is.steered = true;
	}
	return p->is.steered;
}

// Signed, since another CPU may have read the clock a tick later.
INLINE bool older_than(struct packet *p, __u64 time, __s64 age)
{
	return (__s64)(p->now - time) > age;
}

INLINE void reverse(struct tuple *to, const struct tuple *from)
{
	copy_address(to->source, from->destination);
	copy_address(to->destination, from->source);
	to->source_port = from->destination_port;
	to->destination_port = from->source_port;
}

// orient makes the key of the packet's flow.
INLINE void orient(struct packet *p, bool inbound, enum side side)
{
	struct tuple *t = &p->tuple;

	p->is.inbound = inbound;
	copy_address(p->key.remote, either(inbound, t->source, t->destination));
	copy_address(p->key.local, either(inbound, t->destination, t->source));
	p->key.remote_port = bpf_ntohs(inbound ? t->source_port : t->destination_port);
	p->key.local_port = bpf_ntohs(inbound ? t->destination_port : t->source_port);
	p->key.protocol = p->protocol;
	p->key.side = side;
}

// A note travels with a packet, in its control block, to the next of our programs on this node.
enum note {
	NOTE_REINJECTED = 1,  // see reinject
	NOTE_INSIDE = 2,  // from a pod
	NOTE_LEAVING = 4, // from a Service's address: send it on
	NOTE_SENT = 8,    // its link and next hop are settled
	NOTE_STEERED = 16,
	NOTE_REST = 32,  // a copy, whose first so many bytes of payload have been sent
	NOTE_EARLY = 64, // a copy of a first fragment, which is to become the early fragment of that number
};

// The block holds whatever the stack left there, so a note needs a long mark.
#define NOTE_MARK_0 0x6c62632d
#define NOTE_MARK_1 0x9d3f71a5

INLINE void write_note(struct __sk_buff *skb, __u32 note, __u32 number)
{
	skb->cb[0] = NOTE_MARK_0;
	skb->cb[1] = NOTE_MARK_1;
	skb->cb[2] = note;
	skb->cb[3] = number;
}

INLINE __u32 take_note(struct __sk_buff *skb)
{
	if (skb->cb[0] != NOTE_MARK_0 || skb->cb[1] != NOTE_MARK_1)
		return 0;
	skb->cb[0] = 0;
	return skb->cb[2];
}

INLINE __u32 noted_number(struct __sk_buff *skb)
{
	return skb->cb[3];
}
