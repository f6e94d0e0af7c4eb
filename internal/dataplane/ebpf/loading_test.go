package ebpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lb-controller/lb-controller/api/v1beta1"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
)

func pinned(t *testing.T) int {
	dir, err := bpffs()
	must(t, err)
	nodes, err := os.ReadDir(filepath.Join(dir, "lb-controller"))
	if !errors.Is(err, os.ErrNotExist) {
		must(t, err)
	}
	return len(nodes)
}

func TestProgramsAreLoadedOnlyWhileNeeded(t *testing.T) {
	var registry *prometheus.Registry
	r := rig{driverWith(func(node string, options *Options) {
		if node == "node1" {
			registry = prometheus.NewRegistry()
			options.Registerer = registry
		}
	}).NewRig(t), t}
	check := func(when string, loaded bool) {
		t.Helper()
		equal(t, "all nodes having pins "+when, pinned(t), map[bool]int{true: 3}[loaded])
		families, err := registry.Gather()
		must(t, err)
		for _, family := range families {
			if bytes := family.Metric[0].GetGauge().GetValue(); family.GetName() == "lb_controller_direct_map_bytes" {
				t.Logf("%s the maps take %.1f MB", when, bytes/1e6)
				equal(t, "the maps taking memory "+when, bytes > 0, loaded)
			}
		}
	}
	s := dataplanetest.NewService("s", v1beta1.ForwardingNAT, "spec:80/tcp", "a1")
	r.Apply(s)
	check("with nat", false)
	for _, restart := range []bool{false, true} {
		s.Forwarding = v1beta1.ForwardingDirect
		r.Apply()
		check("with direct", true)
		for i := 0; restart && i < len(r.Nodes); i++ {
			r.Restart(i)
		}
		s.Forwarding = v1beta1.ForwardingNAT
		r.Apply()
		check("afterwards", false)
	}
}

func TestARemovedHookComesBack(t *testing.T) {
	r := rig{driverWith(func(_ string, options *Options) { options.hooks.Clsact = true }).NewRig(t), t}
	r.Serve("a2", 80)
	r.Apply(direct("spec:80/tcp+udp", "a2"))
	c := r.call(calls{}, 1, 1, 80)
	for _, node := range r.Nodes {
		node.Run(t, "tc", "qdisc", "del", "dev", "eth0", "clsact")
		r.eventually(func() error {
			if filters := node.Run(t, "tc", "filter", "show", "dev", "eth0", "egress"); !strings.Contains(filters, "lbc_out") {
				return fmt.Errorf("%s has the filters %q", node.Name, filters)
			}
			return nil
		})
	}
	c.last(t, "the hooks' removal")
}

func TestANodeThatCannotLoadServesByNftables(t *testing.T) {
	r := rig{driverWith(func(node string, options *Options) { options.hooks.Clsact = node == "node2" }).NewRig(t), t}
	r.Nodes[1].Run(t, "tc", "qdisc", "add", "dev", "eth0", "ingress")
	t.Cleanup(func() { r.Nodes[1].Run(t, "tc", "qdisc", "del", "dev", "eth0", "ingress") })
	r.routeApart()
	// In nat the pod answers the entry node, by a pod network that has no tunnel here.
	r.Router.Run(t, "nft", "insert rule inet apart through ip saddr 10.244.0.0/16 accept; insert rule inet apart through ip6 saddr fd00:244::/32 accept")
	r.Serve("a2 a3", 80)
	s := direct("spec:80/tcp+udp", "a2")
	r.Apply(s)
	r.awaitFaults(1, "DirectUnavailable app.s")
	r.awaitFaults(0, "DirectUnavailable app.s")
	for entry := range 2 {
		r.EnterAt(entry)
		for f := range family(2) {
			r.Client(f, 1).Reaches(t, "tcp", vip.At(f, 80), "a2", 80)
		}
	}
	s.ForwardingDefaulted = true
	r.EnterAt(0)
	r.awaitFaults(0, "")
	r.awaitFaults(1, "")
}

func TestATakenPortIsReported(t *testing.T) {
	r := newRig(t)
	r.Serve("a2", 80)
	r.Agents[0].Stop()
	rival, err := r.Nodes[0].ListenPacket("udp", fmt.Sprint(":", Port))
	must(t, err)
	defer rival.Close()
	r.Restart(0)
	r.Apply(direct("spec:80/tcp", "a2"))
	if faults := r.Agents[0].Faults(); len(faults) != 1 || !strings.Contains(faults[0].Message, "UDP port 7959") {
		t.Errorf("the faults are %v", faults)
	}
	r.Client(0, 1).Reaches(t, "tcp", vip.At(0, 80), "a2", 80)
}

func TestCountersNameTheServiceAndThePod(t *testing.T) {
	r := newRig(t)
	r.Serve("a2", 80)
	r.Apply(direct("spec:80/udp", "a2"))
	conn := r.Client(0, 1).Connect(t, "udp", vip.At(0, 80))
	for range 3 {
		_, err := dataplanetest.Exchange(conn, 72, dataplanetest.Patience)
		must(t, err)
	}
	for i, want := range []string{
		"[{{app.s 10.244.2.2 true true} {{3 300} {0 0} 0 0 0 0 0}}]", "[{{app.s 10.244.2.2 true false} {{3 300} {3 300} 1 3 0 0 0}}]", "[]",
	} {
		counters, err := r.backend(i).Count()
		must(t, err)
		equal(t, fmt.Sprint("the traffic of node", i+1), fmt.Sprint(counters.Traffic), want)
	}
}
