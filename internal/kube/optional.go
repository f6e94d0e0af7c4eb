package kube

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// A kind that is not served is asked for ever less often: it may be installed after us, or never.
const firstPause, longestPause = 250 * time.Millisecond, 30 * time.Second

// Optional is a Source, for a Feed, of a kind that the API server may not have. A missing kind has no
// objects. One that cannot be read keeps those last read, since a server that is starting forbids everything.
type Optional struct {
	// What names the objects in the log.
	What string
	// Versions are the resources that may hold them. The first that is served counts.
	Versions []dynamic.ResourceInterface
	// Wake is signalled when Refusal changes.
	Wake Wake
	Log  *slog.Logger

	// listed is the index of the version that the Feed has, or len(Versions) for none.
	listed int

	mu      sync.Mutex
	since   time.Time
	refusal error
}

// Refusal is the error with which the API server has been answering, if any, and for how long.
func (o *Optional) Refusal() (time.Duration, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.since), o.refusal
}

// FirstServed gives the index of the first version that the API server has, or their number.
func (o *Optional) FirstServed(ctx context.Context, fields string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, longestPause)
	defer cancel()
	var unconverted error
	for i, version := range o.Versions {
		_, err := version.List(ctx, metav1.ListOptions{FieldSelector: fields, Limit: 1})
		switch {
		case err != nil && strings.Contains(err.Error(), "conversion webhook"):
			unconverted = err // Once a webhook is gone, only the version that is stored can be read.
		case !apierrors.IsNotFound(err):
			return i, err
		}
	}
	return len(o.Versions), unconverted
}

// await asks until the API server gives an answer other than unwanted.
func (o *Optional) await(ctx context.Context, fields string, unwanted int) (int, error) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		i, err := o.FirstServed(ctx, fields)
		if o.note(err); err == nil && i != unwanted {
			return i, nil
		}
		if err != nil && !apierrors.IsForbidden(err) {
			pause = min(pause, 2*time.Second) // The server is away, and will be back.
		}
		select {
		case <-ctx.Done():
			return 0, io.EOF // The one error that a reflector does not log.
		case <-time.After(pause):
		}
	}
}

func (o *Optional) note(err error) {
	if _, answered := errors.AsType[*apierrors.StatusError](err); err != nil && !answered {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if err != nil && o.refusal == nil {
		o.since = time.Now()
		o.Log.Warn("cannot read "+o.What+"; will keep trying", "error", err)
	}
	if err != nil || o.refusal != nil {
		o.Wake.Signal()
	}
	o.refusal = err
}

// List implements Source.
func (o *Optional) List(ctx context.Context, options metav1.ListOptions) (_ *unstructured.UnstructuredList, err error) {
	if o.listed, err = o.await(ctx, options.FieldSelector, -1); err != nil || o.listed == len(o.Versions) {
		return &unstructured.UnstructuredList{}, err
	}
	options.ResourceVersion = "" // It may be another resource's.
	return o.Versions[o.listed].List(ctx, options)
}

// Watch implements Source. It has the Feed list again when another version has become the first served.
func (o *Optional) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	streamsList, unwanted := options.SendInitialEvents != nil, -1
	if !streamsList && o.listed == len(o.Versions) {
		unwanted = o.listed
	}
	first, err := o.await(ctx, options.FieldSelector, unwanted)
	switch {
	case err != nil:
		return nil, err
	case streamsList && first == len(o.Versions):
		return nil, errors.ErrUnsupported // A plain list follows.
	case !streamsList && first != o.listed:
		return nil, apierrors.NewResourceExpired("another version is served now")
	}
	if o.listed = first; first > 0 {
		options.TimeoutSeconds = new(int64(longestPause.Seconds() / 3))
	}
	return o.Versions[first].Watch(ctx, options)
}
