package metal_test

import (
	"net/netip"
	"reflect"
	"testing"

	"github.com/lb-controller/lb-controller/pkg/allocator"
	"github.com/lb-controller/lb-controller/pkg/capabilities"
	"github.com/lb-controller/lb-controller/pkg/ports"
	"github.com/lb-controller/lb-controller/pkg/providers"
	"github.com/lb-controller/lb-controller/pkg/providers/metal"
)

func newProvider() *metal.Provider {
	pools, only := allocator.New(), netip.MustParseAddr("192.0.2.10")
	pools.SetPools([]allocator.Pool{{Name: "one", Ranges: []allocator.Range{{First: only, Last: only}}}})
	return metal.New(pools)
}

func game(name string) providers.Balancer {
	auto := func(protocol ports.Protocol, first, last uint16) capabilities.Listener {
		return capabilities.Listener{Span: ports.Span{Protocol: protocol, Range: ports.Range{First: first, Last: last}}, Auto: true}
	}
	return providers.Balancer{
		Service:   providers.ServiceName{Namespace: "games", Name: name},
		Request:   capabilities.Request{Listeners: []capabilities.Listener{auto(ports.TCP, 7003, 7003), auto(ports.UDP, 7000, 7009), auto(ports.TCP, 8000, 8000)}},
		Plan:      capabilities.Plan{Families: []capabilities.Family{capabilities.IPv4}},
		Placement: providers.Placement{SharingKey: "games"},
	}
}

func TestPicksKeepTheirShapeAndSurviveARestart(t *testing.T) {
	before := newProvider()
	if _, err := before.Ensure(t.Context(), game("first")); err != nil {
		t.Fatal(err)
	}
	given, err := before.Ensure(t.Context(), game("second"))
	if err != nil {
		t.Fatal(err)
	}
	if picks := given.AutoPorts; picks[7000] <= 20000 || picks[7003] != picks[7000]+3 || picks[8000] == 0 {
		t.Fatalf("the second Service's picks are %v", picks)
	}

	after := newProvider()
	if err := after.Adopt(game("second"), given); err != nil {
		t.Fatal(err)
	}
	if again, err := after.Ensure(t.Context(), game("second")); err != nil || !reflect.DeepEqual(again, given) {
		t.Errorf("after a restart: %v, %v; want %v", again, err, given)
	}
}
