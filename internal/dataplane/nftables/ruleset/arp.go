package ruleset

import (
	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// From linux/netfilter_arp.h and linux/if_arp.h.
const (
	arpInput   nftables.ChainHook = 0
	arpOutput  nftables.ChainHook = 1
	arpRequest                    = 1
)

// arpRules do for virtual addresses what kube-proxy's strictARP does for all, with no sysctl. The
// speaker's own packet sockets pass by these hooks.
func (p *program) arpRules() {
	header := func(offset, size uint32) field {
		return payload(expr.PayloadBaseNetworkHeader, offset, size, checksum{})
	}
	isRequest, sender, target := header(6, 2).is(0, arpRequest), header(14, 4), header(24, 4)

	p.hook("input", nftables.ChainTypeFilter, new(arpInput), 0).
		rule(leaveIfRestored).
		rule(isRequest, virtual.has(target), drop)
	// The kernel asks for a next hop in the name of the packet that waits, and whoever hears that
	// learns this node as the address's home. A probe (RFC 5227) gets the same answer and teaches nothing.
	p.hook("output", nftables.ChainTypeFilter, new(arpOutput), 0).
		rule(leaveIfRestored).
		rule(isRequest, virtual.has(sender), sender.becomes(constant(0, 0, 0, 0)))
}
