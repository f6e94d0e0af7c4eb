package ruleset

import (
	"errors"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// hookFor is a filter hook that is there only while a set has elements, since each hook costs every packet of the node.
func (p *program) hookFor(s set, name string, hook *nftables.ChainHook, priority nftables.ChainPriority) *chain {
	c := p.hook(name, nftables.ChainTypeFilter, hook, priority)
	c.optional, p.hooksBySet[s] = true, c
	return c
}

func (c *chain) idle() bool { return c.optional && c.users == 0 }

// count notes that an element comes or goes. It returns the hook that depends on it, if any.
func (k *Kernel) count(e Element, by int) *chain {
	p := k.programs[e.family]
	if p == nil || p.hooksBySet[e.set] == nil {
		return nil
	}
	c := p.hooksBySet[e.set]
	c.users += by
	return c
}

// followHooks returns what must be in a change's transaction for the hooks to match its elements.
func (k *Kernel) followHooks(change Change) (b batch, err error) {
	for _, e := range change.Add {
		if c := k.count(e, +1); c != nil && c.users == 1 {
			k.nft.AddChain(c.Chain)
			if err := errors.Join(k.nft.Flush(), b.addRules(e.family, c)); err != nil {
				return nil, err
			}
		}
	}
	for _, e := range change.Remove {
		if c := k.count(e, -1); c != nil && c.idle() && c.lingers {
			b.add(unix.NFT_MSG_DELRULE, 0, appendName(request(e.family.table().Family, TableName), unix.NFTA_RULE_CHAIN, c.Name))
		} else if c != nil && c.idle() {
			b.add(unix.NFT_MSG_DELCHAIN, 0, appendName(request(e.family.table().Family, TableName), unix.NFTA_CHAIN_NAME, c.Name))
		}
	}
	return b, nil
}
