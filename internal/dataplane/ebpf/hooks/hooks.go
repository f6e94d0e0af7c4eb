// Package hooks loads the programs, keeps them first on a node's links, and finds them again after a restart.
//
// Programs are attached without a BPF link, so they outlive the process. The next process finds
// them and their maps in a bpffs (pins.go), or by their IDs if it has CAP_SYS_ADMIN. Where neither
// is possible tcx links are used, which end with the process and so leave nothing behind.
package hooks

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Direction is a side of a link.
type Direction uint8

// The directions.
const (
	Ingress Direction = iota
	Egress
)

// Point is a place for a program.
type Point struct {
	Link      int
	Direction Direction
}

// namePrefix begins the names of our programs and filters.
const namePrefix = "lbc_"

// Options configures Hooks.
type Options struct {
	// Mounts are the places where a bpffs may be. The first that has one is used.
	Mounts []string
	// Clsact forbids tcx.
	Clsact bool
	// MayPrecede, if set, knows the programs that ours need not come before.
	MayPrecede func(ebpf.ProgramID) bool
}

// program is one of ours, loaded by this process or by an earlier one.
type program struct {
	*ebpf.Program
	id ebpf.ProgramID
}

// Hooks is our programs in one network namespace. Its methods must not run at the same time.
type Hooks struct {
	namespace  namespace
	netlink    *netlink.Handle
	pins       pins
	tcx        bool
	mayPrecede func(ebpf.ProgramID) bool

	// maps and known start as what an earlier process left.
	maps  map[string]*ebpf.Map
	known map[ebpf.ProgramID]program
	// attached has every point that may hold a program of ours. It is true for one that did at the last look.
	attached map[Point]bool

	// spec is called for each copy, since what it gives takes megabytes.
	spec  func() (*ebpf.CollectionSpec, error)
	names [2]string
	// current holds copies of today's programs. tcx takes a program once on each point, so moving
	// to the head without a gap needs a second.
	current [2][]program
	// links is nil unless the attachments must end with the process.
	links map[attachment]io.Closer
}

// Open takes the calling thread's network namespace. It loads nothing.
func Open(options Options) (h *Hooks, err error) {
	h = &Hooks{tcx: !options.Clsact, maps: map[string]*ebpf.Map{}, known: map[ebpf.ProgramID]program{}, attached: map[Point]bool{}}
	if h.mayPrecede = options.MayPrecede; h.mayPrecede == nil {
		h.mayPrecede = func(ebpf.ProgramID) bool { return false }
	}
	if h.namespace, err = currentNamespace(); err != nil {
		return nil, err
	}
	if h.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		h.namespace.close()
		return nil, fmt.Errorf("opening the routing socket: %w", err)
	}
	h.pins = findPins(options.Mounts, h.namespace.cookie)
	h.tcx = h.tcx && haveTCX()
	if err := errors.Join(h.pins.read(h), h.survey()); err != nil {
		h.Close()
		return nil, fmt.Errorf("looking for an earlier speaker's eBPF programs: %w", err)
	}
	return h, nil
}

// survey notes where an earlier process left programs.
func (h *Hooks) survey() error {
	if err := h.surveyClsact(); err != nil || !h.tcx {
		return err
	}
	return h.surveyTCX()
}

// adopt opens an attached program by its ID, with its maps, if it is ours and the kernel allows.
func (h *Hooks) adopt(id ebpf.ProgramID) {
	if _, ok := h.known[id]; ok {
		return
	}
	p, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return
	}
	info, err := p.Info()
	if err != nil || !isOurs(info.Name) {
		p.Close()
		return
	}
	h.known[id] = program{p, id}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			continue
		}
		if info, err := m.Info(); err == nil && h.maps[info.Name] == nil {
			h.maps[info.Name] = m
		} else {
			m.Close()
		}
	}
}

// Pinned reports whether there is a bpffs to keep the maps in.
func (h *Hooks) Pinned() bool { return h.pins != "" }

// Kind names the way in which programs are attached.
func (h *Hooks) Kind() string {
	if h.tcx {
		return "tcx"
	}
	return "clsact"
}

// Load loads the two named programs, and returns the maps, which stay the Hooks' to close. It keeps
// each earlier map that has the same name and shape, with its contents. It attaches nothing.
func (h *Hooks) Load(spec func() (*ebpf.CollectionSpec, error), ingress, egress string) (map[string]*ebpf.Map, error) {
	h.spec, h.names = spec, [2]string{Ingress: ingress, Egress: egress}
	if err := h.loadCopy(); err != nil {
		return nil, err
	}
	if h.tcx && !h.Pinned() {
		if p, err := ebpf.NewProgramFromID(h.current[Ingress][0].id); err == nil {
			p.Close()
		} else {
			h.links = map[attachment]io.Closer{}
		}
	}
	return h.maps, h.pins.keepMaps(h.maps)
}

func (h *Hooks) loadCopy() error {
	spec, err := h.spec()
	if err != nil {
		return err
	}
	for name, m := range h.maps {
		if wanted := spec.Maps[name]; wanted == nil || wanted.Compatible(m) != nil {
			m.Close()
			delete(h.maps, name)
		}
	}
	loaded, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: h.maps})
	if err != nil {
		return err
	}
	defer loaded.Close()
	for name := range spec.Maps {
		if h.maps[name] == nil {
			h.maps[name] = loaded.DetachMap(name)
		}
	}
	var pair [2]program
	for direction, name := range h.names {
		if pair[direction], err = h.know(loaded.DetachProgram(name)); err != nil {
			return err
		}
		if err := h.pins.keepProgram(pair[direction]); err != nil {
			return err
		}
	}
	for direction, p := range pair {
		h.current[direction] = append(h.current[direction], p)
	}
	return nil
}

func (h *Hooks) know(p *ebpf.Program) (program, error) {
	info, err := p.Info()
	if err != nil {
		p.Close()
		return program{}, err
	}
	id, _ := info.ID()
	h.known[id] = program{p, id}
	return h.known[id], nil
}

func (h *Hooks) isCurrent(direction Direction, id ebpf.ProgramID) bool {
	return slices.ContainsFunc(h.current[direction], func(p program) bool { return p.id == id })
}

// Ensure puts today's programs first on the points, and takes ours off all others. It returns the
// points that had them and had to be mended, and the error of each point that failed.
func (h *Hooks) Ensure(points []Point) (mended []Point, failed map[Point]error) {
	failed = map[Point]error{}
	for _, point := range points {
		ensure := h.ensureClsact
		if h.tcx {
			ensure = h.ensureTCX
		}
		changed, err := ensure(point)
		switch {
		case errors.Is(err, unix.ENODEV):
		case err != nil:
			failed[point] = err
		case changed && h.attached[point]:
			mended = append(mended, point)
		}
		h.attached[point] = err == nil
	}
	for point := range h.attached {
		if !slices.Contains(points, point) {
			if err := h.detach(point); err != nil {
				failed[point] = err
			}
		}
	}
	if len(failed) == 0 {
		h.forgetOldPrograms()
	}
	return mended, failed
}

func (h *Hooks) detach(point Point) error {
	err := h.detachClsact(point)
	if h.tcx && err == nil {
		err = h.detachTCX(point, 0)
	}
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return err
	}
	maps.DeleteFunc(h.links, func(a attachment, link io.Closer) bool {
		return a.point == point && link.Close() == nil
	})
	delete(h.attached, point)
	return nil
}

func (h *Hooks) forgetOldPrograms() {
	for id, p := range h.known {
		if !h.isCurrent(Ingress, id) && !h.isCurrent(Egress, id) {
			h.pins.dropProgram(p)
			p.Close()
			delete(h.known, id)
		}
	}
}

// Remove takes our programs off every link, and frees them and the maps.
func (h *Hooks) Remove() error {
	var errs []error
	for point := range h.attached {
		errs = append(errs, h.detach(point))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("detaching the eBPF programs: %w", err)
	}
	h.release()
	return h.pins.remove()
}

func (h *Hooks) release() {
	for _, link := range h.links {
		link.Close()
	}
	for _, p := range h.known {
		p.Close()
	}
	for _, m := range h.maps {
		m.Close()
	}
	h.maps, h.known, h.current, h.links = map[string]*ebpf.Map{}, map[ebpf.ProgramID]program{}, [2][]program{}, nil
}

// Close leaves the programs running, where the next process can find them.
func (h *Hooks) Close() {
	h.release()
	h.netlink.Close()
	h.namespace.close()
}
