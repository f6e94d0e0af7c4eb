package nftables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/testenv"
)

// neverSwept is a Backend whose conntrack table takes for ever to read.
type neverSwept struct{ *Backend }

func (neverSwept) Settled() bool { return true }

func (b neverSwept) Run(ctx context.Context) error {
	b.repairStreams(ctx)
	return nil
}

var neverSweptDriver = dataplanetest.Driver{
	New: func(_ string, wake func(), log *slog.Logger) (dataplane.Backend, error) {
		b, err := New(Options{Wake: wake, Log: log})
		if err == nil {
			b.largeTable = 0
		}
		return neverSwept{b}, err
	},
	Cleanup: driver.Cleanup,
}

func TestAStreamDoesNotWaitForALargeTable(t *testing.T) {
	neverSweptDriver.EachFamily(t, func(t *testing.T, r *rig, f family) {
		reaches := func(stream net.Conn, pod string) {
			t.Helper()
			testenv.Eventually(t, patience, func() error {
				if got, err := exchange(stream, 1, silence); got.Pod != pod {
					return errors.Join(fmt.Errorf("the stream reaches %q, want %s", got.Pod, pod), err)
				}
				return nil
			})
		}
		r.Serve("a1 b1 a2", 53, 5353)
		s := newService("dns", nat, "53-54/udp", "a1")
		r.Apply(s, newService("sharer", nat, "spec:5353/udp", "a1 b1 a2"))
		moving, calm := r.Client(f, 1).Connect(t, "udp", vip.At(f, 53)), r.Client(f, 2).Connect(t, "udp", vip.At(f, 5353))
		reaches(moving, "a1")
		before := askOn(t, calm)
		for _, s.Pods = range []string{"a2", "b1"} {
			r.Apply()
			equal(t, "the sharer's answer", askOn(t, calm), before)
			reaches(moving, s.Pods)
		}
		equal(t, "the sharer's answer", askOn(t, calm), before)
		r.Entry.RunInput(t, r.Entry.Run(t, "nft", "list", "ruleset"), "unshare", "--net", "nft", "-f", "-")

		b := r.Agents[0].Backend.(neverSwept)
		b.repair.once(b.sweep)
		testenv.Eventually(t, patience, func() error {
			if chains := r.Entry.Run(t, "nft", "list", "chains"); strings.Contains(chains, "watch-prerouting") {
				return fmt.Errorf("packets are still noted after the sweep:\n%s", chains)
			}
			return nil
		})
	})
}
