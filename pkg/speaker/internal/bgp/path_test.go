package bgp

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lb-controller/lb-controller/internal/testenv"
)

func TestTheOtherFamilysNextHop(t *testing.T) {
	testenv.Require(t)
	l := newLink(t, homeOf(t), testenv.NewNamespace(t, "far"))
	s := settings{neighbor: neighbor{address: l.host4(1), ipv4: true, ipv6: true}}
	var p path
	expect := func(why string, want netip.Addr) {
		t.Helper()
		var err error
		if p, err = findPath(s, p, "node"); err != nil || p.nextHop6 != want {
			t.Fatalf("%s: the next hop is %v (%v), want %v", why, p.nextHop6, err, want)
		}
	}
	s.nodeIPv6 = addr("2001:db8::1")
	expect("an address on the session's link comes first", l.host6(2))
	homeOf(t).IP(t, fmt.Sprintf("addr add %v/64 dev %s nodad", l.host6(9), l.name))
	expect("a further address changes nothing", l.host6(2))
	s.nodeIPv6 = l.host6(9)
	expect("of several, the node's own wins", l.host6(9))
	homeOf(t).IP(t, "addr flush scope global dev "+l.name, fmt.Sprintf("addr add %v/24 dev %s", l.host4(2), l.name))
	s.nodeIPv6 = addr("2001:db8::1")
	expect("with none on the link, the node's serves", s.nodeIPv6)
}

func TestRouterID(t *testing.T) {
	testenv.Require(t)
	l := newLink(t, homeOf(t), testenv.NewNamespace(t, "far"))
	given, own := addr("192.0.2.1"), addr("192.0.2.2")
	for name, test := range map[string]struct {
		settings settings
		want     netip.Addr
	}{
		"as configured":         {settings{neighbor: neighbor{address: l.host4(1), routerID: given}, nodeIPv4: own}, given},
		"the session's address": {settings{neighbor: neighbor{address: l.host4(1)}, nodeIPv4: own}, l.host4(2)},
		"the node's address":    {settings{neighbor: neighbor{address: l.host6(1)}, nodeIPv4: own}, own},
		"the node's name":       {settings{neighbor: neighbor{address: l.host6(1)}}, routerIDOf("node")},
	} {
		if p, err := findPath(test.settings, path{}, "node"); err != nil || p.routerID != test.want {
			t.Errorf("%s: %v (%v), want %v", name, p.routerID, err, test.want)
		}
	}
	if a, b := routerIDOf("node-1"), routerIDOf("node-2"); a == b || !a.IsGlobalUnicast() {
		t.Errorf("two nodes get %v and %v", a, b)
	}
}
