// The life of a flow: recent at first, established once both ends have shown that they mean it, and recent again when closed.
#pragma once

#include "pods.h"

#define FLOW_CLOSED (FLOW_REMOTE_CLOSED | FLOW_POD_CLOSED)

// A stream that goes one way is established after so many packets and so long.
#define STREAM_PACKETS 8
#define STREAM_AGE SECOND

INLINE bool same_key(const struct flow_key *a, const struct flow_key *b)
{
	return same_address(a->remote, b->remote) && same_address(a->local, b->local) && HALF(a, 4) == HALF(b, 4);
}

INLINE bool is_closed(const struct flow *flow)
{
	return (flow->flags & FLOW_CLOSED) == FLOW_CLOSED;
}

// has_lapsed is for an entry of recent_flows.
INLINE bool has_lapsed(struct packet *p, const struct flow *flow)
{
	if (!older_than(p, flow->seen, RECENT_TIMEOUT))
		return false;
	if (p->is.connection && (flow->kind != FLOW_LOCAL || (flow->flags & FLOW_ANSWERED && !is_closed(flow))))
		return false;
	return !(flow->flags & FLOW_BY_POD) || is_closed(flow) || older_than(p, flow->seen, BY_POD_TIMEOUT);
}

// take_flow copies the packet's entry to p->flow. An ICMP error does not keep a flow alive.
INLINE void take_flow(struct packet *p, struct flow *flow)
{
	// The clock is coarse, so most packets leave the entry's cache line clean.
	if (flow->seen != p->now && !p->is.error)
		flow->seen = p->now;
	p->flow = *flow;
	p->service = p->flow.service;
	p->is.found = true;
}

INLINE void find_established(struct packet *p)
{
	struct flow *flow = bpf_map_lookup_elem(&flows, &p->key);

	if (flow) {
		p->is.established = true;
		take_flow(p, flow);
	}
}

INLINE void find_recent(struct packet *p)
{
	struct flow *flow = bpf_map_lookup_elem(&recent_flows, &p->key);

	if (!flow || has_lapsed(p, flow))
		return;
	if (flow->packets < STREAM_PACKETS)
		flow->packets++;
	take_flow(p, flow);
}

// peek copies the entry of any key to p->other, and says where it is.
enum tier { TIER_NONE, TIER_RECENT, TIER_ESTABLISHED };

OUTLINE enum tier peek(struct packet *p, const struct flow_key *key)
{
	struct flow *flow = bpf_map_lookup_elem(&flows, key);

	if (flow) {
		p->other = *flow;
		return TIER_ESTABLISHED;
	}
	flow = bpf_map_lookup_elem(&recent_flows, key);
	if (!flow || has_lapsed(p, flow))
		return TIER_NONE;
	p->other = *flow;
	return TIER_RECENT;
}

INLINE bool is_current(struct packet *p)
{
	return p->is.found && p->flow.generation == p->settings.generation;
}

INLINE void stamp(struct packet *p, void *map)
{
	struct flow *flow = bpf_map_lookup_elem(map, &p->key);

	if (flow) {
		flow->generation = p->settings.generation;
		flow->pod_set = p->flow.pod_set;
		flow->link = p->flow.link;
	}
}

// confirm notes that the packet's entry holds for this generation.
OUTLINE void confirm(struct packet *p)
{
	p->flow.generation = p->settings.generation;
	if (p->is.established)
		stamp(p, &flows);
	else
		stamp(p, &recent_flows);
}

INLINE void delete_pair(struct packet *p, void *map)
{
	struct flow *twin = bpf_map_lookup_elem(map, &p->flow.twin);

	if (twin && same_key(&twin->twin, &p->key))
		bpf_map_delete_elem(map, &p->flow.twin);
	bpf_map_delete_elem(map, &p->key);
}

OUTLINE void forget(struct packet *p)
{
	if (!p->is.found)
		return;
	delete_pair(p, &flows);
	delete_pair(p, &recent_flows);
	p->is.found = p->is.established = false;
}

// begin_flow starts p->flow afresh, with the packet's own key as its twin.
INLINE void begin_flow(struct packet *p, enum flow_kind kind, enum flow_flags flags)
{
	p->flow = (struct flow){
		.service = p->service,
		.pod_set = p->pod_key.pod_set,
		.seen = p->now,
		.born = p->now,
		.generation = p->settings.generation,
		.flags = flags,
		.kind = kind,
		.packets = 1,
	};
	p->flow.twin = p->key;
	p->flow.twin.side = p->key.side == SIDE_OUTER ? SIDE_POD : SIDE_OUTER;
}

INLINE void store_recent(struct packet *p)
{
	bpf_map_update_elem(&recent_flows, &p->key, &p->flow, BPF_ANY);
}

// store_pair writes both entries of a local flow.
OUTLINE long store_pair(struct packet *p, bool established)
{
	p->other = p->flow;
	p->other.twin = p->key;
	// A pod's packet has not been checked against the source ranges and the notices.
	if (p->key.side == SIDE_POD)
		p->other.generation--;
	if (established)
		return bpf_map_update_elem(&flows, &p->flow.twin, &p->other, BPF_ANY) ?: bpf_map_update_elem(&flows, &p->key, &p->flow, BPF_ANY);
	return bpf_map_update_elem(&recent_flows, &p->flow.twin, &p->other, BPF_ANY) ?:
	       bpf_map_update_elem(&recent_flows, &p->key, &p->flow, BPF_ANY);
}

// establish leaves the recent entries to age: another CPU may be between find_established and find_recent.
INLINE bool establish(struct packet *p)
{
	if (store_pair(p, true)) {
		bpf_map_delete_elem(&flows, &p->flow.twin);
		return false;
	}
	if (p->flow.flags & FLOW_AFFINITY) {
		p->client_key.service = p->flow.service;
		copy_address(p->client_key.client, either(p->is.inbound, p->key.remote, p->flow.twin.remote));
		copy_address(p->pod_key.pod, either(p->is.inbound, p->flow.twin.local, p->key.local));
		store_client(p, &clients, p->pod_key.pod, BPF_NOEXIST);
	}
	return true;
}

INLINE bool is_stream(struct packet *p)
{
	return p->flow.packets >= STREAM_PACKETS && older_than(p, p->flow.born, STREAM_AGE);
}

OUTLINE bool advance(struct packet *p)
{
	struct flow *flow = &p->flow;
	enum flow_flags before = flow->flags;
	bool from_opener = p->is.inbound != !!(before & FLOW_BY_POD);

	if (!from_opener)
		flow->flags |= FLOW_ANSWERED;
	if (p->is.tcp_flags & TCP_RST)
		flow->flags |= FLOW_CLOSED;
	if (p->is.tcp_flags & TCP_FIN)
		flow->flags |= p->is.inbound ? FLOW_REMOTE_CLOSED : FLOW_POD_CLOSED;

	if (p->is.established) {
		if (flow->flags == before)
			return true;
		if (!is_closed(flow)) {
			store_pair(p, true);
			return true;
		}
		flow->born = p->now;
		flow->packets = 0;
		store_pair(p, false);
		delete_pair(p, &flows);
		return true;
	}

	struct flow *twin = bpf_map_lookup_elem(&recent_flows, &flow->twin);
	bool whole = false;
	if (twin) {
		if (same_key(&twin->twin, &p->key)) {
			twin->seen = p->now;
			whole = true;
		} else if (twin->kind == FLOW_LOCAL || p->key.side == SIDE_POD) {
			forget(p);
			return false;
		}
	}
	if (!(p->is.tcp_flags & (TCP_SYN | TCP_FIN | TCP_RST)) && !p->is.begins) {
		bool answered = flow->flags & FLOW_ANSWERED;

		if (is_stream(p) && (answered || !p->is.connection)) {
			flow->flags &= ~FLOW_CLOSED; // If it was closed, then by a reset that its receiver ignored.
			if (establish(p))
				return true;
		} else if (answered && from_opener && !is_closed(flow) && establish(p)) {
			return true;
		}
	}
	if (!whole || flow->flags != before)
		store_pair(p, false);
	return true;
}

// track follows a local flow through one more packet. It fails if another flow has taken the twin's place.
INLINE bool track(struct packet *p)
{
	bool from_opener = p->is.inbound != !!(p->flow.flags & FLOW_BY_POD);

	if (p->is.established && !(p->is.tcp_flags & (TCP_FIN | TCP_RST)) && (from_opener || p->flow.flags & FLOW_ANSWERED))
		return true;
	return advance(p);
}

// report_stray tells the speaker of a local flow that has just begun.
INLINE void report_stray(struct packet *p, const struct flow_key *outer, const __u8 *pod)
{
	struct stray *stray = &p->tmp.stray;

	stray->key = *outer;
	stray->service = p->flow.service;
	stray->pod_set = p->flow.pod_set;
	copy_address(stray->pod, pod);
	bpf_ringbuf_output(&strays, stray, sizeof(*stray), 0);
}

// claim says whether a pod that speaks first may have the answers to an outer key, and clears the way for that.
// They stay with another pod that the peer is talking to. The pod's set must have been found.
OUTLINE bool claim(struct packet *p, const struct flow_key *outer, const __u8 *pod)
{
	struct flow *holder = &p->other;
	enum tier tier = peek(p, outer);

	if (tier == TIER_NONE || holder->kind == FLOW_WAITING) {
		__u8 *notice = bpf_map_lookup_elem(&flow_notices, outer);
		return !notice || !(p->set.flags & POD_SET_EGRESS) || same_address(notice, pod) || !take_pod(p, notice, 0);
	}
	if (same_address(holder->twin.local, pod))
		return holder->kind == FLOW_STEERED || same_key(&holder->twin, &p->key) || is_closed(holder);
	// A pod that has registered with a peer may be silent for long, and with egress the newcomer has other ports.
	bool firm = p->set.flags & POD_SET_EGRESS && holder->flags & FLOW_BY_POD;
	if (tier == TIER_RECENT && (is_closed(holder) || (!firm && (older_than(p, holder->seen, RECENT_TIMEOUT) || p->is.begins))))
		return true;
	if (take_pod(p, holder->twin.local, 0))
		return false;
	bpf_map_delete_elem(&flows, outer);
	return true;
}
