package probe

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	guardProgramName = "lbtrace_guard"
	guardHandle      = 0x1bb0
)

// egressGuard is the guard's program on the links that leave the node. The zero value has none.
type egressGuard struct {
	// clsact forbids tcx.
	clsact bool

	mu       sync.Mutex
	entries  *ebpf.Map
	program  *ebpf.Program
	attached map[int]io.Closer
	// id is the latest program's.
	id atomic.Uint32
}

// IsProgram reports whether a program is the guard's. It may be called from any goroutine.
func (g *Guard) IsProgram(id ebpf.ProgramID) bool { return id != 0 && uint32(id) == g.egress.id.Load() }

func monotonicNow() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // Every Linux has that clock.
	return uint64(now.Nano())
}

func attachFirst(program *ebpf.Program, index int) (io.Closer, error) {
	return link.AttachTCX(link.TCXOptions{Interface: index, Program: program, Attach: ebpf.AttachTCXEgress, Anchor: link.Head()})
}

// add drops the packets of the keys as they leave by the exits.
func (g *egressGuard) add(exits []netlink.Link, keys []guardKey) (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.program == nil {
		if g.entries, err = ebpf.NewMap(&ebpf.MapSpec{Name: guardProgramName, Type: ebpf.LRUHash, KeySize: -clientAt, ValueSize: 8 + headerBytes, MaxEntries: 4096}); err != nil {
			return err
		}
		if g.program, err = guardProgram(g.entries); err != nil {
			return errors.Join(err, g.entries.Close())
		}
		if info, err := g.program.Info(); err == nil {
			id, _ := info.ID()
			g.id.Store(uint32(id))
		}
		g.attached = map[int]io.Closer{}
	}
	for _, key := range keys {
		if err := g.entries.Put(key, guardEntry{Until: monotonicNow() + uint64(guardFor)}); err != nil {
			return err
		}
	}
	for _, exit := range exits {
		index := exit.Attrs().Index
		if g.attached[index] == nil && !g.clsact {
			if attachment, err := attachFirst(g.program, index); err == nil {
				g.attached[index] = attachment
			}
		}
		if g.attached[index] == nil {
			if err := addGuardFilter(g.program, index); err != nil {
				return fmt.Errorf("attaching to %s: %w", exit.Attrs().Name, err)
			}
		}
	}
	return nil
}

// addGuardFilter is for a kernel without tcx. Among the eBPF filters of one priority, the newest runs first.
func addGuardFilter(program *ebpf.Program, index int) (err error) {
	if err := netlink.QdiscAdd(clsactOn(index)); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	// A priority that has another kind of filter cannot take it.
	for priority := uint16(1); priority <= 4; priority++ {
		if err = netlink.FilterReplace(&netlink.BpfFilter{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_EGRESS, Protocol: unix.ETH_P_ALL, Priority: priority, Handle: guardHandle},
			Fd:          program.FD(), Name: guardProgramName, DirectAction: true,
		}); err == nil {
			break
		}
	}
	return err
}

// dropped gives the headers of the last packet that a key has stopped, or zeros.
func (g *egressGuard) dropped(key guardKey) []byte {
	g.mu.Lock()
	defer g.mu.Unlock()
	var entry guardEntry
	if g.program != nil {
		_ = g.entries.Lookup(key, &entry) // Without an entry nothing was stopped.
	}
	return entry.Headers[:]
}

// remove takes the program away, an earlier speaker's too, unless it is in use and may stay.
func (g *egressGuard) remove(evenInUse bool) (gone bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.program != nil {
		var key guardKey
		var entry guardEntry
		for all := g.entries.Iterate(); !evenInUse && all.Next(&key, &entry); {
			if entry.Until > monotonicNow() {
				return false, nil
			}
		}
		for _, attachment := range g.attached {
			err = errors.Join(err, attachment.Close())
		}
		err, g.program = errors.Join(err, g.program.Close(), g.entries.Close()), nil
	}
	qdiscs, listErr := netlink.QdiscList(nil)
	for _, qdisc := range qdiscs {
		if qdisc.Type() == "clsact" {
			err = errors.Join(err, removeGuardFilter(qdisc.Attrs().LinkIndex))
		}
	}
	return true, errors.Join(err, listErr)
}

// removeGuardFilter also removes the qdisc, if that was its only filter.
func removeGuardFilter(index int) error {
	device := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
	filters, err := netlink.FilterList(device, netlink.HANDLE_MIN_EGRESS)
	for _, filter := range filters {
		if ours, ok := filter.(*netlink.BpfFilter); ok && ours.Name == guardProgramName {
			if len(filters) == 1 && !hasTrafficFilters(device) {
				return netlink.QdiscDel(clsactOn(index))
			}
			ours.Fd = -1
			err = errors.Join(err, netlink.FilterDel(ours))
		}
	}
	return err
}

// keys are those of what comes back and, unless it may be handed to another node as it is, of the probe.
func (p Probe) keys(route Route) []guardKey {
	if route.Direct {
		return []guardKey{keyOf(p.From, netip.Addr{})}
	}
	return []guardKey{keyOf(p.From, netip.Addr{}), keyOf(p.From, p.To.Addr())}
}
