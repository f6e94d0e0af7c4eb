// The part of the kernel's interface that the programs use, for a little-endian host.
// The system's headers would end up in the object's type information, and make it differ between machines.
#pragma once

typedef unsigned char __u8;
typedef unsigned short __u16, __be16;
typedef unsigned int __u32, __be32;
typedef unsigned long long __u64;
typedef long long __s64;

#define NULL ((void *)0)
#define offsetof __builtin_offsetof
#define bpf_htons __builtin_bswap16
#define bpf_ntohs __builtin_bswap16
#define bpf_htonl __builtin_bswap32
#define bpf_ntohl __builtin_bswap32
#define bpf_cpu_to_be64 __builtin_bswap64

// The loader reads a map's numbers and types from these.
#define SEC(name) __attribute__((section(name), used))
#define __uint(name, value) int (*name)[value]
#define __type(name, type) typeof(type) *name

enum { BPF_MAP_TYPE_HASH = 1, BPF_MAP_TYPE_ARRAY = 2, BPF_MAP_TYPE_PERCPU_ARRAY = 6, BPF_MAP_TYPE_LRU_HASH = 9 };
enum { BPF_MAP_TYPE_LPM_TRIE = 11, BPF_MAP_TYPE_RINGBUF = 27, BPF_F_NO_PREALLOC = 1 };
enum { BPF_ANY, BPF_NOEXIST };
enum { TC_ACT_UNSPEC = -1, TC_ACT_SHOT = 2, TC_ACT_STOLEN = 4 };
enum { BPF_F_RECOMPUTE_CSUM = 1, BPF_F_PSEUDO_HDR = 16, BPF_F_MARK_MANGLED_0 = 32, BPF_F_INGRESS = 1 };
enum { BPF_ADJ_ROOM_NET, BPF_ADJ_ROOM_MAC };
enum { BPF_F_ADJ_ROOM_FIXED_GSO = 1, BPF_F_ADJ_ROOM_ENCAP_L3_IPV4 = 2, BPF_F_ADJ_ROOM_ENCAP_L3_IPV6 = 4, BPF_F_ADJ_ROOM_ENCAP_L4_UDP = 16 };
enum { BPF_FIB_LKUP_RET_SUCCESS = 0, BPF_FIB_LKUP_RET_NO_NEIGH = 7 };

enum { AF_INET = 2, AF_INET6 = 10, PACKET_HOST = 0 };
enum { ETH_ALEN = 6, ETH_HLEN = 14, ETH_P_IP = 0x0800, ETH_P_IPV6 = 0x86dd };
enum { IPPROTO_ICMP = 1, IPPROTO_TCP = 6, IPPROTO_UDP = 17, IPPROTO_ICMPV6 = 58, IPPROTO_SCTP = 132 };
enum { IPPROTO_HOPOPTS = 0, IPPROTO_ROUTING = 43, IPPROTO_FRAGMENT = 44, IPPROTO_DSTOPTS = 60 };

struct __sk_buff {
	__u32 len, pkt_type, mark, queue_mapping, protocol;
	__u32 vlan_present, vlan_tci, vlan_proto;
	__u32 priority, ingress_ifindex, ifindex, tc_index;
	__u32 cb[5];
	__u32 hash, tc_classid, data, data_end;
	__u32 unused[23];
	__u32 gso_size;
} __attribute__((aligned(8)));

struct bpf_fib_lookup {
	__u8 family, l4_protocol;
	__be16 sport, dport;
	__u16 tot_len;
	__u32 ifindex, flowinfo;
	union {
		__be32 ipv4_src;
		__u32 ipv6_src[4];
	};
	union {
		__be32 ipv4_dst;
		__u32 ipv6_dst[4];
	};
	__u8 unused[16];
};

struct bpf_redir_neigh {
	__u32 nh_family;
	union {
		__be32 ipv4_nh;
		__u32 ipv6_nh[4];
	};
};

struct iphdr {
	__u8 ihl : 4, version : 4, tos;
	__be16 tot_len, id, frag_off;
	__u8 ttl, protocol;
	__u16 check;
	__be32 saddr, daddr;
};

struct ipv6hdr {
	__u8 priority : 4, version : 4, flow_label[3];
	__be16 payload_len;
	__u8 nexthdr, hop_limit;
	__be32 saddr[4], daddr[4];
};

struct udphdr {
	__be16 source, dest, len, check;
};

// A helper is called by its number. bpf-helpers(7) describes each.
#define HELPER(number, result, name, ...) static result (*const name)(__VA_ARGS__) = (void *)number

HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, __u64 flags);
HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
HELPER(7, __u32, bpf_get_prandom_u32, void);
HELPER(9, long, bpf_skb_store_bytes, struct __sk_buff *, __u32 offset, const void *from, __u32 size, __u64 flags);
HELPER(10, long, bpf_l3_csum_replace, struct __sk_buff *, __u32 offset, __u64 from, __u64 to, __u64 size);
HELPER(11, long, bpf_l4_csum_replace, struct __sk_buff *, __u32 offset, __u64 from, __u64 to, __u64 flags);
HELPER(13, long, bpf_clone_redirect, struct __sk_buff *, __u32 link, __u64 flags);
HELPER(23, long, bpf_redirect, __u32 link, __u64 flags);
HELPER(26, long, bpf_skb_load_bytes, const void *skb, __u32 offset, void *to, __u32 size);
HELPER(28, __s64, bpf_csum_diff, __be32 *from, __u32 from_size, __be32 *to, __u32 to_size, __u32 seed);
HELPER(38, long, bpf_skb_change_tail, struct __sk_buff *, __u32 length, __u64 flags);
HELPER(50, long, bpf_skb_adjust_room, struct __sk_buff *, int bytes, __u32 mode, __u64 flags);
HELPER(69, long, bpf_fib_lookup, void *skb, struct bpf_fib_lookup *, int size, __u32 flags);
HELPER(118, __u64, bpf_jiffies64, void);
HELPER(130, long, bpf_ringbuf_output, void *ring, void *data, __u64 size, __u64 flags);
HELPER(152, long, bpf_redirect_neigh, __u32 link, struct bpf_redir_neigh *, int size, __u64 flags);
HELPER(160, __u64, bpf_ktime_get_coarse_ns, void);
