// Tells a sender that its packet is too big.
#pragma once

#include "tunnel.h"

// resize_afresh leaves a packet of some length, to be written over. It is neither merged nor does it wait for a checksum:
// the kernel forgets the first when the tail changes, and the second when the transport header is cut away.
INLINE long resize_afresh(struct __sk_buff *skb, __u32 length)
{
	return bpf_skb_change_tail(skb, 512, 0) ?: bpf_skb_adjust_room(skb, -256, BPF_ADJ_ROOM_NET, 0) ?: bpf_skb_change_tail(skb, length, 0);
}

// too_big makes the packet an ICMP error from its destination. That arrives here anew, and finds its way like any other.
INLINE int too_big(struct __sk_buff *skb, struct packet *p, __u32 mtu)
{
	const __u32 size = 8 + QUOTED_BYTES;
	struct tuple *back = &p->translated;
	__u8 *icmp = p->tmp.bytes;

	drop(p, DROP_TOO_BIG);
	if (p->is.error || p->ip.later_fragment || bpf_skb_load_bytes(skb, ETH_HLEN, icmp + 8, QUOTED_BYTES))
		return TC_ACT_SHOT;
	reverse(back, &p->ip.tuple);
	icmp[0] = p->ipv6 ? ICMPV6_TOO_BIG : ICMP_UNREACHABLE;
	icmp[1] = p->ipv6 ? 0 : ICMP_CODE_TOO_BIG;
	p->tmp.halves[1] = 0;
	p->tmp.words[1] = bpf_htonl(mtu);
	__u64 sum = sum_of(icmp, size);
	if (p->ipv6)
		sum += (__u64)sum_of(back, 2 * sizeof(ip_address)) + bpf_htons(size) + bpf_htons(IPPROTO_ICMPV6);
	p->tmp.halves[1] = ~fold(sum);

	p->ip.traffic_class = 0;
	if (resize_afresh(skb, ETH_HLEN + ip_header_size(p) + size) ||
	    bpf_skb_store_bytes(skb, ETH_HLEN + ip_header_size(p), icmp, size, BPF_F_RECOMPUTE_CSUM) ||
	    store_ip_header(skb, p, back, icmp_protocol(p), ip_header_size(p) + size))
		return TC_ACT_SHOT;
	skb->mark = 0;
	if (!p->is.inbound)
		return reinject(skb, p, skb->ifindex, 0);
	return reinject(skb, p, skb->ifindex, NOTE_LEAVING | (p->is.from_inside ? NOTE_INSIDE : 0));
}
