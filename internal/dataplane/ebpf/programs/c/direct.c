// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
//
// The two programs of direct mode. Whatever they do not take goes on unchanged, to the CNI and to nftables.
//
// Each header builds on those that it includes. To follow a packet, read inbound.h and outbound.h.

#include "inbound.h"
#include "outbound.h"

// Some helpers are only for programs that may be used under the GPL. This holds for every file in this folder.
char licence[] SEC("license") = "Dual BSD/GPL";

#define VLAN_ID 0x0fff

// A tagged frame is seen again, without the tag, on its VLAN's own link.
INLINE bool is_plain_ip(struct __sk_buff *skb)
{
	return (skb->protocol == bpf_htons(ETH_P_IP) || skb->protocol == bpf_htons(ETH_P_IPV6)) &&
	       !(skb->vlan_present && skb->vlan_tci & VLAN_ID);
}

INLINE bool begin(struct __sk_buff *skb, struct packet *p)
{
	struct settings *current = bpf_map_lookup_elem(&settings, &p->zero);

	if (!current)
		return false;
	p->settings = *current;
	CLEAR(p->is);
	p->service = 0;
	// The clock moves with the ticks, which take no call to read.
	__u64 jiffies = bpf_jiffies64();
	if (p->jiffies != jiffies) {
		p->jiffies = jiffies;
		p->now = bpf_ktime_get_coarse_ns();
	}
	p->ipv6 = skb->protocol == bpf_htons(ETH_P_IPV6);
	return true;
}

// A bridge's port takes the bridge's frames for another host's.
INLINE bool is_for_this_host(struct __sk_buff *skb, struct packet *p)
{
	if (skb->pkt_type == PACKET_HOST)
		return true;
	p->link = skb->ifindex;
	struct uplink *uplink = bpf_map_lookup_elem(&uplinks, &p->link);
	return uplink && !bpf_skb_load_bytes(skb, 0, p->tmp.bytes, ETH_ALEN) && p->tmp.words[0] == WORD(uplink->mac, 0) &&
	       p->tmp.halves[2] == ((__u16 *)uplink->mac)[2];
}

// is_for_service also looks for the packet's established flow, which spares a lookup of its address.
INLINE bool is_for_service(struct packet *p)
{
	orient(p, true, SIDE_OUTER);
	if (!p->ip.later_fragment) {
		find_established(p);
		if (is_current(p) && !p->is.begins && !p->is.error)
			return true;
	}
	struct address *address = bpf_map_lookup_elem(&addresses, p->ip.tuple.destination);
	if (!address)
		return false;
	p->address_flags = address->flags;
	return p->is.from_inside || !(p->address_flags & ADDRESS_INSIDE_ONLY);
}

enum course { TO_SERVICE = SEND + 1, FROM_SERVICE };

// receive_wrapped gives the course of a packet from the tunnel, or a verdict.
INLINE int receive_wrapped(struct __sk_buff *skb, struct packet *p)
{
	int verdict = unwrap(skb, p);
	if (verdict != GO_ON)
		return verdict;
	enum wrapping wrapping = p->is.wrapping;
	p->is.wrapping = WRAP_NONE;
	p->is.sender_known = true;

	if (wrapping == WRAP_STEERED || wrapping == WRAP_INSIDE) {
		p->is.steered = true;
		p->is.from_inside = wrapping == WRAP_INSIDE;
		return is_for_service(p) ? TO_SERVICE : drop(p, DROP_MALFORMED);
	}
	if (!bpf_map_lookup_elem(&addresses, p->ip.tuple.source))
		return drop(p, DROP_MALFORMED);
	orient(p, false, SIDE_OUTER);
	if (wrapping == WRAP_INTRODUCE && !introduce(p))
		return send_back(skb, p);
	if (wrapping != WRAP_TAKEN)
		return FROM_SERVICE;
	p->is.wrapped = false; // It is this node's own again, and leaves by its way.
	return move_to_egress(skb, p) ?: FROM_SERVICE;
}

// receive gives the course of a packet that has arrived, or a verdict.
INLINE int receive(struct __sk_buff *skb, struct packet *p)
{
	__u32 note = take_note(skb);
	__u16 *sender;

	if (note & NOTE_REINJECTED) {
		p->is.sender_known = true;
		p->is.from_inside = note & NOTE_INSIDE;
		p->is.steered = note & NOTE_STEERED;
		if (note & NOTE_REST && keep_rest(skb, p, noted_number(skb)))
			return drop(p, DROP_KERNEL);
	} else if (!is_for_this_host(skb, p) || !frame_at(skb, ETH_ALEN, ETH_ALEN, sender)) {
		return PASS;
	} else {
		__builtin_memcpy(__builtin_assume_aligned(&p->sender, 2), sender, ETH_ALEN);
	}
	if (!parse(skb, p))
		return PASS;
	if (note & NOTE_EARLY && !become_early(skb, p))
		return drop(p, DROP_KERNEL);
	if (note & NOTE_LEAVING)
		return FROM_SERVICE;
	if (is_for_service(p))
		return TO_SERVICE;
	if (!p->is.error)
		return receive_wrapped(skb, p);
	learn_path(p);
	return PASS;
}

SEC("tc")
int lbc_in(struct __sk_buff *skb)
{
	__u32 zero = 0;

	if (!is_plain_ip(skb))
		return PASS;
	struct packet *p = bpf_map_lookup_elem(&scratch, &zero);
	if (!p || !begin(skb, p))
		return PASS;

	int verdict = receive(skb, p);
	if (verdict == TO_SERVICE) {
		verdict = inbound(skb, p);
	} else if (verdict == FROM_SERVICE) {
		p->is.inbound = false;
		verdict = leave(skb, p);
	}
	return verdict == SEND ? transmit(skb, p) : verdict;
}

SEC("tc")
int lbc_out(struct __sk_buff *skb)
{
	__u32 zero = 0;

	if (take_note(skb) & NOTE_SENT || !is_plain_ip(skb))
		return PASS;
	struct packet *p = bpf_map_lookup_elem(&scratch, &zero);
	if (!p || !begin(skb, p) || !parse(skb, p))
		return PASS;
	p->is.at_egress = p->is.sender_known = true;

	int verdict = outbound(skb, p);
	if (verdict == PASS && is_inside_call(p))
		return reinject(skb, p, skb->ifindex, NOTE_INSIDE);
	if (verdict == PASS && may_lack_egress(p))
		return drop(p, DROP_UNKNOWN_POD);
	if (verdict == TC_ACT_SHOT)
		return verdict;
	// Whoever gave it a Service's address, we or nftables or a proxy, it leaves by that address's way.
	p->is.inbound = false;
	verdict = leave(skb, p);
	return verdict == SEND ? transmit(skb, p) : verdict;
}
