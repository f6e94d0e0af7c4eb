package probe

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// guardTable is the name of the guard's tables, and begins that of every other table of this package.
const guardTable = "lb-controller-trace"

// Hook priorities: ahead of every other chain, and behind every other but conntrack's last.
const (
	earliest = -500
	late     = math.MaxInt32 - 2
	latest   = math.MaxInt32 - 1
)

var (
	accept       = []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop         = []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}}
	startTracing = []expr.Any{&expr.Immediate{Register: 1, Data: []byte{1}}, &expr.Meta{Key: expr.MetaKeyNFTRACE, Register: 1, SourceRegister: true}}
)

// table writes rules for one IP family into an inet or netdev table.
type table struct {
	*nftables.Table
	conn *nftables.Conn
	layout
}

func (t table) hook(name string, hook *nftables.ChainHook, priority nftables.ChainPriority, device string) *nftables.Chain {
	return t.conn.AddChain(&nftables.Chain{
		Table: t.Table, Name: name, Type: nftables.ChainTypeFilter, Hooknum: hook, Priority: &priority, Device: device,
	})
}

func (t table) rule(chain *nftables.Chain, parts ...[]expr.Any) {
	family := []expr.Any{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, &expr.Cmp{Register: 1, Data: []byte{t.family}}}
	if t.Family == nftables.TableFamilyNetdev {
		family = []expr.Any{&expr.Meta{Key: expr.MetaKeyPROTOCOL, Register: 1}, &expr.Cmp{Register: 1, Data: binary.BigEndian.AppendUint16(nil, t.etherType)}}
	}
	t.conn.AddRule(&nftables.Rule{Table: t.Table, Chain: chain, Exprs: append(family, slices.Concat(parts...)...)})
}

func (t table) addressSet(name string) *nftables.Set {
	if t.layout == ipv4 {
		return &nftables.Set{Table: t.Table, Name: name, KeyType: nftables.TypeIPAddr}
	}
	return &nftables.Set{Table: t.Table, Name: name, KeyType: nftables.TypeIP6Addr}
}

func (t table) boundFor(set *nftables.Set) []expr.Any {
	return []expr.Any{load(t.destination, t.addressSize), &expr.Lookup{SourceRegister: 1, SetName: set.Name}}
}

func (t table) fill(name string, addresses []netip.Addr) (*nftables.Set, error) {
	set := t.addressSet(name)
	err := t.conn.AddSet(set, nil)
	// One message holds no more than 64 kB.
	for some := range slices.Chunk(addresses, 500) {
		var elements []nftables.SetElement
		for _, ip := range some {
			elements = append(elements, nftables.SetElement{Key: ip.AsSlice()})
		}
		if err == nil {
			err = t.conn.SetAddElements(set, elements)
		}
	}
	return set, err
}

// ownedTable goes with the socket that made it, so a speaker that is killed leaves none behind.
func ownedTable(conn *nftables.Conn, name string, family nftables.TableFamily, l layout) table {
	return table{conn.AddTable(&nftables.Table{Name: name, Family: family, Flags: nftables.TableFlagOwner}), conn, l}
}

func (p Probe) tableName() string { return fmt.Sprintf("%s-%08x", guardTable, p.Token) }

// The chains of a Watch whose end marks a point on the way.
const (
	chainRouting    = "routing"
	chainForwarding = "forwarding"
	chainLocal      = "local"
	chainRouted     = "routed"
)

// addWatchRules traces the packets that match, and lets the probe reach nothing but the Service's pods.
func addWatchRules(conn *nftables.Conn, p Probe, route Route, patterns []pattern, devices []string) error {
	t := ownedTable(conn, p.tableName(), nftables.TableFamilyINet, layoutOf(p.To.Addr()))
	trace := func(t table, chain *nftables.Chain) {
		for _, wanted := range patterns {
			t.rule(chain, wanted.expressions(), startTracing)
		}
	}
	trace(t, t.hook("prerouting", nftables.ChainHookPrerouting, earliest, ""))
	trace(t, t.hook("output", nftables.ChainHookOutput, earliest, ""))
	t.hook(chainRouting, nftables.ChainHookPrerouting, late, "")
	t.hook(chainForwarding, nftables.ChainHookForward, earliest, "")

	watched, err := t.fill("watched-pods", route.Watched)
	if err != nil {
		return err
	}
	unwatched, err := t.fill("unwatched-pods", route.Unwatched)
	if err != nil {
		return err
	}
	isProbe := p.itself().expressions()
	masqueraded := []expr.Any{load(t.source, t.addressSize), &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: p.From.Addr().AsSlice()}}
	t.hook(chainRouted, nftables.ChainHookPostrouting, late, "")
	out := t.hook("only-to-pods", nftables.ChainHookPostrouting, late-1, "")
	t.rule(out, isProbe, t.boundFor(watched), accept)
	t.rule(out, isProbe, t.boundFor(unwatched), masqueraded, accept)
	t.rule(out, isProbe, drop)

	t.hook(chainLocal, nftables.ChainHookInput, late, "")
	// A proxy may end the connection at a socket of its own. Any other socket is not the Service's.
	if !route.Proxied {
		in := t.hook("only-to-host-pods", nftables.ChainHookInput, late-1, "")
		t.rule(in, isProbe, t.boundFor(watched), accept)
		t.rule(in, isProbe, drop)
	}

	if len(devices) == 0 {
		return nil
	}
	// A CNI's programs may forward past the hooks above.
	t = ownedTable(conn, p.tableName(), nftables.TableFamilyNetdev, t.layout)
	for i, device := range devices {
		trace(t, t.hook(fmt.Sprint("ingress-", i), nftables.ChainHookIngress, earliest, device))
		if !route.Direct {
			out := t.hook(fmt.Sprint("egress-", i), nftables.ChainHookEgress, late, device)
			t.rule(out, isProbe, addressAt(t.destination, p.To.Addr()).expressions(), startTracing, drop)
		}
	}
	return nil
}
