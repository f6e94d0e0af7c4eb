// The tunnel between nodes: an IP header of the packet's own family, UDP, and a struct tunnel_header.
// UDP has no checksum here (RFC 6935), since the packet inside has its own.
#pragma once

#include "checksum.h"
#include "hash.h"
#include "route.h"

#define TUNNEL_HOP_LIMIT 64
#define PATH_TIMEOUT (600 * SECOND)

INLINE __u32 tunnel_overhead(struct packet *p, enum wrapping wrapping)
{
	return ip_header_size(p) + sizeof(struct udphdr) +
	       (wrapping == WRAP_INTRODUCE ? sizeof(struct tunnel_header) : offsetof(struct tunnel_header, pod));
}

// store_ip_header writes a plain header at the start of the packet.
OUTLINE long store_ip_header(struct __sk_buff *skb, struct packet *p, struct tuple *addresses, __u8 protocol, __u32 length)
{
	// A longer packet is cut up before it reaches a wire, and each part then gets its own length.
	if (length > 0xffff)
		length = 0;
	if (p->ipv6) {
		struct ipv6hdr *ip = &p->tmp.ipv6;

		p->tmp.words[0] = bpf_htonl(6 << 28 | p->ip.traffic_class << 20);
		ip->payload_len = length ? bpf_htons(length - sizeof(*ip)) : 0;
		ip->nexthdr = protocol;
		ip->hop_limit = TUNNEL_HOP_LIMIT;
		copy_address((__u8 *)&ip->saddr, addresses->source);
		copy_address((__u8 *)&ip->daddr, addresses->destination);
		return bpf_skb_store_bytes(skb, ETH_HLEN, ip, sizeof(*ip), BPF_F_RECOMPUTE_CSUM);
	}
	struct iphdr *ip = &p->tmp.ipv4;
	*ip = (struct iphdr){
		.version = 4,
		.ihl = 5,
		.tos = p->ip.traffic_class,
		.tot_len = bpf_htons(length),
		.frag_off = bpf_htons(IP_DF), // We could not put fragments together again.
		.ttl = TUNNEL_HOP_LIMIT,
		.protocol = protocol,
	};
	ip->saddr = WORD(addresses->source, 3);
	ip->daddr = WORD(addresses->destination, 3);
	ip->check = ~fold(sum_of(ip, sizeof(*ip)));
	return bpf_skb_store_bytes(skb, ETH_HLEN, ip, sizeof(*ip), BPF_F_RECOMPUTE_CSUM);
}

// wrap puts the packet in the tunnel to p->node. With resize, merged TCP is cut into segments that are smaller by the overhead.
INLINE long wrap(struct __sk_buff *skb, struct packet *p, bool resize)
{
	__u64 flags = BPF_F_ADJ_ROOM_ENCAP_L4_UDP | (resize ? 0 : BPF_F_ADJ_ROOM_FIXED_GSO) |
		      (p->ipv6 ? BPF_F_ADJ_ROOM_ENCAP_L3_IPV6 : BPF_F_ADJ_ROOM_ENCAP_L3_IPV4);
	__u32 overhead = tunnel_overhead(p, p->is.wrapping), length = overhead + p->ip.length;
	struct tuple *outer = &p->translated;

	copy_address(outer->source, p->own_address);
	copy_address(outer->destination, p->node);
	p->ip.traffic_class &= ~3; // Nothing would carry a congestion mark inwards.
	// One that has left the tunnel of a virtual link is still marked as wrapped, and cannot be marked again.
	if (bpf_skb_adjust_room(skb, overhead, BPF_ADJ_ROOM_MAC, flags) &&
	    (skb->gso_size || bpf_skb_adjust_room(skb, overhead, BPF_ADJ_ROOM_MAC, 0)))
		return -1;
	if (store_ip_header(skb, p, outer, IPPROTO_UDP, length))
		return -1;

	// The source port spreads flows over paths and queues, and keeps a datagram's fragments in order.
	struct tuple *inner = &p->ip.tuple;
	__u32 hash = mix(mix_address(inner->source) ^ mix_address(inner->destination) ^ (p->ip.fragment ? 0 : PORTS(inner)));
	struct udphdr *udp = (struct udphdr *)p->tmp.bytes;
	struct tunnel_header *header = (struct tunnel_header *)(udp + 1);
	udp->source = bpf_htons(0xc000 | hash);
	udp->dest = bpf_htons(p->settings.tunnel_port);
	udp->len = bpf_htons(length - ip_header_size(p));
	udp->check = 0;
	__builtin_memcpy(header->magic, "lbc", 3);
	header->wrapping = p->is.wrapping;
	if (p->is.wrapping != WRAP_INTRODUCE)
		return bpf_skb_store_bytes(skb, ETH_HLEN + ip_header_size(p), udp, sizeof(*udp) + offsetof(struct tunnel_header, pod), BPF_F_RECOMPUTE_CSUM);
	copy_address(header->pod, p->key.local);
	return bpf_skb_store_bytes(skb, ETH_HLEN + ip_header_size(p), udp, sizeof(*udp) + sizeof(*header), BPF_F_RECOMPUTE_CSUM);
}

INLINE bool is_own(const __u8 *address)
{
	struct node *node = bpf_map_lookup_elem(&nodes, address);

	return node && node->self;
}

// learn_path notes what a router says of a wrapped packet that was too big.
INLINE void learn_path(struct packet *p)
{
	struct tuple *sent = &p->quoted.tuple;

	if (p->reported_mtu < (p->ipv6 ? 1280 : 576) || p->quoted.protocol != IPPROTO_UDP ||
	    sent->destination_port != bpf_htons(p->settings.tunnel_port) || !is_own(sent->source) ||
	    !bpf_map_lookup_elem(&nodes, sent->destination))
		return;
	p->tmp.path.learned = p->now;
	p->tmp.path.mtu = p->reported_mtu;
	bpf_map_update_elem(&paths, sent->destination, &p->tmp.path, BPF_ANY);
}

INLINE void apply_path_mtu(struct packet *p)
{
	struct path *path = bpf_map_lookup_elem(&paths, p->node);

	if (path && path->mtu < p->mtu && !older_than(p, path->learned, PATH_TIMEOUT))
		p->mtu = path->mtu;
}

// unwrap takes a packet out of the tunnel and parses it. It leaves how it was wrapped in p->is.wrapping,
// its sender in p->node, and the pod of an introduction in p->pod_key. Any other packet passes.
INLINE int unwrap(struct __sk_buff *skb, struct packet *p)
{
	struct headers *ip = &p->ip;
	struct tunnel_header *header = &p->tmp.tunnel;
	__u32 at = ip->transport + sizeof(struct udphdr);

	if (ip->protocol != IPPROTO_UDP || ip->fragment || ip->tuple.destination_port != bpf_htons(p->settings.tunnel_port) ||
	    bpf_skb_load_bytes(skb, at, header, sizeof(*header)) ||
	    header->magic[0] != 'l' || header->magic[1] != 'b' || header->magic[2] != 'c' || !is_own(ip->tuple.destination))
		return PASS;
	if (!bpf_map_lookup_elem(&nodes, ip->tuple.source))
		return drop(p, DROP_NOT_FROM_NODE);
	p->is.wrapping = header->wrapping;
	copy_address(p->pod_key.pod, header->pod);
	copy_address(p->node, ip->tuple.source);
	if (p->is.wrapping == WRAP_NONE || p->is.wrapping > WRAP_TAKEN || ip->transport != ETH_HLEN + ip_header_size(p) ||
	    bpf_skb_adjust_room(skb, -tunnel_overhead(p, p->is.wrapping), BPF_ADJ_ROOM_MAC, BPF_F_ADJ_ROOM_FIXED_GSO) ||
	    !parse_again(skb, p))
		return drop(p, DROP_MALFORMED);
	p->is.wrapped = true;
	return GO_ON;
}
