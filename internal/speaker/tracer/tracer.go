// Package tracer answers the Trace objects that name this node. It reads what it needs from the API server
// when asked, and so shares nothing with the speaker's loop but the counters.
package tracer

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/probe"
)

const (
	// lifetime is when a Trace is deleted that its command has left behind.
	lifetime = 15 * time.Second
	// A node takes part in so many probes a second, and in so many at once after a pause.
	probesPerSecond, probeBurst = 2, 5
	guardCheckEvery             = 30 * time.Second
)

// Tracer answers one node's Traces.
type Tracer struct {
	Client *kube.Client
	Node   string
	// Traffic gives the node's current counts for a LoadBalancer.
	Traffic func(loadBalancer string) (*v1beta1.NodeTraffic, error)
	// Probing is told of each probe beforehand, so that it does not pass for a client. It gives the pods that refuse the clients.
	Probing func(loadBalancer string) []netip.Addr
	Guard   *probe.Guard
	Log     *slog.Logger

	traces  kube.Traces
	limiter *rate.Limiter
}

// Run answers until ctx ends.
func (t *Tracer) Run(ctx context.Context) {
	t.traces, t.limiter = t.Client.Traces(t.Client.Namespace), rate.NewLimiter(probesPerSecond, probeBurst)
	wake := kube.NewWake()
	feed := kube.NewFeed(t.traces, kube.Filter{Labels: v1beta1.LabelTraceNode + "=" + kube.TraceNodeLabel(t.Node)},
		func(trace *v1beta1.Trace) (*v1beta1.Trace, bool) { return trace, trace.Spec.Node == t.Node }, wake)
	go feed.Run(ctx)

	type answering struct {
		uid  types.UID
		stop context.CancelFunc
	}
	var running sync.WaitGroup
	defer running.Wait()
	open, guarded := map[kube.Key]answering{}, true // An earlier speaker may have left a guard.
	ticker := time.NewTicker(guardCheckEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if guarded {
				gone, err := t.Guard.RemoveIdle()
				guarded = len(open) > 0 || !gone && err == nil
			}
		case <-wake:
		}
		for key, trace := range feed.Drain() {
			if old, ok := open[key]; ok {
				if trace != nil && trace.UID == old.uid {
					continue
				}
				old.stop()
				delete(open, key)
			}
			if trace != nil {
				ctx, stop := context.WithTimeout(ctx, lifetime)
				open[key], guarded = answering{trace.UID, stop}, guarded || trace.Spec.Probe != nil
				running.Go(func() { t.serve(ctx, trace) })
			}
		}
	}
}

// serve answers a Trace, and deletes it if it is still there when ctx runs out.
func (t *Tracer) serve(ctx context.Context, trace *v1beta1.Trace) {
	var err error
	switch {
	case trace.Status.Phase == v1beta1.TraceWatching:
		err = errors.New("the speaker has restarted; trace again")
	case trace.Status.Phase != "":
	case trace.Spec.Probe != nil:
		err = t.follow(ctx, trace)
	default:
		status := v1beta1.TraceStatus{Phase: v1beta1.TraceDone}
		if status.Traffic, err = t.Traffic(trace.Spec.LoadBalancer); err == nil {
			err = t.report(ctx, trace, status)
		}
	}
	if errors.Is(err, probe.ErrPortInUse) {
		err = t.report(ctx, trace, v1beta1.TraceStatus{Phase: v1beta1.TracePortInUse})
	} else if err != nil {
		err = t.report(ctx, trace, v1beta1.TraceStatus{Phase: v1beta1.TraceFailed, Message: err.Error()})
	}
	if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
		t.Log.Warn("cannot answer a Trace", "trace", trace.Name, "error", err)
	}

	if <-ctx.Done(); errors.Is(ctx.Err(), context.DeadlineExceeded) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if err := t.traces.Delete(ctx, trace.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &trace.UID}}); err != nil && !apierrors.IsNotFound(err) {
			t.Log.Warn("cannot delete an old Trace", "trace", trace.Name, "error", err)
		}
	}
}

// report writes a status that is new, and keeps trace current.
func (t *Tracer) report(ctx context.Context, trace *v1beta1.Trace, status v1beta1.TraceStatus) error {
	if equality.Semantic.DeepEqual(trace.Status, status) {
		return nil
	}
	next := *trace
	next.Status = status
	written, err := t.traces.UpdateStatus(ctx, &next, metav1.UpdateOptions{})
	if err == nil {
		*trace = *written
	}
	return err
}
