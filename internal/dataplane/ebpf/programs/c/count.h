// Counts what passes and what is dropped.
#pragma once

#include "parse.h"

OUTLINE int drop(struct packet *p, enum drop_reason reason)
{
	p->tmp.drop.key.service = p->service;
	p->tmp.drop.key.reason = reason;
	p->tmp.drop.zero = 0;
	__u64 *dropped = bpf_map_lookup_elem(&drops, &p->tmp.drop.key);
	if (!dropped) {
		bpf_map_update_elem(&drops, &p->tmp.drop.key, &p->tmp.drop.zero, BPF_NOEXIST);
		dropped = bpf_map_lookup_elem(&drops, &p->tmp.drop.key);
		if (!dropped)
			return TC_ACT_SHOT;
	}
	__sync_fetch_and_add(dropped, 1);
	return TC_ACT_SHOT;
}

// count adds the packet to the row of its flow.
INLINE void count(struct __sk_buff *skb, struct packet *p)
{
	struct traffic_key *key = &p->tmp.traffic.key;

	CLEAR(*key);
	key->service = p->flow.service;
	copy_address(key->pod, either(p->is.inbound, p->flow.twin.local, p->key.local));
	key->datagrams = !p->is.connection;
	key->steered = p->flow.kind == FLOW_STEERED;
	struct traffic *row = bpf_map_lookup_elem(&traffic, key);
	if (!row) {
		CLEAR(p->tmp.traffic.zero);
		bpf_map_update_elem(&traffic, key, &p->tmp.traffic.zero, BPF_NOEXIST);
		row = bpf_map_lookup_elem(&traffic, key);
		if (!row)
			return;
	}

	__u64 packets = 1, bytes = p->ip.length;
	if (is_merged(skb, p)) {
		__u32 more = (p->ip.length - p->header_length - 1) / skb->gso_size;

		packets += more;
		bytes += more * p->header_length;
	}
	if (p->is.inbound) {
		__sync_fetch_and_add(&row->packets_in, packets);
		__sync_fetch_and_add(&row->bytes_in, bytes);
		if ((p->is.begins || p->is.error) && p->is.connection && p->flow.flags & FLOW_ANSWERED)
			__sync_fetch_and_add(&row->repeats, 1);
		else if (p->is.opened || p->is.begins)
			__sync_fetch_and_add(&row->connections, 1);
		else if (p->flow.kind == FLOW_STEERED && p->flow.flags & FLOW_WITNESSED && p->flow.packets == 2 && p->is.connection)
			__sync_fetch_and_add(&row->answers, 1);
	} else {
		__sync_fetch_and_add(&row->packets_out, packets);
		__sync_fetch_and_add(&row->bytes_out, bytes);
		if (p->is.refusal)
			__sync_fetch_and_add(&row->refusals, 1);
		else if (!(p->flow.flags & FLOW_EGRESS) && p->flow.flags & FLOW_ANSWERED)
			__sync_fetch_and_add(&row->answers, packets);
	}
}
