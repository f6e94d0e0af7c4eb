package ebpf

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/hooks"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/programs"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/uplinks"
)

// loadPause is the time between attempts to load, which may have failed only for want of memory.
const loadPause = time.Minute

// loader has the programs in the kernel, and on the uplinks, for as long as they are needed.
type loader struct {
	log     *slog.Logger
	metrics metrics
	hooks   *hooks.Hooks
	// unfit is why this process can never load the programs.
	unfit error
	// kernel is nil while the programs are not loaded. cleared is true once none of an earlier speaker's are left.
	kernel  *kernel
	cleared bool
	// err is why they could not be loaded, at failedAt.
	err      error
	failedAt time.Time
}

// want loads or unloads the programs. An obstacle counts as a failure to load. It fails only if programs that should go are left.
func (l *loader) want(needed bool, obstacle error) error {
	switch {
	case !needed:
		l.err = nil
	case l.kernel != nil:
		return nil
	case l.err == nil || l.retryDue(time.Now()):
		err := cmp.Or(l.unfit, obstacle)
		if err == nil {
			err = l.load()
		}
		if err != nil && l.err == nil {
			l.log.Warn("cannot load the eBPF programs, so this node serves direct Services as nat", "error", err)
		}
		if l.err, l.failedAt = err, time.Now(); err == nil {
			return nil
		}
	}
	if l.forget(); l.cleared || l.hooks == nil {
		return nil
	}
	err := l.hooks.Remove()
	l.cleared = err == nil
	return err
}

func (l *loader) retryDue(now time.Time) bool {
	return l.err != nil && l.unfit == nil && now.Sub(l.failedAt) >= loadPause
}

func (l *loader) load() error {
	start := time.Now()
	l.cleared = false
	loaded, err := l.hooks.Load(programs.Spec, "lbc_in", "lbc_out")
	if err != nil {
		return err
	}
	if l.kernel, err = openKernel(loaded); err != nil {
		return err
	}
	l.metrics.loaded.Set(1)
	l.log.Info("loaded the eBPF programs", "hooks", l.hooks.Kind(), "took", time.Since(start).Round(time.Millisecond))
	if !l.hooks.Pinned() {
		l.log.Warn("no bpffs is mounted at /sys/fs/bpf, so a restart of this speaker will interrupt direct Services; mount one on the node")
	}
	return nil
}

// forget leaves the programs themselves to the hooks.
func (l *loader) forget() {
	if l.kernel != nil {
		l.kernel.strays.Close()
		l.kernel = nil
		l.metrics.loaded.Set(0)
		l.metrics.flows.Set(0)
		l.metrics.notices.Set(0)
	}
}

func (l *loader) close() {
	if l.forget(); l.hooks != nil {
		l.hooks.Close()
	}
}

// attach reports whether the links that refuse the programs are others than before.
func (l *loader) attach(n *network) (changed bool) {
	k := l.kernel
	mended, failed := l.hooks.Ensure(n.points())
	for _, point := range mended {
		l.log.Warn("another program removed or overtook an eBPF hook; it is first again", "link", n.linkName(point.Link))
		l.metrics.restored.Inc()
	}
	for point, err := range failed {
		if k.unhooked[point] == nil {
			l.log.Warn("cannot attach an eBPF program", "link", n.linkName(point.Link), "error", err)
		}
	}
	changed = !maps.EqualFunc(k.unhooked, failed, func(_, _ error) bool { return true })
	k.unhooked = failed
	return changed
}

// running is false too if no uplink takes both programs.
func (l *loader) running(n *network) bool {
	return l.kernel != nil && slices.ContainsFunc(n.uplinks, func(u uplinks.Uplink) bool {
		return l.kernel.unhooked[hooks.Point{Link: u.Index, Direction: hooks.Ingress}] == nil &&
			l.kernel.unhooked[hooks.Point{Link: u.Index, Direction: hooks.Egress}] == nil
	})
}

// whyNotRunning gives the cause and the cure, or nothing.
func (l *loader) whyNotRunning(n *network) string {
	switch k := l.kernel; {
	case errors.Is(l.err, unix.EADDRINUSE):
		return fmt.Sprintf("Another program has UDP port %d, which the eBPF programs need. Free it, and restart the speaker.", Port)
	case l.err != nil:
		const longest = 300
		cause := l.err.Error()
		return fmt.Sprintf("The eBPF programs cannot be loaded: %s. They need Linux 6.1 or later, and the capability BPF.", cause[:min(len(cause), longest)])
	case k == nil:
		return ""
	case len(n.uplinks) == 0:
		return "The eBPF programs need an Ethernet uplink, and this node has none."
	case len(k.unhooked) > 0:
		var causes []string
		for point, err := range k.unhooked {
			causes = append(causes, fmt.Sprintf("The eBPF programs cannot be attached to %s: %v.", n.linkName(point.Link), err))
		}
		return slices.Min(causes)
	}
	return ""
}
