package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/controller/agenda"
	"github.com/lb-controller/lb-controller/internal/controller/core"
	"github.com/lb-controller/lb-controller/internal/kube"
)

const (
	fieldManager = "lb-controller"
	writeTimeout = 15 * time.Second
	cloudTimeout = 20 * time.Minute
	// maxCloudCalls is how many routine calls start at once. One that takes longer
	// than slotTime gives up its place, so that slow ones hold up no others.
	maxCloudCalls = 16
	slotTime      = time.Second
)

// sender carries out what the core wants, each write and call on a goroutine of its own.
type sender struct {
	Options
	metrics  *metrics
	fence    func() error
	workers  *sync.WaitGroup
	events   record.EventRecorder
	outcomes chan func(*core.Core)
	slots    chan struct{}
	// cancels belongs to the loop's goroutine.
	cancels map[*agenda.Call]context.CancelFunc
}

func newSender(ctx context.Context, options Options, metrics *metrics, fence func() error, workers *sync.WaitGroup) *sender {
	return &sender{
		options, metrics, fence, workers, options.Client.Recorder(ctx, fieldManager),
		make(chan func(*core.Core), 256), make(chan struct{}, maxCloudCalls), map[*agenda.Call]context.CancelFunc{},
	}
}

func (s *sender) carryOut(term context.Context, wanted agenda.Output) {
	post := func(outcome func(*core.Core)) {
		select {
		case s.outcomes <- outcome:
		case <-term.Done():
		}
	}
	for _, w := range wanted.Writes {
		s.workers.Go(func() {
			written, err := s.write(term, w)
			post(func(c *core.Core) { c.Wrote(time.Now(), w, written, err) })
		})
	}
	for _, call := range wanted.Calls {
		ctx, cancel := context.WithTimeout(term, cloudTimeout)
		s.cancels[call] = cancel
		s.workers.Go(func() {
			defer cancel()
			err := s.call(ctx, call)
			post(func(c *core.Core) {
				delete(s.cancels, call)
				c.Called(time.Now(), call, err)
			})
		})
	}
	for _, call := range wanted.Cancel {
		s.cancels[call]()
	}
	for _, event := range wanted.Events {
		s.events.Event(event.Service, event.Type, event.Reason, event.Message)
	}
}

func (s *sender) call(ctx context.Context, call *agenda.Call) error {
	if call.Routine {
		select {
		case <-ctx.Done():
		case s.slots <- struct{}{}:
			release := sync.OnceFunc(func() { <-s.slots })
			time.AfterFunc(slotTime, release)
			defer release()
		}
	}
	if err := cmp.Or(ctx.Err(), s.fence()); err != nil {
		return err
	}
	return call.Run(ctx, s.Provider)
}

func (s *sender) write(ctx context.Context, w *agenda.Write) (runtime.Object, error) {
	if err := s.fence(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	switch client := s.Client; object := w.Object.(type) {
	case *v1beta1.LoadBalancer:
		if s.metrics.writes.WithLabelValues("LoadBalancer").Inc(); w.Verb == agenda.UpdateStatus {
			return client.LoadBalancers.UpdateStatus(ctx, object, metav1.UpdateOptions{FieldManager: fieldManager})
		}
		return request(ctx, client.LoadBalancers, w, object)
	case *corev1.Service:
		s.metrics.writes.WithLabelValues("Service").Inc()
		return request(ctx, client.CoreV1().Services(object.Namespace), w, object)
	case *v1beta1.AddressProbe:
		s.metrics.writes.WithLabelValues("AddressProbe").Inc()
		return request(ctx, client.AddressProbes, w, object)
	case *corev1.Secret:
		return request(ctx, client.CoreV1().Secrets(client.Namespace), w, object)
	case *coordinationv1.Lease:
		return request(ctx, client.Leases(client.Namespace), w, object)
	case *corev1.Event:
		if existing, err := client.CoreV1().Events(object.Namespace).Get(ctx, object.Name, metav1.GetOptions{}); err == nil {
			return existing, nil
		}
		return request(ctx, client.CoreV1().Events(object.Namespace), w, object)
	case *unstructured.Unstructured:
		return client.Dynamic.Resource(v1beta1.GroupVersion.WithResource(config.Resources[object.GetKind()])).Namespace(client.Namespace).
			Patch(ctx, object.GetName(), types.MergePatchType, w.Patch, metav1.PatchOptions{FieldManager: fieldManager}, "status")
	}
	return nil, fmt.Errorf("cannot write a %T", w.Object)
}

type resource[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
	Delete(context.Context, string, metav1.DeleteOptions) error
}

func request[T kube.Object](ctx context.Context, client resource[T], w *agenda.Write, object T) (runtime.Object, error) {
	var options metav1.DeleteOptions
	switch version := object.GetResourceVersion(); {
	case w.Verb == agenda.Create:
		return client.Create(ctx, object, metav1.CreateOptions{FieldManager: fieldManager})
	case w.Verb == agenda.Update:
		return client.Update(ctx, object, metav1.UpdateOptions{FieldManager: fieldManager})
	case w.Verb == agenda.Patch:
		return client.Patch(ctx, object.GetName(), types.MergePatchType, w.Patch, metav1.PatchOptions{FieldManager: fieldManager})
	case w.Verb == agenda.PatchStatus:
		return client.Patch(ctx, object.GetName(), types.MergePatchType, w.Patch, metav1.PatchOptions{FieldManager: fieldManager}, "status")
	case version != "":
		options.Preconditions = &metav1.Preconditions{ResourceVersion: &version}
	}
	return nil, client.Delete(ctx, object.GetName(), options)
}

// keepGossipKey creates the speakers' key whenever there is none, so deleting the Secret rotates it.
func (s *sender) keepGossipKey(ctx context.Context) {
	wake, exists := kube.NewWake(), false
	feed := s.Client.SecretFeed(kube.GossipSecret, wake)
	s.workers.Go(func() { feed.Run(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		}
		synced := feed.Synced()
		for _, secret := range feed.Drain() {
			exists = secret != nil
		}
		if exists || !synced {
			continue
		}
		key := make([]byte, 32)
		_, _ = rand.Read(key) // It never fails.
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: kube.GossipSecret}, Data: map[string][]byte{kube.GossipSecretKey: key}}
		if _, err := s.write(ctx, &agenda.Write{Verb: agenda.Create, Object: secret}); err != nil && !apierrors.IsAlreadyExists(err) && ctx.Err() == nil {
			s.Log.Warn("cannot create the gossip key, and speakers wait for it", "secret", kube.GossipSecret, "error", err)
			time.AfterFunc(5*time.Second, wake.Signal)
		}
	}
}
