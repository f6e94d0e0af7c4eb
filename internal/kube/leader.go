package kube

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"
)

// The timings of client-go's leader election, with which a Candidate may share a Lease.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// ErrNotLeader is what Fence returns.
var ErrNotLeader = errors.New("the leader's Lease was not renewed in time")

type leases interface {
	Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error)
	Create(context.Context, *coordinationv1.Lease, metav1.CreateOptions) (*coordinationv1.Lease, error)
	Update(context.Context, *coordinationv1.Lease, metav1.UpdateOptions) (*coordinationv1.Lease, error)
}

// Candidate campaigns for the LeaderLease.
type Candidate struct {
	Leases   leases
	Identity string
	Log      *slog.Logger

	// lease has been as it is since seen, by our own clock. So clocks need not agree.
	lease   *coordinationv1.Lease
	seen    time.Time
	renewed atomic.Pointer[time.Time]
}

// Fence fails unless the Lease is ours for some seconds more. A process that was frozen wakes up
// believing that it leads, so any goroutine must ask before it writes.
func (c *Candidate) Fence() error {
	if renewed := c.renewed.Load(); renewed == nil || time.Since(*renewed) > renewDeadline {
		return ErrNotLeader
	}
	return nil
}

// Lead waits for the Lease, and runs lead with a context that ends when that is lost or ctx ends.
// The Lease is given up only after lead has returned.
func (c *Candidate) Lead(ctx context.Context, lead func(context.Context) error) error {
	for !c.claim(ctx) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait.Jitter(retryPeriod, 0.5)):
		}
	}
	term, end := context.WithCancel(ctx)
	defer end()
	result := make(chan error)
	go func() { result <- lead(term) }()
	renewal := time.NewTicker(retryPeriod)
	defer renewal.Stop()
	for {
		select {
		case err := <-result:
			c.release()
			return err
		case <-renewal.C:
			// A term that has had a gap is over, even if nobody else has taken the Lease.
			if c.Fence() != nil || !c.claim(context.WithoutCancel(ctx)) && c.Fence() != nil {
				c.Log.Warn("no longer leading", "error", ErrNotLeader)
				renewal.Stop()
				end()
			}
		}
	}
}

func (c *Candidate) holds() bool {
	return c.lease != nil && ptr.Deref(c.lease.Spec.HolderIdentity, "") == c.Identity
}

// claim takes or renews the Lease.
func (c *Candidate) claim(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, renewDeadline/2)
	defer cancel()
	if c.holds() && c.write(ctx) == nil {
		return true
	}
	lease, err := c.Leases.Get(ctx, LeaderLease, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease, err = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: LeaderLease}}, nil
	}
	if err == nil {
		if c.lease == nil || lease.ResourceVersion != c.lease.ResourceVersion {
			c.lease, c.seen = lease, time.Now()
		}
		duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
		if !c.holds() && ptr.Deref(lease.Spec.HolderIdentity, "") != "" && time.Since(c.seen) < duration {
			c.renewed.Store(nil)
			return false
		}
		err = c.write(ctx)
	}
	if err != nil && !errors.Is(err, context.Canceled) && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		c.Log.Error("cannot claim the leader's Lease", "error", err)
	}
	return err == nil
}

func (c *Candidate) write(ctx context.Context) (err error) {
	lease, now := c.lease.DeepCopy(), metav1.NowMicro()
	if spec := &lease.Spec; !c.holds() {
		spec.HolderIdentity, spec.AcquireTime, spec.LeaseTransitions = &c.Identity, &now, new(ptr.Deref(spec.LeaseTransitions, -1)+1)
	}
	lease.Spec.RenewTime, lease.Spec.LeaseDurationSeconds = &now, new(int32(leaseDuration.Seconds()))
	if lease.ResourceVersion == "" {
		lease, err = c.Leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease, err = c.Leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		c.lease, c.seen = lease, time.Now()
		c.renewed.Store(&now.Time)
	}
	return err
}

// release spares the next leader the wait. If it fails, the Lease expires.
func (c *Candidate) release() {
	if c.renewed.Store(nil); !c.holds() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), retryPeriod)
	defer cancel()
	lease := c.lease.DeepCopy()
	lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds = new(""), new(int32(1))
	_, _ = c.Leases.Update(ctx, lease, metav1.UpdateOptions{})
}
