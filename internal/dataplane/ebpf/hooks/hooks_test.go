package hooks

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func passing(name string, before ...asm.Instruction) *ebpf.ProgramSpec {
	return &ebpf.ProgramSpec{Name: name, Type: ebpf.SchedCLS, Instructions: append(before, asm.Mov.Imm(asm.R0, -1), asm.Return())}
}

func spec(valueSize uint32) *ebpf.CollectionSpec {
	use := asm.LoadMapPtr(asm.R1, 0).WithReference("flows")
	return &ebpf.CollectionSpec{
		Maps:     map[string]*ebpf.MapSpec{"flows": {Name: "flows", Type: ebpf.Array, KeySize: 4, ValueSize: valueSize, MaxEntries: 1}},
		Programs: map[string]*ebpf.ProgramSpec{"lbc_in": passing("lbc_in", use), "lbc_out": passing("lbc_out", use)},
	}
}

func mountBPF(t *testing.T) string {
	dir := t.TempDir()
	must(t, unix.Mount("bpf", dir, "bpf", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// node has one link, whose index is 7.
type node struct {
	*Hooks
	t       *testing.T
	ns      *testenv.Namespace
	options Options
	flows   *ebpf.Map
}

var points = []Point{{7, Ingress}, {7, Egress}}

func newNode(t *testing.T, options Options) *node {
	n := &node{t: t, ns: testenv.NewNamespace(t, "node"), options: options}
	n.ns.IP(t, "link add eth0 index 7 type veth peer name other")
	n.open()
	t.Cleanup(func() { n.Close() })
	return n
}

func (n *node) open() {
	if n.Hooks != nil {
		n.Close()
	}
	must(n.t, n.ns.Do(func() (err error) {
		n.Hooks, err = Open(n.options)
		return err
	}))
}

func (n *node) load(valueSize uint32) {
	maps, err := n.Load(func() (*ebpf.CollectionSpec, error) { return spec(valueSize), nil }, "lbc_in", "lbc_out")
	must(n.t, err)
	n.flows = maps["flows"]
	n.ensure(0)
}

func (n *node) ensure(wantMended int) {
	n.t.Helper()
	if mended, failed := n.Ensure(points); len(mended) != wantMended || len(failed) > 0 {
		n.t.Fatalf("mended %v, want %d; failed %v", mended, wantMended, failed)
	}
}

// runs checks what is on the ingress side: "new" is today's program, and "other" anything else.
func (n *node) runs(want string) {
	n.t.Helper()
	ids, err := n.listTCX(points[0])
	if !n.tcx {
		var filters []netlink.Filter
		filters, err = n.filters(points[0])
		for _, filter := range filters {
			ids = append(ids, ebpf.ProgramID(filter.(*netlink.BpfFilter).Id))
		}
	}
	must(n.t, err)
	var got []string
	for _, id := range ids {
		got = append(got, map[bool]string{true: "new", false: "other"}[n.isCurrent(Ingress, id)])
	}
	if strings.Join(got, " ") != want {
		n.t.Fatalf("the link runs %v, want %q", got, want)
	}
}

// overtake puts a CNI's program first.
func (n *node) overtake() {
	cni, err := ebpf.NewProgram(passing("cni"))
	must(n.t, err)
	defer cni.Close()
	if n.tcx {
		must(n.t, n.ns.Do(func() error {
			return link.RawAttachProgram(link.RawAttachProgramOptions{Target: 7, Program: cni, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
		}))
		return
	}
	attrs := netlink.FilterAttrs{LinkIndex: 7, Parent: parents[Ingress], Protocol: unix.ETH_P_ALL, Priority: 1, Handle: 1}
	must(n.t, n.netlink.FilterAdd(&netlink.BpfFilter{FilterAttrs: attrs, Fd: cni.FD(), Name: "cni", DirectAction: true}))
}

func eachWay(t *testing.T, test func(*testing.T, Options)) {
	testenv.Require(t)
	for _, name := range []string{"tcx", "clsact", "tcx, pinned", "clsact, pinned"} {
		t.Run(name, func(t *testing.T) {
			options := Options{Clsact: strings.HasPrefix(name, "clsact")}
			if !options.Clsact && !haveTCX() {
				t.Skip("this kernel has no tcx")
			}
			if strings.HasSuffix(name, "pinned") {
				options.Mounts = []string{t.TempDir(), mountBPF(t)}
			}
			test(t, options)
		})
	}
}

func TestARestartSwapsTheProgramsAndKeepsTheMaps(t *testing.T) {
	eachWay(t, func(t *testing.T, options Options) {
		n := newNode(t, options)
		n.load(4)
		must(t, n.flows.Put(uint32(0), uint32(42)))
		n.open()
		n.runs("other")
		n.load(4)
		n.runs("new")
		if value, _ := n.flows.LookupBytes(uint32(0)); !slices.Contains(value, 42) {
			t.Errorf("the map holds %v", value)
		}
		for range 2 {
			n.open()
			n.load(8)
			n.runs("new")
		}
		if entries, _ := n.pins.list(); n.Pinned() != (len(entries) == 3) || n.Pinned() != (options.Mounts != nil) {
			t.Errorf("pinned: %v", entries)
		}
	})
}

func TestOursComeBackAndOthersStay(t *testing.T) {
	eachWay(t, func(t *testing.T, options Options) {
		n := newNode(t, options)
		n.load(4)
		must(t, n.detach(points[0]))
		n.attached[points[0]] = true
		n.runs("")
		n.ensure(1)
		n.overtake()
		n.runs("other new")
		n.ensure(1)
		n.runs("new other")
		n.ensure(0)
		n.open()
		must(t, n.Remove())
		n.runs("other")
	})
}

func TestRemoveLeavesNothingButAnotherNamespacesPins(t *testing.T) {
	eachWay(t, func(t *testing.T, options Options) {
		a, b := newNode(t, options), newNode(t, options)
		a.load(4)
		b.load(4)
		must(t, b.flows.Put(uint32(0), uint32(42)))
		a.open()
		must(t, a.Remove())
		a.runs("")
		if qdiscs := a.ns.Run(t, "tc", "qdisc"); strings.Contains(qdiscs, "clsact") {
			t.Errorf("left: %s", qdiscs)
		}
		b.open()
		b.load(4)
		if value, _ := b.flows.LookupBytes(uint32(0)); !slices.Contains(value, 42) {
			t.Errorf("the other namespace's map holds %v", value)
		}
		must(t, b.Remove())
		if b.Pinned() {
			if _, err := os.Stat(filepath.Join(options.Mounts[1], "lb-controller")); err == nil {
				t.Error("our directory is left in the bpffs")
			}
		}
	})
}

func TestALinkThatWentIsNoFault(t *testing.T) {
	eachWay(t, func(t *testing.T, options Options) {
		n := newNode(t, options)
		n.load(4)
		n.ns.IP(t, "link del eth0")
		n.ensure(0)
		must(t, n.Remove())
	})
}

func TestAnIngressQdiscIsLeftAlone(t *testing.T) {
	testenv.Require(t, "tc")
	n := newNode(t, Options{Clsact: true})
	n.ns.Run(t, "tc", "qdisc", "add", "dev", "eth0", "ingress")
	_, err := n.Load(func() (*ebpf.CollectionSpec, error) { return spec(4), nil }, "lbc_in", "lbc_out")
	must(t, err)
	if _, failed := n.Ensure(points); len(failed) != 2 || !strings.Contains(failed[points[0]].Error(), "ingress qdisc") {
		t.Errorf("failed: %v", failed)
	}
}
