package allocator_test

import (
	"math"
	"reflect"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lb-controller/lb-controller/pkg/allocator"
)

func TestLowestFreeAddressUntilThePoolIsFull(t *testing.T) {
	f := with(t)
	f.refused(claim("n/a", "80/tcp"), allocator.NoPool, "IPv4", "Create")
	f.pools(pool("p", "192.0.2.9", "192.0.2.1-192.0.2.2"))
	f.gets(claim("n/a", "80/tcp"), "192.0.2.1")
	f.gets(claim("other/a", "80/tcp"), "192.0.2.2")
	f.gets(claim("n/c", "80/tcp"), "192.0.2.9")
	f.refused(claim("n/d", "80/tcp"), allocator.PoolExhausted, "pool p", "Add addresses")
	f.Release("other/a")
	f.gets(claim("n/d", "80/tcp"), "192.0.2.2")
	f.gets(claim("n/a", "81/tcp"), "192.0.2.1")
}

func TestPoolsAreTriedByRank(t *testing.T) {
	ranked := func(name, address string, audience allocator.Audience) allocator.Pool {
		p := pool(name, address)
		p.Audience = &audience
		return p
	}
	manual := pool("0-manual", "192.0.2.9")
	manual.OnRequest = true
	f := with(t, manual, pool("b", "192.0.2.2"), pool("a", "192.0.2.1"),
		ranked("c", "192.0.2.3", allocator.Audience{}),
		ranked("d", "192.0.2.4", allocator.Audience{Priority: 20}),
		ranked("e", "192.0.2.5", allocator.Audience{Priority: 10}))
	for _, want := range []string{"192.0.2.5", "192.0.2.4", "192.0.2.3", "192.0.2.1", "192.0.2.2"} {
		f.gets(claim("n/"+want, "80/tcp"), want)
	}
	f.refused(claim("n/x", "80/tcp"), allocator.PoolExhausted)
	f.gets(claim("n/x", "80/tcp", from("0-manual")), "192.0.2.9")
}

func TestAudience(t *testing.T) {
	voip := map[string]string{"team": "voip"}
	selects := []labels.Selector{labels.SelectorFromSet(voip)}
	labelled := func(c *allocator.Claim) { c.Labels = voip }
	inLabelledNamespace := func(c *allocator.Claim) { c.NamespaceLabels = voip }
	p := pool("p", "192.0.2.0/28")
	p.Audience = &allocator.Audience{Namespaces: []string{"listed"}, NamespaceSelectors: selects, ServiceSelectors: selects}
	f := with(t, p)
	f.refused(claim("listed/a", "80/tcp"), allocator.NoPool, "labels")
	f.gets(claim("listed/a", "80/tcp", labelled), "192.0.2.0")
	f.gets(claim("selected/a", "80/tcp", labelled, inLabelledNamespace), "192.0.2.1")
	f.refused(claim("other/a", "80/tcp", labelled), allocator.NoPool, "namespace other")
	f.refused(claim("other/a", "80/tcp", labelled, from("p")), allocator.NoPool, "namespace other")
	f.refused(claim("other/a", "80/tcp", labelled, at("192.0.2.5")), allocator.NoPool, "namespace other")
	f.gets(claim("listed/a", "80/tcp"), "192.0.2.0") // a holder stays when its labels change
}

func TestRequestedAddresses(t *testing.T) {
	manual := pool("manual", "198.51.100.0/24", "2001:db8:1::/64")
	manual.OnRequest, manual.AvoidBuggyIPs = true, true
	f := with(t, pool("p", "192.0.2.0/28", "2001:db8::/64"), manual)
	f.gets(claim("n/a", "80/tcp", at("198.51.100.7"), dualStack), "198.51.100.7 2001:db8:1::")
	f.refused(claim("n/b", "81/tcp", at("198.51.100.7")), allocator.AddressInUse, "n/a", "80/tcp", "sharing key")
	f.refused(claim("n/b", "81/tcp", at("203.0.113.1")), allocator.NoPool, "203.0.113.1 is in no pool")
	f.refused(claim("n/b", "81/tcp", at("198.51.100.255")), allocator.NoPool, "avoidBuggyIPs")
	f.refused(claim("n/b", "81/tcp", at("192.0.2.1"), from("manual")), allocator.NoPool, "in pool p")
	f.refused(claim("n/b", "81/tcp", at("2001:db8::1")), allocator.NoPool, "has no IPv6")
	f.refused(claim("n/b", "81/tcp", at("192.0.2.1", "192.0.2.2")), allocator.NoPool, "both IPv4")
	f.refused(claim("n/b", "81/tcp", from("typo")), allocator.NoPool, `"typo"`)
	f.gets(claim("n/a", "80/tcp", dualStack), "198.51.100.7 2001:db8:1::") // no longer asking is not asking to move
}

func TestUsage(t *testing.T) {
	p := pool("p", "192.0.2.254-192.0.3.2", "2001:db8::/32")
	p.AvoidBuggyIPs = true
	f := with(t, p)
	f.SetNodeAddresses(addrs("192.0.3.1", "10.0.0.1"))
	f.gets(claim("n/a", "80/tcp", dualStack), "192.0.2.254 2001:db8::")
	want := allocator.Usage{AssignedIPv4: 1, AvailableIPv4: 1, AssignedIPv6: 1, AvailableIPv6: math.MaxInt64, NodeAddresses: addrs("192.0.3.1")}
	if got := f.Usage("p"); !reflect.DeepEqual(got, want) {
		t.Errorf("usage is %+v, want %+v", got, want)
	}
	f.gets(claim("n/b", "80/tcp"), "192.0.3.2")
}

func TestNodeAddressIsNeverHandedOut(t *testing.T) {
	f := with(t, pool("p", "192.0.2.1-192.0.2.2"))
	f.SetNodeAddresses(addrs("192.0.2.1"))
	f.gets(claim("n/a", "80/tcp"), "192.0.2.2")
	f.refused(claim("n/b", "80/tcp"), allocator.PoolExhausted)
	f.refused(claim("n/b", "80/tcp", at("192.0.2.1")), allocator.AddressInUse, "node")
	if err := f.Adopt(claim("n/b", "80/tcp"), allocator.Grant{Addresses: []allocator.Address{{Addr: addrs("192.0.2.1")[0]}}}); err == nil {
		t.Error("a node's address was adopted from hearsay")
	}
	f.SetNodeAddresses(nil)
	f.gets(claim("n/b", "80/tcp"), "192.0.2.1")
}

func TestPoolEditsMoveNobody(t *testing.T) {
	f := with(t, pool("p", "192.0.2.4-192.0.2.5"))
	c := claim("n/a", "80/tcp", from("p"))
	f.gets(c, "192.0.2.4")
	for _, edit := range []struct {
		name     string
		pools    []allocator.Pool
		pool     string
		orphaned bool
	}{
		{"widened", []allocator.Pool{pool("p", "192.0.2.0/24")}, "p", false},
		{"split", []allocator.Pool{pool("p", "192.0.2.0/30"), pool("q", "192.0.2.4/30")}, "q", false},
		{"renamed", []allocator.Pool{pool("r", "192.0.2.0/24")}, "r", false},
		{"deleted", nil, "r", true},
		{"turned to node addresses", []allocator.Pool{nodePool("p")}, "r", true},
	} {
		f.pools(edit.pools...)
		if g := f.gets(c, "192.0.2.4"); g.Addresses[0].Pool != edit.pool || (g.Warning != "") != edit.orphaned {
			t.Errorf("%s: got %+v", edit.name, g)
		}
	}
	f.pools(pool("new", "198.51.100.1"))
	f.gets(claim("n/a", "80/tcp", from("new")), "198.51.100.1")
}

func TestFamiliesAreChosenApart(t *testing.T) {
	f := with(t, pool("four", "192.0.2.0/28"))
	f.refused(claim("n/strict", "80/tcp", dualStack), allocator.NoPool, "IPv6")
	c := claim("n/a", "80/tcp", preferDualStack)
	f.gets(c, "192.0.2.0")
	f.pools(pool("four", "192.0.2.0/28"), pool("six", "2001:db8::/32"))
	f.gets(c, "192.0.2.0 2001:db8::")
	f.gets(claim("n/six", "80/tcp", ipv6), "2001:db8::1")
	f.gets(claim("n/a", "80/tcp"), "192.0.2.0")
	f.gets(claim("n/strict", "80/tcp", dualStack), "192.0.2.1 2001:db8::")
}

func TestWhatIsGivenUpStaysHeldUntilSettled(t *testing.T) {
	f := with(t, pool("p", "192.0.2.1-192.0.2.2"))
	f.gets(claim("n/a", "80/tcp"), "192.0.2.1")
	if _, err := f.Assign(claim("n/a", "80/tcp", at("192.0.2.2"))); err != nil {
		t.Fatal(err)
	}
	f.refused(claim("n/b", "80/tcp"), allocator.PoolExhausted)
	if !f.Settle("n/a") || f.Settle("n/a") {
		t.Error("Settle must report, once, that something came free")
	}
	f.gets(claim("n/b", "80/tcp"), "192.0.2.1")
}

func TestAdoptionComesBeforeAllocation(t *testing.T) {
	f := with(t)
	grant := allocator.Grant{Addresses: []allocator.Address{{Addr: addrs("192.0.2.1")[0]}}}
	if err := f.Adopt(claim("n/z", "80/tcp"), grant); err != nil {
		t.Fatal(err)
	}
	if err := f.Adopt(claim("n/y", "81/tcp"), grant); err == nil {
		t.Error("two Services with no sharing key adopted one address")
	}
	f.pools(pool("p", "192.0.2.1"))
	f.refused(claim("n/a", "80/tcp"), allocator.PoolExhausted)
	f.gets(claim("n/z", "80/tcp"), "192.0.2.1")
}
