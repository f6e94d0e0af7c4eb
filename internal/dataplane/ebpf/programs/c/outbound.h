// A packet from a local pod: an answer, or the first of a flow that leaves from a Service's address.
#pragma once

#include "flows.h"
#include "send.h"

#define INTRODUCTIONS 2 // No more, or a firewall that blocks the tunnel would stop the flow.
#define EGRESS_TRIES 64
// A port whose flow has had its answer, or has closed, can be used again after this long if no other is free.
#define EGRESS_REUSE (2 * SECOND)

INLINE bool is_still_served(struct packet *p)
{
	if (p->flow.kind != FLOW_LOCAL)
		return true;
	if (p->flow.flags & FLOW_EGRESS)
		return same_address(p->local_pod.egress_address, p->flow.twin.local);
	return find_pod_set(p, &p->flow.twin) && take_pod(p, p->key.local, POD_LOCAL);
}

// The rest of a connection that we did not see begin is an answer to one that reached the pod by other means.
INLINE bool wants_egress(struct packet *p)
{
	return is_set(p->local_pod.egress_address) && (p->is.begins || p->ip.protocol == IPPROTO_UDP || p->ip.protocol == icmp_protocol(p));
}

// open_identity begins a flow from a listener's port. It is PASS for any other port.
OUTLINE int open_identity(struct packet *p)
{
	struct flow_key *outer = &p->flow.twin;

	make_port_key(p, &p->key);
	struct identity *identity = bpf_map_lookup_elem(&identities, &p->tmp.port_key);
	if (!identity)
		return PASS;
	begin_flow(p, FLOW_LOCAL, FLOW_BY_POD | (p->is.begins || !p->is.connection ? FLOW_WITNESSED : 0));
	copy_address(outer->local, identity->address);
	if (has_ports(outer->protocol))
		outer->local_port += identity->shift;
	if (!find_pod_set(p, outer) || !take_pod(p, p->key.local, POD_LOCAL))
		return PASS;
	p->flow.service = p->service;
	p->flow.pod_set = p->listener.pod_set;
	// Every node's hash leads to a pod that serves alone. But with egress, the announcer must know whose the port is.
	bool stray = (p->set.flags & (POD_SET_SOLE | POD_SET_EGRESS)) != POD_SET_SOLE || !(p->pod.flags & POD_SERVING);

	// Without a flow the packet still leaves from the Service's address. With egress it can have another port, and a flow.
	if (p->is.tcp_flags & TCP_RST)
		return GO_ON;
	if (!claim(p, outer, p->key.local))
		return wants_egress(p) ? PASS : GO_ON;
	if (stray)
		p->flow.flags |= FLOW_INTRODUCE;
	if (adopt_client(p, p->key.local))
		p->flow.flags |= FLOW_AFFINITY;
	store_pair(p, false);
	if (stray)
		report_stray(p, outer, p->key.local);
	return GO_ON;
}

// try_egress_port puts a port of the node's run in the flow, and says whether that is free for the flow's peer.
// The first is the same for every peer of one socket, as STUN expects. A short run is searched to its end.
OUTLINE bool try_egress_port(struct packet *p)
{
	struct flow *holder = &p->other;
	__u32 attempt = p->index++, ports = p->local_pod.ports;
	__u32 start = mix(mix_address(p->key.local) ^ p->key.local_port) >> 33;

	p->flow.twin.local_port = p->local_pod.first_port + (attempt && ports > EGRESS_TRIES ? bpf_get_prandom_u32() : start + attempt) % ports;
	enum tier tier = peek(p, &p->flow.twin);
	if (tier == TIER_NONE || same_key(&holder->twin, &p->key))
		return true;
	if (tier == TIER_RECENT && older_than(p, holder->seen, holder->flags & FLOW_ANSWERED ? EGRESS_REUSE : RECENT_TIMEOUT))
		p->spare_port = p->flow.twin.local_port;
	return false;
}

// It is global, so that the verifier walks it once and not for each try.
__attribute__((noinline)) int try_next_egress_port(void)
{
	__u32 zero = 0;
	struct packet *p = bpf_map_lookup_elem(&scratch, &zero);

	return p && try_egress_port(p);
}

INLINE bool find_egress_port(struct packet *p)
{
	p->index = p->spare_port = 0;
	if (!p->local_pod.ports)
		return false;
#pragma unroll
	for (int i = 0; i < EGRESS_TRIES; i++) {
		if (try_next_egress_port())
			return true;
	}
	p->flow.twin.local_port = p->spare_port;
	return p->spare_port;
}

INLINE int open_egress(struct packet *p)
{
	// No port could tell whose the answers are, and nftables has kept the pod's own address.
	bool untranslatable = is_set(p->local_pod.egress_address) && !has_ports(p->ip.protocol) && p->ip.protocol != icmp_protocol(p);

	if (!untranslatable && !wants_egress(p))
		return PASS;
	p->service = p->local_pod.egress_service;
	if (untranslatable)
		return drop(p, DROP_EGRESS_PROTOCOL);
	p->pod_key.pod_set = 0;
	begin_flow(p, FLOW_LOCAL, FLOW_BY_POD | FLOW_WITNESSED | FLOW_EGRESS);
	copy_address(p->flow.twin.local, p->local_pod.egress_address);
	if (!find_egress_port(p))
		return drop(p, DROP_EGRESS_PORTS);
	return store_pair(p, false) ? drop(p, DROP_KERNEL) : GO_ON;
}

INLINE int open_outbound(struct packet *p)
{
	bool ping = p->ip.protocol == icmp_protocol(p);

	if (p->is.error || (ping && !is_echo(p, p->icmp_type)) || is_inside(p, p->key.remote) ||
	    bpf_map_lookup_elem(&addresses, p->key.remote))
		return PASS;
	// Someone has connected to the pod's own address, or through a proxy that translates after us.
	if ((p->is.tcp_flags & (TCP_SYN | TCP_ACK)) == (TCP_SYN | TCP_ACK)) {
		begin_flow(p, FLOW_FOREIGN, 0);
		store_recent(p);
		return PASS;
	}
	// A ping's ID is no listener's port, so egress comes first.
	if (!ping || !is_set(p->local_pod.egress_address)) {
		int verdict = open_identity(p);
		if (verdict != PASS)
			return verdict;
	}
	return open_egress(p);
}

// find_outbound_flow makes p->flow right for the first or only fragment of a pod's packet.
INLINE int find_outbound_flow(struct packet *p)
{
	find_established(p);
	if (!p->is.found)
		find_recent(p);
	if (p->is.found) {
		if (p->is.begins && (is_closed(&p->flow) || !(p->flow.flags & FLOW_BY_POD)))
			forget(p);
		else if (!is_current(p) && !is_still_served(p))
			forget(p);
		else if (p->flow.kind != FLOW_LOCAL)
			return PASS;
		else if (!is_current(p))
			confirm(p);
	}
	if (p->is.found && (p->is.error || track(p)))
		return GO_ON;
	return open_outbound(p);
}

// outbound translates a packet of a flow. It is PASS for any other.
INLINE int outbound(struct __sk_buff *skb, struct packet *p)
{
	orient(p, false, SIDE_POD);
	struct local_pod *pod = bpf_map_lookup_elem(&local_pods, p->key.local);
	if (!pod)
		return PASS;
	p->local_pod = *pod;

	if (p->ip.later_fragment) {
		if (!recall_fragment(p))
			return PASS;
	} else {
		int verdict = find_outbound_flow(p);
		if (verdict != GO_ON)
			return verdict;
		if (p->ip.fragment)
			remember_fragment(p);
		if ((p->flow.flags & (FLOW_INTRODUCE | FLOW_ANSWERED)) == FLOW_INTRODUCE && p->flow.packets <= INTRODUCTIONS && !p->is.error)
			p->is.wrapping = WRAP_INTRODUCE;
	}
	p->service = p->flow.service;
	p->is.from_inside = p->flow.flags & FLOW_INSIDE;
	count(skb, p);
	if (translate(skb, p, false))
		return drop(p, DROP_KERNEL);
	// A client behind a firewall that drops ICMP would never hear that its packets are too big for the tunnel.
	if (p->is.tcp_flags & TCP_SYN && p->flow.flags & FLOW_WRAPPED) {
		p->link = skb->ifindex;
		clamp_mss(skb, p, link_mtu(p) - tunnel_overhead(p, WRAP_STEERED));
	}
	return GO_ON;
}

// move_to_egress gives a packet that the announcer has sent back, and its flow, a port of the node's run.
INLINE int move_to_egress(struct __sk_buff *skb, struct packet *p)
{
	if (p->is.error || p->ip.fragment || peek(p, &p->key) == TIER_NONE || p->other.kind != FLOW_LOCAL ||
	    (p->other.flags & (FLOW_INTRODUCE | FLOW_ANSWERED)) != FLOW_INTRODUCE)
		return drop(p, DROP_PORT_CLASH);
	struct local_pod *pod = bpf_map_lookup_elem(&local_pods, p->other.twin.local);
	if (!pod)
		return drop(p, DROP_PORT_CLASH);
	p->local_pod = *pod;
	if (!wants_egress(p))
		return GO_ON;
	p->flow = p->other;
	p->is.found = true;
	forget(p);
	p->key = p->flow.twin;
	if (open_egress(p) != GO_ON)
		return TC_ACT_SHOT;
	return translate(skb, p, false) ? drop(p, DROP_KERNEL) : GO_ON;
}

// may_lack_egress is true of a flow's first packet from a pod that the speaker has yet to hear of.
INLINE bool may_lack_egress(struct packet *p)
{
	__u8 *source = p->ip.tuple.source;

	return p->settings.awaits_egress_pod && !p->is.error && (p->is.begins || !p->is.connection) && is_inside(p, source) &&
	       !is_inside(p, p->ip.tuple.destination) && !bpf_map_lookup_elem(&local_pods, source) &&
	       !bpf_map_lookup_elem(&nodes, source) && !bpf_map_lookup_elem(&addresses, source);
}

// is_inside_call is true of a pod's packet for a listener. nftables would have translated it, had it passed netfilter.
INLINE bool is_inside_call(struct packet *p)
{
	if (!bpf_map_lookup_elem(&addresses, p->tuple.destination) || !is_inside(p, p->ip.tuple.source))
		return false;
	// No flow has a key of this kind.
	orient(p, true, SIDE_POD);
	if (p->ip.later_fragment)
		return recall_fragment(p);
	if ((!p->is.error && p->ip.protocol == icmp_protocol(p)) || !find_pod_set(p, &p->key))
		return false;
	if (p->ip.fragment)
		remember_fragment(p);
	return true;
}
