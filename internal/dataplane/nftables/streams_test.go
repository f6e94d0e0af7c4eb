package nftables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/dataplane/nftables/conntrack"
	"github.com/lb-controller/lb-controller/internal/testenv"
	"github.com/lb-controller/lb-controller/pkg/ports"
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
			if rules := r.Entry.Run(t, "nft", "list", "ruleset"); strings.Contains(rules, "@watched") {
				return errors.New("packets are still noted after the sweep")
			}
			return nil
		})
		s.Pods = "a2"
		r.Apply()
		reaches(moving, "a2")
	})
}

func TestAStreamThatWasRepairedIsNotDeletedAgain(t *testing.T) {
	all, resolver := newTables(), dataplanetest.NewResolver("node1")
	pod := netip.MustParseAddrPort("10.244.1.99:20000")
	resolver.SetService(newService("rtp", nat, "20000-20009/udp", "a1").On("node1", "node1"))
	all.take(resolver.Resolve())
	gone := ports.NewSet(ports.Span{Protocol: ports.UDP, Range: ports.Range{First: 20000, Last: 20010}})
	s := suspects{map[netip.Addr]removal{pod.Addr(): {identities: gone}, vip[0]: {listeners: gone}}}
	client, node := outsider(1).At(0, 4000), netip.MustParseAddrPort("192.0.2.11:31000")
	for _, test := range []struct {
		name string
		flow conntrack.Flow
		want bool
	}{
		{"a former pod's, from the Service's address", conntrack.Flow{Source: pod, Destination: client, NewSource: vip.At(0, 20000), NewDestination: client}, true},
		{"the same once the CNI masquerades it", conntrack.Flow{Source: pod, Destination: client, NewSource: node, NewDestination: client}, false},
		{"a client's, to a former pod", conntrack.Flow{Source: client, Destination: vip.At(0, 20000), NewSource: client, NewDestination: pod}, true},
		{"one to a port that another program may serve now", conntrack.Flow{Source: client, Destination: vip.At(0, 20010), NewSource: client, NewDestination: pod}, false},
	} {
		test.flow.Protocol = unix.IPPROTO_UDP
		equal(t, "a sweep's verdict on "+test.name, s.isWrong(test.flow, &all.State), true)
		equal(t, test.name, s.isWrongAtAnyTime(test.flow, &all.State), test.want)
	}
}
