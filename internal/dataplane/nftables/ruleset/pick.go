package ruleset

import (
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// admit adds the rules that find a packet's pod set, and drop a client that it does not allow.
// The list of sources takes the set's place for a moment, so the set is then found again.
func (p *program) admit(c *chain) {
	findPodSet := func(c *chain) {
		c.rule(p.find("find-listener", listeners, p.destination))
		c.rule(p.useInsidePodSet("inside-group", p.destination.addr, p.source.addr))
	}
	findPodSet(c)
	c.rule(currentPodSet.becomes(restricted.at(p.destination.addr, currentPodSet)), jump(p.chain("nat-restricted", func(c *chain) {
		c.rule(jump(p.chain("check-source", func(c *chain) {
			for low, high := range p.source.addr.blocks {
				c.rule(sources.has(currentPodSet, low, high), back)
			}
			c.rule(countPodSet(Denied))
			c.rule(drop)
		})))
		findPodSet(c)
	})))
}

// remember notes, or refreshes, that client has pod. It does nothing when the memory is full.
func (p *program) remember(name string, client, pod field) *chain {
	return p.chain(name, func(c *chain) {
		for _, affinity := range affinities {
			c.rule(currentPodSet.masked(native(uint32(affinityMask))...).is(native(uint32(Affinity(affinity)))...),
				clients.change(unix.NFT_DYNSET_OP_UPDATE, affinity, pod, currentPodSet, client), back)
		}
	})
}

// pickByClient writes the client's pod into the packet's destination, and remembers it: the one remembered
// while that is a member, else the one that the hash gives.
func (p *program) pickByClient() *chain {
	client, pod := p.source.addr, p.destination.addr
	remembered := pod.becomes(clients.at(currentPodSet, client))
	then := goTo(p.chain("remember-client", func(c *chain) {
		c.rule(isProbePort(p.source.port), back)
		c.rule(goTo(p.remember("remember-source", client, pod)))
	}))
	return p.chain("pick-by-client", func(c *chain) {
		c.rule(remembered, members.has(currentPodSet, pod), then)
		c.rule(remembered, clients.change(dynsetDelete, 0, pod, currentPodSet, client))
		c.rule(p.pickFromBucket(hashOf(client)), then)
		c.rule(pod.becomes(defaults.at(currentPodSet)), then)
	})
}

// pickFromBucket writes a bucket's pod into the packet's destination. The number goes there first,
// because nft takes no plain number in a key. If the bucket is not listed, the default must follow.
func (p *program) pickFromBucket(number field) clause {
	pod := p.destination.addr
	note := pod.becomes(number)
	if p.family == ipv6 {
		firstBytes := payload(expr.PayloadBaseNetworkHeader, 24, 4, checksum{flags: fixesTransportSums})
		note = append(pod.becomes(constant(make([]byte, 16)...)), firstBytes.becomes(number)...)
	}
	return append(note, pod.becomes(buckets.at(currentPodSet, pod))...)
}
