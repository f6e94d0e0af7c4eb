// Package ruleset is the nftables tables named lb-controller: rules that are the same for all Services, and the
// Elements that tell them about Services. docs/forwarding.md follows a packet through them.
package ruleset

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/google/nftables"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/nlsock"
)

// TableName is the name of our table in the ip, ip6 and arp families.
const TableName = "lb-controller"

// loadChunk bounds the memory that loading an empty table takes.
const loadChunk = 16384

// Kernel changes the tables of one network namespace. It belongs to one goroutine.
type Kernel struct {
	nft                            *nftables.Conn
	raw, events, counters, streams *nlsock.Conn
	families                       []family
	// programs are those of the last Sync.
	programs [familyCount]*program
	// unheard is set when Watch may have missed another program's change.
	unheard bool
}

// Open connects to the calling thread's network namespace. It changes nothing.
func Open() (*Kernel, error) {
	// A lasting socket, because closing one waits for the kernel to free what was deleted.
	nft, err := nftables.New(nftables.AsLasting())
	raw, rawErr := nlsock.Dial(unix.NETLINK_NETFILTER)
	events, eventsErr := nlsock.Dial(unix.NETLINK_NETFILTER)
	counters, countersErr := nlsock.Dial(unix.NETLINK_NETFILTER)
	streams, streamsErr := nlsock.Dial(unix.NETLINK_NETFILTER)
	k := &Kernel{nft: nft, raw: raw, events: events, counters: counters, streams: streams, families: []family{ipv4, ipv6, arp}}
	if err = cmp.Or(err, rawErr, eventsErr, countersErr, streamsErr); err == nil {
		err = k.listen()
	}
	if err != nil {
		k.Close()
		return nil, fmt.Errorf("opening nftables: %w", err)
	}
	if fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		unix.Close(fd)
	} else if errors.Is(err, unix.EAFNOSUPPORT) {
		k.families = []family{ipv4, arp}
	}
	return k, nil
}

// Close releases the sockets and leaves the tables. The Kernel may be nil.
func (k *Kernel) Close() {
	if k == nil {
		return
	}
	if k.nft != nil {
		_ = k.nft.CloseLasting() // Nothing is buffered.
	}
	k.raw.Close()
	k.events.Close()
	k.counters.Close()
	k.streams.Close()
}

// Change is one transaction.
type Change struct {
	Remove, Add []Element
	// Inside, unless nil, replaces the ranges of addresses that are inside the cluster.
	Inside *netipx.IPSet
}

// Apply makes a change. After an error it may or may not have been made: call Sync.
func (k *Kernel) Apply(change Change) error {
	rules, err := k.followHooks(change)
	if err == nil {
		err = k.apply(change, rules)
	}
	if err != nil {
		return fmt.Errorf("changing nftables elements: %w", err)
	}
	return nil
}

// apply makes a change, in one transaction with rules.
func (k *Kernel) apply(change Change, rules batch) error {
	// An interval set's new elements show a moment later than the rest of their transaction, so the
	// spans go ahead of what points to them.
	var first []Element
	rest := make([]Element, 0, len(change.Add))
	for _, e := range change.Add {
		if e.Shared() {
			first = append(first, e)
		} else {
			rest = append(rest, e)
		}
	}
	var ahead, b batch
	ahead.elements(unix.NFT_MSG_NEWSETELEM, k.families, first)
	if err := k.commit(ahead); err != nil {
		return err
	}
	b.elements(unix.NFT_MSG_DELSETELEM, k.families, change.Remove)
	b.elements(unix.NFT_MSG_NEWSETELEM, k.families, rest)
	for _, f := range k.families {
		if f != arp && change.Inside != nil {
			b.replaceInside(f, change.Inside.Ranges())
		}
	}
	if b = append(b, rules...); len(rest)+len(change.Remove) >= manyElements {
		return k.commitUnwatched(b)
	}
	return k.commit(b)
}

// Sync makes the tables hold the rules, these elements and no others, whatever they held before.
// It keeps the clients' memory, and packets see no moment without rules. It returns the elements
// that it found and removed, also with an error.
func (k *Kernel) Sync(want iter.Seq[Element], inside *netipx.IPSet) (removed []Element, err error) {
	present := map[Element]bool{}
	for _, f := range slices.Clone(k.families) {
		p := newProgram(f)
		found, err := k.prepare(p)
		if f == arp && isUnsupported(err) {
			k.families = slices.DeleteFunc(k.families, func(f family) bool { return f == arp })
			continue
		}
		if k.programs[f] = p; err != nil {
			return nil, fmt.Errorf("creating the nftables table (Linux 5.14 or later, and NET_ADMIN, are needed): %w", err)
		}
		for _, e := range found {
			present[e] = false
		}
	}
	change := Change{Inside: inside}
	keep := func(e Element) {
		k.count(e, +1)
		if _, ok := present[e]; ok {
			present[e] = true
		} else {
			change.Add = append(change.Add, e)
		}
	}
	for _, f := range k.families {
		keep(f.original())
	}
	for e := range want {
		if keep(e); len(present) == 0 && len(change.Add) >= loadChunk {
			if err := k.apply(Change{Add: change.Add}, nil); err != nil {
				return nil, fmt.Errorf("loading nftables elements: %w", err)
			}
			change.Add = change.Add[:0]
		}
	}
	for e, wanted := range present {
		if !wanted {
			change.Remove = append(change.Remove, e)
		}
	}
	var rules batch
	for _, f := range k.families {
		if err := k.replaceRules(&rules, k.programs[f]); err != nil {
			return nil, fmt.Errorf("reading the nftables table: %w", err)
		}
	}
	// Together, because another version's rules need the elements that ours do not.
	if err := k.apply(change, rules); err != nil {
		return change.Remove, fmt.Errorf("loading the nftables rules: %w", err)
	}
	return change.Remove, nil
}

// FiltersARP is false once Sync has found that the kernel lacks nftables for ARP.
func (k *Kernel) FiltersARP() bool { return slices.Contains(k.families, arp) }

func isUnsupported(err error) bool {
	return errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EAFNOSUPPORT)
}

// Remove deletes the tables, and returns the elements that they held.
func (k *Kernel) Remove() (removed []Element, err error) {
	for _, f := range k.families {
		if err := k.read(f, func(e Element) { removed = append(removed, e) }); err != nil {
			return removed, fmt.Errorf("reading the nftables table (NET_ADMIN is needed): %w", err)
		}
		k.nft.DelTable(f.table())
		if err := k.nft.Flush(); err != nil && !errors.Is(err, unix.ENOENT) {
			return removed, fmt.Errorf("deleting the nftables table: %w", err)
		}
	}
	return removed, nil
}

// prepare creates what is missing of the table, its sets and its chains, and returns its elements.
// It starts afresh if something of the same name but another shape is in the way, or if the table
// was restored from a file.
func (k *Kernel) prepare(p *program) (found []Element, err error) {
	if err = k.checkShapes(p.family); err == nil {
		err = k.declare(p)
	}
	if err == nil {
		err = k.read(p.family, func(e Element) { found = append(found, e) })
	}
	if errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EOPNOTSUPP) || slices.Contains(found, p.copied()) {
		k.nft.DelTable(k.nft.AddTable(p.table())) // Adding first makes it no error if there is none.
		return nil, k.declare(p)
	}
	return found, err
}

func (k *Kernel) declare(p *program) error {
	// Apart, since a table that wakes from being dormant takes no new hook in that transaction.
	k.nft.AddTable(p.table())
	if err := k.nft.Flush(); err != nil {
		return err
	}
	for _, s := range p.sets() {
		_ = k.nft.AddSet(p.set(s), nil) // Flush returns the error.
	}
	for _, c := range p.chains {
		k.nft.AddChain(c.Chain)
	}
	return k.nft.Flush()
}
