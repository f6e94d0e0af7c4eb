// Reads a packet's headers. What is malformed is not ours: the stack gets it, and drops it.
#pragma once

#include "packet.h"

#define IP_DF 0x4000
#define IP_MF 0x2000
#define IP_OFFSET 0x1fff
#define IPV6_MF 1
#define IPV6_OFFSET 0xfff8
#define IPV6_EXTENSIONS 3 // how many headers may lie between IP and transport

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10

// The chunks that end an association.
#define SCTP_ABORT 6
#define SCTP_SHUTDOWN_COMPLETE 14

enum {
	ICMP_ECHO_REPLY = 0,
	ICMP_UNREACHABLE = 3,
	ICMP_CODE_TOO_BIG = 4,
	ICMP_ECHO = 8,
	ICMP_TIME_EXCEEDED = 11,
	ICMP_PARAMETER_PROBLEM = 12,

	ICMPV6_UNREACHABLE = 1,
	ICMPV6_TOO_BIG = 2,
	ICMPV6_PARAMETER_PROBLEM = 4,
	ICMPV6_ECHO = 128,
	ICMPV6_ECHO_REPLY = 129,
};

INLINE bool has_ports(__u8 protocol)
{
	return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_SCTP;
}

INLINE __u8 icmp_protocol(struct packet *p)
{
	return p->ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
}

INLINE bool is_echo(struct packet *p, __u8 type)
{
	return type == (p->ipv6 ? ICMPV6_ECHO : ICMP_ECHO);
}

#define copy_from_frame(skb, p, offset, size) \
	({ \
		__u32 *from_; \
		bool there_ = frame_at(skb, offset, size, from_); \
		if (there_) \
			__builtin_memcpy((p)->tmp.words, from_, size); \
		there_; \
	})

// load reads into p->tmp. A header at a usual offset needs no helper.
#define load(skb, p, offset, usual, size) \
	(((offset) == (usual) && copy_from_frame(skb, p, usual, size)) || !bpf_skb_load_bytes(skb, offset, (p)->tmp.bytes, size))

INLINE bool parse_ipv4(struct __sk_buff *skb, struct packet *p, struct headers *h)
{
	struct iphdr *ip = &p->tmp.ipv4;

	if (!load(skb, p, h->start, ETH_HLEN, sizeof(*ip)) || ip->version != 4 || ip->ihl < 5)
		return false;
	map_ipv4(h->tuple.source, ip->saddr);
	map_ipv4(h->tuple.destination, ip->daddr);
	h->transport = h->start + ip->ihl * 4;
	h->length = bpf_ntohs(ip->tot_len);
	h->protocol = ip->protocol;
	h->hop_limit = ip->ttl;
	h->traffic_class = ip->tos;
	h->may_fragment = !(ip->frag_off & bpf_htons(IP_DF));
	if (ip->frag_off & bpf_htons(IP_MF | IP_OFFSET)) {
		h->fragment = true;
		h->later_fragment = ip->frag_off & bpf_htons(IP_OFFSET);
	}
	h->fragment_id = ip->id;
	return true;
}

INLINE bool is_extension(__u8 protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_FRAGMENT ||
	       protocol == IPPROTO_ROUTING;
}

INLINE bool is_mapped(const __u8 *address)
{
	return !HALF(address, 0) && WORD(address, 2) == bpf_htonl(0xffff);
}

INLINE bool parse_ipv6(struct __sk_buff *skb, struct packet *p, struct headers *h)
{
	struct ipv6hdr *ip = &p->tmp.ipv6;

	if (!load(skb, p, h->start, ETH_HLEN, sizeof(*ip)) || ip->version != 6)
		return false;
	copy_address(h->tuple.source, (__u8 *)&ip->saddr);
	copy_address(h->tuple.destination, (__u8 *)&ip->daddr);
	// The maps would take these for IPv4 addresses.
	if (is_mapped(h->tuple.source) || is_mapped(h->tuple.destination))
		return false;
	h->transport = h->start + sizeof(*ip);
	h->length = ip->payload_len ? sizeof(*ip) + bpf_ntohs(ip->payload_len) : 0;
	h->protocol = ip->nexthdr;
	h->hop_limit = ip->hop_limit;
	h->traffic_class = bpf_ntohs(p->tmp.halves[0]) >> 4;
	h->may_fragment = false;

#pragma unroll
	for (int i = 0; i < IPV6_EXTENSIONS; i++) {
		struct fragment_header *next = &p->tmp.fragment;

		if (!is_extension(h->protocol))
			return true;
		// A routing header changes which address the checksum covers.
		if (h->protocol == IPPROTO_ROUTING || bpf_skb_load_bytes(skb, h->transport, next, sizeof(*next)))
			return false;
		h->transport += 8;
		if (h->protocol == IPPROTO_FRAGMENT) {
			h->fragment = true;
			h->later_fragment = next->offset & bpf_htons(IPV6_OFFSET);
			h->fragment_id = next->id;
		} else {
			h->transport += p->tmp.bytes[1] * 8;
		}
		h->protocol = next->next;
		if (h->later_fragment)
			return true;
	}
	return !is_extension(h->protocol);
}

INLINE bool parse_ip(struct __sk_buff *skb, struct packet *p, struct headers *h, __u32 start)
{
	h->start = start;
	h->fragment = h->later_fragment = false;
	PORTS(&h->tuple) = 0;
	return p->ipv6 ? parse_ipv6(skb, p, h) : parse_ipv4(skb, p, h);
}

// load_transport reads the start of a transport header, if that lies within the outermost IP packet.
#define load_transport(skb, p, h, size) \
	((h)->transport + (size) <= ETH_HLEN + (p)->ip.length && \
	 (((h)->transport == ETH_HLEN + 20 && copy_from_frame(skb, p, ETH_HLEN + 20, size)) || load(skb, p, (h)->transport, ETH_HLEN + 40, size)))

// A ping's ID serves as the port of the host that asks.
INLINE bool parse_ping(struct packet *p, struct headers *h)
{
	__u8 type = p->tmp.bytes[0];

	if (is_echo(p, type))
		h->tuple.source_port = p->tmp.halves[2];
	else if (type == (p->ipv6 ? ICMPV6_ECHO_REPLY : ICMP_ECHO_REPLY))
		h->tuple.destination_port = p->tmp.halves[2];
	else
		return false;
	return true;
}

OUTLINE bool parse_error(struct __sk_buff *skb, struct packet *p)
{
	struct headers *quoted = &p->quoted;
	__u8 type = p->icmp_type;

	p->reported_mtu = 0;
	if (p->ipv6) {
		if (type < ICMPV6_UNREACHABLE || type > ICMPV6_PARAMETER_PROBLEM)
			return false;
		if (type == ICMPV6_TOO_BIG)
			p->reported_mtu = bpf_ntohl(p->tmp.words[1]);
		p->is.refusal = type == ICMPV6_UNREACHABLE;
	} else if (type == ICMP_UNREACHABLE) {
		if (p->tmp.bytes[1] == ICMP_CODE_TOO_BIG)
			p->reported_mtu = bpf_ntohs(p->tmp.halves[3]);
		else
			p->is.refusal = true;
	} else if (type != ICMP_TIME_EXCEEDED && type != ICMP_PARAMETER_PROBLEM) {
		return false;
	}
	if (p->ip.fragment || !parse_ip(skb, p, quoted, p->ip.transport + 8) || quoted->later_fragment ||
	    !same_address(quoted->tuple.source, p->ip.tuple.destination) || !load_transport(skb, p, quoted, 8))
		return false;
	if (has_ports(quoted->protocol))
		PORTS(&quoted->tuple) = p->tmp.words[0];
	else if (quoted->protocol == icmp_protocol(p) && !parse_ping(p, quoted))
		return false;
	reverse(&p->tuple, &quoted->tuple);
	p->protocol = quoted->protocol;
	p->is.error = true;
	p->is.connection = quoted->protocol == IPPROTO_TCP || quoted->protocol == IPPROTO_SCTP;
	return true;
}

INLINE bool parse(struct __sk_buff *skb, struct packet *p)
{
	struct headers *ip = &p->ip;

	if (!parse_ip(skb, p, ip, ETH_HLEN))
		return false;
	if (!ip->length && skb->gso_size) // more than 64 kB
		ip->length = skb->len - ETH_HLEN;
	if (ETH_HLEN + ip->length > skb->len || ip->transport > ETH_HLEN + ip->length)
		return false;
	p->header_length = ip->transport - ETH_HLEN;
	p->is.connection = ip->protocol == IPPROTO_TCP || ip->protocol == IPPROTO_SCTP;

	if (ip->later_fragment) {
		// It has no transport header.
	} else if (ip->protocol == IPPROTO_TCP) {
		if (!load_transport(skb, p, ip, 20))
			return false;
		PORTS(&ip->tuple) = p->tmp.words[0];
		p->header_length += (p->tmp.bytes[12] >> 4) * 4;
		p->is.tcp_flags = p->tmp.bytes[13];
		p->is.begins = (p->is.tcp_flags & (TCP_SYN | TCP_ACK | TCP_RST | TCP_FIN)) == TCP_SYN;
		p->is.refusal = p->is.tcp_flags & TCP_RST;
	} else if (ip->protocol == IPPROTO_UDP) {
		if (!load_transport(skb, p, ip, 8))
			return false;
		PORTS(&ip->tuple) = p->tmp.words[0];
		p->header_length += 8;
		p->is.unsummed = !p->tmp.halves[3];
	} else if (ip->protocol == IPPROTO_SCTP) {
		if (!load_transport(skb, p, ip, 12))
			return false;
		PORTS(&ip->tuple) = p->tmp.words[0];
		p->is.begins = !p->tmp.words[1]; // Only INIT has no verification tag.
		if (load_transport(skb, p, ip, 16) && (p->tmp.bytes[12] == SCTP_ABORT || p->tmp.bytes[12] == SCTP_SHUTDOWN_COMPLETE))
			p->is.tcp_flags = TCP_RST;
	} else if (ip->protocol == icmp_protocol(p)) {
		if (!load_transport(skb, p, ip, 8))
			return false;
		p->icmp_type = p->tmp.bytes[0];
		if (!parse_ping(p, ip))
			return parse_error(skb, p);
	}
	p->tuple = ip->tuple;
	p->protocol = ip->protocol;
	return true;
}

OUTLINE bool parse_again(struct __sk_buff *skb, struct packet *p)
{
	p->is.unsummed = p->is.begins = p->is.refusal = p->is.tcp_flags = 0;
	return parse(skb, p);
}

// A packet that the kernel has merged, or has yet to cut up, stands for several on the wire.
INLINE bool is_merged(struct __sk_buff *skb, struct packet *p)
{
	return skb->gso_size && p->ip.length > p->header_length + skb->gso_size;
}

INLINE __u32 length_on_wire(struct __sk_buff *skb, struct packet *p)
{
	return is_merged(skb, p) ? p->header_length + skb->gso_size : p->ip.length;
}
