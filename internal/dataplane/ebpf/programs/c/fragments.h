// Keeps a datagram's fragments together, and makes more of them where a packet does not fit.
#pragma once

#include "rewrite.h"

#define FRAGMENT_TIMEOUT (5 * SECOND)
#define MOST_EARLY 48    // of one datagram
#define LONGEST_CUT 4088 // bpf_skb_adjust_room takes out no more

INLINE void make_fragment_key(struct packet *p)
{
	struct fragment_key *key = &p->tmp.fragment_key;

	copy_address(key->remote, p->key.remote);
	copy_address(key->local, p->key.local);
	key->id = p->ip.fragment_id;
	key->protocol = p->ipv6 ? 0 : p->ip.protocol; // IPv6 may name the transport in the first fragment alone.
	key->side = p->key.side;
	key->number = 0;
}

OUTLINE void remember_fragment(struct packet *p)
{
	make_fragment_key(p);
	p->flow.seen = p->now;
	bpf_map_update_elem(&fragments, &p->tmp.fragment_key, &p->flow, BPF_ANY);
}

// recall_fragment gives a later fragment the flow of the first.
OUTLINE bool recall_fragment(struct packet *p)
{
	make_fragment_key(p);
	struct flow *flow = bpf_map_lookup_elem(&fragments, &p->tmp.fragment_key);
	if (!flow || older_than(p, flow->seen, FRAGMENT_TIMEOUT))
		return false;
	p->flow = *flow;
	return true;
}

// send_copy makes a copy of the packet arrive here anew, once the packet itself has been dealt with.
INLINE long send_copy(struct __sk_buff *skb, struct packet *p, __u32 note, __u32 number)
{
	write_note(skb, note | NOTE_REINJECTED | (p->is.from_inside ? NOTE_INSIDE : 0), number);
	long error = bpf_clone_redirect(skb, skb->ifindex, BPF_F_INGRESS);
	take_note(skb);
	return error;
}

// The verifier must see each bound on the very register that is passed to a helper.
#define fits_early(length) \
	({ \
		bool fits_ = false; \
		barrier_var(length); \
		if ((length) >= sizeof(struct iphdr)) { \
			barrier_var(length); \
			fits_ = (length) <= sizeof(((struct early_fragment *)0)->bytes); \
		} \
		fits_; \
	})

// hold_early keeps a fragment that has overtaken the first. p->flow.packets is how many have done so before it.
OUTLINE int hold_early(struct __sk_buff *skb, struct packet *p)
{
	__u64 length = p->early.length = p->ip.length;

	if (p->flow.packets >= MOST_EARLY || !fits_early(length) || bpf_skb_load_bytes(skb, ETH_HLEN, p->early.bytes, length))
		return PASS;
	p->flow.kind = FLOW_WAITING;
	p->flow.packets++;
	remember_fragment(p);
	p->tmp.fragment_key.number = p->flow.packets;
	bpf_map_update_elem(&early_fragments, &p->tmp.fragment_key, &p->early, BPF_ANY);
	return TC_ACT_STOLEN;
}

INLINE void call_early(struct __sk_buff *skb, struct packet *p, __u32 number)
{
	if (number)
		send_copy(skb, p, NOTE_EARLY | (is_steered(p) ? NOTE_STEERED : 0), number);
}

// lead_fragments has the other fragments follow the first, also those that came before it.
OUTLINE void lead_fragments(struct __sk_buff *skb, struct packet *p)
{
	make_fragment_key(p);
	struct flow *waiting = bpf_map_lookup_elem(&fragments, &p->tmp.fragment_key);
	if (waiting && waiting->kind == FLOW_WAITING && !older_than(p, waiting->seen, FRAGMENT_TIMEOUT))
		call_early(skb, p, waiting->packets);
	remember_fragment(p);
}

// become_early makes a copy of the first fragment into one that was held, and calls the next.
OUTLINE bool become_early(struct __sk_buff *skb, struct packet *p)
{
	__u32 number = noted_number(skb);

	call_early(skb, p, number - 1);
	orient(p, true, SIDE_OUTER);
	make_fragment_key(p);
	p->tmp.fragment_key.number = number;
	struct early_fragment *early = bpf_map_lookup_elem(&early_fragments, &p->tmp.fragment_key);
	if (!early)
		return false;
	__u64 length = early->length;
	if (!fits_early(length) || bpf_skb_change_tail(skb, ETH_HLEN + length, 0) ||
	    bpf_skb_store_bytes(skb, ETH_HLEN, early->bytes, length, BPF_F_RECOMPUTE_CSUM))
		return false;
	bpf_map_delete_elem(&early_fragments, &p->tmp.fragment_key);
	return parse_again(skb, p);
}

// Only these headers are repeated in a fragment that we make.
INLINE __u32 fragment_header_size(struct packet *p)
{
	return p->ipv6 ? sizeof(struct ipv6hdr) + sizeof(struct fragment_header) : sizeof(struct iphdr);
}

// resize_fragment corrects the headers of a packet that has lost bytes at the start or the end of its payload.
OUTLINE long resize_fragment(struct __sk_buff *skb, struct packet *p, __u32 at_start, __u32 at_end)
{
	if (p->ipv6) {
		struct ipv6hdr *ip = &p->tmp.ipv6;
		struct fragment_header *fragment = (struct fragment_header *)(ip + 1);

		ip->payload_len = bpf_htons(bpf_ntohs(ip->payload_len) - at_start - at_end);
		fragment->offset = bpf_htons((bpf_ntohs(fragment->offset) + at_start) | (at_end ? IPV6_MF : 0));
		return bpf_skb_store_bytes(skb, ETH_HLEN, ip, sizeof(*ip) + sizeof(*fragment), BPF_F_RECOMPUTE_CSUM);
	}
	struct iphdr *ip = &p->tmp.ipv4;
	__u64 gain = (__u64)(__u16)~ip->tot_len + (__u16)~ip->frag_off;

	ip->tot_len = bpf_htons(bpf_ntohs(ip->tot_len) - at_start - at_end);
	ip->frag_off = bpf_htons((bpf_ntohs(ip->frag_off) + at_start / 8) | (at_end ? IP_MF : 0));
	ip->check = amend(ip->check, gain + ip->tot_len + ip->frag_off);
	return bpf_skb_store_bytes(skb, ETH_HLEN, ip, sizeof(*ip), 0);
}

INLINE long load_fragment_headers(struct __sk_buff *skb, struct packet *p)
{
	if (p->ipv6)
		return bpf_skb_load_bytes(skb, ETH_HLEN, p->tmp.bytes, sizeof(struct ipv6hdr) + sizeof(struct fragment_header));
	return bpf_skb_load_bytes(skb, ETH_HLEN, p->tmp.bytes, sizeof(struct iphdr));
}

// finish_checksum readies a whole IPv4 packet for splitting. Its checksum may have been left for the hardware, which
// would see only a part. The field then holds the sum of the pseudo-header. UDP can do without, and TCP cannot be split.
INLINE bool finish_checksum(struct __sk_buff *skb, struct packet *p)
{
	struct headers *ip = &p->ip;
	const __u32 moved = 40; // more than lies before the transport header

	if (ip->protocol != IPPROTO_TCP && ip->protocol != IPPROTO_UDP)
		return ip->protocol != IPPROTO_SCTP;
	if (bpf_skb_load_bytes(skb, ip->transport, p->tmp.bytes, moved))
		return false;
	__u16 pseudo = fold((__u64)WORD(ip->tuple.source, 3) + WORD(ip->tuple.destination, 3) + bpf_htons(ip->protocol) +
			    bpf_htons(ip->length - sizeof(struct iphdr)));
	if (ip->protocol == IPPROTO_TCP)
		return p->tmp.halves[8] != pseudo;
	if (p->tmp.halves[3] != pseudo)
		return true;
	// The kernel forgets that a checksum is wanted when the transport header is cut away.
	p->tmp.halves[3] = 0;
	return !bpf_skb_adjust_room(skb, -moved, BPF_ADJ_ROOM_NET, 0) && !bpf_skb_adjust_room(skb, moved, BPF_ADJ_ROOM_NET, 0) &&
	       !bpf_skb_store_bytes(skb, ip->transport, p->tmp.bytes, moved, BPF_F_RECOMPUTE_CSUM);
}

// A fragment is always split further, in IPv6 too: its sender has done what it could.
INLINE bool can_split(struct __sk_buff *skb, struct packet *p)
{
	struct headers *ip = &p->ip;

	if (skb->gso_size || p->is.error || ip->transport != ETH_HLEN + fragment_header_size(p))
		return false;
	return ip->fragment || (ip->may_fragment && finish_checksum(skb, p));
}

// split cuts the packet down to a fragment that fits. A copy becomes the rest.
INLINE long split(struct __sk_buff *skb, struct packet *p, __u32 mtu)
{
	__u32 headers = fragment_header_size(p), kept = (mtu - headers) & ~7;

	if (kept > LONGEST_CUT)
		kept = LONGEST_CUT;
	if (p->is.inbound && !p->ip.fragment)
		remember_fragment(p);
	if (send_copy(skb, p, NOTE_REST | (p->is.inbound ? 0 : NOTE_LEAVING), kept) || bpf_skb_change_tail(skb, ETH_HLEN + headers + kept, 0) ||
	    load_fragment_headers(skb, p) || resize_fragment(skb, p, 0, p->ip.length - headers - kept))
		return -1;
	p->ip.length = headers + kept;
	p->ip.fragment = true;
	return 0;
}

// keep_rest makes the copy that split left into the next fragment.
INLINE long keep_rest(struct __sk_buff *skb, struct packet *p, __u32 cut)
{
	return load_fragment_headers(skb, p) ?: bpf_skb_adjust_room(skb, -cut, BPF_ADJ_ROOM_NET, 0) ?: resize_fragment(skb, p, cut, 0);
}
