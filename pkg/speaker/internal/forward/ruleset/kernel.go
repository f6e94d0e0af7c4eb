// Package ruleset is the nftables tables named lb-controller: rules that never change, and the
// Elements that tell them about Services. docs/forwarding.md follows a packet through them.
package ruleset

import (
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/google/nftables"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/pkg/speaker/internal/forward/nlsock"
)

// TableName is the name of our table in the ip and the ip6 family.
const TableName = "lb-controller"

// loadChunk bounds the memory that loading an empty table takes.
const loadChunk = 16384

// Kernel changes the tables of one network namespace. It belongs to one goroutine.
type Kernel struct {
	nft      *nftables.Conn
	raw      *nlsock.Conn
	families []family
}

// Open connects to the calling thread's network namespace. It changes nothing.
func Open() (*Kernel, error) {
	// A lasting socket, because closing one waits for the kernel to free what was deleted.
	nft, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, fmt.Errorf("opening nftables: %w", err)
	}
	raw, err := nlsock.Dial(unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening nftables: %w", err), nft.CloseLasting())
	}
	k := &Kernel{nft: nft, raw: raw, families: []family{ipv4, ipv6}}
	if fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		unix.Close(fd)
	} else if errors.Is(err, unix.EAFNOSUPPORT) {
		k.families = []family{ipv4}
	}
	return k, nil
}

// Close releases the sockets and leaves the tables.
func (k *Kernel) Close() {
	_ = k.nft.CloseLasting() // Nothing is buffered.
	k.raw.Close()
}

// Change is one transaction.
type Change struct {
	Remove, Add []Element
	// Inside, unless nil, replaces the ranges of addresses that are inside the cluster.
	Inside *netipx.IPSet
}

// Apply makes a change. After an error it may or may not have been made: call Sync.
func (k *Kernel) Apply(change Change) error {
	// An interval set's new elements show a moment later than the rest of their transaction, so the
	// spans go ahead of what points to them.
	var first, rest []Element
	for _, e := range change.Add {
		if e.Shared() {
			first = append(first, e)
		} else {
			rest = append(rest, e)
		}
	}
	k.eachSet(first, true, k.nft.SetAddElements)
	err := k.nft.Flush()
	if change.Add = rest; err == nil {
		k.queue(change)
		err = k.nft.Flush()
	}
	if err != nil {
		return fmt.Errorf("changing nftables elements: %w", err)
	}
	return nil
}

// Sync makes the tables hold the rules, these elements and no others, whatever they held before.
// It keeps the clients' memory, and packets see no moment without rules. It returns the elements
// that it found and removed, also with an error.
func (k *Kernel) Sync(want iter.Seq[Element], inside *netipx.IPSet) (removed []Element, err error) {
	var programs []*program
	present := map[Element]bool{}
	for _, f := range k.families {
		p := newProgram(f)
		programs = append(programs, p)
		if err := k.declare(p); err != nil {
			return nil, fmt.Errorf("creating the nftables table (Linux 5.13 or later, and NET_ADMIN, are needed): %w", err)
		}
		if err := k.read(f, func(e Element) { present[e] = false }); err != nil {
			return nil, fmt.Errorf("reading the nftables table: %w", err)
		}
	}
	change := Change{Inside: inside}
	for e := range want {
		if _, ok := present[e]; ok {
			present[e] = true
			continue
		}
		change.Add = append(change.Add, e)
		if len(present) == 0 && len(change.Add) == loadChunk {
			if err := k.Apply(Change{Add: change.Add}); err != nil {
				return nil, err
			}
			change.Add = change.Add[:0]
		}
	}
	for e, wanted := range present {
		if !wanted {
			change.Remove = append(change.Remove, e)
		}
	}
	if err := k.Apply(change); err != nil {
		return change.Remove, err
	}
	for _, p := range programs {
		if err := k.replaceRules(p); err != nil {
			return change.Remove, fmt.Errorf("loading the nftables rules: %w", err)
		}
	}
	return change.Remove, nil
}

// Remove deletes the tables, and returns the elements that they held.
func (k *Kernel) Remove() (removed []Element, err error) {
	for _, f := range k.families {
		if err := k.read(f, func(e Element) { removed = append(removed, e) }); err != nil {
			return nil, fmt.Errorf("reading the nftables table (NET_ADMIN is needed): %w", err)
		}
	}
	for _, f := range k.families {
		k.nft.DelTable(k.nft.AddTable(f.table())) // Adding first makes it no error if there is none.
	}
	if err := k.nft.Flush(); err != nil {
		return nil, fmt.Errorf("deleting the nftables tables: %w", err)
	}
	return removed, nil
}

// declare creates what is missing of the table, its sets and its chains. If something of the same
// name but another shape is in the way, it starts the table afresh.
func (k *Kernel) declare(p *program) (err error) {
	for _, afresh := range []bool{false, true} {
		if afresh {
			k.nft.DelTable(k.nft.AddTable(p.table()))
		}
		k.nft.AddTable(p.table())
		for s := range setCount {
			_ = k.nft.AddSet(p.set(s), nil) // Flush returns the error.
		}
		for _, name := range counters {
			k.nft.AddObj(&nftables.CounterObj{Table: p.table(), Name: name})
		}
		for _, c := range p.chains {
			k.nft.AddChain(c.Chain)
		}
		if err = k.nft.Flush(); !errors.Is(err, unix.EEXIST) && !errors.Is(err, unix.EOPNOTSUPP) {
			break
		}
	}
	return err
}

// queue adds a change to the next transaction. Errors are kept for Flush to return.
func (k *Kernel) queue(change Change) {
	k.eachSet(change.Remove, false, k.nft.SetDeleteElements)
	k.eachSet(change.Add, true, k.nft.SetAddElements)
	// Only what is taken away, a new restriction or a new target port can overturn a verdict.
	overturns := func(e Element) bool { return e.set == restricted || e.set == targets }
	if len(change.Remove) > 0 || change.Inside != nil || slices.ContainsFunc(change.Add, overturns) {
		for _, f := range k.families {
			for _, s := range []set{recentIn, recentShifted, recentOut} {
				k.nft.FlushSet(f.set(s))
			}
		}
	}
	if change.Inside == nil {
		return
	}
	var bounds [2][]nftables.SetElement
	for _, r := range change.Inside.Ranges() {
		f := familyOf(r.From())
		bounds[f] = append(bounds[f], nftables.SetElement{Key: r.From().AsSlice()})
		if end := r.To().Next(); end.IsValid() {
			bounds[f] = append(bounds[f], nftables.SetElement{Key: end.AsSlice(), IntervalEnd: true})
		}
	}
	for _, f := range k.families {
		k.nft.FlushSet(f.set(inside))
		// Whole pairs, because the kernel checks an interval's two ends within one message.
		for pairs := range slices.Chunk(bounds[f], 512) {
			_ = k.nft.SetAddElements(f.set(inside), pairs)
		}
	}
}

func (k *Kernel) eachSet(elements []Element, withValues bool, send func(*nftables.Set, []nftables.SetElement) error) {
	var bySet [2][setCount][]Element
	for _, e := range elements {
		bySet[e.family][e.set] = append(bySet[e.family][e.set], e)
	}
	var encoded []nftables.SetElement
	for _, f := range k.families {
		for s := range setCount {
			for chunk := range slices.Chunk(bySet[f][s], 512) {
				encoded = encoded[:0]
				for _, e := range chunk {
					encoded = append(encoded, e.encode(withValues))
				}
				_ = send(f.set(s), encoded)
			}
		}
	}
}
