// Package cidrs finds the cluster's Service CIDRs, and the pod CIDRs that a CNI hands out itself
// and that Nodes therefore do not list. sources.go says where it looks.
package cidrs

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go4.org/netipx"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/lb-controller/lb-controller/internal/kube"
)

// refusalPatience is how long the API server may refuse a source before the Watcher counts as synced
// without it. One that is starting refuses what it will soon allow.
const refusalPatience = 1500 * time.Millisecond

// Watcher follows the CIDRs. Any goroutine may call its methods.
type Watcher struct {
	client *kube.Client
	extra  []netip.Prefix
	wake   kube.Wake
	log    *slog.Logger

	mu sync.Mutex
	// found has an entry for each source that has been read, or has been found unreadable.
	found map[string][]netip.Prefix
	all   []netip.Prefix
}

// NewWatcher makes a Watcher that adds extra to what it finds, and signals wake on each change.
func NewWatcher(client *kube.Client, extra []netip.Prefix, wake kube.Wake, log *slog.Logger) *Watcher {
	return &Watcher{client: client, extra: extra, wake: wake, log: log, found: map[string][]netip.Prefix{}}
}

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, s := range sources {
		running.Go(func() { w.follow(ctx, s) })
	}
	running.Wait()
}

// Synced reports whether every source has been read, or has been found missing or unreadable.
func (w *Watcher) Synced() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.found) == len(sources)
}

// Prefixes returns the CIDRs, merged and in order. The caller must not change them.
func (w *Watcher) Prefixes() []netip.Prefix {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.all
}

func (w *Watcher) follow(ctx context.Context, s source) {
	changed := kube.NewWake()
	kind := &kube.Optional{What: "the CIDRs of " + s.name + " (check the speaker's ClusterRole, or pass --cluster-cidrs)", Wake: changed, Log: w.log}
	for _, name := range s.resources {
		resource, _ := schema.ParseResourceArg(name)
		kind.Versions = append(kind.Versions, w.client.Dynamic.Resource(*resource))
	}
	feed := kube.NewFeed(kind, kube.Filter{}, s.read, changed)
	go feed.Run(ctx)

	objects, read := map[kube.Key][]netip.Prefix{}, false
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		lasted, refusal := kind.Refusal()
		// Most edits of a Service or a CiliumNode change no prefix, and must not cost a pass over all.
		if (feed.Synced() || refusal != nil && lasted > refusalPatience) && (update(objects, feed.Drain()) || !read) {
			read = true
			w.set(s, s.reduce(slices.Concat(slices.Collect(maps.Values(objects))...)))
		}
	}
}

// update reports whether any prefix came or went.
func update(objects, changes map[kube.Key][]netip.Prefix) (differs bool) {
	for key, prefixes := range changes {
		differs = differs || !slices.Equal(objects[key], prefixes)
		if objects[key] = prefixes; prefixes == nil {
			delete(objects, key)
		}
	}
	return differs
}

func (w *Watcher) set(s source, prefixes []netip.Prefix) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if old, ok := w.found[s.name]; ok && slices.Equal(old, prefixes) {
		return
	}
	if len(prefixes) > 0 {
		const shown = 8
		w.log.Info("found CIDRs inside the cluster", "source", s.name, "count", len(prefixes), "first", prefixes[:min(shown, len(prefixes))])
	}
	w.found[s.name] = prefixes
	all := slices.Clone(w.extra)
	for _, ofSource := range w.found {
		all = append(all, ofSource...)
	}
	w.all = merge(all)
	w.wake.Signal()
}

// merge returns the fewest prefixes that hold the same addresses, in order.
func merge(prefixes []netip.Prefix) []netip.Prefix {
	var builder netipx.IPSetBuilder
	for _, prefix := range prefixes {
		builder.AddPrefix(prefix)
	}
	set, _ := builder.IPSet() // It leaves out what is invalid.
	return set.Prefixes()
}
