package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type leaseServer struct {
	mu       sync.Mutex
	lease    *coordinationv1.Lease
	versions int
}

// leaseLink is one candidate's way to the server.
type leaseLink struct {
	*leaseServer
	// While deaf, its requests take effect and their answers are lost.
	cut, deaf atomic.Bool
}

var errCut = errors.New("no answer")

func (l *leaseLink) Get(context.Context, string, metav1.GetOptions) (*coordinationv1.Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.cut.Load():
		return nil, errCut
	case l.lease == nil:
		return nil, apierrors.NewNotFound(coordinationv1.Resource("leases"), LeaderLease)
	}
	return l.lease.DeepCopy(), nil
}

func (l *leaseLink) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return l.Update(ctx, lease, metav1.UpdateOptions{})
}

func (l *leaseLink) Update(_ context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.cut.Load():
		return nil, errCut
	case l.lease != nil && l.lease.ResourceVersion != lease.ResourceVersion:
		return nil, apierrors.NewConflict(coordinationv1.Resource("leases"), LeaderLease, errors.New("stale"))
	}
	l.versions++
	l.lease = lease.DeepCopy()
	if l.lease.ResourceVersion = fmt.Sprint(l.versions); l.deaf.Load() {
		return nil, errCut
	}
	return l.lease.DeepCopy(), nil
}

type replica struct {
	Candidate
	link    leaseLink
	leading atomic.Bool
	stop    context.CancelFunc
}

func startReplicas(t *testing.T, count int) []*replica {
	server, replicas := &leaseServer{}, make([]*replica, count)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for i := range replicas {
		ctx, stop := context.WithCancel(t.Context())
		r := &replica{link: leaseLink{leaseServer: server}, stop: stop}
		r.Leases, r.Identity, r.Log, replicas[i] = &r.link, fmt.Sprint(i), slog.New(slog.DiscardHandler), r
		running.Go(func() {
			for ctx.Err() == nil {
				_ = r.Lead(ctx, func(term context.Context) error { // It returns what this does.
					r.leading.Store(true)
					<-term.Done()
					r.leading.Store(false)
					return nil
				})
			}
		})
		synctest.Wait()
	}
	return replicas
}

func writers(replicas []*replica) (identities []string) {
	synctest.Wait()
	for _, r := range replicas {
		if r.leading.Load() && r.Fence() == nil {
			identities = append(identities, r.Identity)
		}
	}
	return identities
}

func TestLeadershipPassesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replicas := startReplicas(t, 2)
		expect := func(after time.Duration, want string) {
			t.Helper()
			if time.Sleep(after); fmt.Sprint(writers(replicas)) != want {
				t.Fatalf("the writers are %v; want %s", writers(replicas), want)
			}
		}
		expect(time.Minute, "[0]")
		replicas[0].link.cut.Store(true)
		expect(7*time.Second, "[0]")
		expect(5*time.Second, "[]")
		expect(10*time.Second, "[1]")
		replicas[0].link.cut.Store(false)
		expect(time.Minute, "[1]")
		replicas[1].stop()
		expect(2*retryPeriod, "[0]")
	})
}

func TestThereAreNeverTwoWriters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		replicas, random, leaders := startReplicas(t, 3), rand.New(rand.NewPCG(1, 2)), map[string]bool{}
		for range 10000 {
			time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
			if link := &replicas[random.IntN(3)].link; random.IntN(15) == 0 {
				link.cut.Store(random.IntN(3) == 0)
				link.deaf.Store(random.IntN(4) == 0)
			}
			now := writers(replicas)
			if leaders[fmt.Sprint(now)] = true; len(now) > 1 {
				t.Fatalf("%v may all write", now)
			}
		}
		if len(leaders) != 4 {
			t.Errorf("the writers were only %v", leaders)
		}
	})
}
