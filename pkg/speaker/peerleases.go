package speaker

import (
	"context"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/liveness"
)

// readsPerSecond bounds what one speaker asks of the API server about others.
const readsPerSecond = 5

// peerLease is the Lease of a node that gossip cannot hear. It is compared only with its own past, so that clocks need not agree.
type peerLease struct {
	state             gossip.State
	version           string
	readAt, changedAt time.Time
	renewing          bool
}

// watchLeases tells gossip which silent nodes go on renewing their Leases. Their speakers run, so gossip is blocked.
func watchLeases(ctx context.Context, client *kube.Client, monitor *liveness.Monitor) {
	leases := map[string]*peerLease{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		peers, reads := monitor.View().Peers, 0
		maps.DeleteFunc(leases, func(name string, _ *peerLease) bool {
			peer, known := peers[name]
			return !known || peer.State == gossip.Up || peer.Restarting
		})
		for name, peer := range peers {
			if peer.State == gossip.Unknown || peer.State == gossip.Up || peer.Restarting {
				continue
			}
			// What its Lease said before its kernel fell silent counts no more.
			if old := leases[name]; old == nil || old.state == gossip.Blocked && peer.State == gossip.Down {
				leases[name] = &peerLease{}
			}
			l := leases[name]
			// A Held node's time is running out.
			if l.state = peer.State; reads < readsPerSecond && (l.state == gossip.Held || time.Since(l.readAt) >= renewInterval(len(peers))) {
				reads++
				l.read(ctx, client, name)
			}
			if monitor.View().Peers[name].State == l.state {
				monitor.Vouch(name, l.renewing)
			}
		}
	}, time.Second)
}

func (l *peerLease) read(ctx context.Context, client *kube.Client, node string) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lease, err := client.Leases(client.Namespace).Get(ctx, v1beta1.SpeakerLeasePrefix+node, metav1.GetOptions{})
	switch l.readAt = time.Now(); {
	case apierrors.IsNotFound(err):
		l.renewing, l.version = false, "none"
	case err != nil:
		// Without the API server nobody can renew, and nothing is learnt.
		l.changedAt = l.readAt
	case lease.ResourceVersion != l.version:
		l.renewing, l.version, l.changedAt = l.version != "", lease.ResourceVersion, l.readAt
	case time.Since(l.changedAt).Seconds() > float64(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)):
		l.renewing = false
	}
}
