package config

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/pkg/ports"
)

const (
	ours     = "lb-controller.dev/v1beta1"
	theirs   = "metallb.io/v1beta1"
	theirsV2 = "metallb.io/v1beta2"
	session  = "myASN: 1, peerASN: 2, peerAddress: 192.0.2.1"
)

func item(apiVersion, kind, name, spec string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s}, spec: {%s}}", apiVersion, kind, name, spec)
	if err := yaml.Unmarshal([]byte(text), object); err != nil {
		panic(err)
	}
	object.SetUID(types.UID(apiVersion + kind + name))
	return object
}

func createdIn(year int, object *unstructured.Unstructured) *unstructured.Unstructured {
	object.Object["metadata"].(map[string]any)["creationTimestamp"] = fmt.Sprint(year, "-01-01T00:00:00Z")
	return object
}

func parse(items ...*unstructured.Unstructured) *Config { return Parse(Objects{Items: items}) }

func reportOn(c *Config, name string) Report {
	for _, r := range c.Reports {
		if r.Name == name {
			return r
		}
	}
	return Report{Fault: "no report"}
}

func rangesOf(c *Config) string {
	var words []string
	for _, p := range c.Pools {
		words = append(words, fmt.Sprint(p.Name, p.Ranges))
	}
	return strings.Join(words, " ")
}

func TestAddressSpellings(t *testing.T) {
	c := parse(item(theirs, KindPool, "p", `addresses: [192.0.2.10 - 192.0.2.19, " 192.0.2.25", 192.0.2.30-192.0.2.30, 198.51.100.1/28, "2001:DB8::10-2001:db8::1f"]`))
	if got, want := rangesOf(c), "p[192.0.2.10-192.0.2.19 192.0.2.25 192.0.2.30 198.51.100.0-198.51.100.15 2001:db8::10-2001:db8::1f]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if r := c.Reports[0]; len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], "198.51.100.0/28") {
		t.Errorf("want one warning about host bits, got %+v", r)
	}
}

func TestBadObjectFailsAlone(t *testing.T) {
	var tooManyCommunities string
	for i := range maxCommunities + 1 {
		tooManyCommunities += fmt.Sprintf(`"1:%d",`, i)
	}
	for _, test := range []struct{ kind, spec, fault string }{
		{KindPool, `addresses: ["${LB_RANGE}"]`, `"${LB_RANGE}" is an unsubstituted variable`},
		{KindPool, `addresses: [192.0.2.20-192.0.2.10]`, `"192.0.2.20-192.0.2.10" is reversed`},
		{KindPool, `addresses: [192.0.2.10-20]`, `"192.0.2.10-20" is not an address`},
		{KindPool, `addresses: ["192.0.2.1, 192.0.2.2"]`, "several entries"},
		{KindPool, `addresses: ["192.0.2.1-2001:db8::1"]`, "one IP family to the other"},
		{KindPool, `addresses: ["fe80::1%eth0"]`, "is not an address"},
		{KindPool, `addresses: [0.0.0.0/0]`, "unspecified"},
		{KindPool, `addresses: [192.0.2.0/28, 192.0.2.3]`, `"192.0.2.3" overlaps "192.0.2.0/28"`},
		{KindPool, `addresses: [10.0.0.0/8]`, "of pool good"},
		{KindPool, `addresses: 192.0.2.1`, "spec.addresses cannot hold this string"},
		{KindPool, ``, "no addresses"},
		{KindPool, `addresses: [192.0.2.1], nodeAddresses: {}`, "both"},
		{KindPool, `nodeAddresses: {type: Hostname}`, "InternalIP or ExternalIP"},
		{KindPool, `nodeAddresses: {nodeSelectors: [{matchExpressions: [{key: a, operator: Near}]}]}`, "nodeAddresses.nodeSelectors"},
		{KindPool, `nodeAddresses: {}, reservedPorts: ["25"]`, "reservedPorts"},
		{KindPool, `nodeAddresses: {}, reservedPorts: [auto->25/tcp]`, "maps ports"},
		{KindPool, `nodeAddresses: {}, autoPorts: 9-1`, "autoPorts"},
		{KindPool, `nodeAddresses: {}, serviceAllocation: {priority: -1}`, "priority"},
		{KindLayer2, `preferredNodeSelectors: [{weight: 0, preference: {}}]`, "weight is 0"},
		{KindBGP, `aggregationLength: 33`, "from 1 to 32"},
		{KindBGP, `aggregationLength: 23`, "wider than 10.0.0.0-10.0.0.255"},
		{KindBGP, `aggregationLength: 24, serviceSelectors: [{}]`, "aggregation"},
		{KindBGP, `communities: ["65536:1"]`, `"65536:1"`},
		{KindBGP, `communities: [no-exprot]`, `"no-exprot"`},
		{KindBGP, "communities: [" + tooManyCommunities + "]", "there are 129, and a route has room for 128"},
		{KindBGP, `localPref: -1`, "spec.localPref"},
		{KindPeer, `peerASN: 2, peerAddress: 192.0.2.1`, "myASN"},
		{KindPeer, session + `, dynamicASN: external`, "exactly one of peerASN"},
		{KindPeer, session + `, interface: eth0`, "exactly one of peerAddress"},
		{KindPeer, `myASN: 1, peerASN: 2, peerAddress: 192.0.2.1/24`, `"192.0.2.1/24"`},
		{KindPeer, `myASN: 1, peerASN: 1, peerAddress: 192.0.2.1, ebgpMultiHop: true`, "ebgpMultiHop"},
		{KindPeer, session + `, sourceAddress: "2001:db8::1"`, "sourceAddress"},
		{KindPeer, session + `, routerID: "2001:db8::1"`, "routerID"},
		{KindPeer, session + `, peerPort: 70000`, "spec.peerPort"},
		{KindPeer, session + `, holdTime: 2s`, "3s or more"},
		{KindPeer, session + `, holdTime: soon`, `"soon"`},
		{KindPeer, session + `, holdTime: 9s, keepaliveTime: 10s`, "longer than holdTime"},
		{KindPeer, session + `, password: a, passwordSecret: {name: b}`, "Keep one"},
		{KindPeer, session + `, password: ` + strings.Repeat("x", 81), "80 bytes"},
		{KindPeer, session + `, vrf: red/blue`, "vrf"},
		{KindPool, `addresses: [192.0.2.10], gateways: [192.0.2.1/24]`, "no prefix length"},
		{KindPool, `addresses: [192.0.2.10], gateways: [192.0.2.1, 192.0.2.2]`, "at most one of each"},
		{KindPool, `addresses: [192.0.2.10], gateways: [0.0.0.0]`, "no router's address"},
		{KindPool, `nodeAddresses: {}, gateways: [192.0.2.1]`, "nodes' own routes"},
		{KindBFDProfile, `detectMultiplier: 256`, "from 2 to 255"},
		{KindCommunity, `communities: [{name: a, value: "large:1:2"}]`, `"large:1:2"`},
		{"AddressPool", `protocol: layer2`, "migrate"},
	} {
		c := parse(createdIn(2021, item(theirs, test.kind, "bad", test.spec)), createdIn(2020, item(ours, KindPool, "good", "addresses: [10.0.0.0/24]")))
		if fault := reportOn(c, "bad").Fault; !strings.Contains(fault, test.fault) {
			t.Errorf("%s {%s}: the fault is %q, want %q in it", test.kind, test.spec, fault, test.fault)
		}
		if len(c.Pools) != 1 || c.Pools[0].Name != "good" || len(c.Layer2)+len(c.BGP)+len(c.Peers) > 0 {
			t.Errorf("%s {%s}: in use is %+v", test.kind, test.spec, c)
		}
	}
}

func TestWhatIsNotHonouredIsWarnedOf(t *testing.T) {
	for _, test := range []struct{ kind, spec, warning string }{
		{KindPool, `addresses: [192.0.2.1], autoassign: false`, `"autoassign"`},
		{KindLayer2, `ipAddressPools: [typo]`, `"typo"`},
		{KindBGP, `peers: [typo]`, `"typo"`},
		{KindPeer, session + `, bfdProfile: typo`, "without BFD"},
		{KindPeer, session + `, disableMP: true`, "disableMP"},
		{KindPeer, session + `, holdTime: 3500ms`, "read as 3s"},
		{KindBFDProfile, `echoMode: true`, "echoMode"},
		{KindBFDProfile, `echoInterval: 50`, "echoInterval"},
	} {
		r := parse(item(theirs, test.kind, "x", test.spec)).Reports[0]
		if r.Fault != "" || len(r.Warnings) != 1 || !strings.Contains(r.Warnings[0], test.warning) {
			t.Errorf("%s {%s}: got %+v, want a warning with %q", test.kind, test.spec, r, test.warning)
		}
	}
}

func TestPoolFields(t *testing.T) {
	c := parse(
		item(theirs, KindPool, "a", `addresses: [192.0.2.1], autoAssign: false, avoidBuggyIPs: true,
			serviceAllocation: {priority: 5, namespaces: [voip], namespaceSelectors: [{}], serviceSelectors: [{}, {}]}`),
		item(ours, KindPool, "b", `nodeAddresses: {}, reservedPorts: [25/tcp, 53/tcp+udp], autoPorts: 100-199`))
	a, _ := c.Pool("a")
	if x := a.Audience; !a.OnRequest || !a.AvoidBuggyIPs || !a.ShareAcrossNamespaces ||
		x.Priority != 5 || len(x.Namespaces) != 1 || len(x.NamespaceSelectors) != 1 || len(x.ServiceSelectors) != 2 {
		t.Errorf("got %+v, %+v", a, x)
	}
	b, _ := c.Pool("b")
	if !b.NodeAddresses || b.Nodes.Type != "InternalIP" || b.ShareAcrossNamespaces || b.Audience != nil ||
		b.ReservedPorts.String() != "25/tcp, 53/tcp, 53/udp" || b.AutoPorts != (ports.Range{First: 100, Last: 199}) {
		t.Errorf("got %+v", b)
	}
}

func TestPeerFields(t *testing.T) {
	plain := Peer{Name: "p", LocalASN: 1, PeerASN: 2, Address: netip.MustParseAddr("192.0.2.1"), Port: 179, Hold: 90 * time.Second, Keepalive: 30 * time.Second, IPv4: true}
	for _, test := range []struct {
		version, spec string
		want          func(*Peer)
	}{
		{theirs, session + `, holdTime: 0s, keepaliveTime: 0s`, func(p *Peer) { p.TakeOver = true }},
		{theirsV2, session + `, holdTime: 0s, passwordSecret: {}`, func(p *Peer) { p.Hold, p.Keepalive, p.TakeOver = 0, 0, true }},
		{ours, session + `, keepaliveTime: 2s, connectTime: 5s`, func(p *Peer) { p.Hold, p.Keepalive, p.Connect = 6*time.Second, 2*time.Second, 5*time.Second }},
		{ours, session + `, localASN: 4294967295, peerPort: 1790, password: x, enableGracefulRestart: true, ebgpMultiHop: true, dualStackAddressFamily: true`,
			func(p *Peer) {
				p.LocalASN, p.Port, p.Password, p.GracefulRestart, p.MultiHop, p.IPv6 = 4294967295, 1790, "x", true, true, true
			}},
		{ours, session + `, sourceAddress: 192.0.2.9, routerID: 10.0.0.1`,
			func(p *Peer) {
				p.Source, p.RouterID = netip.MustParseAddr("192.0.2.9"), netip.MustParseAddr("10.0.0.1")
			}},
		{ours, `myASN: 1, dynamicASN: internal, peerAddress: 192.0.2.1`, func(p *Peer) { p.PeerASN = 1 }},
		{ours, `myASN: 1, dynamicASN: external, interface: eth0`, func(p *Peer) { p.PeerASN, p.Address, p.Interface, p.IPv6 = 0, netip.Addr{}, "eth0", true }},
		{ours, session + `, bfdProfile: fast`, func(p *Peer) { p.BFD = BFD{50 * time.Millisecond, 300 * time.Millisecond, 3, true, 250} }},
	} {
		c := parse(item(test.version, KindPeer, "p", test.spec), item(theirs, KindBFDProfile, "fast", "receiveInterval: 50, passiveMode: true, minimumTtl: 250"))
		want := plain
		if test.want(&want); !reflect.DeepEqual(c.Peers, []Peer{want}) {
			t.Errorf("{%s}:\n got %+v\nwant %+v\n%+v", test.spec, c.Peers, want, c.Reports)
		}
	}
}

func TestBGPAdvertisementFields(t *testing.T) {
	c := parse(
		item(ours, KindPool, "narrow", "addresses: [192.0.2.0/28]"), item(ours, KindPool, "wide", "addresses: [10.0.0.0/16]"),
		item(theirs, KindCommunity, "names", `communities: [{name: no-export, value: "65535:65281"}]`),
		item(ours, KindBGP, "a", `aggregationLength: 24, localPref: 7, communities: [no-export, "1:2", "1:2", "large:4294967295:2:3"]`))
	a := c.BGP[0]
	if got, want := fmt.Sprint(a.LengthIPv4, a.LengthIPv6, a.LocalPref, a.Communities, a.LargeCommunities), "24 128 7 [4294967041 65538] [[4294967295 2 3]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if a.Covers("narrow", nil, nil) || !a.Covers("wide", nil, nil) || len(reportOn(c, "a").Warnings) != 1 {
		t.Errorf("a /24 must leave out the /28 alone, and say so: %+v", c.Reports)
	}
}

func TestScope(t *testing.T) {
	gold := map[string]string{"tier": "gold"}
	for spec, want := range map[string]string{
		``:                    "true true true",
		`ipAddressPools: [a]`: "true false false",
		`ipAddressPoolSelectors: [{matchLabels: {tier: gold}}]`:                      "false true false",
		`ipAddressPools: [a], ipAddressPoolSelectors: [{matchLabels: {tier: gold}}]`: "true true false",
		`serviceSelectors: [{matchLabels: {x: z}}, {matchLabels: {tier: gold}}]`:     "false false true",
	} {
		a := parse(item(ours, KindLayer2, "x", spec)).Layer2[0]
		if got := fmt.Sprint(a.Covers("a", nil, nil), a.Covers("b", gold, nil), a.Covers("c", nil, gold)); got != want {
			t.Errorf("{%s}: got %s, want %s", spec, got, want)
		}
	}
}

func TestOfTwoThatClashTheOlderStays(t *testing.T) {
	for _, test := range []struct{ kind, older, younger string }{
		{KindPool, "addresses: [192.0.2.0/28]", "addresses: [192.0.2.15-192.0.2.20]"},
		{KindPeer, session, session},
		{KindBGP, "localPref: 1", "localPref: 2"},
		{KindCommunity, `communities: [{name: x, value: "1:1"}]`, `communities: [{name: x, value: "2:2"}]`},
	} {
		c := parse(item(ours, KindPool, "pool", "addresses: [10.0.0.1]"),
			createdIn(2021, item(ours, test.kind, "a", test.younger)), createdIn(2020, item(theirs, test.kind, "older", test.older)))
		if reportOn(c, "older").Fault != "" || !strings.Contains(reportOn(c, "a").Fault, "older") {
			t.Errorf("%s: got %+v", test.kind, c.Reports)
		}
	}
}

func TestOurObjectWinsOverItsNamesake(t *testing.T) {
	original := createdIn(2020, item(theirs, KindPool, "p", "addresses: [192.0.2.1]"))
	rival := createdIn(2021, item(ours, KindPool, "rival", "addresses: [192.0.2.2]"))
	c := parse(original, rival, createdIn(2022, item(ours, KindPool, "p", "addresses: [192.0.2.1-192.0.2.2]")))
	if got := rangesOf(c); got != "p[192.0.2.1-192.0.2.2]" || !c.Reports[1].MetalLB || len(c.Reports[1].Warnings) != 1 {
		t.Errorf("got %s, %+v", got, c.Reports)
	}
	if got := rangesOf(parse(original, item(ours, KindPool, "p", "addresses: [typo]"))); got != "p[192.0.2.1]" {
		t.Errorf("a bad copy took the original out of use: %q", got)
	}
}

func TestLastGoodVersionStaysInUse(t *testing.T) {
	secret := func(string, string) (string, error) { return "s3cret", nil }
	peer := item(ours, KindPeer, "peer", session+", passwordSecret: {name: s}")
	c := Parse(Objects{Items: []*unstructured.Unstructured{peer, item(ours, KindPool, "p", "addresses: [192.0.2.1]")}, Password: secret})

	bad := Objects{
		Items:    []*unstructured.Unstructured{peer, item(ours, KindPool, "p", "addresses: [typo]")},
		Password: func(string, string) (string, error) { return "", errors.New("gone") },
	}
	for range 2 {
		c = throughSecret(t, c).Next(bad)
		if rangesOf(c) != "p[192.0.2.1]" || c.Peers[0].Password != "s3cret" || !strings.Contains(reportOn(c, "p").Fault, "last good") {
			t.Fatalf("got %+v", c)
		}
	}
	bad.Items[1].SetUID("recreated")
	if c := c.Next(bad); len(c.Pools) > 0 {
		t.Errorf("a new object inherited %s", rangesOf(c))
	}
}
