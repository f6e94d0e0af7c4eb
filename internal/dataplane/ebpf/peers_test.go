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

func TestWhoseSilenceHoldsBackResets(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		agreed time.Duration
		absence
		pods   podCount
		behind time.Duration
	}{
		"a node that is heard":                 {helloInterval / 2, present, podCount{1, 1}, 0},
		"one that has just fallen silent":      {5 * time.Second, present, podCount{1, 0}, 5*time.Second - helloInterval},
		"one whose pod serves, however long":   {time.Hour, silent, podCount{2, 1}, time.Hour - helloInterval},
		"one that Kubernetes has given up too": {time.Hour, silent, podCount{2, 0}, 0},
		"one with no programs":                 {time.Hour, noPrograms, podCount{1, 1}, 0},
	} {
		p := peersOf("other", "podless")
		p.byName["other"].agreed = now.Add(-c.agreed)
		until := p.informed(map[string]absence{"other": c.absence}, map[string]podCount{"other": c.pods, "self": {1, 1}}, now)
		equal(t, "how far behind "+name+" leaves us", now.Sub(until), c.behind)
	}
}
