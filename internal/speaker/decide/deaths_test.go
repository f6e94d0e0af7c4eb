package decide

import (
	"strings"
	"testing"
	"time"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/config"
	"github.com/lb-controller/lb-controller/internal/speaker/gossip"
)

func TestDeathsCountWhileRoutersMayHaveTheirRoutes(t *testing.T) {
	start := time.Unix(1e9, 0)
	m := newMembership(&turn{Options: Options{RestartHold: 30 * time.Second}})
	m.Config = &config.Config{Peers: []config.Peer{{Hold: 90 * time.Second}}}
	var d deaths
	for _, step := range []struct {
		why        string
		at         time.Duration
		lost, down string
		want       int
	}{
		{"a node that is only excluded withdraws its routes", 0, "a", "", 0},
		{"one dies", time.Second, "a", "a", 1},
		{"another, in the same event", 1600 * time.Millisecond, "b", "a b", 1},
		{"that one had taken the first step", 2600 * time.Millisecond, "", "a b", 3},
		{"a third, later", 10 * time.Second, "c", "a b c", 4},
		{"two are back, and the third's routes are as they were", 20 * time.Second, "", "c", 6},
		{"graceful restart keeps them after the hold time", 125 * time.Second, "", "c", 6},
		{"they have timed out", 140 * time.Second, "", "c", 0},
		{"one dies again", 200 * time.Second, "a", "a c", 1},
		{"and is back", 200500 * time.Millisecond, "", "c", 0},
		{"another froze before it heard that, so its routes are those of one death", 211 * time.Second, "b", "b c", 4},
	} {
		m.now, m.peers = start.Add(step.at), map[string]gossip.Peer{"a": {State: gossip.Up}, "b": {State: gossip.Up}, "c": {State: gossip.Up}}
		for name := range strings.FieldsSeq(step.down) {
			m.peers[name] = gossip.Peer{State: gossip.Down}
		}
		if got := d.recent(m.turn, m, strings.Fields(step.lost)); got != step.want {
			t.Errorf("%s: got %d, want %d", step.why, got, step.want)
		}
	}
}

func TestADeathCountsForEachRouterThatMayKeepItsRoutes(t *testing.T) {
	bfd := config.BFD{Multiplier: 3}
	for _, c := range []struct {
		why  string
		peer config.Peer
		want int
	}{
		{"BFD removes them", config.Peer{Hold: time.Minute, BFD: bfd}, 0},
		{"BFD may only start a graceful restart", config.Peer{Hold: time.Minute, BFD: bfd, GracefulRestart: true}, 3},
		{"the hold time is the router's", config.Peer{}, 3},
	} {
		m := newMembership(&turn{now: time.Unix(1e9, 0)})
		m.Config, m.peers = &config.Config{Peers: []config.Peer{c.peer}}, map[string]gossip.Peer{"a": {State: gossip.Down}}
		var d deaths
		d.recent(m.turn, m, []string{"a"})
		m.now = m.now.Add(time.Minute)
		if got := d.recent(m.turn, m, nil); got != c.want {
			t.Errorf("%s: got %d, want %d", c.why, got, c.want)
		}
	}
}

func TestNodesThatLoseOneRouterCountAtOnce(t *testing.T) {
	start, g := time.Unix(1e9, 0), gateways{}
	speakers := map[string]*cluster.Speaker{"quick": {}, "slow": {}}
	for _, step := range []struct {
		at      time.Duration
		reports string
		want    int
	}{{0, "quick", 0}, {gatewayPeriod(2), "slow", 0}, {gatewayPeriod(2) + time.Second, "", 2}} {
		if step.reports != "" {
			speakers[step.reports].LostGateways = []cluster.Gateway{router}
			g.note(step.reports, speakers[step.reports].LostGateways)
		}
		g.settle(&turn{now: start.Add(step.at)}, speakers, false)
		if got := len(g.lost["quick"]) + len(g.lost["slow"]); got != step.want {
			t.Errorf("after %v, %d have lost it, want %d", step.at, got, step.want)
		}
	}
}
