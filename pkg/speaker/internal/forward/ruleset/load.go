package ruleset

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/pkg/speaker/internal/forward/nlsock"
)

// replaceRules swaps all rules at once, and deletes the chains and sets that another version left.
// It writes the transaction itself, because the library cannot encode a rewrite of an IPv6 address.
func (k *Kernel) replaceRules(p *program) error {
	chains, chainsErr := k.names(p.family, unix.NFT_MSG_GETCHAIN, unix.NFTA_CHAIN_NAME)
	sets, setsErr := k.names(p.family, unix.NFT_MSG_GETSET, unix.NFTA_SET_NAME)
	if err := errors.Join(chainsErr, setsErr); err != nil {
		return err
	}
	boundary := binary.BigEndian.AppendUint16([]byte{0, 0}, unix.NFNL_SUBSYS_NFTABLES)
	var batch []netlink.Message
	add := func(kind uint16, flags netlink.HeaderFlags, data []byte) {
		batch = append(batch, netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(kind), Flags: netlink.Request | flags}, Data: data})
	}
	inTable := func() []byte { return request(p.table().Family, TableName) }

	add(unix.NFNL_MSG_BATCH_BEGIN, 0, boundary)
	add(message(unix.NFT_MSG_DELRULE), 0, inTable())
	for _, name := range sets {
		anonymous := strings.HasPrefix(name, "__") // It goes with its rule.
		if !anonymous && !slices.ContainsFunc(layouts[:], func(l layout) bool { return l.name == name }) {
			add(message(unix.NFT_MSG_DELSET), 0, appendName(inTable(), unix.NFTA_SET_NAME, name))
		}
	}
	for _, name := range chains {
		if !slices.ContainsFunc(p.chains, func(c *chain) bool { return c.Name == name }) {
			add(message(unix.NFT_MSG_DELCHAIN), 0, appendName(inTable(), unix.NFTA_CHAIN_NAME, name))
		}
	}
	for _, c := range p.chains {
		for _, rule := range c.rules {
			expressions, err := encodeRule(p.family, rule)
			if err != nil {
				return err
			}
			data := appendName(inTable(), unix.NFTA_RULE_CHAIN, c.Name)
			data = nlsock.Append(data, unix.NFTA_RULE_EXPRESSIONS|unix.NLA_F_NESTED, expressions)
			add(message(unix.NFT_MSG_NEWRULE), netlink.Create|netlink.Append, data)
		}
	}
	batch[len(batch)-1].Header.Flags |= netlink.Acknowledge
	add(unix.NFNL_MSG_BATCH_END, 0, boundary)
	return k.raw.Do(batch)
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
