package cidrs

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/lb-controller/lb-controller/internal/kube"
)

func TestWhatAnObjectTells(t *testing.T) {
	pool, block, node := readSpec[calicoPool], readSpec[calicoBlock], readSpec[ciliumNode]
	for _, c := range []struct {
		name       string
		read       func(*unstructured.Unstructured) ([]netip.Prefix, bool)
		spec, want string
	}{
		{"a ServiceCIDR", readSpec[serviceCIDR], `{cidrs: [10.96.0.0/12, "fd00::/108"]}`, "[10.96.0.0/12 fd00::/108]"},
		{"a pool", pool, `{cidr: 10.1.0.0/16, nodeSelector: all(), allowedUses: [Workload, Tunnel]}`, "[10.1.0.0/16]"},
		{"a pool of tunnel addresses", pool, `{cidr: 10.1.0.0/16, allowedUses: [Tunnel]}`, "[10.1.0.0/16]"},
		{"a pool with host bits", pool, `{cidr: 10.1.2.3/16}`, "[10.1.0.0/16]"},
		{"a pool of load balancers", pool, `{cidr: 10.1.0.0/16, allowedUses: [LoadBalancer]}`, "[]"},
		{"a disabled pool", pool, `{cidr: 10.0.0.0/8, disabled: true}`, "[]"},
		{"a pool for no node", pool, `{cidr: 10.0.0.0/8, nodeSelector: "! all()"}`, "[]"},
		{"a pool of everything", pool, `{cidr: 0.0.0.0/0}`, "[]"},
		{"a pool with no CIDR", pool, `{cidr: pods}`, "[]"},
		{"a pool of another shape", pool, `{cidr: [10.1.0.0/16]}`, "[]"},
		{"no spec", pool, `null`, "[]"},
		{"a node's block", block, `{cidr: 10.1.0.64/26, type: host, deleted: "false"}`, "[10.1.0.64/26]"},
		{"a block of load balancers", block, `{cidr: 10.1.0.64/26, type: virtual}`, "[]"},
		{"cluster-pool", node, `{ipam: {podCIDRs: [10.0.1.0/24, bad, "fd00::100/120"], pools: {}}}`, "[10.0.1.0/24 fd00::100/120]"},
		{"multi-pool", node, `{ipam: {pools: {allocated: [{pool: a, cidrs: [10.1.0.0/27]}, {pool: b, cidrs: [10.2.0.0/27]}]}}}`, "[10.1.0.0/27 10.2.0.0/27]"},
		{"a cloud's addresses", node, `{ipam: {podCIDRs: [10.7.0.0/16], pool: {172.16.0.9: {resource: eni-1}}}}`, "[]"},
	} {
		var object unstructured.Unstructured
		if err := yaml.Unmarshal([]byte("spec: "+c.spec), &object.Object); err != nil {
			t.Fatal(err)
		}
		if got, _ := c.read(&object); fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestCoverOfClusterIPs(t *testing.T) {
	for ips, want := range map[string]string{
		"":                                  "[]",
		"None 10.96.0.1":                    "[10.96.0.1/32]",
		"10.96.0.1 10.96.0.10":              "[10.96.0.0/28]",
		"10.111.3.4 10.96.0.1":              "[10.96.0.0/12]",
		"10.43.0.1 fd00::1 fd00::ab":        "[10.43.0.1/32 fd00::/120]",
		"10.96.0.1 10.96.9.9 172.20.0.1":    "[10.96.0.0/20 172.20.0.1/32]",
		"fd00::1 fd00::f:1 2001:db8:9::1:1": "[2001:db8:9::1:1/128 fd00::/108]",
	} {
		var service unstructured.Unstructured
		if err := yaml.Unmarshal([]byte(`spec: {clusterIPs: ["`+strings.ReplaceAll(ips, " ", `", "`)+`"]}`), &service.Object); err != nil {
			t.Fatal(err)
		}
		clusterIPs, _ := readSpec[serviceCIDR](&service)
		if got := fmt.Sprint(coverClusterIPs(clusterIPs)); got != want {
			t.Errorf("%q: got %s, want %s", ips, got, want)
		}
	}
}

func TestCoverHasEveryClusterIPAndStaysInTheTrueCIDR(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func(n uint32) netip.Addr {
		return netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
	}
	for range 1000 {
		hostBits := 1 + random.IntN(maxServiceHostBits)
		base := random.Uint32() >> hostBits << hostBits
		cidr := netip.PrefixFrom(address(base), 32-hostBits)
		ips := make([]netip.Prefix, 1+random.IntN(8))
		for i := range ips {
			ips[i] = netip.PrefixFrom(address(base+random.Uint32N(1<<hostBits)), 32)
		}
		cover := coverClusterIPs(ips)
		if len(cover) != 1 || cover[0].Bits() < cidr.Bits() ||
			slices.ContainsFunc(ips, func(ip netip.Prefix) bool { return !cover[0].Contains(ip.Addr()) }) {
			t.Fatalf("%v of %v are covered by %v", ips, cidr, cover)
		}
	}
}

func TestOnlyAChangeOfPrefixesCounts(t *testing.T) {
	one, two := []netip.Prefix{netip.MustParsePrefix("10.96.0.1/32")}, []netip.Prefix{netip.MustParsePrefix("10.96.0.2/32")}
	key, objects := kube.Key{Name: "a"}, map[kube.Key][]netip.Prefix{}
	for i, step := range []struct {
		prefixes []netip.Prefix
		differs  bool
	}{{}, {prefixes: one, differs: true}, {prefixes: one}, {prefixes: two, differs: true}, {differs: true}} {
		differs := update(objects, map[kube.Key][]netip.Prefix{key: step.prefixes})
		if got, kept := objects[key]; differs != step.differs || kept != (step.prefixes != nil) || !slices.Equal(got, step.prefixes) {
			t.Errorf("step %d leaves %v, and counts: %t", i, objects, differs)
		}
	}
}
