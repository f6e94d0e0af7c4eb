package routes

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/lb-controller/lb-controller/internal/config"
)

var routeTestTime = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// routeView is a table, and what its peers have been told.
type routeView struct {
	*Table
	told map[string]Attributes
}

// newRouteView is node "a" with peers "one" and "two", of which only the first carries IPv6.
func newRouteView(advertisements ...config.BGPAdvertisement) *routeView {
	v := &routeView{NewTable(func() time.Time { return routeTestTime }), map[string]Attributes{}}
	v.advertise(advertisements...)
	return v
}

func (v *routeView) advertise(advertisements ...config.BGPAdvertisement) {
	v.Configure(&config.Config{BGP: advertisements, Peers: []config.Peer{
		{Name: "elsewhere", IPv4: true, Nodes: selectLabel("node", "b")},
		{Name: "one", IPv4: true, IPv6: true},
		{Name: "two", IPv4: true},
	}}, map[string]string{"node": "a"}, nil)
}

// routes returns the attributes by "peer prefix".
func (v *routeView) routes() map[string]Attributes {
	update := v.Flush()
	if update == nil {
		return v.told
	}
	for peer, routes := range update.Routes {
		for prefix, attributes := range routes {
			if key := fmt.Sprint(peer, " ", prefix); attributes == nil {
				delete(v.told, key)
			} else {
				v.told[key] = *attributes
			}
		}
	}
	return v.told
}

func selectLabel(key, value string) config.Selectors {
	return config.Selectors{labels.SelectorFromSet(labels.Set{key: value})}
}

func advertisementWith(change func(*config.BGPAdvertisement)) config.BGPAdvertisement {
	a := config.BGPAdvertisement{LengthIPv4: 32, LengthIPv6: 128}
	change(&a)
	return a
}

func webClaim() Claim {
	return Claim{Pool: "pool", Services: []map[string]string{{"app": "web"}}}
}

func rankedClaim(rank int) Claim {
	claim := webClaim()
	claim.Single, claim.Rank = true, rank
	return claim
}

func TestRoutesFollowAdvertisements(t *testing.T) {
	type advertisement = config.BGPAdvertisement
	type table = map[string]Attributes
	plain := Attributes{LocalPref: 100}
	for name, test := range map[string]struct {
		advertisements []func(*advertisement)
		want           table
	}{
		"none": {nil, table{}},
		"everything": {
			[]func(*advertisement){func(*advertisement) {}},
			table{"one 192.0.2.9/32": plain, "two 192.0.2.9/32": plain, "one 2001:db8::9/128": plain},
		},
		"another pool, node, Service or peer": {[]func(*advertisement){
			func(a *advertisement) { a.Pools = []string{"other"} },
			func(a *advertisement) { a.Nodes = selectLabel("node", "b") },
			func(a *advertisement) { a.Services = selectLabel("app", "dns") },
			func(a *advertisement) { a.Peers = []string{"elsewhere"} },
		}, table{}},
		"attributes merge, for each peer": {[]func(*advertisement){
			func(a *advertisement) { a.Communities, a.Services = []uint32{2, 1}, selectLabel("app", "web") },
			func(a *advertisement) {
				a.Peers, a.Communities, a.LargeCommunities, a.LocalPref = []string{"two"}, []uint32{3, 2}, [][3]uint32{{1, 2, 3}}, 50
			},
		}, table{
			"one 192.0.2.9/32":    {LocalPref: 100, Communities: []uint32{1, 2}},
			"one 2001:db8::9/128": {LocalPref: 100, Communities: []uint32{1, 2}},
			"two 192.0.2.9/32":    {LocalPref: 50, Communities: []uint32{1, 2, 3}, LargeCommunities: [][3]uint32{{1, 2, 3}}},
		}},
		"a host route beside an aggregate": {[]func(*advertisement){
			func(a *advertisement) { a.Peers, a.LocalPref = []string{"two"}, 200 },
			func(a *advertisement) { a.LengthIPv4, a.LengthIPv6 = 24, 64 },
		}, table{"one 192.0.2.0/24": plain, "two 192.0.2.0/24": plain, "one 2001:db8::/64": plain, "two 192.0.2.9/32": {LocalPref: 200}}},
	} {
		var advertisements []advertisement
		for _, change := range test.advertisements {
			advertisements = append(advertisements, advertisementWith(change))
		}
		v := newRouteView(advertisements...)
		v.Set(netip.MustParseAddr("192.0.2.9"), webClaim())
		v.Set(netip.MustParseAddr("2001:db8::9"), webClaim())
		if diff := cmp.Diff(test.want, v.routes()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAnAggregateLastsAsLongAsItsAddresses(t *testing.T) {
	v := newRouteView(advertisementWith(func(a *config.BGPAdvertisement) { a.LengthIPv4, a.Peers = 24, []string{"one"} }))
	first, second := netip.MustParseAddr("192.0.2.0"), netip.MustParseAddr("192.0.2.1")
	v.Set(first, webClaim())
	v.Set(second, rankedClaim(0))
	want := map[string]Attributes{
		"one 192.0.2.0/24": {LocalPref: 100},
		// Only a host route can lead to the active node.
		"one 192.0.2.1/32": {LocalPref: 100, MED: rankMED(0, rankTaken{since: routeTestTime}), Communities: []uint32{noExport}},
	}
	if diff := cmp.Diff(want, v.routes()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if within := slices.Collect(v.Within(netip.MustParsePrefix("192.0.2.0/24"))); len(within) != 2 {
		t.Errorf("the aggregate is for %v", within)
	}
	if v.Remove(second); len(v.routes()) != 1 {
		t.Errorf("with one address left: %v", v.routes())
	}
	if v.Remove(first); len(v.routes()) != 0 {
		t.Errorf("with none left: %v", v.routes())
	}
}

// routerPrefers is the start of every router's decision process.
func routerPrefers(a, b Attributes, internal bool) bool {
	switch {
	case internal && a.LocalPref != b.LocalPref:
		return a.LocalPref > b.LocalPref
	case !internal && a.Prepend != b.Prepend:
		return a.Prepend < b.Prepend
	}
	return a.MED < b.MED
}

func TestRoutersFollowTheRanking(t *testing.T) {
	address := netip.MustParseAddr("192.0.2.9")
	rapid.Check(t, func(t *rapid.T) {
		// Two nodes get different local preferences, and took their ranks at different times.
		var advertisements []config.BGPAdvertisement
		for _, node := range []string{"a", "b"} {
			advertisements = append(advertisements, advertisementWith(func(a *config.BGPAdvertisement) {
				a.Nodes, a.LocalPref = selectLabel("node", node), rapid.Uint32().Draw(t, "localPref")
			}))
		}
		route := func(node string, rank int) Attributes {
			since := routeTestTime.Add(time.Duration(rapid.IntRange(-200000, 200000).Draw(t, "hours")) * time.Hour)
			v := newRouteView(advertisements...)
			v.now = func() time.Time { return since }
			v.Configure(v.cfg, map[string]string{"node": node}, nil)
			v.Set(address, rankedClaim(rank))
			return v.routes()["one 192.0.2.9/32"]
		}
		rank := rapid.IntRange(0, worstRank-1).Draw(t, "rank")
		better, worse := route("a", rank), route("b", rapid.IntRange(rank+1, 1000).Draw(t, "worse rank"))
		if !routerPrefers(better, worse, true) || !routerPrefers(better, worse, false) || worse.Prepend > worstRank {
			t.Fatalf("%+v does not beat %+v", better, worse)
		}
	})
}

func TestAnUnchangedClaimChangesNothing(t *testing.T) {
	v := newRouteView(advertisementWith(func(*config.BGPAdvertisement) {}))
	address := netip.MustParseAddr("192.0.2.9")
	v.Set(address, rankedClaim(worstRank))
	before := maps.Clone(v.routes())
	v.now = func() time.Time { return routeTestTime.Add(time.Hour) }
	v.Set(address, rankedClaim(worstRank+1))
	v.Remove(address.Next())
	if changes := v.Flush(); changes != nil {
		t.Errorf("it sends %v", changes)
	}
	v.advertise(v.cfg.BGP...)
	if diff := cmp.Diff(before, v.routes()); diff != "" {
		t.Errorf("reading the configuration again changed (-before +after):\n%s", diff)
	}
}

func TestRouteChangesAddUpToAFreshTable(t *testing.T) {
	advertisements := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) config.BGPAdvertisement {
		return advertisementWith(func(a *config.BGPAdvertisement) {
			a.LengthIPv4 = rapid.IntRange(29, 32).Draw(t, "length")
			a.Pools = rapid.SampledFrom([][]string{nil, {"pool"}, {"other"}}).Draw(t, "pools")
			a.Peers = rapid.SampledFrom([][]string{nil, {"one"}, {"two"}}).Draw(t, "peers")
			a.Communities = []uint32{rapid.Uint32Max(3).Draw(t, "community")}
			a.LocalPref = rapid.Uint32Max(2).Draw(t, "localPref")
		})
	}), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		v, claims := newRouteView(), map[netip.Addr]Claim{}
		address := func(t *rapid.T) netip.Addr {
			return netip.AddrFrom4([4]byte{192, 0, 2, rapid.ByteMax(9).Draw(t, "host")})
		}
		t.Repeat(map[string]func(*rapid.T){
			"advertise": func(t *rapid.T) { v.advertise(advertisements.Draw(t, "advertisements")...) },
			"set": func(t *rapid.T) {
				a, claim := address(t), rankedClaim(rapid.IntRange(0, 2).Draw(t, "rank"))
				claim.Single, claim.Pool = rapid.Bool().Draw(t, "single"), rapid.SampledFrom([]string{"pool", "other"}).Draw(t, "pool")
				claims[a] = claim
				v.Set(a, claim)
			},
			"remove": func(t *rapid.T) {
				a := address(t)
				delete(claims, a)
				v.Remove(a)
			},
			"compare": func(t *rapid.T) {
				fresh := newRouteView(v.cfg.BGP...)
				for a, claim := range claims {
					fresh.Set(a, claim)
				}
				if diff := cmp.Diff(fresh.routes(), v.routes()); diff != "" || len(fresh.aggregates) != len(v.aggregates) {
					t.Fatalf("(-fresh +changed):\n%s", diff)
				}
			},
		})
	})
}
