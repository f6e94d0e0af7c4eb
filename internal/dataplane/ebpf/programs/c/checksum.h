// Arithmetic for the Internet checksum, and for SCTP's CRC32c.
#pragma once

#include "base.h"

INLINE __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return sum + (sum >> 16);
}

// difference is what a sum gains when one word takes the place of another.
INLINE __u64 difference(__u32 from, __u32 to)
{
	return (__u64)(__u32)~from + to;
}

// amend gives the checksum of data whose sum has gained so much (RFC 1624).
INLINE __u16 amend(__u16 checksum, __u64 gain)
{
	return ~fold((__u16)~checksum + gain);
}

#define sum_of(data, size) ((__u32)bpf_csum_diff(NULL, 0, (__be32 *)(data), size, 0))

// Polynomials are reflected, as in the CRC itself: the highest bit is x^0.
#define CRC32C_POLYNOMIAL 0x82f63b78
#define CRC32C_ONE 0x80000000

// These two are global, so that the verifier walks each once.
__attribute__((noinline)) int crc32c_multiply(__u32 a, __u32 b)
{
	__u32 product = 0;

#pragma unroll
	for (int i = 0; i < 32; i++, b <<= 1) {
		__u32 take = b >> 31, carry = a & 1;

		// Else the compiler makes branches of the products, and keeps every term on the stack.
		asm volatile("" : "+r"(take), "+r"(carry), "+r"(product), "+r"(b));
		product ^= a * take;
		a = a >> 1 ^ CRC32C_POLYNOMIAL * carry;
	}
	return product;
}

// crc32c_change gives the bits of a CRC that flip along with some of the first four bytes of the data.
// A CRC is linear, so that is those bits times x^(8 * length), and the rest of the data need not be read.
__attribute__((noinline)) int crc32c_change(__u32 flipped, __u32 length)
{
	__u32 power = CRC32C_ONE >> 8;

#pragma unroll
	for (int i = 0; i < 16; i++, length >>= 1) {
		__u32 take = -(length & 1);

		asm volatile("" : "+r"(take));
		flipped = crc32c_multiply(flipped, (power & take) | (CRC32C_ONE & ~take));
		power = crc32c_multiply(power, power);
	}
	return flipped;
}
