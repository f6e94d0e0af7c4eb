// Finds a packet's listener, and a pod behind it.
#pragma once

#include "hash.h"
#include "parse.h"

// The source ports of a trace's probes, as in dataplane.ProbePorts.
#define FIRST_PROBE_PORT 288
#define LAST_PROBE_PORT 307

INLINE void make_port_key(struct packet *p, const struct flow_key *flow)
{
	struct port_key *key = &p->tmp.port_key;

	key->bits = 8 * (sizeof(*key) - sizeof(key->bits));
	copy_address(key->address, flow->local);
	key->protocol = flow->protocol;
	key->port[0] = flow->local_port >> 8;
	key->port[1] = flow->local_port;
	key->zero = 0;
}

// find_listener fills in p->listener and, unless that is for egress, p->set.
OUTLINE bool find_listener(struct packet *p, const struct flow_key *outer)
{
	make_port_key(p, outer);
	struct listener *listener = bpf_map_lookup_elem(&listeners, &p->tmp.port_key);
	if (!listener)
		return false;
	p->listener = *listener;
	p->service = p->client_key.service = listener->service;
	p->pod_key.pod_set = listener->pod_set;
	copy_address(p->client_key.client, outer->remote);
	if (listener->flags & LISTENER_EGRESS)
		return true;
	struct pod_set *set = bpf_map_lookup_elem(&pod_sets, &p->listener.pod_set);
	if (!set)
		return false;
	p->set = *set;
	return true;
}

INLINE bool find_pod_set(struct packet *p, const struct flow_key *outer)
{
	return find_listener(p, outer) && !(p->listener.flags & LISTENER_EGRESS);
}

INLINE bool is_admitted(struct packet *p)
{
	struct source_key *key = &p->tmp.source_key;

	if (!(p->listener.flags & LISTENER_RESTRICTED))
		return true;
	key->bits = 8 * (sizeof(*key) - sizeof(key->bits));
	*(__u64 *)key->service = p->service;
	copy_address(key->client, p->key.remote);
	return bpf_map_lookup_elem(&sources, key);
}

// take_pod makes a pod the packet's, in p->pod_key and p->pod, if it is in the set, has the flags and can have the packet.
OUTLINE bool take_pod(struct packet *p, const __u8 *address, enum pod_flags flags)
{
	copy_address(p->pod_key.pod, address);
	struct pod *pod = bpf_map_lookup_elem(&pods, &p->pod_key);
	if (!pod)
		return false;
	p->pod = *pod;
	if (!(p->pod.flags & POD_LOCAL) && is_steered(p))
		return false;
	return (p->pod.flags & flags) == flags && (p->is.connection || !(p->pod.flags & POD_LOST));
}

INLINE __u16 pod_port(struct packet *p)
{
	if (!has_ports(p->key.protocol))
		return p->key.local_port;
	return p->pod.port ?: p->key.local_port + p->listener.shift;
}

OUTLINE bool take_from_table(struct packet *p, const struct table *table)
{
	if (!table->slots)
		return false;
	__u32 slot = (p->set.affinity ? client_hash(p->key.remote) : flow_hash(&p->key)) % table->slots;
	p->tmp.chunk_key.table = table->id;
	p->tmp.chunk_key.index = slot / CHUNK_SLOTS;
	p->index = slot % CHUNK_SLOTS;
	struct chunk *chunk = bpf_map_lookup_elem(&chunks, &p->tmp.chunk_key);
	if (!chunk)
		return false;
	// A variable offset would need a bound that holds under speculation too.
#pragma unroll
	for (int i = 0; i < CHUNK_SLOTS; i++) {
		if (*(volatile __u32 *)&p->index == i)
			copy_address(p->node, chunk->pods[i]);
	}
	return take_pod(p, p->node, 0);
}

INLINE bool is_probe(struct packet *p)
{
	return p->key.remote_port >= FIRST_PROBE_PORT && p->key.remote_port <= LAST_PROBE_PORT;
}

// recall_client takes the pod that the client has, if that still serves.
OUTLINE bool recall_client(struct packet *p)
{
	struct client *client = bpf_map_lookup_elem(&clients, &p->client_key);
	if (client && take_pod(p, client->pod, POD_SERVING))
		return true;
	__u8 *notice = bpf_map_lookup_elem(&client_notices, &p->client_key);
	if (notice && take_pod(p, notice, POD_SERVING))
		return true;
	client = bpf_map_lookup_elem(&recent_clients, &p->client_key);
	return client && !older_than(p, client->seen, p->set.affinity) && take_pod(p, client->pod, POD_SERVING);
}

INLINE bool is_in_set(struct packet *p, const __u8 *address, enum pod_flags flags)
{
	p->tmp.pod_key.pod_set = p->pod_key.pod_set;
	copy_address(p->tmp.pod_key.pod, address);
	struct pod *pod = bpf_map_lookup_elem(&pods, &p->tmp.pod_key);
	return pod && (pod->flags & flags) == flags;
}

// is_claimed says whether a notice gives the packet to another node's pod. One that was steered here cannot follow it.
OUTLINE bool is_claimed(struct packet *p)
{
	__u8 *notice = bpf_map_lookup_elem(&flow_notices, &p->key);
	if (notice && is_in_set(p, notice, 0))
		return true;
	notice = bpf_map_lookup_elem(&client_notices, &p->client_key);
	return p->set.affinity && notice && is_in_set(p, notice, POD_SERVING);
}

INLINE bool refresh_client(struct packet *p, void *map)
{
	struct client *client = bpf_map_lookup_elem(map, &p->client_key);

	if (!client)
		return false;
	if (!same_address(client->pod, p->pod_key.pod)) {
		bpf_map_delete_elem(map, &p->client_key);
		return false;
	}
	client->seen = p->now;
	return true;
}

INLINE void store_client(struct packet *p, void *map, const __u8 *pod, __u64 flags)
{
	copy_address(p->tmp.client.pod, pod);
	p->tmp.client.seen = p->now;
	bpf_map_update_elem(map, &p->client_key, &p->tmp.client, flags);
}

// remember_client gives the client the pod that was taken.
OUTLINE void remember_client(struct packet *p)
{
	if (!refresh_client(p, &clients) && !refresh_client(p, &recent_clients))
		store_client(p, &recent_clients, p->pod_key.pod, BPF_ANY);
}

// adopt_client gives a pod the peer that it speaks to first, unless that has a pod.
INLINE bool adopt_client(struct packet *p, const __u8 *pod)
{
	if (!p->set.affinity || recall_client(p))
		return false;
	copy_address(p->pod_key.pod, pod);
	remember_client(p);
	return true;
}
