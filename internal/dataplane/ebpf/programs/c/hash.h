// The hashes that pick a slot. keys.go has the same in Go. Nodes of two releases must agree, so they never change.
#pragma once

#include "config.h"

INLINE __u64 mix(__u64 x)
{
	const __u64 golden = 0x9e3779b97f4a7c15;

	x = (x ^ x >> 32) * golden;
	x = (x ^ x >> 29) * golden;
	return x ^ x >> 32;
}

INLINE __u64 mix_address(const __u8 *address)
{
	return mix(mix(HALF(address, 0)) ^ HALF(address, 1));
}

INLINE __u32 client_hash(const __u8 *client)
{
	return mix_address(client) >> 32;
}

INLINE __u32 flow_hash(const struct flow_key *key)
{
	return mix(mix_address(key->remote) ^ key->remote_port ^ (__u64)key->local_port << 16 ^ (__u64)key->protocol << 32) >> 32;
}
