package kube

import (
	"context"
	"fmt"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Key is an object's namespace and name.
type Key = types.NamespacedName

// Source is the listing half of a typed or dynamic client.
type Source[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Filter narrows a watch on the server.
type Filter struct{ Labels, Fields string }

// Wake tells the goroutine that owns some state that there is work. Signals coalesce.
type Wake chan struct{}

// NewWake makes a Wake.
func NewWake() Wake { return make(Wake, 1) }

// Signal never blocks.
func (w Wake) Signal() {
	select {
	case w <- struct{}{}:
	default:
	}
}

// Feed watches one kind of object and hands slim values to one goroutine. Unlike an
// informer it keeps no objects, and changes to one object coalesce until drained.
type Feed[V any] struct {
	reflector *cache.Reflector
	wake      Wake

	mu      sync.Mutex
	synced  bool
	known   map[Key]string // resource versions, to find what a new list changed
	pending map[Key]V
}

// NewFeed makes a Feed that signals wake on each change. slim runs on the watch's
// goroutine and owns the object; when it returns false the object counts as absent.
func NewFeed[T any, PT pointerToObject[T], L runtime.Object, V any](
	source Source[L], filter Filter, slim func(PT) (V, bool), wake Wake,
) *Feed[V] {
	narrow := func(options metav1.ListOptions) metav1.ListOptions {
		options.LabelSelector, options.FieldSelector = filter.Labels, filter.Fields
		return options
	}
	listWatch := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options = narrow(options)
			// "0" allows a stale list, and acting on one could hand out an address twice.
			if options.ResourceVersion == "0" {
				options.ResourceVersion = ""
			}
			return source.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return source.Watch(ctx, narrow(options))
		},
	}
	feed := &Feed[V]{wake: wake, known: map[Key]string{}, pending: map[Key]V{}}
	feed.reflector = cache.NewReflectorWithOptions(listWatch, PT(new(T)), store[PT, V]{feed, slim}, cache.ReflectorOptions{
		Name: fmt.Sprintf("%T", PT(nil)),
		// The default backs off to a minute, long after the API server is back.
		Backoff: &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 4, Cap: 2 * time.Second},
	})
	return feed
}

// Run watches until ctx ends, and outlasts any absence of the API server.
func (f *Feed[V]) Run(ctx context.Context) { f.reflector.RunWithContext(ctx) }

// Synced reports whether the first list is in: the next Drain completes the picture.
func (f *Feed[V]) Synced() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.synced
}

// Drain returns what has changed since the last call. An object that has gone has the zero value.
func (f *Feed[V]) Drain() map[Key]V {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pending) == 0 {
		return nil
	}
	changes := f.pending
	f.pending = map[Key]V{}
	return changes
}

// record reports whether the object is news. The caller holds the lock.
func (f *Feed[V]) record(object *slimmed[V]) bool {
	version, known := f.known[object.key]
	switch {
	case object.present && (!known || version != object.version):
		f.known[object.key] = object.version
		f.pending[object.key] = object.value
	case !object.present && known:
		delete(f.known, object.key)
		f.pending[object.key] = *new(V)
	default:
		return false
	}
	return true
}

func (f *Feed[V]) apply(object *slimmed[V]) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.record(object) {
		f.wake.Signal()
	}
}

// slimmed is what is left of an object.
type slimmed[V any] struct {
	key     Key
	version string
	value   V
	present bool
}

// GetObjectMeta lets the reflector index a streamed list.
func (s *slimmed[V]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: s.key.Namespace, Name: s.key.Name, ResourceVersion: s.version}
}

// store adapts a Feed to the reflector's untyped interface.
type store[T Object, V any] struct {
	feed *Feed[V]
	slim func(T) (V, bool)
}

func keyOf(object metav1.Object) Key {
	return Key{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (s store[T, V]) reduce(item any) *slimmed[V] {
	if done, ok := item.(*slimmed[V]); ok {
		return done
	}
	object := item.(T)
	result := &slimmed[V]{key: keyOf(object), version: object.GetResourceVersion()}
	result.value, result.present = s.slim(object)
	return result
}

// Transformer slims a streamed list as it arrives, so the whole of it is never in memory.
func (s store[T, V]) Transformer() cache.TransformFunc {
	return func(item any) (any, error) { return s.reduce(item), nil }
}

func (s store[T, V]) Add(item any) error { return s.Update(item) }

func (s store[T, V]) Update(item any) error {
	s.feed.apply(s.reduce(item))
	return nil
}

func (s store[T, V]) Delete(item any) error {
	s.feed.apply(&slimmed[V]{key: keyOf(item.(T))})
	return nil
}

func (s store[T, V]) Replace(items []any, _ string) error {
	listed := make(map[Key]*slimmed[V], len(items))
	for _, item := range items {
		object := s.reduce(item)
		listed[object.key] = object
	}
	s.feed.mu.Lock()
	defer s.feed.mu.Unlock()
	for key := range s.feed.known {
		if listed[key] == nil {
			s.feed.record(&slimmed[V]{key: key})
		}
	}
	for _, object := range listed {
		s.feed.record(object)
	}
	s.feed.synced = true
	s.feed.wake.Signal()
	return nil
}

func (store[T, V]) Resync() error { return nil }
