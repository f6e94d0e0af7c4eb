// A packet for a Service's address: to a pod here, or on to the pod's node.
#pragma once

#include "flows.h"
#include "send.h"

#define CLASH_TRIES 8
#define SIMULTANEOUS_OPEN (10 * SECOND)

// How a packet came by its pod.
enum choice { NO_POD, BY_FLOW, BY_CLIENT, BY_HASH, BY_LOCAL_HASH };

// The server sees a client that is a pod by a reserved address (RFC 7600, RFC 9780). So its answer
// heads for an uplink, where we translate it, and not over the pod network.
INLINE void stand_in(struct packet *p, __u8 *address)
{
	if (p->ipv6) {
		HALF(address, 0) = bpf_cpu_to_be64(0x0100000000000001);
		HALF(address, 1) = bpf_cpu_to_be64(1);
	} else {
		map_ipv4(address, bpf_htonl(0xc0000008));
	}
}

INLINE bool is_local(struct packet *p)
{
	return p->is.found && p->flow.kind == FLOW_LOCAL;
}

// starts_afresh is true of a SYN, unless that has crossed the pod's own.
INLINE bool starts_afresh(struct packet *p)
{
	if (!p->is.begins)
		return false;
	return !p->is.found || !(p->flow.flags & FLOW_BY_POD) || is_closed(&p->flow) || older_than(p, p->flow.born, SIMULTANEOUS_OPEN);
}

INLINE enum choice choose_pod(struct packet *p)
{
	const struct table *table = either(p->is.from_inside, &p->set.inside, &p->set.outside);

	if (p->set.flags & POD_SET_SOLE && !p->is.found && take_from_table(p, table))
		return BY_HASH;
	if (!starts_afresh(p)) {
		if (p->is.found && p->flow.flags & FLOW_WITNESSED && take_pod(p, p->flow.twin.local, 0))
			return BY_FLOW;
		__u8 *notice = bpf_map_lookup_elem(&flow_notices, &p->key);
		if (notice && take_pod(p, notice, 0))
			return BY_FLOW;
		if (p->is.found && p->flow.kind != FLOW_WAITING && take_pod(p, p->flow.twin.local, 0))
			return BY_FLOW;
	}
	if (p->set.affinity && recall_client(p))
		return BY_CLIENT;
	// It began while a node that now seems dead had its share, and must not be reset if that node lives.
	if (p->is.connection && !p->is.begins && take_from_table(p, &p->set.before_loss))
		return BY_HASH;
	if (take_from_table(p, table))
		return BY_HASH;
	return is_steered(p) && take_from_table(p, &p->set.local) ? BY_LOCAL_HASH : NO_POD;
}

// is_same_flow says whether the local flow that was found leads to the pod that was taken. A connection keeps its pod's port.
INLINE bool is_same_flow(struct packet *p)
{
	if (!is_local(p) || !same_address(p->flow.twin.local, p->pod_key.pod) || (p->is.begins && is_closed(&p->flow)))
		return false;
	return p->flow.twin.local_port == pod_port(p) || p->flow.flags & FLOW_BY_POD || (p->is.connection && !p->is.begins);
}

// must_wait keeps a connection that another node may have from being reset, while that node's notice may be on its way.
INLINE bool must_wait(struct packet *p)
{
	if (!p->is.connection || p->is.begins || !p->settings.patience)
		return false;
	if (p->is.found && p->flow.kind == FLOW_WAITING)
		return p->settings.informed <= p->flow.born + p->settings.patience || is_claimed(p);
	begin_flow(p, FLOW_WAITING, 0);
	store_recent(p);
	return true;
}

INLINE enum flow_flags origin_flags(struct packet *p)
{
	return (p->is.begins ? FLOW_WITNESSED : 0) | (p->is.from_inside ? FLOW_INSIDE : 0) | (p->is.wrapped ? FLOW_WRAPPED : 0);
}

INLINE bool is_pod_side_free(struct packet *p)
{
	struct flow *holder = &p->other;

	return peek(p, &p->flow.twin) == TIER_NONE || holder->kind != FLOW_LOCAL || is_closed(holder) || same_key(&holder->twin, &p->key);
}

// Two listeners may lead to one port of a pod. A client that uses both from one port gets another for the second.
OUTLINE bool move_client_port(struct packet *p)
{
	if (!has_ports(p->key.protocol))
		return false;
#pragma unroll
	for (int i = 0; i < CLASH_TRIES; i++) {
		p->flow.twin.remote_port = 1024 + bpf_get_prandom_u32() % (65536 - 1024);
		if (is_pod_side_free(p))
			return true;
	}
	return false;
}

INLINE bool is_remembered(struct packet *p)
{
	return p->set.affinity && !is_probe(p) && !p->is.denied && (p->is.begins || !p->is.connection);
}

INLINE int open_local(struct __sk_buff *skb, struct packet *p, enum choice choice)
{
	struct flow_key *twin = &p->flow.twin;

	begin_flow(p, FLOW_LOCAL, origin_flags(p));
	copy_address(twin->local, p->pod_key.pod);
	twin->local_port = pod_port(p);
	if (p->is.from_inside)
		stand_in(p, twin->remote);
	if (!is_pod_side_free(p) && !move_client_port(p))
		return drop(p, DROP_PORT_CLASH);
	if (is_remembered(p)) {
		p->flow.flags |= FLOW_AFFINITY;
		remember_client(p);
	}
	p->flow.link = entry_link(skb, p, twin->remote, twin->local);
	if (store_pair(p, false))
		return drop(p, DROP_KERNEL);
	if (choice == BY_LOCAL_HASH)
		report_stray(p, &p->key, twin->local);
	p->is.opened = true;
	return GO_ON;
}

INLINE int open_steered(struct packet *p, enum choice choice)
{
	if (p->is.found && p->flow.kind == FLOW_STEERED && choice == BY_FLOW && same_address(p->flow.twin.local, p->pod_key.pod) &&
	    same_address(p->flow.twin.remote, p->pod.node)) {
		confirm(p);
		return GO_ON;
	}
	begin_flow(p, FLOW_STEERED, origin_flags(p));
	copy_address(p->flow.twin.local, p->pod_key.pod);
	copy_address(p->flow.twin.remote, p->pod.node);
	if (p->is.error || p->is.denied)
		return GO_ON;
	if (choice != BY_FLOW && is_remembered(p))
		remember_client(p);
	store_recent(p);
	return GO_ON;
}

INLINE int keep_local(struct __sk_buff *skb, struct packet *p)
{
	p->flow.link = entry_link(skb, p, p->flow.twin.remote, p->flow.twin.local);
	if (p->is.error) {
		// It may come from a router, and has not been checked against the source ranges.
		if (!(p->flow.flags & FLOW_INSIDE))
			p->flow.link = entry_link(skb, p, p->ip.tuple.source, p->flow.twin.local);
		return GO_ON;
	}
	confirm(p);
	return GO_ON;
}

INLINE bool has_egress(struct packet *p)
{
	struct local_pod *pod = bpf_map_lookup_elem(&local_pods, p->flow.twin.local);

	return pod && same_address(pod->egress_address, p->key.local);
}

// An answer to egress goes by its port alone, to the node that has the flow.
INLINE int steer_answer(struct packet *p)
{
	if (is_steered(p) || !is_set(p->listener.node))
		return PASS;
	begin_flow(p, FLOW_STEERED, 0);
	CLEAR(p->flow.twin.local);
	copy_address(p->flow.twin.remote, p->listener.node);
	return GO_ON;
}

// is_for_stack is true of a new flow that nftables has to serve, for want of a node that can take it.
INLINE bool is_for_stack(struct packet *p, enum choice choice)
{
	if (p->is.denied || p->is.error || is_steered(p) || (p->is.connection ? !p->is.begins : choice == BY_FLOW))
		return false;
	struct node *node = bpf_map_lookup_elem(&nodes, p->pod.node);
	return !node || (node->silent && choice != BY_CLIENT);
}

// decide makes p->flow right for a packet whose entry is missing or from an earlier generation.
OUTLINE int decide(struct __sk_buff *skb, struct packet *p)
{
	if (is_local(p) && p->flow.flags & FLOW_EGRESS) {
		if (has_egress(p))
			return keep_local(skb, p);
		forget(p);
	}
	if (!find_listener(p, &p->key)) {
		forget(p);
		return PASS;
	}
	if (p->listener.flags & LISTENER_EGRESS)
		return steer_answer(p);

	// Only the pod's node knows whether a packet answers the pod. The flow stays, or the pod would open it anew.
	p->is.denied = !p->is.error && !is_admitted(p);
	if (p->is.denied && !(p->set.flags & POD_SET_EGRESS))
		return drop(p, DROP_SOURCE_RANGE);
	// nftables has picked a pod of its own, so taking the flow over would break it.
	if (p->is.found && p->flow.kind == FLOW_FOREIGN && !p->is.begins && !p->is.denied && !is_steered(p) &&
	    !bpf_map_lookup_elem(&flow_notices, &p->key))
		return PASS;

	enum choice choice = choose_pod(p);
	bool elsewhere = choice != NO_POD && !(p->pod.flags & POD_LOCAL);
	if (choice != NO_POD && is_same_flow(p)) {
		if (p->is.denied && (!(p->flow.flags & FLOW_BY_POD) || starts_afresh(p)))
			return drop(p, DROP_SOURCE_RANGE);
		p->flow.pod_set = p->listener.pod_set;
		return keep_local(skb, p);
	}
	if (p->is.denied && !elsewhere)
		return drop(p, DROP_SOURCE_RANGE);

	// A connection whose pod was here is known to be over.
	bool over = is_local(p);
	if (over && !p->is.denied && !p->is.error)
		forget(p);
	if (elsewhere && is_for_stack(p, choice)) {
		begin_flow(p, FLOW_FOREIGN, 0);
		store_recent(p);
		return PASS;
	}
	if (elsewhere)
		return open_steered(p, choice);
	if (p->is.error && choice != NO_POD)
		return PASS;
	if (!over && !p->is.error && (choice == NO_POD || !(p->set.flags & POD_SET_SOLE)) && must_wait(p))
		return drop(p, DROP_UNKNOWN_CONNECTION);
	if (choice == NO_POD)
		return is_steered(p) ? drop(p, DROP_NO_ENDPOINT) : PASS;
	return open_local(skb, p, choice);
}

INLINE int deliver(struct __sk_buff *skb, struct packet *p)
{
	count(skb, p);
	if (translate(skb, p, true))
		return drop(p, DROP_KERNEL);
	if (p->flow.link && p->flow.link != skb->ifindex)
		return reinject(skb, p, p->flow.link, 0);
	return PASS;
}

// find_inbound_flow makes p->flow right for a first or only fragment, whose established flow has been looked for.
INLINE int find_inbound_flow(struct __sk_buff *skb, struct packet *p)
{
	// nftables answers ping.
	if (p->ip.protocol == icmp_protocol(p) && is_echo(p, p->icmp_type))
		return PASS;
	if (!p->is.found)
		find_recent(p);
	if (!is_current(p) || p->is.begins || p->is.error ||
	    (p->flow.kind != FLOW_LOCAL && (p->flow.kind != FLOW_STEERED || is_steered(p)))) {
		int verdict = decide(skb, p);
		if (verdict != GO_ON)
			return verdict;
	}
	if (p->flow.kind == FLOW_LOCAL && !p->is.opened && !p->is.error && !track(p))
		return drop(p, DROP_PORT_CLASH);
	return GO_ON;
}

INLINE int follow_first_fragment(struct __sk_buff *skb, struct packet *p)
{
	if (!recall_fragment(p)) {
		p->flow.packets = 0;
		p->flow.kind = FLOW_WAITING;
	}
	if (p->flow.kind == FLOW_WAITING)
		return hold_early(skb, p);
	p->service = p->flow.service;
	return p->flow.kind == FLOW_FOREIGN ? PASS : GO_ON;
}

INLINE int inbound(struct __sk_buff *skb, struct packet *p)
{
	int verdict = p->ip.later_fragment ? follow_first_fragment(skb, p) : find_inbound_flow(skb, p);

	if (p->ip.fragment && !p->ip.later_fragment) {
		if (verdict != GO_ON)
			p->flow.kind = FLOW_FOREIGN;
		lead_fragments(skb, p);
	}
	if (verdict != GO_ON)
		return verdict;
	return p->flow.kind == FLOW_LOCAL ? deliver(skb, p) : steer(skb, p);
}

// introduce notes, at the announcer, the pod to which the answers to a packet belong.
// It fails if they are another pod's, and this one could send from another port.
INLINE bool introduce(struct packet *p)
{
	__u8 *pod = p->own_address;

	copy_address(pod, p->pod_key.pod);
	if (p->is.error || p->ip.later_fragment || !find_pod_set(p, &p->key))
		return true;
	if (!claim(p, &p->key, pod))
		return !(p->set.flags & POD_SET_EGRESS);
	if (!take_pod(p, pod, 0) || p->pod.flags & POD_LOCAL)
		return true;
	begin_flow(p, FLOW_STEERED, FLOW_BY_POD | FLOW_WITNESSED);
	p->flow.generation--; // The answers have yet to be checked against the source ranges.
	copy_address(p->flow.twin.local, pod);
	copy_address(p->flow.twin.remote, p->pod.node);
	store_recent(p);
	adopt_client(p, pod);
	return true;
}
