package speaker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lb-controller/lb-controller/internal/healthz"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// longestTurn is how long the loop may be busy with no progress before it counts as stuck. It is as
// long as the others wait for a process that hangs.
const longestTurn = 10 * time.Second

var (
	errStarting = errors.New("still starting")
	errStuck    = fmt.Errorf("the speaker's loop has been stuck for more than %v; restart the speaker, if its liveness probe does not", longestTurn)
)

// Health is a speaker's state, for probes. The zero value is ready to use, from any goroutine.
type Health struct {
	mu      sync.Mutex
	started bool
	// rules and stall are why the node has told the others that it cannot serve.
	rules, stall error
}

// Live fails while the speaker's loop is stuck, which a restart would cure.
func (h *Health) Live() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.stall
}

// Ready fails while the node cannot be elected.
func (h *Health) Ready() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := cmp.Or(h.stall, h.rules); err != nil || h.started {
		return err
	}
	return errStarting
}

// guard keeps Health current, and has a node that cannot serve handed over.
type guard struct {
	Options
	watchdog healthz.Watchdog
	// Both are signalled when a stall begins or ends.
	loop, writer kube.Wake
	setFailed    func(bool)
}

func newGuard(options Options, loop, writer kube.Wake, setFailed func(bool)) *guard {
	return &guard{Options: options, watchdog: healthz.Watchdog{Limit: longestTurn}, loop: loop, writer: writer, setFailed: setFailed}
}

// beat says that a long turn is getting on. What makes one long, a large cluster, does so on every
// node, and neither a hand-over nor a restart would help.
func (g *guard) beat() { g.watchdog.Beat(time.Now()) }

// run watches the loop until ctx ends.
func (g *guard) run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { g.check(time.Now()) }, longestTurn/20)
}

func (g *guard) check(now time.Time) {
	if g.Health.Live() == nil && g.watchdog.Check(now) != nil {
		g.setStall(errStuck)
		// The log may be what the loop is stuck on.
		go g.Log.Error("handing this node's addresses over", "error", errStuck)
	}
}

// watch runs one turn of the loop. A stall ends with the first that begins after it and is on time,
// and so has seen what changed meanwhile.
func (g *guard) watch(turn func()) {
	start, stalled := time.Now(), g.Health.Live() != nil
	g.beat()
	turn()
	if g.watchdog.Rest(); stalled && time.Since(start) <= longestTurn {
		g.setStall(nil)
	} else if stalled {
		g.loop.Signal()
	}
}

func (g *guard) setStall(err error) {
	g.set(&g.Health.stall, err)
	g.loop.Signal()
	g.writer.Signal()
}

// report takes what the core says of the node. Only the loop may call it.
func (g *guard) report(started bool, failure error) {
	if g.set(&g.Health.rules, failure); !started || failure != nil || g.Health.started {
		return
	}
	g.Health.mu.Lock()
	g.Health.started = true
	g.Health.mu.Unlock()
	// The first lists leave far more garbage than a speaker ever makes again.
	if time.AfterFunc(time.Second, debug.FreeOSMemory); g.OnReady != nil {
		g.OnReady()
	}
}

// set changes one cause of failure. Only the loop may clear one.
func (g *guard) set(cause *error, err error) {
	h := g.Health
	h.mu.Lock()
	defer h.mu.Unlock()
	was := h.rules != nil || h.stall != nil
	if *cause = err; was != (h.rules != nil || h.stall != nil) {
		g.setFailed(!was)
	}
}
