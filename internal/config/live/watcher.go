package config

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// discoveryPeriod is how soon MetalLB's CRDs are noticed once they are installed.
const discoveryPeriod = 3 * time.Second

var resources = []string{"ipaddresspools", "l2advertisements", "bgpadvertisements", "bgppeers", "bfdprofiles", "communities"}

// Watcher follows the configuration objects in a cluster, and the Secrets that they name.
type Watcher struct {
	client *kube.Client
	wake   kube.Wake
	log    *slog.Logger

	ours, metallb []*follower
	changed       kube.Wake
	latest        atomic.Pointer[Objects]

	// The rest belongs to Run's goroutine.
	secrets   map[kube.Key]*secret
	passwords passwords
	running   sync.WaitGroup
}

// NewWatcher makes a Watcher that signals wake on each change. It reads our objects from
// the client's namespace, and MetalLB's from metallbNamespace unless that is empty.
func NewWatcher(client *kube.Client, metallbNamespace string, wake kube.Wake, log *slog.Logger) *Watcher {
	w := &Watcher{client: client, wake: wake, log: log, changed: kube.NewWake(), secrets: map[kube.Key]*secret{}}
	for _, resource := range resources {
		ours := v1beta1.GroupVersion.WithResource(resource)
		w.ours = append(w.ours, w.newFollower(ours.GroupResource().String(), client.Namespace, ours))
		if metallbNamespace == "" {
			continue
		}
		theirs := schema.GroupResource{Group: MetalLBGroup, Resource: resource}
		versions := []schema.GroupVersionResource{theirs.WithVersion("v1beta1")}
		if resource == "bgppeers" {
			versions = slices.Insert(versions, 0, theirs.WithVersion("v1beta2"))
		}
		f := w.newFollower(theirs.String(), metallbNamespace, versions...)
		f.optional = true
		w.metallb = append(w.metallb, f)
	}
	return w
}

func (w *Watcher) newFollower(what, namespace string, versions ...schema.GroupVersionResource) *follower {
	f := &follower{what: what, retry: kube.NewWake(), changed: w.changed, log: w.log}
	for _, version := range versions {
		f.versions = append(f.versions, w.client.Dynamic.Resource(version).Namespace(namespace))
	}
	return f
}

// Objects is nil until every object has been read, and a new pointer after each change.
func (w *Watcher) Objects() *Objects { return w.latest.Load() }

// Synced reports whether every object has been read.
func (w *Watcher) Synced() bool { return w.Objects() != nil }

// Run watches until ctx ends, and outlasts any absence of the API server.
func (w *Watcher) Run(ctx context.Context) {
	defer w.running.Wait()
	start := func(followers []*follower) {
		for _, f := range followers {
			w.running.Go(func() { f.run(ctx) })
		}
	}
	start(w.ours)
	// An API server that is starting forbids everything. Only once it has shown our
	// objects can its word on MetalLB's be taken.
	startMetalLB := sync.OnceFunc(func() {
		start(w.metallb)
		w.running.Go(func() { w.awaitMetalLB(ctx) })
	})
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.changed:
		}
		items, synced := collect(w.ours)
		if !synced {
			continue
		}
		startMetalLB()
		theirs, synced := collect(w.metallb)
		if items = append(items, theirs...); synced && w.followSecrets(ctx, items) {
			w.publish(items)
		}
	}
}

func collect(followers []*follower) (items []*unstructured.Unstructured, synced bool) {
	for _, f := range followers {
		objects, state := f.snapshot()
		if !state.synced {
			return nil, false
		}
		items = append(items, objects...)
	}
	return items, true
}

func (w *Watcher) publish(items []*unstructured.Unstructured) {
	last, passwords := w.Objects(), w.readPasswords(items)
	if last != nil && reflect.DeepEqual(last.Items, items) && maps.Equal(passwords, w.passwords) {
		return
	}
	w.passwords = passwords
	w.latest.Store(&Objects{Items: items, Password: passwords.lookUp})
	w.wake.Signal()
}

// awaitMetalLB has the followers of missing kinds try again when the group's discovery
// documents change. That is one small read a period, and needs no right to watch CRDs.
func (w *Watcher) awaitMetalLB(ctx context.Context) {
	var last string
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		missing := slices.DeleteFunc(slices.Clone(w.metallb), func(f *follower) bool {
			_, state := f.snapshot()
			return !state.missing
		})
		if len(missing) == 0 {
			last = ""
			return
		}
		if now := w.discoverMetalLB(ctx); now != last {
			last = now
			for _, f := range missing {
				f.retry.Signal()
			}
		}
	}, discoveryPeriod, 0.1, true)
}

func (w *Watcher) discoverMetalLB(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var documents []byte
	for _, version := range []string{"", "v1beta1"} {
		document, err := w.client.Discovery().RESTClient().Get().AbsPath("/apis", MetalLBGroup, version).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			break
		}
		documents = append(documents, document...)
	}
	return string(documents)
}
