package probe

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// guardFor is how long after the last packet for a probe's source such packets are still dropped.
// It outlasts TCP's repeats of a SYN-ACK. The kernel keeps the time, so the rules need no speaker.
const guardFor = 3 * time.Minute

// Guard keeps what comes back for a node's probes in the cluster. The zero value is ready to use.
type Guard struct{ egress egressGuard }

var guardFamilies = []nftables.TableFamily{nftables.TableFamilyINet, nftables.TableFamilyNetdev}

// guardLock keeps the removal of idle tables from a guard that is being added.
var guardLock sync.Mutex

// addGuard drops what is sent to a probe's source: at the end of netfilter, or in the netdev family as it leaves by devices.
func addGuard(family nftables.TableFamily, client netip.AddrPort, devices ...string) error {
	guardLock.Lock()
	defer guardLock.Unlock()
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	t := table{conn.AddTable(&nftables.Table{Name: guardTable, Family: family}), conn, layoutOf(client.Addr())}
	guard := conn.AddChain(&nftables.Chain{Table: t.Table, Name: "answers"})
	var hooks []*nftables.Chain
	for _, device := range devices {
		hooks = append(hooks, t.hook(fmt.Sprintf("egress-%x", device), nftables.ChainHookEgress, latest, device))
	}
	if family == nftables.TableFamilyINet {
		hooks = append(hooks, t.hook("postrouting", nftables.ChainHookPostrouting, latest, ""))
	}
	for _, hook := range hooks {
		conn.FlushChain(hook)
		conn.AddRule(&nftables.Rule{Table: t.Table, Chain: hook, Exprs: []expr.Any{&expr.Verdict{Kind: expr.VerdictJump, Chain: guard.Name}}})
	}

	// A set for each port, since nft cannot read back a key that has a port quoted by an ICMP error.
	clients := t.addressSet(fmt.Sprintf("clients-%d-%d", 8*t.addressSize, client.Port()))
	clients.Dynamic, clients.HasTimeout, clients.Timeout, clients.Size = true, true, guardFor, 4096
	if _, err := conn.GetSetByName(t.Table, clients.Name); err != nil {
		if err := conn.AddSet(clients, nil); err != nil {
			return err
		}
		t.addGuardRules(guard, clients, client.Port())
	}
	// Adding an element that is there would leave it its old time.
	element := []nftables.SetElement{{Key: client.Addr().AsSlice()}}
	return errors.Join(conn.SetAddElements(clients, element), conn.SetDeleteElements(clients, element), conn.SetAddElements(clients, element), conn.Flush())
}

func (t table) addGuardRules(chain *nftables.Chain, clients *nftables.Set, port uint16) {
	toPort, quotesPort := equal(t.transport+2, 2, uint32(port)), equal(2*t.transport+8, 2, uint32(port))
	patterns := []pattern{t.carries(unix.IPPROTO_TCP, toPort), t.carries(unix.IPPROTO_UDP, toPort)}
	for _, types := range t.errorTypes() {
		patterns = append(patterns, t.carries(t.icmp, types, quotesPort))
	}
	if t.layout == ipv6 {
		const redirect = 137
		// It quotes the packet at no fixed place, and is only advice.
		t.rule(chain, t.carries(t.icmp, equal(t.transport, 1, redirect)).expressions(), t.boundFor(clients), drop)
	}
	prolong := []expr.Any{load(t.destination, t.addressSize), &expr.Dynset{SetName: clients.Name, SrcRegKey: 1, Operation: unix.NFT_DYNSET_OP_UPDATE}}
	for _, p := range patterns {
		t.rule(chain, p.expressions(), t.boundFor(clients), prolong, startTracing, drop)
	}
}

// errorTypes match the ICMP messages that quote a packet at a fixed place.
func (l layout) errorTypes() []field {
	const redirect, timeExceeded, parameterProblem, parameterProblem6 = 5, 11, 12, 4
	if l == ipv6 {
		return []field{{l.transport, 1, l.unreachable, parameterProblem6}}
	}
	return []field{{l.transport, 1, l.unreachable, redirect}, {l.transport, 1, timeExceeded, parameterProblem}}
}

// RemoveIdle takes the guard's tables and program away once they guard no client, and reports whether they are gone.
func (g *Guard) RemoveIdle() (gone bool, err error) {
	// The tables' entries last as long as the program's, and an earlier speaker's show only there.
	if gone, err = removeGuard(false); !gone || err != nil {
		return false, err
	}
	return g.egress.remove(false)
}

// Cleanup removes all that probes may have left on the node.
func Cleanup() error {
	_, tablesErr := removeGuard(true)
	_, programErr := new(egressGuard).remove(true)
	return errors.Join(tablesErr, programErr, removeRedirect())
}

func removeGuard(evenInUse bool) (gone bool, err error) {
	guardLock.Lock()
	defer guardLock.Unlock()
	conn, err := nftables.New()
	if err != nil {
		return false, err
	}
	tables, err := conn.ListTables()
	if err != nil {
		return false, err
	}
	gone = true
	for _, t := range tables {
		if t.Name != guardTable || !slices.Contains(guardFamilies, t.Family) {
			continue
		}
		sets, err := conn.GetSets(t)
		if err != nil {
			return false, err
		}
		if !evenInUse && slices.ContainsFunc(sets, func(set *nftables.Set) bool {
			elements, err := conn.GetSetElements(set)
			return err != nil || len(elements) > 0
		}) {
			gone = false
		} else {
			conn.DelTable(t)
		}
	}
	return gone, conn.Flush()
}
