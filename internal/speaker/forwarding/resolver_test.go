package forwarding_test

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/internal/cluster"
	"github.com/lb-controller/lb-controller/internal/dataplane"
	"github.com/lb-controller/lb-controller/internal/dataplane/dataplanetest"
	"github.com/lb-controller/lb-controller/internal/speaker/forwarding"
	"github.com/lb-controller/lb-controller/pkg/ports"
)

func resolve(r *forwarding.Resolver) *dataplane.State {
	var state dataplane.State
	state.Apply(r.Resolve())
	return &state
}

func TestAnyChangesLeadToWhatAFreshStartGives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var state dataplane.State
		r, last := dataplanetest.NewResolver("node1"), map[string]func(*forwarding.Resolver){}
		for range 4 {
			for range rapid.IntRange(1, 3).Draw(t, "batch") {
				key, change := dataplanetest.DrawChange(t)
				last[key] = change
				change(r)
			}
			state.Apply(r.Resolve())
		}
		fresh := dataplanetest.NewResolver("node1")
		for _, change := range last {
			change(fresh)
		}
		if want := resolve(fresh); !reflect.DeepEqual(&state, want) || !reflect.DeepEqual(r.Faults(), fresh.Faults()) {
			t.Fatalf("the changes left\n%+v\n%v\nand a fresh start has\n%+v\n%v", state, r.Faults(), want, fresh.Faults())
		}
	})
}

func TestAChangeHasOnlyWhatItTouches(t *testing.T) {
	r := dataplanetest.NewResolver("node1")
	sip, dns := dataplanetest.NewService("sip", nat, "10-19/udp", "a1"), dataplanetest.NewService("dns", nat, "53/udp", "b1").At(dataplanetest.OtherVIP)
	r.SetService(sip.On("node1", "node1"))
	r.SetService(dns.On("node1", "node1"))
	r.Resolve()
	r.SetService(sip.On("node1", "node1"))
	r.SetNode("node2", dataplanetest.NodeOf("node2"))
	dataplanetest.Equal(t, "the same inputs again give nothing", r.Resolve().Empty(), true)
	sip.Pods = "a1 a2"
	r.SetService(sip.On("node1", "node1"))
	change := r.Resolve()
	dataplanetest.Equal(t, "the Services and addresses", fmt.Sprint(slices.Collect(maps.Keys(change.Services)), len(change.Addresses), change.Cluster), "[app.sip] 4 <nil>")
}

func TestFaults(t *testing.T) {
	r := dataplanetest.NewResolver("node1")
	r.SetService(dataplanetest.OnNodes(dataplanetest.NewService("web", nat, "spec:80/tcp 7000-7009/udp", "a1")).On("node1", "node1"))
	dataplanetest.Equal(t, "the sockets are needed", r.NeedsSockets(), true)
	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() { r.SetSockets([]forwarding.HostPort{{Protocol: ports.TCP, Port: 7005}}, nil) }, ""},
		{func() { r.SetSockets([]forwarding.HostPort{{Protocol: ports.UDP, Port: 7005}}, nil) }, "PortConflict 7005/udp;"},
		{func() { r.SetSockets(nil, errors.New("no udp_diag")) }, "HostSocketsUnknown ;PortConflict 7005/udp;"},
		{func() { r.SetSockets(nil, nil) }, ""},
		{func() { r.SetNode("node1", &cluster.Node{}) }, "ClusterCIDRsUnknown ;"},
	} {
		step.change()
		r.Resolve()
		got := ""
		for _, fault := range r.Faults() {
			got += fault.Reason + " " + fault.Ports + ";"
		}
		dataplanetest.Equal(t, "the faults", got, step.want)
	}
}
