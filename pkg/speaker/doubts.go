package speaker

import (
	"context"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/lb-controller/lb-controller/internal/kube"
	"github.com/lb-controller/lb-controller/pkg/speaker/internal/liveness"
)

// readsPerSecond bounds what one speaker asks of the API server about others.
const readsPerSecond = 5

// doubts reads the Leases of nodes that gossip cannot hear. One that goes on being
// renewed shows that the node's speaker runs, and that gossip is blocked.
type doubts struct {
	client  *kube.Client
	monitor *liveness.Monitor
	wake    kube.Wake

	mu       sync.Mutex
	nodes    map[string]*doubt
	interval time.Duration
}

// doubt compares a Lease only with its own past, so that clocks need not agree.
type doubt struct {
	state     liveness.State
	readAt    time.Time
	version   string
	changedAt time.Time
	running   bool
}

func newDoubts(client *kube.Client, monitor *liveness.Monitor, wake kube.Wake) *doubts {
	return &doubts{client: client, monitor: monitor, wake: wake, nodes: map[string]*doubt{}}
}

func (d *doubts) set(peers map[string]liveness.Peer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.interval = renewInterval(len(peers))
	maps.DeleteFunc(d.nodes, func(name string, _ *doubt) bool {
		peer, known := peers[name]
		return !known || peer.State == liveness.Up || peer.Restarting
	})
	for name, peer := range peers {
		if peer.State == liveness.Unknown || peer.State == liveness.Up || peer.Restarting {
			continue
		}
		// What its Lease said before its kernel fell silent counts no more.
		if old := d.nodes[name]; old == nil || old.state == liveness.Blocked && peer.State == liveness.Down {
			d.nodes[name] = &doubt{}
		}
		d.nodes[name].state = peer.State
	}
}

func (d *doubts) isRunning(node string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.nodes[node] != nil && d.nodes[node].running
}

func (d *doubts) run(ctx context.Context) {
	for ctx.Err() == nil {
		for name, doubt := range d.due() {
			d.read(ctx, name, doubt)
		}
		sleep(ctx, time.Second)
	}
}

func (d *doubts) due() map[string]*doubt {
	d.mu.Lock()
	defer d.mu.Unlock()
	due := map[string]*doubt{}
	for name, doubt := range d.nodes {
		// A Held node's time is running out.
		if len(due) < readsPerSecond && (doubt.state == liveness.Held || time.Since(doubt.readAt) >= d.interval) {
			due[name] = doubt
		}
	}
	return due
}

func (d *doubts) read(ctx context.Context, name string, doubt *doubt) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lease, err := d.client.CoordinationV1().Leases(d.client.Namespace).Get(ctx, kube.SpeakerLeasePrefix+name, metav1.GetOptions{})

	d.mu.Lock()
	defer d.mu.Unlock()
	before := doubt.running
	doubt.readAt = time.Now()
	switch {
	case apierrors.IsNotFound(err):
		doubt.running, doubt.version = false, "none"
	case err != nil:
		// Without the API server nobody can renew, and nothing is learnt.
		doubt.changedAt = doubt.readAt
	case lease.ResourceVersion != doubt.version:
		doubt.running, doubt.version, doubt.changedAt = doubt.version != "", lease.ResourceVersion, doubt.readAt
		d.monitor.Vouch(name, doubt.running)
	case time.Since(doubt.changedAt).Seconds() > float64(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)):
		doubt.running = false
	}
	if doubt.running != before {
		d.monitor.Vouch(name, doubt.running)
		d.wake.Signal()
	}
}
