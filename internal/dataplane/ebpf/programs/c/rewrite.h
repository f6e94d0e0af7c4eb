// Gives a packet other addresses and ports. Each function returns 0, or the error of a helper.
//
// A checksum may be complete, left for the hardware to finish, or summed up by the hardware on arrival.
// bpf_l4_csum_replace knows which. Changes that do not cancel out are stored with BPF_F_RECOMPUTE_CSUM.
#pragma once

#include "checksum.h"
#include "parse.h"

// checksum_offset gives the place of the Internet checksum in a transport header, or 0.
INLINE __u32 checksum_offset(struct packet *p, __u8 protocol)
{
	if (protocol == IPPROTO_TCP)
		return 16;
	if (protocol == IPPROTO_UDP)
		return 6;
	return protocol == icmp_protocol(p) ? 2 : 0;
}

INLINE __u32 address_difference(struct tuple *from, struct tuple *to)
{
	__u64 gain = 0;

#pragma unroll
	for (int i = 0; i < 2 * sizeof(ip_address) / 4; i++) {
		gain += difference(WORD(from, i), WORD(to, i));
		asm volatile("" : "+r"(gain)); // Else every word goes on the stack first.
	}
	return fold(gain);
}

OUTLINE long store_addresses(struct __sk_buff *skb, struct packet *p, __u32 start, struct tuple *to, __u32 gain)
{
	if (p->ipv6)
		return bpf_skb_store_bytes(skb, start + offsetof(struct ipv6hdr, saddr), to, 2 * sizeof(ip_address), BPF_F_RECOMPUTE_CSUM);
	p->tmp.words[0] = WORD(to->source, 3);
	p->tmp.words[1] = WORD(to->destination, 3);
	return bpf_l3_csum_replace(skb, start + offsetof(struct iphdr, check), 0, gain, 0) ?:
	       bpf_skb_store_bytes(skb, start + offsetof(struct iphdr, saddr), p->tmp.words, 8, 0);
}

// The ID of a ping is in one of the two ports, and the other is 0.
OUTLINE long store_ports(struct __sk_buff *skb, struct packet *p, struct headers *h, struct tuple *to, __u64 flags)
{
	if (has_ports(h->protocol))
		return bpf_skb_store_bytes(skb, h->transport, &to->source_port, 4, flags);
	p->tmp.halves[0] = to->source_port | to->destination_port;
	return bpf_skb_store_bytes(skb, h->transport + 4, p->tmp.halves, 2, flags);
}

INLINE long rewrite_sctp_ports(struct __sk_buff *skb, struct packet *p)
{
	struct headers *ip = &p->ip;
	__u32 *crc = &p->tmp.words[0];

	// The CRC depends on the whole packet's length, which a fragment does not tell.
	if (ip->fragment || bpf_skb_load_bytes(skb, ip->transport + 8, crc, sizeof(*crc)))
		return -1;
	// One that is left for the hardware is 0, and must stay so.
	if (*crc)
		*crc ^= crc32c_change(PORTS(&ip->tuple) ^ PORTS(&p->translated), ETH_HLEN + ip->length - ip->transport);
	return bpf_skb_store_bytes(skb, ip->transport + 8, crc, sizeof(*crc), BPF_F_RECOMPUTE_CSUM) ?:
	       store_ports(skb, p, ip, &p->translated, BPF_F_RECOMPUTE_CSUM);
}

// A UDP checksum of 0 says that there is none.
INLINE __u64 zero_rule(struct packet *p)
{
	return p->ip.protocol == IPPROTO_UDP ? BPF_F_MARK_MANGLED_0 : 0;
}

INLINE long rewrite_packet(struct __sk_buff *skb, struct packet *p)
{
	struct headers *ip = &p->ip;
	struct tuple *to = &p->translated;
	__u32 gain = address_difference(&ip->tuple, to);
	struct iphdr *header;

	if (!p->ipv6 && frame_at(skb, ETH_HLEN, sizeof(*header), header)) {
		header->check = amend(header->check, gain);
		header->saddr = WORD(to->source, 3);
		header->daddr = WORD(to->destination, 3);
	} else if (store_addresses(skb, p, ETH_HLEN, to, gain)) {
		return -1;
	}
	if (ip->later_fragment)
		return 0;
	__u32 offset = checksum_offset(p, ip->protocol);
	if (offset && ip->protocol != IPPROTO_ICMP && !p->is.unsummed &&
	    bpf_l4_csum_replace(skb, ip->transport + offset, 0, gain, BPF_F_PSEUDO_HDR | zero_rule(p)))
		return -1;
	if (PORTS(&ip->tuple) == PORTS(to))
		return 0;
	if (ip->protocol == IPPROTO_SCTP)
		return rewrite_sctp_ports(skb, p);
	return bpf_l4_csum_replace(skb, ip->transport + offset, PORTS(&ip->tuple), PORTS(to), 4 | zero_rule(p)) ?:
	       store_ports(skb, p, ip, to, 0);
}

// rewrite_error changes the packet that an ICMP error quotes as well.
OUTLINE long rewrite_error(struct __sk_buff *skb, struct packet *p)
{
	struct headers *ip = &p->ip, *quoted = &p->quoted;
	struct tuple *quote = &p->translated_quote;
	__u16 *checksum = &p->tmp.halves[0];

	reverse(quote, &p->translated);
	// A router on the way to the client speaks for itself. Ours, and the pod, speak as the Service.
	if (p->is.inbound && !same_address(ip->tuple.source, p->tuple.source))
		copy_address(p->translated.source, ip->tuple.source);

	__u32 addresses = address_difference(&quoted->tuple, quote);
	if (store_addresses(skb, p, quoted->start, quote, addresses))
		return -1;
	__u64 gain = 0;
	if (PORTS(&quoted->tuple) != PORTS(quote)) {
		if (store_ports(skb, p, quoted, quote, BPF_F_RECOMPUTE_CSUM))
			return -1;
		gain = difference(PORTS(&quoted->tuple), PORTS(quote));
	}

	// The quote may end before its own checksum.
	__u32 at = quoted->transport + checksum_offset(p, quoted->protocol);
	if (at != quoted->transport && at + 2 <= ETH_HLEN + ip->length && !bpf_skb_load_bytes(skb, at, checksum, 2) &&
	    (*checksum || quoted->protocol != IPPROTO_UDP)) {
		__u16 amended = amend(*checksum, gain + (quoted->protocol == IPPROTO_ICMP ? 0 : addresses));

		if (!amended && quoted->protocol == IPPROTO_UDP)
			amended = 0xffff;
		gain += difference(*checksum, amended);
		*checksum = amended;
		if (bpf_skb_store_bytes(skb, at, checksum, 2, BPF_F_RECOMPUTE_CSUM))
			return -1;
	}

	// An IPv4 header sums to the same as before, and only ICMPv6 covers the outer addresses.
	if (p->ipv6)
		gain += addresses;
	addresses = address_difference(&ip->tuple, &p->translated);
	if (p->ipv6)
		gain += addresses;
	if (store_addresses(skb, p, ETH_HLEN, &p->translated, addresses) || bpf_skb_load_bytes(skb, ip->transport + 2, checksum, 2))
		return -1;
	*checksum = amend(*checksum, gain);
	return bpf_skb_store_bytes(skb, ip->transport + 2, checksum, 2, BPF_F_RECOMPUTE_CSUM);
}

// translate makes the packet one of its flow's other side.
INLINE long translate(struct __sk_buff *skb, struct packet *p, bool inbound)
{
	struct flow_key *twin = &p->flow.twin;
	struct tuple *to = &p->translated;

	copy_address(to->source, either(inbound, twin->remote, twin->local));
	copy_address(to->destination, either(inbound, twin->local, twin->remote));
	to->source_port = bpf_htons(inbound ? twin->remote_port : twin->local_port);
	to->destination_port = bpf_htons(inbound ? twin->local_port : twin->remote_port);
	if (p->is.error ? rewrite_error(skb, p) : rewrite_packet(skb, p))
		return -1;
	p->ip.tuple = *to;
	return 0;
}

// lower_hop_limit ends any loop between nodes that take each other for routers.
INLINE long lower_hop_limit(struct __sk_buff *skb, struct packet *p)
{
	__u8 before = p->ip.hop_limit, after = before - 1;
	struct iphdr *header;

	if (!p->ipv6 && frame_at(skb, ETH_HLEN, sizeof(*header), header)) {
		header->ttl = after;
		header->check = amend(header->check, difference(before, after));
		return 0;
	}
	p->tmp.bytes[0] = after;
	// The kernel's running sum takes a lone byte for an even one, so IPv6's is stored with its neighbour.
	if (p->ipv6) {
		if (bpf_skb_load_bytes(skb, ETH_HLEN + offsetof(struct ipv6hdr, nexthdr), p->tmp.bytes, 2))
			return -1;
		p->tmp.bytes[1] = after;
		return bpf_skb_store_bytes(skb, ETH_HLEN + offsetof(struct ipv6hdr, nexthdr), p->tmp.bytes, 2, BPF_F_RECOMPUTE_CSUM);
	}
	return bpf_skb_store_bytes(skb, ETH_HLEN + offsetof(struct iphdr, ttl), p->tmp.bytes, 1, 0) ?:
	       bpf_l3_csum_replace(skb, ETH_HLEN + offsetof(struct iphdr, check), before, after, 2);
}

// clamp_mss lowers the segment size that a SYN offers, so that the peer's packets fit an MTU. Stacks put that option first.
INLINE void clamp_mss(struct __sk_buff *skb, struct packet *p, __u32 mtu)
{
	const __be16 mss_option = bpf_htons(0x0204);
	__u32 options = p->ip.transport + 20;
	__u16 most = mtu - ip_header_size(p) - 20;

	if (ETH_HLEN + p->header_length < options + 4 || options + 4 > ETH_HLEN + p->ip.length ||
	    bpf_skb_load_bytes(skb, options, p->tmp.halves, 4) || p->tmp.halves[0] != mss_option || bpf_ntohs(p->tmp.halves[1]) <= most)
		return;
	p->tmp.halves[2] = bpf_htons(most);
	if (!bpf_skb_store_bytes(skb, options + 2, &p->tmp.halves[2], 2, 0))
		bpf_l4_csum_replace(skb, p->ip.transport + 16, p->tmp.halves[1], p->tmp.halves[2], 2);
}
