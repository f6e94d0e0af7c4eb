package ebpf

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/owners"
)

func peersOf(names ...string) *peers {
	cluster := &dataplane.Cluster{Node: "self", Nodes: map[string][]netip.Addr{}}
	for _, name := range names {
		cluster.Nodes[name] = []netip.Addr{netip.IPv6Loopback()}
	}
	p := &peers{byName: map[string]*peer{}}
	p.follow(cluster, []byte("secret"))
	return p
}

func TestReplaysAndStrangersAreRefused(t *testing.T) {
	p, start := peersOf("a"), time.Now()
	for _, c := range []struct {
		from  string
		stamp uint64
		after time.Duration
		want  bool
	}{
		{"a", 5, 0, true}, {"a", 5, 0, false}, {"a", 4, 0, false}, {"a", 6, 0, true}, {"b", 7, 0, false}, {"self", 7, 0, false},
		{"a", 1, replayWindow, true}, // It has restarted with its clock set back.
	} {
		_, ok := p.open(p.sealer.Seal(owners.Envelope{From: c.from, Stamp: c.stamp, Message: owners.Unable()}), start.Add(c.after))
		equal(t, fmt.Sprintf("taking %+v", c), ok, c.want)
	}
}

func TestWhichNodesAreSteeredTo(t *testing.T) {
	p, start := peersOf("able", "unable", "unheard", "previousPeers"), time.Now()
	for _, peer := range p.byName {
		peer.greeted = start
	}
	hear := func(name string, m owners.Message, stamp uint64) {
		p.open(p.sealer.Seal(owners.Envelope{From: name, Stamp: stamp, Message: m}), start)
	}
	absent := map[string]absence{}
	check := func(after time.Duration, want string) {
		t.Helper()
		p.judge(absent, map[string]bool{"previousPeers": true}, start.Add(after))
		got := strings.NewReplacer(fmt.Sprint(silent), "silent", fmt.Sprint(noPrograms), "none").Replace(fmt.Sprint(absent))
		equal(t, fmt.Sprint("the absent nodes after ", after), got, want)
	}
	hello := owners.NewLedger(0, nil).Hello(false)
	hear("able", hello, 1)
	hear("unable", owners.Unable(), 1)
	check(time.Second, "map[unable:none]")
	check(silentAfter, "map[unable:none unheard:none]")
	check(time.Hour, "map[able:silent previousPeers:silent unable:none unheard:none]")
	start = start.Add(time.Hour)
	for name := range p.byName {
		hear(name, hello, 2)
	}
	check(time.Second, "map[]")
}

func TestWhoHoldsBackResets(t *testing.T) {
	const lately, long, ours, other = helloInterval / 2, time.Hour, 1, 2
	now := time.Now()
	for name, c := range map[string]struct {
		heard, agreed time.Duration
		basis         uint64
		usable        int
		absence
		behind time.Duration
	}{
		"a node that is heard":                  {lately, long, ours, 1, present, 0},
		"one that has just fallen silent":       {5 * time.Second, long, ours, 0, present, 5*time.Second - helloInterval},
		"one whose pod serves, however long":    {long, long, ours, 1, silent, long - helloInterval},
		"one that has missed a change":          {lately, long, other, 1, present, long - helloInterval},
		"one that Kubernetes has given up too":  {long, long, ours, 0, silent, 0},
		"one that Kubernetes alone cannot hear": {lately, long, other, 0, present, 0},
		"one with no programs":                  {long, long, ours, 1, noPrograms, 0},
	} {
		p := peersOf("other", "podless")
		*p.byName["other"] = peer{complete: now.Add(-c.heard), agreed: now.Add(-c.agreed), basis: c.basis}
		until := p.informed(map[string]absence{"other": c.absence}, hosted{"other": {2, c.usable, ours}, "self": {1, 1, ours}}, now)
		equal(t, "how far behind "+name+" leaves us", now.Sub(until), c.behind)
	}
}
