package speaker

import (
	"context"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/kube"
)

// renewalsPerLease is how many renewals may be missed before a Lease expires.
const renewalsPerLease = 5

// renewInterval keeps all speakers' renewals together under 50 a second.
func renewInterval(speakers int) time.Duration {
	return 5 * time.Second * time.Duration(1+speakers/250)
}

// lease tells the controller that this node's report still counts.
type lease struct {
	options Options
	client  *kube.Client
	metrics metrics
	wake    kube.Wake

	// node is nil until there is a report, and while the Node does not exist.
	node     atomic.Pointer[cluster.Node]
	speakers atomic.Int64
	// stored belongs to run.
	stored *coordinationv1.Lease
}

func newLease(client *kube.Client, options Options, metrics metrics) *lease {
	return &lease{options: options, client: client, metrics: metrics, wake: kube.NewWake()}
}

func (l *lease) set(node *cluster.Node, speakers int) {
	l.speakers.Store(int64(speakers))
	if l.node.Swap(node) == nil && node != nil {
		l.wake.Signal()
	}
}

func (l *lease) run(ctx context.Context) {
	for failing := false; ; {
		interval := renewInterval(int(l.speakers.Load()))
		if ctx.Err() != nil {
			// The node forwards on while its speaker restarts, so its report must outlast the hold.
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = l.renew(last, l.options.RestartHold+interval) // At worst the Lease expires early.
			return
		}
		err := l.renew(ctx, renewalsPerLease*interval)
		if err != nil && ctx.Err() == nil {
			l.metrics.writeErrors.WithLabelValues("lease").Inc()
			if !failing {
				l.options.Log.Warn("cannot renew this node's Lease; traffic is not affected", "error", err)
			}
			interval /= renewalsPerLease
		}
		failing = err != nil
		select {
		case <-ctx.Done():
		case <-l.wake:
		case <-time.After(interval):
		}
	}
}

func (l *lease) renew(ctx context.Context, duration time.Duration) error {
	node := l.node.Load()
	if node == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	edit := func(lease *coordinationv1.Lease) {
		metav1.SetMetaDataLabel(&lease.ObjectMeta, kube.SpeakerLeaseLabel, "true")
		lease.OwnerReferences = ownedBy(node)
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity: &node.Name, LeaseDurationSeconds: ptr.To(int32(duration.Seconds())), RenewTime: ptr.To(metav1.NowMicro()),
		}
	}
	fresh := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: v1beta1.SpeakerLeasePrefix + node.Name}}
	edit(fresh)
	var err error
	l.stored, err = upsert(ctx, l.client.Leases(l.client.Namespace), l.stored, fresh, edit)
	return err
}
