package hooks

import (
	"errors"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var attachTypes = [2]ebpf.AttachType{Ingress: ebpf.AttachTCXIngress, Egress: ebpf.AttachTCXEgress}

// attachment is a program on a point.
type attachment struct {
	point   Point
	program ebpf.ProgramID
}

// haveTCX asks about the loopback link. The version says nothing, since distributions backport tcx.
func haveTCX() bool {
	_, err := link.QueryPrograms(link.QueryOptions{Target: 1, Attach: ebpf.AttachTCXIngress})
	return err == nil
}

// listTCX gives a point's programs in the order in which they run.
func (h *Hooks) listTCX(point Point) (ids []ebpf.ProgramID, err error) {
	err = h.namespace.do(func() error {
		result, err := link.QueryPrograms(link.QueryOptions{Target: point.Link, Attach: attachTypes[point.Direction]})
		if err != nil {
			return err
		}
		for _, p := range result.Programs {
			ids = append(ids, p.ID)
		}
		return nil
	})
	return ids, err
}

func (h *Hooks) surveyTCX() error {
	links, err := h.netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, l := range links {
		for _, point := range []Point{{l.Attrs().Index, Ingress}, {l.Attrs().Index, Egress}} {
			ids, err := h.listTCX(point)
			if err != nil && !errors.Is(err, unix.ENODEV) {
				return err
			}
			for _, id := range ids {
				h.adopt(id)
				if _, ours := h.known[id]; ours {
					h.attached[point] = true
				}
			}
		}
	}
	return nil
}

// ensureTCX reports a change only if no program of ours was first.
func (h *Hooks) ensureTCX(point Point) (changed bool, err error) {
	ids, err := h.listTCX(point)
	if err != nil {
		return false, err
	}
	var first program
	if ids = slices.DeleteFunc(ids, h.mayPrecede); len(ids) > 0 {
		first = h.known[ids[0]]
	}
	changed = first.Program == nil
	if !h.isCurrent(point.Direction, first.id) {
		anchor := link.Head()
		if !changed && h.links == nil {
			anchor = link.ReplaceProgram(first.Program)
		}
		if first, err = h.copyNotIn(point.Direction, ids); err != nil {
			return false, err
		}
		if err := h.attachTCX(point, first, anchor); err != nil {
			return false, err
		}
	}
	if len(ids) > 1 || changed {
		err = h.detachTCX(point, first.id)
	}
	return changed, err
}

func (h *Hooks) copyNotIn(direction Direction, ids []ebpf.ProgramID) (program, error) {
	for _, p := range h.current[direction] {
		if !slices.Contains(ids, p.id) {
			return p, nil
		}
	}
	if err := h.loadCopy(); err != nil {
		return program{}, err
	}
	return h.current[direction][len(h.current[direction])-1], nil
}

func (h *Hooks) attachTCX(point Point, p program, anchor link.Anchor) error {
	return h.namespace.do(func() error {
		attach := attachTypes[point.Direction]
		if h.links == nil {
			return link.RawAttachProgram(link.RawAttachProgramOptions{Target: point.Link, Program: p.Program, Attach: attach, Anchor: anchor})
		}
		l, err := link.AttachTCX(link.TCXOptions{Interface: point.Link, Program: p.Program, Attach: attach, Anchor: anchor})
		if err != nil {
			return err
		}
		if defunct := h.links[attachment{point, p.id}]; defunct != nil {
			defunct.Close()
		}
		h.links[attachment{point, p.id}] = l
		return nil
	})
}

// detachTCX takes our programs off a point, but for one.
func (h *Hooks) detachTCX(point Point, keep ebpf.ProgramID) error {
	ids, err := h.listTCX(point)
	for _, id := range ids {
		p, ours := h.known[id]
		if !ours || id == keep {
			continue
		}
		if l := h.links[attachment{point, id}]; l != nil {
			delete(h.links, attachment{point, id})
			err = errors.Join(err, l.Close())
			continue
		}
		err = errors.Join(err, h.namespace.do(func() error {
			return link.RawDetachProgram(link.RawDetachProgramOptions{Target: point.Link, Program: p.Program, Attach: attachTypes[point.Direction]})
		}))
	}
	return err
}
