package hooks

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var parents = [2]uint32{Ingress: netlink.HANDLE_MIN_INGRESS, Egress: netlink.HANDLE_MIN_EGRESS}

// firstHandle is far from the small handles that CNIs use, and replace without looking.
const firstHandle = 0x1bc0

func isOurs(name string) bool { return strings.HasPrefix(name, namePrefix) }

func ourFilter(filter netlink.Filter) *netlink.BpfFilter {
	if bpf, ok := filter.(*netlink.BpfFilter); ok && isOurs(bpf.Name) {
		return bpf
	}
	return nil
}

func device(index int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
}

func clsact(index int) netlink.Qdisc {
	return &netlink.GenericQdisc{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT},
		QdiscType:  "clsact",
	}
}

// filters gives a point's filters in the order in which they run.
func (h *Hooks) filters(point Point) ([]netlink.Filter, error) {
	return h.netlink.FilterList(device(point.Link), parents[point.Direction])
}

func (h *Hooks) surveyClsact() error {
	qdiscs, err := h.netlink.QdiscList(nil)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, qdisc := range qdiscs {
		if qdisc.Type() != "clsact" {
			continue
		}
		for _, point := range []Point{{qdisc.Attrs().LinkIndex, Ingress}, {qdisc.Attrs().LinkIndex, Egress}} {
			filters, err := h.filters(point)
			if err != nil {
				return err
			}
			for _, filter := range filters {
				if ours := ourFilter(filter); ours != nil {
					h.attached[point] = true
					h.adopt(ebpf.ProgramID(ours.Id))
				}
			}
		}
	}
	return nil
}

// bestPriority is the first that we can use. Filters of one priority must be of one kind and
// protocol, and among eBPF filters the newest runs first.
func bestPriority(filters []netlink.Filter) uint16 {
	priority := uint16(1)
	for _, filter := range filters {
		if attrs := filter.Attrs(); attrs.Priority == priority && (filter.Type() != "bpf" || attrs.Protocol != unix.ETH_P_ALL) {
			priority++
		}
	}
	return priority
}

// ensureClsact reports a change only if no filter of ours was first.
func (h *Hooks) ensureClsact(point Point) (changed bool, err error) {
	filters, err := h.filters(point)
	if err != nil {
		return false, err
	}
	wanted := &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: point.Link, Parent: parents[point.Direction], Protocol: unix.ETH_P_ALL, Priority: bestPriority(filters), Handle: firstHandle,
		},
		Fd: h.current[point.Direction][0].FD(), Name: h.names[point.Direction], DirectAction: true,
	}
	var first *netlink.BpfFilter
	if i := slices.IndexFunc(filters, func(f netlink.Filter) bool {
		program, isProgram := f.(*netlink.BpfFilter)
		return f.Attrs().Priority >= wanted.Priority && (!isProgram || !h.mayPrecede(ebpf.ProgramID(program.Id)))
	}); i >= 0 {
		first = ourFilter(filters[i])
	}
	if first == nil || !h.isCurrent(point.Direction, ebpf.ProgramID(first.Id)) {
		if err := h.ensureQdisc(point.Link); err != nil {
			return false, err
		}
		if first != nil {
			wanted.Priority, wanted.Handle = first.Priority, first.Handle
		}
		for first == nil && slices.ContainsFunc(filters, func(f netlink.Filter) bool { return f.Attrs().Handle == wanted.Handle }) {
			wanted.Handle++
		}
		if err := h.netlink.FilterReplace(wanted); err != nil {
			return false, fmt.Errorf("adding a filter: %w", err)
		}
	}
	_, err = h.deleteFilters(filters, first)
	return first == nil, err
}

func (h *Hooks) ensureQdisc(index int) error {
	err := h.netlink.QdiscAdd(clsact(index))
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	qdiscs, err := h.netlink.QdiscList(device(index))
	if slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "ingress" }) {
		return errors.New("it has an ingress qdisc, which leaves no room for clsact; move that qdisc's filters to a clsact qdisc")
	}
	return err
}

// deleteFilters deletes ours, but for one.
func (h *Hooks) deleteFilters(filters []netlink.Filter, keep *netlink.BpfFilter) (deleted bool, err error) {
	for _, filter := range filters {
		if ours := ourFilter(filter); ours != nil && ours != keep {
			deleted, ours.Fd = true, -1
			if err := h.netlink.FilterDel(ours); err != nil && !errors.Is(err, unix.ENOENT) {
				return true, fmt.Errorf("deleting a filter: %w", err)
			}
		}
	}
	return deleted, nil
}

// detachClsact also removes the qdisc, if ours was its last filter.
func (h *Hooks) detachClsact(point Point) error {
	filters, err := h.filters(point)
	if err != nil {
		return err
	}
	if deleted, err := h.deleteFilters(filters, nil); err != nil || !deleted {
		return err
	}
	for _, direction := range []Direction{Ingress, Egress} {
		if left, err := h.filters(Point{point.Link, direction}); err != nil || len(left) > 0 {
			return err
		}
	}
	return h.netlink.QdiscDel(clsact(point.Link))
}
