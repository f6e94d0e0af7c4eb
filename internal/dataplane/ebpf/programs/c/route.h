// Finds the link and the next hop for a packet.
#pragma once

#include "count.h"

OUTLINE bool is_inside(struct packet *p, const __u8 *address)
{
	p->tmp.prefix_key.bits = 128;
	copy_address(p->tmp.prefix_key.address, address);
	return bpf_map_lookup_elem(&inside, &p->tmp.prefix_key);
}

INLINE void aim_at(struct packet *p, __u32 link, const __u8 *neighbour)
{
	p->link = link;
	if (p->ipv6) {
		p->next_hop.nh_family = AF_INET6;
		copy_address((__u8 *)p->next_hop.ipv6_nh, neighbour);
	} else {
		p->next_hop.nh_family = AF_INET;
		p->next_hop.ipv4_nh = WORD(neighbour, 3);
	}
}

// route aims where the kernel would forward to.
OUTLINE bool route(struct __sk_buff *skb, struct packet *p, const __u8 *source, const __u8 *destination)
{
	struct bpf_fib_lookup *fib = &p->tmp.route;

	CLEAR(*fib);
	fib->ifindex = skb->ifindex;
	fib->tot_len = 1; // With 0 it would judge the packet's length.
	if (p->ipv6) {
		fib->family = AF_INET6;
		copy_address((__u8 *)fib->ipv6_src, source);
		copy_address((__u8 *)fib->ipv6_dst, destination);
	} else {
		fib->family = AF_INET;
		fib->ipv4_src = WORD(source, 3);
		fib->ipv4_dst = WORD(destination, 3);
	}
	long result = bpf_fib_lookup(skb, fib, sizeof(*fib), 0);
	if (result != BPF_FIB_LKUP_RET_SUCCESS && result != BPF_FIB_LKUP_RET_NO_NEIGH)
		return false;
	// The lookup has put the gateway, which may be of the other family, in the destination's place.
	p->link = fib->ifindex;
	p->next_hop.nh_family = fib->family;
	copy_address((__u8 *)p->next_hop.ipv6_nh, (__u8 *)fib->ipv6_dst);
	return true;
}

// link_mtu is no limit for a link that is not an uplink.
INLINE __u32 link_mtu(struct packet *p)
{
	struct uplink *uplink = bpf_map_lookup_elem(&uplinks, &p->link);

	return uplink ? uplink->mtu : ~0U;
}

// reinject makes the packet arrive on an uplink, as if from the wire.
OUTLINE int reinject(struct __sk_buff *skb, struct packet *p, __u32 link, __u32 note)
{
	p->link = link;
	struct uplink *uplink = bpf_map_lookup_elem(&uplinks, &p->link);
	if (!uplink)
		return drop(p, DROP_NO_ROUTE);
	if (bpf_skb_store_bytes(skb, 0, uplink->mac, ETH_ALEN, 0))
		return drop(p, DROP_KERNEL);
	write_note(skb, NOTE_REINJECTED | note, 0);
	return bpf_redirect(p->link, BPF_F_INGRESS);
}

// entry_link gives the uplink by which a packet must enter the stack to pass a strict rp_filter, or 0 for any.
INLINE __u32 entry_link(struct __sk_buff *skb, struct packet *p, const __u8 *source, const __u8 *pod)
{
	if (!p->settings.multihomed || !route(skb, p, pod, source) || !bpf_map_lookup_elem(&uplinks, &p->link))
		return 0;
	return p->link;
}
