package speaker

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/decide"
)

const (
	requestTimeout = 5 * time.Second
	retryDelay     = 500 * time.Millisecond
)

// writer writes the Speaker object, so that the loop never waits for the API server.
// It retries nothing: the loop sends what is true by then.
type writer struct {
	client  *kube.Client
	options Options
	metrics metrics
	wake    kube.Wake

	next chan *v1beta1.Speaker
	// busy is true while write must not be called, and failed when the last one did.
	busy, failed atomic.Bool
	// rewrite has the last report written again, when the loop has become stuck or is so no more.
	rewrite kube.Wake
	// stored is the object as last seen, or nil. It belongs to run.
	stored *v1beta1.Speaker
}

func newWriter(client *kube.Client, options Options, metrics metrics, wake kube.Wake) *writer {
	return &writer{client: client, options: options, metrics: metrics, wake: wake, next: make(chan *v1beta1.Speaker, 1), rewrite: kube.NewWake()}
}

func (w *writer) write(node *cluster.Node, status v1beta1.SpeakerStatus) {
	w.busy.Store(true)
	w.next <- &v1beta1.Speaker{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: ownedBy(node)}, Status: status}
}

func ownedBy(node *cluster.Node) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
}

// withStall speaks for a loop that is stuck, and leaves out its progress, which may no longer be true.
func (w *writer) withStall(speaker *v1beta1.Speaker) *v1beta1.Speaker {
	stall := w.options.Health.Live()
	if stall == nil {
		return speaker
	}
	speaker = speaker.DeepCopy()
	status := &speaker.Status
	status.Progress, status.Layer2Addresses = nil, 0
	status.Faults = slices.Insert(status.Faults[:min(len(status.Faults), decide.MaxFaults-1)], 0, v1beta1.Fault{Reason: cluster.ReasonNodeFailed, Message: stall.Error()})
	return speaker
}

func (w *writer) run(ctx context.Context) {
	for speaker := (*v1beta1.Speaker)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-w.rewrite:
			if speaker != nil && w.store(ctx, speaker) != nil {
				time.AfterFunc(retryDelay, w.rewrite.Signal)
			}
		case speaker = <-w.next:
			start := time.Now()
			err := w.store(ctx, speaker)
			if ctx.Err() != nil {
				return
			}
			if failedBefore := w.failed.Swap(err != nil); err != nil {
				w.metrics.writeErrors.WithLabelValues("speaker").Inc()
				if !failedBefore {
					w.options.Log.Warn("cannot write this node's Speaker; traffic is not affected", "error", err)
				}
				sleep(ctx, retryDelay)
			} else if len(speaker.Status.Progress) > decide.MaxProgress/32 {
				// Every node reads every write, so under load they had better be few and full.
				sleep(ctx, min(4*time.Since(start), retryDelay))
			}
			w.busy.Store(false)
			w.wake.Signal()
		}
	}
}

func (w *writer) store(ctx context.Context, speaker *v1beta1.Speaker) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	speaker = w.withStall(speaker)
	var err error
	w.stored, err = upsert(ctx, w.client.Speakers, w.stored, speaker, func(stored *v1beta1.Speaker) {
		stored.OwnerReferences, stored.Status = speaker.OwnerReferences, speaker.Status
		// One empty entry has the server stop tracking who wrote which field, which only costs it time here.
		stored.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	})
	return err
}

// objects is the part of a typed client that upsert needs.
type objects[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (*T, error)
	Create(context.Context, *T, metav1.CreateOptions) (*T, error)
	Update(context.Context, *T, metav1.UpdateOptions) (*T, error)
}

// upsert applies edit to the stored object, or creates fresh if there is none. It
// takes one request when last, which may be nil, is up to date. On an error it returns nil.
func upsert[T any, PT interface {
	*T
	GetName() string
}](ctx context.Context, client objects[T], last, fresh PT, edit func(PT)) (PT, error) {
	if last != nil {
		edit(last)
		stored, err := client.Update(ctx, last, metav1.UpdateOptions{})
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			return orNil(stored, err)
		}
	}
	stored, err := client.Get(ctx, fresh.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return orNil(client.Create(ctx, fresh, metav1.CreateOptions{}))
	}
	if err != nil {
		return nil, err
	}
	edit(stored)
	return orNil(client.Update(ctx, stored, metav1.UpdateOptions{}))
}

func orNil[T any](object *T, err error) (*T, error) {
	if err != nil {
		return nil, err
	}
	return object, nil
}

// sleep returns early when ctx ends.
func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}
