package allocator_test

import (
	"strings"
	"testing"

	"github.com/lb-controller/lb-controller/pkg/allocator"
)

func pods(count int) option { return func(c *allocator.Claim) { c.Pods = count } }

func TestEachPodKeepsItsAddress(t *testing.T) {
	f := with(t, pool("a", "192.0.2.1-192.0.2.5", "2001:db8::1-2001:db8::9"))
	f.gets(claim("ns/gone", "80/tcp"), "192.0.2.1")
	f.gets(claim("ns/game", "7777/udp"), "192.0.2.2")
	f.gets(claim("ns/game", "7777/udp", pods(2)), "192.0.2.2 192.0.2.3")
	f.Release("ns/gone")
	grant := f.gets(claim("ns/game", "7777/udp", pods(3)), "192.0.2.2 192.0.2.3 192.0.2.1")

	restarted := with(t, pool("a", "192.0.2.1-192.0.2.5", "2001:db8::1-2001:db8::9"))
	if err := restarted.Adopt(claim("ns/game", "7777/udp", pods(3)), grant); err != nil {
		t.Fatal(err)
	}
	restarted.gets(claim("ns/game", "7777/udp", pods(3), dualStack), "192.0.2.2 2001:db8::1 192.0.2.3 2001:db8::2 192.0.2.1 2001:db8::3")
	restarted.refused(claim("ns/other", "80/tcp", at("192.0.2.3")), allocator.AddressInUse, "ns/game")
	restarted.gets(claim("ns/game", "7777/udp"), "192.0.2.2")
	restarted.gets(claim("ns/other", "80/tcp", at("192.0.2.3")), "192.0.2.3")
}

func TestPodsBeyondThePoolCostTheOthersNothing(t *testing.T) {
	f := with(t, pool("a", "192.0.2.1-192.0.2.2"), pool("small", "198.51.100.1"))
	grant := f.gets(claim("ns/game", "7777/udp", pods(3), from("a")), "192.0.2.1 192.0.2.2")
	if short := grant.Shortfall; short == nil || short.Reason != allocator.PoolExhausted || !strings.Contains(short.Message, "2 of 3") {
		t.Errorf("the shortfall is %v", short)
	}
	f.refused(claim("ns/game", "7777/udp", pods(3), from("small")), allocator.PoolExhausted)
	f.pools(pool("a", "192.0.2.1-192.0.2.3"))
	if grant := f.gets(claim("ns/game", "7777/udp", pods(3), from("a")), "192.0.2.1 192.0.2.2 192.0.2.3"); grant.Shortfall != nil {
		t.Errorf("the shortfall stays: %v", grant.Shortfall)
	}
}

func TestRequestedAddressesGoToThePodsInOrder(t *testing.T) {
	f := with(t, pool("a", "192.0.2.1-192.0.2.9"))
	f.gets(claim("ns/game", "7777/udp", pods(3), at("192.0.2.7", "192.0.2.1")), "192.0.2.7 192.0.2.1 192.0.2.2")
	f.gets(claim("ns/game", "7777/udp", pods(3), at("192.0.2.2", "192.0.2.7")), "192.0.2.2 192.0.2.7 192.0.2.3")
}

func TestFurtherPodsStayInThePoolOfTheFirst(t *testing.T) {
	internal := pool("internal", "172.20.0.1-172.20.0.3")
	internal.OnRequest = true
	f := with(t, pool("a", "192.0.2.1-192.0.2.9"), internal)
	if grant := f.gets(claim("ns/game", "7777/udp", pods(4), at("172.20.0.2", "172.20.0.3")), "172.20.0.2 172.20.0.3 172.20.0.1"); grant.Shortfall == nil {
		t.Error("the fourth pod is not told that it has no address")
	}
}

func TestGatewayIsNeverHandedOut(t *testing.T) {
	routed := pool("a", "192.0.2.1-192.0.2.3")
	routed.Gateways = addrs("192.0.2.1")
	f := with(t, routed)
	f.gets(claim("ns/web", "80/tcp"), "192.0.2.2")
	f.refused(claim("ns/other", "80/tcp", at("192.0.2.1")), allocator.AddressInUse, "gateway of pool a")
	if free := f.Usage("a").AvailableIPv4; free != 1 {
		t.Errorf("%d addresses are free, want 1", free)
	}
	f.pools(pool("a", "192.0.2.1-192.0.2.3"))
	f.gets(claim("ns/other", "80/tcp"), "192.0.2.1")
}
