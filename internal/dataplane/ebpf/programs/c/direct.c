#include "state.h"

SEC("tc")
int lbc_in(struct __sk_buff *skb)
{
	return TC_ACT_UNSPEC;
}

SEC("tc")
int lbc_out(struct __sk_buff *skb)
{
	return TC_ACT_UNSPEC;
}

char licence[] SEC("license") = "Dual BSD/GPL";
