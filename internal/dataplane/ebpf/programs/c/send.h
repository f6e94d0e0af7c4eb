// Sends a packet on: a client's to the pod's node, or one from a Service's address towards its peer.
#pragma once

#include "fragments.h"
#include "icmp.h"

// SEND says that the packet has been aimed, and is for transmit. It is none of tc's verdicts.
#define SEND 100

#define SMALLEST_MTU 512
#define LONGEST_INTRODUCTION 1200 // A longer packet might not fit, and is not worth an ICMP error.

// aim_at_node aims at p->node, which was found in nodes. A neighbour can do without the tunnel.
INLINE bool aim_at_node(struct __sk_buff *skb, struct packet *p, struct node *node)
{
	copy_address(p->own_address, node->source);
	if (!node->link)
		return route(skb, p, p->own_address, p->node);
	aim_at(p, node->link, p->node);
	return true;
}

// steer aims at the node of the flow's pod.
INLINE int steer(struct __sk_buff *skb, struct packet *p)
{
	if (is_steered(p))
		return drop(p, DROP_NO_ENDPOINT);
	copy_address(p->node, p->flow.twin.remote);
	struct node *node = bpf_map_lookup_elem(&nodes, p->node);
	if (!node)
		return PASS;
	if (p->is.from_inside)
		p->is.wrapping = WRAP_INSIDE;
	else if (!node->link || p->address_flags & ADDRESS_WRAPPED)
		p->is.wrapping = WRAP_STEERED;
	else if (p->ip.hop_limit <= 1)
		return drop(p, DROP_HOP_LIMIT);
	else if (lower_hop_limit(skb, p))
		return drop(p, DROP_KERNEL);
	if (!aim_at_node(skb, p, node))
		return drop(p, DROP_NO_ROUTE);
	count(skb, p);
	return SEND;
}

// send_back aims an introduction at the node that it came from.
INLINE int send_back(struct __sk_buff *skb, struct packet *p)
{
	struct node *node = bpf_map_lookup_elem(&nodes, p->node);

	p->is.wrapping = WRAP_TAKEN;
	return node && aim_at_node(skb, p, node) ? SEND : drop(p, DROP_NO_ROUTE);
}

INLINE bool in_subnet(const struct address *address, const __u8 *host)
{
	return is_set(address->subnet) && !((HALF(host, 0) ^ HALF(address->subnet, 0)) & HALF(address->subnet_mask, 0)) &&
	       !((HALF(host, 1) ^ HALF(address->subnet, 1)) & HALF(address->subnet_mask, 1));
}

// leave aims a packet from a Service's address by that address's way. p->is.wrapping may ask for an introduction.
OUTLINE int leave(struct __sk_buff *skb, struct packet *p)
{
	struct tuple *tuple = &p->ip.tuple;
	struct address *address = bpf_map_lookup_elem(&addresses, tuple->source);

	if (address && (address->way != WAY_ROUTED || p->is.wrapping) && !p->is.from_inside && !is_inside(p, tuple->destination)) {
		if (p->ip.length > LONGEST_INTRODUCTION)
			p->is.wrapping = WRAP_NONE;
		// What another node has handed us goes no further round the cluster, whoever we think announces.
		if (!p->is.wrapping && address->way == WAY_ANNOUNCER && !p->is.wrapped)
			p->is.wrapping = WRAP_RETURN;
		if (p->is.wrapping) {
			copy_address(p->node, address->announcer);
			struct node *node = bpf_map_lookup_elem(&nodes, p->node);
			if (node && aim_at_node(skb, p, node))
				return SEND;
		}
		if (address->way == WAY_GATEWAY) {
			p->is.wrapping = WRAP_NONE;
			copy_address(p->node, tuple->destination);
			if (is_set(address->gateway) && !in_subnet(address, tuple->destination))
				copy_address(p->node, address->gateway);
			aim_at(p, address->link, p->node);
			return SEND;
		}
	}
	p->is.wrapping = WRAP_NONE;
	// The kernel has routed what is at an egress, but for a pod's answer to the stand-in address.
	if (p->is.at_egress && !p->is.from_inside)
		return PASS;
	return route(skb, p, tuple->source, tuple->destination) ? SEND : drop(p, DROP_NO_ROUTE);
}

// transmit sends the packet where it is aimed, if it can be made to fit.
OUTLINE int transmit(struct __sk_buff *skb, struct packet *p)
{
	bool resize = false;

	p->mtu = link_mtu(p);
	__u32 room = p->mtu;
	if (p->is.wrapping) {
		apply_path_mtu(p);
		room = p->mtu - tunnel_overhead(p, p->is.wrapping);
	}
	// Merged SCTP does not tell the size of its parts.
	if (length_on_wire(skb, p) > room && !(skb->gso_size && p->ip.protocol == IPPROTO_SCTP)) {
		if (p->mtu < SMALLEST_MTU)
			return drop(p, DROP_TOO_BIG);
		if (skb->gso_size && p->ip.protocol == IPPROTO_TCP && p->header_length + skb->gso_size <= p->mtu)
			resize = true;
		else if (!can_split(skb, p))
			return too_big(skb, p, room);
		else if (split(skb, p, room))
			return drop(p, DROP_KERNEL);
	}
	if (p->is.wrapping && wrap(skb, p, resize))
		return drop(p, DROP_KERNEL);
	write_note(skb, NOTE_SENT, 0);
	return bpf_redirect_neigh(p->link, &p->next_hop, sizeof(p->next_hop), 0);
}
