// Package live reads the configuration objects of a cluster, and the Secrets that they name, for package config to judge.
package live

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// Watcher follows the objects and the Secrets.
type Watcher struct {
	client        *kube.Client
	wake, changed kube.Wake
	log           *slog.Logger
	latest        atomic.Pointer[config.Objects]

	// The rest belongs to Run's goroutine.
	ours, metallb []*mirror
	secrets       map[kube.Key]*mirror
	passwords     passwords
	running       sync.WaitGroup
}

// mirror is a copy of the objects of one kind.
type mirror struct {
	source  kube.Source[*unstructured.UnstructuredList]
	feed    *kube.Feed[*unstructured.Unstructured]
	stop    context.CancelFunc
	objects map[string]*unstructured.Unstructured
}

func (m *mirror) forbidden() bool {
	optional, ok := m.source.(*kube.Optional)
	if !ok {
		return false
	}
	_, err := optional.Refusal()
	return apierrors.IsForbidden(err)
}

// NewWatcher makes a Watcher that signals wake on each change. It reads our objects from
// the client's namespace, and MetalLB's from metallbNamespace unless that is empty.
func NewWatcher(client *kube.Client, metallbNamespace string, wake kube.Wake, log *slog.Logger) *Watcher {
	w := &Watcher{client: client, wake: wake, log: log, changed: kube.NewWake(), secrets: map[kube.Key]*mirror{}}
	for _, resource := range slices.Sorted(maps.Values(config.Resources)) {
		w.ours = append(w.ours, &mirror{source: client.Dynamic.Resource(v1beta1.GroupVersion.WithResource(resource)).Namespace(client.Namespace)})
		theirs := schema.GroupResource{Group: config.MetalLBGroup, Resource: resource}
		switch {
		case metallbNamespace == "":
		case resource == "bgppeers":
			w.metallb = append(w.metallb, w.optional(theirs, metallbNamespace, "v1beta2", "v1beta1"))
		default:
			w.metallb = append(w.metallb, w.optional(theirs, metallbNamespace, "v1beta1"))
		}
	}
	return w
}

func (w *Watcher) optional(resource schema.GroupResource, namespace string, versions ...string) *mirror {
	source := &kube.Optional{What: resource.String() + " in " + namespace, Wake: w.changed, Log: w.log}
	for _, version := range versions {
		source.Versions = append(source.Versions, w.client.Dynamic.Resource(resource.WithVersion(version)).Namespace(namespace))
	}
	return &mirror{source: source}
}

// Objects is nil until every object has been read, and a new pointer after each change.
func (w *Watcher) Objects() *config.Objects { return w.latest.Load() }

// Synced reports whether every object has been read.
func (w *Watcher) Synced() bool { return w.Objects() != nil }

// Run watches until ctx ends, and outlasts any absence of the API server.
func (w *Watcher) Run(ctx context.Context) {
	defer w.running.Wait()
	for ctx.Err() == nil {
		// An API server that is starting forbids everything. Only once it has shown our
		// objects does it mean that about MetalLB's.
		if items, synced := w.read(ctx, kube.Filter{}, w.ours...); synced {
			theirs, synced := w.read(ctx, kube.Filter{}, w.metallb...)
			if items = append(items, theirs...); synced && w.readSecrets(ctx, items) {
				w.publish(items)
			}
		}
		select {
		case <-ctx.Done():
		case <-w.changed:
		}
	}
}

// read brings mirrors up to date, and starts those that do not run yet.
func (w *Watcher) read(ctx context.Context, filter kube.Filter, mirrors ...*mirror) (items []*unstructured.Unstructured, synced bool) {
	synced = true
	for _, m := range mirrors {
		if m.feed == nil {
			ctx, stop := context.WithCancel(ctx)
			m.feed, m.stop, m.objects = kube.NewFeed(m.source, filter, asWritten, w.changed), stop, map[string]*unstructured.Unstructured{}
			w.running.Go(func() { m.feed.Run(ctx) })
		}
		synced = synced && (m.feed.Synced() || m.forbidden())
		for key, object := range m.feed.Drain() {
			if m.objects[key.Name] = object; object == nil {
				delete(m.objects, key.Name)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(m.objects)) {
			items = append(items, m.objects[name])
		}
	}
	return items, synced
}

// asWritten drops what changes with each write of an object's status.
func asWritten(object *unstructured.Unstructured) (*unstructured.Unstructured, bool) {
	object = object.DeepCopy() // The watch still needs the resource version.
	delete(object.Object, "status")
	object.SetResourceVersion("")
	object.SetManagedFields(nil)
	return object, true
}

func (w *Watcher) publish(items []*unstructured.Unstructured) {
	last, passwords := w.Objects(), w.readPasswords(items)
	if last != nil && reflect.DeepEqual(last.Items, items) && maps.Equal(passwords, w.passwords) {
		return
	}
	w.passwords = passwords
	w.latest.Store(&config.Objects{Items: items, Password: passwords.lookUp})
	w.wake.Signal()
}

// List reads once what a Watcher follows, Secrets aside. Beside an error it returns all that could be read.
func List(ctx context.Context, client *kube.Client, metallbNamespace string) (items []*unstructured.Unstructured, failure error) {
	w := NewWatcher(client, metallbNamespace, nil, nil)
	for _, m := range slices.Concat(w.ours, w.metallb) {
		if optional, ok := m.source.(*kube.Optional); ok {
			i, err := optional.FirstServed(ctx, "")
			if failure = cmp.Or(failure, err); err != nil || i == len(optional.Versions) {
				continue
			}
			m.source = optional.Versions[i]
		}
		list, err := m.source.List(ctx, metav1.ListOptions{})
		if failure = cmp.Or(failure, err); err == nil {
			for i := range list.Items {
				item, _ := asWritten(&list.Items[i])
				items = append(items, item)
			}
		}
	}
	return items, failure
}
