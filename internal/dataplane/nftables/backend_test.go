package nftables

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"testing"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/ruleset"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var driver = dataplanetest.Driver{
	New: func(_ string, wake func(), log *slog.Logger) (dataplane.Backend, error) {
		return New(Options{Wake: wake, Log: log})
	},
	Cleanup: func(string) error { return Cleanup() },
}

func TestBehaviour(t *testing.T) { dataplanetest.Run(t, driver) }

type (
	rig     = dataplanetest.Rig
	family  = dataplanetest.Family
	dual    = dataplanetest.Dual
	client  = dataplanetest.Client
	service = dataplanetest.Service
	answer  = dataplanetest.Answer
)

const (
	nat, direct, proxy = v1beta1.ForwardingNAT, v1beta1.ForwardingDirect, v1beta1.ForwardingProxy
	patience, silence  = dataplanetest.Patience, dataplanetest.Silence
)

var (
	vip, otherVIP, clusterIP = dataplanetest.VIP, dataplanetest.OtherVIP, dataplanetest.ClusterIP
	newService, onNodes      = dataplanetest.NewService, dataplanetest.OnNodes
	outsider, pair, prefixes = dataplanetest.Outsider, dataplanetest.Pair, dataplanetest.Prefixes
	askOn, exchange, must    = dataplanetest.AskOn, dataplanetest.Exchange, dataplanetest.Must
)

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	dataplanetest.Equal(t, what, got, want)
}

func backendOf(a *dataplanetest.Agent) *Backend { return a.Backend.(*Backend) }

// checkNow does what the back end does every few seconds, and gives the faults.
func checkNow(t *testing.T, a *dataplanetest.Agent) string {
	backendOf(a).checkDue.Store(true)
	must(t, a.Apply())
	return a.FaultList()
}

// The back end goes on from one check to the next, because a fresh one would cost more than the check.
func TestAnyChangesLeadToWhatAFreshStartWouldLoad(t *testing.T) {
	r := driver.NewRig(t)
	r.Apply()
	a, b := r.Agents[0], backendOf(r.Agents[0])
	inKernel := map[ruleset.Element]bool{}
	b.mu.Lock()
	for e := range b.tables.all {
		inKernel[e] = true
	}
	b.mu.Unlock()
	rapid.Check(t, func(t *rapid.T) {
		var refusal error
		b.commit = func(change ruleset.Change) error {
			for _, e := range change.Remove {
				delete(inKernel, e)
			}
			for _, e := range change.Add {
				inKernel[e] = true
			}
			refusal = b.rules.Apply(change)
			return refusal
		}
		for range 3 {
			for range rapid.IntRange(1, 3).Draw(t, "batch") {
				_, change := dataplanetest.DrawChange(t)
				change(a.Resolver)
			}
			if err := errors.Join(a.ApplyRules(), refusal); err != nil {
				t.Fatalf("the kernel refused a change: %v", err)
			}
		}
		fresh, want := newTables(), map[ruleset.Element]bool{}
		fresh.take(dataplane.Change(a.State))
		for e := range fresh.all {
			if want[e] {
				t.Fatalf("element %v is there twice", e)
			}
			want[e] = true
		}
		if !maps.Equal(inKernel, want) {
			t.Fatalf("the changes left %d elements, and a fresh start has %d, or others", len(inKernel), len(want))
		}
	})
	b.mu.Lock()
	removed, err := b.rules.Sync(b.tables.all, a.State.Cluster.Inside)
	b.mu.Unlock()
	equal(t, "elements that read back differently", fmt.Sprint(len(removed), err), "0 <nil>")
	r.Entry.RunInput(t, r.Entry.Run(t, "nft", "list", "ruleset"), "unshare", "--net", "nft", "-f", "-")
}

func TestSetsWhoseNumbersCollideStayApart(t *testing.T) {
	s := &dataplane.Service{PodSets: []*dataplane.PodSet{{}}}
	alone, n := newNumbers(), newNumbers()
	key := numberKey{service: "a"}
	alone.assign("a", nil, s)
	hashed := alone.byKey[key]
	n.owners[hashed] = "other"
	n.assign("a", nil, s)
	number := n.byKey[key]
	equal(t, "the numbers differ", number != hashed, true)
	delete(n.owners, hashed)
	n.assign("a", s, s)
	equal(t, "the number after an edit", n.byKey[key], number)
	n.assign("a", s, nil)
	equal(t, "numbers in use", len(n.owners)+len(n.byKey), 0)
}
