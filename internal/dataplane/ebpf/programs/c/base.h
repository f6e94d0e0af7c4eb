// What every other header needs: addresses, and a short way to declare a map.
#pragma once

#include "kernel.h"

// A return costs as much as a hundred instructions on processors that need it mitigated. So what a known flow's
// packet needs is inline and calls few helpers, and what has several callers elsewhere is not.
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))

// barrier_var makes the compiler forget what it knows of a variable.
#define barrier_var(x) asm volatile("" : "+r"(x))

#define SECOND 1000000000ULL

#define MAP(name, kind, key_type, value_type, size, flags) \
	struct {                                           \
		__uint(type, BPF_MAP_TYPE_##kind);         \
		__type(key, key_type);                     \
		__type(value, value_type);                 \
		__uint(max_entries, size);                 \
		__uint(map_flags, flags);                  \
	} name SEC(".maps")

// A sparse map takes memory for an entry only while that exists.
#define SPARSE_MAP(name, kind, key_type, value_type, size) MAP(name, kind, key_type, value_type, size, BPF_F_NO_PREALLOC)

typedef __u8 ip_address[16];

#define HALF(address, i) (((__u64 *)(address))[i])
#define WORD(address, i) (((__u32 *)(address))[i])

// either is ?: for pointers. The compiler would add one of two offsets to a common base, which takes CAP_PERFMON.
INLINE const void *either(bool first, const void *a, const void *b)
{
	asm volatile("" : "+r"(a), "+r"(b));
	return first ? a : b;
}

INLINE void copy_address(__u8 *to, const __u8 *from)
{
	HALF(to, 0) = HALF(from, 0);
	HALF(to, 1) = HALF(from, 1);
}

INLINE bool same_address(const __u8 *a, const __u8 *b)
{
	return HALF(a, 0) == HALF(b, 0) && HALF(a, 1) == HALF(b, 1);
}

INLINE bool is_set(const __u8 *address)
{
	return HALF(address, 0) || HALF(address, 1);
}

INLINE void map_ipv4(__u8 *to, __be32 address)
{
	HALF(to, 0) = 0;
	WORD(to, 2) = bpf_htonl(0xffff);
	WORD(to, 3) = address;
}
