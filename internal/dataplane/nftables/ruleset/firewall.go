package ruleset

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// Firewall is another table's chain that drops forwarded packets unless a rule accepts them.
type Firewall struct {
	// Name is as nft spells it: "inet filter forward".
	Name string
	// Closed is true if no rule of it can accept a new flow.
	Closed bool
	family nftables.TableFamily
}

// Sees reports whether the chain gets packets of an address's family.
func (f Firewall) Sees(addr netip.Addr) bool {
	return f.family == nftables.TableFamilyINet || f.family == familyOf(addr).table().Family
}

// Firewalls lists those that nftables knows of. iptables-legacy is out of its sight.
func (k *Kernel) Firewalls() ([]Firewall, error) {
	var chains [][]byte
	err := k.raw.Dump(message(unix.NFT_MSG_GETCHAIN), make([]byte, headerSize), func(reply []byte) {
		if dropsForwardedByDefault(reply) {
			chains = append(chains, slices.Clone(reply))
		}
	})
	var firewalls []Firewall
	for _, c := range chains {
		family, table, name := nftables.TableFamily(c[0]), nameIn(c, tableAttribute), nameIn(c, unix.NFTA_CHAIN_NAME)
		firewall := Firewall{Name: familyNames[family] + " " + table + " " + name, Closed: true, family: family}
		query := appendName(request(family, table), unix.NFTA_RULE_CHAIN, name)
		err = errors.Join(err, k.raw.Dump(message(unix.NFT_MSG_GETRULE), query, func(rule []byte) {
			firewall.Closed = firewall.Closed && !mayAcceptNewFlows(rule)
		}))
		firewalls = append(firewalls, firewall)
	}
	if err != nil {
		return nil, fmt.Errorf("reading other nftables chains: %w", err)
	}
	return firewalls, nil
}

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet",
}

func dropsForwardedByDefault(chain []byte) bool {
	const verdictDrop = 0
	hook := nlsock.Attribute(nlsock.Attribute(chain[headerSize:], unix.NFTA_CHAIN_HOOK), unix.NFTA_HOOK_HOOKNUM)
	return familyNames[nftables.TableFamily(chain[0])] != "" && isNumber(hook, unix.NF_INET_FORWARD) &&
		isNumber(nlsock.Attribute(chain[headerSize:], unix.NFTA_CHAIN_POLICY), verdictDrop)
}

// mayAcceptNewFlows is false only for a rule that is plainly about other states: "ct state established,related accept".
func mayAcceptNewFlows(rule []byte) bool {
	const stateNew = 8
	var afterState bool
	for _, expression := range nlsock.Attributes(nlsock.Attribute(rule[headerSize:], unix.NFTA_RULE_EXPRESSIONS)) {
		name, data := unix.ByteSliceToString(nlsock.Attribute(expression, unix.NFTA_EXPR_NAME)), nlsock.Attribute(expression, unix.NFTA_EXPR_DATA)
		if afterState && name == "bitwise" {
			mask := nlsock.Attribute(nlsock.Attribute(data, unix.NFTA_BITWISE_MASK), unix.NFTA_DATA_VALUE)
			return len(mask) != 4 || binary.NativeEndian.Uint32(mask)&stateNew != 0
		}
		afterState = name == "ct" && isNumber(nlsock.Attribute(data, unix.NFTA_CT_KEY), unix.NFT_CT_STATE)
	}
	return true
}

func isNumber(attribute []byte, value uint32) bool {
	return len(attribute) == 4 && binary.BigEndian.Uint32(attribute) == value
}
