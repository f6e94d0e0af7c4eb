package ruleset

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// replaceRules swaps all rules, and deletes the chains, sets and named counters that another version left, and idle hooks.
func (k *Kernel) replaceRules(b *batch, p *program) error {
	chains, chainsErr := k.names(p.family, unix.NFT_MSG_GETCHAIN, unix.NFTA_CHAIN_NAME)
	sets, setsErr := k.names(p.family, unix.NFT_MSG_GETSET, unix.NFTA_SET_NAME)
	counters, countersErr := k.names(p.family, unix.NFT_MSG_GETOBJ, unix.NFTA_OBJ_NAME)
	if err := errors.Join(chainsErr, setsErr, countersErr); err != nil {
		return err
	}
	inTable := func() []byte { return request(p.table().Family, TableName) }

	b.add(unix.NFT_MSG_DELRULE, 0, inTable())
	for _, name := range counters {
		kind := binary.BigEndian.AppendUint32(nil, uint32(nftables.ObjTypeCounter))
		b.add(unix.NFT_MSG_DELOBJ, 0, nlsock.Append(appendName(inTable(), unix.NFTA_OBJ_NAME, name), unix.NFTA_OBJ_TYPE, kind))
	}
	for _, name := range sets {
		anonymous := strings.HasPrefix(name, "__") // It goes with its rule.
		if !anonymous && !slices.ContainsFunc(layouts, func(l layout) bool { return l.name == name }) {
			b.add(unix.NFT_MSG_DELSET, 0, appendName(inTable(), unix.NFTA_SET_NAME, name))
		}
	}
	for _, name := range chains {
		if !slices.ContainsFunc(p.chains, func(c *chain) bool { return c.Name == name && !c.idle() }) {
			b.add(unix.NFT_MSG_DELCHAIN, 0, appendName(inTable(), unix.NFTA_CHAIN_NAME, name))
		}
	}
	for _, c := range p.chains {
		if c.idle() {
			continue
		}
		if err := b.addRules(p.family, c); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) addRules(f family, c *chain) error {
	for _, rule := range c.rules {
		expressions, err := encodeRule(f, rule)
		if err != nil {
			return err
		}
		data := appendName(request(f.table().Family, TableName), unix.NFTA_RULE_CHAIN, c.Name)
		data = nlsock.Append(data, unix.NFTA_RULE_EXPRESSIONS|unix.NLA_F_NESTED, expressions)
		b.add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append, data)
	}
	return nil
}

func encodeRule(f family, rule clause) (out []byte, err error) {
	for _, e := range rule {
		encoded, err := expr.Marshal(byte(f.table().Family), e)
		if err != nil {
			return nil, err
		}
		// The library leaves the checksum flags out unless there is a header checksum too.
		if write, ok := e.(*expr.Payload); ok && write.CsumFlags != 0 && write.CsumType == expr.CsumTypeNone {
			data := slices.Clone(nlsock.Attribute(encoded, unix.NFTA_EXPR_DATA))
			data = nlsock.Append(data, unix.NFTA_PAYLOAD_CSUM_FLAGS, binary.BigEndian.AppendUint32(nil, write.CsumFlags))
			encoded = nlsock.Append(appendName(nil, unix.NFTA_EXPR_NAME, "payload"), unix.NFTA_EXPR_DATA|unix.NLA_F_NESTED, data)
		}
		out = nlsock.Append(out, unix.NFTA_LIST_ELEM|unix.NLA_F_NESTED, encoded)
	}
	return out, nil
}
