package ebpf

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/lb-controller/lb-controller/internal/dataplane/ebpf/uplinks"
)

func TestGatewayFor(t *testing.T) {
	addr := func(text string) netip.Addr {
		parsed, _ := netip.ParseAddr(text)
		return parsed
	}
	link := func(index int, prefixes ...string) uplinks.Uplink {
		u := uplinks.Uplink{Link: uplinks.Link{Index: index, Up: true}}
		for _, prefix := range prefixes {
			u.Addresses = append(u.Addresses, netip.MustParsePrefix(prefix))
		}
		return u
	}
	via := func(link int, gateway string, metric int) uplinks.Default {
		return uplinks.Default{Hop: uplinks.Hop{Link: link, Gateway: addr(gateway)}, Main: metric >= 0, Metric: metric}
	}
	first := via(1, "192.0.2.1", 0)
	const routed, problem = "{0 invalid IP} false", "{0 invalid IP} true"
	for name, c := range map[string]struct {
		ip, gateway string
		defaults    []uplinks.Default
		want        string
	}{
		"on the default route's link": {"192.0.2.200", "", []uplinks.Default{first}, routed},
		"on no link, as in BGP":       {"198.51.100.1", "", []uplinks.Default{first}, routed},
		"no default route at all":     {"203.0.113.200", "", nil, routed},
		"none of its family":          {"2001:db8:2::200", "", []uplinks.Default{first}, routed},
		"a second network":            {"203.0.113.200", "", []uplinks.Default{first}, problem},
		"with a worse default route":  {"203.0.113.200", "", []uplinks.Default{first, via(2, "203.0.113.1", 100)}, "{2 203.0.113.1} false"},
		"with one in another table":   {"203.0.113.200", "", []uplinks.Default{first, via(2, "203.0.113.1", -1)}, "{2 203.0.113.1} false"},
		"two equal default routes":    {"192.0.2.200", "", []uplinks.Default{first, via(2, "203.0.113.1", 0)}, "{1 192.0.2.1} false"},
		"the pool's gateway":          {"203.0.113.200", "203.0.113.9", []uplinks.Default{first, via(2, "203.0.113.1", 100)}, "{2 203.0.113.9} false"},
		"a routed pool's":             {"198.51.100.1", "203.0.113.9", []uplinks.Default{first}, "{2 203.0.113.9} false"},
		"a link-local one":            {"2001:db8:2::200", "fe80::1", nil, "{2 fe80::1} false"},
		"one on no link":              {"198.51.100.1", "198.51.100.254", []uplinks.Default{first}, problem},
	} {
		n := network{uplinks: []uplinks.Uplink{link(1, "192.0.2.11/24"), link(2, "203.0.113.11/24", "2001:db8:2::11/64")}, defaults: c.defaults}
		hop, problem := n.gatewayFor(addr(c.ip), addr(c.gateway))
		equal(t, name, fmt.Sprint(hop, problem != ""), c.want)
	}
}
